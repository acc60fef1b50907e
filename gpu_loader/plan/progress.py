"""Where a loader is, and where its next pass starts."""

import warnings
from collections import deque

from gpu_loader.errors import ArgumentError, LoaderWarning
from gpu_loader.plan.position import Position
from gpu_loader.plan.shares import RemainingSteps

# A pipeline that fetches ahead can be this many epochs ahead only if each has a single step.
_EPOCHS_REMEMBERED = 256


class Progress:
    def __init__(self) -> None:
        self._position = Position()
        self._remaining: RemainingSteps | None = None
        self.taken = 0
        """Steps of the current leg that were handed out."""
        self.loaded = False
        """Whether the next pass starts at a loaded position."""
        self._asked_again = False
        self._restarts = 0
        self._earlier: deque[tuple[Position, int]] = deque(maxlen=_EPOCHS_REMEMBERED)

    @property
    def position(self) -> Position:
        return self._remaining.position_after(self.taken) if self._remaining else self._position

    @property
    def steps_left(self) -> int | None:
        """In the epoch that the latest pass ran, if the loader is still there."""
        return self._remaining.steps_left - self.taken if self._remaining else None

    def move_to(self, position: Position, *, loaded: bool = False) -> None:
        self._position, self._remaining, self.taken, self.loaded = position, None, 0, loaded
        self._asked_again, self._restarts = False, 0
        self._earlier.clear()

    def set_epoch(self, epoch: int) -> bool:
        """Choose the next pass's epoch. True if that leaves the current one."""
        if epoch != self.position.epoch:
            self.move_to(Position(epoch))
            return True
        self._asked_again = True
        return False

    def next_start(self) -> Position:
        """Where a pass would start now."""
        position = self.position
        if self.loaded:
            return position
        return Position(position.epoch + (self.steps_left == 0 and not self._asked_again))

    def start_pass(self, shuffled: bool) -> Position:
        start = self.next_start()
        if start.epoch > self.position.epoch:
            self.end_epoch()
        elif self.taken:
            self._restarts = 0 if self._asked_again else self._restarts + 1
            self._earlier.clear()
            if shuffled and self._restarts == 2:
                warnings.warn(
                    f"epoch {start.epoch} starts over for the second time, in the same order, because each "
                    "loop was left early; call set_epoch(n) before each loop, or take batches from one "
                    "loader.repeat()",
                    LoaderWarning,
                    stacklevel=4,
                )
        self._position, self._remaining, self.taken = start, None, 0
        self._asked_again = False
        return start

    def begin(self, remaining: RemainingSteps) -> None:
        self._remaining, self.taken = remaining, 0

    def end_epoch(self) -> None:
        position = self.position
        if self.taken:
            self._earlier.append((position, self.taken))
        self._position, self._remaining, self.taken = Position(position.epoch + 1), None, 0
        self.loaded, self._asked_again, self._restarts = False, False, 0

    def before(self, batches: int) -> Position:
        """The position as it was before the latest `batches` were handed out."""
        left = batches
        for position, taken in ((self.position, self.taken), *reversed(self._earlier)):
            if left <= taken:
                return position.back(left)
            left -= taken
        raise ArgumentError(
            f"unconsumed={batches}, but only {batches - left} batches were handed out since the loader was "
            "last positioned; pass the number that your pipeline holds and has not trained on"
        )
