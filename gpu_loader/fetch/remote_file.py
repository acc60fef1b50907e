"""One version of one remote file, read through the disk cache if there is one."""

from collections.abc import Sequence

from gpu_loader.catalog.dataset import DataSet
from gpu_loader.fetch.footers import Footer, changed, check_size, verify
from gpu_loader.storage.cache import DiskCache
from gpu_loader.storage.ranges import Range
from gpu_loader.storage.remote import RemoteStore

__all__ = ["RemoteFile"]


class RemoteFile:
    """Making one asks the store for the file's size and version."""

    def __init__(self, data_set: DataSet, store: RemoteStore, file: int, cache: DiskCache | None) -> None:
        self._data_set, self._store, self._file, self._cache = data_set, store, file, cache
        self._path = data_set.path(file)
        self._handle = store.open(self._path)
        self.size, self.version = self._handle.size, self._handle.version
        check_size(data_set, file, self.size)
        self._key = (
            f"{store.address(self._path)} {self.version} {self.size} {data_set.inventory.footer_crcs[file]}"
        )

    def footer(self, known: bytes | None) -> Footer:
        span = (self.size - int(self._data_set.inventory.footer_sizes[self._file]), self.size)
        kept = known or self.cached(span)
        data = kept or self.read(span)
        footer = Footer(data, verify(self._data_set, self._file, data), self.version, self)
        if not kept:
            self.keep(span, data)
        return footer

    def read(self, span: Range) -> bytes:
        """Bytes that can be trusted only after a later `confirm`."""
        return self._store.read_from(self._handle, self._path, span[0], span[1] - span[0])

    def confirm(self) -> None:
        """Ranged reads go by name, so an object that was replaced would answer them without complaint."""
        now = self._store.open(self._path)
        check_size(self._data_set, self._file, now.size)
        if now.version != self.version:
            raise changed(self._data_set, self._file, "it was written again")

    def cached(self, span: Range) -> bytes | None:
        return self._cache.get(f"{self._key} {span}") if self._cache else None

    def keep(self, span: Range, data: bytes | memoryview) -> None:
        if self._cache:
            self._cache.put(f"{self._key} {span}", data)

    def within(self, chunks: Sequence[Range]) -> list[Range]:
        """Leave what a damaged footer places outside the file to the decoder, which reports it."""
        return [(start, min(stop, self.size)) for start, stop in chunks if 0 <= start < min(stop, self.size)]
