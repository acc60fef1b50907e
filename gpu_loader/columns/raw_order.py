"""Permute raw columns, which stay on the host as pyarrow arrays."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpu_loader.parquet.types import cast_if_needed

_CHUNK_ROWS = 2**14
_CHUNK_BYTES = 2**31


def take_raw(array: pa.ChunkedArray, order: NDArray[np.int64]) -> pa.ChunkedArray:
    # A window's text may pass the 2 GiB that 32-bit offsets reach, so it is joined with 64-bit ones.
    whole = cast_if_needed(array, _widened(array.type)).combine_chunks()
    chunks = []
    start, rows = 0, _CHUNK_ROWS
    while start < len(order):
        taken = whole.take(order[start : start + rows])
        if taken.nbytes >= _CHUNK_BYTES and len(taken) > 1:
            rows = len(taken) // 2
        else:
            chunks.append(cast_if_needed(taken, array.type))
            start += rows
    return pa.chunked_array(chunks, array.type)


def _widened(kind: pa.DataType) -> pa.DataType:
    # Arrow's cast breaks lists of the null type.
    if pa.types.is_list(kind) and kind.value_type != pa.null():
        return pa.large_list(_widened(kind.value_type))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_widened(kind.value_type), kind.list_size)
    return {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}.get(kind, kind)
