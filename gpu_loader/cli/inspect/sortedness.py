"""Find the columns that a data set is sorted by, from the statistics of some of its row groups."""

import json
from bisect import bisect_right
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_loader.catalog import Catalog, Leaf

Bounds = tuple[Any, Any]

_SAMPLED_GROUPS = 64
# In shuffled data, no two row groups lie apart. Sorted by a label that is true in 3% of rows, 6% of pairs do.
_PAIRS_APART = 0.05
# Smaller row groups lie apart by chance.
_LEAST_ROWS = 20
_NANOSECONDS = {"milliseconds": 10**6, "microseconds": 10**3}


def sorted_columns(catalog: Catalog) -> list[str]:
    """The scalar columns whose row groups cover different ranges of values."""
    leaves = [
        leaf
        for leaf in catalog.leaves.values()
        if leaf.nesting == "scalar" and not (leaf.unsupported or leaf.problem)
    ]
    groups = catalog.groups
    large = np.flatnonzero(groups.stored >= _LEAST_ROWS)
    sample = large[np.linspace(0, len(large) - 1, min(len(large), _SAMPLED_GROUPS)).astype(np.int64)]
    found: dict[str, list[Bounds]] = {leaf.name: [] for leaf in leaves}
    with closing(catalog.fetcher()) as fetcher:
        for file, index in zip(groups.file[sample].tolist(), groups.index[sample].tolist(), strict=True):
            with fetcher.request(file, [index], []).open() as opened:
                group = opened.metadata.row_group(index)
                for leaf in leaves:
                    if bounds := _bounds(catalog, file, group, leaf):
                        found[leaf.name].append(bounds)
    return [name for name, bounds in found.items() if _share_apart(bounds) >= _PAIRS_APART]


def _bounds(catalog: Catalog, file: int, group: Any, leaf: Leaf) -> Bounds | None:
    if leaf.partition:
        value = catalog.partition_value(file, leaf.name).as_py()
        return None if value is None else (value, value)
    place = catalog.locate(file, leaf.name)
    statistics = None if place is None else group.column(place.column).statistics
    if statistics is None or not statistics.has_min_max:
        return None
    kind = leaf.value_type
    if pa.types.is_temporal(kind):
        scale = _NANOSECONDS.get(json.loads(statistics.logical_type.to_json()).get("timeUnit"), 1)
        return statistics.min_raw * scale, statistics.max_raw * scale
    # pyarrow gives a half float as its bytes, which do not sort.
    if statistics.logical_type.type == "FLOAT16":
        return None
    if kind in (pa.string(), pa.binary()):
        return statistics.min_raw, statistics.max_raw
    return (statistics.min, statistics.max) if statistics.min <= statistics.max else None


def _share_apart(bounds: list[Bounds]) -> float:
    """Of all pairs of row groups, the share whose ranges do not overlap."""
    count = len(bounds)
    lows = sorted(low for low, _ in bounds)
    apart = sum(count - bisect_right(lows, high) for _, high in bounds)
    return apart / max(1, count * (count - 1) // 2)
