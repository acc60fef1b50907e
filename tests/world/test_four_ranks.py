"""Groups, collectives and lanes, from one real job on four ranks."""

import json
from pathlib import Path

import pytest

from tests.jobs import mpirun, run
from tests.world.launchers.rows import ROWS, write_rows


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("four")
    run(mpirun(4, Path(__file__).with_name("four_ranks.py"), write_rows(folder / "rows")))
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(4)]


def test_payloads_of_any_length_reach_every_rank(ranks):
    for seen in ranks:
        assert seen["over mpi"] == seen["over torch"] == ["ff00" * rank for rank in range(4)]
        assert seen["all empty"] == [""] * 4


@pytest.mark.parametrize("kind", ["mesh", "process group", "mpi", "mpu"])
def test_a_replica_shares_its_batches_but_not_its_local_rank(ranks, kind):
    seen = [rank[kind] for rank in ranks]
    assert [rank["place"] for rank in seen] == [[0, 2, 0], [0, 2, 1], [1, 2, 2], [1, 2, 3]]
    assert seen[0]["ids"] == seen[1]["ids"]
    assert seen[2]["ids"] == seen[3]["ids"]
    assert sorted(row for batch in seen[0]["ids"] + seen[2]["ids"] for row in batch) == list(range(ROWS))
    assert seen[1]["gathered"] == ["ff00", "ff00" * 3]


def test_a_group_that_cannot_give_a_rank_is_refused(ranks):
    assert 'mesh["dp"]' in ranks[0]["whole mesh"]
    assert ranks[0]["outsider"] == [0, 0]
    assert all("not a member of group" in error for error in ranks[1]["outsider"])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("other file", '0 has "part-77777.parquet (8 rows)" and rank 2 has "part-77777.parquet (9 rows)"'),
        ("other seed", "differ in seed: rank 0 has 0 and rank 2 has 1 (unlike rank 0: 2, 3)"),
        ("same rank", "more than one is rank 2, so rows would be repeated, and none is rank 3"),
        ("other size", "differ in global_size: they have 4, 5"),
    ],
)
def test_verify_raises_the_same_error_on_every_rank(ranks, fault, message):
    (error,) = {seen[fault] for seen in ranks}
    assert error.startswith("WorldError")
    assert message in error


def test_four_lanes_train_the_same_weights_on_one_two_and_four_ranks(ranks):
    on_one, on_two, on_four = ranks[0]["weights"]
    assert on_two == pytest.approx(on_one, abs=1e-5)
    assert on_four == pytest.approx(on_one, abs=1e-5)
