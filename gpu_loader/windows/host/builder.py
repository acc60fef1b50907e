"""Windows in host memory. The engine permutes them as it decodes, so its arrays need only become tensors."""

from functools import partial
from typing import Any

import torch

from gpu_loader.columns.convert import Unpadded, pad_bits
from gpu_loader.columns.layout import ArraySpec, BoundColumn
from gpu_loader.engines.protocol import Allocate, DecodedWindow, Engine, PassContext
from gpu_loader.native.lists import pad_lists
from gpu_loader.plan.windows import Window
from gpu_loader.threads import Task
from gpu_loader.windows.block import Block, LateLists, Ragged, torch_dtype
from gpu_loader.windows.protocol import ReadyWindow


class HostBuilder:
    def __init__(self, context: PassContext, engine: Engine, allocate: Allocate) -> None:
        self.context, self.engine = context, engine
        padded = (
            column for column in context.layout.columns if column.form == "dense" and column.spec.length
        )
        self._pads = {column.name: partial(_pad, column, pad_bits(column), allocate) for column in padded}

    def prepare(self, window: Window) -> "_PendingOnHost":
        return _PendingOnHost(self, window)

    def close(self) -> None:
        self.engine.close()

    def wrap(self, rows: int, decoded: Task[DecodedWindow]) -> ReadyWindow:
        arrays, nbytes, zeroed = decoded.take()
        parts = {
            name: self._part(array, arrays[name]) for name, array in self.context.layout.window_arrays.items()
        }
        return ReadyWindow(Block(rows, parts), nbytes, zeroed)

    def _part(self, array: ArraySpec, held: Any) -> Any:
        if array.form == "raw":
            return held
        if array.form == "ragged":
            return Ragged(as_tensor(held.values, array.dtype), torch.from_numpy(held.offsets), held.offsets)
        return (
            LateLists(held, self._pads[array.name])
            if isinstance(held, Unpadded)
            else as_tensor(held, array.dtype)
        )


class _PendingOnHost:
    def __init__(self, builder: HostBuilder, window: Window) -> None:
        self._builder, self._rows, self._decoding = builder, window.rows, builder.engine.open(window)

    def start(self) -> None:
        decoded = self._decoding.submit()
        self._ready = self._builder.context.threads.submit(
            partial(self._builder.wrap, self._rows, decoded), [decoded]
        )
        del self._decoding

    def wait(self) -> ReadyWindow:
        return self._ready.take()


def _pad(column: BoundColumn, bits: int, allocate: Allocate, lists: Unpadded) -> torch.Tensor:
    rows, length, size = len(lists.starts), column.spec.length or 0, lists.values.itemsize
    out = allocate((rows, length), lists.values.dtype)
    pad_lists(out, *lists, rows, length, column.spec.pad == "left", bits, size)
    return as_tensor(out, column.dtype)


def as_tensor(held: Any, dtype: str) -> torch.Tensor:
    """An engine's array, where it is and without a copy."""
    if not isinstance(held, torch.Tensor):
        held = torch.from_numpy(held)
    tensor: torch.Tensor = held.view(torch_dtype(dtype)) if dtype == "bfloat16" else held
    return tensor
