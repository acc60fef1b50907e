"""Verify page checksums on the host, for a decoder that ignores them."""

import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from gpu_loader.native.arrays import Ints
from gpu_loader.parquet.footer import chunk_start
from gpu_loader.parquet.opening import Opened
from gpu_loader.parquet.pages import ABSENT, CHECKSUM, FIELDS, STORED_SIZE, read_header


def find_damage(opened: Opened, groups: Sequence[int], columns: Sequence[int]) -> str | None:
    """What is wrong with these chunks. A writer gives every page a checksum or none, so one page tells."""
    for group, column in ((group, column) for group in groups for column in columns):
        chunk = opened.metadata.row_group(group).column(column)
        start = chunk_start(chunk)
        try:
            for number, (page, at) in enumerate(_pages(opened, start, start + chunk.total_compressed_size)):
                if page[CHECKSUM] == ABSENT and (number, group, column) == (0, groups[0], columns[0]):
                    return None
                body = opened.source.read_at(page[STORED_SIZE], at)
                if page[CHECKSUM] != ABSENT and zlib.crc32(body) != page[CHECKSUM] % 2**32:
                    return f"a page of {chunk.path_in_schema!r} fails its checksum"
        except ValueError:
            return f"a page header of {chunk.path_in_schema!r} cannot be read"
    return None


def _pages(opened: Opened, at: int, stop: int) -> Iterator[tuple[Ints, int]]:
    # Page by page, since the chunk of a huge row group may not fit in memory.
    while at < stop:
        page, size, length = np.full(FIELDS, ABSENT), 16, -1
        while length < 0 and (size == 16 or size < stop - at):  # Statistics can make a header long.
            size *= 16
            header = bytearray(opened.source.read_at(min(size, stop - at), at))
            length = read_header(np.frombuffer(header, np.uint8), 0, page)
        if length < 0 or not 0 <= page[STORED_SIZE] <= stop - at - length:
            raise ValueError("the page does not fit its chunk")
        yield page, at + length
        at += length + int(page[STORED_SIZE])
