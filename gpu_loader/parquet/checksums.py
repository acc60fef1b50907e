"""Verify page checksums on the host, for a decoder that ignores them."""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_loader.native.kernels import address_of
from gpu_loader.parquet.footer_fields import read_page_header
from gpu_loader.parquet.metadata import Footer
from gpu_loader.parquet.page_header import HEADER_RULES, PageHeader
from gpu_loader.parquet.thrift import ABSENT, Reading


def find_damage(
    footer: Footer, source: pa.NativeFile, groups: Sequence[int], columns: Sequence[int]
) -> str | None:
    """What is wrong with these chunks. A writer gives every page a checksum or none, so one page tells."""
    for group, column in ((group, column) for group in groups for column in columns):
        try:
            for number, (header, at) in enumerate(page_headers(source, footer.chunk(group, column))):
                if header["checksum"] == ABSENT and (number, group, column) == (0, groups[0], columns[0]):
                    return None
                body = source.read_at(header["stored_size"], at)
                if header["checksum"] != ABSENT and zlib.crc32(body) != header["checksum"] % 2**32:
                    return f"a page of {footer.metadata.schema.column(column).path!r} fails its checksum"
        except ValueError:
            return f"a page header of {footer.metadata.schema.column(column).path!r} cannot be read"
    return None


def page_headers(source: pa.NativeFile, chunk: Any) -> Iterator[tuple[Any, int]]:
    """Each `PageHeader`, and its page's offset. One by one, since a chunk may not fit in memory."""
    at, stop = int(chunk["start"]), int(chunk["start"] + chunk["size"])
    reading = Reading.table([Reading.row(rules=address_of(HEADER_RULES))])
    while at < stop:
        header, size, length = PageHeader.zeros(), 16, -1
        while length < 0 and (size == 16 or size < stop - at):  # Statistics can make a header long.
            size *= 16
            stored = np.frombuffer(source.read_at(min(size, stop - at), at), np.uint8)
            start = address_of(stored)
            length = read_page_header(reading, header, start, start + len(stored)) - start
        if length < 0 or not 0 <= header[0]["stored_size"] <= stop - at - length:
            raise ValueError("the page does not fit its chunk")
        yield header[0], at + length
        at += length + int(header[0]["stored_size"])
