"""Decode on the host into pinned memory, then copy whole windows and permute them on the device."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gpu_loader.engines.arrow.filling import HostBuilder
from gpu_loader.engines.raw_order import take_raw
from gpu_loader.plan.dealing import window_order
from gpu_loader.plan.windows import Window
from gpu_loader.threads import Task
from gpu_loader.windows.block import Block, Ragged
from gpu_loader.windows.gpu.gather import gather_bounds, gather_lists
from gpu_loader.windows.gpu.streams import SideStream
from gpu_loader.windows.protocol import Built, Work

Order = NDArray[np.int64] | None


class StagingBuilder:
    def __init__(self, work: Work, stream: SideStream) -> None:
        self._work, self._stream = work, stream
        self._host = HostBuilder(work, stream.host_array, adopt=False)

    def prepare(self, window: Window) -> "StagingJob":
        return StagingJob(
            self._work, self._stream, window, self._host.prepare(replace(window, key=None)).submit
        )

    def close(self) -> None:
        self._host.close()


class StagingJob:
    def __init__(
        self, work: Work, stream: SideStream, window: Window, decode: Callable[[], Task[Built]]
    ) -> None:
        self._workers, self._stream, self._window, self._decode = work.workers, stream, window, decode

    def start(self) -> Callable[[], Built]:
        ordering = self._workers.submit(partial(host_order, self._window, self._stream))
        decoding = self._decode()
        staged = self._workers.submit(partial(_stage, self._stream, decoding, ordering), [decoding, ordering])
        return lambda: staged.take()()


def host_order(window: Window, stream: SideStream) -> Order:
    """For each slot of a shuffled window, its row. In memory that can be uploaded."""
    if window.key is None:
        return None
    order = stream.host_array((window.rows,), np.dtype(np.int64))
    order[:] = window_order(window)
    return order


def _stage(stream: SideStream, decoding: Task[Built], ordering: Task[Order]) -> Callable[[], Built]:
    (host, nbytes, zeroed), order = decoding.take(), ordering.take()
    with stream.working():
        try:
            index = None if order is None else stream.upload(torch.from_numpy(order))
            # Part by part, so that the device holds only one of them twice.
            parts = {name: _moved(stream, part, order, index) for name, part in host.parts.items()}
            receive = stream.hand_over(Block(host.rows, parts))
        finally:
            # torch cannot tell that these arrays are its pinned memory, and would lend it out at once.
            stream.synchronize()
    return lambda: Built(receive(), nbytes, zeroed)


def _moved(stream: SideStream, part: Any, order: Order, index: Tensor | None) -> Any:
    if isinstance(part, Tensor):
        return stream.upload(part) if index is None else stream.upload(part).index_select(0, index)
    if not isinstance(part, Ragged):
        return part if order is None else take_raw(part, order)
    values, offsets = stream.upload(part.values), stream.upload(part.offsets)
    if order is None or index is None:
        return Ragged(values, offsets, part.bounds.copy())
    return Ragged(*gather_lists(values, offsets, index), gather_bounds(part.bounds, order))
