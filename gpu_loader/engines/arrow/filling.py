"""Build windows in host memory: decode a few columns of a span, and place them while they are in cache."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_loader.catalog import Catalog
from gpu_loader.columns.convert import Lists
from gpu_loader.columns.dtypes import storage
from gpu_loader.columns.layout import ArraySpec, BoundColumn
from gpu_loader.columns.raw_order import take_raw
from gpu_loader.engines.arrow import moves
from gpu_loader.engines.arrow.engine import ArrowReader, ArrowRun
from gpu_loader.engines.arrow.outputs import outputs
from gpu_loader.engines.arrow.portions import Portions
from gpu_loader.engines.protocol import Allocate, DecodedWindow, PassContext
from gpu_loader.engines.reads import name_group, split_runs
from gpu_loader.errors import DataError
from gpu_loader.plan.dealing import Dealing, window_order
from gpu_loader.plan.windows import Piece, Window
from gpu_loader.threads import Task

# Small pieces are decoded together, since each call into a library costs as much as thousands of values.
RUN_ROWS = 2**16


class ArrowEngine:
    """With `adopt`, an unshuffled window of one span keeps the decoder's own arrays."""

    def __init__(self, context: PassContext, allocate: Allocate, *, adopt: bool = True) -> None:
        self.context, self.allocate, self.adopt = context, allocate, adopt
        self.reader = ArrowReader(context, context.layout.columns)
        stacks = [bound_spec for bound_spec in context.layout.specs if bound_spec.kind == "stack"]
        self.stacked = {f: (stack.name, at) for stack in stacks for at, f in enumerate(stack.columns)}
        self.stack_ending_with = {stack.columns[-1]: stack for stack in stacks}
        self.last_streamed: dict[BoundColumn, Task[None]] = {}
        self.portions = Portions(context)

    def arrays_of(self, column: BoundColumn, adopted: bool) -> list[str]:
        """The window's arrays that must exist before this feature is decoded."""
        own = [part.name for part in column.arrays if part.form == "dense" and not adopted]
        return [self.stacked[column][0], *own[1:]] if column in self.stacked else own

    def open(self, window: Window) -> "ArrowDecoding":
        return ArrowDecoding(self, window)

    def close(self) -> None:
        self.last_streamed.clear()
        self.reader.close()


class _Run:
    """A span of one window, and where its rows go."""

    def __init__(self, reader: ArrowRun, pieces: Sequence[Piece], indices: range, first_row: int) -> None:
        self.reader, self.pieces, self.indices = reader, pieces, indices
        self.rows = sum(piece.rows for piece in pieces)
        self.target: moves.Target = slice(first_row, first_row + self.rows)
        self.assigned: Task[None] | None = None
        self.tasks: dict[BoundColumn, Task[None]] = {}
        self.held: dict[str, Any] = {}
        """Lists and raw arrays, which cannot be placed until every span's are decoded."""


