"""Find a column chunk's pages, check their checksums, and decompress them all with one call."""

import zlib
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpu_loader.native.compiling import brief_kernel, inlined, kernel, lean_kernel
from gpu_loader.native.intrinsics import UNPACK_REACH, move
from gpu_loader.native.scratch import borrowed

Bytes = NDArray[np.uint8]

# Codecs whose streams, laid end to end, are one stream. Snappy's are once their lengths are taken off.
CODECS = {"UNCOMPRESSED": None, "SNAPPY": "snappy", "ZSTD": "zstd", "GZIP": "gzip"}

# A row of the page table. The first fields are filled from the header's Thrift field of the same number.
KIND, SIZE, STORED_SIZE, CHECKSUM = 1, 2, 3, 4
_INNER = 4
COUNT = _INNER + 1
V1_ENCODING, V1_DEFINITION_ENCODING, V1_REPETITION_ENCODING = _INNER + 2, _INNER + 3, _INNER + 4
V2_ENCODING, V2_DEFINITION_SIZE, V2_REPETITION_SIZE, V2_COMPRESSED = (
    _INNER + 4,
    _INNER + 5,
    _INNER + 6,
    _INNER + 7,
)
STORED_AT, BODY_AT, BODY_END, INFLATED = 12, 13, 14, 15
FIELDS = 16
ABSENT = -(2**40)

DATA_V1, DICTIONARY, DATA_V2 = 0, 2, 3
PLAIN = 0
_LITERAL_WITH_16_BIT_LENGTH = 61 << 2
_TRUE, _FALSE, _I16, _I64, _BINARY, _STRUCT = 1, 2, 4, 6, 8, 12


class Pages(NamedTuple):
    """A page's body is `[BODY_AT, BODY_END)` of `inflated` or `stored`. Version 2's levels precede it."""

    table: NDArray[np.int64]
    inflated: Bytes
    dictionary_entries: int
    levels: int
    plain_levels: int
    most_levels: int


def read_pages(stored: Bytes, codec: str | None) -> Pages | None:
    """None unless every page is sound."""
    table, checksummed, compressed, counts = _survey(stored, codec is not None, codec == "snappy")
    if not len(table):
        return None
    for at, size, checksum in table[:, (STORED_AT, STORED_SIZE, CHECKSUM)].tolist() if checksummed else ():
        if checksum != ABSENT and zlib.crc32(stored[at : at + size].data) != checksum % 2**32:
            return None
    if codec is None or not compressed:
        return Pages(table, stored, *counts)
    padding = _padding(codec)
    joined = borrowed("joined", len(stored) + len(padding) + 8, np.uint8)
    used, size = _join_bodies(table, stored, padding, joined, codec == "snappy")
    if used < 0:
        return None
    try:
        inflated = np.frombuffer(pa.Codec(codec).decompress(joined[:used].data, size), np.uint8)
    except (pa.ArrowException, OSError):
        return None
    # pyarrow does not report a stream that comes out short, but the padding is then out of place.
    return Pages(table, inflated, *counts) if inflated[-UNPACK_REACH:].tobytes() == _PADDING else None


_PADDING = bytes(range(0xA0, 0xA0 + UNPACK_REACH))


@cache
def _padding(codec: str) -> Bytes:
    stream = pa.Codec(codec).compress(_PADDING, asbytes=True)
    return np.frombuffer(bytearray(stream[codec == "snappy" :]), np.uint8)


@inlined
def read_varint(data: Bytes, at: Any, end: Any) -> tuple[Any, Any]:
    """The number and the offset after it, or a number below 0."""
    number = np.int64(0)
    for shift in range(0, 56, 7):
        if at >= end:
            break
        octet = np.int64(data[np.uint64(at)])
        number |= (octet & 0x7F) << shift
        at += 1
        if octet < 0x80:
            return number, at
    return -1, end


@lean_kernel
def read_header(data: Bytes, at: Any, page: NDArray[np.int64]) -> Any:
    """Fill `page` from a Thrift struct in the compact protocol. Gives the offset after it, or -1."""
    end, depth = len(data), 0
    outer = inner = np.int64(0)
    while at < end:
        delta, kind = np.int64(data[at] >> 4), np.int64(data[at] & 15)
        at += 1
        if delta == 0:
            if kind:
                return -1
            if depth == 0:
                return at
            depth -= 1
            continue
        if depth == 0:
            outer, inner = outer + delta, np.int64(0)
        elif depth == 1:
            inner += delta
        if kind == _STRUCT:
            depth += 1
            continue
        value = np.int64(kind == _TRUE)
        if _I16 <= kind <= _I64 or kind == _BINARY:
            value, at = read_varint(data, at, end)
            if value < 0:
                return -1
            at += value if kind == _BINARY else 0
            value = (value >> 1) ^ -(value & 1)
        elif kind != _TRUE and kind != _FALSE:
            return -1
        if depth == 0 and outer <= CHECKSUM:
            page[outer] = value
        elif depth == 1 and _INNER + inner <= V2_COMPRESSED:
            page[_INNER + inner] = value
    return -1


