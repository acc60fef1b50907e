"""From a file's own types to a column's, on the device."""

from dataclasses import replace
from typing import Any

import cupy

from gpu_loader.columns.convert import Array, Decoded, convert
from gpu_loader.columns.layout import BoundColumn
from gpu_loader.engines.flat import recount

_LEAST_NORMAL, _SUBNORMAL_STEP = 2.0**-126, 2.0**-149
_SIGN, _FRACTION = 2**31, 2**23 - 1


def as_decoded(column: BoundColumn, stored: Decoded, unit: str | None) -> Decoded:
    """The values in the column's `decoded_dtype`."""
    values = stored.values
    if unit is not None:
        values = recount(column, values.astype("int64", copy=False), stored.valid, unit)
    elif (values.dtype.name, column.decoded_dtype) == ("float32", "float64"):
        values = _to_float64(values)
    return replace(stored, values=values.astype(column.decoded_dtype, copy=False))


def convert_on_device(column: BoundColumn, decoded: Decoded) -> list[Any]:
    """`convert`, after making those casts that CuPy would get wrong.

    CuPy compiles its kernels with `-ftz=true`, so its casts turn a float32 below 2**-126 into zero.
    """
    values, target = decoded.values, column.dtype
    if values.dtype.name == "float32" and target not in ("float32", "float16", "bfloat16"):
        values = _to_float64(values)
    elif values.dtype.name == "float64" and target in ("float32", "bfloat16"):
        narrow = _to_float32(values)
        if (cupy.isinf(narrow) & cupy.isfinite(values)).any():
            convert(column, decoded, cupy)  # Raises, unless the value that overflows lies under a null.
        values = narrow
    return convert(column, replace(decoded, values=values), cupy)


def _to_float64(values: Array) -> Array:
    bits = values.view("uint32")
    tiny = (bits & _FRACTION).astype("float64") * _SUBNORMAL_STEP
    signed = cupy.where(bits >= _SIGN, -tiny, tiny)
    return cupy.where(bits & (_SIGN - 1) <= _FRACTION, signed, values.astype("float64"))


def _to_float32(values: Array) -> Array:
    size = cupy.abs(values)
    is_tiny = size < _LEAST_NORMAL
    steps = cupy.rint(cupy.where(is_tiny, size, 0.0) / _SUBNORMAL_STEP).astype("uint32")
    sign = (values.view("uint64") >> 32).astype("uint32") & _SIGN
    return cupy.where(is_tiny, steps | sign, values.astype("float32").view("uint32")).view("float32")
