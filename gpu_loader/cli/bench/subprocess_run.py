"""Measurements that need a process of their own: peak memory, and ranks pinned to cores."""

import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median

from gpu_loader.cli.bench.workload import HAND_LOOP, Contestant, Workload
from gpu_loader.errors import LoaderError

_SAMPLE_SECONDS = 0.002


class _Child:
    """A process that has warmed up, and runs one epoch each time that it is told to."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = process

    def start_epoch(self) -> None:
        print(file=self.process.stdin, flush=True)

    def answer(self) -> float:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise LoaderError(
                f"a benchmark process ended with status {self.process.wait()}; see its error above"
            )
        return float(line)

    def has_answered(self) -> bool:
        assert self.process.stdout
        return bool(select.select([self.process.stdout], [], [], _SAMPLE_SECONDS)[0])

    def anonymous_bytes(self) -> int:
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next((int(line.split()[1]) * 1024 for line in lines if line.startswith("RssAnon:")), 0)


@contextmanager
def _child(
    workload: Workload, warm_up: list[str], name: str, place: tuple[int, int, int | None]
) -> Iterator[_Child]:
    command = [sys.executable, "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            print(json.dumps([asdict(workload), warm_up, name, *place]), file=process.stdin, flush=True)
            yield _Child(process)
        finally:
            process.kill()


def peak_memory(workload: Workload, warm_up: list[str], name: str) -> int | None:
    """Anonymous memory above what the imports and compiled kernels take. Only Linux tells."""
    if sys.platform != "linux":
        return None
    with _child(workload, warm_up, name, (0, 1, None)) as child:
        child.answer()
        peak = idle = child.anonymous_bytes()
        child.start_epoch()
        while not child.has_answered():
            peak = max(peak, child.anonymous_bytes())
        child.answer()
    return peak - idle


def two_rank_speedup(workload: Workload, warm_up: list[str], name: str, repeats: int) -> float | None:
    """Two ranks on two cores, against one rank on one core."""
    cores = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
    if len(cores) < 2:
        return None

    def epoch(*job: _Child) -> float:
        began = time.perf_counter()
        for rank in job:
            rank.start_epoch()
        for rank in job:
            rank.answer()
        return time.perf_counter() - began

    with ExitStack() as children:
        places = ((0, 1, cores[0]), (0, 2, cores[0]), (1, 2, cores[1]))
        alone, *pair = (children.enter_context(_child(workload, warm_up, name, place)) for place in places)
        for child in (alone, *pair):
            child.answer()
        return median(epoch(alone) / epoch(*pair) for _ in range(repeats))


def _serve() -> None:
    fields, warm_up, name, rank, size, core = json.loads(input())
    if core is not None:
        os.sched_setaffinity(0, [core])

    def contestant(of: Workload) -> Contestant:
        return of.hand_loop if name == HAND_LOOP else lambda: of.loader(rank, size)

    workload = Workload(**fields)
    small = replace(workload, files=warm_up, columns=None, saved=None)
    print(small.time(contestant(small)).seconds, flush=True)
    for _ in sys.stdin:
        print(workload.time(contestant(workload)).seconds, flush=True)


if __name__ == "__main__":
    _serve()
