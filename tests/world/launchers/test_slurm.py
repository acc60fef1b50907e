import shlex

import pytest

from tests.jobs import BIN, ROOT, python, run, torchrun
from tests.world.launchers.slurm import cluster

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def slurm():
    with cluster() as env:
        yield env


def test_srun_fails_together_and_resumes_on_fewer_tasks(slurm, training):
    script = python(*training.arguments)
    assert run(["srun", "-n", 3, *script, "--stop", "raise"], env=slurm, check=False).returncode != 0
    run(["srun", "-n", 2, *script], env=slurm)
    training.check("slurm", 2, resumed_rows=6 * 3 * 8)


def test_srun_with_pmi_needs_no_mpi(slurm, training):
    run(["srun", "--mpi=pmi2", "-n", 2, *python(*training.arguments)], env=slurm)
    training.check("pmi", 2)


def test_a_batch_script_without_srun_reads_everything(slurm, training):
    script = shlex.join(map(str, python(*training.arguments)))
    run(["sbatch", "--wait", "-n", 4, "--wrap", script], env=slurm, cwd=training.folder)
    training.check("none", 1)


def test_torchrun_inside_srun(slurm, training):
    run(["srun", "-n", 1, *torchrun(2, *training.arguments)], env=slurm)
    training.check("torchrun", 2)


def test_the_sbatch_example(slurm, tmp_path):
    run(python(ROOT / "examples/clicks.py", tmp_path / "clicks"))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    one_node = ["--nodes=1", "--ntasks-per-node=2", "--cpus-per-task=1", "--gpus-per-node=0", "--output=log"]
    env = {**slurm, "PATH": f"{BIN}:{slurm['PATH']}"}
    run(["sbatch", "--wait", *one_node, "examples/train.sbatch", "clicks"], env=env, cwd=tmp_path)
    assert "epoch 1: 2 ranks" in (tmp_path / "log").read_text()
    assert (tmp_path / "checkpoint.pt").exists()
