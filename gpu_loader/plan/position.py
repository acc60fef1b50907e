"""A place in the stream of batches, the same on every rank."""

from dataclasses import dataclass
from typing import NamedTuple

from gpu_loader.plan.steps import Ending


class Pace(NamedTuple):
    """How a job consumes rows."""

    size: int
    batch_size: int
    ending: Ending


class Leg(NamedTuple):
    """Steps taken at one pace."""

    pace: Pace
    steps: int


@dataclass(frozen=True)
class Position:
    """An epoch, and the legs of it that are done."""

    epoch: int = 0
    legs: tuple[Leg, ...] = ()

    @property
    def steps(self) -> int:
        return sum(leg.steps for leg in self.legs)

    def then(self, leg: Leg) -> "Position":
        return Position(self.epoch, (*self.legs, leg)) if leg.steps else self

    def back(self, steps: int) -> "Position":
        """The position so many steps earlier in this epoch."""
        if not steps:
            return self
        last = self.legs[-1]
        undone = min(steps, last.steps)
        before = Position(self.epoch, self.legs[:-1])
        return before.then(Leg(last.pace, last.steps - undone)).back(steps - undone)
