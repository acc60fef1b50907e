import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpu_loader.parquet.checksums import find_damage
from gpu_loader.parquet.metadata import FooterParser


def damage(content):
    metadata = pq.read_metadata(pa.BufferReader(content))
    footer = FooterParser().parse(content[-metadata.serialized_size - 8 :], "file")
    return find_damage(
        footer, pa.BufferReader(content), range(metadata.num_row_groups), range(metadata.num_columns)
    )


def arrow_refuses(content):
    try:
        pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read()
    except (OSError, pa.ArrowException) as error:
        return "checksum" in str(error)
    return False


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_every_flip_that_fails_arrows_checksum_is_found(version):
    table = pa.table({"n": np.arange(600), "long": [f"{row % 5}" * 700 for row in range(600)]})
    sink = pa.BufferOutputStream()
    options = {"data_page_size": 200, "write_batch_size": 50, "row_group_size": 300}
    pq.write_table(table, sink, write_page_checksum=True, data_page_version=version, **options)
    content = sink.getvalue().to_pybytes()
    assert damage(content) is None
    found = 0
    for at in range(40, len(content) - pq.read_metadata(pa.BufferReader(content)).serialized_size - 8, 41):
        flipped = content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :]
        reason = damage(flipped)
        if arrow_refuses(flipped):
            assert reason, at
            found += 1
    assert found > 20


def test_the_files_of_other_writers_are_intact(real_data):
    paths = [
        *(real_data / "parquet-testing").glob("*.parquet"),
        *(real_data / "spark-hive").rglob("*.parquet"),
    ]
    assert paths
    assert {path.name: reason for path in paths if (reason := damage(path.read_bytes()))} == {}
