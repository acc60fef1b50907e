"""The benchmark runs, and its contestants do the same work. No figure is judged here."""

import json

import pytest
import torch

from gpu_loader import Catalog
from gpu_loader.cli.bench.tables import table_files
from gpu_loader.cli.bench.workload import Workload
from gpu_loader.cli.main import main


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@pytest.mark.parametrize("kind", ["flat", "jagged", "raw"])
def test_the_hand_loop_and_the_loader_give_the_same_rows(tables, kind):
    files = table_files(tables, kind, 3000)
    workload = Workload(files, batch_size=3000, buffer=3000, device="cpu", fill_nulls=kind == "raw")
    ours, by_hand = workload.loader().peek(), list(workload.hand_loop())
    assert len(files) == 11
    assert set(ours) == set(by_hand[0])
    for name in (name for name in ours if not name.endswith("__offsets")):
        theirs = torch.cat([batch[name] for batch in by_hand])
        assert torch.equal(ours[name].sort().values, theirs.sort().values), name


def test_json_has_every_variant_and_ratio(tables, capsys):
    options = ["--rows", "3000", "--batch-size", "256", "--repeats", "1", "--keep", str(tables)]
    assert main(["bench", "--table", "flat", "--full", "--json", *options]) == 0
    (table,) = json.loads(capsys.readouterr().out)["tables"]
    limit, hand, *others = table["results"]
    assert (table["rows"], limit["name"], hand["name"], len(others)) == (3000, "decode limit", "hand loop", 5)
    for result in others:
        assert result["share_of_limit"] == pytest.approx(result["rows_per_second"] / limit["rows_per_second"])
        assert result["times_hand_loop"] == pytest.approx(result["rows_per_second"] / hand["rows_per_second"])
    assert "first batch, resumed at 90% / fresh" in table["ratios"]


def test_a_users_own_files(real_data, tables, capsys):
    assert main(["bench", str(real_data / "criteo"), "--repeats", "1", "--keep", str(tables)]) == 0
    output = capsys.readouterr().out
    assert f"{Catalog.scan(real_data / 'criteo').num_rows:,} rows" in output
    assert all(word in output for word in ("decode limit", "hand loop", "first batch", "peak memory"))


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--repeats", "0"], "--repeats"), (["x", "--full"], "leave out PATH"), (["missing"], "does not exist")],
)
def test_bad_arguments(words, message, capsys):
    assert main(["bench", *words]) == 1
    assert message in capsys.readouterr().err


def test_the_ten_shapes(tables, capsys):
    assert (
        main(
            ["bench", "--shape", "all", "--scale", "0.002", "--repeats", "1", "--json", "--keep", str(tables)]
        )
        == 0
    )
    found = json.loads(capsys.readouterr().out)
    assert (len(found["shapes"]), found["tables"]) == (10, [])
    for shape in found["shapes"]:
        assert shape["share_of_limit"] == pytest.approx(
            shape["rows_per_second"] / shape["limit_rows_per_second"]
        )
    assert main(["bench", "--shape", "trips", "--scale", "0.002", "--keep", str(tables)]) == 0
    assert "geometric mean" in capsys.readouterr().out
