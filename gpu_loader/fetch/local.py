"""Requests for local files, which the system reads ahead and caches by itself."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from gpu_loader.errors import FileError
from gpu_loader.fetch.files import ScannedFiles
from gpu_loader.fetch.footers import Footer, FooterCache
from gpu_loader.parquet.footer import chunk_ranges
from gpu_loader.parquet.opening import Opened
from gpu_loader.storage.local import unreadable


class LocalFetcher:
    """Opens files without a memory map, which would turn a truncated file into SIGBUS."""

    def __init__(self, files: ScannedFiles) -> None:
        self._files = files
        self._footers: FooterCache[Footer] = FooterCache()
        self._closed = False

    def request(
        self, file: int, groups: Sequence[int], columns: Sequence[int], stream: bool
    ) -> "LocalRequest":
        return LocalRequest(self, file, groups, columns)

    def metadata(self, file: int) -> Any:
        with self.open(file) as opened:
            return opened.metadata

    def close(self) -> None:
        self._closed = True
        self._footers.clear()

    @contextmanager
    def open(self, file: int) -> Iterator[Opened]:
        path = self._files.path(file)
        if self._closed:
            raise FileError(f"cannot read {path}: the loader was closed")
        try:
            source = pa.OSFile(os.fsencode(path))
        except OSError as error:
            raise unreadable(path, error) from None
        with source:
            descriptor = source.fileno()
            version = self._version(file, descriptor)
            footer = self._footers.get(file, lambda: self._load(file, source, version))
            self._check_time(file, footer.version, version)
            try:
                yield Opened(path, footer.metadata, source, path, None)
            except Exception:
                self._check_time(file, version, self._version(file, descriptor))  # The better explanation.
                raise
            self._check_time(file, version, self._version(file, descriptor))

    def _version(self, file: int, descriptor: int) -> int:
        found = os.fstat(descriptor)
        self._files.check_size(file, found.st_size)
        return found.st_mtime_ns

    def _check_time(self, file: int, before: object, now: int) -> None:
        if before != now:
            raise self._files.changed(file, "it was written again")

    def _load(self, file: int, source: pa.NativeFile, version: int) -> Footer:
        scanned, length = self._files, int(self._files.footer_sizes[file])
        try:
            data = source.read_at(length, int(scanned.sizes[file]) - length)
        except OSError as error:
            raise unreadable(self._files.path(file), error) from None
        metadata = self._files.verify(file, data)
        if scanned.modified is not None:  # Other rows can have the very same footer.
            self._check_time(file, int(scanned.modified[file]), version)
        return Footer(data, metadata, version)


class LocalRequest:
    """The `ChunkRequest` for a local file. It holds a descriptor only while it is open."""

    def __init__(
        self, fetcher: LocalFetcher, file: int, groups: Sequence[int], columns: Sequence[int]
    ) -> None:
        self._fetcher, self._file, self._groups, self._columns = fetcher, file, groups, columns
        self._nbytes: int | None = None

    @property
    def nbytes(self) -> int:
        return self._nbytes or 0

    @contextmanager
    def open(self) -> Iterator[Opened]:
        with self._fetcher.open(self._file) as opened:
            if self._nbytes is None:
                self._nbytes = self._measure(opened.metadata)
            yield opened

    def _measure(self, metadata: Any) -> int:
        return sum(stop - start for start, stop in chunk_ranges(metadata, self._groups, self._columns))
