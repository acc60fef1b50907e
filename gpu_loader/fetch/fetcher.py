"""What an engine holds between asking for column chunks and decoding them."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

__all__ = ["Opened", "Reader", "Request", "chunk_ranges", "chunk_start"]

# parquet-mr before 1.2.9 left a page header out of a chunk's size, so readers take a little more.
_SHORT_SIZES = re.compile(r"parquet-mr(?! version)|parquet-mr version (0\.|1\.[012]\.)")


class Opened(NamedTuple):
    """A file that is ready to decode. Valid inside its `with` block only."""

    path: str
    metadata: Any  # A `pq.FileMetaData`.
    source: pa.NativeFile
    local_path: str | None
    buffer: (
        pa.Buffer | None
    )  # As long as a remote file, but only the footer and the requested chunks are set.


class Request(Protocol):
    """Some column chunks of one file. Fetched bytes live as long as this does."""

    @property
    def nbytes(self) -> int:
        """The stored size of the chunks, known after the first `open`."""

    def open(self) -> AbstractContextManager[Opened]:
        """Wait for the bytes. May be called many times, and from several threads at once."""


class Reader(Protocol):
    """Makes the requests of one kind of store."""

    def request(self, file: int, groups: Sequence[int], columns: Sequence[int], stream: bool) -> Request: ...

    def metadata(self, file: int) -> Any: ...

    def close(self) -> None: ...


def chunk_ranges(metadata: Any, groups: Sequence[int], columns: Sequence[int]) -> list[tuple[int, int]]:
    """The start and stop of the bytes that a Parquet reader takes for each chunk."""
    padding = 100 if _SHORT_SIZES.match(metadata.created_by or "") else 0
    ranges = []
    for index in groups:
        group = metadata.row_group(index)
        for column in columns:
            chunk = group.column(column)
            start = chunk_start(chunk)
            ranges.append((start, start + chunk.total_compressed_size + padding))
    return ranges


def chunk_start(chunk: Any) -> int:
    """The offset of a column chunk's first page. Some writers give 0 for a dictionary that is not there."""
    start: int = chunk.data_page_offset
    dictionary = chunk.dictionary_page_offset
    return int(dictionary) if dictionary and 0 < dictionary < start else start
