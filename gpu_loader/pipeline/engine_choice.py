"""Choose the engine, and the way that its windows reach the device."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from gpu_loader.engines.arrow.filling import HostBuilder
from gpu_loader.engines.cudf.support import missing_packages, suits
from gpu_loader.errors import DeviceError, LoaderWarning
from gpu_loader.windows.gpu.builder import StagingBuilder
from gpu_loader.windows.gpu.guard import GuardedBuilder
from gpu_loader.windows.gpu.streams import CudaStream, SideStream
from gpu_loader.windows.host.memory import MemoryPool
from gpu_loader.windows.protocol import Builder, Work

ENGINES = ("auto", "arrow", "cudf")


@dataclass(frozen=True)
class Choice:
    engine: str
    reason: str


def cudf_obstacles(device: torch.device) -> list[str]:
    """Why cuDF cannot decode for this device, as far as is known without starting CUDA."""
    obstacles = []
    if not _is_gpu(device):
        obstacles.append(f"the device is {'the CPU' if device.type == 'cpu' else device}")
    elif torch.version.hip:
        obstacles.append("the GPU is not NVIDIA's")
    return obstacles + list(filter(None, [missing_packages()]))


def _is_gpu(device: torch.device) -> bool:
    return device.type == "cuda"


class EngineChooser:
    """One loader's choice of engine, and its stream. It can be pickled."""

    def __init__(self, asked: str) -> None:
        self.asked = asked
        self.matched = False
        """Whether cuDF has given the same sample as arrow."""
        self._against_cudf: str | None = None
        self._streams: dict[torch.device, CudaStream] = {}

    def choice(self, device: torch.device) -> Choice:
        """What a pass on this device would use, as far as is known without starting CUDA."""
        if self.asked == "arrow":
            return Choice("arrow", "asked for")
        obstacles = cudf_obstacles(device)
        if self.asked == "cudf" and obstacles:
            raise DeviceError(
                f"engine='cudf' needs an NVIDIA GPU, pylibcudf and CuPy, but {', and '.join(obstacles)}; "
                "pass engine='auto' to use arrow where they are missing"
            )
        if reason := next(iter(obstacles), self._against_cudf):
            return Choice("arrow", reason)
        why = "asked for" if self.asked == "cudf" else "installed"
        return Choice("cudf", f"{why}, {'matched arrow on a sample' if self.matched else 'not yet tried'}")

    def builders(self, work: Work) -> Callable[[], Builder]:
        """Settle the engine for a pass. The result makes the builder of each share."""
        if self.asked == "auto" and not any(map(suits, work.layout.features)):
            self._against_cudf = "cuDF can decode none of the columns"
        engine = self.choice(work.device).engine
        if not _is_gpu(work.device):
            if work.device.type == "cpu":
                return partial(HostBuilder, work, MemoryPool().empty)
            return partial(StagingBuilder, work, SideStream(work.device))
        # The same stream in every pass, because torch keeps freed memory for the stream that had it.
        if work.device not in self._streams:
            self._streams[work.device] = CudaStream(work.device)
        stream = self._streams[work.device]
        with_arrow = partial(StagingBuilder, work, stream)
        with_cudf = self._cudf_builders(work, stream) if engine == "cudf" else None
        if with_cudf is None:
            return with_arrow
        return lambda: GuardedBuilder(work, self, with_cudf, with_arrow())

    def _cudf_builders(self, work: Work, stream: CudaStream) -> Callable[[], Builder] | None:
        try:
            with stream.visiting():
                from gpu_loader.engines.cudf.assembly import DeviceBuilder, Turns
        except Exception as error:  # Libraries that do not fit each other fail in many ways.
            self.reject(f"pylibcudf or CuPy cannot be loaded ({type(error).__name__}: {error})")
            return None
        return partial(DeviceBuilder, work, stream, Turns(work))

    @property
    def rejected(self) -> bool:
        return self._against_cudf is not None

    def reject(self, reason: str) -> None:
        """Give up on cuDF for the rest of this loader's life."""
        if self.asked == "cudf":
            raise DeviceError(f"{reason}; pass engine='arrow', and run `gpu-loader doctor` to learn more")
        if not self.rejected:
            self._against_cudf = reason
            warnings.warn(
                f"{reason}, so arrow decodes instead; pass engine='arrow' to silence this, or run "
                "`gpu-loader doctor` to learn more",
                LoaderWarning,
                stacklevel=2,
            )

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process may have another GPU, and other libraries.
        return EngineChooser, (self.asked,)
