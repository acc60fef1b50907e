"""Share out what is left of an epoch between the ranks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpu_loader.errors import ArgumentError
from gpu_loader.plan.position import Leg, Pace, Position
from gpu_loader.plan.steps import Schedule, equal_shares
from gpu_loader.plan.windows import EpochOrder, Window

Stretches = NDArray[np.int64]
"""Sorted, disjoint `[start, stop)` pairs of positions in the epoch's order. None crosses a lane."""


@dataclass(frozen=True)
class Plan:
    """Everything that decides the order of the rows."""

    group_rows: NDArray[np.int64]
    shuffle: bool
    seed: int
    buffer: int
    lanes: int | None

    @cached_property
    def num_rows(self) -> int:
        return int(self.group_rows.sum())

    def stride(self, pace: Pace) -> int:
        """The rows that one share gives per step."""
        if self.lanes is None:
            return pace.batch_size
        if self.lanes % pace.size:
            sizes = [size for size in range(1, self.lanes + 1) if self.lanes % size == 0]
            raise ArgumentError(f"lanes={self.lanes} cannot serve {pace.size} ranks; it serves {sizes} ranks")
        per_rank = self.lanes // pace.size
        if pace.batch_size % per_rank:
            lower = max(per_rank, pace.batch_size // per_rank * per_rank)
            raise ArgumentError(
                f"lanes={self.lanes} does not divide the global batch of {pace.size} x {pace.batch_size} "
                f"rows; use a batch_size that is a multiple of {per_rank}, as {lower} or {lower + per_rank}"
            )
        return pace.batch_size // per_rank

    def whole_epoch(self, pace: Pace) -> Schedule:
        """The steps of an epoch taken at one pace. Raises if that would strand rows or yield nothing."""
        count = self.lanes or pace.size
        schedule = Schedule(equal_shares(self.num_rows, count), self.stride(pace), pace.ending)
        if schedule.stranded:
            raise ArgumentError(
                f"{self.num_rows} rows cannot give each of {count} {'lanes' if self.lanes else 'ranks'} a "
                f"row in every step at batch_size={pace.batch_size}; pass pad_last=True to add filler rows, "
                "or drop_last=True to leave the odd rows out"
            )
        if not schedule.steps:
            raise ArgumentError(
                f"drop_last=True leaves no step: there are {self.num_rows} rows, and a step takes "
                f"{pace.size} x {pace.batch_size}; lower batch_size, or use pad_last=True instead"
            )
        return schedule

    def assign(self, position: Position, pace: Pace) -> "Assignment":
        """The rest of the epoch at `position`, for a job that goes on at `pace`."""
        legs = position.legs
        lanes = equal_shares(self.num_rows, self.lanes or (legs[0].pace if legs else pace).size)
        lane_edges = _edges(lanes)
        unread = np.stack([lane_edges[:-1], lane_edges[1:]], axis=1)
        schedule = self._schedule(lanes, pace)
        left = lanes
        for number, leg in enumerate(legs, 1):
            earlier = self._schedule(left, leg.pace)
            if leg.steps > earlier.steps:
                raise ArgumentError(f"the position is past the end of epoch {position.epoch}")
            if number == len(legs) and (leg.steps == earlier.steps or self._alike(leg.pace, pace)):
                # Carrying on with the old steps applies the end rule once, and keeps a finished epoch so.
                start = Position(position.epoch, legs[:-1])
                return Assignment(self, start, leg.pace, leg.steps, earlier, lane_edges, unread)
            edges, taken = _edges(earlier.shares), earlier.taken(leg.steps)
            unread = _select(unread, edges[:-1] + taken, edges[1:])
            left = earlier.shares - taken
            schedule = self._schedule(left, pace)
        return Assignment(self, position, pace, 0, schedule, lane_edges, unread)

    def _schedule(self, left: NDArray[np.int64], pace: Pace) -> Schedule:
        shares = left if self.lanes else equal_shares(int(left.sum()), pace.size)
        return Schedule(shares, self.stride(pace), pace.ending)

    def _alike(self, old: Pace, new: Pace) -> bool:
        if self.lanes is None:
            return old == new
        return old.ending == new.ending and self.stride(old) == self.stride(new)


@dataclass(frozen=True)
class Assignment:
    """One leg of an epoch: a share for each rank or, with fixed lanes, for each lane."""

    plan: Plan
    start: Position
    pace: Pace
    done: int
    """Steps of the schedule that an earlier pass took."""
    schedule: Schedule
    lane_edges: NDArray[np.int64]
    unread: Stretches

    @property
    def steps_left(self) -> int:
        return self.schedule.steps - self.done

    def position_after(self, steps: int) -> Position:
        return self.start.then(Leg(self.pace, self.done + steps))

    def windows(self, share: int) -> Iterator[Window]:
        """The windows that hold the rows which this share has still to give, in order."""
        first = int(self.schedule.shares[:share].sum())
        start, stop = (first + self.schedule.taken(at)[[share]] for at in (self.done, self.schedule.steps))
        for low, high in _select(self.unread, start, stop).tolist():
            lane = int(self.lane_edges.searchsorted(low, "right")) - 1
            yield from self._order.windows(lane, range(*self.lane_edges[lane : lane + 2]), range(low, high))

    @cached_property
    def _order(self) -> EpochOrder:
        plan = self.plan
        return EpochOrder(plan.group_rows, plan.buffer, plan.seed if plan.shuffle else None, self.start.epoch)


def _edges(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(lengths)])


def _select(stretches: Stretches, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> Stretches:
    """Lay the stretches end to end, and keep what falls in any `[starts[i], stops[i])` of that line."""
    edges = _edges(stretches[:, 1] - stretches[:, 0])
    cuts = np.unique(np.concatenate([edges, starts, stops]))
    kept = starts.searchsorted(cuts[:-1], "right") > stops.searchsorted(cuts[:-1], "right")
    low, high = cuts[:-1][kept], cuts[1:][kept]
    owner = edges.searchsorted(low, "right") - 1
    shift = stretches[owner, 0] - edges[owner]
    return np.stack([low + shift, high + shift], axis=1)
