"""A bounded cache of remote bytes on a local disk, shared by the ranks of a node.

fsspec's caches have no bound. diskcache unpickles what it finds, and loses count of a killed writer's file.
"""

import contextlib
import hashlib
import os
import warnings
import zlib

from gpu_loader.errors import FileError, LoaderWarning
from gpu_loader.storage.local import absolute

_FOLDER = "gpu_loader-cache-1"
_SUFFIX = ".bytes"
_BLOCK = 4096
_LOCK_SECONDS = 2.0


class DiskCache:
    """Readers take no lock. Writers take turns, under a lock that the system frees if they die."""

    def __init__(self, folder: str | os.PathLike[str], limit: int) -> None:
        self._folder, self._limit = os.path.join(absolute(os.fspath(folder)), _FOLDER), limit
        self._writable = True
        try:
            os.makedirs(self._folder, exist_ok=True)
        except OSError as error:
            raise FileError(f"cannot make a cache in {folder}: {error.strerror}; change cache_dir=") from None

    def get(self, key: str) -> bytes | None:
        path = self._path(key)
        try:
            with open(path, "rb", buffering=0) as file:
                checksum, data = file.read(4), file.readall()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return (
            data if checksum == _checksum(data) else None
        )  # A power cut can leave a renamed file unwritten.

    def put(self, key: str, data: bytes | memoryview) -> None:
        """Keep the bytes if that is easy. The cache is never a reason to stop training."""
        cost, checksum = _cost(len(data) + 4), _checksum(data)
        if cost > self._limit or not self._writable:
            return
        from filelock import FileLock, Timeout  # Slow to import.

        try:
            os.stat(self._folder)  # The lock would make a folder again that someone has removed.
            with (
                contextlib.suppress(Timeout),
                FileLock(os.path.join(self._folder, "ledger")).acquire(_LOCK_SECONDS, 0.002),
            ):
                self._reserve(cost)
                draft = os.path.join(self._folder, "draft")  # The next writer reuses a killed one's.
                with open(draft, "wb") as file:
                    file.writelines([checksum, data])
                os.replace(draft, self._path(key))
        except OSError as error:
            self._writable = False
            message = f"cannot write to the cache in {self._folder} ({error.strerror}); going on without"
            warnings.warn(message, LoaderWarning, stacklevel=2)

    def _path(self, key: str) -> str:
        return os.path.join(self._folder, hashlib.sha256(os.fsencode(key)).hexdigest()[:40] + _SUFFIX)

    def _reserve(self, cost: int) -> None:
        """Count the bytes before writing them, so that a kill can only make the count too high."""
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.join(self._folder, "draft"))
        with open(
            os.open(os.path.join(self._folder, "used"), os.O_RDWR | os.O_CREAT, 0o666), "r+b"
        ) as ledger:
            stored = ledger.read(8)
            used = int.from_bytes(stored, "little")
            if len(stored) < 8 or used + cost > self._limit:
                used = self._shrink(min(self._limit - cost, self._limit * 9 // 10))
            ledger.seek(0)
            ledger.write((used + cost).to_bytes(8, "little"))

    def _shrink(self, target: int) -> int:
        """Remove the entries that were used longest ago, and return the true size of the rest."""
        with os.scandir(self._folder) as listing:
            entries = [(entry.stat(), entry.path) for entry in listing if entry.name.endswith(_SUFFIX)]
        used = sum(_cost(found.st_size) for found, _ in entries)
        for found, path in sorted(entries, key=lambda entry: entry[0].st_mtime_ns):
            if used <= target:
                break
            os.unlink(path)
            used -= _cost(found.st_size)
        return used


def _cost(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _checksum(data: bytes | memoryview) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")
