"""Spark's and Impala's timestamps."""

import struct

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from gpu_loader import Catalog, Column, DataError, FileError, Loader
from gpu_loader.cli.main import main
from gpu_loader.parquet import int96
from tests.columns.helpers import assert_matches, only_batch, write

YEAR_1, YEAR_9999 = -62135596800 * 10**6, 253402300799999999
DAY = 86_400 * 10**6


def write_int96(folder, *tables, **options):
    return write(folder, *tables, use_deprecated_int96_timestamps=True, store_schema=False, **options)


def write_as_before_pyarrow_23(folder, ticks, **options):
    """With the next midnight and negative nanoseconds for a time before 1970, whichever pyarrow is here."""
    path = write_int96(folder, times(ticks, "us"), compression="none", **options) / "part-0.parquet"
    content = path.read_bytes()
    for day, within in (divmod(tick, DAY) for tick in ticks if tick is not None and tick < 0):
        today, before = (
            struct.pack("<qI", 1000 * (within - ahead * DAY), 2_440_588 + day + ahead) for ahead in (0, 1)
        )
        content = content.replace(today, before)
        assert before in content
    path.write_bytes(content)
    return path


def times(ticks, unit):
    scalars = pa.array(ticks, pa.timestamp(unit))
    nested = pa.array([None if tick is None else [tick, None] for tick in ticks], pa.list_(scalars.type))
    return pa.table({"t": scalars, "list": nested})


@pytest.mark.parametrize("unit", ["ns", "us", "s"])
@pytest.mark.parametrize("buffer", [None, 3])
def test_fractions_truncate_toward_zero(tmp_path, unit, buffer):
    table = times([1999, 5, 7, -1999, None, -999_999_999, 8, 9, 10, -1000], "ns")
    columns = {name: Column(name, unit=unit) for name in table.column_names}
    assert_matches(write_int96(tmp_path, table), table, columns, shuffle_buffer=buffer)


@pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 23, reason="it writes negative nanoseconds")
@pytest.mark.parametrize("buffer", [None, 2])
def test_the_years_1_and_9999(tmp_path, buffer):
    table = times([0, 1, YEAR_1, None, YEAR_9999, -1], "us")
    assert_matches(write_int96(tmp_path, table), table, shuffle_buffer=buffer)
    assert only_batch(tmp_path, [Column("t", raw=True)])["t"].equals(table["t"].chunk(0))


def test_a_year_that_nanoseconds_cannot_count(tmp_path):
    write_int96(tmp_path, times([YEAR_9999], "us"))
    with pytest.raises(DataError, match=r"part-0\.parquet.*'t'.*coarser"):
        only_batch(tmp_path, [Column("t", unit="ns")])


def test_a_time_that_pyarrow_reads_wrongly_is_an_error(tmp_path):
    write_int96(tmp_path, times([0, -3_500_000 * DAY], "us"))
    with pytest.raises(DataError, match=r"part-0\.parquet.*'t'.*before 4713 BC"):
        only_batch(tmp_path, ["t"])


@pytest.mark.parametrize("options", [{}, {"use_dictionary": False}, {"data_page_version": "2.0"}])
def test_times_before_1970_from_an_older_pyarrow(tmp_path, options):
    ticks = [*np.random.default_rng(0).integers(-(10**5) * DAY, 10**5 * DAY, 50).tolist(), None, -1]
    path = write_as_before_pyarrow_23(tmp_path, ticks, **options)
    assert duckdb.read_parquet(str(path)).select("epoch_us(t)").fetchall() == [(tick,) for tick in ticks]
    assert_matches(path, times(ticks, "us"))
    assert_matches(path, times(ticks, "us"), shuffle=True, shuffle_buffer=8)


@pytest.mark.parametrize("options", [{}, {"use_dictionary": False}, {"dictionary_pagesize_limit": 100}])
def test_they_are_refused_wherever_pyarrow_would_misread_them(tmp_path, monkeypatch, capsys, options):
    monkeypatch.setattr(int96, "_BLOCK_BYTES", 50)
    options = options | {"data_page_size": 200, "write_batch_size": 10}
    path = write_as_before_pyarrow_23(tmp_path / "data", [*range(300), -1], **options)
    refusal = r"part-0\.parquet.*column '(t|list.*)'.*before 1970.*rewrite"
    for column, buffer in [("t", None), ("t", 64), ("list", None)]:
        with pytest.raises(FileError, match=refusal):
            list(Loader(path, columns=[Column(column, raw=True)], shuffle_buffer=buffer))
    with pytest.raises(FileError, match=refusal):
        Catalog.scan(path, filters=[("t", ">", pa.scalar(5, pa.timestamp("us")))])
    assert main(["convert", str(path), str(tmp_path / "converted")])
    assert "before 1970" in capsys.readouterr().err


def test_one_that_pyarrow_would_read_as_this_century_is_refused(tmp_path):
    path = write_as_before_pyarrow_23(tmp_path, [5, -180_000 * DAY + 5])
    with pytest.raises(FileError, match="before 1970"):
        only_batch(path, [Column("t", fill=0)])


def test_the_file_that_spark_wrote(real_data):
    path, columns = real_data / "parquet-testing/int96_from_spark.parquet", [Column("a", fill=-1)]
    # Of two ranks, the first is given the three rows that include the year 9999.
    (batch,) = Loader(path, 0, 2, columns=columns)
    assert batch["a"].tolist() == [1704141296123456, 1704070800000000, 253402225200000000]
    with pytest.raises(DataError, match=r"int96_from_spark\.parquet.*'a'.*INT96"):
        only_batch(path, columns)
