"""Convert a click log from text, beside a plain DuckDB COPY to Parquet.

python benchmarks/conversion.py [--rows 1000000] [--repeats 3] [--only speed gzip memory restart]
"""

import argparse
import multiprocessing
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv

from gpu_loader import Catalog, Column, Loader

INTS, CATS = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]
NAMES = ["label", *INTS, *CATS]


def write_log(path, rows):
    """As Criteo's: tabs, no header, counts and hexadecimal ids with gaps."""
    random = np.random.default_rng(0)
    columns = [pa.array(random.integers(2, size=rows))]
    for number in range(len(INTS)):
        columns.append(pa.array(random.geometric(0.5**number, rows) - 2, mask=random.random(rows) < 0.2))
    for number in range(len(CATS)):
        ids = pa.array(np.char.mod("%08x", random.integers(2**32, size=10 ** (1 + number % 5))))
        columns.append(ids.take(pa.array(random.zipf(1.1, rows) % len(ids), mask=random.random(rows) < 0.1)))
    style = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    pyarrow.csv.write_csv(pa.table(columns, NAMES), path, style)


def scan(path, cache):
    return Catalog.scan(path, csv={"names": NAMES}, cache_dir=cache, progress=lambda *done: None)


def convert(path):
    with tempfile.TemporaryDirectory(dir=path.parent) as cache:
        scan(path, cache)


def copy(path):
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        database.execute("COPY (FROM read_csv($1)) TO $2", [str(path), str(path.with_name("copy.parquet"))])


def first_batch(catalog):
    with Loader(catalog, columns=[Column(name, fill=0) for name in NAMES]) as loader:
        next(iter(loader))


def compare(title, ours, theirs, repeats):
    def seconds(work):
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    pairs = [(seconds(ours), seconds(theirs)) for _ in range(1 + repeats)][1:]
    ratios, (own, other) = [a / b for a, b in pairs], map(median, zip(*pairs, strict=True))
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"{title}: {own:.3f} s / {other:.3f} s, {median(ratios):.2f} ({spread})", flush=True)


def peak_megabytes(path):
    convert(path)
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def repeated(path, target, times, compression=None):
    with pa.output_stream(target, compression=compression) as sink:
        for _ in range(times):
            with path.open("rb") as source:
                shutil.copyfileobj(source, sink)
    return target


def main():
    parts = ["speed", "gzip", "memory", "restart"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_log(log := Path(folder, "log.tsv"), args.rows)
        print(f"{args.rows:,} rows, {log.stat().st_size / 1e6:,.0f} MB", flush=True)
        if "speed" in args.only:
            compare("converting / COPY", lambda: convert(log), lambda: copy(log), args.repeats)
        if "gzip" in args.only:
            packed = repeated(log, Path(folder, "log.tsv.gz"), 1, "gzip")
            compare("gzip, converting / COPY", lambda: convert(packed), lambda: copy(packed), args.repeats)
        if "memory" in args.only:
            with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
                small, large = fresh.map(peak_megabytes, [log, repeated(log, Path(folder, "10.tsv"), 10)], 1)
            print(f"peak memory, 10 times the rows / once: {large:.0f} / {small:.0f} MB, {large / small:.2f}")
        if "restart" in args.only:
            parquet = shutil.copy(scan(log, folder).parquet_path(0), Path(folder, "log.parquet"))
            compare(
                "first batch of a second run / of Parquet",
                lambda: first_batch(scan(log, folder)),
                lambda: first_batch(parquet),
                5 * args.repeats,
            )


if __name__ == "__main__":
    main()
