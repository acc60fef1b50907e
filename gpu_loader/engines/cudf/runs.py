"""Decode runs of pieces on the GPU. Calls that reach the device need the loader's stream to be current."""

from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from itertools import accumulate, pairwise

import cupy
import numpy as np
from numpy.typing import NDArray
from pylibcudf.utils import HasCudaStream

from gpu_loader.columns.convert import Decoded
from gpu_loader.columns.layout import BoundColumn
from gpu_loader.engines.cudf import rows
from gpu_loader.engines.cudf.reader import ChunkedRead, File, Path
from gpu_loader.engines.cudf.support import stored_suitably
from gpu_loader.engines.cudf.values import as_decoded
from gpu_loader.engines.flat import as_fixed, join
from gpu_loader.engines.protocol import PassContext
from gpu_loader.engines.reads import FetchedGroups, ReadPlanner, RowRead
from gpu_loader.fetch import Located
from gpu_loader.parquet.checksums import find_damage
from gpu_loader.plan.windows import Piece

# Each read of one call keeps its file open twice, and a process may often have only 1024 open.
_READS_AT_ONCE = 64
_LEAST_CHUNK_BYTES, _MOST_CHUNK_BYTES = 2**26, 2**30


class CudfReader:
    """Reads one share's pieces with cuDF. `columns` must all pass `support.cudf_can_decode`."""

    def __init__(self, context: PassContext, columns: Sequence[BoundColumn], stream: HasCudaStream) -> None:
        self.catalog, self.columns, self._stream = context.catalog, columns, stream
        self._reads = ReadPlanner(context, columns)
        window_bytes = context.buffer * context.catalog.row_bytes
        self._chunk_bytes = min(max(2 * window_bytes, _LEAST_CHUNK_BYTES), _MOST_CHUNK_BYTES)
        self._cursor: tuple[FetchedGroups, ChunkedRead] | None = None
        self._last_opened: FetchedGroups | None = None

    def open(self, pieces: Sequence[Piece]) -> "PieceRun":
        reads = self._reads.plan(pieces)
        continued = reads[0].sliced and reads[0].source is self._last_opened
        self._last_opened = reads[-1].source if reads[-1].sliced else None
        return PieceRun(self, reads, continued)

    def close(self) -> None:
        self._cursor = self._last_opened = None

    def reader(self, files: Sequence[File], paths: Sequence[Path]) -> ChunkedRead:
        return ChunkedRead(files, paths, self._chunk_bytes, self._stream)

    def resumed(self, read: RowRead, files: Sequence[File], paths: Sequence[Path]) -> ChunkedRead:
        """The reader of a huge row group, where its last slice left it. It is kept until the last row."""
        kept = read.selection()
        source, reader = self._cursor or (None, None)
        self._cursor = None
        if reader is None or source is not read.source or reader.at > kept.start or reader.paths != paths:
            del reader  # Frees the old one's memory before the new one takes its own.
            reader = self.reader(files, paths)
        if kept.stop < read.source.stored_rows:
            self._cursor = read.source, reader
        return reader


