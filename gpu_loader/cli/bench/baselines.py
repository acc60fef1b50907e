"""What the loader is measured against: pyarrow alone, and the loop that people write by hand."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from gpu_loader.catalog import Catalog
from gpu_loader.columns.convert import Lists, convert
from gpu_loader.columns.layout import BatchLayout
from gpu_loader.engines.arrow.by_pyarrow.tables import leaf_chunks
from gpu_loader.engines.arrow.by_pyarrow.values import flatten

_HAND_GROUPS = 4


def decode_choices(
    catalog: Catalog, layout: BatchLayout, threads: int
) -> dict[str, Callable[[], Iterator[Any]]]:
    """Each way in which pyarrow can decode every row group on these cores, throwing the tables away."""
    pa.set_cpu_count(threads)
    return {
        f"{name}, {'memory map' if mapped else 'reads'}": partial(
            _decode, catalog, layout, pool, inner, mapped
        )
        for name, pool, inner in (
            ("a thread per row group", threads, False),
            ("a thread per column", 1, True),
            ("both", threads, True),
        )
        for mapped in (True, False)
    }


def _decode(catalog: Catalog, layout: BatchLayout, threads: int, inner: bool, mapped: bool) -> Iterator[Any]:
    def decode(group: int) -> None:
        _read(catalog, layout, group, inner=inner, mapped=mapped)

    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(decode, range(len(catalog.groups.rows)))


def _read(
    catalog: Catalog, layout: BatchLayout, group: int, *, inner: bool = True, mapped: bool = False
) -> pa.Table:
    file = int(catalog.groups.file[group])
    names = [column.leaf.name for column in layout.columns]
    chosen = [found.column for name in names if (found := catalog.locate(file, name))]
    index, footer, live = int(catalog.groups.index[group]), None, None
    if catalog.table_version is not None:  # pyarrow knows neither the table's names nor its deletions.
        with closing(catalog.fetcher()) as fetcher:
            footer, live = fetcher.footer(file).metadata, fetcher.match(file, index)
    with pq.ParquetFile(catalog.files[file], metadata=footer, memory_map=mapped, pre_buffer=False) as opened:
        table = opened.reader.read_row_group(index, chosen, use_threads=inner)
    return table if live is None or live.all() else table.filter(live)


def hand_loop(catalog: Catalog, layout: BatchLayout, batch_size: int, device: torch.device) -> Iterator[Any]:
    """Read four row groups, concatenate them, `take` a permutation, and slice it into tensors.

    It borrows the loader's conversion to numpy, which hashes strings faster than a hand-written loop would.
    """
    random = np.random.default_rng(0)
    groups = random.permutation(len(catalog.groups.rows)).tolist()
    for first in range(0, len(groups), _HAND_GROUPS):
        tables = [_read(catalog, layout, group) for group in groups[first : first + _HAND_GROUPS]]
        table = pa.concat_tables(tables, promote_options="permissive")
        del tables
        table = table.take(random.permutation(table.num_rows))
        chosen = {
            column.name: convert(column, flatten(column, leaf_chunks(table, column.leaf.path)))[0]
            for column in layout.columns
            if column.origin == "file" and column.leaf.path[0] in table.column_names
        }
        for start in range(0, table.num_rows, batch_size):
            yield _slice(chosen, start, start + batch_size, device)
        del table, chosen


def _slice(chosen: dict[str, Any], start: int, stop: int, device: torch.device) -> dict[str, torch.Tensor]:
    arrays = {}
    for name, held in chosen.items():
        if isinstance(held, Lists):
            offsets = held.offsets[start : stop + 1]
            arrays[f"{name}__values"] = held.values[offsets[0] : offsets[-1]]
            arrays[f"{name}__offsets"] = offsets - offsets[0]
        else:
            arrays[name] = held[start:stop]
    batch = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return batch if device.type == "cpu" else {name: tensor.to(device) for name, tensor in batch.items()}