class ArrowDecoding:
    def __init__(self, engine: ArrowEngine, window: Window) -> None:
        self._engine, self._context, self._window = engine, engine.context, window
        self._runs: list[_Run] = []
        first_row = 0
        for indices in split_runs(self._context, window.pieces, RUN_ROWS):
            pieces = window.pieces[indices.start : indices.stop]
            self._runs.append(_Run(engine.reader.open(pieces), pieces, indices, first_row))
            first_row += self._runs[-1].rows
        self._adopts = engine.adopt and window.key is None and len(self._runs) == 1
        self._arrays: dict[str, Any] = {}
        self._zeroed: set[str] = set()

    def submit(self) -> Task[DecodedWindow]:
        """Queue every task of this window. The last gives the result.

        They go column by column, and ask for memory only when they reach it. A caller who is waiting for
        data has let go of the previous window by then, so its memory serves again.
        """
        threads, columns = self._context.threads, self._context.layout.columns
        if self._window.key is not None:
            dealing = threads.submit(partial(Dealing, self._window))
            for run in self._runs:
                run.assigned = threads.submit(partial(_assign_slots, run, dealing), [dealing])
        starting_at, portions = defaultdict(list), self._engine.portions
        # By the largest pieces, or one small span would ask for every column's memory at once.
        piece_rows = max(run.rows // len(run.pieces) for run in self._runs)
        of_pieces = portions.of_pieces(piece_rows, shuffled=self._window.key is not None)
        for run in self._runs:
            for portion in portions.of_slices if run.reader.streamed else of_pieces:
                starting_at[portion[0]].append((run, portion))
        allocations: dict[str, Task[None]] = {}
        tasks: list[Task[None]] = []
        for column in columns:
            for run, portion in starting_at[column]:
                tasks.append(self._submit_fill(run, portion, allocations))
            tasks += self._submit_finishing(column)
        for run in self._runs:
            run.tasks.clear()  # They refer to this job, which would outlive its use as a cycle.
            run.assigned = None
        return threads.submit(self._finish, tasks)

    def _submit_fill(
        self, run: _Run, columns: Sequence[BoundColumn], allocations: dict[str, Task[None]]
    ) -> Task[None]:
        engine, threads = self._engine, self._context.threads
        names = [name for column in columns for name in engine.arrays_of(column, self._adopts)]
        if new := [name for name in dict.fromkeys(names) if name not in allocations]:
            allocations.update(dict.fromkeys(new, threads.submit(partial(self._allocate, new))))
        in_turn = engine.last_streamed if run.reader.streamed else {}
        after = {run.assigned, in_turn.get(columns[0]), *map(allocations.get, names)}
        task = in_turn[columns[0]] = threads.submit(partial(self._fill, run, columns), after)
        run.tasks.update(dict.fromkeys(columns, task))
        return task

    def _submit_finishing(self, column: BoundColumn) -> Iterator[Task[None]]:
        """What can be done once this feature, and those before it, are decoded."""
        threads = self._context.threads
        if stack := self._engine.stack_ending_with.get(column):
            for run in self._runs:
                filled = {run.tasks[member] for member in stack.columns}
                yield threads.submit(partial(self._finish_stack, run, stack.name), filled)
        if column.form != "dense" and not self._adopts:
            gather = self._gather_lists if column.form == "ragged" else self._gather_raw
            decoded = [run.tasks[column] for run in self._runs]
            yield threads.submit(partial(gather, column.arrays[0]), decoded)

    def _allocate(self, names: Sequence[str]) -> None:
        for part in map(self._context.layout.window_arrays.__getitem__, names):
            shape = (self._window.rows, *part.shape)
            self._arrays[part.name] = self._engine.allocate(shape, storage(part.dtype))

    def _outputs(
        self, reader: ArrowRun, pieces: Sequence[Piece], columns: Sequence[BoundColumn]
    ) -> Iterator[list[Any]]:
        def retry(piece: Piece) -> None:
            alone = ArrowReader(self._context, columns).open([piece])
            list(self._outputs(alone, [piece], columns))

        with _located(self._context.catalog, pieces, retry):
            for column, found in zip(columns, reader.decode_lazily(columns), strict=True):
                arrays, zeroed = outputs(column, found)
                if zeroed:
                    self._zeroed.add(column.leaf.name)
                yield arrays

    def _fill(self, run: _Run, columns: Sequence[BoundColumn]) -> None:
        for column, arrays in zip(columns, self._outputs(run.reader, run.pieces, columns), strict=True):
            parts = list(zip(column.arrays, arrays, strict=True))
            if stacked := self._engine.stacked.get(column):
                moves.place_column(self._arrays[stacked[0]], stacked[1], parts.pop(0)[1], run.target)
            for part, array in parts:
                if self._adopts:
                    self._arrays[part.name] = moves.as_array(array)
                elif part.form == "dense":
                    moves.place(self._arrays[part.name], array, run.target)
                else:
                    run.held[part.name] = array

    def _finish_stack(self, run: _Run, name: str) -> None:
        moves.finish_stack(self._arrays[name], run.target)

    def _gather_lists(self, part: ArraySpec) -> None:
        allocate = self._engine.allocate
        offsets = allocate((self._window.rows + 1,), np.dtype(np.int64))
        offsets[0] = 0
        for run in self._runs:
            moves.place_lengths(offsets[1:], run.held[part.name].offsets, run.target)
        np.cumsum(offsets, out=offsets)
        values = allocate((int(offsets[-1]),), storage(part.dtype))
        for run in self._runs:
            lists = run.held.pop(part.name)
            moves.place_lists(values, offsets, lists.values, lists.offsets, run.target)
        self._arrays[part.name] = Lists(values, offsets)

    def _gather_raw(self, part: ArraySpec) -> None:
        chunks = [chunk for run in self._runs for chunk in run.held.pop(part.name).chunks]
        array = pa.chunked_array(chunks, part.dtype)
        self._arrays[part.name] = (
            array if self._window.key is None else take_raw(array, window_order(self._window))
        )

    def _finish(self) -> DecodedWindow:
        arrays, self._arrays = self._arrays, {}
        nbytes = sum(run.reader.nbytes for run in self._runs)
        return DecodedWindow(arrays, nbytes, frozenset(self._zeroed))


def _assign_slots(run: _Run, dealing: Task[Dealing]) -> None:
    run.target = dealing.result().placement(run.indices)


@contextmanager
def _located(catalog: Catalog, pieces: Sequence[Piece], retry: Callable[[Piece], object]) -> Iterator[None]:
    """Add the file and row group to a `DataError`. Among several, `retry` finds the one at fault."""
    try:
        yield
    except DataError as error:
        if len(pieces) > 1:
            for piece in pieces:
                retry(piece)
        raise DataError(f"{name_group(catalog, pieces[0].group)}: {error}") from None
