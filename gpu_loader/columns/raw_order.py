"""Permute raw columns, which stay on the host as pyarrow arrays."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpu_loader.columns.nested_arrays import conformed, with_large_offsets

_CHUNK_ROWS = 2**14
_CHUNK_BYTES = 2**31


def take_raw(array: pa.ChunkedArray, order: NDArray[np.int64]) -> pa.ChunkedArray:
    # A window's text may pass the 2 GiB that 32-bit offsets reach, so it is joined with 64-bit ones.
    large = with_large_offsets(array.type)
    whole = pa.chunked_array([conformed(chunk, large) for chunk in array.chunks], large).combine_chunks()
    chunks = []
    start, rows = 0, _CHUNK_ROWS
    while start < len(order):
        taken = whole.take(order[start : start + rows])
        if taken.nbytes >= _CHUNK_BYTES and len(taken) > 1:
            rows = len(taken) // 2
        else:
            chunks.append(conformed(taken, array.type))
            start += rows
    return pa.chunked_array(chunks, array.type)
