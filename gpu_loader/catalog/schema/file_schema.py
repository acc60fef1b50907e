"""One schema, flattened to its leaves. Files with the same schema share one."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from gpu_loader.errors import FileError
from gpu_loader.parquet.limits import MAX_COLUMNS, MAX_NESTING
from gpu_loader.parquet.types import plain_type

Nesting = Literal["scalar", "list", "fixed"]


class Location(NamedTuple):
    """Where a file keeps a leaf."""

    column: int  # The Parquet column index.
    path: tuple[str, ...]  # Field names, from the top-level column down through structs.
    int96: bool


class Shape(NamedTuple):
    """A leaf's type, without the differences that never reach a tensor."""

    value_type: pa.DataType
    nesting: Nesting = "scalar"
    width: int = 1
    unsupported: str | None = None

    @property
    def is_null(self) -> bool:
        return self.nesting == "scalar" and not self.unsupported and pa.types.is_null(self.value_type)

    def __str__(self) -> str:
        if self.unsupported:
            return self.unsupported
        if self.nesting == "fixed":
            return f"fixed_size_list<{self.value_type}>[{self.width}]"
        return f"list<{self.value_type}>" if self.nesting == "list" else str(self.value_type)


class StoredLeaf(NamedTuple):
    """A leaf as one file's schema has it."""

    location: Location
    shape: Shape

    @property
    def name(self) -> str:
        return ".".join(self.location.path)


@dataclass(frozen=True, eq=False)
class FileSchema:
    """The leaves of a schema, in order."""

    leaves: tuple[StoredLeaf, ...]

    @cached_property
    def locations(self) -> dict[str, Location]:
        """The leaves that have values to read."""
        return {stored.name: stored.location for stored in self.leaves if not stored.shape.is_null}

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        return {stored.name: stored.shape.value_type for stored in self.leaves}

    @classmethod
    def of(cls, arrow_schema: pa.Schema, parquet_schema: Any, shown: str) -> "FileSchema":
        if len(parquet_schema) > MAX_COLUMNS:
            raise FileError(
                f"{shown} has {len(parquet_schema):,} columns, past the limit of {MAX_COLUMNS:,}; "
                "store wide features as a fixed-size list"
            )
        leaves, column = [], 0
        for field in arrow_schema:
            if _depth(field.type) > MAX_NESTING:
                raise FileError(
                    f"column {field.name!r} of {shown} is nested deeper than the limit of {MAX_NESTING}; "
                    "write it again, flatter"
                )
            for path, kind in _flatten((field.name,), field.type):
                stored = parquet_schema.column(column)
                stored.path  # noqa: B018 (Raises unless it is UTF-8.)
                # pyarrow gives an interval as plain bytes, which would be hashed.
                interval = stored.converted_type == "INTERVAL"
                shape = Shape(pa.null(), unsupported="an interval") if interval else _shape(kind)
                leaves.append(StoredLeaf(Location(column, path, stored.physical_type == "INT96"), shape))
                column += _column_count(kind)
        return cls(tuple(leaves))


def _children(kind: pa.DataType) -> list[pa.DataType]:
    kind = plain_type(kind)
    return [kind.field(at).type for at in range(kind.num_fields)]


def _depth(kind: pa.DataType) -> int:
    depth, level = 0, _children(kind)
    while level and depth <= MAX_NESTING:
        depth, level = depth + 1, [child for parent in level for child in _children(parent)]
    return depth


def _column_count(kind: pa.DataType) -> int:
    return sum(map(_column_count, _children(kind))) or 1


def _flatten(path: tuple[str, ...], kind: pa.DataType) -> Iterator[tuple[tuple[str, ...], pa.DataType]]:
    kind = plain_type(kind)
    if pa.types.is_struct(kind):
        for field in kind:
            yield from _flatten((*path, field.name), field.type)
    else:
        yield path, kind


def _shape(kind: pa.DataType) -> Shape:
    if not kind.num_fields:
        return Shape(kind)
    (element,) = map(plain_type, _children(kind))
    if element.num_fields:  # A map's element is a struct.
        return Shape(pa.null(), unsupported=str(kind))
    if pa.types.is_fixed_size_list(kind):
        return Shape(element, "fixed", kind.list_size)
    return Shape(element, "list")
