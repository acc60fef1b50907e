"""Files behind a network: every call has a time limit and is retried."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from gpu_loader.errors import FileError
from gpu_loader.storage.backends import Backend, Handle
from gpu_loader.storage.options import StoreOptions
from gpu_loader.storage.ranges import LONGEST_READ, cut
from gpu_loader.storage.retry import retrying
from gpu_loader.storage.store import Entry, R, T
from gpu_loader.storage.threads import map_in_threads

__all__ = ["RemoteStore"]

# A listing of many pages, or an upload, is one call to the library.
_LONG_CALL = 20


@dataclass(frozen=True, repr=False)
class RemoteStore:
    """The `Store` for pyarrow and fsspec file systems."""

    backend: Backend
    options: StoreOptions
    secrets: tuple[str, ...]
    # The backend's path `base + tail` is the user's `prefix + tail`.
    base: str = ""
    prefix: str = ""
    query: str = ""

    def show(self, path: str) -> str:
        return (self.prefix + (path + "/").removeprefix(self.base)).removesuffix("/")

    def address(self, path: str) -> str:
        return self.show(path) + self.query

    def stat(self, path: str) -> Entry | None:
        return self._call(path, lambda: self.backend.stat(path))

    def children(self, path: str) -> list[Entry]:
        return self._call(path, lambda: self.backend.listing(path, False), _LONG_CALL)

    def walk(self, path: str, enter: Callable[[str], bool]) -> Iterator[Entry]:
        # One flat listing takes far fewer requests than one for each directory.
        for entry in self._call(path, lambda: self.backend.listing(path, True), _LONG_CALL):
            *folders, _ = entry.path[len(path) :].lstrip("/").split("/")
            closed = next((at for at, name in enumerate(folders) if not enter(name)), None)
            if closed is None:
                yield entry
            else:  # Some stores list no directories, and the caller should still learn of this one.
                yield Entry(entry.path.rsplit("/", len(folders) - closed)[0], True)

    def open(self, path: str) -> Handle:
        return self._call(path, lambda: self.backend.open(path))

    def read(self, path: str, start: int, length: int) -> bytes:
        return self.read_from(self.open(path), path, start, length)

    def read_from(self, handle: Handle, path: str, start: int, length: int) -> bytes:
        """Exactly these bytes of a file that is open already."""
        parts = cut((start, start + length), LONGEST_READ)
        return b"".join(self._read_part(handle, path, first, stop - first) for first, stop in parts)

    def write(self, path: str, data: bytes) -> None:
        self._call(path, lambda: self.backend.write(path, data), _LONG_CALL)

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return map_in_threads(work, items, self.options.connections)

    def _read_part(self, handle: Handle, path: str, start: int, length: int) -> bytes:
        def read() -> bytes:
            data = handle.read(start, length) if start + length <= handle.size else b""
            if len(data) == length:
                return data
            if self.backend.open(path).size < start + length:
                raise FileError(
                    f"{self.show(path)} has changed since it was scanned: it is shorter now; scan again"
                )
            raise OSError(f"asked for {length:,} bytes and got {len(data):,}")

        return self._call(path, read)

    def _call(self, path: str, work: Callable[[], R], patience: int = 1) -> R:
        return retrying(
            work, self.show(path), self.options.timeout * patience, self.options.retries, self.secrets
        )
