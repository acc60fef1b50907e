"""Text, cut between rows. DuckDB holds all that one query has read from a pipe until it ends.

A cut that fell inside a row would make that part fail, and so could lose nothing in silence.
"""

import re
from collections.abc import Callable, Iterator

from gpu_loader.sources.converting.text.stream import LONGEST_ROW, Block

_PART_CHARACTERS = 2**25


class Parts:
    """`ends_a_row` is given all the text in order, and says whether a row ends with the latest line."""

    def __init__(self, text: Iterator[Block], ends_a_row: Callable[[str], bool]) -> None:
        self.lines, self.is_over = 0, False
        self._text, self._ends_a_row, self._unended = text, ends_a_row, ""

    def take(self) -> Iterator[Block]:
        size, share = 0, 1.0
        for block, share in self._text:
            stop = block.rfind("\n") + 1 or len(block)
            text, self._unended = self._unended + block[:stop], block[stop:]
            self.lines, size = self.lines + text.count("\n"), size + len(text)
            yield text, share
            if self._ends_a_row(text) and text.endswith("\n") and size >= _PART_CHARACTERS:
                return
        self.is_over = True
        yield self._unended, share


class OutsideQuotes:
    def __init__(self, quote: str, escape: str) -> None:
        self._quote, self._escape, self._is_open, self._since_quote = quote, escape, False, 0

    def __call__(self, text: str) -> bool:
        if self._quote and self._quote in text:
            if self._escape != self._quote:
                text = re.sub(f"{re.escape(self._escape)}.", "", text)
            self._is_open, self._since_quote = self._is_open != text.count(self._quote) % 2, 0
        else:
            self._since_quote += len(text)
            # A quote that stays open for longer than any row was plain text, as in 5" disk.
            self._is_open &= self._since_quote <= LONGEST_ROW
        return not self._is_open


class AfterAnObject:
    """JSON that is one array is never cut."""

    def __init__(self) -> None:
        self._first = ""

    def __call__(self, text: str) -> bool:
        self._first = self._first or text.lstrip()[:1]
        line = text.rstrip().rpartition("\n")[2]
        return self._first == "{" and line.startswith("{") and line.endswith("}")
