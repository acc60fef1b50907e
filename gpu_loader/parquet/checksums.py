"""Verify page checksums on the host, because cuDF ignores them and would decode a damaged page."""

import zlib
from collections.abc import Iterator, Sequence

from gpu_loader.catalog import Opened
from gpu_loader.fetch.fetcher import chunk_start

# Field numbers of a page header, and the type codes of Thrift's compact protocol.
_STORED_SIZE, _CHECKSUM = 3, 4
_TRUE, _FALSE, _I32, _I64, _BINARY, _STRUCT = 1, 2, 5, 6, 8, 12
# Enough for the three numbers that come before the checksum, and the checksum.
_PEEK_BYTES = 32


def find_damage(opened: Opened, groups: Sequence[int], columns: Sequence[int]) -> str | None:
    """What is wrong with these chunks. A writer gives every page a checksum or none, so one page tells."""
    metadata = opened.metadata
    for number, (group, column) in enumerate((g, c) for g in groups for c in columns):
        chunk = metadata.row_group(group).column(column)
        start = chunk_start(chunk)
        try:
            if not number and not _has_checksum(opened.source.read_at(_PEEK_BYTES, start)):
                return None
            if not all(_intact_pages(opened, start, start + chunk.total_compressed_size)):
                return f"a page of {chunk.path_in_schema!r} fails its checksum"
        except (IndexError, KeyError, ValueError, RecursionError):
            return f"a page header of {chunk.path_in_schema!r} cannot be read"
    return None


def _has_checksum(start_of_page: bytes) -> bool:
    header = _Thrift(start_of_page)
    for field, kind in header.fields():
        if field >= _CHECKSUM:
            return field == _CHECKSUM
        header.value(kind)
    return False


def _intact_pages(opened: Opened, at: int, stop: int) -> Iterator[bool]:
    # Page by page, since the chunk of a huge row group may not fit in memory.
    while at < stop:
        fields, header_size = _header(opened, at, stop)
        size = fields[_STORED_SIZE]
        if not 0 <= size <= stop - at:
            raise ValueError("the page is larger than its chunk")
        if _CHECKSUM in fields:
            yield zlib.crc32(opened.source.read_at(size, at + header_size)) == fields[_CHECKSUM] % 2**32
        at += header_size + size


def _header(opened: Opened, at: int, stop: int) -> tuple[dict[int, int], int]:
    size = 256
    while True:
        header = _Thrift(opened.source.read_at(min(size, stop - at), at))
        try:
            return {field: header.value(kind) for field, kind in header.fields()}, header.at
        except IndexError:  # Statistics can make a header long.
            if size >= stop - at:
                raise
            size *= 16


class _Thrift:
    """As much of the compact protocol as a page header uses."""

    def __init__(self, data: bytes) -> None:
        self._data, self.at = data, 0

    def fields(self) -> Iterator[tuple[int, int]]:
        """The number and type of each field of a struct. The caller must read each one's value."""
        field = 0
        while tag := self._byte():
            field = field + (tag >> 4) if tag >> 4 else self.value(_I32)
            yield field, tag & 15

    def value(self, kind: int) -> int:
        """An integer's value. Anything else is skipped."""
        if kind in (_I32, _I64):
            zigzag = self._varint()
            return (zigzag >> 1) ^ -(zigzag & 1)
        if kind == _BINARY:
            size = self._varint()
            self.at += size
        elif kind == _STRUCT:
            for _, inner in self.fields():
                self.value(inner)
        elif kind not in (_TRUE, _FALSE):
            raise ValueError(f"unexpected Thrift type {kind}")
        return 0

    def _varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            byte = self._byte()
            number |= (byte & 127) << shift
            if byte < 128:
                return number
        raise ValueError("endless number")

    def _byte(self) -> int:
        self.at += 1
        return self._data[self.at - 1]
