"""This rank's GPU."""

from contextlib import suppress
from numbers import Integral

import torch

from gpu_loader.errors import ArgumentError, DeviceError
from gpu_loader.world.detection import World


def resolve_device(device: int | str | torch.device | None, world: World) -> torch.device:
    """The device that batches go to, with an index if it is a GPU. Makes no CUDA context."""
    # Unlike is_available(), device_count() asks NVML, which leaves the process free to fork.
    wanted = _parse(device if device is not None else "cuda" if torch.cuda.device_count() else "cpu")
    if wanted.type in ("cpu", "meta"):
        return torch.device(wanted.type)
    if wanted.type != "cuda":
        raise DeviceError(f"device={device!r} is not supported; use device='cpu' and move each batch there")
    count = torch.cuda.device_count()
    if count == 0:
        reason = "no GPU is visible" if torch.version.cuda or torch.version.hip else "torch is a CPU build"
        raise DeviceError(f"device={device!r} asks for a GPU, but {reason}; use device='cpu' or leave it out")
    index = _own_gpu(world, count) if wanted.index is None else wanted.index
    if index >= count:
        raise DeviceError(
            f"device={device!r} is not there: this process sees {count} GPU(s), numbered from 0; "
            "leave device out to get this rank's own"
        )
    return torch.device("cuda", index)


def _parse(device: object) -> torch.device:
    if isinstance(device, torch.device):
        return device
    # torch keeps the index in a byte, and would take 256 for 0.
    if isinstance(device, Integral) and not isinstance(device, bool) and 0 <= int(device) < 128:
        return torch.device("cuda", int(device))
    if isinstance(device, str):
        with suppress(RuntimeError):
            if str(parsed := torch.device(device)) == device:
                return parsed
    raise ArgumentError(f"device must be a GPU's index, 'cpu', 'cuda:N' or a torch.device, not {device!r}")


def _own_gpu(world: World, count: int) -> int:
    # A framework that chose a GPU has made it current. GPU 0 is current by default, so it tells nothing.
    if torch.cuda.is_initialized() and (current := torch.cuda.current_device()):
        return current
    # Some launchers show each rank only its own GPU.
    return world.local_rank % count
