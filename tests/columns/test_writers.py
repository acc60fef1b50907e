"""Tables written by pandas, fastparquet, polars and DuckDB match pyarrow's reading, value for value."""

import datetime
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpu_loader import Column, ColumnError, Loader, hash_id
from tests.columns.helpers import assert_matches, lists, only_batch

ROWS = 5200
NUMBERS = np.arange(ROWS)


def some(make):
    return [None if row % 7 == 3 else make(row) for row in range(ROWS)]


def check(path, columns):
    table = pq.read_table(path)
    assert (table.num_columns, len(table)) == (columns, ROWS)
    assert_matches(path, table)
    assert_matches(path, table, ranks=3, shuffle=True)


def frame():
    return pd.DataFrame(
        {
            "int": NUMBERS - 100,
            "uint16": (NUMBERS * 77).astype("uint16"),
            "float32": (NUMBERS / 7).astype("float32"),
            "float": some(lambda row: row / 3),
            "nullable_int": pd.array(some(lambda row: 2**53 + row), "Int64"),
            "nullable_bool": pd.array(some(lambda row: row % 3 == 0), "boolean"),
            "bool": NUMBERS % 5 == 0,
            "text": some(lambda row: f"é{row % 900}"),
            "category": pd.Categorical(some(lambda row: "xyz"[row % 3])),
            "int_category": pd.Categorical(NUMBERS % 4 * 100),
            "time": pd.to_datetime(some(lambda row: (row - 50) * 10**12 + 1234), utc=True),
            "delta": pd.to_timedelta(NUMBERS, "s"),
        },
        index=NUMBERS[::-1] ** 2,
    )


@pytest.mark.usefixtures("decoder")
def test_pandas(tmp_path):
    data = frame()
    data["array"] = some(lambda row: np.arange(row % 4, dtype="float32"))
    data["dict"] = some(lambda row: {"a": row, "b": [str(row)]})
    data["date"] = some(lambda row: datetime.date.fromordinal(1 + 700 * row))
    data["decimal"] = some(lambda row: Decimal(row) / 100)
    data["nothing"] = None
    data.to_parquet(tmp_path / "data.parquet")
    check(tmp_path, 18)


@pytest.mark.parametrize("options", [{}, {"times": "int96", "compression": "gzip", "row_group_offsets": 999}])
@pytest.mark.usefixtures("decoder")
def test_fastparquet(tmp_path, options):
    frame().to_parquet(tmp_path / "data.parquet", engine="fastparquet", index=False, **options)
    check(tmp_path, 12)


@pytest.mark.parametrize(
    "options", [{}, {"compression": "lz4", "row_group_size": 999, "data_page_size": 500}]
)
def test_polars(tmp_path, options):
    series = [
        pl.Series("uint32", some(lambda row: 2**32 - 1 - row), pl.UInt32),
        pl.Series("int8", NUMBERS % 100, pl.Int8),
        pl.Series("float", some(lambda row: row / 3), pl.Float32),
        pl.Series("bool", some(lambda row: row % 3 == 0)),
        pl.Series("text", some(lambda row: "é" * (row % 20))),
        pl.Series("category", some(lambda row: "xyz"[row % 3]), pl.Categorical),
        pl.Series("enum", some(lambda row: "xyz"[row % 3]), pl.Enum(["z", "y", "x"])),
        pl.Series("binary", some(lambda row: row.to_bytes(2, "big"))),
        pl.Series("list", some(lambda row: [row, None, 1][: row % 4]), pl.List(pl.Int32)),
        pl.Series("tags", some(lambda row: ["x", "y"][: row % 3]), pl.List(pl.Categorical)),
        pl.Series("array", np.stack([NUMBERS, -NUMBERS], 1), pl.Array(pl.Int64, 2)),
        pl.Series("struct", some(lambda row: {"a": row, "b": str(row)})),
        pl.Series("decimal", some(lambda row: Decimal(row) / 100), pl.Decimal(38, 18)),
        pl.Series("time", some(lambda row: row * 1001)).cast(pl.Time),
        pl.Series("moment", some(lambda row: (row - 50) * 1001)).cast(pl.Datetime("ns", "Asia/Tokyo")),
        pl.Series("duration", NUMBERS).cast(pl.Duration("ms")),
        pl.Series("nothing", [None] * ROWS),
    ]
    pl.DataFrame(series).write_parquet(tmp_path / "data.parquet", **options)
    check(tmp_path, 17)


