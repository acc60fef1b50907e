"""Decide from the footer whether a column chunk can be decoded directly, and do so."""

import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpu_loader.catalog import Location
from gpu_loader.columns.dtypes import is_text
from gpu_loader.columns.layout import BoundColumn
from gpu_loader.engines.arrow.coded import Coded
from gpu_loader.native.scratch import borrowed, pooled
from gpu_loader.parquet.encodings import SLACK, TEXT, decode_pages
from gpu_loader.parquet.footer import chunk_start
from gpu_loader.parquet.opening import Opened
from gpu_loader.parquet.pages import CODECS, Bytes, Pages, read_pages

_STORED_AS: dict[str, np.dtype[Any]] = {
    "INT32": np.dtype("int32"),
    "INT64": np.dtype("int64"),
    "FLOAT": np.dtype("float32"),
    "DOUBLE": np.dtype("float64"),
    "BYTE_ARRAY": np.dtype("int64"),
}
_NO_LISTS = np.empty(0, np.int64), np.empty(0, np.bool_)
_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}


class _Column(NamedTuple):
    """How a file stores a column."""

    dtype: np.dtype[Any]
    value_size: int
    greatest_level: int
    element_level: int


_Describe = Callable[[Location], _Column | None]


def decodes_directly(column: BoundColumn) -> bool:
    """Whether the values need no more than a hash or a widening once they are out of their pages."""
    kind = column.leaf.value_type
    return column.form != "raw" and (pa.types.is_integer(kind) or pa.types.is_floating(kind) or is_text(kind))


class StoredColumns:
    """How the latest schema stores its columns. Most files share one, and pyarrow is slow to describe it."""

    def __init__(self) -> None:
        self._latest: tuple[pq.ParquetSchema, _Describe] | None = None

    def of(self, metadata: pq.FileMetaData) -> _Describe:
        schema, latest = pq.ParquetSchema(metadata), self._latest
        if latest is None or not latest[0].equals(schema):
            latest = self._latest = schema, cache(partial(_describe, schema))
        return latest[1]


class RowGroup:
    """One row group of an open file."""

    def __init__(self, opened: Opened, group: int, forms: StoredColumns) -> None:
        self._opened, self._metadata = opened, opened.metadata.row_group(group)
        self._column, self._size = forms.of(opened.metadata), opened.source.size()

    def decode(self, column: BoundColumn, place: Location) -> Coded | None:
        """None if this column chunk is for pyarrow."""
        form, chunk = self._column(place), self._metadata.column(place.column)
        codec, levels = chunk.compression, chunk.num_values
        if not form or codec not in CODECS or not _ENCODINGS.issuperset(chunk.encodings):
            return None
        if (form.element_level == 0) != (column.leaf.nesting == "scalar") or not 0 < levels < 2**31:
            return None
        stored = self._stored(chunk)
        pages = None if stored is None else read_pages(stored, CODECS[codec])
        if stored is None or pages is None or pages.levels != levels:
            return None
        return _decode(stored, pages, form, column, self._metadata.num_rows)

    def _stored(self, chunk: pq.ColumnChunkMetaData) -> Bytes | None:
        start, size = chunk_start(chunk), chunk.total_compressed_size
        if min(start, size) <= 0 or start + size > self._size:
            return None
        if self._opened.buffer is not None:
            return np.frombuffer(self._opened.buffer, np.uint8, size, start)
        stored = borrowed("stored", size, np.uint8)
        return stored if os.preadv(self._opened.source.fileno(), [stored.data], start) == size else None


def _describe(schema: pq.ParquetSchema, place: Location) -> _Column | None:
    form = schema.column(place.column)
    physical, greatest = form.physical_type, form.max_definition_level
    repeated = form.max_repetition_level
    if physical not in _STORED_AS or repeated > (len(place.path) == 1):
        return None
    element_level = min(greatest, 2) if repeated else 0
    # At two levels, either the list or its element may be null, and only the schema says which.
    if repeated and greatest == 2 and not schema.to_arrow_schema().field(place.path[0]).nullable:
        element_level = 1
    dtype = _STORED_AS[physical]
    if form.converted_type.startswith("UINT"):
        dtype = np.dtype(f"u{dtype.itemsize}")
    return _Column(dtype, TEXT if physical == "BYTE_ARRAY" else dtype.itemsize, greatest, element_level)


def _decode(stored: Bytes, pages: Pages, form: _Column, column: BoundColumn, rows: int) -> Coded | None:
    null_code = pages.dictionary_entries
    table = borrowed("table", (null_code + 1 + pages.plain_levels) * form.dtype.itemsize, np.uint8)
    codes = borrowed("codes", pages.levels + SLACK, np.uint32)
    levels = borrowed("levels", 2 * (pages.most_levels + SLACK), np.uint32)
    offsets, row_valid = _NO_LISTS
    if form.element_level:
        offsets, row_valid = pooled(rows + 1, np.int64), pooled(rows + 1, np.bool_)
    found, slots, entries, nulls = decode_pages(
        pages.table, stored, pages.inflated, *form[1:], table, codes, levels, offsets, row_valid
    )
    if found != rows:
        return None
    values = table.view(form.dtype)[:entries]
    values[null_code] = 0
    coded = values.astype(column.decoded_dtype, copy=False), codes[:slots], null_code if nulls else None
    if not form.element_level:
        return Coded(*coded)
    offsets[rows] = slots
    if column.leaf.nesting == "fixed":
        return Coded(*coded) if (np.diff(offsets) == column.leaf.width).all() else None
    return Coded(*coded, offsets, None if row_valid[:rows].all() else row_valid[:rows])
