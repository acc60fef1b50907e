"""How long `init_distributed` waits."""

from datetime import timedelta

import pytest
from torch.distributed.constants import default_pg_timeout

from gpu_loader import ArgumentError, init_distributed
from tests.jobs import free_port, mpirun, python, run, torchrun

# Each limit as torch holds it: the store's, and that of the group's collectives.
LIMITS = """
import sys, torch, gpu_loader
from torch.distributed.distributed_c10d import _get_default_store
gpu_loader.init_distributed(**{"timeout": float(word) for word in sys.argv[1:]})
gloo = torch.distributed.group.WORLD._get_backend(torch.device("cpu"))
print(f"limits {_get_default_store().timeout} and {gloo.options._timeout}.")
"""


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [mpirun, torchrun])
@pytest.mark.parametrize("seconds", [[], [4000]])
def test_the_store_waits_as_long_as_the_group(launcher, seconds, tmp_path):
    (tmp_path / "limits.py").write_text(LIMITS)
    limit = timedelta(seconds=seconds[0]) if seconds else default_pg_timeout
    assert (
        run(launcher(2, tmp_path / "limits.py", *seconds)).stdout.count(f"limits {limit} and {limit}.") == 2
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "variables",
    [
        "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=1",
        "RANK=0 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1",
    ],
)
def test_a_rank_that_never_comes_ends_the_wait(variables):
    env = dict(word.split("=") for word in variables.split()) | {"MASTER_PORT": free_port()}
    job = run(python("-c", LIMITS, 1), env=env, check=False, timeout=60)
    assert "Timed out" in job.stdout


@pytest.mark.parametrize("timeout", [0, -1, "30", True, float("nan"), float("inf"), timedelta(0)])
def test_a_bad_timeout_is_refused(timeout):
    with pytest.raises(ArgumentError, match="timeout must be seconds"):
        init_distributed(timeout=timeout)
