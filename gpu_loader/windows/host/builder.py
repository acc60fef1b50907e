"""Windows in host memory. The engine permutes them as it decodes, so its arrays need only become tensors."""

from functools import partial
from typing import Any

import torch

from gpu_loader.columns.convert import Unpadded
from gpu_loader.columns.layout import ArraySpec
from gpu_loader.engines.protocol import Allocate, DecodedWindow, Engine, PassContext
from gpu_loader.plan.windows import Window
from gpu_loader.threads import Task
from gpu_loader.windows.block import Block, LateLists, Ragged, as_tensor
from gpu_loader.windows.host.padding import Padder
from gpu_loader.windows.protocol import ReadyWindow


class HostBuilder:
    def __init__(self, context: PassContext, engine: Engine, allocate: Allocate) -> None:
        self.context, self.engine = context, engine
        self._allocate = allocate
        self._padded = {column.name: column for column in context.layout.columns if column.spec.length}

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
        if not isinstance(held, Unpadded):
            return as_tensor(held, array.dtype)
        pad = Padder(self._padded[array.name], held, self._allocate, self.context.threads)
        return LateLists(held, pad, 0, len(held.starts))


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
