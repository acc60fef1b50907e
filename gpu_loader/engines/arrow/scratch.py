"""Python's hold on the memory that kernels grow, which is freed when its holder is dropped."""

from functools import partial

import numpy as np

from gpu_loader.engines.arrow.jobs import BLOCK, Cursor, Scratch
from gpu_loader.engines.arrow.reading import MOST_LISTS
from gpu_loader.engines.arrow.tasks import free_cursors, free_scratch
from gpu_loader.native.kernels import address_of
from gpu_loader.native.vectors import SLACK
from gpu_loader.parquet.codecs import new_decompressor
from gpu_loader.parquet.page_header import HEADER_RULES
from gpu_loader.plan.dealing import LONGEST_STRIPE

_FIXED_BYTES = {
    "codes": 4 * BLOCK,
    "definition": BLOCK,
    "wide": 8 * BLOCK,
    "present": 8 * BLOCK,
    "unfiltered": 8 * BLOCK,
    "unfiltered_valid": BLOCK,
    "values": 8 * LONGEST_STRIPE,
    "valid": LONGEST_STRIPE,
    "slots": 8 * LONGEST_STRIPE,
    "list_starts": 8 * MOST_LISTS,
    "list_flags": MOST_LISTS,
}


class ThreadScratch:
    def __init__(self) -> None:
        self.record = Scratch.zeros()
        self._fixed = {name: np.zeros(size + 2 * SLACK, np.uint8) for name, size in _FIXED_BYTES.items()}
        for name, array in self._fixed.items():
            self.record[name] = address_of(array) + -address_of(array) % 64
        self.record["rules"] = address_of(HEADER_RULES)
        self.record["decompressor"] = new_decompressor()
        self._free = partial(free_scratch, address_of(self.record))

    def __del__(self) -> None:
        self._free()


class ColumnCursors:
    """Where each column stands in a row group that is read in slices."""

    def __init__(self, count: int) -> None:
        self.records = Cursor.zeros(count)
        self._free = partial(free_cursors, address_of(self.records), count)

    def __del__(self) -> None:
        self._free()
