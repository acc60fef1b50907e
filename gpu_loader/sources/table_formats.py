"""Refuse to list a Delta, Iceberg or Hudi table's directory: it keeps the files of deleted rows."""

import contextlib
import posixpath

from gpu_loader.errors import FileError
from gpu_loader.storage.store import PathInfo, Store

DELTA_LOG = "_delta_log"
ICEBERG_ENDINGS = (".metadata.json", ".metadata.json.gz")

_FIXES = {
    "a Delta": "pass that directory alone, and choose its partitions with filters=",
    "an Iceberg": "pass the pyiceberg table, or its current metadata/*.metadata.json file",
    "a Hudi": "compact it, and pass the list of the base files of its latest file slices",
}
_MARKERS = {DELTA_LOG: "a Delta", ".hoodie": "a Hudi"}


def refuse_table_marker(store: Store, entry: PathInfo) -> None:
    """Raise if this entry of a listing gives a table away."""
    folder, _, name = entry.path.rpartition("/")
    if name in _MARKERS:
        raise _refusal(_MARKERS[name], store.show(folder))
    if name.endswith(ICEBERG_ENDINGS) and folder.endswith("/metadata"):
        raise _refusal("an Iceberg", store.show(posixpath.dirname(folder)))


def refuse_enclosing_table(store: Store, folder: str) -> None:
    """Raise if `folder` is a table, one of its partitions, or Iceberg's `data` directory."""
    while "=" in posixpath.basename(folder):
        folder = posixpath.dirname(folder)
    places = [posixpath.join(folder, name) for name in (*_MARKERS, "metadata")]
    if posixpath.basename(folder) == "data":
        places.append(posixpath.join(posixpath.dirname(folder), "metadata"))

    def look(path: str) -> list[PathInfo]:
        with contextlib.suppress(FileError):  # A key may open the data and nothing around it.
            if (entry := store.stat(path)) and entry.is_dir:
                return store.children(path) if path.endswith("metadata") else [entry]
        return []

    for entries in store.map(look, places):
        for entry in entries:
            refuse_table_marker(store, entry)


def _refusal(kind: str, path: str) -> FileError:
    return FileError(
        f"{path} is {kind} table, whose directory also holds files that were deleted or replaced; "
        + _FIXES[kind]
    )
