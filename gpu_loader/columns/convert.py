"""From decoded values to output values: cut the lists, fold, fill, cast, then pad.

`xp` is numpy or CuPy, so that both engines follow one set of rules.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpu_loader.columns.dtypes import FLOATS, integer_range, storage
from gpu_loader.columns.layout import Feature
from gpu_loader.engines.protocol import Array, Decoded
from gpu_loader.errors import DataError


class Lists(NamedTuple):
    """Rows of varying length. The offsets start at 0."""

    values: Array
    offsets: Array


def convert(feature: Feature, decoded: Decoded, xp: Any = np) -> list[Any]:
    """One array, or `Lists`, for each of `feature.parts`."""
    if feature.form == "raw":
        return [decoded.values]
    nesting, width = feature.leaf.nesting, feature.leaf.width
    rows = len(decoded.values) // width if decoded.offsets is None else len(decoded.offsets) - 1
    if _is_cut(feature):
        decoded = _cut(feature, decoded, xp)
    values = convert_values(feature, decoded.values, decoded.valid, xp)
    parts: list[Any]
    if decoded.offsets is None:
        parts = [values.reshape(rows, width) if nesting == "fixed" else values]
    elif feature.form == "ragged":
        parts = [Lists(values, decoded.offsets)]
    else:
        parts = _pad(feature, values, xp.diff(decoded.offsets).astype("int32"), xp)
    if feature.mask_name:
        valid = decoded.valid if nesting == "scalar" else decoded.row_valid
        parts.append(xp.ones(rows, "bool") if valid is None else valid)
    return parts


def zeroes_nulls(feature: Feature, decoded: Decoded) -> bool:
    """Whether nulls here become zeros that the caller has not asked for, and cannot tell from real ones."""
    spec, leaf = feature.spec, feature.leaf
    if decoded.valid is None or feature.fill is not None or feature.decoded_dtype in FLOATS:
        return False
    if leaf.nesting == "fixed" and decoded.row_valid is not None and (spec.mask or _is_cut(feature)):
        # A null row shows as such, so only the nulls inside other rows count.
        return int(decoded.valid.sum()) < int(decoded.row_valid.sum()) * leaf.width
    return not (spec.mask and leaf.nesting == "scalar")


def convert_values(feature: Feature, values: Array, valid: Array | None, xp: Any = np) -> Array:
    """Fold, fill and cast, value by value."""
    spec = feature.spec
    if valid is None and not spec.buckets and feature.decoded_dtype == feature.dtype:
        return values
    if values.dtype == np.uint64 and (spec.buckets or feature.dtype == "int64"):
        values = values.view("int64")
    if spec.buckets:
        narrow = spec.buckets < 2**31 and np.can_cast(values.dtype, "int32")
        values = _fold(values.astype("int32" if narrow else "int64", copy=False), spec.buckets - spec.reserve)
        if spec.reserve:
            values += spec.reserve
        if feature.dtype not in FLOATS:  # The buckets were checked against the type.
            values = values.astype(feature.dtype, copy=False)
    if valid is None:
        return _cast(values, feature, xp)
    if feature.fill is None:
        default = math.nan if values.dtype.kind == "f" else 0
        return _cast(_replace(values, valid, default), feature, xp)
    if values.dtype.name != feature.dtype:
        # What lies under a null must not fail the cast, and the fill may fit the output type alone.
        values = _cast(_replace(values, valid, 0), feature, xp)
    return _replace(values, valid, _as_output(feature.fill, feature.dtype))


def _fold(ids: Array, modulus: int) -> Array:
    # numpy divides by a constant with a multiplication, but has no such shortcut for `%`.
    return ids & (modulus - 1) if modulus & (modulus - 1) == 0 else ids - ids // modulus * modulus


def _replace(values: Array, valid: Array, fill: Any) -> Array:
    # On the bits, because `where` branches on every value, which costs several times as much.
    bits = np.dtype(f"uint{8 * values.dtype.itemsize}")
    fill_bits = np.array(fill, values.dtype).view(bits)[()]
    kept = (values.view(bits) ^ fill_bits if fill_bits else values.view(bits)) * valid
    return (kept ^ fill_bits if fill_bits else kept).view(values.dtype)


def _as_output(number: Any, dtype: str) -> Any:
    return _to_bfloat16(np.array([number], "float64"), np)[0] if dtype == "bfloat16" else number


def _cast(values: Array, feature: Feature, xp: Any) -> Array:
    dtype = feature.dtype
    if dtype != "bfloat16" and np.can_cast(values.dtype, dtype, "safe"):
        return values.astype(dtype, copy=False)
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            result = _to_bfloat16(values, xp) if dtype == "bfloat16" else values.astype(dtype)
        if values.dtype.kind != "f" and dtype != "float16":
            return result
        infinite = (result & 0x7FFF) == 0x7F80 if dtype == "bfloat16" else xp.isinf(result)
        if not infinite.any():
            return result
        lost = infinite & xp.isfinite(values)
    else:
        least, greatest = integer_range(dtype)
        if values.dtype.kind == "f":
            wide = values.astype("float64", copy=False)
            lost = ~((wide >= float(least)) & (wide < float(greatest + 1)) & (xp.trunc(wide) == wide))
        else:
            own_least, own_greatest = integer_range(values.dtype.name)
            lost = (values < max(least, own_least)) | (values > min(greatest, own_greatest))
        with np.errstate(invalid="ignore"):
            result = values.astype(dtype)
    if lost.any():
        value = values[int(lost.argmax())].item()
        fix = "pass a dtype= that holds it"
        if math.isnan(value):
            fix = "keep it a float, or if it is a null and not a stored NaN, pass fill="
        raise DataError(f"column {feature.leaf.name!r} holds {value}, which {dtype} cannot keep; {fix}")
    return result


def _to_bfloat16(values: Array, xp: Any) -> Array:
    """The upper half of a float32, rounded to the nearest even, as torch does."""
    floats = values.astype("float32")
    bits = floats.view("uint32")
    rounded = (bits + (np.uint32(0x7FFF) + ((bits >> 16) & 1))) >> 16
    return xp.where(xp.isnan(floats), np.uint32(0x7FC0), rounded).astype("uint16").view("int16")


def _is_cut(feature: Feature) -> bool:
    return bool(feature.spec.length) or (feature.form == "ragged" and feature.leaf.nesting == "fixed")


def _cut(feature: Feature, decoded: Decoded, xp: Any) -> Decoded:
    """Lists of at most `length` elements. What is cut off is never converted, so it cannot fail a cast."""
    spec, width = feature.spec, feature.leaf.width
    if decoded.offsets is None:
        starts = xp.arange(0, len(decoded.values), width)
        present = xp.ones(len(starts), "bool") if decoded.row_valid is None else decoded.row_valid
        lengths = present.astype("int64") * width
    else:
        starts = decoded.offsets[:-1].astype("int64", copy=False)
        lengths = decoded.offsets[1:] - starts
    kept = xp.minimum(lengths, spec.length or width)
    offsets = xp.concatenate([xp.zeros(1, "int64"), xp.cumsum(kept, dtype="int64")])
    total = int(offsets[-1])
    if total == len(decoded.values):
        return Decoded(decoded.values, decoded.valid, offsets, decoded.row_valid)
    if spec.keep == "last":
        starts = starts + (lengths - kept)
    # The indices rise by 1 within a row and jump between rows, so they are a running sum.
    filled = kept > 0
    firsts, shifts = offsets[:-1][filled], (starts - offsets[:-1])[filled]
    steps = xp.ones(total, "int64")
    steps[:1] = shifts[:1]
    steps[firsts[1:]] = shifts[1:] - shifts[:-1] + 1
    chosen = xp.cumsum(steps)
    valid = None if decoded.valid is None else decoded.valid[chosen]
    return Decoded(decoded.values[chosen], valid, offsets, decoded.row_valid)


def _pad(feature: Feature, values: Array, lengths: Array, xp: Any) -> list[Any]:
    spec = feature.spec
    places = xp.arange(spec.length, dtype="int32")
    inside = (places[::-1] if spec.pad == "left" else places) < lengths[:, None]
    padded = xp.full(inside.shape, _as_output(spec.pad_value, feature.dtype), storage(feature.dtype))
    padded[inside] = values
    return [padded, lengths]
