"""A window as it travels to a device: one buffer, in which dictionary codes are still codes.

Its rows are cut into segments, and each column has three numbers for each segment. With `row` counted from
the window's start, and the buffer seen as an array of values or of codes, a row's value is

    values[table + row]                   where `code_size` is 0,
    values[table + codes[first + row]]    where it is 1 or 2 bytes.

Codes are uint8 or int16, since torch has few kernels for uint16: in a large dictionary, `table` points to the
middle. A null has a table entry of its own, so the device needs none of the rules for values.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

CODE_SIZE, FIRST, TABLE = range(3)
"""A segment's numbers, in the order in which they lie."""


class Region(NamedTuple):
    """An array in the buffer."""

    start: int
    stop: int
    dtype: str
    shape: tuple[int, ...]


class Coded(NamedTuple):
    """Scalar columns that can be looked up together: some arrays of one column each, or one `Stack`."""

    names: tuple[str, ...]
    stacked: bool
    size: int
    code_sizes: tuple[int, ...]
    """Those that occur."""
    segments: Region
    """Shaped (number, column, segment), or for a `Stack` (number, segment, column)."""


class Packed(NamedTuple):
    buffer: NDArray[np.uint8]
    segment_ends: Region
    coded: list[Coded]
    plain: dict[str, Region]
    """The arrays that lie in it as they are: masks, lengths and lists of one length."""