@kernel
def _read_headers(data: Bytes, compressed: bool) -> NDArray[np.int64]:
    table = np.empty((64, FIELDS), np.int64)
    at = count = 0
    while at < len(data):
        if count == len(table):
            larger = np.empty((2 * count, FIELDS), np.int64)
            move(larger, 0, table, 0, table.size)
            table = larger
        page = table[count]
        for field in range(FIELDS):
            page[field] = ABSENT
        at = read_header(data, at, page)
        levels = 0
        if page[KIND] == DATA_V2:
            if min(page[V2_DEFINITION_SIZE], page[V2_REPETITION_SIZE]) < 0:
                return table[:0]
            levels = page[V2_DEFINITION_SIZE] + page[V2_REPETITION_SIZE]
        elif page[KIND] != DATA_V1 and not (page[KIND] == DICTIONARY and count == 0):
            return table[:0]
        if page[KIND] == DICTIONARY and page[COUNT] > page[SIZE]:
            return table[:0]
        sizes_fit = levels <= page[SIZE] < 2**31 and levels <= page[STORED_SIZE] <= len(data) - at
        if at < 0 or not sizes_fit or not 0 <= page[COUNT] < 2**31:
            return table[:0]
        page[STORED_AT], page[BODY_AT], page[BODY_END] = at, at + levels, at + page[STORED_SIZE]
        as_is = page[KIND] == DATA_V2 and (page[V2_COMPRESSED] == 0 or page[STORED_SIZE] == levels)
        page[INFLATED] = compressed and not as_is
        at, count = page[BODY_END], count + 1
    return table[:count]


@brief_kernel
def _survey(
    data: Bytes, compressed: bool, snappy: bool
) -> tuple[NDArray[np.int64], bool, bool, tuple[int, int, int, int]]:
    """The page table, whether any page has a checksum or needs decompressing, and the counts in `Pages`."""
    table = _read_headers(data, compressed)
    checksummed = inflated = False
    entries = levels = plain = most = 0
    for page in table:
        if snappy and page[INFLATED]:
            _unwrap_literal(data, page)
        checksummed |= page[CHECKSUM] != ABSENT
        inflated |= page[INFLATED] != 0
        if page[KIND] == DICTIONARY:
            entries = page[COUNT]
            continue
        levels, most = levels + page[COUNT], max(most, page[COUNT])
        plain += page[COUNT] if page[V2_ENCODING if page[KIND] == DATA_V2 else V1_ENCODING] == PLAIN else 0
    return table, checksummed, inflated, (entries, levels, plain, most)


@lean_kernel
def _unwrap_literal(data: Bytes, page: NDArray[np.int64]) -> None:
    """Snappy stores what it cannot compress, such as packed codes, as one literal: read that where it is."""
    size, at = read_varint(data, page[BODY_AT], page[BODY_END])
    is_long_literal = (
        size > 256 and at + 3 + size == page[BODY_END] and data[at] == _LITERAL_WITH_16_BIT_LENGTH
    )
    whole = is_long_literal and data[at + 1] + 256 * data[at + 2] + 1 == size
    if whole and size == page[SIZE] - (page[BODY_AT] - page[STORED_AT]):
        page[BODY_AT], page[INFLATED] = at + 3, False


@brief_kernel
def _join_bodies(
    table: NDArray[np.int64], stored: Bytes, padding: Bytes, joined: Bytes, snappy: bool
) -> tuple[Any, Any]:
    """Make one stream of the compressed bodies. Gives its length, or -1, and its size when decompressed."""
    used, size = 5 if snappy else 0, 0
    for page in table:
        if page[INFLATED]:
            at, body_size = page[BODY_AT], page[SIZE] - (page[BODY_AT] - page[STORED_AT])
            if snappy:
                stated, at = read_varint(stored, at, page[BODY_END])
                if stated != body_size:
                    return -1, 0
            move(joined, used, stored, at, page[BODY_END] - at)
            used += page[BODY_END] - at
            page[BODY_AT], page[BODY_END] = size, size + body_size
            size += body_size
    move(joined, used, padding, 0, len(padding))
    size += UNPACK_REACH
    if size >= 2**31:
        return -1, 0
    if snappy:
        for place in range(5):
            joined[place] = (size >> (7 * place)) & 0x7F | (0x80 if place < 4 else 0)
    return used + len(padding), size
