"""Decode spans on the CPU, from any number of threads."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa

from gpu_loader.catalog import Catalog, Fetcher, Location
from gpu_loader.columns.layout import Feature
from gpu_loader.engines.arrow.chunks import RowGroup, StoredColumns, suits
from gpu_loader.engines.arrow.coded import Coded
from gpu_loader.engines.arrow.int96 import checked_int96
from gpu_loader.engines.arrow.tables import Cursor, leaf_chunks, read_table
from gpu_loader.engines.arrow.values import flatten
from gpu_loader.engines.protocol import Decoded
from gpu_loader.engines.reads import Read, Reads
from gpu_loader.plan.windows import Piece

# Below this, one call into pyarrow for many columns is quicker than several of ours for each.
DIRECT_ROWS = 2**15

Cursors = dict[tuple[tuple[Feature, ...], tuple[int, ...], str], Cursor]


class ArrowEngine:
    """Reads one share's pieces with pyarrow."""

    def __init__(self, catalog: Catalog, fetcher: Fetcher, features: Sequence[Feature], buffer: int) -> None:
        self.catalog = catalog
        self.cursors: Cursors = {}
        self.direct, self.stored_columns = frozenset(filter(suits, features)), StoredColumns()
        self._reads = Reads(catalog, fetcher, features, buffer)

    def open(self, pieces: Sequence[Piece]) -> "ArrowSpan":
        return ArrowSpan(self, self._reads.plan(pieces))

    def close(self) -> None:
        while self.cursors:
            self.cursors.popitem()[1].close()


class ArrowSpan:
    def __init__(self, engine: ArrowEngine, reads: Sequence[Read]) -> None:
        self._catalog, self._cursors, self._direct = engine.catalog, engine.cursors, engine.direct
        self._stored_columns, self.reads, self._touched = engine.stored_columns, reads, False

    @property
    def streamed(self) -> bool:
        return self.reads[0].streamed

    @property
    def nbytes(self) -> int:
        return sum(read.nbytes for read in self.reads) if self._touched else 0

    def decode(self, features: Sequence[Feature]) -> list[Decoded]:
        return [column.expand() if isinstance(column, Coded) else column for column in self.columns(features)]

    def columns(self, features: Sequence[Feature]) -> Iterator[Decoded | Coded]:
        """As `decode`, but one at a time, and as codes where the pages can be read directly."""
        read, source = self.reads[0], self.reads[0].source
        places = {}
        if (
            len(self.reads) == len(source.groups) == 1
            and source.stored_rows >= DIRECT_ROWS
            and not read.streamed
        ):
            places = {f: place for f in features if f in self._direct and (place := self._locate(read, f))}
        if not places:
            yield from self._with_pyarrow(features)
            return
        self._touched = True
        others = iter(self._with_pyarrow([feature for feature in features if feature not in places]))
        with source.open() as opened:
            group = RowGroup(opened, source.in_file[0], self._stored_columns)
            for feature in features:
                if feature not in places:
                    yield next(others)
                elif (coded := group.decode(feature, places[feature])) is None:
                    yield self._with_pyarrow([feature])[0]
                else:
                    yield coded if read.whole else coded.select(read.selection(), feature.leaf.width)

    def _locate(self, read: Read, feature: Feature) -> Location | None:
        return self._catalog.locate(read.source.file, feature.leaf.name) if feature.origin == "file" else None

    def _with_pyarrow(self, features: Sequence[Feature]) -> list[Decoded]:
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
        places = [self._locate(read, feature) for feature in features]
        table = self._table(read, features, [place for place in places if place], "us")
        columns = []
        for feature, place in zip(features, places, strict=True):
            if place:
                chunks = leaf_chunks(table, place.path)
                if place.int96:
                    chunks = checked_int96(feature, chunks, partial(self._int96_in, read, feature, place))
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

    def _int96_in(self, read: Read, feature: Feature, place: Location, unit: str) -> list[pa.Array]:
        return leaf_chunks(self._table(read, [feature], [place], unit), place.path)
