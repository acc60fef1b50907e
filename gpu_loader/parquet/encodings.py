"""Parquet's levels, dictionary codes and plain values. Every length is checked before it is used."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_loader.native.compiling import lean_kernel
from gpu_loader.native.hashing import string_id
from gpu_loader.native.intrinsics import MOST_PACKED_BITS, UNPACK_REACH, load_u32, move, unpack_bits
from gpu_loader.parquet.pages import (
    BODY_AT,
    BODY_END,
    COUNT,
    DATA_V2,
    DICTIONARY,
    INFLATED,
    KIND,
    PLAIN,
    STORED_AT,
    V1_DEFINITION_ENCODING,
    V1_ENCODING,
    V1_REPETITION_ENCODING,
    V2_DEFINITION_SIZE,
    V2_ENCODING,
    V2_REPETITION_SIZE,
    Bytes,
    read_varint,
)

Words = NDArray[np.uint32]

_PLAIN_DICTIONARY, _RLE, _RLE_DICTIONARY = 2, 3, 8
TEXT = 0
"""As the size of a value: a length, then that many bytes."""
SLACK = 16
"""Elements that a kernel may write past the end of its codes or levels."""

_U = np.uint64


@lean_kernel
def _read_runs(data: Bytes, at: Any, end: Any, width: Any, out: Words, count: Any) -> bool:
    """`count` values of the hybrid of run-length encoding and bit packing."""
    done = 0
    while done < count:
        header, at = read_varint(data, at, end)
        if header < 2:
            return False
        if header & 1 and width:
            groups = min(header >> 1, (count - done + 7) >> 3)
            length = min(8 * groups, count - done)
            if at + (length * width + 7) // 8 > end:
                return False
            if at + groups * width + UNPACK_REACH <= len(data):
                unpack_bits(out, done, data, at, groups, width)
            else:
                _unpack_at_the_end(data[at:end], width, out[done : done + length])
            at += groups * width
        else:
            length = min((header >> 1) * (8 if header & 1 else 1), count - done)
            if at + (width + 7) // 8 > end:
                return False
            value = np.int64(0)
            for place in range((width + 7) // 8):
                value |= np.int64(data[_U(at)]) << (8 * place)
                at += 1
            # Whole blocks, because a loop of uncertain length mispredicts its end.
            for first in range(done, done + length, SLACK):
                for step in range(SLACK):
                    out[_U(first + step)] = value
        done += length
    return True


@lean_kernel
def _unpack_at_the_end(data: Bytes, width: Any, out: Words) -> None:
    for number in range(len(out)):
        first, word = number * width >> 3, np.int64(0)
        for place in range(min(4, len(data) - first)):
            word |= np.int64(data[first + place]) << (8 * place)
        out[number] = (word >> (number * width & 7)) & ((1 << width) - 1)


@lean_kernel
def _read_plain(data: Bytes, at: Any, end: Any, size: Any, table: Bytes, first: Any, count: Any) -> bool:
    """Add `count` values to the table, from entry `first` on. Strings go in as their ids."""
    if size != TEXT:
        if at + count * size > end:
            return False
        move(table, first * size, data, at, count * size)
        return True
    ids = table.view(np.int64)
    for entry in range(first, first + count):
        if at + 4 > end:
            return False
        start = at + 4
        at = start + np.int64(load_u32(data, at))
        if at > end:
            return False
        ids[entry] = string_id(data, start, at)
    return True


@lean_kernel
def _largest(words: Words, count: Any) -> Any:
    largest = np.uint32(0)
    for at in range(count):
        largest = max(largest, words[at])
    return largest


@lean_kernel
def _count_from(words: Words, count: Any, least: Any) -> Any:
    found, bound = np.uint32(0), np.uint32(least)
    for at in range(count):
        found = np.uint32(found + np.uint32(words[at] >= bound))
    return np.int64(found)


@lean_kernel
def _read_levels(data: Bytes, at: Any, end: Any, greatest: Any, out: Words, count: Any) -> Any:
    """Gives how many levels are the greatest, or -1. If all are, `out` may be left as it was."""
    header, after = read_varint(data, at, end)
    if header == 2 * count and after < end and data[after] == greatest:
        return count
    width = 1
    while greatest >> width:
        width += 1
    if not _read_runs(data, at, end, width, out, count) or _largest(out, count) > greatest:
        return -1
    return _count_from(out, count, greatest)


@lean_kernel
def _sized(data: Bytes, at: Any, end: Any, exist: Any, encoding: Any) -> tuple[Any, Any]:
    """Where some levels start and stop, if they `exist`. They stop past `end` if they cannot be read."""
    if not exist:
        return at, at
    if encoding != _RLE or at + 4 > end:
        return at, end + 1
    return at + 4, at + 4 + np.int64(load_u32(data, at))


@lean_kernel
def _fill(words: Words, count: Any, first: Any, step: Any) -> None:
    for at in range(count):
        words[at] = first + at * step


@lean_kernel
def _add_rows(
    repetition: Words,
    definition: Words,
    count: Any,
    element_level: Any,
    offsets: Any,
    row_valid: Any,
    slots: Any,
) -> Any:
    """Note the lists that start in a page. Gives how many of them are empty or null."""
    # Here and below, values are written always and kept by a count: a branch would often be mispredicted.
    rows = _U(0)
    for at in range(count):
        offsets[rows] = at
        rows += _U(repetition[at] == 0)
    empty = 0
    for row in range(rows):
        level = definition[_U(offsets[row])]
        offsets[row] += slots - empty
        row_valid[row] = level + 1 >= element_level
        empty += level < element_level
    return empty


@lean_kernel
def _keep_elements(definition: Words, count: Any, element_level: Any) -> None:
    kept = _U(0)
    for at in range(count):
        level = definition[kept] = definition[at]
        kept += _U(level >= element_level)


@lean_kernel
def _spread(
    codes: Words, present: Words, definition: Words, count: Any, greatest: Any, null_code: Any
) -> None:
    """Put the codes of the values that are present in their slots, and the null's in the others."""
    taken = _U(0)
    for at in range(count):
        here = _U(definition[at] == greatest)
        codes[at] = null_code ^ ((present[taken] ^ null_code) & -np.int64(here))
        taken += here


