"""One share's rows, in order, from windows that are fetched and decoded ahead."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import tee
from typing import TypeVar

from gpu_loader.engines.protocol import memory_named
from gpu_loader.plan.shares import RemainingSteps
from gpu_loader.plan.windows import Window
from gpu_loader.windows.block import Block, Span, concat
from gpu_loader.windows.protocol import PendingWindow, WindowBuilder
from gpu_loader.windows.resident import Resident

_MOST_WINDOWS_AHEAD = 32

Receive = Callable[[PendingWindow], Block]
_Queue = deque[tuple[Window, PendingWindow]]
_Remaining = TypeVar("_Remaining", bound=RemainingSteps)


class Feed:
    """Holds two buffers' worth of decoded windows, and the compressed bytes of two more."""

    def __init__(
        self,
        windows: Iterator[Window],
        builder: WindowBuilder,
        buffer: int,
        receive: Receive,
        resident: Resident | None,
    ) -> None:
        self._windows, self._builder, self._receive = windows, builder, receive
        self._budget, self._resident = 2 * buffer, resident
        self._fetching: _Queue = deque()
        self._decoding: _Queue = deque()
        self._held_back: Window | None = None
        self._block = Block(0, {})
        self._at = 0
        self._copy_tail = False

    def take(self, size: int, most: int = 1) -> Block:
        """The next rows: `size` times some number from 1 to `most`."""
        if self._at == self._block.rows:
            self._next_window()
        count = (self._block.rows - self._at) // size
        if self._copy_tail and count <= 1:
            # The caller still holds one batch while asking for the next. If that batch is a copy, this
            # window's memory is free for the window after the next, and two are enough instead of three.
            self._block, self._at, self._copy_tail = concat([self._advance(self._block.rows)]), 0, False
        if count:
            return self._advance(min(count - self._copy_tail, most) * size)
        blocks = [self._advance(size)]
        while missing := size - sum(block.rows for block in blocks):
            self._next_window()
            blocks.append(self._advance(missing))
        return concat(blocks)

    def spans(self, rows: int) -> list[Span]:
        """The next rows, for a caller who will copy them."""
        spans = []
        while rows:
            if self._at == self._block.rows:
                self._next_window()
            start, self._at = self._at, min(self._at + rows, self._block.rows)
            spans.append(Span(self._block, start, self._at))
            rows -= self._at - start
        return spans

    def _advance(self, most: int) -> Block:
        start, self._at = self._at, min(self._at + most, self._block.rows)
        return self._block.slice(start, self._at)

    def _next_window(self) -> None:
        self._block, self._at = Block(0, {}), 0
        with memory_named(self._budget // 2, self._resident is not None):
            self.look_ahead()
            window, pending = self._decoding.popleft()
            self._block = self._receive(pending).slice(window.wanted.start, window.wanted.stop)
            if self._held_back:
                self.look_ahead()
        self._copy_tail = window.key is not None

    def look_ahead(self) -> None:
        """Start what the budget allows."""
        while self._fetch() and self._may_decode(self._fetching[0][0]):
            self._decoding.append(self._fetching.popleft())
            self._decoding[-1][1].start()

    def _fetch(self) -> bool:
        while self._has_room(self._fetching, 1) and (window := self._held_back or next(self._windows, None)):
            # Reading on into the next epoch would decode again what is just becoming resident.
            earlier = (each for each, _ in (*self._decoding, *self._fetching))
            if self._resident and self._resident.is_about_to_gain(window, earlier):
                self._held_back = window
                break
            self._held_back = None
            self._fetching.append((window, self._builder.prepare(window, self._resident)))
        return bool(self._fetching)

    def _may_decode(self, window: Window) -> bool:
        # A shuffled window is smaller than the buffer only where an epoch is, and two of those are enough.
        return self._has_room(self._decoding, window.rows if window.key is None else self._budget)

    def _has_room(self, queue: _Queue, rows: int) -> bool:
        held = sum(window.rows for window, _ in queue)
        return len(queue) < 2 or (len(queue) < _MOST_WINDOWS_AHEAD and held + rows <= self._budget)

    def close(self) -> None:
        self._fetching.clear()
        self._decoding.clear()
        self._block, self._at = Block(0, {}), 0
        self._builder.close()


def windows_ahead(
    upcoming: Iterator[_Remaining], readers: Sequence[Callable[[_Remaining], Iterator[Window]]]
) -> list[Iterator[Window]]:
    """For each reader, its windows through all the epochs."""
    return list(map(_windows, tee(upcoming, len(readers)), readers))


def _windows(
    upcoming: Iterator[_Remaining], read: Callable[[_Remaining], Iterator[Window]]
) -> Iterator[Window]:
    for number, remaining in enumerate(upcoming):
        empty = True
        for window in read(remaining):
            empty = False
            yield window
        if empty and number:  # A share that a whole epoch leaves empty is empty in all of them.
            return
