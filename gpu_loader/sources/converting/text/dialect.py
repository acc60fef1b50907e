"""The dialect that DuckDB finds at the start of a delimited file, unless it would lose rows."""

import contextlib
import re
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from gpu_loader.errors import FileError
from gpu_loader.sources.converting.memory_files import memory_file, path_of
from gpu_loader.sources.converting.options import Reading
from gpu_loader.sources.converting.source_file import SourceFile
from gpu_loader.sources.converting.text.forms import MARKERS, is_value
from gpu_loader.sources.converting.text.stream import Undecodable, blocks, connect, refusal

_SAMPLE_LINES, _LONGEST_SAMPLE = 20, 2**23


@dataclass(frozen=True)
class Dialect:
    sep: str
    quote: str
    escape: str
    skip: int
    header: bool
    names: list[str]
    typed: list[bool]  # Whether DuckDB took each column for something other than text.

    def arguments(self) -> list[Any]:
        """For `FIELDS`. Columns go by number, since DuckDB's names ignore case."""
        columns = {f"c{at}": "VARCHAR" for at in range(len(self.names))}
        return [self.sep, self.quote, self.escape, self.skip, self.header, columns]


FIELDS = """SELECT * FROM read_csv(?, auto_detect = false, delim = ?, quote = ?, escape = ?, skip = ?,
    header = ?, columns = ?, comment = '', new_line = '\\n', allow_quoted_nulls = false,
    compression = 'none', hive_partitioning = false, buffer_size = 4194304, max_line_size = 2097152,
    strict_mode = {strict})"""


def find_dialect(source: SourceFile, reading: Reading) -> Dialect:
    sample, database = _sample(source, reading.encoding), connect(threads=1)
    import duckdb

    with memory_file() as file, contextlib.closing(database):
        file.write(sample.encode())
        file.flush()
        try:
            return _Sample(database, path_of(file), sample, reading).dialect(source.shown)
        except duckdb.Error as error:
            raise refusal(source.shown, error) from None


def _sample(source: SourceFile, encoding: str) -> str:
    """The first lines. Bad bytes are reported later, when their column is known."""
    sample = ""
    with contextlib.closing(blocks(source, encoding, "replace")) as text:
        for block, _ in text:
            if sample.count("\n") >= _SAMPLE_LINES or len(sample) > _LONGEST_SAMPLE:
                sample = sample[: sample.rfind("\n") + 1] or sample
                break
            sample += block
    if "\0" in sample[:100]:
        raise Undecodable(source.shown, encoding, 1, "")
    if not sample.strip():
        raise FileError(f"{source.shown} is empty; write it again or remove it")
    return sample


