"""INT96 timestamps, which pyarrow rounds down and lets wrap around, both in silence."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpu_loader.columns.layout import BoundColumn
from gpu_loader.columns.nested_arrays import innermost, with_innermost
from gpu_loader.engines.flat import time_overflow
from gpu_loader.errors import DataError

# The microseconds that int64 can also count as nanoseconds: the years 1677 to 2262.
_NEAR = 2**63 // 1000


def checked_int96(
    column: BoundColumn, microseconds: list[pa.Array], read_in: Callable[[str], list[pa.Array]]
) -> list[pa.Array]:
    """The column's chunks in a unit that gives exact outputs. `read_in(unit)` reads the same rows again.

    Times from 1970 to 2262 in microseconds or coarser, which are nearly all, need no second reading.
    """
    raw = column.form == "raw"
    unit = getattr(column.leaf.value_type, "unit", "us") if raw else column.unit
    ticks = _ticks(microseconds)
    least, greatest = int(ticks.min(initial=0)), int(ticks.max(initial=0))
    if max(-least, greatest) < _NEAR:
        return read_in("ns") if unit == "ns" or (least < 0 and not raw) else microseconds
    # No INT96 value is too large to count in seconds.
    if (ticks // 10**6 != _ticks(read_in("s"))).any():
        raise DataError(
            f"column {column.leaf.name!r} holds an INT96 time before 4713 BC or after about the year "
            "287000, which pyarrow reads wrongly; leave it out with columns=, or rewrite it as INT64 "
            "(in Spark, spark.sql.parquet.outputTimestampType=TIMESTAMP_MICROS)"
        )
    if unit == "ns":
        raise time_overflow(column)
    if least >= 0 or raw:
        return microseconds
    # Both sides wrap around alike, so they differ only where a fraction was rounded down.
    ticks += (ticks < 0) & (ticks * 1000 != _ticks(read_in("ns")))
    return _with_ticks(microseconds, ticks)


def _ticks(chunks: Sequence[pa.Array]) -> NDArray[np.int64]:
    counts = [innermost(chunk).view(pa.int64()) for chunk in chunks]
    return np.concatenate([(some.fill_null(0) if some.null_count else some).to_numpy() for some in counts])


def _with_ticks(chunks: Sequence[pa.Array], ticks: NDArray[np.int64]) -> list[pa.Array]:
    """The chunks with other values, and the same nulls and lists."""
    rebuilt = []
    for chunk in chunks:
        old = innermost(chunk)
        new = pa.array(ticks[: len(old)], old.type, mask=old.is_null().to_numpy(zero_copy_only=False))
        ticks = ticks[len(old) :]
        rebuilt.append(with_innermost(chunk, new))
    return rebuilt
