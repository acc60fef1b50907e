"""`gpu-loader index`: scan a data set once and save its catalog."""

import argparse
import sys
import time

from gpu_loader.catalog import Catalog
from gpu_loader.storage.options import StoreOptions

_BAR_WIDTH = 30


def configure(parser: argparse.ArgumentParser) -> None:
    defaults = StoreOptions()
    parser.add_argument("paths", nargs="+", metavar="PATH", help="files, directories, globs or URIs")
    parser.add_argument("-o", "--output", help="where to save the catalog (default: in the data's directory)")
    parser.add_argument("--keep-order", action="store_true", help="keep the paths in the order given")
    parser.add_argument(
        "--timeout", type=float, default=defaults.timeout, help="seconds for one remote request"
    )
    parser.add_argument(
        "--retries", type=int, default=defaults.retries, help="further tries of a failed request"
    )
    parser.add_argument("--connections", type=int, default=defaults.connections, help="requests at a time")
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress")


def run(args: argparse.Namespace) -> int:
    bar = _ProgressBar()
    try:
        catalog = Catalog.scan(
            args.paths,
            sort=not args.keep_order,
            progress=None if args.quiet else bar.update,
            timeout=args.timeout,
            retries=args.retries,
            connections=args.connections,
        )
    finally:
        bar.finish()
    saved = catalog.save(args.output)
    print(f"{len(catalog.names):,} files, {len(catalog.groups):,} row groups, {catalog.num_rows:,} rows")
    for problem in dict.fromkeys(leaf.problem for leaf in catalog.leaves.values() if leaf.problem):
        print(f"warning: {problem}", file=sys.stderr)
    print(f"Saved. Use it with: Loader(Catalog.load({saved!r}))")
    return 0


class _ProgressBar:
    """Redraws one line on a terminal, and adds a line now and then to a log."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._started = self._drawn = time.monotonic()
        self._line_open = False

    def update(self, stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        if done < total and now - self._drawn < (0.1 if self._terminal else 10):
            return
        bar = "#" * (_BAR_WIDTH * done // total)
        line = f"{stage} [{bar:.<{_BAR_WIDTH}}] {done:,}/{total:,} in {now - self._started:.0f} s"
        print(f"\r{line}" if self._terminal else f"{line}\n", end="", file=sys.stderr, flush=True)
        self._drawn, self._line_open = now, self._terminal

    def finish(self) -> None:
        if self._line_open:
            print(file=sys.stderr)
