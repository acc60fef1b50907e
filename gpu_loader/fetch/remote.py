"""Requests for remote files, fetched ahead in the order in which they were made."""

import itertools
import mmap
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_loader.errors import FileError
from gpu_loader.fetch.fetcher import ChunkRequest
from gpu_loader.fetch.files import ScannedFiles
from gpu_loader.fetch.footers import FooterCache
from gpu_loader.fetch.remote_file import RemoteFile, RemoteFooter
from gpu_loader.fetch.remote_stream import ChunkStream
from gpu_loader.parquet.footer import chunk_ranges
from gpu_loader.parquet.opening import Opened
from gpu_loader.storage.cache import DiskCache
from gpu_loader.storage.ranges import LONGEST_READ, Range, cut, merge
from gpu_loader.storage.remote import RemoteStore
from gpu_loader.storage.store import R
from gpu_loader.storage.timeouts import network_threads, wait_for
from gpu_loader.threads import Task

_URGENT = 0
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


class RemoteFetcher:
    """Owns the threads and the footers of one pass."""

    def __init__(self, files: ScannedFiles, store: RemoteStore, known_footers: dict[int, bytes]) -> None:
        self.files, self._store, self._known_footers = files, store, known_footers
        options = store.options
        self.pool = network_threads(options.connections)
        self._cache = None if options.cache_dir is None else DiskCache(options.cache_dir, options.cache_bytes)
        self._footers: FooterCache[RemoteFooter] = FooterCache()
        self._turns = itertools.count(_URGENT + 1)

    def request(self, file: int, groups: Sequence[int], columns: Sequence[int], stream: bool) -> ChunkRequest:
        if stream:
            return _StreamedRequest(self, file, groups, columns)
        return _FetchedRequest(self, file, groups, columns, next(self._turns))

    def metadata(self, file: int) -> Any:
        return self.footer(file).metadata

    def close(self) -> None:
        self.pool.close()
        self._footers.clear()

    def footer(self, file: int) -> RemoteFooter:
        def load() -> RemoteFooter:
            return RemoteFile(self.files, self._store, file, self._cache).footer(
                self._known_footers.get(file)
            )

        return self._footers.get(file, load)

    def urgently(self, work: Callable[[], R]) -> Task[R]:
        return self.pool.submit(work, priority=_URGENT)

    def wait(self, file: int, task: Task[R]) -> R:
        try:
            wait_for(task.done, self.pool.closed)
            return task.result()
        except CancelledError:
            raise FileError(f"cannot read {self.files.show(file)}: the loader was closed") from None


class _FetchedRequest:
    """Puts each chunk at its own offset in a sparse buffer, which a Parquet reader takes for the file."""

    def __init__(
        self, fetcher: RemoteFetcher, file: int, groups: Sequence[int], columns: Sequence[int], turn: int
    ) -> None:
        self._fetcher, self._file, self._groups, self._columns, self._turn = (
            fetcher,
            file,
            groups,
            columns,
            turn,
        )
        self._ready: Task[None] = Task()
        self._lock = threading.Lock()
        self.nbytes = 0
        self._submit(_FetchedRequest._plan)

    @contextmanager
    def open(self) -> Iterator[Opened]:
        self._fetcher.wait(self._file, self._ready)
        buffer = pa.py_buffer(self._bytes)
        yield Opened(
            self._fetcher.files.show(self._file), self._metadata, pa.BufferReader(buffer), None, buffer
        )

    def _submit(self, step: Callable[..., None], *arguments: Any) -> None:
        # The queue holds the request weakly, so one that is dropped is freed and never fetched.
        self._fetcher.pool.submit(
            partial(_FetchedRequest._run, weakref.ref(self), step, arguments), priority=self._turn
        )

    @staticmethod
    def _run(reference: "weakref.ref[_FetchedRequest]", step: Callable[..., None], arguments: Any) -> None:
        request = reference()
        if request is None or request._ready.done.is_set():
            return
        try:
            step(request, *arguments)
        except Exception as error:
            with request._lock:
                if not request._ready.done.is_set():  # The traceback would tie the bytes into a cycle.
                    request._ready.error = _bare(error)
                    request._ready.done.set()

    def _plan(self) -> None:
        footer = self._fetcher.footer(self._file)
        self._remote = footer.remote
        self._metadata, size = footer.metadata, self._remote.size
        self._bytes = np.frombuffer(_sparse_memory(size), np.uint8)
        self._store(size - len(footer.data), footer.data)
        self._store(0, b"PAR1")
        chunks = self._remote.within(chunk_ranges(footer.metadata, self._groups, self._columns))
        self.nbytes = sum(stop - start for start, stop in chunks)
        # The cache goes by chunk, since the next epoch merges other row groups into one request.
        self._missing: list[Range] = []
        for span in (part for chunk in chunks for part in cut(chunk, LONGEST_READ)):
            if data := self._remote.cached(span):
                self._store(span[0], data)
            else:
                self._missing.append(span)
        reads = merge(self._missing)
        self._reads_left = len(reads)
        for span in reads:
            self._submit(_FetchedRequest._fetch, span)
        if not reads:
            self._ready.done.set()

    def _fetch(self, span: Range) -> None:
        self._store(span[0], self._remote.read(span))
        with self._lock:
            self._reads_left -= 1
            if self._reads_left:
                return
        self._remote.confirm()
        for start, stop in self._missing:
            self._remote.keep((start, stop), self._bytes[start:stop].data)
        self._ready.done.set()

    def _store(self, start: int, data: bytes) -> None:
        self._bytes[start : start + len(data)] = np.frombuffer(
            data, np.uint8
        )  # numpy copies without the GIL.


class _StreamedRequest:
    """Fetches the footer ahead, and the chunks only as they are read."""

    def __init__(
        self, fetcher: RemoteFetcher, file: int, groups: Sequence[int], columns: Sequence[int]
    ) -> None:
        self._fetcher, self._file, self._groups, self._columns = fetcher, file, groups, columns
        self._footer = fetcher.urgently(partial(fetcher.footer, file))
        self.nbytes = 0

    @contextmanager
    def open(self) -> Iterator[Opened]:
        fetcher, file = self._fetcher, self._file
        footer = fetcher.wait(file, self._footer)
        chunks = footer.remote.within(chunk_ranges(footer.metadata, self._groups, self._columns))
        self.nbytes = sum(stop - start for start, stop in chunks)
        stream = ChunkStream(footer.remote, chunks, fetcher.urgently, partial(fetcher.wait, file))
        try:
            yield Opened(fetcher.files.show(file), footer.metadata, pa.PythonFile(stream, "r"), None, None)
        except Exception:
            if stream.error:  # The decoder may have wrapped it in one of its own.
                raise stream.error from None
            raise


def _bare(error: Exception) -> Exception:
    error.__context__ = None
    return error.with_traceback(None)


def _sparse_memory(size: int) -> mmap.mmap:
    """Address space that takes memory only where it is written."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    if hasattr(mmap, "MADV_NOHUGEPAGE"):  # A huge page for each small chunk would multiply the memory.
        with suppress(OSError):
            memory.madvise(mmap.MADV_NOHUGEPAGE)
    return memory
