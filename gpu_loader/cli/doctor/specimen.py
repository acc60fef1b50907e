"""A small data set with every kind of column, and awkward values in each."""

from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpu_loader.columns import Column, Keyed, Stack, Vocab

_INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
_FLOATS = (0.0, -0.0, 1e-40, -1e-45, 1.1754943e-38, 1e-50, 0.1, 2049.0000001, np.nan, np.inf, -np.inf)
# Each file is written in another way.
_WRITERS: tuple[dict[str, Any], ...] = (
    {"compression": "snappy"},
    {"compression": "zstd", "write_page_checksum": True, "write_page_index": True, "data_page_size": 512},
    {"compression": "gzip", "use_compliant_nested_type": False, "data_page_version": "2.0"},
    {"compression": "lz4", "use_dictionary": False, "store_decimal_as_integer": True},
)

COLUMNS: dict[str, Any] = {
    **{name: name for name in ("id", "float16", "float32", "float64", "decimal", "wide_decimal")},
    **{
        name: Column(name, fill=1)
        for name in (*_INTEGERS, "text", "bytes", "uuid", "category", "date", "time", "timestamp", "duration")
    },
    "bool": Column("bool", fill=True, mask=True),
    "days": Column("timestamp", unit="D", fill=0),
    "folded": Column("int64", buckets=1000, reserve=2, fill=0),
    "widened": Column("float32", dtype="float64"),
    **{
        f"as_{dtype}": Column("float64", dtype=dtype, fill=-1) for dtype in ("float32", "float16", "bfloat16")
    },
    "logged": Column("float64", clip=(0, 1e30), log1p=True, dtype="float64"),
    "binned": Column("float32", clip=(-500, 500), bins=[-1, 1e-41, 20]),
    "known": Column("text", vocab=Vocab(values=["", "é", "éxyz"])),
    "numbers": Column("numbers", fill=-1, mask=True),
    "words": Column("words", fill="?", buckets=2**20),
    "recent": Column("numbers", fill=-1, length=3, keep="last", pad="left"),
    "vector": Column("vector", fill=0.5),
    "age": Column("user.age", fill=0),
    "visits": Column("user.visits", fill=0),
    "key": Column("text", raw=True),
    "dense": Stack(["int16", "float16", "float32"], dtype="float32", fill=0),
    "sparse": Keyed([Column("text", buckets=97, fill=0), Column("words", buckets=97, fill=0, length=2)]),
}


def write_specimen(folder: Path, group_rows: int = 500) -> Path:
    """Four files, each of two row groups and a half."""
    rows = group_rows * 5 // 2
    for number, options in enumerate(_WRITERS):
        table = specimen_table(rows, first=number * rows)
        pq.write_table(table, folder / f"part-{number}.parquet", row_group_size=group_rows, **options)
    return folder


def specimen_table(rows: int, first: int = 0) -> pa.Table:
    random = np.random.default_rng(first)

    def nulls(count: int = rows) -> Any:
        return random.random(count) < 0.1

    def whole(dtype: str, least: int | None = None, most: int | None = None, count: int = rows) -> pa.Array:
        least, most = (np.iinfo(dtype).min, np.iinfo(dtype).max) if most is None else (least, most)
        values = random.integers(least or 0, most, count, np.dtype(dtype), endpoint=True)
        values[:2] = (least, most)[:count]
        return pa.array(values, mask=nulls(count))

    def floats(dtype: str, count: int = rows) -> pa.Array:
        values = np.where(nulls(count), random.choice(_FLOATS, count), random.normal(0, 100, count))
        return pa.array(values.astype(dtype), mask=nulls(count))

    def text(count: int = rows) -> pa.Array:
        # Every length up to three stripes of the hash.
        words = [
            ("é" + "xyz" * 34)[: length - 1] if length else "" for length in random.integers(0, 100, count)
        ]
        return pa.array(words, pa.string(), mask=nulls(count))

    def decimals(digits: int) -> pa.Array:
        counts = whole("int64", 1 - 10**9, 10**9 - 1).to_pylist()
        values = [None if count is None else Decimal(count).scaleb(-3) for count in counts]
        return pa.array(values, pa.decimal128(digits, 3))

    def lists(make: Any, also_absent: Any = False) -> pa.Array:
        absent = nulls() | also_absent
        offsets = np.cumsum([0, *np.where(absent, 0, random.poisson(2, rows))], dtype=np.int32)
        return pa.ListArray.from_arrays(offsets, make(int(offsets[-1])), mask=pa.array(absent))

    def short_lists(also_absent: Any = False) -> pa.Array:
        return lists(lambda count: whole("int32", count=count), also_absent)

    no_user = nulls()  # Older releases of pyarrow cannot write elements that lie under a null struct.

    return pa.table(
        {
            "id": np.arange(first, first + rows),
            "bool": pa.array(random.random(rows) < 0.5, mask=nulls()),
            **{name: whole(name) for name in _INTEGERS},
            **{name: floats(name) for name in ("float16", "float32", "float64")},
            "decimal": decimals(12),
            "wide_decimal": decimals(30),
            "text": text(),
            "bytes": text().cast(pa.binary()),
            "uuid": pa.array([random.bytes(16) for _ in range(rows)], pa.binary(16), mask=nulls()),
            "category": text().dictionary_encode(),
            "date": whole("int32", -40_000, 40_000).view(pa.date32()),
            "time": whole("int32", 0, 86_399_999).view(pa.time32("ms")),
            "timestamp": whole("int64", -(2**62), 2**62).view(pa.timestamp("ns", "UTC")),
            "duration": whole("int64", -(10**9), 10**9).view(pa.duration("s")),
            "numbers": short_lists(),
            "words": lists(text),
            "vector": pa.FixedSizeListArray.from_arrays(floats("float32", 4 * rows), 4),
            "user": pa.StructArray.from_arrays(
                [whole("int16"), short_lists(no_user)], ["age", "visits"], mask=pa.array(no_user)
            ),
        }
    )
