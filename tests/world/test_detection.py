from types import SimpleNamespace

import numpy as np
import pytest

from gpu_loader import ArgumentError, World, WorldError
from gpu_loader.world import environment
from tests.jobs import python, run

TORCHRUN = "TORCHELASTIC_RUN_ID=x RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4"
HOROVOD = "HOROVOD_RANK=5 HOROVOD_SIZE=8 HOROVOD_LOCAL_RANK=1 HOROVOD_LOCAL_SIZE=4"
OPENMPI = (
    "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=4"
)
MVAPICH = OPENMPI.replace("OMPI", "MV2")
SRUN = (
    "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1 SLURM_NODEID=2 SLURM_STEP_TASKS_PER_NODE=2(x2),4"
)
OUTER_SRUN = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=1(x2)"
OUTER_PMI = f"{OUTER_SRUN} PMI_RANK=1 PMI_SIZE=2"
DEEPSPEED = "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_SIZE=4"
PTY = "SLURM_PTY_PORT=4242 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=8"
OUTER_MPIRUN = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_RANK=0 PMIX_RANK=1"


@pytest.mark.parametrize(
    ("launcher", "variables"),
    [
        ("torchrun", TORCHRUN),
        ("torchrun", f"{OUTER_SRUN} {OUTER_MPIRUN} {TORCHRUN}"),
        ("torchrun", f"{PTY} {TORCHRUN}"),
        ("deepspeed", DEEPSPEED),
        ("deepspeed", f"{OUTER_PMI} {DEEPSPEED}"),
        ("deepspeed", f"{OUTER_MPIRUN} {DEEPSPEED}"),
        ("pmi", f"PMI_RANK=5 PMI_SIZE=8 {DEEPSPEED}"),
        ("pmi", f"{PTY} PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=4"),
        ("slurm", f"{SRUN} SLURM_PTY_PORT=4242"),
        ("horovod", HOROVOD),
        ("horovod", f"{OUTER_MPIRUN} {HOROVOD}"),
        ("openmpi", f"{OUTER_SRUN} {OPENMPI} PMIX_RANK=5"),
        ("openmpi", f"{OPENMPI} RANK=5 WORLD_SIZE=8"),
        ("mvapich", f"{MVAPICH} PMI_RANK=5 PMI_SIZE=8"),
        ("pmi", "PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=4"),
        ("pmi", f"{SRUN} PMI_RANK=5 PMI_SIZE=8"),
        ("environment", f"{SRUN} RANK=5 WORLD_SIZE=8 LOCAL_RANK=-1"),
        ("slurm", SRUN),
        ("slurm", f"{SRUN} PMIX_RANK=5"),
    ],
)
def test_the_innermost_launcher_gives_the_place(launched, launcher, variables):
    launched(variables)
    assert World.detect() == World(5, 8, 1, 4, launcher)


@pytest.mark.parametrize(
    "variables", ["", "SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_LOCALID=0", "RANK= WORLD_SIZE=", "LOCAL_RANK=-1"]
)
def test_a_lone_process_or_a_batch_script_reads_everything(launched, variables):
    launched(variables)
    assert World.detect() == World(0, 1, 0, 1, "none")


@pytest.mark.parametrize("plugin", ["", "PMI_RANK=0 PMI_SIZE=8", "PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0"])
def test_a_slurm_shell_reads_everything(launched, plugin):
    launched(f"{PTY} {plugin}")
    assert World.detect() == World(0, 1, 0, 1, "none")


