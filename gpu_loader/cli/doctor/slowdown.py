"""How much longer a small model takes to train from a loader than from batches that are already there."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from gpu_loader.cli.bench.tables import DENSE, SPARSE
from gpu_loader.columns import Column, Columns, Stack
from gpu_loader.loader import Loader
from gpu_loader.pipeline.batches import Batch

ROUNDS = 5
_BUCKETS, _WIDTH, _LEARNING_RATE = 2048, 16, 0.01
_COLUMNS: Columns = {
    "dense": Stack(DENSE),
    "sparse": Stack([Column(name, buckets=_BUCKETS) for name in SPARSE], dtype=torch.int32),
    "label": Column("label", dtype=torch.float32),
}


class Sizes(NamedTuple):
    rows: int
    buffer: int
    batch: int


# A round is at least an epoch, and a CPU trains far more slowly.
ON_A_GPU, ON_THE_CPU = Sizes(2_000_000, 1_000_000, 16384), Sizes(8192, 4096, 512)


@dataclass(frozen=True)
class Slowdown:
    """Medians of the rounds. A slowdown of 0.02 means that training takes 2% longer."""

    slowdown: float
    least: float
    greatest: float
    fed_rows_per_second: float
    unfed_rows_per_second: float


def measure_slowdown(flat: Path, sizes: Sizes, engine: Any, device: torch.device, seconds: float) -> Slowdown:
    """The loader is closed while the model trains without it, so none of its work is hidden there."""
    trainer = _Trainer(device)
    options: dict[str, Any] = {"batch_size": sizes.batch, "shuffle_buffer": sizes.buffer, "engine": engine}
    loader = Loader(flat, 0, 1, columns=_COLUMNS, shuffle=True, drop_last=True, device=device, **options)
    with loader:
        ready = list(loader)
    epoch = len(ready)
    trainer.seconds(cycle(ready), 3)  # The first steps load the device's kernels.
    steps = epoch * max(1, round(seconds / (2 * ROUNDS) / trainer.seconds(cycle(ready), epoch)))

    def fed() -> float:
        with loader:
            batches = loader.repeat()
            # The start is not timed. After it, whole epochs of training meet whole epochs of decoding.
            trainer.seconds(batches, epoch // 2)
            return trainer.seconds(batches, steps)

    def unfed() -> float:
        return trainer.seconds(cycle(ready), steps)

    # They take turns to go first, so that a device that warms up favours neither.
    rounds = [(fed(), unfed()) if turn % 2 else (unfed(), fed())[::-1] for turn in range(ROUNDS)]
    slowdowns = [with_loader / without - 1 for with_loader, without in rounds]
    rates = (steps * sizes.batch / median(times) for times in zip(*rounds, strict=True))
    return Slowdown(median(slowdowns), min(slowdowns), max(slowdowns), *rates)


class Model(nn.Module):
    """An embedding for each id, and three layers over those and the numbers."""

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(len(SPARSE) * _BUCKETS, _WIDTH)
        self.firsts = nn.Buffer(_BUCKETS * torch.arange(len(SPARSE)))
        inputs = len(DENSE) + len(SPARSE) * _WIDTH
        self.layers = nn.Sequential(
            nn.Linear(inputs, 256), nn.ReLU(), nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 1)
        )

    def forward(self, batch: Batch) -> Tensor:
        vectors = self.table(batch["sparse"] + self.firsts).flatten(1)
        logits: Tensor = self.layers(torch.cat([batch["dense"], vectors], 1))
        return logits.squeeze(1)


class _Trainer:
    def __init__(self, device: torch.device) -> None:
        self._device, self._model = device, Model().to(device)
        self._weights = list(self._model.parameters())

    def seconds(self, batches: Iterator[Batch], steps: int) -> float:
        """Returns once the device has caught up. Only the model's stream is waited for."""
        began = time.perf_counter()
        for batch in islice(batches, steps):
            loss = binary_cross_entropy_with_logits(self._model(batch), batch["label"])
            gradients = torch.autograd.grad(loss, self._weights)
            with torch.no_grad():  # By hand, since torch.optim takes seconds to import its compiler.
                for weight, gradient in zip(self._weights, gradients, strict=True):
                    weight.sub_(gradient, alpha=_LEARNING_RATE)
        if self._device.type == "cuda":
            torch.cuda.current_stream(self._device).synchronize()
        return time.perf_counter() - began
