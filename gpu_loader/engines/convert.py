"""From decoded values to output values: fold, fill, cast, then shape the lists.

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
    values = convert_values(feature, decoded.values, decoded.valid, xp)
    nesting, width, offsets = feature.leaf.nesting, feature.leaf.width, decoded.offsets
    rows = len(values) // width if offsets is None else len(offsets) - 1
    parts: list[Any]
    if feature.spec.length:
        if offsets is None:
            present = xp.ones(rows, "bool") if decoded.row_valid is None else decoded.row_valid
            starts, lengths = xp.arange(rows) * width, present * width
        else:
            starts, lengths = offsets[:-1].astype("int64"), xp.diff(offsets)
        parts = _limit(feature, values, starts, lengths, xp)
    elif offsets is not None:
        parts = [Lists(values, offsets)]
    else:
        parts = [values.reshape(rows, width) if nesting == "fixed" else values]
    if feature.mask_name:
        valid = decoded.valid if nesting == "scalar" else decoded.row_valid
        parts.append(xp.ones(rows, "bool") if valid is None else valid)
    return parts


def zeroes_nulls(feature: Feature, decoded: Decoded) -> bool:
    """Whether nulls here become zeros that the caller has not asked for, and cannot tell from real ones."""
    told = feature.fill is not None or (feature.spec.mask and feature.leaf.nesting == "scalar")
    return decoded.valid is not None and not told and feature.decoded_dtype not in FLOATS


def convert_values(feature: Feature, values: Array, valid: Array | None, xp: Any = np) -> Array:
    """Fold, fill and cast, value by value."""
    spec = feature.spec
    if values.dtype == np.uint64 and (spec.buckets or feature.dtype == "int64"):
        values = values.view("int64")
    if spec.buckets:
        values = _fold(values.astype("int64", copy=False), spec.buckets - spec.reserve) + spec.reserve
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
        fix = (
            "keep it a float, or pass fill= if it stands for a null"
            if value != value
            else "pass a dtype= that holds it"
        )
        raise DataError(f"column {feature.leaf.name!r} holds {value}, which {dtype} cannot keep; {fix}")
    return result


def _to_bfloat16(values: Array, xp: Any) -> Array:
    """The upper half of a float32, rounded to the nearest even, as torch does."""
    floats = values.astype("float32")
    bits = floats.view("uint32")
    rounded = (bits + (np.uint32(0x7FFF) + ((bits >> 16) & 1))) >> 16
    return xp.where(xp.isnan(floats), np.uint32(0x7FC0), rounded).astype("uint16").view("int16")


def _limit(feature: Feature, values: Array, starts: Array, lengths: Array, xp: Any) -> list[Any]:
    """Cut lists to `length`, and pad them to it unless they stay ragged."""
    spec = feature.spec
    kept = xp.minimum(lengths, spec.length)
    if spec.keep == "last":
        starts = starts + (lengths - kept)
    steps = xp.arange(spec.length)
    if spec.pad == "left":
        steps = steps - (spec.length - kept)[:, None]
    inside = (steps >= 0) & (steps < kept[:, None])
    chosen = values[(starts[:, None] + steps)[inside]]
    if feature.form == "ragged":
        return [Lists(chosen, xp.concatenate([xp.zeros(1, "int64"), xp.cumsum(kept, dtype="int64")]))]
    padded = xp.full(inside.shape, _as_output(spec.pad_value, feature.dtype), storage(feature.dtype))
    padded[inside] = chosen
    return [padded, kept.astype("int32")]
