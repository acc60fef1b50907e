"""Match `*`, `?`, `[...]` and `**` on any store, listing as little as possible."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from gpu_loader.sources.names import is_visible
from gpu_loader.storage.store import PathInfo, Store

_MAGIC = re.compile(r"[*?\[]")


def is_pattern(path: str) -> bool:
    return _MAGIC.search(path) is not None


def split_pattern(store: Store, path: str) -> tuple[str, list[str]]:
    """The directory that a pattern starts from, and the rest. A real `runs[1]` is not a pattern."""
    parts = path.split("/")
    for at, part in enumerate(parts):
        if is_pattern(part) and ("*" in part or store.stat("/".join(parts[: at + 1])) is None):
            return "/".join(parts[:at]) or ("/" if at else ""), parts[at:]
    return path, []


def expand(store: Store, folder: str, parts: Sequence[str]) -> Iterator[PathInfo]:
    """The files and directories below `folder` that match. No match lies inside another."""
    start = store.stat(folder)
    level = [start] if start else []
    for at, part in enumerate(parts):
        folders = [entry.path for entry in level if entry.is_dir]
        if part == "**":
            for path in folders:
                yield from _at_any_depth(store, path, parts[at:])
            return
        listings = store.map(store.children, folders)
        level = [entry for listing in listings for entry in listing if _fits(entry, part)]
    yield from level


def _fits(entry: PathInfo, part: str) -> bool:
    name = posixpath.basename(entry.path)
    if entry.is_dir and not is_visible(name) and not part.startswith((".", "_")):
        return False
    return name == part or fnmatchcase(name, part)


def _at_any_depth(store: Store, folder: str, parts: Sequence[str]) -> Iterator[PathInfo]:
    for entry in store.walk(folder, is_visible):
        if not entry.is_dir and _starts_with(entry.path[len(folder) :].lstrip("/").split("/"), parts):
            yield entry


def _starts_with(names: Sequence[str], parts: Sequence[str]) -> bool:
    """Whether the pattern matches this path, or a directory on the way to it."""
    reached = {0}
    for part in parts:
        if part == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            ahead = (at for at in reached if at < len(names))
            reached = {at + 1 for at in ahead if names[at] == part or fnmatchcase(names[at], part)}
        if not reached:
            return False
    return True
