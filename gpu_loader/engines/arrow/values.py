"""Arrow arrays as flat numpy arrays, without a copy where the types allow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpu_loader.columns.dtypes import NANOSECONDS, is_text
from gpu_loader.columns.layout import Feature
from gpu_loader.engines.protocol import Decoded
from gpu_loader.errors import DataError
from gpu_loader.hashing import hash_strings

Mask = NDArray[np.bool_]

# Within these, both the digits and the power of ten are exact in a float64, so one division rounds rightly.
_EXACT_DIGITS, _EXACT_SCALE = 2**53, 22


def flatten(feature: Feature, chunks: Sequence[pa.Array]) -> Decoded:
    """Join the chunks of one column, which may differ in type as far as their files do."""
    if feature.form == "raw":
        return Decoded(pa.chunked_array([_raw(feature, chunk) for chunk in chunks], feature.raw_type))
    kind = chunks[0].type
    if len(chunks) > 1 and pa.types.is_primitive(kind) and all(chunk.type == kind for chunk in chunks):
        chunks = [pa.concat_arrays(chunks)]
    return join([_flatten_chunk(feature, chunk) for chunk in chunks])


def join(parts: Sequence[Decoded]) -> Decoded:
    """The rows of `parts`, end to end."""
    if len(parts) == 1:
        return parts[0]
    counts = [len(part.values) for part in parts]
    offsets = None
    if parts[0].offsets is not None:
        lengths = [np.diff(part.offsets) for part in parts if part.offsets is not None]
        offsets = np.cumsum(np.concatenate([[0], *lengths]), dtype=np.int64)
        rows = [len(some) for some in lengths]
    else:
        widths = (len(p.values) // len(p.row_valid) for p in parts if p.row_valid is not None)
        width = next(widths, 1)
        rows = [count // width for count in counts]
    values = np.concatenate([part.values for part in parts])
    valid = _join_masks([part.valid for part in parts], counts)
    return Decoded(values, valid, offsets, _join_masks([part.row_valid for part in parts], rows))


def _join_masks(masks: Sequence[Mask | None], counts: Sequence[int]) -> Mask | None:
    if all(mask is None for mask in masks):
        return None
    return np.concatenate([np.ones(n, bool) if m is None else m for m, n in zip(masks, counts, strict=True)])


def _storage(array: pa.Array) -> pa.Array:
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def _raw(feature: Feature, array: pa.Array) -> pa.Array:
    array = _storage(array)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    try:
        array = array.cast(feature.raw_type)
    except pa.ArrowInvalid as error:
        raise DataError(
            f"column {feature.leaf.name!r} does not fit {feature.raw_type}, the type that its files share "
            f"({error}); drop raw=True, or rewrite the file"
        ) from error
    if feature.fill is None or not array.null_count or feature.leaf.nesting != "scalar":
        return array
    return array.fill_null(pa.scalar(feature.fill).cast(array.type))


def _flatten_chunk(feature: Feature, array: pa.Array) -> Decoded:
    array, leaf = _storage(array), feature.leaf
    if leaf.nesting == "scalar":
        return Decoded(*flat_values(feature, array))
    rows, row_valid = len(array), _validity(array)
    if pa.types.is_null(array.type):
        array = pa.nulls(rows, pa.list_(pa.null()))
    elif pa.types.is_fixed_size_list(array.type):
        width = array.type.list_size
        if leaf.nesting == "fixed" and row_valid is None:
            return Decoded(*flat_values(feature, array.values.slice(array.offset * width, rows * width)))
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    values, valid = flat_values(feature, array.flatten())
    if leaf.nesting == "list":
        offsets = np.zeros(rows + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return Decoded(values, valid, offsets, row_valid)
    present = np.repeat(lengths > 0, leaf.width)
    spread = np.zeros(len(present), values.dtype)
    spread[present] = values
    if valid is not None:
        present[present.copy()] = valid
    return Decoded(spread, present, None, row_valid)


def flat_values(feature: Feature, array: pa.Array) -> tuple[NDArray[Any], Mask | None]:
    """The values of an array that has no nesting, in the feature's decoded type, and their validity."""
    array = _storage(array)
    kind, valid = array.type, _validity(array)
    if array.null_count == len(array):
        return np.zeros(len(array), feature.decoded_dtype), valid
    values: NDArray[Any]
    if pa.types.is_dictionary(kind):
        if not is_text(kind.value_type) or array.dictionary.null_count:
            return flat_values(feature, array.dictionary_decode())
        values = _hashes(array.dictionary).take(_numbers(array.indices), mode="clip")
    elif is_text(kind):
        values = _hashes(array)
    elif pa.types.is_boolean(kind):
        values = _bits(array, array.buffers()[1])
    elif pa.types.is_decimal(kind):
        values = _decimals(array)
    elif pa.types.is_temporal(kind):
        values = _times(feature, array, valid)
    else:
        values = _numbers(array)
    return values.astype(feature.decoded_dtype, copy=False), valid


