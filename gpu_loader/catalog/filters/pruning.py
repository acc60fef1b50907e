"""Settle a filter for whole directories and row groups, without reading their rows."""

import itertools
import json
import math
from collections.abc import Sequence
from enum import IntEnum
from functools import reduce
from operator import and_
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpu_loader.catalog.filters.expression import Filter
from gpu_loader.catalog.schema.file_schema import Location
from gpu_loader.native.arrays import Ints
from gpu_loader.sources.hive import Partitions

# Things that could be true of a row. Each row fits at least one of them.
_Cases = list[pc.Expression]
_MAX_CASES = 32
_UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}


class Matches(IntEnum):
    NONE = 0
    SOME = 1  # Only the rows can tell.
    ALL = 2


def judge_folders(test: Filter, partitions: Partitions) -> Ints:
    """A verdict for each directory, from its partition keys."""
    count = int(partitions.folder_of.max()) + 1
    keys = {leaf.name: partitions.values[leaf.name] for _, leaf in test.inputs if leaf.partition}
    if len(keys) == len(test.inputs):
        return np.where(test.mask(keys, count), Matches.ALL, Matches.NONE)
    if not keys:
        return np.full(count, Matches.SOME, np.int64)
    facts = [[[_is(pc.field(key), values[at])] for key, values in keys.items()] for at in range(count)]
    return _judge(test, facts)


def judge_groups(
    test: Filter,
    metadata: Any,
    groups: Sequence[int],
    locations: Sequence[Location | None],
    keys: dict[str, pa.Scalar],
) -> Ints:
    """A verdict for each of a file's row groups. `locations` are those of the filter's inputs."""
    schema = pq.ParquetSchema(metadata)
    facts: list[list[_Cases]] = [[] for _ in groups]
    for (path, leaf), location in zip(test.inputs, locations, strict=True):
        if leaf.nesting != "scalar":
            continue
        field = pc.field(*path)
        for known, index in zip(facts, groups, strict=True):
            if location is None:
                known.append([_is(field, keys.get(leaf.name, pa.scalar(None)))])
                continue
            chunk = metadata.row_group(index).column(location.column)
            if cases := _from_statistics(field, chunk, schema.column(location.column), leaf.value_type):
                known.append(cases)
    return _judge(test, facts)


def _is(field: pc.Expression, value: pa.Scalar) -> pc.Expression:
    return field == value if value.is_valid else field.is_null()


def _from_statistics(field: pc.Expression, chunk: Any, column: Any, kind: pa.DataType) -> _Cases:
    statistics = chunk.statistics
    if statistics is None:
        return []
    if statistics.null_count == chunk.num_values:
        return [field.is_null()]
    try:
        bounds = _bounds(statistics, column, kind) if statistics.has_min_max else None
    except (pa.ArrowException, ValueError, OverflowError):  # Such as a string cut inside a character.
        bounds = None
    if bounds is None:
        return []
    low, high = bounds
    if pa.types.is_floating(kind):
        # The bounds leave NaN out, and do not tell the two zeros apart.
        cases = [(field >= low) & (field <= high), field == pa.scalar(math.nan, kind)]
    else:
        cases = [field == low if low == high else (field >= low) & (field <= high)]
    return cases if statistics.null_count == 0 else [*cases, field.is_null()]


def _bounds(statistics: Any, column: Any, kind: pa.DataType) -> pa.Array | None:
    types, raw = pa.types, [statistics.min_raw, statistics.max_raw]
    if types.is_integer(kind) or types.is_boolean(kind) or types.is_date(kind):
        return pa.array([statistics.min, statistics.max], kind)
    if column.physical_type in ("FLOAT", "DOUBLE") and not any(map(math.isnan, raw)):
        return pa.array([raw[0] or -1e-30, raw[1] or 1e-30], kind)
    if types.is_string(kind) or (types.is_binary(kind) and column.physical_type == "BYTE_ARRAY"):
        return pa.array(raw, pa.binary()).cast(kind)
    if types.is_timestamp(kind) and column.logical_type.type == "TIMESTAMP":
        unit = _UNITS[json.loads(column.logical_type.to_json())["timeUnit"]]
        return pa.array(raw, pa.timestamp(unit, kind.tz)).cast(kind)
    return None


def _judge(test: Filter, facts: Sequence[Sequence[_Cases]]) -> Ints:
    """Ask Arrow, for each combination of cases, whether a row could pass and whether one could fail."""
    import pyarrow.dataset as ds  # Slow to import, and only filters need it.
    from pyarrow.fs import LocalFileSystem

    owners, guarantees = [], []
    for owner, columns in enumerate(facts):
        used = sorted(columns, key=len)
        while math.prod(map(len, used)) > _MAX_CASES:
            used.pop()
        for combination in itertools.product(*used):
            owners.append(owner)
            guarantees.append(reduce(and_, combination) if combination else pc.scalar(True))
    # The paths only number the cases. Nothing opens them.
    paths = [str(number) for number in range(len(owners))]
    cases = ds.FileSystemDataset.from_paths(
        paths, test.schema, ds.IpcFileFormat(), LocalFileSystem(), guarantees
    )

    def possible(expression: pc.Expression) -> Any:
        found = np.zeros(len(facts), bool)
        try:
            found[[owners[int(case.path)] for case in cases.get_fragments(expression)]] = True
        except pa.ArrowException:  # The rows will tell, or raise the same error with a file's name.
            found[:] = True
        return found

    passes, fails = possible(test.expression), possible(~test.expression | test.expression.is_null())
    return np.where(passes == fails, Matches.SOME, np.where(passes, Matches.ALL, Matches.NONE))
