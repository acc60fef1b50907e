"""Kernels over a mask, which has a byte for each stored row: 1 to keep it, or 0."""

from gpu_loader.native.intrinsics import count_bits, lowest_bit, u8
from gpu_loader.native.kernels import for_each_size, inlined
from gpu_loader.native.memory import copy_past, load, store
from gpu_loader.native.vectors import zero_bytes

# Among 64 rows. With more gaps than this, moving single values is faster than moving the runs between them.
_FEW_GAPS = 12


@inlined
def rows_holding(mask: int, most: int, wanted: int) -> int:
    """The fewest rows of which `wanted` are kept, or `most` if those hold fewer."""
    rows = 0
    while rows + 64 <= most and wanted >= 64:
        rows, wanted = rows + 64, wanted - 64 + count_bits(zero_bytes(mask + rows))
    while rows < most and wanted:
        rows, wanted = rows + 1, wanted - u8(mask)[rows]
    return rows


@for_each_size
def keep(out: int, values: int, mask: int, count: int, size: int) -> int:
    """Copy the values that are kept, and give their number. Reads and writes into the slack."""
    kept = 0
    for first in range(0, count, 64):
        gaps = zero_bytes(mask + first) if first + 64 <= count else -1
        if count_bits(gaps) > _FEW_GAPS:
            for index in range(first, min(first + 64, count)):
                store(out, kept, load(values, index, size), size)
                kept += u8(mask)[index]
            continue
        start = first
        while gaps:
            stop, gaps = first + lowest_bit(gaps), gaps & gaps - 1
            copy_past(out + kept * size, values + start * size, (stop - start) * size)
            kept, start = kept + stop - start, stop + 1
        copy_past(out + kept * size, values + start * size, (first + 64 - start) * size)
        kept += first + 64 - start
    return kept
