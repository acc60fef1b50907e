"""What a careful programmer writes: read a window of rows, shuffle it, and slice it into tensors."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.peers.job import WINDOW_ROWS, Lists, arrays_of, stacked, tensor

CORES = len(os.sched_getaffinity(0))


def pyarrow_loop(job, gather):
    footers = {path: pq.read_metadata(path) for path in job.files[job.rank :: job.size]}
    groups = [(path, at) for path, footer in footers.items() for at in range(footer.num_row_groups)]

    def read(group):
        with pq.ParquetFile(group[0], metadata=footers[group[0]], memory_map=True, pre_buffer=False) as file:
            return file.read_row_group(group[1], use_threads=len(groups) < 2 * CORES)

    def windows(random):
        window, rows = [], 0
        for at in random.permutation(len(groups)):
            path, group = groups[at]
            window.append(groups[at])
            if (rows := rows + footers[path].row_group(group).num_rows) >= WINDOW_ROWS:
                yield window
                window, rows = [], 0
        if window:
            yield window

    def epoch(number):
        random = np.random.default_rng(number)
        with ThreadPoolExecutor(CORES) as pool:
            for window in windows(random):
                table = pa.concat_tables(pool.map(read, window))
                order = random.permutation(len(table))
                if gather == "pyarrow":
                    table = pa.table(
                        list(pool.map(lambda c, o=order: c.take(o), table.columns)), table.schema.names
                    )
                yield from _batches(table, order if gather == "numpy" else None, job, pool)
                del table

    return epoch


def polars_loop(job, gather):
    import polars

    def epoch(number):
        random = np.random.default_rng(number)
        files = random.permutation(job.files[job.rank :: job.size]).tolist()
        with ThreadPoolExecutor(CORES) as pool:
            for frame in polars.scan_parquet(files).collect_batches(chunk_size=WINDOW_ROWS):
                order = random.permutation(len(frame))
                table = (frame.rechunk()[order] if gather == "polars" else frame).to_arrow()
                del frame
                yield from _batches(table, order if gather == "numpy" else None, job, pool)
                del table

    return epoch


def _batches(table, order, job, pool):
    def ready(name):
        (held,) = arrays_of(table.select([name]), job).values()
        return held if order is None else held.take(order, axis=0)

    names = table.column_names
    window = stacked(dict(zip(names, pool.map(ready, names), strict=True)), job)
    window = {name: held if isinstance(held, Lists) else tensor(held) for name, held in window.items()}
    for start in range(0, len(table), job.batch_size):
        rows = slice(start, start + job.batch_size)
        yield {
            name: tensor(held.padded(rows)) if isinstance(held, Lists) else held[rows]
            for name, held in window.items()
        }
