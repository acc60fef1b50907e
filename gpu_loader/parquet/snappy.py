"""Snappy, Parquet's usual codec. On columns of numbers this is twice as fast as the library in pyarrow."""

from gpu_loader.native.intrinsics import choose, copy, u8, u32
from gpu_loader.native.kernels import kernel
from gpu_loader.native.vectors import copy_16, copy_64


@kernel
def unsnap(out: int, size: int, at: int, end: int) -> int:
    """Whether the block is sound and holds exactly `size` bytes. Reads and writes into both slacks."""
    stated = shift = 0
    while True:
        if at >= end or shift > 28:
            return False
        stated |= (u8(at)[0] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if u8(at)[-1] < 0x80:
            break
    if stated != size:
        return False
    to, stop = out, out + size
    while at < end and to < stop:
        tag, following = u8(at)[0], u32(at + 1)[0]
        kind, length = tag & 3, (tag >> 2) + 1
        near = kind == 1
        length = choose(near, (tag >> 2 & 7) + 4, length)
        back = choose(near, (tag >> 5) << 8 | following & 0xFF, following & 0xFFFF)
        # Nearly all elements are short. Literals and copies alternate at random, so they share one path.
        back = choose(kind, back, length)
        if (length <= 16) & (kind != 3) & (back >= length) & ((back <= to - out) | (kind == 0)):
            copy_16(to, choose(kind, to - back, at + 1))
            at += choose(kind, kind + 1, (tag >> 2) + 2)
        elif kind == 0:
            at += 1
            if length > 60:
                at += length - 60
                length = (following & ((1 << 8 * (length - 60)) - 1)) + 1
            if length > end - at or length > stop - to:
                return False
            copy(to, at, length)
            at += length
        else:
            back, at = following if kind == 3 else back, at + (5 if kind == 3 else kind + 1)
            if not 0 < back <= to - out:
                return False
            if back >= length:
                copy_64(to, to - back)
            else:
                for index in range(length):
                    u8(to)[index] = u8(to - back)[index]
        to += length
    return at == end and to == stop