def copy_from_duckdb(query, path, options=""):
    with duckdb.connect() as database:
        database.execute(f"COPY ({query}) TO ? (FORMAT parquet {options})", [str(path)])


@pytest.mark.parametrize("options", ["", ", PARQUET_VERSION v2, COMPRESSION zstd, ROW_GROUP_SIZE 2048"])
@pytest.mark.usefixtures("decoder")
def test_duckdb(tmp_path, options):
    query = f"""
        SELECT i, n::USMALLINT AS usmall, hash(i) AS ubig, (n / 3)::FLOAT AS float, n / 7 AS double,
            n % 3 = 0 AS bool, 'é' || n AS text, (['x', 'y'])[n % 2 + 1]::ENUM('y', 'x') AS enum,
            md5(i::TEXT)::UUID AS uuid, (n / 100)::DECIMAL(9, 2) AS small, (n / 7)::DECIMAL(30, 10) AS wide,
            DATE '1969-01-01' + n::INT AS date, make_timestamp(n * 1001)::TIMESTAMPTZ AS moment,
            make_time(n % 24, 1, 2.5) AS time, range(n % 4) AS list, [i, -i]::FLOAT[2] AS array,
            {{'a': n, 'b': [n::TEXT]}} AS struct, MAP {{i: i}} AS map
        FROM (SELECT i, CASE WHEN i % 7 != 3 THEN i END AS n FROM range({ROWS}) AS t(i))
    """
    copy_from_duckdb(query, tmp_path / "data.parquet", options)
    check(tmp_path, 18)


def test_an_interval_is_not_hashed_as_if_it_were_text(tmp_path):
    copy_from_duckdb("SELECT INTERVAL 1 MONTH AS x", tmp_path / "data.parquet")
    with pytest.raises(ColumnError, match=r"column 'x' is .*interval"):
        Loader(tmp_path, columns=["x"])


def test_every_writers_partitions(tmp_path):
    table = pa.table({"x": [0, 1, 2], "day": [9, 10, 11], "city": ["São Paulo", "Oslo", "Rome"]})
    keys = ["day", "city"]
    table.to_pandas().to_parquet(tmp_path / "pandas", partition_cols=keys)
    table.to_pandas().to_parquet(tmp_path / "fastparquet", engine="fastparquet", partition_cols=keys)
    pl.from_arrow(table).write_parquet(tmp_path / "polars", partition_by=keys)
    with duckdb.connect() as database:
        database.from_arrow(table).to_parquet(str(tmp_path / "duckdb"), partition_by=keys)
    expected = {**table.to_pydict(), "city": [hash_id(city) for city in table["city"].to_pylist()]}
    for writer in ("pandas", "fastparquet", "polars", "duckdb"):
        assert lists(only_batch(tmp_path / writer)) == expected, writer


def test_one_directory_from_every_writer(tmp_path):
    moment = datetime.datetime(2020, 1, 1)
    data = pd.DataFrame({"n": np.array([1], "int32"), "s": pd.Categorical(["a"]), "t": [moment]})
    data.to_parquet(tmp_path / "0.parquet")
    data = data.astype({"t": "datetime64[ns]"})  # fastparquet writes INT96 rightly from no other unit.
    data.to_parquet(tmp_path / "1.parquet", engine="fastparquet", times="int96")
    pl.DataFrame({"t": [moment], "s": ["a"], "n": [1]}).write_parquet(tmp_path / "2.parquet")
    copy_from_duckdb("SELECT 'a' s, 1::UTINYINT n, TIMESTAMP_NS '2020-01-01' t", tmp_path / "3.parquet")
    assert lists(only_batch(tmp_path, ["n", "s", Column("t", unit="s")])) == {
        "n": [1] * 4,
        "s": [hash_id("a")] * 4,
        "t": [1577836800] * 4,
    }
