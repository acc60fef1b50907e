"""Windows on a device. The engine gives the rows in their stored order, and they are permuted there."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpu_loader.columns.convert import Unpadded
from gpu_loader.columns.layout import ArraySpec
from gpu_loader.columns.raw_order import take_raw
from gpu_loader.engines.protocol import DecodedWindow, Engine, PassContext
from gpu_loader.native.arrays import Ints
from gpu_loader.plan.dealing import window_order
from gpu_loader.plan.windows import Window
from gpu_loader.threads import Task
from gpu_loader.windows.block import Block, LateLists, Ragged, as_tensor
from gpu_loader.windows.gpu.gather import gather_bounds, gather_lists, pad_on_device
from gpu_loader.windows.gpu.streams import HandOver, SideStream
from gpu_loader.windows.protocol import ReadyWindow


class GpuBuilder:
    def __init__(self, context: PassContext, engine: Engine, stream: SideStream) -> None:
        self.context, self.engine, self._stream = context, engine, stream
        self._columns = {column.name: column for column in context.layout.columns if column.spec.length}

    def prepare(self, window: Window) -> "_PendingOnGpu":
        return _PendingOnGpu(self, window)

    def close(self) -> None:
        self.engine.close()

    def order(self, window: Window) -> Ints | None:
        """For each slot of a shuffled window, its row. In memory that can be uploaded."""
        if window.key is None:
            return None
        return window_order(window, self._stream.host_array((window.rows,), np.dtype(np.int64)))

    def stage(
        self, rows: int, decoded: Task[DecodedWindow], ordering: Task[Ints | None]
    ) -> tuple[ReadyWindow, HandOver]:
        stream, (arrays, nbytes, zeroed), order = self._stream, decoded.take(), ordering.take()
        with stream.working():
            try:
                index = None if order is None else stream.upload(torch.from_numpy(order))
                block = Block(
                    rows,
                    {
                        name: self._moved(array, arrays[name], order, index)
                        for name, array in self.context.layout.window_arrays.items()
                    },
                )
                return ReadyWindow(block, nbytes, zeroed), stream.hand_over(block)
            finally:
                # torch cannot tell that the arrays are its pinned memory, and would lend it out at once.
                stream.synchronize()

    def _moved(self, array: ArraySpec, held: Any, order: Ints | None, index: Tensor | None) -> Any:
        if array.form == "raw":
            return held if order is None else take_raw(held, order)
        if isinstance(held, Unpadded):
            starts, lengths = self._on_device(held.starts, "int64"), self._on_device(held.lengths, "int32")
            if index is not None:
                starts, lengths = starts.index_select(0, index), lengths.index_select(0, index)
            lists = Unpadded(self._on_device(held.values, array.dtype), starts, lengths)
            return LateLists(
                lists, partial(pad_on_device, self._columns[array.name].spec, lists), 0, len(starts)
            )
        if array.form == "dense":
            rows = self._on_device(held, array.dtype)
            return rows if index is None else rows.index_select(0, index)
        values, offsets = self._on_device(held.values, array.dtype), self._on_device(held.offsets, "int64")
        bounds = offsets.cpu().numpy() if isinstance(held.offsets, Tensor) else held.offsets
        if order is None or index is None:
            return Ragged(values, offsets, bounds.copy())
        return Ragged(*gather_lists(values, offsets, index), gather_bounds(bounds, order))

    def _on_device(self, held: Any, dtype: str) -> Tensor:
        tensor = as_tensor(held, dtype)
        return tensor if isinstance(held, Tensor) else self._stream.upload(tensor)


class _PendingOnGpu:
    def __init__(self, builder: GpuBuilder, window: Window) -> None:
        self._builder, self._window = builder, window
        self._decoding = builder.engine.open(replace(window, key=None))

    def start(self) -> None:
        builder, submit = self._builder, self._builder.context.threads.submit
        ordering, decoded = submit(partial(builder.order, self._window)), self._decoding.submit()
        self._staged = submit(
            partial(builder.stage, self._window.rows, decoded, ordering), [decoded, ordering]
        )
        del self._decoding

    def wait(self) -> ReadyWindow:
        ready, hand_over = self._staged.take()
        hand_over.receive()
        return ready
