"""What a Delta table and an Iceberg table have in common."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec

from gpu_loader.errors import ArgumentError, FileError, LoaderError
from gpu_loader.sources.lakes.snapshot import LiveFiles
from gpu_loader.storage.local import LocalStore, absolute
from gpu_loader.storage.store import Store
from gpu_loader.storage.uri import is_uri, redact


@dataclass(frozen=True, repr=False)
class Lake(ABC):
    """A table whose log has not been read yet, so that only one rank need read it."""

    store: Store
    root: str

    @abstractmethod
    def read(self) -> LiveFiles: ...


def is_local(location: str) -> bool:
    return location.startswith("file:") or not is_uri(location)


def local_path(location: str) -> str:
    return absolute(location.removeprefix("file:").removeprefix("//localhost"))


def path_of(location: str, store: Store, known: str) -> str:
    """The store's path for a place that a log names. `known` is any path in the store."""
    if is_local(location) != isinstance(store, LocalStore):
        raise FileError(
            f"the table at {store.show(known)} refers to {redact(location, ())}, in another kind of store; "
            "open the table where its files are"
        )
    if isinstance(store, LocalStore):
        return local_path(location)
    # Without their schemes, since Spark writes s3a:// for s3://.
    there, here = ("/" + text.split("://", 1)[-1] for text in (location, store.show(known)))
    return posixpath.normpath(posixpath.join(known, posixpath.relpath(there, here)))


def require(package: str, extra: str, shown: str) -> None:
    if find_spec(package) is None:
        raise ArgumentError(
            f"reading the table {shown} needs {package}, which is not installed; run "
            f"`pip install {package}`, or `pip install '.[{extra}]'` in gpu-loader's source folder"
        )


@contextmanager
def log_blamed(library: str, store: Store, path: str, secrets: tuple[str, ...] = ()) -> Iterator[None]:
    """The libraries raise errors of every class, from JSON's to Rust's."""
    try:
        yield
    except (LoaderError, MemoryError):
        raise
    except Exception as error:
        reason = redact(" ".join(str(error).split())[:500], (*secrets, *getattr(store, "secrets", ())))
        raise FileError(
            f"{library} cannot read the table {store.show(path)} ({reason or type(error).__name__}); check "
            f"that the table is whole, or upgrade {library} if it uses a newer feature"
        ) from None
