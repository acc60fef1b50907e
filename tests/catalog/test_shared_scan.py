import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from gpu_loader import Catalog
from tests.catalog.tables import values, write, write_ids
from tests.jobs import mpirun, run

FILTERS = [("x", "!=", 1)]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    for number, rows in enumerate([9, 0, 30, 1, 17, 5, 12]):
        ids = np.arange(rows) + 100 * number
        table = {"id": ids, "x": (ids % 3).astype("int8" if number % 2 else "int32")}
        table |= {f"extra{number}": ids} if number in (2, 4) else {}
        write(folder / f"first/data/day={number // 2}/{number}.parquet", table, row_group_size=4)
    (write_ids(folder / "first/bad", ["0.parquet", "2.parquet"]) / "1.parquet").write_text("junk")
    shutil.copytree(folder / "first", folder / "second/mount", copy_function=shutil.copyfile)
    run(mpirun(3, Path(__file__).with_name("shared_scan.py"), folder))
    return folder, [json.loads((folder / f"{rank}.json").read_text()) for rank in range(3)]


def test_each_footer_is_read_once_at_its_rank_s_own_path(job):
    folder, reports = job
    footers = [Path(path).name for report in reports for path in report["footers"]]
    assert sorted(footers) == [f"{number}.parquet" for number in range(7)]
    assert all(path.startswith(f"{folder}/second/mount/data/") for path in reports[1]["footers"])


def test_every_rank_gets_the_catalog_of_a_lone_scan(job):
    folder, reports = job
    alone = Catalog.scan(folder / "first/data", filters=FILTERS)
    leaves = [[leaf.name, str(leaf.value_type), leaf.values, leaf.nulls] for leaf in alone.leaves.values()]
    for report in reports:
        assert (report["fingerprint"], report["leaves"], report["one file"]) == (alone.fingerprint, leaves, 3)
        parts = alone.sample(0.9, where=[("x", "=", 0)]).split([0.5, 0.5], by="id")
        assert report["draws"] == [part.fingerprint for part in parts]
    ids = [value for report in reports for batch in report["batches"] for value in batch]
    assert ids == values(alone, ranks=3, batch_size=4, shuffle=True)


@pytest.mark.parametrize(
    ("case", "kind", "message"),
    [
        ("bad file", "FileError", "bad/1.parquet is not a Parquet file"),
        ("no files", "FileError", "nothing does not exist"),
        ("other filters", "WorldError", "different filters="),
        ("bad argument", "ArgumentError", "retries=-1"),
    ],
)
def test_a_failure_on_one_rank_raises_on_all(job, case, kind, message):
    for report in job[1]:
        assert report[case].startswith(kind)
        assert message in report[case]
