"""Cut a catalog's rows into parts."""

import math
from collections.abc import Iterable
from fractions import Fraction
from itertools import accumulate, pairwise
from numbers import Real

import numpy as np

from gpu_loader.arguments import whole_number
from gpu_loader.catalog.groups import RowGroups
from gpu_loader.errors import ArgumentError

_SPLIT = 0x73706C6974  # Sets this order apart from the shuffle's under the same seed.


def split_groups(groups: RowGroups, fractions: Iterable[float], seed: int) -> list[RowGroups]:
    """Lay the row groups end to end in seeded order, and cut at the nearest row."""
    from gpu_loader.plan.randomness import seeded_order  # numba is slow to import.

    seed = whole_number("seed", seed, None, None, kind="an int", bools=True)
    bounds = _bounds(fractions, int(groups.rows.sum()))
    order = seeded_order(len(groups), _SPLIT, seed)
    starts = np.empty(len(groups), np.int64)
    starts[order] = np.cumsum(groups.rows[order]) - groups.rows[order]
    parts = []
    for low, high in pairwise(bounds):
        first, stop = (np.clip(bound - starts, 0, groups.rows) for bound in (low, high))
        parts.append(groups.holding(groups.matches, groups.skip + first, stop - first))
    return parts


def _bounds(fractions: Iterable[float], rows: int) -> list[int]:
    given = list(fractions) if isinstance(fractions, Iterable) else []
    positive = all(isinstance(share, Real) and 0 < float(share) <= 1 for share in given)
    if not positive or not math.isclose(math.fsum(given), 1, abs_tol=1e-6):
        raise ArgumentError(
            f"split needs positive fractions that add up to 1, such as [0.9, 0.1], not {fractions!r}"
        )
    ends = list(accumulate((Fraction(float(share)) for share in given), initial=Fraction(0)))
    bounds = [math.floor(rows * end / ends[-1] + Fraction(1, 2)) for end in ends]
    for share, (low, high) in zip(given, pairwise(bounds), strict=True):
        if low == high:
            raise ArgumentError(f"a fraction of {share} of {rows:,} rows is no row at all; make it larger")
    return bounds
