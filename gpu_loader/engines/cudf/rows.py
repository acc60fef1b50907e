"""Cut, pick and join decoded rows on the device. Here a fixed-size list still has offsets."""

from collections.abc import Sequence

import cupy

from gpu_loader.engines.protocol import Array, Decoded


def count(rows: Decoded) -> int:
    return len(rows.values) if rows.offsets is None else len(rows.offsets) - 1


def cut(rows: Decoded, start: int, stop: int) -> Decoded:
    if stop - start == count(rows):
        return rows
    if rows.offsets is None:
        return _pick(rows, slice(start, stop))
    offsets = rows.offsets[start : stop + 1]
    first, last = int(offsets[0]), int(offsets[-1])
    return _pick(rows, slice(first, last), offsets - first, slice(start, stop))


def take(rows: Decoded, index: Array) -> Decoded:
    if rows.offsets is None:
        return _pick(rows, index)
    starts = rows.offsets[index]
    offsets = _offsets([rows.offsets[index + 1] - starts])
    slots = cupy.arange(int(offsets[-1]), dtype="int64")
    owners = cupy.searchsorted(offsets, slots, side="right") - 1
    return _pick(rows, slots + (starts - offsets[:-1])[owners], offsets, index)


def join(parts: Sequence[Decoded]) -> Decoded:
    if len(parts) == 1:
        return parts[0]
    values = cupy.concatenate([part.values for part in parts])
    valid = _join_masks([part.valid for part in parts], [len(part.values) for part in parts])
    if parts[0].offsets is None:
        return Decoded(values, valid)
    offsets = _offsets([cupy.diff(part.offsets) for part in parts])
    row_valid = _join_masks([part.row_valid for part in parts], [count(part) for part in parts])
    return Decoded(values, valid, offsets, row_valid)


def copy(rows: Decoded) -> Decoded:
    arrays = (rows.valid, rows.offsets, rows.row_valid)
    return Decoded(rows.values.copy(), *(None if array is None else array.copy() for array in arrays))


def _pick(rows: Decoded, values: Array, offsets: Array | None = None, lists: Array | None = None) -> Decoded:
    return Decoded(
        rows.values[values], _pick_mask(rows.valid, values), offsets, _pick_mask(rows.row_valid, lists)
    )


def _pick_mask(mask: Array | None, index: Array) -> Array | None:
    if mask is None:
        return None
    # A mask says that there are nulls, and these may all have been among the other rows.
    picked = mask[index]
    return None if picked.all() else picked


def _offsets(lengths: Sequence[Array]) -> Array:
    return cupy.cumsum(cupy.concatenate([cupy.zeros(1, "int64"), *lengths]), dtype="int64")


def _join_masks(masks: Sequence[Array | None], counts: Sequence[int]) -> Array | None:
    if all(mask is None for mask in masks):
        return None
    return cupy.concatenate(
        [cupy.ones(size, "bool") if mask is None else mask for mask, size in zip(masks, counts, strict=True)]
    )
