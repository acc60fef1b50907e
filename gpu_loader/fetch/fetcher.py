"""How column chunks are asked for, whatever the store."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from gpu_loader.parquet.opening import Opened


class ChunkRequest(Protocol):
    """Some column chunks of one file. Fetched bytes live as long as this does."""

    @property
    def nbytes(self) -> int:
        """The stored size of the chunks, known after the first `open`."""

    def open(self) -> AbstractContextManager[Opened]:
        """Wait for the bytes. May be called many times, and from several threads at once."""


class Fetcher(Protocol):
    """Makes the requests of one kind of store."""

    def request(
        self, file: int, groups: Sequence[int], columns: Sequence[int], stream: bool
    ) -> ChunkRequest: ...

    def metadata(self, file: int) -> Any: ...

    def close(self) -> None: ...
