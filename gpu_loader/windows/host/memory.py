"""Host memory for windows, used again once the caller has let go of every batch in it."""

import math
import mmap
import threading
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LEAST_POOLED = 2**18
_HUGE_PAGE = 2**21


class MemoryPool:
    """Fresh pages cost about as much to fault in as to fill, so large arrays keep theirs."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._free: list[mmap.mmap] = []
        # Filled by finalizers, which can run at any moment and so must not take the lock.
        self._returned: deque[mmap.mmap] = deque()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        count = math.prod(shape)
        if count * dtype.itemsize < _LEAST_POOLED:
            return np.empty(shape, dtype)
        pages = self._find(count * dtype.itemsize)
        # Every view and tensor made from this array keeps it alive.
        owner = np.frombuffer(pages, dtype, count)
        weakref.finalize(owner, _give_back, weakref.ref(self), pages).atexit = False
        return owner.reshape(shape)

    def _find(self, size: int) -> mmap.mmap:
        with self._lock:
            while self._returned:
                self._free.append(self._returned.popleft())
            if fitting := [pages for pages in self._free if size <= len(pages) <= 2.5 * size]:
                best = min(fitting, key=len)
                self._free.remove(best)
                return best
            # As much is given up as is added, so that sizes which no longer occur do not pile up.
            given_up = 0
            while self._free and given_up < size:
                given_up += len(self._free.pop(0))
        # Room for a somewhat larger window. Pages cost nothing until they are touched.
        room = size + size // 3
        try:
            pages = mmap.mmap(-1, room + -room % _page(room), flags=mmap.MAP_PRIVATE)
        except OSError as error:
            raise MemoryError(f"cannot map {size} bytes") from error
        with suppress(AttributeError, OSError):  # Only Linux has huge pages, and may have them off.
            pages.madvise(mmap.MADV_HUGEPAGE, 0, size // _HUGE_PAGE and round(size / _HUGE_PAGE) * _HUGE_PAGE)
        # Threads that first touch a page together would each clear one.
        np.frombuffer(pages, np.uint8, size)[:: mmap.PAGESIZE] = 0
        return pages


def _page(size: int) -> int:
    # Linux aligns a mapping to huge pages only if its length is a multiple of them.
    return _HUGE_PAGE if size >= _HUGE_PAGE else mmap.PAGESIZE


def _give_back(pool: "weakref.ref[MemoryPool]", pages: mmap.mmap) -> None:
    if (alive := pool()) is not None:
        alive._returned.append(pages)
