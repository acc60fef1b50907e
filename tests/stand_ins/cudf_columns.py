"""The stand-in's columns: pyarrow arrays laid out as cuDF lays them out."""

import ctypes
from collections import deque
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tests.stand_ins import cuda, rmm

TypeId = IntEnum("TypeId", "INT32 INT64 UINT64 FLOAT32 FLOAT64 BOOL8 STRING LIST DECIMAL32 DECIMAL64 STRUCT")
_PLAIN = {"BOOLEAN": "BOOL8", "FLOAT": "FLOAT32", "DOUBLE": "FLOAT64", "BYTE_ARRAY": "STRING"}
_RUBBISH = 0x7B  # As any type, a value that overflows every narrower one.
_freed = deque(maxlen=4096)


class DataType:
    def __init__(self, type_id, scale=0):
        self._id = type_id

    def id(self):
        return self._id


class DeviceBuffer:
    """Overwritten when it is freed, so that whatever outlives it reads rubbish."""

    def __init__(self, array):
        self._gpu, self._array = cuda.gpu, np.array(array)
        self.ptr, self.size = self._array.ctypes.data, self._array.nbytes
        self._gpu.cudf_bytes += self.size
        self._resource = rmm.get_current_device_resource()

    def __del__(self):
        self._gpu.cudf_bytes -= self.size
        if type(self._resource) is rmm.CudaMemoryResource:
            self._gpu.hazards.append("a free under RMM's default resource waits for the whole device")
        if self._gpu.stream is self._gpu.default_stream:
            self._gpu.hazards.append("cuDF's memory is freed outside the loader's own tasks")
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


def leaf_type(stored):
    """What cuDF makes of a Parquet column that has no logical type, or is a decimal in up to 8 bytes."""
    if stored.physical_type == "FIXED_LEN_BYTE_ARRAY" and stored.logical_type.type == "DECIMAL":
        return TypeId[f"DECIMAL{32 if stored.length <= 4 else 64 if stored.length <= 8 else 128}"]
    assert stored.logical_type.type == "NONE"
    return TypeId[_PLAIN.get(stored.physical_type, stored.physical_type)]


def from_arrow(array, kind):
    """`kind` is the type of the one leaf."""
    valid = np.ones(len(array), bool) if not array.null_count else array.is_valid().to_numpy(False)
    if pa.types.is_struct(array.type):
        children = [from_arrow(child, kind) for child in array.flatten()]
        return Column(DataType(TypeId.STRUCT), len(array), None, valid, children)
    if array.type.num_fields:
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        return _lists(lengths, from_arrow(array.flatten(), kind), valid)
    return _leaf(array, DataType(kind), valid)


def numbers(type_id, values):
    return Column(DataType(type_id), len(values), values, np.ones(len(values), bool))


def _lists(lengths, elements, valid):
    offsets = numbers(TypeId.INT32, np.cumsum([0, *lengths], dtype=np.int32)[: len(lengths) and None])
    return Column(DataType(TypeId.LIST), len(lengths), None, valid, [offsets, elements])


def _leaf(array, kind, valid):
    if kind.id() == TypeId.STRING:
        return Column(kind, len(array), None, valid, strings=array.to_pylist())
    if pa.types.is_decimal(array.type):
        digits = [0 if value is None else int(value.scaleb(array.type.scale)) for value in array.to_pylist()]
        values = np.array(digits).astype(np.int32 if kind.id() == TypeId.DECIMAL32 else np.int64)
    else:
        values = np.array(array.fill_null(pa.scalar(0).cast(array.type)).to_numpy(False))
    if values.dtype != bool:
        values.view(np.uint8).reshape(-1, values.itemsize)[~valid] = _RUBBISH
    return Column(kind, len(array), values, valid)
