"""What every loader is asked to do, and the glue that gives all of them the same batches."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

WINDOW_ROWS = 1_000_000

Batch = dict[str, Any]
Epoch = Callable[[int], Iterable[Batch]]
"""Gives the shuffled batches of the epoch with this number."""


class Job(NamedTuple):
    """Plain values only: most peers run in an environment that cannot import gpu_loader."""

    shape: str
    files: list[str]
    rows: int
    batch_size: int
    stacks: dict[str, list[str]]
    length: int | None
    """Lists keep their last elements, and are padded with zeros to this length."""
    rank: int = 0
    size: int = 1


class Lists(NamedTuple):
    """Lists that are padded only when a batch is cut from them."""

    values: np.ndarray
    ends: np.ndarray
    lengths: np.ndarray
    length: int

    @classmethod
    def of(cls, values, offsets, length):
        return cls(values, offsets[1:], np.minimum(np.diff(offsets), length), length)

    def take(self, rows, axis):
        return self._replace(ends=self.ends[rows], lengths=self.lengths[rows])

    def padded(self, rows=slice(None)):
        ends, lengths, places = self.ends[rows], self.lengths[rows], np.arange(self.length)
        padded = self.values.take((ends - lengths)[:, None] + places, mode="clip")
        padded *= places < lengths[:, None]
        return padded


def from_offsets(values, offsets, length):
    if (np.diff(offsets) == length).all():
        return values[offsets[0] : offsets[-1]].reshape(-1, length)
    return Lists.of(values, offsets, length)


def from_arrow(column, job):
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(column, pa.ListArray | pa.LargeListArray):
        return from_offsets(column.values.to_numpy(), column.offsets.to_numpy(), job.length)
    return column.to_numpy(zero_copy_only=False)


def tensor(held):
    if isinstance(held, Lists):
        held = held.padded()
    if isinstance(held, np.ndarray):
        return torch.from_numpy(
            held.astype("M8[us]", copy=False).view(np.int64) if held.dtype.kind == "M" else held
        )
    return held


def stacked(batch, job):
    """A stack is left in column order in memory, which is the cheapest way to make one."""
    if not job.stacks:
        return batch
    stack = torch.stack if torch.is_tensor(next(iter(batch.values()))) else np.stack
    return {name: stack([batch[member] for member in members]).T for name, members in job.stacks.items()}


def finished(batch, job):
    return {name: tensor(held) for name, held in stacked(batch, job).items()}


def arrays_of(table, job):
    return {
        name: from_arrow(column, job) for name, column in zip(table.column_names, table.columns, strict=True)
    }
