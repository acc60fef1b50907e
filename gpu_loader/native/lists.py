"""Gather lists that lie anywhere in a heap, end to end or padded to one length."""

from gpu_loader.native.intrinsics import copy, i32, i64, prefetch
from gpu_loader.native.kernels import entry, inlined
from gpu_loader.native.memory import fill

_AHEAD = 8


@inlined
def pad_row(out: int, values: int, count: int, length: int, left: int, pad_value: int, size: int) -> None:
    copy(out + (length - count) * size * left, values, count * size)
    if count < length:
        fill(out + count * size * (1 - left), length - count, pad_value, size)


@inlined
def _prefetch_list(heap: int, starts: int, lengths: int, row: int, size: int) -> None:
    at = heap + i64(starts)[row] * size
    for offset in range(0, min(i32(lengths)[row] * size + 63, 512), 64):
        prefetch(at + offset)


@entry
def pad_lists(
    out: int,
    heap: int,
    starts: int,
    lengths: int,
    rows: int,
    length: int,
    left: int,
    pad_value: int,
    size: int,
) -> None:
    for row in range(rows):
        _prefetch_list(heap, starts, lengths, min(row + _AHEAD, rows - 1), size)
        pad_row(
            out + row * length * size,
            heap + i64(starts)[row] * size,
            i32(lengths)[row],
            length,
            left,
            pad_value,
            size,
        )


@entry
def join_lists(out: int, heap: int, starts: int, lengths: int, rows: int, size: int) -> None:
    for row in range(rows):
        _prefetch_list(heap, starts, lengths, min(row + _AHEAD, rows - 1), size)
        copy(out, heap + i64(starts)[row] * size, i32(lengths)[row] * size)
        out += i32(lengths)[row] * size
