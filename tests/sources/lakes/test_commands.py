import json

from gpu_loader import Catalog
from gpu_loader.cli.main import main
from tests.sources.lakes.rows import assert_same


def test_inspect_shows_the_tables_rows_and_names(lake, capsys):
    assert main(["inspect", lake.path(), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["rows"] == sum(file["rows"] for file in report["files"]) == 41
    assert [column["name"] for column in report["columns"]] == ["id", "twice", "tags", "day"]


def test_index_saves_the_snapshot(lake, tmp_path):
    assert main(["index", lake.path(), "-q", "-o", str(tmp_path / "t.catalog")]) == 0
    assert_same(Catalog.load(tmp_path / "t.catalog"), lake.oracle())
