"""Open many small local files, beside pyarrow reading their footers.

python benchmarks/catalog_scan.py [--files 10000] [--columns 40]
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpu_loader import Loader


def write_files(folder, files, columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({f"c{number}": np.arange(10) for number in range(columns)}), sink)
    data = sink.getvalue().to_pybytes()
    paths = [Path(folder, f"day={number // 100}", f"part-{number}.parquet") for number in range(files)]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
    return list(map(str, paths))


def seconds(work, files):
    began = time.perf_counter()
    work(files)
    return time.perf_counter() - began


def read_footers(paths):
    return sum(pq.read_metadata(path).num_rows for path in paths)


def extra_megabytes(folder, one_file):
    Loader(one_file)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    Loader(folder)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--columns", type=int, nargs="+", default=[2, 40])
    args = parser.parse_args()
    for columns in args.columns:
        with tempfile.TemporaryDirectory() as folder:
            paths = write_files(folder, args.files, columns)
            with multiprocessing.get_context("fork").Pool(1) as fresh:  # A fork starts its peak afresh.
                memory = fresh.apply(extra_megabytes, (folder, paths[0]))
            pairs = [(seconds(Loader, folder), seconds(read_footers, paths)) for _ in range(3)]
        ours, theirs = (median(times) for times in zip(*pairs, strict=True))
        print(
            f"{args.files:,} files of {columns} columns: Loader() {ours:.2f} s, "
            f"pq.read_metadata {theirs:.2f} s, ratio {ours / theirs:.2f}, extra memory {memory:.0f} MB"
        )


if __name__ == "__main__":
    main()
