"""Random nested columns hold what pyarrow's `to_pylist` gives, however they are read."""

import os
import random
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch

from gpu_loader import Column, Keyed, Loader, Stack
from tests.columns.helpers import assert_described, assert_matches, expected_warnings, write
from tests.columns.nested.random_values import depth_of, leaves, random_type, random_value
from tests.columns.oracle import is_text

SEEDS = range(int(os.environ.get("GPU_LOADER_TEST_SEEDS", "12")))


def store(rng, folder, columns):
    """In two files. Returns the rows as pyarrow reads them."""
    table = pa.table({"id": range(len(next(iter(columns.values())))), **columns})
    options = {
        "row_group_size": rng.choice([9, 1000]),
        "use_dictionary": rng.random() < 0.5,
        "data_page_version": rng.choice(["1.0", "2.0"]),
        "use_compliant_nested_type": rng.random() < 0.7,
    }
    write(folder, table[:43], table[43:], data_page_size=64, write_batch_size=8, **options)
    return pq.read_table(folder)


def random_reading(rng, count):
    """The loader's arguments, and the rows that they keep."""
    arguments = {
        "batch_size": rng.choice([7, 100]),
        "shuffle": rng.random() < 0.5,
        "shuffle_buffer": rng.choice([None, 20]),
        "pad_last": rng.random() < 0.3,
    }
    if rng.random() < 0.3:
        kept = [row for row in range(count) if row & 5 != 1]
        return {**arguments, "filters": pc.bit_wise_and(pc.field("id"), 5) != 1}, kept
    return arguments, list(range(count))


def by_row(rng, folder, columns, count, **more):
    """Each kept row's number, with its outputs as Python values."""
    arguments, kept = random_reading(rng, count)
    with expected_warnings():
        loader, found = Loader(folder, columns=columns, row_index=True, **arguments, **more), []
        for batch in loader:
            assert_described(batch, loader.schema)
            values = [each.tolist() for each in batch.values()]
            rows = (dict(zip(batch, row, strict=True)) for row in zip(*values, strict=True))
            found += [(row.pop("__row"), row) for row in rows if not row.pop("__padding", False)]
    assert sorted(number for number, _ in found) == kept
    return found


def random_nested(rng, folder):
    events = pa.list_(random_type(rng, 2, "struct"))
    kinds = {
        "events": events,
        "scores": random_type(rng, 2, "map"),
        "s": pa.struct({"n": pa.int16(), "in": events}),
    }
    nulls = rng.choice([0, 0.2, 0.2, 0.6])
    columns = {
        name: pa.array([random_value(rng, kind, nulls) for _ in range(70)], kind)
        for name, kind in kinds.items()
    }
    table = store(rng, folder, columns)
    return table, [leaf for name in kinds for leaf in leaves(name, kinds[name], table[name].to_pylist())]


def cutting(rng):
    sides = {"keep": rng.choice(["first", "last"]), "pad": rng.choice(["left", "right"])}
    return {"length": rng.choice([1, 3, 40]), **sides}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.usefixtures("decoder")
def test_a_leaf_in_one_list_is_a_list_with_every_option(seed, tmp_path):
    rng = random.Random(seed)
    _, found = random_nested(rng, tmp_path)
    flat = pa.table({name: pa.array(rows, kind) for name, kind, rows in found if depth_of(kind) == 1})
    columns, keys = {}, []
    for field in flat.schema:
        options = rng.choice([{}, cutting(rng), {**cutting(rng), "pad_value": 1}])
        fill = rng.choice([None, "x" if is_text(field.type) else True])
        columns[f"out {field.name}"] = Column(field.name, fill=fill, mask=rng.random() < 0.5, **options)
        if is_text(field.type) or pa.types.is_integer(field.type.value_type):
            keys.append(Column(field.name, buckets=11, length=rng.choice([None, 2])))
    arguments, kept = random_reading(rng, len(flat))
    columns["keyed"] = Keyed(keys)
    assert_matches(tmp_path, flat, columns, ranks=rng.choice([1, 2]), rows=kept, **arguments)


@pytest.mark.parametrize("seed", SEEDS)
def test_anything_is_read_raw_whole_or_by_leaf(seed, tmp_path):
    rng = random.Random(seed)
    table, found = random_nested(rng, tmp_path)
    expected = {name: rows for name, _, rows in found}
    expected |= {name: table.flatten()[name].to_pylist() for name in ("events", "scores", "s.in")}
    columns = [Column(name, raw=True) for name in expected if rng.random() < 0.7 or name == "events"]
    for number, row in by_row(rng, tmp_path, columns, len(table)):
        assert row == {column.name: expected[column.name][number] for column in columns}


