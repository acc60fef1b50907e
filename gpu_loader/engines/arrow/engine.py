"""Decode spans on the CPU, from any number of threads."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gpu_loader.catalog import Catalog, Fetcher, Location
from gpu_loader.columns.layout import Feature
from gpu_loader.engines.arrow.tables import Cursor, leaf_chunks, read_table
from gpu_loader.engines.arrow.values import flatten, time_overflow
from gpu_loader.engines.protocol import Decoded
from gpu_loader.engines.reads import Read, Reads
from gpu_loader.plan.windows import Piece

Cursors = dict[tuple[tuple[Feature, ...], tuple[int, ...], str], Cursor]


class ArrowEngine:
    """Reads one share's pieces with pyarrow."""

    def __init__(self, catalog: Catalog, fetcher: Fetcher, features: Sequence[Feature], buffer: int) -> None:
        self._catalog = catalog
        self._reads = Reads(catalog, fetcher, features, buffer)
        self._cursors: Cursors = {}

    def open(self, pieces: Sequence[Piece]) -> "ArrowSpan":
        return ArrowSpan(self._catalog, self._reads.plan(pieces), self._cursors)

    def close(self) -> None:
        while self._cursors:
            self._cursors.popitem()[1].close()


class ArrowSpan:
    def __init__(self, catalog: Catalog, reads: Sequence[Read], cursors: Cursors) -> None:
        self._catalog, self.reads, self._cursors = catalog, reads, cursors
        self._touched = False

    @property
    def streamed(self) -> bool:
        return self.reads[0].streamed

    @property
    def nbytes(self) -> int:
        return sum(read.nbytes for read in self.reads) if self._touched else 0

    def decode(self, features: Sequence[Feature]) -> list[Decoded]:
        by_read = [self._chunks(read, features) for read in self.reads]
        decoded, seen = [], set()
        for at, feature in enumerate(features):
            chunks = [chunk for columns in by_read for chunk in columns[at]]
            if feature.leaf.name in seen:
                # Two outputs of one column must not share memory, since the caller may change either.
                chunks = [pa.concat_arrays([chunk]) for chunk in chunks]
            seen.add(feature.leaf.name)
            decoded.append(flatten(feature, chunks))
        return decoded

    def _chunks(self, read: Read, features: Sequence[Feature]) -> list[list[pa.Array]]:
        file = read.source.file
        places = [self._catalog.locate(file, f.leaf.name) if f.origin == "file" else None for f in features]
        table = self._table(read, features, [place for place in places if place], "us")
        columns = []
        for feature, place in zip(features, places, strict=True):
            if place:
                chunks = leaf_chunks(table, place.path)
                if place.int96 and feature.unit == "ns":
                    chunks = self._int96_nanoseconds(read, feature, place, chunks)
            elif feature.origin == "row":
                chunks = [pa.array(read.row_numbers())]
            elif feature.origin == "partition":
                chunks = [pa.repeat(self._catalog.partition_value(file, feature.leaf.name), read.rows)]
            else:
                chunks = [pa.nulls(read.rows)]
            columns.append(chunks)
        return columns

    def _table(
        self, read: Read, features: Sequence[Feature], places: Sequence[Location], unit: str
    ) -> pa.Table:
        if not places:
            return None
        self._touched = True
        columns = tuple(sorted({place.column for place in places}))
        if not read.streamed:
            return read_table(read, columns, unit)
        key = (tuple(features), columns, unit)
        if key not in self._cursors:
            self._cursors[key] = Cursor(columns, unit)
        return self._cursors[key].read(read)

    def _int96_nanoseconds(
        self, read: Read, feature: Feature, place: Location, microseconds: list[pa.Array]
    ) -> list[pa.Array]:
        # pyarrow wraps around in silence past the year 2262, so the coarser reading checks the finer one.
        for chunk in microseconds:
            times = chunk if feature.leaf.nesting == "scalar" else chunk.flatten()
            if (pc.max(pc.abs(times.cast(pa.int64()))).as_py() or 0) >= 2**63 // 1000:
                raise time_overflow(feature)
        return leaf_chunks(self._table(read, [feature], [place], "ns"), place.path)
