"""A column chunk's least and greatest values, where they can be believed."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_loader.parquet import metadata
from gpu_loader.parquet.metadata import Footer

_NUMBERS = {
    metadata.BOOLEAN: "?",
    metadata.INT32: "<i4",
    metadata.INT64: "<i8",
    metadata.FLOAT: "<f4",
    metadata.DOUBLE: "<f8",
}


def chunk_bounds(
    footer: Footer, group: int, column: int, kind: pa.DataType, unchecked: bool = False
) -> pa.Array | None:
    """The two values as `kind`, the column's type in this file. None if they contradict themselves."""
    chunk, physical = footer.chunk(group, column), int(footer.schema.columns["physical_type"][column])
    signed = physical in _NUMBERS and not pa.types.is_unsigned_integer(kind)
    # Old writers compared everything as signed, and only newer ones say how they sort.
    for prefix in [""] * (signed or footer.has_sort_orders) + ["legacy_"] * signed:
        raw = [
            footer.text(chunk[prefix + end], chunk[f"{prefix}{end}_length"]) for end in ("least", "greatest")
        ]
        if raw[0] is not None and raw[1] is not None:
            try:
                bounds = _typed([raw[0], raw[1]], physical, kind)
                return (
                    bounds if bounds is not None and (unchecked or pc.less_equal(*bounds).as_py()) else None
                )
            except (pa.ArrowException, ValueError, OverflowError):  # Such as a string cut inside a character.
                return None
    return None


def _typed(raw: list[bytes], physical: int, kind: pa.DataType) -> pa.Array | None:
    if pa.types.is_decimal(kind):
        digits = [
            int.from_bytes(one, "little" if physical in _NUMBERS else "big", signed=True) for one in raw
        ]
        return pa.array([Decimal(f"{number}e{-kind.scale}") for number in digits], kind)
    if physical not in _NUMBERS:
        is_text = physical == metadata.BYTE_ARRAY and kind in (pa.string(), pa.binary())
        return pa.array(raw, pa.binary()).cast(kind) if is_text else None
    stored = np.dtype(_NUMBERS[physical].replace("i", "u" if pa.types.is_unsigned_integer(kind) else "i"))
    if {len(one) for one in raw} != {stored.itemsize}:
        return None
    numbers = pa.array(np.frombuffer(b"".join(raw), stored))
    return numbers.view(kind) if pa.types.is_temporal(kind) else numbers.cast(kind)
