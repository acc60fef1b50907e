import json

import pyarrow.parquet as pq
import pytest

from gpu_loader import Catalog
from gpu_loader.cli.bench import command, suite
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


@pytest.mark.parametrize("flags", [[], ["--shuffle"]])
def test_convert_writes_the_live_rows_under_the_tables_names(lake, tmp_path, flags):
    assert main(["convert", lake.path(), str(tmp_path / "plain"), "-q", *flags]) == 0
    assert (
        pq.read_table(tmp_path / "plain").sort_by("id").to_pylist() == lake.oracle().sort_by("id").to_pylist()
    )


@pytest.mark.parametrize(("flags", "rows"), [([], 41), (["--rows", "10", "--columns", "twice"], 10)])
def test_bench_measures_the_table_and_not_its_files(lake, monkeypatch, capsys, flags, rows):
    def measure(name, workload, warm_up, repeats):
        assert workload.loader().num_rows == rows
        if not flags:
            batches = workload.hand_loop()
            assert sorted(v for batch in batches for v in batch["twice"].tolist()) == sorted(
                lake.oracle()["twice"].to_pylist()
            )
        return suite.measure(name, workload, warm_up, repeats)

    monkeypatch.setattr(command, "measure", measure)
    monkeypatch.setattr(command, "table_files", lambda *_: [])  # Only the process for memory warms up.
    monkeypatch.setattr(suite, "peak_memory", lambda *_: None)
    assert main(["bench", lake.path(), "--json", "--repeats", "1", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["tables"][0]["rows"] == rows
