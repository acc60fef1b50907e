"""Which rows of a row group a catalog holds, after any run of filters and splits."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_loader.catalog.dataset import DataSet
from gpu_loader.catalog.filters.expression import Filter
from gpu_loader.catalog.groups import RowGroups
from gpu_loader.errors import FileError
from gpu_loader.fetch import ChunkRequest, Fetcher, Opened, again_if_stale
from gpu_loader.native.arrays import Mask
from gpu_loader.parquet.opening import open_reader

# The filter's columns of a larger row group are fetched bit by bit.
STREAM_ROWS = 2**22
_BATCH_ROWS = 2**17


class Stage(NamedTuple):
    """A filter, and where splits had cut row groups before it was applied."""

    expression: pc.Expression
    cuts: Mapping[tuple[int, int], tuple[int, int]]  # (file, row group): (skip, rows)

    @classmethod
    def after(cls, groups: RowGroups, expression: pc.Expression) -> "Stage":
        cut = np.flatnonzero(groups.rows < groups.matches)
        columns = (array[cut].tolist() for array in (groups.file, groups.index, groups.skip, groups.rows))
        return cls(expression, {(a, b): (skip, rows) for a, b, skip, rows in zip(*columns, strict=True)})


class Selector:
    """Evaluates stages on row groups. Safe to use from many threads."""

    def __init__(self, data_set: DataSet, stages: Sequence[Stage]) -> None:
        self._data_set, self._stages = data_set, stages
        self.filters = [Filter(stage.expression, data_set.leaves) for stage in stages]
        self._leaves = {leaf.name: leaf for test in self.filters for _, leaf in test.inputs}

    def columns(self, file: int) -> list[int]:
        """The Parquet columns that the filters read in a file."""
        locations = (self._data_set.locate(file, name) for name in self._leaves)
        return sorted(location.column for location in locations if location)

    def keys(self, file: int) -> dict[str, pa.Scalar]:
        """The partition keys that the filters use."""
        partitions = self._data_set.partitions
        return {name: partitions.value(file, name) for name, leaf in self._leaves.items() if leaf.partition}

    def mask(self, opened: Opened, file: int, group: int) -> Mask:
        """Which of a row group's stored rows pass every stage."""
        try:
            passes = self._evaluate(opened, file, group)
        except (pa.ArrowException, OSError) as error:
            raise FileError(
                f"cannot apply filters to row group {group} of {opened.footer.shown}: {error}"
            ) from None
        mask = np.ones_like(passes[0])
        for stage, passing in zip(self._stages, passes, strict=True):
            if cut := stage.cuts.get((file, group)):
                held, (skip, rows) = np.flatnonzero(mask), cut
                mask[held[:skip]] = mask[held[skip + rows :]] = False
            mask &= passing
        return mask

    def count(self, fetcher: Fetcher, groups: RowGroups, entry: int) -> int:
        file, index = int(groups.file[entry]), int(groups.index[entry])
        request = fetcher.request(file, [index], self.columns(file), bool(groups.stored[entry] > STREAM_ROWS))
        return int(np.count_nonzero(self.mask_of(request, file, index)))

    def mask_of(self, request: ChunkRequest, file: int, group: int) -> Mask:
        def read() -> Mask:
            with request.open() as opened:
                return self.mask(opened, file, group)

        return again_if_stale(read)

    def _evaluate(self, opened: Opened, file: int, group: int) -> list[Mask]:
        reader = open_reader(opened.source, opened.footer.metadata, stream=True)
        stored, keys, done = int(opened.footer.groups["rows"][group]), self.keys(file), 0
        passes = [np.empty(stored, bool) for _ in self.filters]
        for batch in reader.iter_batches(_BATCH_ROWS, [group], self.columns(file), use_threads=False):
            rows = batch.num_rows
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            columns |= {name: pa.repeat(value, rows) for name, value in keys.items()}
            for passing, test in zip(passes, self.filters, strict=True):
                passing[done : done + rows] = test.mask(columns, rows)[: stored - done]
            done += rows
        if done != stored:
            raise OSError(f"it holds {done:,} rows, and its footer says {stored:,}")
        return passes
