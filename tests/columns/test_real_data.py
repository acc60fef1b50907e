"""Files that other people wrote match pyarrow, value for value."""

import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpu_loader import ColumnError, Loader
from tests.columns.helpers import assert_matches

FOLDERS = "criteo large-list merlin-schema movielens nvtabular-hive spark-hive yoochoose-sessions"
FORMAT_TESTS = """
    alltypes_dictionary alltypes_plain alltypes_tiny_pages byte_stream_split.zstd concatenated_gzip_members
    datapage_v2.snappy delta_binary_packed fixed_length_decimal float16_nonzeros_and_nans
    int32_with_null_pages int64_decimal list_columns lz4_raw_compressed nested_lists.snappy null_list
    nullable.impala repeated_primitive_no_list rle_boolean_encoding sort_columns
"""


def read_folder(folder):
    tables = []
    for path in sorted(folder.rglob("[!._]*.parquet")):
        table = pq.ParquetFile(path).read()
        for key, value in re.findall(r"([^/]+)=([^/]+)/", path.relative_to(folder).as_posix()):
            table = table.append_column(key, pa.repeat(int(value) if value.isdigit() else value, len(table)))
        tables.append(table)
    return pa.concat_tables(tables)


def test_nothing_is_left_untested(real_data):
    assert {path.name for path in real_data.iterdir() if path.is_dir()} == {
        *FOLDERS.split(),
        "parquet-testing",
    }
    names = {path.stem for path in (real_data / "parquet-testing").iterdir()}
    assert names == {*FORMAT_TESTS.split(), "old_list_structure", "int96_from_spark"}


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("name", FOLDERS.split())
@pytest.mark.usefixtures("decoder")
def test_folder(real_data, name, ranks):
    assert_matches(real_data / name, read_folder(real_data / name), ranks=ranks)


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("name", FORMAT_TESTS.split())
@pytest.mark.usefixtures("decoder")
def test_format_test_file(real_data, name, ranks):
    path = real_data / f"parquet-testing/{name}.parquet"
    table = pq.ParquetFile(path).read()
    assert_matches(path, table, ranks=ranks, pad_last=len(table) < ranks)


def test_a_file_with_no_usable_column_says_so(real_data):
    with pytest.raises(ColumnError, match=r"no usable column, only 'a' \(list<"):
        Loader(real_data / "parquet-testing/old_list_structure.parquet")
