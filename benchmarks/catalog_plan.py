"""Plan one rank's epoch from a saved catalog of a made-up data set.

python benchmarks/catalog_plan.py [--row-groups 1000000 10000000] [--ranks 4096]
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpu_loader import Catalog, Loader
from gpu_loader.catalog import RowGroups
from gpu_loader.catalog.inventory import FILE_ARRAYS, Tally
from gpu_loader.plan.position import Pace, Position
from gpu_loader.sources.discovery import Listing

GROUPS_PER_FILE, GROUP_ROWS, BATCH_SIZE = 10, 100_000, 8192


def save_made_up(folder, row_groups):
    """The catalog of one real file, blown up. Planning never opens the others."""
    files = row_groups // GROUPS_PER_FILE
    names = tuple(f"day={number // 100}/part-{number:08}.parquet" for number in range(files))
    (first := Path(folder, names[0])).parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({f"c{number}": np.zeros(1, np.int32) for number in range(40)}), first)
    real, draw = Catalog.scan(folder)._data_set, np.random.default_rng(0)
    group_rows = GROUP_ROWS + draw.integers(-GROUP_ROWS // 2, GROUP_ROWS // 2 + 1, row_groups)
    arrays = {name: getattr(real.inventory, name).repeat(files) for name in FILE_ARRAYS}
    arrays |= {
        "group_counts": np.full(files, GROUPS_PER_FILE),
        "footer_crcs": draw.integers(2**32, size=files),
    }
    tally = Tally(real.inventory.tallies[0].schema, [int(group_rows.sum())] * 40, [0] * 40)
    inventory = replace(real.inventory, **arrays, group_rows=group_rows, tallies=[tally])
    listing = Listing(folder, names, draw.integers(10**8, 2 * 10**8, files), None)
    groups = RowGroups.whole(inventory.group_counts, group_rows)
    return Catalog(replace(real, listing=listing, inventory=inventory), groups, ()).save(
        f"{folder}/{files}.catalog"
    )


def plan(path, ranks):
    """Everything between the file on disk and the list of this rank's windows, with the fingerprint."""
    loader = Loader(Catalog.load(path), ranks // 2, ranks, batch_size=BATCH_SIZE, shuffle=True)
    loader.state_dict()
    remaining = loader._plan.assign(Position(0, ()), Pace(ranks, BATCH_SIZE, "short"))
    return loader.num_rows, len(loader), len(list(remaining.windows(ranks // 2)))


def measure(small, path, ranks):
    plan(small, ranks)  # Imports and compiled kernels.
    memory, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    rows, steps, windows = plan(path, ranks)
    seconds, memory = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory
    size = Path(path).stat().st_size / 2**20
    work = f"{rows:,} rows, {steps:,} steps, {windows} windows, file {size:.0f} MB"
    return f"{work}: {seconds:.2f} s, {memory / 1024:.0f} MB"


def in_new_process(work, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(work, arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--row-groups", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--ranks", type=int, default=4096)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        small = in_new_process(save_made_up, folder, 100)
        for row_groups in args.row_groups:
            path = in_new_process(save_made_up, folder, row_groups)
            print(f"{row_groups:,} row groups, {in_new_process(measure, small, path, args.ranks)}")


if __name__ == "__main__":
    main()
