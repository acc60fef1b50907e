"""The dialect that DuckDB finds at the start of a delimited file. One that would lose rows is refused."""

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
from gpu_loader.sources.converting.text.stream import LONGEST_ROW, Undecodable, blocks, cursor_of, refusal

_MOST_TITLES, _LONGEST_SAMPLE = 20, 2**23
_LIMITS = f"comment = '', buffer_size = {2 * LONGEST_ROW}, max_line_size = {LONGEST_ROW}"

# In parallel, DuckDB guesses where rows start, and refuses good files whose quoted fields hold line ends.
FIELDS = f"""SELECT * FROM read_csv(?, auto_detect = false, delim = ?, quote = ?, escape = ?, skip = ?,
    header = ?, columns = ?, new_line = '\\n', allow_quoted_nulls = false, compression = 'none',
    hive_partitioning = false, parallel = false, {_LIMITS}, strict_mode = {{strict}})"""


@dataclass(frozen=True)
class Dialect:
    sep: str
    quote: str
    escape: str
    skip: int
    header: bool
    names: list[str]
    typed: list[bool]  # Whether DuckDB took each column for something other than text.
    has_spare: bool = False  # Every line ends in a separator, so the last column is none of the table's.

    def arguments(self) -> list[Any]:
        """For `FIELDS`. Columns go by number, since DuckDB's names ignore case."""
        columns = {f"c{at}": "VARCHAR" for at in range(len(self.names) + self.has_spare)}
        return [self.sep, self.quote, self.escape, self.skip, self.header, columns]


def find_dialect(database: Any, source: SourceFile, reading: Reading) -> Dialect:
    import duckdb

    sample = _sample(source, reading.encoding)
    lines = sample.split("\n")
    with memory_file() as file, contextlib.closing(cursor_of(database)) as cursor:
        file.write(sample.encode())
        file.flush()
        try:
            found = _sniff(cursor, path_of(file), reading)
            if reading.skip is None and (titles := _padded_titles(lines, found)):
                below = _sniff(cursor, path_of(file), replace(reading, skip=titles))
                if below.header and any(below.typed):
                    found, reading = below, replace(reading, skip=titles)
            if len(found.quote) != 1:  # Quotes may still come, but between tabs they are often plain text.
                quote = "" if found.sep not in ",;" and '"' in sample else '"'
                found = replace(found, quote=quote, escape=quote)
            first = _first_row(cursor, path_of(file), found)
        except duckdb.Error as error:
            raise refusal(source.shown, error) from None
    _refuse_misread_top(source.shown, found, lines, reading)
    is_unnamed = len(reading.names) == len(first) - 1 if reading.names else found.header
    if is_unnamed and all(line.rstrip(" ").endswith(found.sep) for line in lines[found.skip :] if line):
        found, first = replace(found, has_spare=True, typed=found.typed[:-1]), first[:-1]
    _refuse_doubtful_header(source.shown, found, first, reading)
    own = [name if found.header and name else f"column{at}" for at, name in enumerate(first)]
    return replace(found, names=reading.names or own)


def _sample(source: SourceFile, encoding: str) -> str:
    """The first lines. Bad bytes are reported later, when their column is known."""
    sample = ""
    with contextlib.closing(blocks(source, encoding, "replace")) as text:
        for block, _ in text:
            if sample.count("\n") > _MOST_TITLES or len(sample) > _LONGEST_SAMPLE:
                sample = sample[: sample.rfind("\n") + 1] or sample
                break
            sample += block
    if "\0" in sample[:100]:
        raise Undecodable(source.shown, encoding, 1, "")
    if not sample.strip():
        raise FileError(f"{source.shown} is empty; write it again or remove it")
    return sample


def _sniff(database: Any, path: str, reading: Reading) -> Dialect:
    import duckdb

    options = {"delim": reading.sep, "skip": reading.skip, "header": reading.header}
    given = {name: value for name, value in options.items() if value is not None}

    def sniff(ignore_errors: bool) -> Dialect:
        sep, quote, escape, skip, header, columns = database.execute(
            f"SELECT Delimiter, Quote, Escape, SkipRows, HasHeader, Columns FROM sniff_csv(?, {_LIMITS}, "
            f"nullstr = ?, ignore_errors = ?{''.join(f', {name} = ?' for name in given)})",
            [path, ["", *MARKERS, *reading.nulls], ignore_errors, *given.values()],
        ).fetchone()
        names, typed = [each["name"] for each in columns], [each["type"] != "VARCHAR" for each in columns]
        return Dialect(sep, quote, escape if len(escape) == 1 else quote, skip, header, names, typed)

    with contextlib.suppress(duckdb.InvalidInputException):
        if len((found := sniff(False)).names) > 1:
            return found
    # One bad row makes DuckDB take whole lines for fields. This way the reading stops at that row's line.
    return sniff(True)


