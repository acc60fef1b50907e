"""What the pipeline asks of an engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from gpu_loader.columns.layout import Feature
from gpu_loader.plan.windows import Piece

Array = Any
"""A numpy array from the arrow engine, or a CuPy array from the cudf engine."""


@dataclass(frozen=True)
class Decoded:
    """One column of some rows. The arrays are the receiver's own, and no two results share one.

    `values` has the feature's `decoded_dtype`: strings are hashed, times are counted in the feature's unit
    and decimals are float64. A list's elements lie end to end; a fixed-size list has `width` of them in
    every row, null or not. A raw feature has a pyarrow array of its `raw_type` in `values`, and no more.
    """

    values: Array
    valid: Array | None = None
    """For each value; None where none is null. What `values` holds at a null is undefined."""
    offsets: Array | None = None
    """For lists that vary in length, from 0. A null list is empty."""
    row_valid: Array | None = None
    """For each row of a list column; None where none is null."""


class Span(Protocol):
    """Adjacent pieces of a window, ready to be decoded from any thread."""

    @property
    def streamed(self) -> bool:
        """Whether this is a slice of a huge row group. Each column's slices must be decoded in order."""

    @property
    def nbytes(self) -> int:
        """The compressed bytes behind what was decoded."""

    def decode(self, features: Sequence[Feature]) -> list[Decoded]: ...


class Engine(Protocol):
    """Reads one share's pieces."""

    def open(self, pieces: Sequence[Piece]) -> Span:
        """Start fetching, without blocking. A slice of a huge row group is opened alone."""

    def close(self) -> None: ...
