"""Memory for decoding. Fresh pages would cost more to fault in than the values cost to decode."""

import threading
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

_of_thread = threading.local()


def pooled(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """From Arrow's pool, which keeps the pages that it gets back."""
    return np.frombuffer(pa.allocate_buffer(count * np.dtype(dtype).itemsize), dtype)


def borrowed(purpose: str, count: int, dtype: DTypeLike) -> NDArray[Any]:
    """This thread's one array for a purpose, which is still in its cache. The next call overwrites it."""
    held: NDArray[Any] | None = vars(_of_thread).get(purpose)
    if held is None or len(held) < count:
        held = vars(_of_thread)[purpose] = np.empty(count + count // 4, dtype)
    return held[:count]
