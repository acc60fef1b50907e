"""The engine that decodes on the GPU: cuDF takes the columns that it can, and a host engine the others."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpu_loader.columns.convert import Lists, Unpadded, zeroes_nulls
from gpu_loader.columns.layout import ArraySpec, BatchLayout, BoundColumn, BoundSpec
from gpu_loader.engines.cudf.interop import borrow, cupy_on
from gpu_loader.engines.cudf.runs import CudfReader, PieceRun
from gpu_loader.engines.cudf.support import cudf_can_decode
from gpu_loader.engines.cudf.values import convert_on_device
from gpu_loader.engines.protocol import DecodedWindow, DeviceStream, Engine, EngineFailure, PassContext
from gpu_loader.engines.reads import name_group, split_runs
from gpu_loader.errors import FileError
from gpu_loader.plan.windows import Window
from gpu_loader.threads import Task, ThreadPool

# cuDF reaches its full speed at about a million rows a call.
_RUN_ROWS = 2**21

Columns = tuple[BoundColumn, ...]


class DecodeQueue:
    """Runs a pass's tasks on the device one at a time: reads side by side gain nothing, and cost memory."""

    def __init__(self, threads: ThreadPool) -> None:
        self._threads = threads
        self._last: Task[Any] | None = None

    def submit(self, work: Callable[[], Any], after: Sequence[Task[Any] | None]) -> Task[Any]:
        self._last = self._threads.submit(work, [*after, self._last])
        return self._last


class CudfEngine:
    def __init__(
        self,
        context: PassContext,
        stream: DeviceStream,
        queue: DecodeQueue,
        make_host_engine: Callable[[PassContext], Engine],
    ) -> None:
        self.context, self.stream, self.queue, self._make_host = context, stream, queue, make_host_engine
        self.on_device = tuple(filter(cudf_can_decode, context.layout.columns))
        self.on_host = tuple(column for column in context.layout.columns if not cudf_can_decode(column))
        self.reader = CudfReader(context, self.on_device, stream)
        self._host_engines: dict[Columns, Engine] = {}

    def host_engine(self, columns: Columns) -> Engine:
        """Decodes these columns each on its own, named by their places in the tuple."""
        if columns not in self._host_engines:
            layout = BatchLayout(tuple(_alone(column, at) for at, column in enumerate(columns)), False)
            self._host_engines[columns] = self._make_host(replace(self.context, layout=layout))
        return self._host_engines[columns]

    def open(self, window: Window) -> "CudfDecoding":
        return CudfDecoding(self, window)

    def close(self) -> None:
        # Freeing cuDF's memory in a thread on GPU 0 would open a context there.
        with self.stream.visiting():
            self.reader.close()
        while self._host_engines:
            self._host_engines.popitem()[1].close()


def _alone(column: BoundColumn, at: int) -> BoundSpec:
    return BoundSpec(
        str(at), "column", (replace(column, name=str(at), mask_name=column.mask_name and f"{at}?"),)
    )


