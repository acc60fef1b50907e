"""Raw columns: each file's arrays in the one Arrow type that the files share."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_loader.columns.dtypes import raw_scalar
from gpu_loader.columns.layout import Feature
from gpu_loader.errors import DataError


def storage_of(array: pa.Array) -> pa.Array:
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def cast_if_needed(array: pa.Array | pa.ChunkedArray, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    """Arrow's cast breaks lists of the null type, even from that type to itself."""
    return array if array.type == kind else array.cast(kind)


def as_raw(feature: Feature, array: pa.Array) -> pa.Array:
    """`array` in the feature's `raw_type`, with its nulls filled if the caller asked for that."""
    try:
        array = storage_of(array)
        return _values(feature, array) if feature.leaf.nesting == "scalar" else _lists(feature, array)
    except pa.ArrowInvalid as error:
        raise DataError(
            f"column {feature.leaf.name!r} does not fit {feature.raw_type}, the type that its files share "
            f"({error}); drop raw=True, or rewrite the file"
        ) from error


def _values(feature: Feature, array: pa.Array) -> pa.Array:
    array, kind = storage_of(array), feature.leaf.value_type
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    array = array.cast(kind)
    if feature.fill is None or not array.null_count:
        return array
    return array.fill_null(raw_scalar(feature.fill, kind))


def _lists(feature: Feature, array: pa.Array) -> pa.Array:
    # Built anew, because Arrow has no cast between some kinds of list, and breaks lists of the null type.
    if array.null_count == len(array):
        return pa.nulls(len(array), feature.raw_type)
    offsets = np.zeros(len(array) + 1, np.int64)
    np.cumsum(pc.list_value_length(array).fill_null(0).to_numpy(), out=offsets[1:])
    nulls = array.is_null() if array.null_count else None
    values = _values(feature, array.flatten())
    if feature.leaf.nesting == "fixed":
        return pa.LargeListArray.from_arrays(offsets, values, mask=nulls).cast(feature.raw_type)
    return pa.ListArray.from_arrays(pa.array(offsets).cast(pa.int32()), values, feature.raw_type, mask=nulls)
