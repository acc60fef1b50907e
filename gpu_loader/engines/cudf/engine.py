"""Decode spans on the GPU. Every call that reaches the device needs the loader's stream to be current."""

from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from itertools import accumulate, pairwise

import cupy
import numpy as np
from numpy.typing import NDArray
from pylibcudf.utils import HasCudaStream

from gpu_loader.catalog import Catalog, Fetcher, Opened
from gpu_loader.columns.layout import Feature
from gpu_loader.engines.cudf import rows
from gpu_loader.engines.cudf.reader import File, Path, Reader
from gpu_loader.engines.cudf.support import physical_schema, stored_suitably
from gpu_loader.engines.cudf.values import as_decoded, as_fixed
from gpu_loader.engines.protocol import Decoded
from gpu_loader.engines.reads import Read, Reads, Source
from gpu_loader.parquet.checksums import find_damage
from gpu_loader.plan.windows import Piece

# Each read of one call keeps its file open twice, and a process may often have only 1024 open.
_READS_AT_ONCE = 64
_LEAST_CHUNK_BYTES, _MOST_CHUNK_BYTES = 2**26, 2**30


class CudfEngine:
    """Reads one share's pieces with cuDF. `features` must all pass `support.suits`."""

    def __init__(
        self,
        catalog: Catalog,
        fetcher: Fetcher,
        features: Sequence[Feature],
        buffer: int,
        stream: HasCudaStream,
    ) -> None:
        self.catalog, self.features, self._stream = catalog, features, stream
        self._reads = Reads(catalog, fetcher, features, buffer)
        self._chunk_bytes = min(max(2 * buffer * catalog.row_bytes, _LEAST_CHUNK_BYTES), _MOST_CHUNK_BYTES)
        self._cursor: tuple[Source, Reader] | None = None
        self._last_opened: Source | None = None

    def open(self, pieces: Sequence[Piece]) -> "CudfSpan":
        reads = self._reads.plan(pieces)
        continued = reads[0].streamed and reads[0].source is self._last_opened
        self._last_opened = reads[-1].source if reads[-1].streamed else None
        return CudfSpan(self, reads, continued)

    def close(self) -> None:
        self._cursor = self._last_opened = None

    def reader(self, files: Sequence[File], paths: Sequence[Path]) -> Reader:
        return Reader(files, paths, self._chunk_bytes, self._stream)

    def resumed(self, read: Read, files: Sequence[File], paths: Sequence[Path]) -> Reader:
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


class CudfSpan:
    """Call `inspect` for each read, from any threads, and then `decode` what is not `refused`."""

    def __init__(self, engine: CudfEngine, reads: Sequence[Read], continued: bool) -> None:
        self._engine, self.reads, self._continued = engine, reads, continued
        self.refused: set[Feature] = set()
        """Features that some file here keeps in a form that cuDF must not read."""

    @property
    def streamed(self) -> bool:
        return self.reads[0].streamed

    @property
    def nbytes(self) -> int:
        return sum(read.nbytes for read in self.reads)

    def inspect(self, read: Read) -> None:
        """The work that needs no GPU: wait for the bytes, sort out the columns and verify their pages."""
        source, columns = read.source, set()
        with source.open() as opened:
            reachable = _content(opened) is not None
            for feature in self._engine.features:
                place = self._engine.catalog.locate(source.file, feature.leaf.name)
                if (
                    reachable
                    and place
                    and stored_suitably(feature, place, opened.metadata, source.in_file[0])
                ):
                    columns.add(place.column)
                else:
                    self.refused.add(feature)
            # A huge row group is verified whole, with its first slice.
            if not self._continued and (damage := find_damage(opened, source.in_file, sorted(columns))):
                raise source.damaged(damage)

    def decode(self, features: Sequence[Feature]) -> list[Decoded]:
        calls = self._calls()
        by_call = [self._decode([self.reads[at] for at in call], features) for call in calls]
        order = [at for call in calls for at in call]
        index = None
        if order != sorted(order):
            starts = dict(
                zip(order, accumulate((self.reads[at].rows for at in order), initial=0), strict=False)
            )
            ranges = [starts[at] + np.arange(read.rows) for at, read in enumerate(self.reads)]
            index = cupy.asarray(np.concatenate(ranges))
        decoded, seen = [], set()
        for feature in features:
            column = rows.join([columns.pop(0) for columns in by_call])
            if index is not None:
                column = rows.take(column, index)
            elif feature.leaf.name in seen:
                column = rows.copy(column)
            seen.add(feature.leaf.name)
            decoded.append(
                as_fixed(column, feature.leaf.width) if feature.leaf.nesting == "fixed" else column
            )
        return decoded

    def _calls(self) -> list[list[int]]:
        """The reads, by index, in sets that cuDF can take together."""
        alike: dict[Hashable, list[int]] = {}
        schemas: dict[int, Hashable] = {}
        for at, read in enumerate(self.reads):
            if read.source.file not in schemas:
                with read.source.open() as opened:
                    schemas[read.source.file] = physical_schema(opened.metadata), opened.local_path is None
            alike.setdefault(schemas[read.source.file], []).append(at)
        return [
            same[start : start + _READS_AT_ONCE]
            for same in alike.values()
            for start in range(0, len(same), _READS_AT_ONCE)
        ]

    def _decode(self, reads: Sequence[Read], features: Sequence[Feature]) -> list[Decoded]:
        paths = list(dict.fromkeys(feature.leaf.path for feature in features))
        # Closing a source checks that its file has not changed meanwhile.
        with ExitStack() as open_files:
            contents = [_content(open_files.enter_context(read.source.open())) for read in reads]
            files, starts = _lay_out(reads, contents)
            if self.streamed:
                reader = self._engine.resumed(reads[0], files, paths)
            else:
                reader = self._engine.reader(files, paths)
            start, stop, index = _kept(reads, starts)
            stored = reader.read(start, stop)
            if stop == sum(read.source.stored_rows for read in reads):
                reader.check_end()
        if index is not None:
            index = cupy.asarray(index)
            stored = [rows.take(column, index) for column in stored]
        by_path = dict(zip(paths, zip(stored, reader.units, strict=True), strict=True))
        return [as_decoded(feature, *by_path[feature.leaf.path]) for feature in features]


def _content(opened: Opened) -> object:
    """What cuDF can read the file from. It cannot stream a remote file, nor open a name that is not UTF-8."""
    if opened.local_path is None:
        return opened.buffer
    return opened.local_path if opened.local_path.isprintable() else None


def _lay_out(reads: Sequence[Read], contents: Sequence[object]) -> tuple[list[File], list[int]]:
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


def _kept(reads: Sequence[Read], starts: Sequence[int]) -> tuple[int, int, NDArray[np.int64] | None]:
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
