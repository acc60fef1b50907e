import pytest

from tests.sources.lakes.rows import SCHEMA, rows_with
from tests.sources.lakes.writers import Delta, Iceberg


@pytest.fixture(scope="package", params=[Delta, Iceberg])
def kind(request):
    return request.param


@pytest.fixture(scope="package")
def lake(kind, tmp_path_factory):
    """Partitioned, with 41 of 60 rows left after two deletions, and `twice` under its second name."""
    schema = SCHEMA.set(1, SCHEMA.field(1).with_name("double"))
    table = kind(tmp_path_factory.mktemp("lake") / "t", schema, ["day"])
    for ids in (range(25), range(25, 60)):
        table.append(rows_with(ids).rename_columns(schema.names))
    table.hide([0, 1, 2, 3, 9, 24, 33, 34, 59])
    table.hide([9, 30, 31, 32, *range(10, 15), 47, 48])
    table.rename("double", "twice")
    return table
