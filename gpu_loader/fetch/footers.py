"""Footers that were checked against the catalog, parsed once and kept within a budget."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Generic, TypeVar

import pyarrow.parquet as pq

# Of stored bytes. A parsed footer takes about ten times as much.
_BUDGET = 8 * 2**20
_OVERHEAD = 2048


@dataclass(frozen=True)
class Footer:
    """A file's footer, and the version of the file that it came from."""

    data: bytes
    metadata: pq.FileMetaData
    version: Hashable


_Footer = TypeVar("_Footer", bound=Footer)


class FooterCache(Generic[_Footer]):
    """Threads that want the same footer wait for one of them to load it."""

    def __init__(self) -> None:
        self._footers: OrderedDict[int, _Footer] = OrderedDict()
        self._loading: dict[int, Future[_Footer]] = {}
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, file: int, load: Callable[[], _Footer]) -> _Footer:
        with self._lock:
            if footer := self._footers.get(file):
                self._footers.move_to_end(file)
                return footer
            mine: Future[_Footer] = Future()
            loading = self._loading.setdefault(file, mine)
        if loading is mine:
            try:
                mine.set_result(self._keep(file, load()))
            except BaseException as error:
                mine.set_exception(error)
            finally:
                del self._loading[file]
        return loading.result()

    def clear(self) -> None:
        with self._lock:
            self._footers.clear()
            self._bytes = 0

    def _keep(self, file: int, footer: _Footer) -> _Footer:
        with self._lock:
            if file not in self._footers:
                self._footers[file] = footer
                self._bytes += len(footer.data) + _OVERHEAD
            # Huge footers cost the most to parse again, so a few stay whatever their size.
            while self._bytes > _BUDGET and len(self._footers) > 4:
                self._bytes -= len(self._footers.popitem(last=False)[1].data) + _OVERHEAD
        return footer
