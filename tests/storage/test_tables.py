"""Delta and Iceberg tables in a bucket."""

import pytest

from gpu_loader import Catalog, FileError, Loader
from tests.catalog.tables import values
from tests.sources.lakes.rows import SCHEMA, assert_same, rows_with
from tests.sources.lakes.writers import Delta, Iceberg
from tests.storage.servers import KEY_ID, SECRET, s3_uri


@pytest.mark.parametrize("kind", [Delta, Iceberg])
def test_every_form_of_a_table(kind, server, bucket, tmp_path):
    table = kind(f"s3://{bucket.name}/lake/t", SCHEMA, ["day"], port=server[1])
    table.append(rows_with(range(12)))
    first = table.version()
    table.delete("id < 2")
    table.append(rows_with(range(12, 16)))
    table.hide([3, 7, 15])
    table.rename("twice", "double")

    path = table.path().removeprefix("s3://")
    catalog, expected = Catalog.scan(s3_uri(server[1], path)), table.oracle()
    assert len(expected) == 11
    assert_same(catalog, expected)
    assert_same(table.open(first), rows_with(range(12)))
    saved = catalog.save(tmp_path / "t.catalog")
    for other in (
        Catalog.scan(table.open()),
        Catalog.scan(table.open(), filesystem=bucket.direct),
        Catalog.scan(path, filesystem=bucket.direct),
        Catalog.load(saved),
    ):
        assert other.fingerprint == catalog.fingerprint
        assert sorted(values(other, "double", filters=[("id", ">", 11)])) == [24, 26, 28]


@pytest.mark.parametrize("name", ["t/_delta_log/00000000000000000000.json", "t/metadata/v1.metadata.json"])
def test_a_damaged_log_is_reported_without_the_keys(bucket, name):
    bucket.put(name, f'{{"protocol": "{KEY_ID} {SECRET}"}}'.encode())
    with pytest.raises(FileError, match=f"cannot read the table s3://{bucket.name}/t") as caught:
        Loader(bucket.uri("t" if "delta" in name else name))
    assert KEY_ID not in str(caught.value)
    assert SECRET not in str(caught.value)
