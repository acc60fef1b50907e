"""The permutation of a window, in two levels so that it runs at the speed of the cache.

Each piece is cut into stripes that fit the cache, and each stripe is permuted on its own. The rows are then
dealt into the window in runs: the pieces take turns in proportion to their lengths, and a piece gives from
each of its stripes in rotation. What is left of each piece after its last whole run is pooled, permuted and
dealt as one more piece, so that every run starts on a cache line.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_loader.native.compiling import kernel
from gpu_loader.plan.randomness import child_key, fill_permutation
from gpu_loader.plan.stretches import edges_of
from gpu_loader.plan.windows import Window

RUN = 16
STRIPE = 2**14


class Placement(NamedTuple):
    """Where the rows of some adjacent pieces go. Rows count from the first of those pieces."""

    run_rows: NDArray[np.uint32]
    """`RUN` rows for each of `run_slots`, which they fill from that slot on."""
    run_slots: NDArray[np.int64]
    spare_rows: NDArray[np.uint32]
    """One row for each of `spare_slots`."""
    spare_slots: NDArray[np.int64]

    def write_order(self, order: NDArray[np.int64], first_row: int) -> None:
        """Record in `order` which of the window's rows lands in each slot."""
        runs = order[: len(order) // RUN * RUN].reshape(-1, RUN)
        runs[self.run_slots // RUN] = self.run_rows.reshape(-1, RUN) + np.int64(first_row)
        order[self.spare_slots] = self.spare_rows + np.int64(first_row)


class Dealing:
    """The slots of one shuffled window, shared out between its pieces."""

    def __init__(self, window: Window) -> None:
        assert window.key is not None
        self._key = np.uint64(window.key)
        self._rows = np.array([piece.rows for piece in window.pieces], np.int64)
        self._run_edges = edges_of(self._rows // RUN)
        self._spare_edges = edges_of(self._rows % RUN)
        spare = int(self._spare_edges[-1])

        turns = _turns(np.append(self._rows // RUN, spare // RUN), self._key)
        self._run_slots = np.empty(len(turns), np.int64)
        self._run_slots[np.argsort(turns, kind="stable")] = np.arange(0, len(turns) * RUN, RUN)

        pooled_runs = np.append(self._run_slots[self._run_edges[-1] :], len(turns) * RUN)
        pooled = np.empty(spare, np.uint32)
        fill_permutation(pooled, np.uint64(child_key(self._key, np.uint64(2 * len(self._rows)))), 0)
        self._spare_slots = np.empty(spare, np.int64)
        self._spare_slots[pooled] = (pooled_runs[:, None] + np.arange(RUN)).ravel()[:spare]

    def placement(self, pieces: range) -> Placement:
        """Permute the window's pieces at these indices."""
        run_slots = self._run_slots[self._run_edges[pieces.start] : self._run_edges[pieces.stop]]
        spare_slots = self._spare_slots[self._spare_edges[pieces.start] : self._spare_edges[pieces.stop]]
        in_runs = len(run_slots) * RUN
        rows = np.empty(in_runs + len(spare_slots), np.uint32)
        spare_rows = np.empty(len(spare_slots), np.uint32)
        lengths, by_stripe = self._rows[pieces.start : pieces.stop], np.empty_like(run_slots)
        _permute_pieces(lengths, run_slots, self._key, pieces.start, rows, by_stripe, spare_rows)
        return Placement(rows[:in_runs], by_stripe, spare_rows, spare_slots)


def window_order(window: Window) -> NDArray[np.int64]:
    """Both levels as one gather: for each slot, its row among the pieces laid end to end."""
    order = np.empty(window.rows, np.int64)
    Dealing(window).placement(range(len(window.pieces))).write_order(order, 0)
    return order


@kernel
def _turns(runs_per_piece: NDArray[np.int64], key: np.uint64) -> NDArray[np.int64]:
    """When each run is dealt, as a 32-bit fraction of the window: evenly spaced, from a random phase."""
    turns = np.empty(runs_per_piece.sum(), np.int64)
    at = 0
    for piece, runs in enumerate(runs_per_piece):
        phase = np.int64(child_key(key, np.uint64(2 * piece + 1)) >> np.uint64(32))
        for run in range(runs):
            turns[at] = ((run << 32) + phase) // runs
            at += 1
    return turns


@kernel
def _permute_pieces(
    lengths: NDArray[np.int64],
    slots_in_turn: NDArray[np.int64],
    key: np.uint64,
    first_piece: int,
    rows: NDArray[np.uint32],
    run_slots: NDArray[np.int64],
    spare_rows: NDArray[np.uint32],
) -> None:
    """List the runs stripe by stripe, the order in which they are cheapest to read."""
    run = spare = 0
    for piece, length in enumerate(lengths):
        piece_key = child_key(key, np.uint64(2 * (first_piece + piece)))
        runs, first_run = length // RUN, run
        first_turns = _first_turns(max(1, -(-runs * RUN // STRIPE)), piece_key)
        stripes = len(first_turns)
        for stripe in range(stripes):
            start = run * RUN
            for turn in range(first_turns[stripe], runs, stripes):
                run_slots[run] = slots_in_turn[first_run + turn]
                run += 1
            stop = run * RUN + (length % RUN if stripe == stripes - 1 else 0)
            fill_permutation(rows[start:stop], child_key(piece_key, np.uint64(stripe)), start + spare)
        for left_over in range(length % RUN):
            spare_rows[spare] = rows[run * RUN + left_over]
            spare += 1


@kernel
def _first_turns(stripes: int, key: np.uint64) -> NDArray[np.int64]:
    """Steps of about the golden ratio spread any few turns evenly over the piece, even if it is sorted."""
    step = (618 * stripes + 500) // 1000
    while math.gcd(step, stripes) != 1:
        step += 1
    turns = np.empty(stripes, np.int64)
    for turn in range(stripes):
        turns[(np.int64(key >> np.uint64(32)) + turn * step) % stripes] = turn
    return turns
