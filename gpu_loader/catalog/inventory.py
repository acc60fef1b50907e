"""All that is kept of the footers: a few integers for each file and row group."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpu_loader.catalog.schema.file_schema import FileSchema, StoredLeaf
from gpu_loader.errors import FileError
from gpu_loader.native.arrays import Ints
from gpu_loader.parquet.footer import parse_footer
from gpu_loader.parquet.limits import MAX_ROWS

FILE_ARRAYS = ("footer_sizes", "footer_crcs", "layout_of", "group_counts")


@dataclass(eq=False)
class Tally:
    """A schema, with counts for each of its leaves over all its files."""

    schema: FileSchema
    values: list[int]
    nulls: list[int]  # Negative if some footer does not say.

    @classmethod
    def empty(cls, schema: FileSchema) -> "Tally":
        return cls(schema, [0] * len(schema.leaves), [0] * len(schema.leaves))

    def add_group(self, group: Any, rows: int) -> None:
        # This loop is most of a scan's own time.
        values, nulls, column_at = self.values, self.nulls, group.column
        for at, (location, shape) in enumerate(self.schema.leaves):
            chunk = column_at(location[0])
            values[at] += rows if shape[1] == "scalar" else chunk.num_values
            if nulls[at] >= 0:
                statistics = chunk.statistics
                count = None if statistics is None else statistics.null_count
                nulls[at] = -1 if count is None else nulls[at] + count

    def add(self, other: "Tally") -> None:
        self.values = [a + b for a, b in zip(self.values, other.values, strict=True)]
        self.nulls = [a + b if min(a, b) >= 0 else -1 for a, b in zip(self.nulls, other.nulls, strict=True)]


@dataclass(frozen=True, eq=False)
class Inventory:
    """What the footers of some files say."""

    footer_sizes: Ints
    footer_crcs: Ints
    layout_of: Ints
    group_counts: Ints
    group_rows: Ints  # The files' row groups, end to end.
    tallies: Sequence[Tally]  # In order of first use.

    @classmethod
    def interleave(cls, shares: Sequence["Inventory"]) -> "Inventory":
        """Join the shares of ranks, where rank r read files r, r + size, and so on."""
        size, files = len(shares), sum(len(share.layout_of) for share in shares)
        owners = np.concatenate([np.arange(rank, files, size) for rank in range(size)])
        numbers: dict[tuple[StoredLeaf, ...], int] = {}
        tallies: list[Tally] = []
        arrays = {name: np.empty(files, np.int64) for name in FILE_ARRAYS}
        for rank, share in enumerate(shares):
            renumber = [numbers.setdefault(tally.schema.leaves, len(numbers)) for tally in share.tallies]
            for number, tally in zip(renumber, share.tallies, strict=True):
                if number == len(tallies):
                    tallies.append(Tally.empty(tally.schema))
                tallies[number].add(tally)
            for name, array in arrays.items():
                array[rank::size] = getattr(share, name)
            arrays["layout_of"][rank::size] = np.array(renumber, np.int64)[share.layout_of]
        by_first_use = np.argsort(np.unique(arrays["layout_of"], return_index=True)[1])
        arrays["layout_of"] = np.argsort(by_first_use)[arrays["layout_of"]]
        file_of_group = np.repeat(owners, arrays["group_counts"][owners])
        rows = np.concatenate([share.group_rows for share in shares])[
            np.argsort(file_of_group, kind="stable")
        ]
        return cls(**arrays, group_rows=rows, tallies=[tallies[number] for number in by_first_use])


class InventoryBuilder:
    """Takes footers one by one, in the order of their files."""

    def __init__(self) -> None:
        self._files: list[tuple[int, int, int, int]] = []
        self._group_rows: list[int] = []
        self._rows = 0
        self._tallies: list[Tally] = []
        self._numbers: dict[tuple[StoredLeaf, ...], int] = {}
        self._recent: list[tuple[Any, pa.Schema, int]] = []

    def add(self, footer: bytes, shown: str) -> None:
        reader = parse_footer(footer, shown)
        try:
            metadata = reader.metadata
            number = self._schema_number(reader, shown)
            for index in range(metadata.num_row_groups):
                self._add_group(metadata.row_group(index), self._tallies[number], index, shown)
        except (pa.ArrowException, OSError, ValueError, IndexError) as error:
            raise FileError(
                f"the footer of {shown} is damaged ({error}); write it again or remove it"
            ) from None
        self._files.append((len(footer), zlib.crc32(footer), number, metadata.num_row_groups))

    def finish(self) -> Inventory:
        columns = np.array(self._files, np.int64).reshape(-1, len(FILE_ARRAYS)).T.copy()
        arrays = dict(zip(FILE_ARRAYS, columns, strict=True))
        return Inventory(**arrays, group_rows=np.array(self._group_rows, np.int64), tallies=self._tallies)

    def _add_group(self, group: Any, tally: Tally, index: int, shown: str) -> None:
        rows = group.num_rows
        self._rows += rows
        if rows < 0 or self._rows > MAX_ROWS:
            raise ValueError(f"row group {index} claims {rows:,} rows")
        if index == 0 and tally.values and group.column(0).file_path:
            _refuse_summary(group.column(0).file_path, shown)
        self._group_rows.append(rows)
        if rows:
            tally.add_group(group, rows)

    def _schema_number(self, reader: Any, shown: str) -> int:
        # `metadata.schema` would tie the footer into a reference cycle.
        parquet_schema, arrow_schema = pq.ParquetSchema(reader.metadata), reader.schema_arrow
        for known_parquet, known_arrow, number in self._recent:
            if parquet_schema.equals(known_parquet) and arrow_schema.equals(known_arrow):
                return number
        schema = FileSchema.of(arrow_schema, parquet_schema, shown)
        number = self._numbers.setdefault(schema.leaves, len(self._numbers))
        if number == len(self._tallies):
            self._tallies.append(Tally.empty(schema))
        self._recent = [(parquet_schema, arrow_schema, number), *self._recent[:7]]
        return number


def _refuse_summary(chunk_path: str, shown: str) -> None:
    # Some writers leave the file's own name, or a former one, in its chunks.
    if shown.endswith("_metadata"):
        raise FileError(f"{shown} only describes other files, such as {chunk_path}; pass its directory")
