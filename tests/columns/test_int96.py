"""Spark's and Impala's timestamps."""

import pyarrow as pa
import pytest

from gpu_loader import Column, DataError, Loader
from tests.columns.helpers import assert_matches, only_batch, write

YEAR_1, YEAR_9999 = -62135596800 * 10**6, 253402300799999999


def write_int96(folder, *tables):
    return write(folder, *tables, use_deprecated_int96_timestamps=True, store_schema=False)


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
    write_int96(tmp_path, times([0, -300_000_000_000 * 10**6], "us"))
    with pytest.raises(DataError, match=r"part-0\.parquet.*'t'.*before 4713 BC"):
        only_batch(tmp_path, ["t"])


def test_the_file_that_spark_wrote(real_data):
    path, columns = real_data / "parquet-testing/int96_from_spark.parquet", [Column("a", fill=-1)]
    # Of two ranks, the first is given the three rows that include the year 9999.
    (batch,) = Loader(path, 0, 2, columns=columns)
    assert batch["a"].tolist() == [1704141296123456, 1704070800000000, 253402225200000000]
    with pytest.raises(DataError, match=r"int96_from_spark\.parquet.*'a'.*INT96"):
        only_batch(path, columns)
