"""A text file's rows, as columns whose every value is still a string."""

import csv
import json
import uuid
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpu_loader.errors import ColumnError, FileError
from gpu_loader.sources.converting.options import Reading
from gpu_loader.sources.converting.source_file import SourceFile
from gpu_loader.sources.converting.text.dialect import FIELDS, Dialect, find_dialect
from gpu_loader.sources.converting.text.parts import AfterAnObject, OutsideQuotes, Parts
from gpu_loader.sources.converting.text.stream import Undecodable, blocks, query

Structure = Any
"""Of JSON values, as DuckDB gives it: a dict for objects, a list of one for arrays, or a type's name."""


@dataclass(frozen=True)
class Fields:
    schema: pa.Schema
    batches: Generator[pa.RecordBatch]
    header_line: int = 1
    quoted: set[str] = field(default_factory=set)
    """The leaves that JSON marks as strings, which are never numbers."""


def delimited_fields(database: Any, source: SourceFile, reading: Reading) -> Fields:
    dialect = find_dialect(database, source, reading)
    names = dialect.names
    if repeated := [name for at, name in enumerate(names) if name in names[:at]]:
        raise ColumnError(
            f"{source.shown}, line {dialect.skip + 1}, has two columns named {repeated[0]!r}; rename one, or "
            "pass csv={'names': [...], 'header': ...} (--names)"
        )

    def batches() -> Generator[pa.RecordBatch]:
        rows = _all_rows(database, source, reading.encoding, dialect)
        try:
            with closing(rows):
                for batch in rows:
                    if dialect.quote == "'":
                        _refuse_joined_lines(source.shown, batch)
                    if dialect.has_spare:
                        batch = _without_spare(source.shown, batch)
                    yield _without_empty_rows(batch).rename_columns(names)
        except Undecodable as error:
            before = error.before.replace(dialect.sep, "\t")
            at = min(len(next(csv.reader([before], delimiter="\t")) or [""]), len(names)) - 1
            raise Undecodable(source.shown, reading.encoding, error.line, before, names[at]) from None

    return Fields(pa.schema([(name, pa.string()) for name in names]), batches(), dialect.skip + 1)


def _all_rows(
    database: Any, source: SourceFile, encoding: str, dialect: Dialect
) -> Generator[pa.RecordBatch]:
    """DuckDB drops an unfinished last row in silence. So a row of ours ends each part, and must arrive."""
    mark, quote, sql = str(uuid.uuid4().int), dialect.quote, FIELDS.format(strict="true")
    ending = f"\n{quote}{mark}{quote}{dialect.sep * (len(dialect.names) + dialect.has_spare - 1)}\n"
    parts, count = Parts(blocks(source, encoding), OutsideQuotes(quote, dialect.escape)), 0
    while not parts.is_over:
        text, is_whole = chain(parts.take(), [(ending, 0.0)]), False
        rows = query(database, source, text, sql, *dialect.arguments(), lines_before=parts.lines)
        with closing(rows):
            for batch in filter(len, rows):
                is_whole = batch[0][-1].as_py() == mark
                count += len(batch) - is_whole
                yield batch[: len(batch) - is_whole]
        if not is_whole:
            raise FileError(
                f"{source.shown} cannot be read past its first {count:,} rows; close the next one's quote"
            )
        dialect = replace(dialect, skip=0, header=False)


def _refuse_joined_lines(shown: str, batch: pa.RecordBatch) -> None:
    """DuckDB may take two apostrophes for quotes, and the rows between them for one field."""
    for column in batch.columns:
        if len(joined := column.filter(pc.match_substring(column, "\n"))):
            start = "'" + joined[0].as_py().partition("\n")[0][:60]
            raise FileError(
                f"{shown} has an apostrophe that reads as a quote round several lines, at {start!r}; "
                "put that field in double quotes"
            )


def _without_spare(shown: str, batch: pa.RecordBatch) -> pa.RecordBatch:
    spare, count = batch.columns[-1].drop_null(), batch.num_columns - 1
    if len(filled := spare.filter(pc.match_substring_regex(spare, r"\S"))):
        raise FileError(
            f"{shown} has {filled[0].as_py()[:60]!r} after its {count} named columns; mend that line, or "
            "name every column with csv={'names': [...]} (--names)"
        )
    return batch.remove_column(count)


def _without_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A spreadsheet saves an empty row as a line of separators."""
    if not all(column.null_count for column in batch.columns):
        return batch
    return batch.filter(reduce(pc.or_, (column.is_valid() for column in batch.columns)))


def _json_query(
    database: Any, source: SourceFile, encoding: str, sql: str, *arguments: Any
) -> Generator[pa.RecordBatch]:
    parts = Parts(blocks(source, encoding), AfterAnObject())
    while not parts.is_over:
        yield from query(database, source, parts.take(), sql, *arguments, lines_before=parts.lines)


def json_structure(database: Any, source: SourceFile, reading: Reading) -> Structure:
    sql = """SELECT json_group_structure(json) AS structure, count(*) AS count
        FROM read_json_objects(?, format = 'auto', compression = 'none')"""
    found = [batch.to_pylist()[0] for batch in _json_query(database, source, reading.encoding, sql)]
    structure: Structure = reduce(joined, (json.loads(part["structure"] or "{}") for part in found))
    if not isinstance(structure, dict):
        raise FileError(f"{source.shown} is not a table; JSON Lines has one object with keys on each line")
    members = [key for part in structure.values() for key in (part if isinstance(part, dict) else "-")]
    if members and all(map(str.isdigit, members)) and found[0]["count"] == 1:
        raise FileError(
            f"{source.shown} is one object that holds whole columns; write one object for each row, as "
            "pandas does with to_json(orient='records', lines=True)"
        )
    return structure


def joined(one: Structure, other: Structure) -> Structure:
    """The structure that holds both."""
    if "NULL" in (one, other):
        return other if one == "NULL" else one
    if isinstance(one, dict) and isinstance(other, dict):
        return {key: joined(one.get(key, "NULL"), other.get(key, "NULL")) for key in one | other}
    if isinstance(one, list) and isinstance(other, list):
        return [joined(one[0], other[0])]
    return one if one == other else "JSON"


def json_fields(
    database: Any, source: SourceFile, reading: Reading, structure: dict[str, Structure]
) -> Fields:
    import duckdb

    quoted = set()

    def types_of(part: Structure, leaf: str) -> tuple[Any, pa.DataType]:
        if isinstance(part, dict) and part:
            members = {key: types_of(each, f"{leaf}.{key}") for key, each in part.items()}
            return (
                duckdb.struct_type({key: each[0] for key, each in members.items()}),
                pa.struct({key: each[1] for key, each in members.items()}),
            )
        if isinstance(part, list):
            theirs, ours = types_of(part[0], leaf)
            return duckdb.list_type(theirs), pa.list_(ours)
        if part == "VARCHAR":
            quoted.add(leaf)
        return duckdb.sqltype("VARCHAR"), pa.string()

    if not structure:
        raise FileError(f"{source.shown} has no keys; JSON Lines has one object on each line")
    columns = {name: types_of(part, name) for name, part in structure.items()}
    sql = """SELECT * FROM read_json(?, columns = ?, records = true, format = 'auto', compression = 'none',
        hive_partitioning = false)"""
    types = {name: str(each[0]) for name, each in columns.items()}
    batches = _json_query(database, source, reading.encoding, sql, types)
    return Fields(pa.schema({name: each[1] for name, each in columns.items()}), batches, quoted=quoted)
