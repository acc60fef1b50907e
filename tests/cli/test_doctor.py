import pyarrow.compute as pc
import pytest
import torch

from gpu_loader import Catalog
from gpu_loader.cli.doctor import examination
from gpu_loader.cli.doctor.ranks import Rank, placement_warnings
from gpu_loader.cli.doctor.specimen import write_specimen
from gpu_loader.cli.main import main
from tests.windows.helpers import write


@pytest.fixture
def small_specimen(monkeypatch):
    monkeypatch.setattr(examination, "write_specimen", lambda folder: write_specimen(folder, 10))


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)


def test_without_a_gpu_it_passes_and_says_why_cudf_is_unavailable(tmp_path, capsys, no_gpu, small_specimen):
    assert main(["doctor", str(write(tmp_path, {"x": range(1000)})), "--seconds", "0.05"]) == 0
    report = capsys.readouterr().out
    assert f"torch {torch.__version__}" in report
    assert "Launcher: none\n  rank 0: host" in report
    assert "cudf is unavailable: the device is the CPU" in report
    assert "arrow on cpu, speed on your files: " in report


def test_bad_arguments(tmp_path, capsys):
    assert main(["doctor", str(tmp_path / "absent")]) == 1
    assert "absent" in capsys.readouterr().err
    assert main(["doctor", "--seconds", "nan"]) == 1
    assert "--seconds" in capsys.readouterr().err


def test_both_engines_are_compared_and_timed(tmp_path, gpu, small_specimen):
    catalog = Catalog.scan(write(tmp_path, {"x": range(100)}))
    findings = list(examination.examine(torch.device("cpu"), catalog, 0.05))
    assert [finding.passed for finding in findings] == [True] * 6
    assert findings[-1].text.startswith("cudf on cpu, speed on your files")


def test_a_fault_that_the_first_use_misses_fails_the_doctor(gpu, capsys, no_gpu, small_specimen):
    def wrong_in_the_last_file(table):
        return table.set_column(0, "0", pc.if_else(pc.equal(table["0"], 99), 0, table["0"]))

    gpu.on_read = wrong_in_the_last_file
    assert main(["doctor"]) == 1
    assert "cudf on cpu, every column type: FAILED: id differ" in capsys.readouterr().out


def test_ranks_that_share_a_gpu_or_have_one_core():
    def rank(number, host, gpu, cores=4):
        return Rank(number, host, cores, 8, 4, "cuda:0", "H100", gpu)

    assert (
        placement_warnings([rank(0, "a", "x"), rank(1, "a", "y"), rank(2, "b", "x"), rank(3, "b", "")]) == []
    )
    sharing, pinned = placement_warnings([rank(0, "a", "x"), rank(1, "a", "y", cores=1), rank(2, "a", "x")])
    assert sharing.startswith("ranks 0, 2 share one GPU on a")
    assert "rank 1; pass `--bind-to none`" in pinned


def test_under_mpirun_rank_0_reports_every_rank():
    jobs = pytest.importorskip("tests.jobs")
    command = jobs.mpirun(2, "-m", "gpu_loader", "doctor")
    command[command.index("none")] = "hwthread:overload-allowed"
    report = jobs.run(command, env={"CUDA_VISIBLE_DEVICES": ""}).stdout
    assert report.count("Versions") == 1
    assert "rank 1: host" in report
    assert "warning: pinned to one core" in report
    assert "All checks passed on 2 rank(s)." in report
