"""DDP, DataLoader, StatefulDataLoader, torch.distributed.checkpoint and accelerate, in one real job."""

import pytest

from tests.integrations.resuming import assert_every_row_once, load_records
from tests.jobs import ROOT, run, torchrun
from tests.world.launchers.rows import write_rows


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torch")
    write_rows(folder / "rows")
    run(torchrun(2, "-m", "tests.integrations.torch_job", folder), cwd=ROOT)
    return load_records(folder)


@pytest.mark.parametrize(
    "way",
    [
        "ddp",
        "data_loader",
        "stateful_data_loader",
        "distributed_checkpoint",
        "two_batches_ahead",
        "accelerate",
    ],
)
def test_a_resumed_epoch_has_the_batches_of_an_unbroken_one(ranks, way):
    first, second = ranks
    assert_every_row_once(first[way] + second[way])
    assert (first[way], second[way]) == (first["unbroken"], second["unbroken"])


def test_accumulation_steps_the_optimizer_on_the_last_batch(ranks):
    for rank in ranks:
        batches, stepped = zip(*rank["accumulation"], strict=True)
        assert list(batches) == rank["unbroken"]
        assert [step for step, moved in enumerate(stepped, 1) if moved] == [5, 10, 15, 20, 25, 30, 32]


def test_gather_for_metrics_gives_each_row_once(ranks):
    first, second = (rank["gathered"] for rank in ranks)
    assert first == second
    assert len(first) == 7
    for forms in first.values():
        assert forms["tensor"] == forms["nested"] == forms["objects"]
        assert_every_row_once(forms["tensor"])


def test_accelerate_may_not_shard_a_second_time(ranks):
    errors = [error for rank in ranks for error in rank["sharded again"]]
    assert ["without prepare(DataLoader" in error for error in errors] == [True] * 4
