"""The permutation of a window, in two levels so that it runs at the speed of the cache.

Each piece is permuted on its own. Its rows are then dealt into the window in runs, the pieces taking
turns in proportion to their lengths. What is left of each piece after its last whole run is pooled,
permuted and dealt as one more piece, so that every run starts on a cache line.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_loader.jit import kernel
from gpu_loader.plan.randomness import child_key, fill_permutation
from gpu_loader.plan.stretches import edges_of
from gpu_loader.plan.windows import Window

RUN = 16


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
        _permute_pieces(rows, spare_rows, self._rows[pieces.start : pieces.stop], self._key, pieces.start)
        return Placement(rows[:in_runs], run_slots, spare_rows, spare_slots)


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
    rows: NDArray[np.uint32],
    spare_rows: NDArray[np.uint32],
    lengths: NDArray[np.int64],
    key: np.uint64,
    first_piece: int,
) -> None:
    in_runs = spare = 0
    for piece, length in enumerate(lengths):
        piece_key = child_key(key, np.uint64(2 * (first_piece + piece)))
        fill_permutation(rows[in_runs : in_runs + length], piece_key, in_runs + spare)
        in_runs += length // RUN * RUN
        for left_over in range(length % RUN):
            spare_rows[spare] = rows[in_runs + left_over]
            spare += 1