def test_a_kubeflow_pod_is_alone_on_its_machine(launched):
    launched("RANK=5 WORLD_SIZE=8")
    assert World.detect() == World(5, 8, 0, 1, "environment")


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (f"{OPENMPI} RANK=0 WORLD_SIZE=1", "RANK=0 and WORLD_SIZE=1 contradict OMPI_COMM_WORLD_RANK=5"),
        ("PALS_RANKID=3", "rank 3, but did not say of how many; call gpu_loader.init_distributed"),
        ("PMIX_RANK=0", "rank 0, but did not say of how many"),
        ("RANK=1", "set WORLD_SIZE"),
        ("RANK=2 WORLD_SIZE=2", "RANK=2 is outside WORLD_SIZE=2"),
        ("RANK=$SLURM_PROCID WORLD_SIZE=2", "not a whole number"),
    ],
)
def test_an_unclear_environment_raises(launched, monkeypatch, variables, message):
    monkeypatch.setattr("gpu_loader.world.running.mpi", lambda: None)
    launched(variables)
    with pytest.raises(WorldError, match=message):
        World.detect()


def test_arguments_settle_an_unclear_environment(launched):
    launched(f"{OPENMPI} RANK=0 WORLD_SIZE=1")
    assert World.detect(np.int64(2), 3) == World(2, 3, 1, 4, "arguments")


def test_a_group_gives_the_rank_and_the_launcher_the_local_rank(launched):
    launched(TORCHRUN)
    mpu = SimpleNamespace(get_data_parallel_rank=lambda: 2, get_data_parallel_world_size=lambda: 4)
    assert World.detect(group=mpu) == World(2, 4, 1, 4, "group")
    assert World.detect(0, 1, group=mpu) == World(0, 1, 1, 4, "arguments")


@pytest.mark.parametrize(
    ("variables", "started", "place"),
    [
        ("", (3, 4), (3, 4)),
        ("LOCAL_RANK=2 WORLD_SIZE=4 NODE_RANK=0", (2, 4), (2, 4)),
        ("LOCAL_RANK=1 WORLD_SIZE=32 NODE_RANK=3", (25, 32), (1, 8)),
        ("LOCAL_RANK=0 WORLD_SIZE=4 NODE_RANK=2", (2, 4), (0, 1)),
        ("RANK=1 LOCAL_RANK=1 WORLD_SIZE=8 NODE_RANK=1", (5, 8), (1, 4)),
        (OUTER_SRUN, (6, 8), (2, 4)),
        ("RANK=1 WORLD_SIZE=2 LOCAL_RANK=0", (7, 8), (3, 4)),
        (TORCHRUN, (5, 8), (1, 4)),
    ],
)
def test_ranks_that_a_script_spawns_get_their_own_local_ranks(launched, variables, started, place):
    launched(variables)
    assert environment.local_place(started) == place


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1024, None), "batch_size=1024"),
        ((None, 4), "without global_rank"),
        ((4, 4), "ranks are 0 to 3"),
        ((-1, 4), "outside"),
        ((0, 0), "at least 1"),
        (("0", 2), "global_rank must be an int"),
        ((0, 2.0), "global_size must be an int"),
        ((False, True), "must be an int"),
        ((int, 2), "call it"),
        ((None, None, "dp"), "group must be a ProcessGroup"),
    ],
)
def test_bad_arguments_raise(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        World.detect(*arguments)


@pytest.mark.parametrize(
    ("nodes", "host"),
    [("gpu[07-09,12],login3", "gpu07"), ("a,b", "a"), ("r[1-2]n[03,05]", "r1n03"), ("x9,y[1-2]", "x9")],
)
def test_a_slurm_step_meets_on_its_first_node(launched, nodes, host):
    launched(f"SLURM_STEP_NODELIST={nodes} SLURM_JOB_ID=4242 SLURM_STEP_ID=0")
    first = environment.slurm_meeting_point()
    launched("SLURM_STEP_ID=1")
    assert first[0] == host
    assert environment.slurm_meeting_point()[1] != first[1]


def test_detecting_imports_neither_torch_nor_mpi():
    code = (
        "import sys, gpu_loader; print(gpu_loader.World.detect().rank, {'torch', 'mpi4py'} & {*sys.modules})"
    )
    job = run(python("-c", code), env=dict(word.split("=") for word in OPENMPI.split()))
    assert job.stdout == "5 set()\n"
