"""The rows that quantiles are taken from: those with the least hash of `__row`, wherever they are read."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from gpu_loader.columns.convert import Lists
from gpu_loader.columns.layout import ROW_INDEX
from gpu_loader.features.fitting.reading import Arrays
from gpu_loader.plan.randomness import child_keys, derive_key
from gpu_loader.world.rank_group import RankGroup

SAMPLE_ROWS = 2**20

_QUANTILES = 0x7175616E74696C65


class RowSample:
    """Keeps somewhat more rows than it needs while reading, and then agrees with the other ranks on which."""

    def __init__(self, names: Iterable[str], num_rows: int) -> None:
        # Sixteen deviations more than are needed, so that too few never pass.
        expected = SAMPLE_ROWS + 16 * math.isqrt(SAMPLE_ROWS) + 256
        self._bound = np.uint64(min(2**64 - 1, expected * 2**64 // num_rows))
        self._draws = [np.zeros(0, np.uint64)]
        self._kept: dict[str, list[tuple[NDArray[np.float64], NDArray[np.uint64]]]] = {n: [] for n in names}

    def take(self, arrays: Arrays) -> None:
        draws = child_keys(derive_key(_QUANTILES), arrays[ROW_INDEX])
        chosen = draws <= self._bound
        self._draws.append(own := draws[chosen])
        for name, kept in self._kept.items():
            if isinstance(array := arrays[name], Lists):
                lengths = np.diff(array.offsets)
                kept.append((array.values[np.repeat(chosen, lengths)], np.repeat(own, lengths[chosen])))
            else:
                kept.append((array[chosen], own))

    def agree(self, ranks: RankGroup) -> None:
        gathered = ranks.gather_large(lambda: b"".join(part.data for part in self._draws))
        draws = np.frombuffer(b"".join(gathered), np.uint64)
        if len(draws) > SAMPLE_ROWS:
            self._bound = np.partition(draws, SAMPLE_ROWS - 1)[SAMPLE_ROWS - 1]

    def values(self, name: str, ranks: RankGroup) -> NDArray[np.float64]:
        """A column's values in the sample, from all ranks."""
        parts = (values[draws <= self._bound].data for values, draws in self._kept[name])
        return np.frombuffer(b"".join(ranks.gather_large(lambda: b"".join(parts))), np.float64)