class CudfDecoding:
    def __init__(self, engine: CudfEngine, window: Window) -> None:
        self._engine, self._stream, self._window = engine, engine.stream, window
        runs = split_runs(engine.context, window.pieces, _RUN_ROWS) if engine.on_device else []
        self._runs = [engine.reader.open(window.pieces[run.start : run.stop]) for run in runs]
        self._on_host = engine.host_engine(engine.on_host).open(window) if engine.on_host else None

    def submit(self) -> Task[DecodedWindow]:
        engine, submit = self._engine, self._engine.context.threads.submit
        inspected = [submit(partial(run.inspect, read)) for run in self._runs for read in run.reads]
        from_host = {engine.on_host: self._on_host.submit()} if self._on_host else {}
        return engine.queue.submit(partial(self._start, from_host), inspected)

    def _start(self, from_host: dict[Columns, Task[DecodedWindow]]) -> Task[DecodedWindow]:
        engine = self._engine
        if refused := tuple(c for c in engine.on_device if any(c in run.refused for run in self._runs)):
            from_host[refused] = engine.host_engine(refused).open(self._window).submit()
        columns = tuple(column for column in engine.on_device if column not in refused)
        return engine.context.threads.submit(partial(self._finish, columns, from_host), from_host.values())

    def _finish(
        self, columns: Columns, from_host: dict[Columns, Task[DecodedWindow]]
    ) -> DecodedWindow | Task[DecodedWindow]:
        engine, decoded = self._engine, {some: task.take() for some, task in from_host.items()}
        with self._stream.working():
            for last_try in (False, True):
                try:
                    with cupy_on(self._stream, self._stream.device):
                        return self._assemble(columns, decoded)
                except (MemoryError, torch.OutOfMemoryError) as error:
                    if last_try:
                        raise MemoryError(str(error)) from None
                except FileError:
                    raise
                except Exception as error:
                    failure = self._failure(error)
                    break
                # cuDF asks CUDA itself for memory, and cannot use what torch keeps in its cache.
                engine.reader.close()
                self._stream.release_cached_memory()
        # If a file or a value is at fault, the host engine says which.
        retry = engine.host_engine(columns).open(self._window).submit()
        return engine.context.threads.submit(partial(_raise, failure), [retry])

    def _failure(self, error: Exception) -> EngineFailure:
        first, *others = self._window.pieces
        place = name_group(self._engine.context.catalog, first.group)
        place += f" or one of the {len(others)} read with it" if others else ""
        return EngineFailure(f"cuDF failed on {place} ({type(error).__name__}: {error})")

    def _assemble(self, columns: Columns, from_host: dict[Columns, DecodedWindow]) -> DecodedWindow:
        by_run: dict[BoundColumn, list[list[Any]]] = {column: [] for column in columns}
        zeroed = {name for decoded in from_host.values() for name in decoded.zeroed}
        nbytes = sum(decoded.nbytes for decoded in from_host.values())
        for run in self._runs if columns else ():
            self._decode(run, columns, by_run, zeroed)
            nbytes += run.nbytes
        for some, decoded in from_host.items():
            for at, column in enumerate(some):
                by_run[column] = [[decoded.arrays[array.name] for array in _alone(column, at).arrays]]
        arrays: dict[str, Any] = {}
        for spec in self._engine.context.layout.specs:
            for column in spec.columns:
                for array, parts in zip(column.arrays, zip(*by_run.pop(column), strict=True), strict=True):
                    if spec.kind == "stack" and array is column.arrays[0]:
                        arrays.setdefault(spec.name, []).append(self._joined(array, parts))
                    else:
                        arrays[array.name] = self._joined(array, parts)
            if spec.kind == "stack":
                arrays[spec.name] = torch.stack(arrays[spec.name], 1)
        return DecodedWindow(arrays, nbytes, frozenset(zeroed))

    def _decode(
        self, run: PieceRun, columns: Columns, by_run: dict[BoundColumn, list[list[Any]]], zeroed: set[str]
    ) -> None:
        found = run.decode(columns)[::-1]
        for column in columns:
            decoded = found.pop()
            if zeroes_nulls(column, decoded):
                zeroed.add(column.leaf.name)
            by_run[column].append(convert_on_device(column, decoded))

    def _joined(self, array: ArraySpec, parts: Sequence[Any]) -> Any:
        """The runs end to end, in torch's own memory."""
        if array.form == "raw":
            return parts[0]
        if isinstance(parts[0], Unpadded):
            return Unpadded(*map(self._tensor, parts[0]))
        if array.form == "dense":
            return torch.cat(list(map(self._tensor, parts)))
        lengths = [self._tensor(lists.offsets).diff() for lists in parts]
        offsets = torch.cat([lengths[0].new_zeros(1), *lengths]).cumsum(0)
        return Lists(torch.cat([self._tensor(lists.values) for lists in parts]), offsets)

    def _tensor(self, array: Any) -> Tensor:
        if not isinstance(array, np.ndarray):
            return borrow(array, self._stream.device)
        # CUDA has read pageable memory by the time that the call returns, so the array may be dropped.
        return self._stream.upload(torch.from_numpy(np.require(array, requirements=("C", "W"))))


def _raise(failure: EngineFailure) -> DecodedWindow:
    raise failure
