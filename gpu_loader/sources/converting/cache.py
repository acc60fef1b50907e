"""The folder of converted files, shared by the processes of a node.

An entry is written under a lock as a draft, and then renamed. A process names the entries that it uses in a
lease, which keeps them from being removed. The system frees the locks and leases of a process that dies.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import socket
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

from gpu_loader.errors import FileError
from gpu_loader.storage.local import absolute
from gpu_loader.threads import ThreadPool
from gpu_loader.world.rank_group import RankGroup

_HOME = "~/.cache"

Make = Callable[[Path], None]
"""Writes an entry's draft."""


def default_folder(cache_dir: str | os.PathLike[str] | None) -> Path:
    home = cache_dir or os.environ.get("XDG_CACHE_HOME") or _HOME
    return Path(absolute(os.fspath(home)), "gpu_loader", "converted")


def entry_name(suffix: str, *facts: Any) -> str:
    """A name that stands for all that an entry's bytes depend on."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:40] + suffix


class Cache:
    """One data set's use of the folder. Its entries stay for as long as this object lives.

    With `ranks`, all of them see the folder, and each entry is made by one.
    A process makes up to `threads` entries at a time.
    """

    def __init__(self, folder: Path, ranks: RankGroup | None = None, threads: int = 1) -> None:
        self.folder, self.has_grown, self._ranks = folder, False, ranks or RankGroup()
        self._threads = threads
        self._leased: set[str] = set()
        with self._writing():
            folder.mkdir(parents=True, exist_ok=True)
            with self._locked("folder"):
                self._lease = (folder / f"{uuid.uuid4().hex}.lease").open("w")
                fcntl.flock(self._lease, fcntl.LOCK_EX)
        weakref.finalize(self, _end_lease, self._lease, os.getpid())

    def get(self, name: str, make: Make) -> Path:
        """One entry, made here if no other process has made it."""
        self._add_to_lease([name])
        self._make(name, make, wait=True)
        return self.folder / name

    def find_all(self, names: Sequence[str]) -> list[Path] | None:
        """These entries, if every one has been made already."""
        self._add_to_lease(names)
        return [self.folder / name for name in names] if all(map(self._touch, names)) else None

    def get_all(self, entries: Sequence[tuple[str, Make]]) -> list[Path]:
        """Many entries. Processes that ask at the same time each take those that no other is making."""

        def make_share() -> bytes:
            self._add_to_lease([name for name, _ in entries])
            share = entries[self._ranks.rank :: self._ranks.size]
            missing = [entry for entry in share if not self._touch(entry[0])]
            with contextlib.closing(
                ThreadPool(min(self._threads, len(missing)), "gpu_loader-convert", standing=True)
            ) as pool:
                for task in [pool.submit(partial(self._make, *entry, wait=False)) for entry in missing]:
                    task.result()
            for name, make in missing:
                self._make(name, make, wait=True)
            return b""

        self._ranks.gather(make_share)
        return [self.folder / name for name, _ in entries]

    def keep_only(self, paths: Sequence[Path], limit: int) -> int:
        """Give up the other entries, and remove the oldest that no one uses. Returns the bytes left."""
        with self._writing(), self._locked("folder"):
            self._leased = {path.name for path in paths}
            self._lease.seek(0)
            self._lease.truncate()
            print(*self._leased, sep="\n", file=self._lease, flush=True)
            return self._shrink(limit)

    def _add_to_lease(self, names: Sequence[str]) -> None:
        if new := set(names) - self._leased:
            with self._writing(), self._locked("folder"):
                print(*new, sep="\n", file=self._lease, flush=True)
            self._leased |= new

    def _touch(self, name: str) -> bool:
        """Mark an entry as just used, if it exists."""
        with self._writing(), contextlib.suppress(FileNotFoundError):
            os.utime(self.folder / name)
            return True
        return False

    def _make(self, name: str, make: Make, wait: bool) -> None:
        if self._touch(name):
            return
        # Some network file systems lock only within a host, so each host has a draft of its own.
        path, draft = self.folder / name, self.folder / f"{name}.{socket.gethostname()}.draft"
        with self._writing(), self._locked(name, wait) as taken:
            if taken and not path.exists():
                self.has_grown = True
                try:
                    make(draft)
                    with draft.open("rb") as file:
                        os.fsync(file.fileno())
                    draft.replace(path)
                finally:
                    draft.unlink(missing_ok=True)

    def _shrink(self, limit: int) -> int:
        used = {name for lease in self.folder.glob("*.lease") for name in _live_names(lease)}
        total, idle = 0, []
        for path in self.folder.iterdir():
            name = ".".join(path.name.split(".")[:2])
            if name == "folder.lock" or path.suffix == ".lease":
                continue
            with contextlib.suppress(FileNotFoundError):  # Another process has finished a draft.
                found = path.stat()
                if name not in used and path.suffix in (".draft", ".lock", ".download"):
                    path.unlink()
                    continue
                total += found.st_size
                if name not in used:
                    idle.append((found.st_mtime_ns, found.st_size, path))
        # The small entries that say what is in a file go last, since without them it is read again.
        for _, size, path in sorted(idle, key=lambda entry: (entry[2].suffix == ".json", entry[0])):
            if total > limit:
                path.unlink()
                total -= size
        return total

    @contextlib.contextmanager
    def _locked(self, name: str, wait: bool = True) -> Iterator[bool]:
        with (self.folder / f"{name}.lock").open("w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                yield False
                return
            try:
                yield True
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # A child that was forked meanwhile holds the file too.

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FileError(
                f"cannot write converted files to {self.folder}: {error.strerror or error}; make room, or "
                "choose another place (for the cache, with XDG_CACHE_HOME or cache_dir=)"
            ) from None


def _live_names(lease: Path) -> list[str]:
    """What a lease holds. One whose process has died is removed."""
    with contextlib.suppress(FileNotFoundError), lease.open("r+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read().split()
        lease.unlink()
    return []


def _end_lease(lease: IO[str], owner: int) -> None:
    lease.close()
    if os.getpid() == owner:
        with contextlib.suppress(OSError):
            _live_names(Path(lease.name))  # It stays if a forked child still holds it.
