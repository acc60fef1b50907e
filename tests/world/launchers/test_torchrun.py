import pytest

from tests.jobs import mpirun, run, torchrun


def test_a_rank_that_raises_ends_the_job_and_a_new_one_finishes(training):
    job = run(torchrun(2, *training.arguments, "--stop", "raise"), check=False)
    assert job.returncode != 0
    assert "rank 1 gives up" in job.stdout
    run(torchrun(2, *training.arguments))
    training.check("torchrun", 2, resumed_rows=6 * 2 * 8)


@pytest.mark.slow
def test_an_elastic_restart_resumes(training):
    run(torchrun(2, *training.arguments, "--stop", "raise", options=["--max-restarts", 1]))
    training.check("torchrun", 2, resumed_rows=6 * 2 * 8)


@pytest.mark.slow
def test_torchrun_inside_mpirun(training):
    _, *inner = torchrun(3, *training.arguments)
    run(mpirun(1, *inner))
    training.check("torchrun", 3)
