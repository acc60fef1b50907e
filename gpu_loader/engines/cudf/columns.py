"""cuDF's columns as CuPy arrays, without a copy."""

from collections.abc import Sequence

import cupy
import pylibcudf as plc
from pylibcudf.types import TypeId
from pylibcudf.utils import HasCudaStream

from gpu_loader.columns.convert import Array, Decoded
from gpu_loader.engines.cudf.interop import expose

_TICKS = {
    TypeId.TIMESTAMP_DAYS: ("int32", "D"),
    TypeId.TIMESTAMP_MILLISECONDS: ("int64", "ms"),
    TypeId.TIMESTAMP_MICROSECONDS: ("int64", "us"),
    TypeId.TIMESTAMP_NANOSECONDS: ("int64", "ns"),
    TypeId.DURATION_MILLISECONDS: ("int64", "ms"),
    TypeId.DURATION_MICROSECONDS: ("int64", "us"),
    TypeId.DURATION_NANOSECONDS: ("int64", "ns"),
}
_NUMBERS = {
    TypeId.BOOL8: "bool",
    TypeId.INT8: "int8",
    TypeId.INT16: "int16",
    TypeId.INT32: "int32",
    TypeId.INT64: "int64",
    TypeId.UINT8: "uint8",
    TypeId.UINT16: "uint16",
    TypeId.UINT32: "uint32",
    TypeId.UINT64: "uint64",
    TypeId.FLOAT32: "float32",
    TypeId.FLOAT64: "float64",
    TypeId.DECIMAL32: "int32",
    TypeId.DECIMAL64: "int64",
    **{kind: dtype for kind, (dtype, _) in _TICKS.items()},
}


def find_leaves(table: plc.io.TableWithMetadata, paths: Sequence[tuple[str, ...]]) -> list[plc.Column]:
    """The column at each path. The reader has made a leaf null wherever a struct above it is."""
    names = table.column_names(True)
    top = {name: (column, below) for (name, below), column in zip(names, table.columns, strict=True)}
    leaves = []
    for path in paths:
        column, below = top[path[0]]
        for name in path[1:]:
            at = [child for child, _ in below].index(name)
            column, below = _unsliced(column).child(at), below[at][1]
        leaves.append(column)
    return leaves


def flatten(column: plc.Column, stream: HasCudaStream) -> tuple[Decoded, str | None]:
    """The column's values as this file has them, and their unit if they are times."""
    if column.type().id() != TypeId.LIST:
        return Decoded(_values(column, stream), _validity(column, stream)), _unit(column)
    edges, elements = _unsliced(column).child(0), column.child(1)
    offsets = _view(edges, _NUMBERS[edges.type().id()]).astype("int64")
    values, valid = _values(elements, stream), _validity(elements, stream)
    return Decoded(values, valid, offsets, _validity(column, stream)), _unit(elements)


def _unit(column: plc.Column) -> str | None:
    return _TICKS.get(column.type().id(), (None, None))[1]


def _values(column: plc.Column, stream: HasCudaStream) -> Array:
    kind = column.type()
    if kind.id() == TypeId.STRING:
        # Of one column alone, cuDF's hash of a row is plain XXH64 of the bytes.
        hashes = plc.hashing.xxhash_64(plc.Table([column]), 0, stream=stream)
        return _view(hashes, "int64") & (2**63 - 1)
    if kind.id() not in _NUMBERS:
        raise TypeError(f"cuDF gave a column of the unexpected type {kind.id().name}")
    values = _view(column, _NUMBERS[kind.id()])
    if kind.id() in (TypeId.DECIMAL32, TypeId.DECIMAL64):
        return values.astype("float64") / float(10 ** -kind.scale())
    return values


def _validity(column: plc.Column, stream: HasCudaStream) -> Array | None:
    return _view(plc.unary.is_valid(column, stream=stream), "bool") if column.null_count() else None


def _unsliced(column: plc.Column) -> plc.Column:
    # `data()` and `child()` ignore a slice's offset. Rows are therefore only ever cut in CuPy.
    if column.offset():
        raise ValueError("cuDF gave a slice of a column, where a whole one was expected")
    return column


def _view(column: plc.Column, dtype: str) -> Array:
    data = _unsliced(column).data()
    if data is None or not column.size():
        return cupy.empty(0, dtype)
    return expose(data, data.ptr, column.size(), dtype)
