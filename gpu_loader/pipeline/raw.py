"""Permute raw columns, which stay on the host as pyarrow arrays."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_CHUNK_ROWS = 2**14


def take_raw(array: pa.ChunkedArray, order: NDArray[np.int64]) -> pa.ChunkedArray:
    # A window's text may pass the 2 GiB that 32-bit offsets reach, so it is joined with 64-bit ones.
    whole = array.cast(_widened(array.type)).combine_chunks()
    taken = (whole.take(order[at : at + _CHUNK_ROWS]) for at in range(0, len(order), _CHUNK_ROWS))
    return pa.chunked_array([chunk.cast(array.type) for chunk in taken], array.type)


def _widened(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_list(kind):
        return pa.large_list(_widened(kind.value_type))
    return {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}.get(kind, kind)
