"""Build windows on the GPU: cuDF decodes the columns that it can, and arrow the others."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from gpu_loader.columns.convert import Lists, convert, zeroes_nulls
from gpu_loader.columns.layout import Feature, Part
from gpu_loader.engines.arrow import ArrowEngine
from gpu_loader.engines.cudf.engine import CudfEngine
from gpu_loader.engines.cudf.interop import borrow, cupy_on
from gpu_loader.engines.cudf.support import suits
from gpu_loader.engines.cudf.values import convert_on_device
from gpu_loader.engines.protocol import Decoded, Span
from gpu_loader.engines.raw_order import take_raw
from gpu_loader.errors import LoaderError
from gpu_loader.pipeline.batches import torch_dtype
from gpu_loader.plan.windows import Piece, Window
from gpu_loader.threads import Task
from gpu_loader.windows.block import Block, Ragged
from gpu_loader.windows.gpu.builder import Order, host_order
from gpu_loader.windows.gpu.gather import gather_lists
from gpu_loader.windows.gpu.guard import CudfFailure
from gpu_loader.windows.gpu.streams import CudaStream
from gpu_loader.windows.protocol import Built, Work, located, split_spans

# cuDF reaches its full speed at about a million rows a call.
_SPAN_ROWS = 2**21
# Tasks that share out a span's host columns.
_HOST_TASKS = 4


class Turns:
    """Runs a pass's tasks on the device one at a time: reads side by side gain nothing, and cost memory."""

    def __init__(self, work: Work) -> None:
        self._workers = work.workers
        self._last: Task[None] | None = None

    def submit(self, task: Callable[[], None], after: Sequence[Task[Any]]) -> Task[None]:
        self._last = self._workers.submit(task, [*after, self._last])
        return self._last


class DeviceBuilder:
    def __init__(self, work: Work, stream: CudaStream, turns: Turns) -> None:
        self.work, self.stream, self.turns = work, stream, turns
        self.on_device = [feature for feature in work.layout.features if suits(feature)]
        self.on_host = [feature for feature in work.layout.features if not suits(feature)]
        self.cudf = CudfEngine(work.catalog, work.fetcher, self.on_device, work.buffer, stream)
        self.arrow = self.new_arrow(self.on_host)
        self._spares: dict[Feature, ArrowEngine] = {}
        self.unplaced: set[_Span] = set()
        """Spans that may hold cuDF's memory. Freeing it in a thread on GPU 0 opens a context there."""
        self.last_streamed: dict[int, Task[None]] = {}

    def new_arrow(self, features: Sequence[Feature]) -> ArrowEngine:
        return ArrowEngine(self.work.catalog, self.work.fetcher, features, self.work.buffer)

    def spare(self, feature: Feature) -> ArrowEngine:
        """For the spans in which a file rules cuDF out."""
        return self._spares.get(feature) or self._spares.setdefault(feature, self.new_arrow([feature]))

    def prepare(self, window: Window) -> "DeviceJob":
        return DeviceJob(self, window)

    def close(self) -> None:
        self.last_streamed.clear()
        with self.stream.visiting():
            self.cudf.close()
            while self.unplaced:
                self.unplaced.pop().arrays.clear()
        for engine in (self.arrow, *self._spares.values()):
            engine.close()


class _Span:
    """Some pieces of a window, on their way to the output arrays of each feature."""

    def __init__(self, builder: DeviceBuilder, pieces: Sequence[Piece]) -> None:
        self._builder, self._pieces = builder, pieces
        self._cudf = builder.cudf.open(pieces) if builder.on_device else None
        self._arrow = builder.arrow.open(pieces) if builder.on_host else None
        self.arrays: dict[Feature, list[Any]] = {}
        self.zeroed: set[str] = set()

    @property
    def nbytes(self) -> int:
        return sum(span.nbytes for span in (self._cudf, self._arrow) if span)

    def submit(self) -> list[Task[None]]:
        builder, submit = self._builder, self._builder.work.workers.submit
        builder.unplaced.add(self)
        inspected = (
            [submit(partial(self._cudf.inspect, read)) for read in self._cudf.reads] if self._cudf else []
        )
        streamed = any(span and span.streamed for span in (self._cudf, self._arrow))
        in_turn = builder.last_streamed if streamed else {}
        for number in range(_HOST_TASKS):
            in_turn[number] = submit(partial(self._on_host, number), [*inspected, in_turn.get(number)])
        return [*in_turn.values(), builder.turns.submit(self._on_device, inspected)]

    def _on_host(self, number: int) -> None:
        builder = self._builder
        if self._arrow and (features := builder.on_host[number::_HOST_TASKS]):
            self._convert(self._arrow, features, convert)
        for feature in builder.on_device[number::_HOST_TASKS]:
            if self._cudf and feature in self._cudf.refused:
                self._convert(builder.spare(feature).open(self._pieces), [feature], convert)

    def _on_device(self) -> None:
        span, stream = self._cudf, self._builder.stream
        if span is None or not (features := [f for f in self._builder.on_device if f not in span.refused]):
            return
        try:
            try:
                self._with_cudf(span, features)
                return
            except MemoryError:
                pass  # Tried again below, once the failed attempt has let go of its memory.
            # cuDF asks CUDA itself for memory, and cannot use what torch keeps in its cache.
            with stream.working():
                self._builder.cudf.close()
                stream.release_cached_memory()
            self._with_cudf(span, features)
        except (LoaderError, MemoryError):
            raise
        except Exception as error:
            # If the fault is a file's, arrow says which.
            for piece in self._pieces:
                self._retry(features, piece)
            catalog, group = self._builder.work.catalog, self._pieces[0].group
            place = (
                f"{catalog.files[int(catalog.groups.file[group])]}, row group {catalog.groups.index[group]}"
            )
            place += f" or one of the {len(self._pieces) - 1} read with it" if self._pieces[1:] else ""
            raise CudfFailure(f"cuDF failed on {place} ({type(error).__name__}: {error})") from error

    def _with_cudf(self, span: Span, features: Sequence[Feature]) -> None:
        stream = self._builder.stream
        with stream.working(), cupy_on(stream, stream.device):
            self._convert(span, features, convert_on_device)

    def _convert(
        self, span: Span, features: Sequence[Feature], rule: Callable[[Feature, Decoded], list[Any]]
    ) -> None:
        with located(self._builder.work.catalog, self._pieces, partial(self._retry, features)):
            columns = span.decode(features)[::-1]
            for feature in features:
                decoded = columns.pop()
                if zeroes_nulls(feature, decoded):
                    self.zeroed.add(feature.leaf.name)
                self.arrays[feature] = rule(feature, decoded)

    def _retry(self, features: Sequence[Feature], piece: Piece) -> None:
        engine = self._builder.new_arrow(features)
        try:
            with located(self._builder.work.catalog, [piece], lambda _: None):
                for feature, decoded in zip(features, engine.open([piece]).decode(features), strict=True):
                    convert(feature, decoded)
        finally:
            engine.close()


