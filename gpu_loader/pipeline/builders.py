"""Choose the engine, and the way that its windows reach the device."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from gpu_loader.errors import DeviceError
from gpu_loader.pipeline.host import HostBuilder
from gpu_loader.pipeline.memory import MemoryPool
from gpu_loader.pipeline.work import Builder, Work

ENGINES = ("auto", "arrow", "cudf")


@dataclass(frozen=True)
class Choice:
    engine: str
    reason: str


class EngineChooser:
    """One loader's choice of engine. It can be pickled."""

    def __init__(self, asked: str) -> None:
        self.asked = asked

    def choice(self, device: torch.device) -> Choice:
        """What a pass on this device would use, as far as is known without starting CUDA."""
        if self.asked == "cudf" or device.type != "cpu":
            raise DeviceError(f"engine={self.asked!r} cannot deliver to {device}; pass device='cpu'")
        return Choice("arrow", "asked for" if self.asked == "arrow" else "the device is the CPU")

    def builders(self, work: Work) -> Callable[[], Builder]:
        """Settle the engine for a pass. The result makes the builder of each share."""
        self.choice(work.device)
        pool = MemoryPool()
        return lambda: HostBuilder(work, pool.empty)
