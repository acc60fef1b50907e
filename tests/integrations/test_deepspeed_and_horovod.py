import pytest

from tests.integrations.resuming import assert_every_row_once, load_records
from tests.jobs import ROOT, deepspeed, horovodrun, run
from tests.world.launchers.rows import write_rows

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("width", [1, 2])
def test_deepspeed_with_two_replicas(tmp_path, width):
    write_rows(tmp_path / "rows")
    # DeepSpeed compiles its CPU all-reduce on first use.
    run(
        deepspeed(2 * width, "--module", "tests.integrations.deepspeed_job", tmp_path, width),
        cwd=ROOT,
        timeout=280,
    )
    ranks = load_records(tmp_path)
    assert [rank["local_rank"] for rank in ranks] == list(range(2 * width))
    first, second = ranks[0]["ids"], ranks[-1]["ids"]
    assert [rank["ids"] for rank in ranks] == [first] * width + [second] * width
    assert_every_row_once(first + second)


def test_horovod_with_its_distributed_optimizer(tmp_path):
    write_rows(tmp_path / "rows")
    run(horovodrun(2, "-m", "tests.integrations.horovod_job", tmp_path), cwd=ROOT)
    first, second = load_records(tmp_path)
    assert_every_row_once(first["ids"] + second["ids"])
    assert first["weight"] == second["weight"]
    assert first["gathered"] == second["gathered"] == ["", "one"]
