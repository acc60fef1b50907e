"""Decode spans on the CPU, from any number of threads."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa

from gpu_loader.catalog import Location
from gpu_loader.columns.convert import Decoded
from gpu_loader.columns.layout import BoundColumn
from gpu_loader.engines.arrow.chunks import RowGroup, StoredColumns, decodes_directly
from gpu_loader.engines.arrow.coded import Coded
from gpu_loader.engines.arrow.int96 import checked_int96
from gpu_loader.engines.arrow.tables import Cursor, leaf_chunks, read_table
from gpu_loader.engines.arrow.values import flatten
from gpu_loader.engines.protocol import PassContext
from gpu_loader.engines.reads import ReadPlanner, RowRead
from gpu_loader.plan.windows import Piece

# Below this, one call into pyarrow for many columns is quicker than several of ours for each.
DIRECT_ROWS = 2**15

Cursors = dict[tuple[tuple[BoundColumn, ...], tuple[int, ...], str], Cursor]


class ArrowReader:
    """Reads one share's pieces with pyarrow."""

    def __init__(self, context: PassContext, columns: Sequence[BoundColumn]) -> None:
        self.catalog = context.catalog
        self.cursors: Cursors = {}
        self.direct, self.stored_columns = frozenset(filter(decodes_directly, columns)), StoredColumns()
        self._reads = ReadPlanner(context, columns)

    def open(self, pieces: Sequence[Piece]) -> "ArrowRun":
        return ArrowRun(self, self._reads.plan(pieces))

    def close(self) -> None:
        while self.cursors:
            self.cursors.popitem()[1].close()


class ArrowRun:
    def __init__(self, engine: ArrowReader, reads: Sequence[RowRead]) -> None:
        self._catalog, self._cursors, self._direct = engine.catalog, engine.cursors, engine.direct
        self._stored_columns, self.reads, self._touched = engine.stored_columns, reads, False

    @property
    def streamed(self) -> bool:
        return self.reads[0].streamed

    @property
    def nbytes(self) -> int:
        return sum(read.nbytes for read in self.reads) if self._touched else 0

    def decode(self, columns: Sequence[BoundColumn]) -> list[Decoded]:
        return [
            found.expand() if isinstance(found, Coded) else found for found in self.decode_lazily(columns)
        ]

    def decode_lazily(self, columns: Sequence[BoundColumn]) -> Iterator[Decoded | Coded]:
        """As `decode`, but one at a time, and as codes where the pages can be read directly."""
        read, source = self.reads[0], self.reads[0].source
        places = {}
        if (
            len(self.reads) == len(source.groups) == 1
            and source.stored_rows >= DIRECT_ROWS
            and not read.streamed
        ):
            places = {f: place for f in columns if f in self._direct and (place := self._locate(read, f))}
        if not places:
            yield from self._with_pyarrow(columns)
            return
        self._touched = True
        others = iter(self._with_pyarrow([column for column in columns if column not in places]))
        with source.open() as opened:
            group = RowGroup(opened, source.in_file[0], self._stored_columns)
            for column in columns:
                if column not in places:
                    yield next(others)
                elif (coded := group.decode(column, places[column])) is None:
                    yield self._with_pyarrow([column])[0]
                else:
                    yield coded if read.whole else coded.select(read.selection(), column.leaf.width)

    def _locate(self, read: RowRead, column: BoundColumn) -> Location | None:
        return self._catalog.locate(read.source.file, column.leaf.name) if column.origin == "file" else None

    def _with_pyarrow(self, columns: Sequence[BoundColumn]) -> list[Decoded]:
        by_read = [self._chunks(read, columns) for read in self.reads]
        decoded, seen = [], set()
        for at, column in enumerate(columns):
            chunks = [chunk for chosen in by_read for chunk in chosen[at]]
            if column.leaf.name in seen:
                # Two outputs of one column must not share memory, since the caller may change either.
                chunks = [pa.concat_arrays([chunk]) for chunk in chunks]
            seen.add(column.leaf.name)
            decoded.append(flatten(column, chunks))
        return decoded

    def _chunks(self, read: RowRead, columns: Sequence[BoundColumn]) -> list[list[pa.Array]]:
        file = read.source.file
        places = [self._locate(read, column) for column in columns]
        table = self._table(read, columns, [place for place in places if place], "us")
        chosen = []
        for column, place in zip(columns, places, strict=True):
            if place:
                chunks = leaf_chunks(table, place.path)
                if place.int96:
                    chunks = checked_int96(column, chunks, partial(self._int96_in, read, column, place))
            elif column.origin == "row":
                chunks = [pa.array(read.row_numbers())]
            elif column.origin == "partition":
                chunks = [pa.repeat(self._catalog.partition_value(file, column.leaf.name), read.rows)]
            else:
                chunks = [pa.nulls(read.rows)]
            chosen.append(chunks)
        return chosen

    def _table(
        self, read: RowRead, columns: Sequence[BoundColumn], places: Sequence[Location], unit: str
    ) -> pa.Table:
        if not places:
            return None
        self._touched = True
        chosen = tuple(sorted({place.column for place in places}))
        if not read.streamed:
            return read_table(read, chosen, unit)
        key = (tuple(columns), chosen, unit)
        if key not in self._cursors:
            self._cursors[key] = Cursor(chosen, unit)
        return self._cursors[key].read(read)

    def _int96_in(self, read: RowRead, column: BoundColumn, place: Location, unit: str) -> list[pa.Array]:
        return leaf_chunks(self._table(read, [column], [place], unit), place.path)
