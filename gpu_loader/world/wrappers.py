"""Catch the frameworks that would lose a loader's rows in silence."""

import inspect
import sys
import warnings
from collections.abc import Iterator
from typing import Any, Protocol

from gpu_loader.errors import ArgumentError, LoaderWarning

# The first reads on rank 0 alone and deals each batch out. The second keeps one batch in every `size`.
_ACCELERATE_SHARDERS = ("DataLoaderDispatcher.", "IterableDatasetShard.")


class _Counted(Protocol):
    @property
    def step(self) -> int: ...
    @property
    def steps_left(self) -> int: ...
    def __len__(self) -> int: ...


def refuse_second_sharding(size: int) -> None:
    """Raise if accelerate is about to divide what is already one share of `size`. Call from `__iter__`."""
    if size == 1 or "accelerate.data_loader" not in sys.modules:
        return
    # accelerate tells a dataset nothing about what wraps it, so the call stack is the only witness.
    frame = inspect.currentframe()
    while frame is not None:
        in_accelerate = frame.f_globals.get("__name__") == "accelerate.data_loader"
        if in_accelerate and frame.f_code.co_qualname.startswith(_ACCELERATE_SHARDERS):
            raise ArgumentError(
                f"accelerate would divide this loader among the ranks again, though it already holds one "
                f"share of {size}, and most rows would be lost; iterate the Loader itself, without "
                "prepare(DataLoader(...))"
            )
        frame = frame.f_back


def watch_resumed_epoch(batches: Iterator[Any], loader: _Counted) -> Iterator[Any]:
    """Pass on the first batches after a resume, and warn if Lightning's old batch counter ends them early."""
    if "lightning.pytorch" not in sys.modules and "pytorch_lightning" not in sys.modules:
        return batches
    # Read now, because Lightning may move the loader to the next epoch before it takes a batch.
    return _watched(batches, loader, counter=loader.step)


def _watched(batches: Iterator[Any], loader: _Counted, counter: int) -> Iterator[Any]:
    steps, lightning_steps, taken = loader.steps_left, max(1, len(loader) - counter), 0
    try:
        for batch in batches:
            taken += 1
            yield batch
    finally:
        if taken == lightning_steps < steps:
            warnings.warn(
                f"Lightning ended the resumed epoch {steps - taken} steps early, because the rows per "
                "step have changed; add gpu_loader.integrations.lightning.ResumeCallback() to its callbacks",
                LoaderWarning,
                stacklevel=2,
            )
