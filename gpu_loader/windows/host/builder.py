"""Windows in host memory. The engine permutes them as it decodes, so its arrays need only become tensors."""

from functools import partial
from typing import Any

import numpy as np
import torch

from gpu_loader.columns.layout import ArraySpec
from gpu_loader.engines.protocol import DecodedWindow, Engine, PassContext
from gpu_loader.plan.windows import Window
from gpu_loader.threads import Task
from gpu_loader.windows.block import Block, Ragged, torch_dtype
from gpu_loader.windows.protocol import ReadyWindow


class HostBuilder:
    def __init__(self, context: PassContext, engine: Engine) -> None:
        self.context, self.engine = context, engine

    def prepare(self, window: Window) -> "_PendingOnHost":
        return _PendingOnHost(self, window)

    def close(self) -> None:
        self.engine.close()


class _PendingOnHost:
    def __init__(self, builder: HostBuilder, window: Window) -> None:
        self._context, self._rows, self._decoding = builder.context, window.rows, builder.engine.open(window)

    def start(self) -> None:
        decoded = self._decoding.submit()
        self._ready = self._context.threads.submit(
            partial(_wrap, self._context, self._rows, decoded), [decoded]
        )
        del self._decoding

    def wait(self) -> ReadyWindow:
        return self._ready.take()


def _wrap(context: PassContext, rows: int, decoded: Task[DecodedWindow]) -> ReadyWindow:
    arrays, nbytes, zeroed = decoded.take()
    parts = {name: _as_torch(array, arrays[name]) for name, array in context.layout.window_arrays.items()}
    return ReadyWindow(Block(rows, parts), nbytes, zeroed)


def _as_torch(array: ArraySpec, held: Any) -> Any:
    if array.form == "raw":
        return held
    if array.form == "ragged":
        return Ragged(as_tensor(held.values, array.dtype), torch.from_numpy(held.offsets), held.offsets)
    return as_tensor(held, array.dtype)


def as_tensor(held: Any, dtype: str) -> torch.Tensor:
    """An engine's array, where it is and without a copy."""
    if not isinstance(held, torch.Tensor):
        held = torch.from_numpy(np.require(held, requirements=("C", "W")))
    tensor: torch.Tensor = held.view(torch_dtype(dtype)) if dtype == "bfloat16" else held
    return tensor
