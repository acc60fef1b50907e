"""Read the flat table from MinIO on loopback, with and without a delay on every request.

make .venvs/minio/bin/minio
python -m benchmarks.remote [--tables FOLDER] [--delay 0.05]
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from pathlib import Path
from statistics import median

import pyarrow.fs
import pyarrow.parquet as pq

from gpu_loader import Catalog, Loader
from gpu_loader.cli.bench.tables import ensure_table
from tests.storage import servers
from tests.storage.proxy import Proxy

OPTIONS = {"batch_size": 8192, "shuffle": True, "device": "cpu"}


def serve_proxy(upstream_port, pipe):
    """In its own process, so that it does not compete for the loader's GIL."""
    proxy = Proxy(upstream_port)
    pipe.send(proxy.port)
    while True:
        proxy.delay = pipe.recv()
        log, proxy.log = proxy.log, []
        pipe.send((len(log), sum(exchange.sent for exchange in log)))


def timed(batches):
    began, first = time.perf_counter(), None
    for _ in batches():
        first = first or time.perf_counter() - began
    return time.perf_counter() - began, first


def compare(label, batches, rows, pipe, delay, repeats):
    runs = {0.0: [], delay: []}
    for _ in range(repeats):
        for each, times in runs.items():
            pipe.send(each)
            pipe.recv()
            times.append(timed(batches))
    (plain, plain_first), (slow, slow_first) = (
        map(median, zip(*times, strict=True)) for times in runs.values()
    )
    print(
        f"{label}: {rows / plain / 1e6:.2f} M rows/s, delayed {rows / slow / 1e6:.2f}, "
        f"ratio {plain / slow:.2f}; first batch after {plain_first:.2f} s and {slow_first:.2f} s"
    )


def count_bytes(catalog, folder, columns, pipe):
    files = [pq.read_metadata(path) for path in folder.iterdir()]
    groups = [file.row_group(at) for file in files for at in range(file.num_row_groups)]
    chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
    wanted = sum(chunk.total_compressed_size for chunk in chunks if chunk.path_in_schema in columns)
    pipe.send(0.0)
    pipe.recv()
    for rank in range(4):
        timed(Loader(catalog, rank, 4, columns=columns, **OPTIONS).__iter__)
    pipe.send(0.0)
    requests, sent = pipe.recv()
    print(f"4 ranks, {len(columns)} columns: {sent / wanted:.3f} of their bytes, in {requests} requests")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, default=Path(tempfile.gettempdir(), "gpu-loader-tables"))
    parser.add_argument("--delay", type=float, default=0.05)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    os.environ.update(servers.ENVIRONMENT)
    folder = ensure_table(args.tables, "flat")
    with servers.s3_server("minio") as port:
        pipe, other_end = multiprocessing.Pipe()
        multiprocessing.get_context("fork").Process(
            target=serve_proxy, args=(port, other_end), daemon=True
        ).start()
        uri, store = servers.s3_uri(pipe.recv(), "flat"), servers.s3_filesystem(port)
        store.create_dir("flat")
        pyarrow.fs.copy_files(str(folder), "flat", destination_filesystem=store)
        catalog = Catalog.scan(uri)
        timed(Loader(catalog, **OPTIONS).__iter__)
        cases = {
            "one epoch, from the URI": (lambda: Loader(uri, **OPTIONS), 1),
            "one epoch, from a catalog": (lambda: Loader(catalog, **OPTIONS), 1),
            "three epochs with repeat()": (lambda: Loader(catalog, **OPTIONS).repeat(3), 3),
        }
        for label, (batches, epochs) in cases.items():
            compare(label, batches, epochs * catalog.num_rows, pipe, args.delay, args.repeats)
        names = list(catalog.leaves)
        for columns in (names, names[::4]):
            count_bytes(catalog, folder, columns, pipe)


if __name__ == "__main__":
    main()