@lean_kernel
def decode_pages(
    pages: NDArray[np.int64],
    stored: Bytes,
    inflated: Bytes,
    size: int,
    greatest: int,
    element_level: int,
    table: Bytes,
    codes: Words,
    levels: Words,
    offsets: NDArray[np.int64],
    row_valid: NDArray[np.bool_],
) -> tuple[Any, Any, Any, Any]:
    """Gives the counts of rows, codes, table entries and nulls; the first is -1 if the chunk is not sound.

    The table is the dictionary, then a spare entry for null, then the values of the plain pages. `greatest`
    is the definition level of a value, and `element_level` the least of a list's element, or 0 for no list.
    """
    failed = (-1, 0, 0, 0)
    repetition, definition = levels[: len(levels) // 2], levels[len(levels) // 2 :]
    rows = slots = nulls = null_code = 0
    entries = 1
    for page in pages:
        data = inflated if page[INFLATED] else stored
        at, end, count, encoding = page[BODY_AT], page[BODY_END], page[COUNT], page[V1_ENCODING]
        if page[KIND] == DICTIONARY:
            if encoding not in (PLAIN, _PLAIN_DICTIONARY) or not _read_plain(
                data, at, end, size, table, 0, count
            ):
                return failed
            null_code, entries = count, count + 1
            continue

        # Version 1 puts each kind of level behind its length; version 2 has the lengths in its header.
        if page[KIND] == DATA_V2:
            level_data, encoding = stored, page[V2_ENCODING]
            repeated_at = page[STORED_AT]
            repeated_end = defined_at = repeated_at + page[V2_REPETITION_SIZE]
            defined_end = defined_at + page[V2_DEFINITION_SIZE]
        else:
            level_data = data
            repeated_at, repeated_end = _sized(data, at, end, element_level, page[V1_REPETITION_ENCODING])
            defined_at, defined_end = _sized(data, repeated_end, end, greatest, page[V1_DEFINITION_ENCODING])
            at = defined_end
            if at > end:
                return failed
        present = count
        if greatest:
            present = _read_levels(level_data, defined_at, defined_end, greatest, definition, count)
        if present < 0:
            return failed

        started = count
        if element_level:
            continued = _read_levels(level_data, repeated_at, repeated_end, 1, repetition, count)
            started = count - continued
            if continued < 0 or rows + started >= len(offsets):
                return failed
            if continued == count:
                _fill(repetition, count, 1, 0)
            if present == count:
                _fill(definition, count, greatest, 0)
            if rows == 0 and count and repetition[0]:
                return failed
            empty = _add_rows(
                repetition, definition, count, element_level, offsets[rows:], row_valid[rows:], slots
            )
            if _count_from(definition, count, element_level) != count - empty:
                return failed
            if present < count - empty:
                _keep_elements(definition, count, element_level)
            count -= empty

        # The repetition levels are done with, so their room can hold codes that have yet to be spread.
        own = codes[slots:] if present == count else repetition
        if encoding == PLAIN:
            if not _read_plain(data, at, end, size, table, entries, present):
                return failed
            _fill(own, present, entries, 1)
            entries += present
        elif encoding != _RLE_DICTIONARY and encoding != _PLAIN_DICTIONARY:
            return failed
        elif present:
            width = np.int64(data[at]) if at < end else MOST_PACKED_BITS + 1
            if width > MOST_PACKED_BITS or not _read_runs(data, at + 1, end, width, own, present):
                return failed
            if _largest(own, present) >= null_code:
                return failed
        if present < count:
            _spread(codes[slots:], own, definition, count, greatest, null_code)
        rows, slots, nulls = rows + started, slots + count, nulls + count - present
    return rows, slots, entries, nulls
