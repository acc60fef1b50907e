"""Move a span's rows to their slots of a window on the host."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_loader.engines.arrow.coded import as_bits, look_up
from gpu_loader.native.compiling import kernel
from gpu_loader.native.intrinsics import fence, gather_run, move, move_16, prefetch, transpose_tile
from gpu_loader.native.scratch import borrowed
from gpu_loader.plan.dealing import RUN, STRIPE, Placement

Rows = NDArray[Any]
Target = Placement | slice
"""Shuffled slots, or a plain stretch of the window."""

_CACHE_LINE = 64
_TILE = 8
_LISTS_AHEAD = 12


class Lookup(NamedTuple):
    """Values that are still codes into a table."""

    table: Rows
    codes: NDArray[np.uint32]


def as_array(rows: Any) -> Any:
    return look_up(*rows) if isinstance(rows, Lookup) else rows


def place(window: Rows, rows: Rows | Lookup, target: Target) -> None:
    if window.ndim == 1:
        place_column(window.reshape(-1, 1), 0, rows, target)
    elif isinstance(target, slice):
        window[target] = rows
    else:
        _place_rows(as_bits(window), as_bits(as_array(rows)), *target)


def place_column(window: Rows, column: int, rows: Rows | Lookup, target: Target) -> None:
    """Fill one column of a `[rows, n]` window. Where n is above 1, `finish_stack` must follow.

    Until then each run's share of the window holds it column by column, so that every write is a whole
    cache line.
    """
    table, codes = rows if isinstance(rows, Lookup) else (rows, None)
    _place_runs(as_bits(window), column, as_bits(table), codes, *_as_placement(target))


def finish_stack(window: Rows, target: Target) -> None:
    _transpose_runs(as_bits(window), _as_placement(target)[1])


def place_lists(
    window: Rows, window_offsets: NDArray[np.int64], values: Rows, offsets: NDArray[np.int64], target: Target
) -> None:
    if isinstance(target, slice):
        window[window_offsets[target.start] : window_offsets[target.stop]] = values
    else:
        starts = look_up(offsets, target.run_rows)
        _place_lists(as_bits(window), window_offsets, as_bits(values), starts, target.run_slots, RUN)
        spare_starts = offsets[target.spare_rows]
        _place_lists(as_bits(window), window_offsets, as_bits(values), spare_starts, target.spare_slots, 1)


def place_lengths(window: Rows, offsets: NDArray[np.int64], target: Target) -> None:
    lengths = borrowed("lengths", len(offsets) - 1, np.int64)
    place(window, np.subtract(offsets[1:], offsets[:-1], out=lengths), target)


def _as_placement(target: Target) -> tuple[Rows | None, Rows, Rows, Rows]:
    if not isinstance(target, slice):
        return target
    spare = target.stop - (target.stop - target.start) % RUN
    spare_slots = np.arange(spare, target.stop)
    return None, np.arange(target.start, spare, RUN), spare_slots - target.start, spare_slots


@kernel
def _place_runs(
    window: Rows,
    column: int,
    table: Rows,
    codes: Any,
    rows: Any,
    slots: Rows,
    spare_rows: Rows,
    spare_slots: Rows,
) -> None:
    width = window.shape[1]
    first = np.int64(window.ctypes.data) + (slots[0] * width * window.itemsize if len(slots) else 0)
    whole_lines = window.itemsize * RUN >= _CACHE_LINE and first % _CACHE_LINE == 0
    for run in range(len(slots)):
        # The next stripe is fetched in order, which is far quicker than missing on it at random.
        if codes is None:
            prefetch(table, run * RUN + STRIPE)
        else:
            prefetch(codes, run * RUN + STRIPE)
        gather_run(window, slots[run] * width + column * RUN, table, codes, rows, run * RUN, whole_lines)
    fence(window)
    for at, row in enumerate(spare_rows):
        window[spare_slots[at], column] = table[row] if codes is None else table[codes[row]]


@kernel
def _transpose_runs(window: Rows, slots: Rows) -> None:
    width = window.shape[1]
    columns = np.empty(width * RUN, window.dtype)
    for run in range(len(slots)):
        start, later = slots[run] * width, slots[min(run + 2, len(slots) - 1)] * width
        for at in range(0, width * RUN, RUN):
            move_16(columns, at, window, start + at)
            prefetch(window, later + at)
        if width < _TILE:
            for row in range(RUN):
                for column in range(width):
                    window[slots[run] + row, column] = columns[column * RUN + row]
            continue
        for first in range(0, width, _TILE):
            column = min(first, width - _TILE)  # The last tile overlaps the one before it.
            for row in range(0, RUN, _TILE):
                transpose_tile(window, start + row * width + column, width, columns, column * RUN + row)


@kernel
def _place_rows(
    window: Rows, rows: Rows, run_rows: Rows, run_slots: Rows, spare_rows: Rows, spare_slots: Rows
) -> None:
    width = rows.shape[1]
    for at in range(len(run_rows)):
        move(window, (run_slots[at // RUN] + at % RUN) * width, rows, np.int64(run_rows[at]) * width, width)
    for at in range(len(spare_slots)):
        move(window, spare_slots[at] * width, rows, np.int64(spare_rows[at]) * width, width)


@kernel
def _place_lists(
    window: Rows, offsets: Rows, values: Rows, starts: Rows, slots: Rows, run_length: int
) -> None:
    at = 0
    for run, slot in enumerate(slots):
        for ahead in range(0, RUN + 1, 8):
            prefetch(offsets, slots[min(run + 4, len(slots) - 1)] + ahead)
        soon = slots[min(run + 2, len(slots) - 1)]
        for to in range(offsets[soon], min(offsets[soon + run_length], offsets[soon] + 256), 8):
            prefetch(window, to)
        run_end = offsets[slot + run_length]
        for row in range(slot, slot + run_length):
            later = starts[min(at + _LISTS_AHEAD, len(starts) - 1)]
            prefetch(values, later)
            prefetch(values, later + 15)
            to, start, count = offsets[row], starts[at], offsets[row + 1] - offsets[row]
            # Copying too much is quicker than copying exactly, where the run's next list overwrites it.
            if count <= 16 and to + 16 <= run_end and start + 16 <= len(values):
                move_16(window, to, values, start)
            else:
                move(window, to, values, start, count)
            at += 1
