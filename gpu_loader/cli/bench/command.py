"""`gpu-loader bench`: the loader's speed and memory, beside pyarrow's and a hand-written loop's."""

import argparse
import json
import platform
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from gpu_loader.arguments import whole_number
from gpu_loader.catalog import Catalog
from gpu_loader.cli.bench.suite import Report, measure
from gpu_loader.cli.bench.tables import DEFAULT_ROWS, table_files
from gpu_loader.cli.bench.workload import Workload
from gpu_loader.cli.terminal import table
from gpu_loader.errors import ArgumentError
from gpu_loader.pipeline.engine_choice import ENGINES

_USER_ROWS = 20_000_000
_WARM_UP_ROWS = 60_000


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", nargs="?", help="your Parquet files; without it, click-log tables are generated")
    add(
        "--table",
        action="append",
        choices=DEFAULT_ROWS,
        help="generate this one; may be repeated (default: all)",
    )
    add(
        "--full",
        action="store_true",
        help="on the flat table, also measure Stacks, resuming, scaling and more",
    )
    add(
        "--rows",
        type=int,
        help=f"rows to generate; with PATH, stop after the file that reaches {_USER_ROWS:,}",
    )
    add("--columns", nargs="+", metavar="NAME", help="with PATH, the columns to read (default: all)")
    add("--keep", type=Path, metavar="FOLDER", help="keep the generated tables here, and use them again")
    add("--batch-size", type=int, default=8192)
    add("--shuffle-buffer", type=int, default=1_000_000)
    add("--device", help="default: the GPU if there is one")
    add("--engine", choices=ENGINES, default="auto")
    add("--repeats", type=int, default=3, help="timed rounds, of which the median is shown (default: 3)")
    add("--json", action="store_true", help="print one JSON document instead of tables")


def run(args: argparse.Namespace) -> int:
    for name in ("rows", "batch_size", "shuffle_buffer", "repeats"):
        if getattr(args, name) is not None:
            whole_number(f"--{name.replace('_', '-')}", getattr(args, name), 1)
    if args.path and (args.table or args.full):
        raise ArgumentError("--table and --full are for the generated tables; leave out PATH, or them")
    if args.columns and not args.path:
        raise ArgumentError("--columns is for your own files; pass PATH as well")
    machine = _machine()
    with tempfile.TemporaryDirectory(prefix="gpu-loader-") as scratch:
        reports = _reports(args, args.keep or Path(scratch))
        if args.json:
            settings = {name: getattr(args, name) for name in ("batch_size", "shuffle_buffer", "repeats")}
            print(
                json.dumps({"machine": machine, **settings, "tables": list(map(asdict, reports))}, indent=2)
            )
        else:
            print(", ".join(f"{name} {value}" for name, value in machine.items()))
            work = f"batch {args.batch_size:,}, buffer {args.shuffle_buffer:,}"
            print(f"One shuffled epoch, {work}; medians of {args.repeats}")
            for report in reports:
                print(_as_table(report), flush=True)
    return 0


def _reports(args: argparse.Namespace, folder: Path) -> Iterator[Report]:
    workload = partial(
        Workload,
        batch_size=args.batch_size,
        buffer=args.shuffle_buffer,
        device=args.device,
        engine=args.engine,
    )
    if args.path:
        own = workload(_first_files(args.path, args.rows or _USER_ROWS), columns=args.columns)
        own.loader()  # Bad arguments are refused before the long part.
        yield measure(args.path, own, table_files(folder, "raw", _WARM_UP_ROWS), args.repeats)
        return
    for kind in args.table or DEFAULT_ROWS:
        print(f"Preparing and measuring the {kind} table ...", file=sys.stderr)
        generated = workload(table_files(folder, kind, args.rows), fill_nulls=kind == "raw")
        warm_up = table_files(folder, kind, _WARM_UP_ROWS)
        yield measure(kind, generated, warm_up, args.repeats, variants=args.full and kind == "flat")


def _first_files(path: str, rows: int) -> list[str]:
    catalog = Catalog.scan(path)
    last = int(np.cumsum(catalog.groups.rows).searchsorted(rows))
    if last >= len(catalog.groups.rows):
        return list(catalog.files)
    files = list(catalog.files)[: catalog.groups.file[last] + 1]
    print(
        f"Measuring the first {len(files)} of {len(catalog.files)} files; --rows chooses more",
        file=sys.stderr,
    )
    return files


def _machine() -> dict[str, str]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    cpu = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())
    gpu = {"gpu": torch.cuda.get_device_name()} if torch.cuda.is_available() else {}
    return {"cpu": cpu, **gpu, "pyarrow": pa.__version__, "torch": str(torch.__version__)}


def _as_table(report: Report) -> str:
    rows = [("", "rows/s", "of limit", "x hand", "first batch", "peak memory")]
    for result in report.results:
        first = "" if result.first_batch_seconds is None else f"{result.first_batch_seconds * 1000:,.0f} ms"
        peak = "" if result.peak_memory_bytes is None else f"{result.peak_memory_bytes / 1e6:,.0f} MB"
        speed, share, times = result.rows_per_second, result.share_of_limit, result.times_hand_loop
        rows.append((result.name, f"{speed:,.0f}", f"{share:.2f}", f"{times:.1f}", first, peak))
    ratios = [(name, f"{value:.3f}") for name, value in report.ratios.items() if value is not None]
    return (
        f"\n{report.name}: {report.rows:,} rows in {report.files} files; engine {report.engine} on "
        f"{report.device}, {report.threads} threads\n{table(rows, '<>>>>>')}\n"
        f"{table(ratios, '<>') if ratios else ''}\n"
        f"The decode limit is pyarrow at its best here: {report.decode_limit_by}."
    )
