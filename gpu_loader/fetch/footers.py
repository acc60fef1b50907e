"""Footers that were checked against the catalog, parsed once and kept within a budget."""

import threading
import zlib
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, NamedTuple

from gpu_loader.catalog.dataset import DataSet
from gpu_loader.errors import FileError
from gpu_loader.parquet.footer import parse_footer

__all__ = ["Footer", "FooterCache", "changed", "check_size", "verify"]

# Of stored bytes. A parsed footer takes about ten times as much.
_BUDGET = 8 * 2**20
_OVERHEAD = 2048


class Footer(NamedTuple):
    """A file's footer, and the version of the file that it came from."""

    data: bytes
    metadata: Any
    version: Hashable
    remote: Any = None  # The `RemoteFile` to read the rest from.


def changed(data_set: DataSet, file: int, how: str) -> FileError:
    return FileError(
        f"{data_set.show(file)} has changed since it was scanned: {how}; "
        "restore the file, or scan again (`gpu-loader index` for a saved catalog)"
    )


def check_size(data_set: DataSet, file: int, size: int) -> None:
    if size != (expected := int(data_set.listing.sizes[file])):
        raise changed(data_set, file, f"it had {expected:,} bytes and has {size:,}")


def verify(data_set: DataSet, file: int, data: bytes) -> Any:
    """The metadata in a footer, if it is the footer that was scanned."""
    if zlib.crc32(data) != data_set.inventory.footer_crcs[file]:
        raise changed(data_set, file, "its footer differs")
    return parse_footer(data, data_set.show(file)).metadata


class FooterCache:
    """Threads that want the same footer wait for one of them to load it."""

    def __init__(self) -> None:
        self._footers: OrderedDict[int, Footer] = OrderedDict()
        self._loading: dict[int, Future[Footer]] = {}
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, file: int, load: Callable[[], Footer]) -> Footer:
        with self._lock:
            if footer := self._footers.get(file):
                self._footers.move_to_end(file)
                return footer
            mine: Future[Footer] = Future()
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

    def _keep(self, file: int, footer: Footer) -> Footer:
        with self._lock:
            if file not in self._footers:
                self._footers[file] = footer
                self._bytes += len(footer.data) + _OVERHEAD
            # Huge footers cost the most to parse again, so a few stay whatever their size.
            while self._bytes > _BUDGET and len(self._footers) > 4:
                self._bytes -= len(self._footers.popitem(last=False)[1].data) + _OVERHEAD
        return footer