def _padded_titles(lines: list[str], found: Dialect) -> int:
    """The lines above a full row of names, if each has at most its first cell filled, as a spreadsheet's."""
    for at, line in enumerate(lines[: _MOST_TITLES + 1]):
        cells = _cells(line, found.sep)
        if any(cells[1:]):
            is_header = len(cells) == len(found.names) > 2 and all(cells) and not any(map(is_value, cells))
            return at if is_header and at > found.skip and not is_value(_cells(lines[0], found.sep)[0]) else 0
    return 0


def _cells(line: str, sep: str) -> list[str]:
    """Roughly: enough to see which are filled."""
    return [
        field.strip(' "')
        for field in re.sub(r'"[^"]+"', lambda found: found[0].replace(sep, ""), line).split(sep)
    ]


def _first_row(database: Any, path: str, found: Dialect) -> list[str]:
    """As it is written: DuckDB renames columns that are repeated, or that differ only in case."""
    sql = FIELDS.format(strict="false, null_padding = true") + " LIMIT 1"
    row = database.execute(sql, [path, *replace(found, header=False).arguments()]).fetchone()
    return [(field or "").strip() for field in row or [""] * len(found.names)]


def _refuse_misread_top(shown: str, found: Dialect, lines: list[str], reading: Reading) -> None:
    """DuckDB passes over any rows that differ from those below them, and takes a padded title for names."""
    if len(found.names) == 1:
        rows = [line for line in lines if line.strip() and not line.startswith(found.quote or "\n")]
        parted = sum(bool(re.search(r"[,;|\t]|::|\d +-?\d+\.?\d*( |$)", line)) for line in rows)
        if reading.sep is None and 2 * parted > len(rows) > 1:
            raise FileError(
                f"{shown} reads as one column, and seems to have more; give its separator, as in "
                "csv={'sep': '::'} (--sep), or the lines above its header with 'skip' (--skip)"
            )
    if reading.skip is not None:
        return
    if passed := [line for line in lines[: found.skip] if line.strip()]:
        is_plain = any(found.typed) or not any(found.sep in line for line in passed)
        if not (found.header and is_plain and len(passed) <= _MOST_TITLES):
            raise FileError(
                f"{shown}, line {found.skip + 1}, has {len(found.names)} fields, unlike the lines above it; "
                f"mend the file, or if those are titles, pass csv={{'skip': {found.skip}}} (--skip)"
            )
    top = lines[found.skip :][: _MOST_TITLES + 1]
    sparse = len(list(takewhile(lambda line: _is_sparse(line, found), top)))
    if found.header and len(found.names) > 1 and 0 < sparse < len(top):
        raise FileError(
            f"{shown}, line {found.skip + 1}, names few of the columns; if it is a title, pass "
            f"csv={{'skip': {found.skip + sparse}}} (--skip), and if it is the header, {found.skip}"
        )


def _is_sparse(line: str, found: Dialect) -> bool:
    filled = list(map(bool, _cells(line, found.sep)))
    is_after_index = filled == [False, True]  # pandas leaves the name of its index empty.
    return sum(filled) + is_after_index < max(2, len(found.names) / 2)


def _refuse_doubtful_header(shown: str, found: Dialect, first: list[str], reading: Reading) -> None:
    """DuckDB takes any first row that is unlike the rest for a header, and any that is above plain text."""
    names, where = reading.names, f"{shown}, line {found.skip + 1},"
    if names and len(names) != len(first):
        raise FileError(
            f"{where} has {len(first)} fields separated by {found.sep!r}, and csv= has {len(names)} names; "
            "name every column, or give the 'sep' (--sep)"
        )
    if not found.header or reading.header or [*map(str.lower, names or ())] == [*map(str.lower, first)]:
        return
    blanks = ("", *MARKERS, *reading.nulls)
    above = [field for field, typed in zip(first, found.typed, strict=True) if typed and field not in blanks]
    has_name, has_value = 2 * sum(map(is_value, above)) < len(above) + bool(above), any(map(is_value, first))
    if (has_value or not has_name) if names else (has_value and not has_name):
        raise FileError(
            f"{where} may be a header or a row; say which with csv={{'header': True}} or False "
            "(--header or --no-header)"
        )
