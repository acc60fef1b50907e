"""How many steps a set of shares takes, and how many rows each share gives at each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Ending = Literal["short", "drop", "pad"]

# BatchNorm cannot train on a single row.
_LEAST_LAST_ROWS = 2


def equal_shares(rows: int, count: int) -> NDArray[np.int64]:
    """Lengths that differ by at most one, the longer ones first."""
    return rows // count + (np.arange(count) < rows % count)


@dataclass(frozen=True)
class Schedule:
    """Shares, whose lengths differ by at most one, each read `stride` rows at a time."""

    shares: NDArray[np.int64]
    stride: int
    ending: Ending

    @cached_property
    def steps(self) -> int:
        shortest, longest = int(self.shares.min()), int(self.shares.max())
        if self.ending == "drop":
            return shortest // self.stride
        steps = -(-longest // self.stride)
        return steps if self.ending == "pad" else min(steps, shortest)

    @property
    def stranded(self) -> int:
        """Rows that no step can hold, because some share would be empty in it."""
        return int((self.shares - self.taken(self.steps)).sum()) if self.ending == "short" else 0

    @cached_property
    def full_steps(self) -> int:
        """The leading steps in which every share gives `stride` rows."""
        shortest = int(self.shares.min())
        if self.ending == "short" and self.steps >= 2 and self.stride > 1:
            last = shortest - (self.steps - 1) * self.stride
            if last < _LEAST_LAST_ROWS:
                return self.steps - 2
        return min(self.steps, shortest // self.stride)

    def taken(self, steps: int) -> NDArray[np.int64]:
        """The rows that each share has given after this many steps."""
        if self.ending == "short" and self.full_steps < steps < self.steps:
            before = self.full_steps * self.stride
            return before + (self.shares - before + 1) // 2
        return np.minimum(self.shares, steps * self.stride)
