"""Build windows in host memory: decode a few columns of a span, and place them while they are in cache."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from gpu_loader.columns.dtypes import storage
from gpu_loader.columns.layout import Feature, Field, Part
from gpu_loader.engines.arrow import ArrowEngine
from gpu_loader.engines.convert import Lists, convert, zeroes_nulls
from gpu_loader.engines.protocol import Span
from gpu_loader.pipeline import moves
from gpu_loader.pipeline.batches import torch_dtype
from gpu_loader.pipeline.block import Block, Ragged
from gpu_loader.pipeline.raw import take_raw
from gpu_loader.pipeline.work import Built, Work, located, split_spans
from gpu_loader.pipeline.workers import Task
from gpu_loader.plan.dealing import Dealing, window_order
from gpu_loader.plan.windows import Piece, Window

Allocate = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]]

# Values decoded by one task: a few megabytes, which the cache holds until they are placed.
_TASK_VALUES = 2**20
# Each task that streams a huge row group keeps a file open.
_STREAMING_TASKS = 16


class HostBuilder:
    """With `adopt`, an unshuffled window of one span keeps the decoder's own arrays."""

    def __init__(self, work: Work, allocate: Allocate, *, adopt: bool = True) -> None:
        self.work, self.allocate, self.adopt = work, allocate, adopt
        self.engine = ArrowEngine(work.catalog, work.fetcher, work.layout.features, work.buffer)
        self.last_streamed: dict[int, Task[None]] = {}

    def prepare(self, window: Window) -> "HostJob":
        return HostJob(self, window)

    def close(self) -> None:
        self.last_streamed.clear()
        self.engine.close()


class _Span:
    """A span of one window, and where its rows go."""

    def __init__(self, reader: Span, pieces: Sequence[Piece], indices: range, first_row: int) -> None:
        self.reader, self.pieces, self.indices = reader, pieces, indices
        self.rows = sum(piece.rows for piece in pieces)
        self.target: moves.Target = slice(first_row, first_row + self.rows)
        self.held: dict[str, Any] = {}
        """Lists and raw arrays, which cannot be placed until every span's are decoded."""


