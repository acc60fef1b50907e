"""From a file's own types to a feature's, on the device."""

from dataclasses import replace
from typing import Any

import cupy

from gpu_loader.columns.convert import convert
from gpu_loader.columns.dtypes import NANOSECONDS
from gpu_loader.columns.layout import Feature
from gpu_loader.engines.arrow.values import time_overflow
from gpu_loader.engines.protocol import Array, Decoded

_LEAST_NORMAL, _SUBNORMAL_STEP = 2.0**-126, 2.0**-149
_SIGN, _FRACTION = 2**31, 2**23 - 1


def as_decoded(feature: Feature, stored: Decoded, unit: str | None) -> Decoded:
    """The values in the feature's `decoded_dtype`."""
    values = stored.values
    if unit is not None:
        values = _recount(feature, values.astype("int64", copy=False), stored.valid, unit)
    elif (values.dtype.name, feature.decoded_dtype) == ("float32", "float64"):
        values = _to_float64(values)
    return replace(stored, values=values.astype(feature.decoded_dtype, copy=False))


def as_fixed(lists: Decoded, width: int) -> Decoded:
    """Lists of one length without their offsets. cuDF stores nothing for a null one."""
    lengths = cupy.diff(lists.offsets)
    if (lengths != (width if lists.row_valid is None else lists.row_valid * width)).any():
        raise ValueError(f"a fixed-size list does not have {width} values")
    if lists.row_valid is None:
        return Decoded(lists.values, lists.valid)
    present = cupy.repeat(lists.row_valid, width)
    values, valid = cupy.zeros(len(present), lists.values.dtype), present.copy()
    values[present] = lists.values
    if lists.valid is not None:
        valid[present] = lists.valid
    return Decoded(values, valid, None, lists.row_valid)


def convert_on_device(feature: Feature, decoded: Decoded) -> list[Any]:
    """`convert`, after making those casts that CuPy would get wrong.

    CuPy compiles its kernels with `-ftz=true`, so its casts turn a float32 below 2**-126 into zero.
    """
    values, target = decoded.values, feature.dtype
    if values.dtype.name == "float32" and target not in ("float32", "float16", "bfloat16"):
        values = _to_float64(values)
    elif values.dtype.name == "float64" and target in ("float32", "bfloat16"):
        narrow = _to_float32(values)
        if (cupy.isinf(narrow) & cupy.isfinite(values)).any():
            convert(feature, decoded, cupy)  # Raises, unless the value that overflows lies under a null.
        values = narrow
    return convert(feature, replace(decoded, values=values), cupy)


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


def _recount(feature: Feature, ticks: Array, valid: Array | None, unit: str) -> Array:
    have, want = NANOSECONDS[unit], NANOSECONDS[feature.unit]
    if have == want:
        return ticks
    if have < want:
        floored = ticks // (want // have)
        return floored + ((ticks < 0) & (floored * (want // have) != ticks))
    limit = (2**63 - 1) // (have // want)
    too_far = (ticks > limit) | (ticks < -limit)
    if (too_far if valid is None else too_far & valid).any():
        raise time_overflow(feature)
    return ticks * (have // want)
