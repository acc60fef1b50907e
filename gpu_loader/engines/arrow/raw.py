"""Raw columns: each file's arrays in the one Arrow type that the files share."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_loader.columns.dtypes import raw_scalar
from gpu_loader.columns.layout import BoundColumn
from gpu_loader.errors import DataError
from gpu_loader.parquet.types import storage_of


def as_raw(column: BoundColumn, array: pa.Array) -> pa.Array:
    """`array` in the feature's `raw_type`, with its nulls filled if the caller asked for that."""
    try:
        array = storage_of(array)
        return _values(column, array) if column.leaf.nesting == "scalar" else _lists(column, array)
    except pa.ArrowInvalid as error:
        raise DataError(
            f"column {column.leaf.name!r} does not fit {column.raw_type}, the type that its files share "
            f"({error}); drop raw=True, or rewrite the file"
        ) from error


def _values(column: BoundColumn, array: pa.Array) -> pa.Array:
    array, kind = storage_of(array), column.leaf.value_type
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    array = array.cast(kind)
    if column.fill is None or not array.null_count:
        return array
    return array.fill_null(raw_scalar(column.fill, kind))


def _lists(column: BoundColumn, array: pa.Array) -> pa.Array:
    # Built anew, because Arrow has no cast between some kinds of list, and breaks lists of the null type.
    if array.null_count == len(array):
        return pa.nulls(len(array), column.raw_type)
    offsets = np.zeros(len(array) + 1, np.int64)
    np.cumsum(pc.list_value_length(array).fill_null(0).to_numpy(), out=offsets[1:])
    nulls = array.is_null() if array.null_count else None
    values = _values(column, array.flatten())
    if column.leaf.nesting == "fixed":
        return pa.LargeListArray.from_arrays(offsets, values, mask=nulls).cast(column.raw_type)
    return pa.ListArray.from_arrays(pa.array(offsets).cast(pa.int32()), values, column.raw_type, mask=nulls)
