"""Seeded data sets of random types, written in random ways, and random specs to read them with."""

import math
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpu_loader import Column, Keyed, Stack
from tests.columns import oracle
from tests.old_pyarrow import IS_OLD

INTEGERS = [pa.type_for_alias(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [pa.float16(), pa.float32(), pa.float64()]
TEXT = [
    *(pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary(5)),
    *(pa.dictionary(index, pa.string()) for index in (pa.int32(), pa.uint64())),
]
TIMES = [
    *(pa.timestamp("ms"), pa.timestamp("us", "UTC"), pa.timestamp("ns"), pa.date32()),
    *(pa.time32("ms"), pa.time64("ns"), pa.duration("s"), pa.duration("ns")),
]
DECIMALS = [pa.decimal32(7, 2), pa.decimal128(10, 2), pa.decimal128(18, 0), pa.decimal128(38, 18)]
DECIMALS = DECIMALS[IS_OLD:]
FAMILIES = [INTEGERS, INTEGERS, FLOATS, FLOATS, TEXT, TEXT, TIMES, [*DECIMALS, pa.decimal256(50, 30)]]
FAMILIES += [[pa.bool_(), pa.bool_(), pa.null()]]
# What an older file may hold in place of the type that the files share.
NARROWER = {
    pa.int64(): [pa.int32(), pa.uint32(), pa.int8()],
    pa.int32(): [pa.int16(), pa.uint16()],
    pa.uint64(): [pa.uint8()],
    pa.float64(): [pa.float32()],
    pa.float32(): [pa.float16()],
    pa.string(): [pa.large_string(), pa.dictionary(pa.int32(), pa.string())],
    pa.timestamp("ns"): [pa.timestamp("ms"), pa.timestamp("us")],
    pa.decimal128(38, 18): [pa.decimal128(10, 2)],
}
ENCODINGS = {
    "INT32": ["PLAIN", "DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"],
    "INT64": ["PLAIN", "DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"],
    "FLOAT": ["PLAIN", "BYTE_STREAM_SPLIT"],
    "DOUBLE": ["PLAIN", "BYTE_STREAM_SPLIT"],
    "BOOLEAN": ["PLAIN", "RLE"],
    "BYTE_ARRAY": ["PLAIN", "DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"],
    "FIXED_LEN_BYTE_ARRAY": ["PLAIN", "BYTE_STREAM_SPLIT", "DELTA_BYTE_ARRAY"],
}


def random_value(rng, kind):
    if pa.types.is_integer(kind):
        limits = np.iinfo(str(kind))
        ends = rng.random() < 0.05
        return rng.choice([limits.min, limits.max]) if ends else rng.randint(limits.min, limits.max)
    if pa.types.is_floating(kind):
        return rng.choice([math.nan, math.inf, -0.0]) if rng.random() < 0.05 else rng.gauss(0, 1000)
    if pa.types.is_decimal(kind):
        digits = rng.randint(1, min(kind.precision, kind.scale + 15))  # More need a dtype of their own.
        return Decimal(f"{rng.randint(1 - 10**digits, 10**digits - 1)}e-{kind.scale}")
    if pa.types.is_time(kind):
        return rng.randrange(86_400 * 10**9 // oracle.NANOSECONDS[kind.unit])
    if pa.types.is_temporal(kind):
        reach = 9 * 10**18 // oracle.NANOSECONDS[getattr(kind, "unit", "D")]
        return rng.randint(-reach, reach)
    if pa.types.is_fixed_size_binary(kind):
        return rng.randbytes(kind.byte_width)
    if oracle.is_text(kind):
        return "".join(rng.choices("ab0 é字\0", k=rng.choice([0, 1, 3, 8, 8, 13, 40])))
    return None if kind == pa.null() else rng.random() < 0.5


def random_nulls(rng, count, nullable):
    share = rng.choice([0, 0, 0.02, 0.3, 0.9, 1]) if nullable else 0
    return in_runs(rng, count, lambda numbers, size: numbers.random(size) < share)


def in_runs(rng, count, draw):
    """Repeats of each value make Parquet's run-length runs, and single values its bit-packed ones."""
    numbers = np.random.default_rng(rng.getrandbits(32))
    return np.repeat(draw(numbers, count), numbers.choice(rng.choice([[1], [1, 1, 1, 40]]), count))[:count]


def random_array(rng, field, count):
    kind, nulls = field.type, random_nulls(rng, count, field.nullable)
    if kind == pa.null():
        return pa.nulls(count)
    if pa.types.is_struct(kind):
        children = [random_array(rng, child, count) for child in kind]
        nulls = nulls & (not (IS_OLD and "list" in str(kind)))
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=pa.array(nulls, pa.bool_()))
    if pa.types.is_fixed_size_list(kind):
        values = random_array(rng, kind.value_field, count * kind.list_size)
        nulls = nulls & (not IS_OLD)
        return pa.FixedSizeListArray.from_arrays(values, type=kind, mask=pa.array(nulls, pa.bool_()))
    if oracle.is_list(kind):
        longest = rng.choice([0, 1, 4, 9])
        lengths = in_runs(rng, count, lambda numbers, size: numbers.integers(0, longest + 1, size)) * ~nulls
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        values = random_array(rng, kind.value_field, int(offsets[-1]))
        maker = pa.LargeListArray if pa.types.is_large_list(kind) else pa.ListArray
        return maker.from_arrays(offsets, values, type=kind, mask=pa.array(nulls, pa.bool_()))
    element = oracle.plain(kind)
    pool = [random_value(rng, element) for _ in range(min(count + 1, rng.choice([1, 2, 20, 300, 3000])))]
    picks = in_runs(rng, count, lambda numbers, size: numbers.integers(0, len(pool), size))
    values = [None if null else pool[pick] for pick, null in zip(picks.tolist(), nulls.tolist(), strict=True)]
    if kind == pa.float16():
        return pa.array(values, pa.float32()).cast(kind)
    return pa.array(values, element).cast(kind)


def random_field(rng, name, depth=0):
    kind = rng.choice(rng.choice(FAMILIES))
    shape = rng.choice(["scalar"] * 5 + ["list"] * 2 + ["large", "fixed"] + ["struct"] * (depth < 2))
    # pyarrow cannot write nested string views, nor read back these fixed-size lists.
    unnestable = kind == pa.string_view() or (IS_OLD and pa.types.is_dictionary(kind))
    if unnestable and (depth or shape != "scalar"):
        kind = pa.string()
    if shape == "fixed" and (depth or kind == pa.null() or pa.types.is_dictionary(kind)):
        shape = "list"
    element = pa.field("element", kind, nullable=kind == pa.null() or rng.random() < 0.7)
    if shape == "scalar":
        return element.with_name(name)
    if shape == "struct":
        kind = pa.struct([random_field(rng, child, depth + 1) for child in "xy"])
    else:
        size = rng.randint(1, 4) if shape == "fixed" else -1
        kind = pa.large_list(element) if shape == "large" else pa.list_(element, size)
    return pa.field(name, kind, nullable=rng.random() < 0.8)


def drifted(rng, field):
    """The field as another writer might have stored it."""
    kind = field.type
    if field.nullable and rng.random() < 0.1:
        return field.with_type(pa.null())
    if pa.types.is_list(kind):
        element = kind.value_field.with_type(narrower(rng, kind.value_type, nested=True)).with_name("item")
        return field.with_type(rng.choice([pa.list_, pa.large_list])(element))
    return field.with_type(narrower(rng, kind))


def narrower(rng, kind, nested=False):
    chosen = rng.choice([kind, *NARROWER.get(kind, [])])
    return kind if IS_OLD and nested and pa.types.is_dictionary(chosen) else chosen


def write_randomly(rng, table, path, group_rows):
    options = {
        "compression": rng.choice(["none", "snappy", "snappy", "zstd", "lz4", "gzip", "brotli"]),
        "data_page_version": rng.choice(["1.0", "2.0"]),
        "data_page_size": rng.choice([200, 2000, 2**20]),
        "write_batch_size": rng.choice([37, 1024]),
        "dictionary_pagesize_limit": rng.choice([200, 2**20]),
        "write_statistics": rng.random() < 0.8,
        "write_page_index": rng.random() < 0.3,
        "write_page_checksum": rng.random() < 0.3,
        "store_decimal_as_integer": rng.random() < 0.5,
        "use_compliant_nested_type": rng.random() < 0.7,
    }
    pq.write_table(table.slice(0, 0), path, **options)
    columns = list(pq.read_metadata(path).schema)
    chosen = [column for column in columns if rng.random() < 0.45]
    encodings = {c.path: rng.choice(["PLAIN", *ENCODINGS[c.physical_type]]) for c in chosen}
    # pyarrow cannot read the delta encodings back into a dictionary.
    if "dictionary" in str(table.schema):
        encodings = dict.fromkeys(encodings, "PLAIN")
    options["use_dictionary"] = [column.path for column in columns if column.path not in encodings]
    pq.write_table(table, path, row_group_size=group_rows, column_encoding=encodings, **options)


def random_data_set(seed, folder, file_rows, group_rows):
    """Write files of these sizes, and return their rows as one table. Column `id` numbers the rows."""
    rng = random.Random(seed)
    fields = [random_field(rng, f"c{number}") for number in range(rng.randint(3, 7))]
    tables = []
    for number, rows in enumerate(file_rows):
        own = [drifted(rng, field) if number else field for field in fields]
        first = sum(map(len, tables))
        columns = [(field, random_array(rng, field, rows)) for field in own]
        columns.append((pa.field("id", pa.int64()), pa.array(range(first, first + rows), pa.int64())))
        tables.append(pa.table({field.name: array for field, array in columns}))
        if number:
            rng.shuffle(columns)
        stored = pa.table([array for _, array in columns], pa.schema(field for field, _ in columns))
        write_randomly(rng, stored, folder / f"part-{number}.parquet", group_rows)
    shared = pa.schema(loosened(field) for field in tables[0].schema)
    return pa.concat_tables(
        pa.table([widened(table[field.name].chunk(0), field.type) for field in shared], shared)
        for table in tables
    )


def widened(array, kind):
    """Arrow's own cast breaks lists of the null type."""
    if array.type == pa.null():
        return pa.nulls(len(array), kind)
    if pa.types.is_struct(kind):
        children = [widened(array.field(child.name), child.type) for child in kind]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=array.is_null())
    if pa.types.is_list(kind):
        values = widened(array.values, kind.value_type)
        return pa.ListArray.from_arrays(array.offsets.cast(pa.int32()), values, kind, mask=array.is_null())
    return array.cast(kind)


def loosened(field):
    """Nullable at every depth, and without the dictionaries that Arrow cannot join or cast."""
    kind = field.type
    if pa.types.is_struct(kind):
        return pa.field(field.name, pa.struct(map(loosened, kind)))
    if oracle.is_list(kind):
        return pa.field(field.name, pa.list_(loosened(kind.value_field), getattr(kind, "list_size", -1)))
    return pa.field(field.name, oracle.plain(kind))


def random_column(rng, name, kind, *, dtype=None, keyed=False):
    """A spec that suits the column. A cast may still meet a value that it cannot keep."""
    element, options = oracle.element_type(kind), {"mask": rng.random() < 0.3}
    ids = pa.types.is_integer(element) or oracle.is_text(element) or getattr(element, "scale", 1) == 0
    hashed = oracle.is_text(element)
    if ids and (keyed or (hashed and dtype) or rng.random() < 0.5):
        options["buckets"] = rng.choice([4, 100, 2**10, 1000, 2**31, 2**40 + 1][: 4 if dtype else 6])
        options["reserve"] = rng.choice([0, 1, 3])
    if pa.types.is_temporal(element) and rng.random() < 0.7:
        options["unit"] = rng.choice(list(oracle.NANOSECONDS))
    if not keyed and not dtype and rng.random() < 0.4:
        risky = ["float16", "int64", "int32"] if rng.random() < 0.15 and "buckets" not in options else []
        options["dtype"] = rng.choice(risky or ["float32", "float64", "bfloat16"])
        if hashed and "buckets" not in options and "float" in options["dtype"]:
            del options["dtype"]
    if rng.random() < 0.5:
        text = oracle.is_text(element) and rng.random() < 0.5 and options.get("dtype") != "int32"
        options["fill"] = "n/a" if text and options.get("dtype") != "float16" else rng.choice([0, 1])
    if oracle.is_list(kind) and rng.random() < 0.6:
        options |= {"length": rng.randint(1, 6), "keep": rng.choice(["first", "last"])}
        if not keyed:
            options |= {"pad": rng.choice(["left", "right"]), "pad_value": rng.choice([0, 1])}
    return Column(name, **options)


def random_columns(seed, table):
    rng = random.Random(seed)
    kinds = {name: array.type for name, array in oracle.leaves(table).items()}
    columns = {}
    for number, (name, kind) in enumerate([*kinds.items(), *rng.sample(list(kinds.items()), 2)]):
        raw = rng.random() < 0.15
        columns[f"out{number}"] = Column(name, raw=True) if raw else random_column(rng, name, kind)
    rest = rng.sample(list(kinds), len(kinds))
    stacked = [name for name in rest[::2] if not oracle.is_list(kinds[name])]
    if stacked:
        dtype = rng.choice(["float32", "float64", "bfloat16"])
        members = [random_column(rng, name, kinds[name], dtype=dtype) for name in stacked]
        columns["stack"] = Stack(members, dtype=dtype, fill=rng.choice([None, -1.5]))
    keys = [n for n in rest if n not in stacked and not oracle.default_dtype(kinds[n]).is_floating_point]
    if keys:
        columns["keyed"] = Keyed([random_column(rng, name, kinds[name], keyed=True) for name in keys])
    return columns