class _Sample:
    def __init__(self, database: Any, path: str, text: str, reading: Reading) -> None:
        self._database, self._path, self._text, self._reading = database, path, text, reading
        self._lines = text.split("\n")

    def dialect(self, shown: str) -> Dialect:
        reading = self._reading
        found = self._below_titles() if reading.skip is None else self._sniff(reading.skip)
        first = self._first_row(found)
        header = self._has_header(found, first)
        while header and len(first) > 1 and not first[-1] and self._all_end_with(found):
            first.pop()  # Each line ends with a separator.
        if reading.names and len(reading.names) != len(first):
            raise FileError(
                f"{shown}, line {found.skip + 1}, has {len(first)} fields parted by {found.sep!r}, and "
                f"csv= has {len(reading.names)} names; name every column, or give the 'sep' (--sep)"
            )
        own = [name if header and name else f"column{at}" for at, name in enumerate(first)]
        return replace(found, header=header, names=reading.names or own)

    def _all_end_with(self, found: Dialect) -> bool:
        return all(line.endswith(found.sep) for line in self._lines[found.skip :] if line)

    def _below_titles(self) -> Dialect:
        """DuckDB passes over any rows that do not fit those below them. Only titles above a header may go."""
        import duckdb

        blank = len(list(takewhile(lambda line: not line.strip(), self._lines)))
        strict = None
        with contextlib.suppress(duckdb.InvalidInputException):
            strict = self._sniff_once(None, lenient=False)
        if strict and len(strict.names) > 1:
            passed = sum(not _is_title(line, strict) for line in self._lines[: strict.skip])
            if strict.skip == blank == self._titles(strict):
                return strict
            # A title may hold a separator. Names above numbers show that it was not the header.
            is_sure = 0 < passed <= 2 and strict.skip <= _SAMPLE_LINES and any(strict.typed)
            if is_sure and self._has_header(strict, self._first_row(strict)):
                return strict
        plain = self._sniff(blank)
        lower = self._sniff_once(min(_SAMPLE_LINES, len(self._lines) // 2), lenient=True)
        for guess in filter(None, (strict, plain, lower)):
            if len(guess.names) > 1 and (titles := self._titles(guess)) > blank:
                below = self._sniff(titles)
                if len(below.names) > 1 and self._has_header(below, self._first_row(below)):
                    return below
        return plain

    def _titles(self, found: Dialect) -> int:
        top = self._lines[: _SAMPLE_LINES + 1]
        count = len(list(takewhile(lambda line: _is_title(line, found), top)))
        return count if count < len(top) else 0

    def _sniff(self, skip: int) -> Dialect:
        """One bad row makes DuckDB take whole lines for fields. The row is refused later, with its line."""
        import duckdb

        with contextlib.suppress(duckdb.InvalidInputException):
            if len((found := self._sniff_once(skip, lenient=False)).names) > 1:
                return found
        return self._sniff_once(skip, lenient=True)

    def _sniff_once(self, skip: int | None, lenient: bool) -> Dialect:
        given = {"delim": self._reading.sep, "skip": skip, "nullstr": ["", *MARKERS, *self._reading.nulls]}
        given = {name: value for name, value in given.items() if value is not None} | {
            "ignore_errors": lenient
        }
        sep, quote, escape, skipped, header, columns = self._database.execute(
            "SELECT Delimiter, Quote, Escape, SkipRows, HasHeader, Columns FROM sniff_csv(?, comment = '', "
            "buffer_size = 4194304, max_line_size = 2097152, "
            f"{', '.join(f'{name} = ?' for name in given)})",
            [self._path, *given.values()],
        ).fetchone()
        if len(quote) != 1:  # Quotes may still come, but between tabs they are often part of the text.
            quote = "" if sep not in ",;" and '"' in self._text else '"'
        names, typed = [each["name"] for each in columns], [each["type"] != "VARCHAR" for each in columns]
        escape = escape if len(escape) == 1 else quote
        return Dialect(sep, quote, escape, skipped if skip is None else skip, header, names, typed)

    def _first_row(self, found: Dialect) -> list[str]:
        sql = FIELDS.format(strict="false, null_padding = true, parallel = false") + " LIMIT 1"
        row = self._database.execute(sql, [self._path, *replace(found, header=False).arguments()]).fetchone()
        return [(field or "").strip() for field in row or [""] * len(found.names)]

    def _has_header(self, found: Dialect, first: list[str]) -> bool:
        """DuckDB takes any first row that is unlike the rest for a header, and any above plain text."""
        names = self._reading.names
        if self._reading.header is not None:
            return self._reading.header
        if names and [name.lower() for name in names] == [field.lower() for field in first]:
            return True
        above_values = [field for field, typed in zip(first, found.typed, strict=True) if typed]
        if above_values:
            blanks = ("", *MARKERS, *self._reading.nulls)
            return not all(field in blanks or is_value(field) for field in above_values)
        return not names and found.header and not any(map(is_value, first))


def _is_title(line: str, found: Dialect) -> bool:
    """Whether a line fills fewer than half of the columns. A spreadsheet pads its titles with separators."""
    filled = [bool(field.strip(' "')) for field in re.sub(r'"[^"]+"', "x", line).split(found.sep)]
    is_after_index = filled == [False, True]  # pandas leaves the name of its index empty.
    return sum(filled) + is_after_index < max(2, len(found.names) / 2)
