"""Build windows in host memory: decode a few columns of a span, and place them while they are in cache."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from gpu_loader.columns.convert import Lists
from gpu_loader.columns.dtypes import storage
from gpu_loader.columns.layout import Feature, Part
from gpu_loader.engines.arrow import ArrowEngine, moves
from gpu_loader.engines.arrow.engine import ArrowSpan
from gpu_loader.engines.arrow.outputs import outputs
from gpu_loader.engines.arrow.portions import Portions
from gpu_loader.engines.raw_order import take_raw
from gpu_loader.pipeline.batches import torch_dtype
from gpu_loader.plan.dealing import Dealing, window_order
from gpu_loader.plan.windows import Piece, Window
from gpu_loader.threads import Task
from gpu_loader.windows.block import Block, Ragged
from gpu_loader.windows.protocol import Built, Work, located, split_spans

Allocate = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]]


class HostBuilder:
    """With `adopt`, an unshuffled window of one span keeps the decoder's own arrays."""

    def __init__(self, work: Work, allocate: Allocate, *, adopt: bool = True) -> None:
        self.work, self.allocate, self.adopt = work, allocate, adopt
        self.engine = ArrowEngine(work.catalog, work.fetcher, work.layout.features, work.buffer)
        stacks = [field for field in work.layout.fields if field.kind == "stack"]
        self.stacked = {f: (stack.name, at) for stack in stacks for at, f in enumerate(stack.features)}
        self.stack_ending_with = {stack.features[-1]: stack for stack in stacks}
        self.last_streamed: dict[Feature, Task[None]] = {}
        self.portions = Portions(work)

    def arrays_of(self, feature: Feature, adopted: bool) -> list[str]:
        """The window's arrays that must exist before this feature is decoded."""
        own = [part.name for part in feature.parts if part.form == "dense" and not adopted]
        return [self.stacked[feature][0], *own[1:]] if feature in self.stacked else own

    def prepare(self, window: Window) -> "HostJob":
        return HostJob(self, window)

    def close(self) -> None:
        self.last_streamed.clear()
        self.engine.close()


class _Span:
    """A span of one window, and where its rows go."""

    def __init__(self, reader: ArrowSpan, pieces: Sequence[Piece], indices: range, first_row: int) -> None:
        self.reader, self.pieces, self.indices = reader, pieces, indices
        self.rows = sum(piece.rows for piece in pieces)
        self.target: moves.Target = slice(first_row, first_row + self.rows)
        self.aimed: Task[None] | None = None
        self.tasks: dict[Feature, Task[None]] = {}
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
        """Queue every task of this window. The last gives the result.

        They go column by column, and ask for memory only when they reach it. A caller who is waiting for
        data has let go of the previous window by then, so its memory serves again.
        """
        workers, features = self._work.workers, self._work.layout.features
        if self._window.key is not None:
            dealing = workers.submit(partial(Dealing, self._window))
            for span in self._spans:
                span.aimed = workers.submit(partial(_aim, span, dealing), [dealing])
        starting_at, portions = defaultdict(list), self._builder.portions
        # By the largest pieces, or one small span would ask for every column's memory at once.
        piece_rows = max(span.rows // len(span.pieces) for span in self._spans)
        of_pieces = portions.of_pieces(piece_rows, shuffled=self._window.key is not None)
        for span in self._spans:
            for portion in portions.of_slices if span.reader.streamed else of_pieces:
                starting_at[portion[0]].append((span, portion))
        allocations: dict[str, Task[None]] = {}
        tasks: list[Task[None]] = []
        for feature in features:
            for span, portion in starting_at[feature]:
                tasks.append(self._submit_fill(span, portion, allocations))
            tasks += self._submit_finishing(feature)
        for span in self._spans:
            span.tasks.clear()  # They refer to this job, which would outlive its use as a cycle.
            span.aimed = None
        return workers.submit(self._finish, tasks)

    def _submit_fill(
        self, span: _Span, features: Sequence[Feature], allocations: dict[str, Task[None]]
    ) -> Task[None]:
        builder, workers = self._builder, self._work.workers
        names = [name for feature in features for name in builder.arrays_of(feature, self._adopts)]
        if new := [name for name in dict.fromkeys(names) if name not in allocations]:
            allocations.update(dict.fromkeys(new, workers.submit(partial(self._allocate, new))))
        in_turn = builder.last_streamed if span.reader.streamed else {}
        after = {span.aimed, in_turn.get(features[0]), *map(allocations.get, names)}
        task = in_turn[features[0]] = workers.submit(partial(self._fill, span, features), after)
        span.tasks.update(dict.fromkeys(features, task))
        return task

    def _submit_finishing(self, feature: Feature) -> Iterator[Task[None]]:
        """What can be done once this feature, and those before it, are decoded."""
        workers = self._work.workers
        if stack := self._builder.stack_ending_with.get(feature):
            for span in self._spans:
                filled = {span.tasks[member] for member in stack.features}
                yield workers.submit(partial(self._finish_stack, span, stack.name), filled)
        if feature.form != "dense" and not self._adopts:
            gather = self._gather_lists if feature.form == "ragged" else self._gather_raw
            decoded = [span.tasks[feature] for span in self._spans]
            yield workers.submit(partial(gather, feature.parts[0]), decoded)

    def _allocate(self, names: Sequence[str]) -> None:
        for part in map(self._work.layout.parts.__getitem__, names):
            shape = (self._window.rows, *part.shape)
            self._arrays[part.name] = self._builder.allocate(shape, storage(part.dtype))

    def _outputs(
        self, reader: ArrowSpan, pieces: Sequence[Piece], features: Sequence[Feature]
    ) -> Iterator[list[Any]]:
        def retry(piece: Piece) -> None:
            work = self._work
            alone = ArrowEngine(work.catalog, work.fetcher, features, work.buffer).open([piece])
            list(self._outputs(alone, [piece], features))

        with located(self._work.catalog, pieces, retry):
            for feature, column in zip(features, reader.columns(features), strict=True):
                arrays, zeroed = outputs(feature, column)
                if zeroed:
                    self._zeroed.add(feature.leaf.name)
                yield arrays

    def _fill(self, span: _Span, features: Sequence[Feature]) -> None:
        for feature, arrays in zip(features, self._outputs(span.reader, span.pieces, features), strict=True):
            parts = list(zip(feature.parts, arrays, strict=True))
            if stacked := self._builder.stacked.get(feature):
                moves.place_column(self._arrays[stacked[0]], stacked[1], parts.pop(0)[1], span.target)
            for part, array in parts:
                if self._adopts:
                    self._arrays[part.name] = moves.as_array(array)
                elif part.form == "dense":
                    moves.place(self._arrays[part.name], array, span.target)
                else:
                    span.held[part.name] = array

    def _finish_stack(self, span: _Span, name: str) -> None:
        moves.finish_stack(self._arrays[name], span.target)

    def _gather_lists(self, part: Part) -> None:
        allocate = self._builder.allocate
        offsets = allocate((self._window.rows + 1,), np.dtype(np.int64))
        offsets[0] = 0
        for span in self._spans:
            moves.place_lengths(offsets[1:], span.held[part.name].offsets, span.target)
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