class HostJob:
    def __init__(self, builder: HostBuilder, window: Window) -> None:
        self._builder, self._work, self._window = builder, builder.work, window
        self._spans: list[_Span] = []
        first_row = 0
        for indices in split_spans(self._work, window.pieces):
            pieces = window.pieces[indices.start : indices.stop]
            self._spans.append(_Span(builder.engine.open(pieces), pieces, indices, first_row))
            first_row += self._spans[-1].rows
        self._adopts = builder.adopt and window.key is None and len(self._spans) == 1
        self._arrays: dict[str, Any] = {}
        self._zeroed: set[str] = set()

    def start(self) -> Callable[[], Built]:
        return self.submit().take

    def submit(self) -> Task[Built]:
        """Queue every task of this window. The last gives the result."""
        workers, layout, rows = self._work.workers, self._work.layout, self._window.rows
        stacks = {field.name for field in layout.fields if field.kind == "stack"}
        for name, part in layout.parts.items():
            if part.form == "dense" and (name in stacks or not self._adopts):
                self._arrays[name] = self._builder.allocate((rows, *part.shape), storage(part.dtype))
        targets: list[Task[None] | None] = [None] * len(self._spans)
        if self._window.key is not None:
            dealing = workers.submit(partial(Dealing, self._window))
            targets = [workers.submit(partial(_aim, span, dealing), [dealing]) for span in self._spans]
        tasks: list[Task[None]] = []
        holders: dict[str, list[Task[None]]] = {}
        for span, target in zip(self._spans, targets, strict=True):
            in_turn = self._builder.last_streamed if span.reader.streamed else {}
            for number, (features, stack) in enumerate(self._tasks(span)):
                fill = (
                    partial(self._fill_stack, span, stack) if stack else partial(self._fill, span, features)
                )
                in_turn[number] = workers.submit(fill, [target, in_turn.get(number)])
                tasks.append(in_turn[number])
                for feature in features:
                    holders.setdefault(feature.name, []).append(tasks[-1])
        for name, part in layout.parts.items():
            if part.form != "dense" and not self._adopts:
                gather = self._gather_lists if part.form == "ragged" else self._gather_raw
                tasks.append(workers.submit(partial(gather, part), holders[name]))
        return workers.submit(self._finish, tasks)

    def _tasks(self, span: _Span) -> Iterator[tuple[Sequence[Feature], Field | None]]:
        fields = self._work.layout.fields
        yield from (((), field) for field in fields if field.kind == "stack")
        loose = [feature for field in fields if field.kind != "stack" for feature in field.features]
        yield from ((features, None) for features in self._portions(span, loose))

    def _portions(self, span: _Span, features: Sequence[Feature]) -> Iterator[Sequence[Feature]]:
        """Features to decode with one call. Every slice of a huge row group gets the same portions."""
        catalog = self._work.catalog
        weights = [max(1, feature.leaf.values // catalog.num_rows) for feature in features]
        if span.reader.streamed:
            most = max(_TASK_VALUES // self._work.buffer, -(-sum(weights) // _STREAMING_TASKS))
        else:
            most = _TASK_VALUES * len(span.pieces) // span.rows
        start = weight = 0
        for at, more in enumerate(weights):
            if weight and weight + more > most:
                yield features[start:at]
                start, weight = at, 0
            weight += more
        if weight:
            yield features[start:]

    def _convert(self, reader: Span, pieces: Sequence[Piece], features: Sequence[Feature]) -> list[list[Any]]:
        def retry(piece: Piece) -> None:
            work = self._work
            alone = ArrowEngine(work.catalog, work.fetcher, features, work.buffer).open([piece])
            self._convert(alone, [piece], features)

        with located(self._work.catalog, pieces, retry):
            pairs = list(zip(features, reader.decode(features), strict=True))
            self._zeroed.update(
                feature.leaf.name for feature, decoded in pairs if zeroes_nulls(feature, decoded)
            )
            return [convert(feature, decoded) for feature, decoded in pairs]

    def _fill(self, span: _Span, features: Sequence[Feature]) -> None:
        for feature, arrays in zip(features, self._convert(span.reader, span.pieces, features), strict=True):
            self._store(span, feature.parts, arrays)

    def _fill_stack(self, span: _Span, stack: Field) -> None:
        window = self._arrays[stack.name]
        columns = self._builder.allocate((len(stack.features), span.rows), window.dtype)
        unfilled = iter(columns)
        for features in self._portions(span, stack.features):
            for feature, arrays in zip(
                features, self._convert(span.reader, span.pieces, features), strict=True
            ):
                moves.in_dealing_order(next(unfilled), arrays[0], span.target)
                self._store(span, feature.parts[1:], arrays[1:])
        moves.place_stack(window, columns, span.target)

    def _store(self, span: _Span, parts: Sequence[Part], arrays: Sequence[Any]) -> None:
        for part, array in zip(parts, arrays, strict=True):
            if self._adopts:
                self._arrays[part.name] = array
            elif part.form == "dense":
                moves.place(self._arrays[part.name], array, span.target)
            else:
                span.held[part.name] = array

    def _gather_lists(self, part: Part) -> None:
        allocate = self._builder.allocate
        offsets = allocate((self._window.rows + 1,), np.dtype(np.int64))
        offsets[0] = 0
        for span in self._spans:
            moves.place(offsets[1:], np.diff(span.held[part.name].offsets), span.target)
        np.cumsum(offsets, out=offsets)
        values = allocate((int(offsets[-1]),), storage(part.dtype))
        for span in self._spans:
            lists = span.held.pop(part.name)
            moves.place_lists(values, offsets, lists.values, lists.offsets, span.target)
        self._arrays[part.name] = Lists(values, offsets)

    def _gather_raw(self, part: Part) -> None:
        chunks = [chunk for span in self._spans for chunk in span.held.pop(part.name).chunks]
        array = pa.chunked_array(chunks, part.dtype)
        self._arrays[part.name] = (
            array if self._window.key is None else take_raw(array, window_order(self._window))
        )

    def _finish(self) -> Built:
        parts = {
            name: _as_torch(part, self._arrays.pop(name)) for name, part in self._work.layout.parts.items()
        }
        nbytes = sum(span.reader.nbytes for span in self._spans)
        return Built(Block(self._window.rows, parts), nbytes, frozenset(self._zeroed))


def _aim(span: _Span, dealing: Task[Dealing]) -> None:
    span.target = dealing.result().placement(span.indices)


def _as_torch(part: Part, array: Any) -> Any:
    if part.form == "raw":
        return array
    if part.form == "ragged":
        return Ragged(_tensor(array.values, part.dtype), torch.from_numpy(array.offsets), array.offsets)
    return _tensor(array, part.dtype)


def _tensor(array: NDArray[Any], dtype: str) -> torch.Tensor:
    tensor = torch.from_numpy(np.require(array, requirements=("C", "W")))
    return tensor.view(torch_dtype(dtype)) if dtype == "bfloat16" else tensor
