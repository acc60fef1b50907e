"""A stand-in for CuPy, on numpy. It has only what the package uses.

Like CuPy, it refuses to mix host and device arrays, and its casts flush tiny float32 values to zero. Unlike
CuPy, it refuses to work off the loader's stream, or in its own memory pool.
"""

import ctypes
import operator
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from tests.stand_ins import cuda as _cuda


def _launch():
    gpu = _cuda.gpu
    gpu.require_stream(getattr(gpu.thread, "cupy_stream", None), "a CuPy call")
    gpu.require(getattr(gpu.thread, "allocator", None), "CuPy allocates from its own pool")


def _unwrap(value):
    if isinstance(value, ndarray):
        return value._array
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrap, value))
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    return value


def _on_device(function):
    def call(*arguments, **options):
        _launch()
        with np.errstate(all="ignore"):
            result = function(*_unwrap(arguments), **{key: _unwrap(value) for key, value in options.items()})
        return None if result is None else ndarray(np.asarray(result))

    return call


def _flushed(array):
    if array.dtype != np.float32:
        return array
    return np.where(np.abs(array) < np.finfo(np.float32).tiny, np.copysign(np.float32(0), array), array)


def _astype(array, dtype, copy=True):
    if array.dtype == dtype:
        return array.astype(dtype, copy=copy)
    if np.dtype(dtype) == np.float16:  # CuPy's float16 is made from a float32.
        array = array.astype(np.float32)
    return _flushed(_flushed(array).astype(dtype))


class ndarray:
    __array_ufunc__ = None

    def __init__(self, array):
        self._array = array

    dtype = property(lambda self: self._array.dtype)
    shape = property(lambda self: self._array.shape)
    size = property(lambda self: self._array.size)
    ndim = property(lambda self: self._array.ndim)
    astype = _on_device(_astype)

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __len__(self):
        return len(self._array)

    def item(self):
        _launch()
        return self._array.item()

    def __bool__(self):
        return bool(self.item())

    def __int__(self):
        return int(self.item())

    def __dlpack__(self, **options):
        _launch()
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


for _name in ("all", "any", "argmax", "copy", "max", "min", "reshape", "sum", "view"):
    setattr(ndarray, _name, _on_device(getattr(np.ndarray, _name)))
for _name in ("getitem", "setitem", "eq", "ne", "lt", "le", "gt", "ge", "neg", "invert"):
    setattr(ndarray, f"__{_name}__", _on_device(getattr(operator, _name)))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "and", "or", "xor", "rshift", "lshift"):
    for _form in ("", "r", "i"):
        setattr(ndarray, f"__{_form}{_name}__", _on_device(getattr(np.ndarray, f"__{_form}{_name}__")))

FUNCTIONS = (
    *("abs", "arange", "concatenate", "cumsum", "diff", "empty", "full", "isfinite", "isinf", "isnan"),
    *("maximum", "minimum", "ones", "rint", "searchsorted", "trunc", "where", "zeros"),
)
globals().update({name: _on_device(getattr(np, name)) for name in FUNCTIONS})


def repeat(array, repeats):
    return _on_device(np.repeat)(array, operator.index(repeats))


def asarray(source):
    _launch()
    if isinstance(source, np.ndarray):
        return ndarray(source.copy())
    interface = source.__cuda_array_interface__
    dtype, (size,) = np.dtype(interface["typestr"]), interface["shape"]
    memory = (ctypes.c_char * (size * dtype.itemsize)).from_address(interface["data"][0])
    memory.owner = source
    return ndarray(np.frombuffer(memory, dtype))


def _from_external(obj):
    version, handle = obj.__cuda_stream__()
    assert version == 0
    return _cuda._setting("cupy_stream", handle)


@contextmanager
def _using_allocator(allocator):
    pointer = allocator(16)
    assert pointer.mem.owner.data_ptr() == pointer.mem.ptr
    with _cuda._setting("allocator", allocator):
        yield


cuda = SimpleNamespace(
    Stream=SimpleNamespace(from_external=_from_external),
    using_allocator=_using_allocator,
    UnownedMemory=lambda ptr, size, owner, device_id: SimpleNamespace(ptr=ptr, owner=owner),
    MemoryPointer=lambda mem, offset: SimpleNamespace(mem=mem),
)
