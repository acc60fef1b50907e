"""Run other loaders beside this one on the flat table, and count what each does with four ranks. Linux only.

make bench-peers
python -m benchmarks.peers [--tables FOLDER] [--plot docs/peers.png]
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import psutil
from matplotlib.figure import Figure

from benchmarks.peer_loaders import PEERS, Job
from gpu_loader.cli.bench.tables import table_files

ROOT = Path(__file__).parents[1]
SMALL_ROWS, RANKS = 110_000, 4
# Enough for row groups that take the same code paths as the large table's.
WARM_UP_ROWS = 300_000
Setting = dict[str, Any]


class Running:
    """A peer in a process of its own."""

    def __init__(self, process: psutil.Popen) -> None:
        self._process = process

    def ask(self, job: Job, most_seconds: float | None = None) -> Any:
        print(json.dumps([job, most_seconds]), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(f"{self._process.args} ended with status {self._process.wait()}")
        return json.loads(line)

    def anonymous_bytes(self) -> int:
        memory = self._process.memory_info()
        return int(memory.rss - memory.shared)


@contextmanager
def running(name: str, setting: Setting) -> Iterator[Running]:
    python = ROOT / PEERS[name].environment / "bin/python"
    command = [python, ROOT / "benchmarks/peer_loaders.py", name, json.dumps(setting)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as cache:
        offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": cache}
        with psutil.Popen(command, env=offline, **pipes) as process:
            try:
                yield Running(process)
            finally:
                process.kill()


def speed(
    name: str, setting: Setting, files: list[str], warm_up: list[str], seconds: float
) -> dict[str, float]:
    """After an epoch of `warm_up`, which pays for imports and compiling."""
    with running(name, setting) as peer, ThreadPoolExecutor(1) as asking:
        peer.ask(Job(warm_up, 8192), seconds)
        peak = idle = peer.anonymous_bytes()
        answer = asking.submit(peer.ask, Job(files, 8192), seconds)
        while wait([answer], 0.01).not_done:
            peak = max(peak, peer.anonymous_bytes())
        return {**answer.result(), "peak_bytes": peak - idle}


def shares(name: str, setting: Setting, small: list[str]) -> tuple[list[int], int, int]:
    """Each rank's steps, and the rows that were lost and repeated."""
    with running(name, setting) as peer:
        by_rank = [peer.ask(Job(small, 512, rank, RANKS)) for rank in range(RANKS)]
    seen = Counter(row for batches in by_rank for batch in batches for row in batch)
    return list(map(len, by_rank)), SMALL_ROWS - len(seen), seen.total() - len(seen)


def best_setting(name: str, files: list[str], warm_up: list[str], seconds: float) -> Setting:
    settings = PEERS[name].settings
    if len(settings) == 1:
        return settings[0]
    speeds = [speed(name, setting, files, warm_up, seconds)["rows_per_second"] for setting in settings]
    for setting, rate in zip(settings, speeds, strict=True):
        print(f"{name} {setting}: {rate:,.0f} rows/s", flush=True)
    return settings[speeds.index(max(speeds))]


def plot(speeds: dict[str, float], path: Path) -> None:
    figure = Figure(figsize=(7, 2.4), layout="constrained")
    axes = figure.subplots()
    colours = ["tab:blue"] + ["silver"] * (len(speeds) - 1)
    bars = axes.barh(list(speeds), [rate / 1e6 for rate in speeds.values()], color=colours)
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"million shuffled rows a second, on {len(os.sched_getaffinity(0))} CPU cores")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, default=Path(tempfile.gettempdir(), "gpu-loader-tables"))
    parser.add_argument("--seconds", type=float, default=20, help="cut a slow epoch short after this long")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    files, warm_up, small = (
        table_files(args.tables, "flat", rows) for rows in (None, WARM_UP_ROWS, SMALL_ROWS)
    )
    best = {name: best_setting(name, files, warm_up, args.seconds) for name in PEERS}
    rounds = [
        {name: speed(name, best[name], files, warm_up, args.seconds) for name in PEERS}
        for _ in range(args.repeats)
    ]
    print(
        f"\n{'':22}{'rows/s':>11}{'first batch':>13}{'memory':>10}  {'steps':16}{'lost':>6}{'repeated':>10}"
    )
    speeds = {}
    for name in PEERS:
        speeds[name], first, peak = map(median, zip(*(one[name].values() for one in rounds), strict=True))
        steps, lost, repeated = shares(name, best[name], small)
        figures = f"{speeds[name]:11,.0f}{first:11.2f} s{peak / 1e6:7,.0f} MB"
        print(f"{name:22}{figures}  {'/'.join(map(str, steps)):16}{lost:6}{repeated:10}", flush=True)
    if args.plot:
        plot(speeds, args.plot)


if __name__ == "__main__":
    main()