class PieceRun:
    """Call `inspect` for each read, from any threads, and then `decode` what is not `refused`."""

    def __init__(self, owner: CudfReader, reads: Sequence[RowRead], continued: bool) -> None:
        self._owner, self.reads, self._continued = owner, reads, continued
        self.refused: set[BoundColumn] = set()
        """Columns that some file here keeps in a form that cuDF must not read."""

    @property
    def streamed(self) -> bool:
        return self.reads[0].sliced

    @property
    def nbytes(self) -> int:
        return sum(read.nbytes for read in self.reads)

    def inspect(self, read: RowRead) -> None:
        """The work that needs no GPU: wait for the bytes, sort out the columns and verify their pages."""
        source, chosen = read.source, set()
        with source.open() as opened:
            reachable = _content(source.request.locate()) is not None
            for column in self._owner.columns:
                place = self._owner.catalog.locate(source.file, column.leaf.name)
                if reachable and place and stored_suitably(column, place, opened.footer, source.in_file[0]):
                    chosen.add(place.column)
                else:
                    self.refused.add(column)
            # A huge row group is verified whole, with its first slice.
            if not self._continued and (
                damage := find_damage(opened.footer, opened.source, source.in_file, sorted(chosen))
            ):
                raise source.damaged(damage)

    def decode(self, columns: Sequence[BoundColumn]) -> list[Decoded]:
        calls = self._calls()
        by_call = [self._decode([self.reads[at] for at in call], columns) for call in calls]
        order = [at for call in calls for at in call]
        index = None
        if order != sorted(order):
            starts = dict(
                zip(order, accumulate((self.reads[at].rows for at in order), initial=0), strict=False)
            )
            ranges = [starts[at] + np.arange(read.rows) for at, read in enumerate(self.reads)]
            index = cupy.asarray(np.concatenate(ranges))
        decoded, seen = [], set()
        for column in columns:
            found = join([chosen.pop(0) for chosen in by_call], cupy)
            if index is not None:
                found = rows.take(found, index)
            elif column.leaf.name in seen:
                found = rows.copy(found)
            seen.add(column.leaf.name)
            decoded.append(
                as_fixed(found, column.leaf.width, cupy) if column.leaf.nesting == "fixed" else found
            )
        return decoded

    def _calls(self) -> list[list[int]]:
        """The reads, by index, in sets that cuDF can take together."""
        alike: dict[Hashable, list[int]] = {}
        schemas: dict[int, Hashable] = {}
        for at, read in enumerate(self.reads):
            if read.source.file not in schemas:
                # cuDF compares every name, type and field id of the files that share a read.
                footer, path, _ = read.source.request.locate()
                schemas[read.source.file] = footer.schema.text, path is None
            alike.setdefault(schemas[read.source.file], []).append(at)
        return [
            same[start : start + _READS_AT_ONCE]
            for same in alike.values()
            for start in range(0, len(same), _READS_AT_ONCE)
        ]

    def _decode(self, reads: Sequence[RowRead], columns: Sequence[BoundColumn]) -> list[Decoded]:
        paths = list(dict.fromkeys(column.leaf.path for column in columns))
        # Closing a source checks that its file has not changed meanwhile.
        with ExitStack() as open_files:
            for read in reads:
                open_files.enter_context(read.source.open())
            contents = [_content(read.source.request.locate()) for read in reads]
            files, starts = _lay_out(reads, contents)
            if self.streamed:
                reader = self._owner.resumed(reads[0], files, paths)
            else:
                reader = self._owner.reader(files, paths)
            start, stop, index = _kept(reads, starts)
            stored = reader.read(start, stop)
            if stop == sum(read.source.stored_rows for read in reads):
                reader.check_end()
        if index is not None:
            index = cupy.asarray(index)
            stored = [rows.take(found, index) for found in stored]
        by_path = dict(zip(paths, zip(stored, reader.units, strict=True), strict=True))
        return [as_decoded(column, *by_path[column.leaf.path]) for column in columns]


def _content(located: Located) -> object:
    """What cuDF can read the file from. It cannot stream a remote file, nor open a name that is not UTF-8."""
    if located.local_path is None:
        return located.buffer
    return located.local_path if located.local_path.isprintable() else None


def _lay_out(reads: Sequence[RowRead], contents: Sequence[object]) -> tuple[list[File], list[int]]:
    """Name each file once, since cuDF parses a footer for each mention. Gives where each read then starts."""
    by_file: dict[Hashable, list[int]] = {}
    for at, content in enumerate(contents):
        by_file.setdefault(content if isinstance(content, str) else id(content), []).append(at)
    files, starts, row = [], [0] * len(reads), 0
    for members in by_file.values():
        files.append(File(contents[members[0]]))
        for at in members:
            files[-1].groups += reads[at].source.in_file
            starts[at], row = row, row + reads[at].source.stored_rows
    return files, starts


def _kept(reads: Sequence[RowRead], starts: Sequence[int]) -> tuple[int, int, NDArray[np.int64] | None]:
    """The stretch of a call's rows to read, and which of those to keep in what order, unless all as is."""
    selections = [read.selection() for read in reads]
    edges = [(start + kept.start, start + kept.stop) for start, kept in zip(starts, selections, strict=True)]
    first, last = min(start for start, _ in edges), max(stop for _, stop in edges)
    adjacent = all(before[1] == after[0] for before, after in pairwise(edges))
    if adjacent and all(kept.mask is None for kept in selections):
        return first, last, None
    ranges = [
        start - first + (np.arange(stop - start) if kept.mask is None else np.flatnonzero(kept.mask))
        for (start, stop), kept in zip(edges, selections, strict=True)
    ]
    return first, last, np.concatenate(ranges)
