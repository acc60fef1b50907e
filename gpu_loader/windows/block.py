"""Rows held column by column: a window, or some of it. Plain torch, the same on every device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from gpu_loader.columns.convert import Unpadded


def torch_dtype(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype


@dataclass(frozen=True)
class Ragged:
    """Lists. A slice keeps all of `values`, so its int64 offsets need not start at 0."""

    values: Tensor
    offsets: Tensor
    bounds: NDArray[np.int64]
    """The offsets again, on the host, so that slicing never waits for the device."""

    def slice(self, start: int, stop: int) -> "Ragged":
        return Ragged(self.values, self.offsets[start : stop + 1], self.bounds[start : stop + 1])

    @property
    def own_values(self) -> Tensor:
        return self.values[int(self.bounds[0]) : int(self.bounds[-1])]


@dataclass(frozen=True)
class LateLists:
    """Lists that are padded only a few batches at a time, since their padding may be most of their size."""

    lists: Unpadded
    pad: Callable[[Unpadded], Tensor]

    def slice(self, start: int, stop: int) -> "LateLists":
        values, starts, lengths = self.lists
        return LateLists(Unpadded(values, starts[start:stop], lengths[start:stop]), self.pad)


def padded(part: Any) -> Any:
    return part.pad(part.lists) if isinstance(part, LateLists) else part


@dataclass(frozen=True)
class Block:
    """A tensor, a `Ragged`, `LateLists` or, for a raw column, a pyarrow chunked array, by name."""

    rows: int
    parts: Mapping[str, Any]

    def slice(self, start: int, stop: int) -> "Block":
        if stop - start == self.rows:
            return self
        parts = {
            name: part.slice(start, stop) if isinstance(part, _SLICED) else part[start:stop]
            for name, part in self.parts.items()
        }
        return Block(stop - start, parts)


_SLICED = (Ragged, LateLists)


def concat(blocks: Sequence[Block]) -> Block:
    """The rows end to end, in new memory."""
    parts = {name: _concat([padded(block.parts[name]) for block in blocks]) for name in blocks[0].parts}
    return Block(sum(block.rows for block in blocks), parts)


def _concat(parts: list[Any]) -> Any:
    if isinstance(parts[0], Tensor):
        return torch.cat(parts)
    if not isinstance(parts[0], Ragged):
        return pa.chunked_array([chunk for part in parts for chunk in part.chunks], parts[0].type)
    offsets, bounds, total = [], [], 0
    for number, part in enumerate(parts):
        shift, first = total - int(part.bounds[0]), min(number, 1)
        offsets.append(part.offsets[first:] + shift)
        bounds.append(part.bounds[first:] + shift)
        total = int(part.bounds[-1]) + shift
    return Ragged(torch.cat([part.own_values for part in parts]), torch.cat(offsets), np.concatenate(bounds))