def _validity(array: pa.Array) -> Mask | None:
    if not array.null_count:
        return None
    return np.zeros(len(array), bool) if array.null_count == len(array) else _bits(array, array.buffers()[0])


def _bits(array: pa.Array, buffer: pa.Buffer) -> Mask:
    first, skip = divmod(array.offset, 8)
    packed = np.frombuffer(buffer, np.uint8, offset=first)
    return np.unpackbits(packed, count=skip + len(array), bitorder="little")[skip:].view(bool)


def _numbers(array: pa.Array) -> NDArray[Any]:
    kind = array.type
    letter = "f" if pa.types.is_floating(kind) else "u" if pa.types.is_unsigned_integer(kind) else "i"
    size = kind.byte_width
    return np.frombuffer(array.buffers()[1], f"{letter}{size}", len(array), array.offset * size)


def _hashes(array: pa.Array) -> NDArray[np.int64]:
    if array.type not in (pa.string(), pa.binary()):
        array = array.cast(pa.large_binary())
    offset_type = np.dtype(np.int64 if array.type == pa.large_binary() else np.int32)
    _, offsets, data = array.buffers()
    edges = np.frombuffer(offsets, offset_type, len(array) + 1, array.offset * offset_type.itemsize)
    return hash_strings(np.frombuffer(data or bytearray(), np.uint8), edges)


def _decimals(array: pa.Array) -> NDArray[np.float64]:
    """The nearest float64. Arrow's own cast can miss it, by an amount that depends on its version."""
    kind = array.type
    if kind.byte_width <= 16 and 0 <= kind.scale <= _EXACT_SCALE:
        wide = array.cast(pa.decimal128(38, kind.scale))
        low, high = (
            np.frombuffer(wide.buffers()[1], np.int64, 2 * len(wide), 16 * wide.offset).reshape(-1, 2).T
        )
        if ((high == low >> 63) & (low <= _EXACT_DIGITS) & (low >= -_EXACT_DIGITS)).all():
            exact: NDArray[np.float64] = low / float(10**kind.scale)
            return exact
    return _numbers(array.cast(pa.string()).cast(pa.float64()))


def _times(feature: Feature, array: pa.Array, valid: Mask | None) -> NDArray[np.int64]:
    kind = array.type
    stored = "D" if pa.types.is_date32(kind) else "ms" if pa.types.is_date64(kind) else kind.unit
    ticks = _numbers(array).astype(np.int64, copy=False)
    have, want = NANOSECONDS[stored], NANOSECONDS[feature.unit]
    if have == want:
        return ticks
    if have < want:
        floored: NDArray[np.int64] = ticks // (want // have)
        floored += (ticks < 0) & (floored * (want // have) != ticks)
        return floored
    limit = (2**63 - 1) // (have // want)
    too_far = (ticks > limit) | (ticks < -limit)
    if (too_far if valid is None else too_far & valid).any():
        raise time_overflow(feature)
    return ticks * (have // want)


def time_overflow(feature: Feature) -> DataError:
    return DataError(
        f"column {feature.leaf.name!r} holds a time that int64 cannot count in {feature.unit!r}; "
        "choose a coarser Column(..., unit=)"
    )
