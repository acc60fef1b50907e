"""Catch the frameworks that would share out this rank's batches a second time."""

import inspect
import sys

from gpu_loader.errors import ArgumentError

__all__ = ["refuse_second_sharding"]

# The first reads on rank 0 alone and deals each batch out. The second keeps one batch in every `size`.
_ACCELERATE_SHARDERS = ("DataLoaderDispatcher.", "IterableDatasetShard.")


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
