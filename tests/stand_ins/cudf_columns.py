"""The stand-in's columns: pyarrow arrays laid out as cuDF lays them out."""

import ctypes
from collections import deque
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tests.stand_ins import cuda

TypeId = IntEnum(
    "TypeId",
    "INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT32 FLOAT64 BOOL8 TIMESTAMP_DAYS "
    "TIMESTAMP_MILLISECONDS TIMESTAMP_MICROSECONDS TIMESTAMP_NANOSECONDS DURATION_MILLISECONDS "
    "DURATION_MICROSECONDS DURATION_NANOSECONDS STRING LIST DECIMAL32 DECIMAL64 DECIMAL128 STRUCT",
)
_UNITS = {"ms": "MILLISECONDS", "us": "MICROSECONDS", "ns": "NANOSECONDS"}
_RUBBISH = 0x7B  # As any type, a value that overflows every narrower one.
_freed = deque(maxlen=4096)


class DataType:
    def __init__(self, type_id, scale=0):
        self._id, self._scale = type_id, scale

    def id(self):
        return self._id

    def scale(self):
        return self._scale


class DeviceBuffer:
    """Overwritten when it is freed, so that whatever outlives it reads rubbish."""

    def __init__(self, array):
        self._gpu, self._array = cuda.gpu, np.array(array)
        self.ptr, self.size = self._array.ctypes.data, self._array.nbytes
        self._gpu.cudf_bytes += self.size

    def __del__(self):
        self._gpu.cudf_bytes -= self.size
        ctypes.memset(self.ptr, _RUBBISH, self.size)
        _freed.append(self._array)


class Column:
    def __init__(self, data_type, size, data, valid, children=(), strings=None):
        self._type, self._size, self._valid = data_type, size, valid
        self._data = None if data is None else DeviceBuffer(data)
        self._children, self._strings = list(children), strings

    def type(self):
        return self._type

    def size(self):
        return self._size

    def null_count(self):
        return self._size - int(self._valid.sum())

    def offset(self):
        return int(cuda.gpu.slices_columns)

    def data(self):
        return self._data

    def child(self, index):
        return self._children[index]


def leaf_type(kind, stored):
    """What cuDF makes of a Parquet column, `stored`, that pyarrow reads as `kind`."""
    if stored.physical_type == "INT96":
        return DataType(TypeId.TIMESTAMP_NANOSECONDS)
    if pa.types.is_decimal(kind):
        size = {"INT32": 4, "INT64": 8}.get(stored.physical_type, stored.length or 16)
        return DataType(TypeId[f"DECIMAL{32 if size <= 4 else 64 if size <= 8 else 128}"], -kind.scale)
    if stored.physical_type in ("BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY") or pa.types.is_null(kind):
        return DataType(TypeId.STRING)
    if pa.types.is_date(kind):
        return DataType(TypeId.TIMESTAMP_DAYS)
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        family = "DURATION" if pa.types.is_time(kind) else "TIMESTAMP"
        return DataType(TypeId[f"{family}_{_UNITS[kind.unit]}"])
    if pa.types.is_duration(kind):
        return DataType(TypeId.INT64)
    names = {"bool": "BOOL8", "float": "FLOAT32", "double": "FLOAT64"}
    return DataType(TypeId[names.get(str(kind), str(kind).upper())])


def from_arrow(array, stored):
    """The column, and the names of its children. `stored` yields the Parquet column of each leaf."""
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    valid = np.ones(len(array), bool) if not array.null_count else array.is_valid().to_numpy(False)
    if pa.types.is_struct(array.type):
        children = [from_arrow(child, stored) for child in array.flatten()]
        names = [(field.name, below) for field, (_, below) in zip(array.type, children, strict=True)]
        return Column(DataType(TypeId.STRUCT), len(array), None, valid, [c for c, _ in children]), names
    if array.type.num_fields:
        elements, below = from_arrow(array.flatten(), stored)
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        return _lists(lengths, elements, valid), [("offsets", []), ("element", below)]
    return _leaf(array, next(stored), valid), []


def numbers(type_id, values):
    return Column(DataType(type_id), len(values), values, np.ones(len(values), bool))


def _lists(lengths, elements, valid):
    offsets = numbers(TypeId.INT32, np.cumsum([0, *lengths], dtype=np.int32)[: len(lengths) and None])
    return Column(DataType(TypeId.LIST), len(lengths), None, valid, [offsets, elements])


def _leaf(array, stored, valid):
    kind = leaf_type(array.type, stored)
    if kind.id() == TypeId.STRING:
        if stored.physical_type == "FIXED_LEN_BYTE_ARRAY":
            content = numbers(TypeId.UINT8, np.zeros(valid.sum() * stored.length, np.uint8))
            return _lists(valid * stored.length, content, valid)
        return Column(kind, len(array), None, valid, strings=array.cast(pa.large_binary()).to_pylist())
    if pa.types.is_decimal(array.type):
        digits = [0 if value is None else int(value.scaleb(array.type.scale)) for value in array.to_pylist()]
        values = np.array(digits).astype(np.int32 if kind.id() == TypeId.DECIMAL32 else np.int64)
    elif pa.types.is_temporal(array.type):
        array = array.cast(pa.date32()) if pa.types.is_date(array.type) else array
        values = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64()).fill_null(0).to_numpy()
        values = values.astype(np.int32 if kind.id() == TypeId.TIMESTAMP_DAYS else np.int64)
    else:
        values = np.array(array.fill_null(pa.scalar(0).cast(array.type)).to_numpy(False))
    if values.dtype != bool:
        values.view(np.uint8).reshape(-1, values.itemsize)[~valid] = _RUBBISH
    return Column(kind, len(array), values, valid)
