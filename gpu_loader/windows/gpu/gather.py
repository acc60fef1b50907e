"""Permute a window on its device. Plain torch, and nothing here waits for the device."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gpu_loader.columns import Column
from gpu_loader.columns.convert import Unpadded


def gather_lists(values: Tensor, offsets: Tensor, order: Tensor) -> tuple[Tensor, Tensor]:
    """The values and offsets of lists in this order, which must be a permutation."""
    lengths = offsets.diff().index_select(0, order)
    moved = torch.cat([offsets.new_zeros(1), lengths.cumsum(0)])
    if not len(values):
        return torch.empty_like(values), moved
    shifts = offsets.index_select(0, order) - moved[:-1]
    # A permutation keeps the number of values. Untold, torch would fetch it from the device.
    sources = shifts.repeat_interleave(lengths, output_size=len(values))
    sources += torch.arange(len(values), device=values.device)
    return values.index_select(0, sources), moved


def pad_on_device(spec: Column, lists: Unpadded, start: int, stop: int) -> Tensor:
    values, starts, lengths = lists.values, lists.starts[start:stop], lists.lengths[start:stop]
    length = spec.length or 0
    if not len(values):
        return torch.full((len(starts), length), spec.pad_value, dtype=values.dtype, device=values.device)
    places = torch.arange(length, device=values.device).expand(len(starts), -1)
    places = places - (length - lengths)[:, None] if spec.pad == "left" else places
    outside = (places < 0) | (places >= lengths[:, None])
    taken: Tensor = values[(starts[:, None] + places).masked_fill_(outside, 0)]
    return taken.masked_fill_(outside, spec.pad_value)


def gather_bounds(bounds: NDArray[np.int64], order: NDArray[np.int64]) -> NDArray[np.int64]:
    """The offsets that `gather_lists` gives, worked out on the host."""
    moved = np.zeros(len(bounds), np.int64)
    np.cumsum(np.diff(bounds).take(order), out=moved[1:])
    return moved