class DeviceJob:
    def __init__(self, builder: DeviceBuilder, window: Window) -> None:
        self._builder, self._stream, self._window = builder, builder.stream, window
        self._spans = [
            _Span(builder, window.pieces[indices.start : indices.stop])
            for indices in split_spans(builder.work, window.pieces, _SPAN_ROWS)
        ]
        self._results: list[Callable[[], Built]] = []

    def start(self) -> Callable[[], Built]:
        ordering = self._builder.work.workers.submit(partial(host_order, self._window, self._stream))
        tasks = [task for span in self._spans for task in span.submit()]
        finished = self._builder.turns.submit(partial(self._finish, ordering), [ordering, *tasks])
        results = self._results

        def result() -> Built:
            finished.result()
            return results.pop()()

        return result

    def _finish(self, ordering: Task[Order]) -> None:
        stream, order = self._stream, ordering.take()
        with stream.working(), cupy_on(stream, stream.device):
            try:
                receive = stream.hand_over(self._assemble(order))
            finally:
                stream.synchronize()  # The order's pinned memory is about to be given back.
        self._builder.unplaced.difference_update(self._spans)
        nbytes = sum(span.nbytes for span in self._spans)
        zeroed = frozenset().union(*(span.zeroed for span in self._spans))
        self._results.append(lambda: Built(receive(), nbytes, zeroed))

    def _assemble(self, order: Order) -> Block:
        index = None if order is None else self._stream.upload(torch.from_numpy(order))
        parts: dict[str, Any] = {}
        for field in self._builder.work.layout.fields:
            stacked = []
            for feature in field.features:
                by_span = [span.arrays.pop(feature) for span in self._spans]
                for part, arrays in zip(feature.parts, zip(*by_span, strict=True), strict=True):
                    if field.kind == "stack" and part is feature.parts[0]:
                        stacked.append(self._joined(arrays, part.dtype))
                    elif part.form == "dense":
                        parts[part.name] = _placed(self._joined(arrays, part.dtype), index)
                    else:
                        parts[part.name] = (
                            self._lists(part, arrays, index)
                            if part.form == "ragged"
                            else _raw(part, arrays, order)
                        )
            if stacked:
                rows = torch.stack(stacked, 1)
                stacked.clear()
                parts[field.name] = rows if index is None else rows.index_select(0, index)
        return Block(self._window.rows, parts)

    def _lists(self, part: Part, spans: Sequence[Lists], index: Tensor | None) -> Ragged:
        values = self._joined([lists.values for lists in spans], part.dtype)
        lengths = [self._tensor(lists.offsets).diff() for lists in spans]
        offsets = torch.cat([lengths[0].new_zeros(1), *lengths]).cumsum(0)
        values, offsets = (values.clone(), offsets) if index is None else gather_lists(values, offsets, index)
        return Ragged(values, offsets, offsets.cpu().numpy())

    def _joined(self, arrays: Sequence[Any], dtype: str) -> Tensor:
        """The spans end to end. The result may be borrowed from CuPy."""
        tensors = [self._tensor(array) for array in arrays]
        return (tensors[0] if len(tensors) == 1 else torch.cat(tensors)).view(torch_dtype(dtype))

    def _tensor(self, array: Any) -> Tensor:
        if not isinstance(array, np.ndarray):
            return borrow(array, self._stream.device)
        # CUDA has read pageable memory by the time that the call returns, so the array may be dropped.
        return self._stream.upload(torch.from_numpy(np.require(array, requirements=("C", "W"))))


def _placed(rows: Tensor, index: Tensor | None) -> Tensor:
    """In torch's own memory, and in the window's order."""
    return rows.clone(memory_format=torch.contiguous_format) if index is None else rows.index_select(0, index)


def _raw(part: Part, spans: Sequence[pa.ChunkedArray], order: Order) -> Any:
    array = pa.chunked_array([chunk for span in spans for chunk in span.chunks], part.dtype)
    return array if order is None else take_raw(array, order)
