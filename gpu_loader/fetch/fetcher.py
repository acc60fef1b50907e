"""How column chunks are asked for, whatever the store."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

import pyarrow as pa

from gpu_loader.parquet.metadata import Footer


class Located(NamedTuple):
    """Where a kernel finds the chunks. A remote file that is streamed has neither a path nor a buffer."""

    footer: Footer
    local_path: str | None
    buffer: pa.Buffer | None
    """As long as a remote file, with slack after it. Only the footer and the requested chunks are set."""


class Opened(NamedTuple):
    """A file that pyarrow can read. Valid inside its `with` block only."""

    footer: Footer
    source: pa.NativeFile


class ChunkRequest(Protocol):
    """Some column chunks of one file. Fetched bytes live as long as this does.

    Its methods may be called many times, and from several threads at once.
    """

    @property
    def nbytes(self) -> int:
        """The stored size of the chunks, known after the first `locate` or `open`."""

    def locate(self) -> Located:
        """Wait for the bytes. What is read from them can be trusted only after `confirm`."""

    def confirm(self) -> None:
        """Raise if the file has changed."""

    def open(self) -> AbstractContextManager[Opened]:
        """Wait for the bytes, and confirm them on leaving."""


class Fetcher(Protocol):
    """Makes the requests of one kind of store."""

    def request(
        self, file: int, groups: Sequence[int], columns: Sequence[int], stream: bool
    ) -> ChunkRequest: ...

    def footer(self, file: int) -> Footer: ...

    def close(self) -> None: ...