@pytest.mark.parametrize("name", ["nullable.impala", "nested_lists.snappy", "old_list_structure"])
@pytest.mark.usefixtures("decoder")
def test_the_formats_own_test_files(real_data, name):
    path = real_data / "parquet-testing" / f"{name}.parquet"
    table = pq.read_table(path)
    found = [
        leaf for each in table.schema for leaf in leaves(each.name, each.type, table[each.name].to_pylist())
    ]
    (batch,) = Loader(path, columns=[Column(name, raw=True) for name, _, _ in found])
    assert [array.to_pylist() for array in batch.values()] == [rows for _, _, rows in found]
    if flat := {name: pa.array(rows, kind) for name, kind, rows in found if depth_of(kind) == 1}:
        assert_matches(path, pa.table(flat), {name: name for name in flat})


def padded(row, filler, length, keep, pad):
    kept = (row or [])[:length] if keep == "first" else (row or [])[-length:]
    padding = [filler] * (length - len(kept))
    return (padding + kept if pad == "left" else kept + padding), len(kept)


def numbers(rng, count, nulls=0.2):
    """A list that may be null, and hold nulls."""
    if rng.random() < nulls:
        return None
    return [None if rng.random() < nulls else rng.randint(1, 99) for _ in range(count)]


def filled(values, count):
    return [-1 if value is None else value for value in values or [None] * count]


def random_rows(rng, make):
    return [
        None if rng.random() < 0.2 else [make() for _ in range(rng.choice([0, 1, 2, 5]))] for _ in range(70)
    ]


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_lists_of_lists_and_flat_tensors(seed, tmp_path, target):
    rng = random.Random(seed)
    width, cut = rng.choice([1, 3]), cutting(rng)
    steps = pa.array(random_rows(rng, lambda: numbers(rng, width)), pa.list_(pa.list_(pa.int32())))
    events = pa.array(random_rows(rng, lambda: rng.choice([None, *[{"v": numbers(rng, width)}] * 4])))
    images = pa.array([numbers(rng, 6) for _ in range(70)])
    table = store(rng, tmp_path, {"steps": steps, "events": events, "image": images})
    stored = {"steps": table["steps"].to_pylist()}
    stored |= {name: rows for name, _, rows in leaves("events", events.type, table["events"].to_pylist())}
    columns = [Column(name, width=width, fill=-1, pad_value=-2, mask=True, **cut) for name in stored]
    columns.append(Column("image", shape=(2, 3), fill=-1, mask=True))
    with target.running():
        found = by_row(rng, tmp_path, columns, 70, **target.arguments)
    for number, row in found:
        for name, rows in stored.items():
            whole = [filled(inner, width) for inner in rows[number] or []]
            assert (row[name], row[f"{name}__lengths"]) == padded(whole, [-2] * width, **cut)
            assert row[f"{name}__valid"] == (rows[number] is not None)
        image = table["image"][number].as_py()
        assert row["image"] == [filled(image, 6)[:3], filled(image, 6)[3:]]
        assert row["image__valid"] == (image is not None)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_stacked_lists(seed, tmp_path, target):
    rng = random.Random(seed)
    cut = cutting(rng)
    docs = random_rows(rng, lambda: (pair := numbers(rng, 2)) and dict(zip("ab", pair, strict=True)))
    other = [row and numbers(rng, len(row), 0) for row in docs]
    table = store(rng, tmp_path, {"docs": pa.array(docs), "other": pa.array(other)})
    stack = Stack([Column("docs", **cut), Column("other", mask=True, **cut)], fill=-1, dtype=torch.float32)
    with target.running():
        found = by_row(rng, tmp_path, {"x": stack}, 70, **target.arguments)
    for number, row in found:
        (stored,) = table.slice(number, 1).to_pylist()
        steps = zip(stored["docs"] or [], stored["other"] or [], strict=True)
        whole = [[*filled(doc and list(doc.values()), 2), last] for doc, last in steps]
        assert (row["x"], row["x__lengths"]) == padded(whole, [0] * 3, **cut)
        assert row["other__valid"] == (stored["other"] is not None)


@pytest.mark.parametrize("seed", SEEDS)
def test_files_whose_types_were_inferred_from_a_few_rows(seed, tmp_path):
    """As pandas writes them: what is null throughout a file has the null type there, or is absent."""
    rng = random.Random(seed)
    kind = pa.list_(
        pa.struct({"a": pa.int64(), "in": pa.struct({"b": pa.string(), "c": pa.list_(pa.int64())})})
    )
    full = [[{"a": 1, "in": {"b": "x", "c": [2]}}]]
    files = [full, *([random_value(rng, kind, 0.5) for _ in range(2)] for _ in range(5))]
    rng.shuffle(files)
    write(tmp_path, *({"e": pa.array(rows)} for rows in files))
    rows = reduce(list.__add__, files)
    expected = {"e": rows, **{name: values for name, _, values in leaves("e", kind, rows)}}
    (batch,) = Loader(tmp_path, columns=[Column(name, raw=True) for name in expected])
    assert {name: array.to_pylist() for name, array in batch.items()} == expected
    flat = pa.table({name: expected[name] for name in ("e.a", "e.in.b")})
    columns = {
        "a": "e.a",
        "b": Column("e.in.b", length=40, fill="?", mask=True),
        "c": Column("e.a", length=2),
    }
    assert_matches(tmp_path, flat, columns, shuffle=seed % 2 == 0, batch_size=4)
