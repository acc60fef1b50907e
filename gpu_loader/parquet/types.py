"""Arrow's types, without the differences that Parquet does not store."""

import pyarrow as pa


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type of the values, whatever encoding or extension wraps them."""
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return pa.string()
    if pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind) or pa.types.is_fixed_size_binary(kind):
        return pa.binary()
    return kind


def is_list(kind: pa.DataType) -> bool:
    """Of any kind. A map is a list of its entries."""
    return bool(pa.types.is_nested(kind)) and not pa.types.is_struct(kind)


def storage_of(array: pa.Array) -> pa.Array:
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def cast_if_needed(array: pa.Array | pa.ChunkedArray, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    """Arrow's cast breaks lists of the null type, even from that type to itself."""
    return array if array.type == kind else array.cast(kind)
