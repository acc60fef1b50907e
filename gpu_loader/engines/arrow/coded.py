"""A column as codes into a table of values."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_loader.columns.convert import Decoded
from gpu_loader.engines.reads import Selection
from gpu_loader.native.compiling import kernel
from gpu_loader.native.intrinsics import fence, gather_run
from gpu_loader.native.scratch import pooled

_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_CACHED_BYTES = 2**19


def as_bits(array: NDArray[Any]) -> NDArray[Any]:
    """One compiled kernel then serves every type of a size."""
    return np.ascontiguousarray(array).view(_UNSIGNED[array.itemsize])


def look_up(table: NDArray[Any], codes: NDArray[np.uint32]) -> NDArray[Any]:
    values = pooled(len(codes), table.dtype)
    _look_up(as_bits(values), as_bits(table), codes)
    return values


@kernel
def _look_up(out: NDArray[Any], table: NDArray[Any], codes: NDArray[np.uint32]) -> None:
    in_runs = len(codes) // 16 * 16
    whole_lines = out.itemsize >= 4 and out.ctypes.data % 64 == 0 and out.nbytes > _CACHED_BYTES
    for at in range(0, in_runs, 16):
        gather_run(out, at, table, codes, None, at, whole_lines)
    fence(out)
    for at in range(in_runs, len(codes)):
        out[at] = table[codes[at]]


@dataclass(frozen=True)
class Coded:
    """As `Decoded`, where each value is `table[code]`. Valid until this thread decodes another chunk."""

    table: NDArray[Any]
    codes: NDArray[np.uint32]
    null_code: int | None
    offsets: NDArray[np.int64] | None = None
    row_valid: NDArray[np.bool_] | None = None

    def entries(self) -> Decoded:
        """The table as a column of its own."""
        if self.null_code is None:
            return Decoded(self.table)
        valid = np.ones(len(self.table), bool)
        valid[self.null_code] = False
        return Decoded(self.table, valid)

    def expand(self) -> Decoded:
        valid = None if self.null_code is None else self.codes != self.null_code
        return Decoded(look_up(self.table, self.codes), valid, self.offsets, self.row_valid)

    def select(self, kept: Selection, width: int) -> "Coded":
        """Some rows. `width` is the number of codes in a row, where there are no offsets."""
        rows: Any = slice(kept.start, kept.stop)
        offsets = None
        if self.offsets is None:
            codes, lengths = self.codes[kept.start * width : kept.stop * width], width
        else:
            offsets = self.offsets[kept.start : kept.stop + 1] - self.offsets[kept.start]
            codes, lengths = self.codes[self.offsets[kept.start] : self.offsets[kept.stop]], np.diff(offsets)
        if kept.mask is not None:
            rows = kept.start + np.flatnonzero(kept.mask)
            codes = codes[np.repeat(kept.mask, lengths)]
            if offsets is not None:
                offsets = np.concatenate([[0], np.cumsum(np.diff(offsets)[kept.mask])])
        row_valid = None if self.row_valid is None or self.row_valid[rows].all() else self.row_valid[rows]
        null_code = self.null_code if self.null_code is not None and (codes == self.null_code).any() else None
        return replace(self, codes=codes, null_code=null_code, offsets=offsets, row_valid=row_valid)
