import os

import pytest
import torch

from gpu_loader import ArgumentError, DeviceError, World
from gpu_loader.world import cores
from gpu_loader.world.cores import default_threads
from gpu_loader.world.devices import resolve_device

RANK_3_OF_4 = World(3, 4, 3, 4)


@pytest.fixture
def pretend_gpus(monkeypatch):
    """A stand-in for torch.cuda's counting, which is all that choosing a device may touch."""

    def pretend(count, current=None):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: current is not None)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: current)

    return pretend


@pytest.mark.parametrize(
    ("count", "current", "device", "expected"),
    [
        (0, None, None, "cpu"),
        (4, None, None, "cuda:3"),
        (4, None, "cuda", "cuda:3"),
        (1, None, None, "cuda:0"),
        (8, 6, None, "cuda:6"),
        (4, 0, None, "cuda:3"),
        (4, None, 0, "cuda:0"),
        (4, 2, "cuda:1", "cuda:1"),
        (4, None, torch.device("cuda", 2), "cuda:2"),
        (4, None, "cpu:0", "cpu"),
        (0, None, "meta", "meta"),
    ],
)
def test_choosing_a_device(pretend_gpus, count, current, device, expected):
    pretend_gpus(count, current)
    assert resolve_device(device, RANK_3_OF_4) == torch.device(expected)


@pytest.mark.parametrize(("count", "device"), [(0, 0), (0, "cuda"), (2, 2), (2, "cuda:5"), (2, "xla")])
def test_a_missing_device_raises(pretend_gpus, count, device):
    pretend_gpus(count)
    with pytest.raises(DeviceError, match=f"device={device!r}"):
        resolve_device(device, RANK_3_OF_4)


@pytest.mark.parametrize("device", ["gpu", "", -1, 256, "cuda:256", True, 1.0, [0]])
def test_what_is_no_device_raises(device):
    with pytest.raises(ArgumentError, match="device must be"):
        resolve_device(device, World())


@pytest.mark.gpu
def test_the_default_is_a_real_gpu():
    assert torch.ones(1, device=resolve_device(None, World())).is_cuda


@pytest.mark.parametrize(
    ("own", "launcher", "files", "threads"),
    [
        (64, 64, {}, 16),
        (16, 64, {}, 16),
        (1, 64, {}, 1),
        (8, 8, {}, 2),
        (2, 2, {}, 1),
        (64, 64, {"cpu.max": "1200000 100000"}, 3),
        (64, 64, {"job/cpu.max": "800000 100000", "job/step/cpu.max": "max 100000"}, 2),
        (64, 64, {"cpu/cpu.cfs_quota_us": "2000000", "cpu/cpu.cfs_period_us": "100000"}, 5),
        (64, 64, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_four_ranks_share_the_cores(monkeypatch, tmp_path, own, launcher, files, threads):
    for name, text in {**files, "self": "1:name=systemd:/\n0::/job/step"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "_OWN_CGROUPS", tmp_path / "self")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(launcher if pid else own), raising=False)
    assert default_threads(RANK_3_OF_4) == threads
