"""Move a span's rows to their slots of a window on the host."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_loader.jit import kernel
from gpu_loader.plan.dealing import RUN, Placement

Rows = NDArray[Any]
Target = Placement | slice
"""Shuffled slots, or a plain stretch of the window."""

_U = np.uint64


def place(window: Rows, rows: Rows, target: Target) -> None:
    if isinstance(target, slice):
        window[target] = rows
    elif rows.ndim == 1:
        _place_values(_bits(window), _bits(rows), *target)
    else:
        _place_rows(_bits(window), _bits(rows), *target)


def in_dealing_order(out: Rows, values: Rows, target: Target) -> None:
    """Copy one column of a stack as `place_stack` wants it: run by run, then the spare rows."""
    if isinstance(target, slice):
        out[:] = values
    else:
        _take(_bits(out), _bits(values), target.run_rows)
        _take(_bits(out[len(target.run_rows) :]), _bits(values), target.spare_rows)


def place_stack(window: Rows, columns: Rows, target: Target) -> None:
    """Transpose `[n, rows]` columns into a `[rows, n]` window."""
    if isinstance(target, slice):
        spare = target.stop - (target.stop - target.start) % RUN
        slots = np.arange(target.start, spare, RUN), np.arange(spare, target.stop)
    else:
        slots = target.run_slots, target.spare_slots
    _transpose(_bits(window), _bits(columns), *slots)


def place_lists(
    window: Rows, window_offsets: NDArray[np.int64], values: Rows, offsets: NDArray[np.int64], target: Target
) -> None:
    if isinstance(target, slice):
        window[window_offsets[target.start] : window_offsets[target.stop]] = values
    else:
        _place_lists(_bits(window), window_offsets, _bits(values), offsets, *target)


def _bits(array: Rows) -> Rows:
    # One compiled kernel then serves every type of a size.
    return np.ascontiguousarray(array).view(f"uint{8 * array.itemsize}")


# Indices below are unsigned, which spares each access the check for a negative one.


@kernel
def _take(out: Rows, values: Rows, rows: Rows) -> None:
    for at in range(len(rows)):
        out[at] = values[rows[at]]


@kernel
def _place_values(
    window: Rows, values: Rows, run_rows: Rows, run_slots: Rows, spare_rows: Rows, spare_slots: Rows
) -> None:
    for run in range(len(run_slots)):
        slot, first = _U(run_slots[run]), _U(run * RUN)
        for step in range(RUN):
            window[slot + _U(step)] = values[run_rows[first + _U(step)]]
    for at in range(len(spare_slots)):
        window[spare_slots[at]] = values[spare_rows[at]]


@kernel
def _place_rows(
    window: Rows, rows: Rows, run_rows: Rows, run_slots: Rows, spare_rows: Rows, spare_slots: Rows
) -> None:
    for at in range(len(run_rows)):
        slot, row = _U(run_slots[at // RUN] + at % RUN), run_rows[at]
        for column in range(rows.shape[1]):
            window[slot, column] = rows[row, column]
    for at in range(len(spare_slots)):
        for column in range(rows.shape[1]):
            window[spare_slots[at], column] = rows[spare_rows[at], column]


@kernel
def _transpose(window: Rows, columns: Rows, run_slots: Rows, spare_slots: Rows) -> None:
    for run in range(len(run_slots)):
        slot, first = _U(run_slots[run]), _U(run * RUN)
        for column in range(len(columns)):
            for step in range(RUN):
                window[slot + _U(step), column] = columns[column, first + _U(step)]
    for at in range(len(spare_slots)):
        for column in range(len(columns)):
            window[spare_slots[at], column] = columns[column, len(run_slots) * RUN + at]


@kernel
def _place_lists(
    window: Rows,
    window_offsets: Rows,
    values: Rows,
    offsets: Rows,
    run_rows: Rows,
    run_slots: Rows,
    spare_rows: Rows,
    spare_slots: Rows,
) -> None:
    for run in range(len(run_slots) + len(spare_slots)):
        spare = run - len(run_slots)
        to = _U(window_offsets[run_slots[run] if spare < 0 else spare_slots[spare]])
        for step in range(RUN if spare < 0 else 1):
            row = _U(run_rows[run * RUN + step] if spare < 0 else spare_rows[spare])
            start = _U(offsets[row])
            count = _U(offsets[row + _U(1)]) - start
            for at in range(count):
                window[to + at] = values[start + at]
            to += count
