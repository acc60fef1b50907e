"""Run the contestants in turn, round after round, so that a busy moment hits them all alike."""

import os
import shutil
import tempfile
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

from gpu_loader.cli.bench.subprocess_run import peak_memory, two_rank_speedup
from gpu_loader.cli.bench.workload import HAND_LOOP, LOADER, STACKS, Contestant, Timing, Workload
from gpu_loader.errors import LoaderWarning
from gpu_loader.loader import Loader

DECODE_LIMIT = "decode limit"


@dataclass
class Result:
    """One contestant's medians."""

    name: str
    rows_per_second: float
    share_of_limit: float
    times_hand_loop: float
    first_batch_seconds: float | None
    peak_memory_bytes: int | None = None


@dataclass
class Report:
    """One data set's results."""

    name: str
    rows: int
    files: int
    engine: str
    device: str
    threads: int
    decode_limit_by: str
    window_bytes: int
    results: list[Result]
    ratios: dict[str, float | None] = field(default_factory=dict)


def measure(
    name: str, workload: Workload, warm_up: list[str], repeats: int, *, variants: bool = False
) -> Report:
    """With `variants`, which needs the flat table's columns, the loader also runs in its other modes."""
    contestants: dict[str, Contestant] = {HAND_LOOP: workload.hand_loop, LOADER: workload.loader}
    if variants:
        stacked = partial(workload.loader, columns=STACKS, label="label")
        contestants |= {
            "  as two Stacks": stacked,
            "  as Stacks, batch 256": partial(stacked, batch_size=256),
            "  with 4x the buffer": partial(workload.loader, shuffle_buffer=4 * workload.buffer),
            "  unshuffled": partial(workload.loader, shuffle=False),
        }
    decoders = workload.decoders()
    timings = _medians(workload, {**decoders, **contestants}, repeats)
    best = min(decoders, key=lambda choice: timings[choice].seconds)
    rows, limit, hand = workload.catalog.num_rows, timings[best].seconds, timings[HAND_LOOP].seconds
    results = [Result(DECODE_LIMIT, rows / limit, 1.0, hand / limit, None)]
    for contestant in contestants:
        seconds, first = timings[contestant]
        peak = peak_memory(workload, warm_up, contestant) if contestant in (HAND_LOOP, LOADER) else None
        results.append(Result(contestant, rows / seconds, limit / seconds, hand / seconds, first, peak))

    loader = workload.loader()
    with warnings.catch_warnings(action="ignore", category=LoaderWarning):
        batch = loader.peek()
    row_bytes = sum(tensor.nbytes for tensor in batch.values()) / min(workload.batch_size, rows)
    window = int(row_bytes * min(workload.buffer, rows))
    place = (loader.stats.engine, str(loader.device), workload.threads)
    report = Report(name, rows, len(workload.files), *place, best, window, results)
    if peak := results[2].peak_memory_bytes:
        report.ratios["peak memory / one decoded window"] = peak / window
    if variants:
        slow = replace(workload, pause=2 * timings[LOADER].seconds / len(loader))
        slow_peak = peak_memory(slow, warm_up, LOADER)
        waiting, in_next = map(median, zip(*(_waiting_shares(slow) for _ in range(repeats)), strict=True))
        report.ratios |= {
            "peak memory with 10x the rows / with 1x": peak
            and _peak_with_more_rows(workload, warm_up) / peak,
            "first batch, resumed at 90% / fresh": _resume_ratio(workload, repeats),
            "half-speed consumer: peak memory / one window": slow_peak and slow_peak / window,
            "half-speed consumer: peak memory, 10x the rows / 1x": slow_peak
            and _peak_with_more_rows(slow, warm_up) / slow_peak,
            "half-speed consumer: waiting for data / epoch": waiting,
            "half-speed consumer: all time in next() / epoch": in_next,
            "two ranks on two cores / one on one": two_rank_speedup(workload, warm_up, LOADER, repeats),
        }
    return report


def _medians(workload: Workload, contestants: Mapping[str, Contestant], repeats: int) -> dict[str, Timing]:
    # The first round is not counted: it fills the page cache and loads the kernels.
    rounds = [{name: workload.time(run) for name, run in contestants.items()} for _ in range(1 + repeats)][1:]
    return {
        name: Timing(*map(median, zip(*(one[name] for one in rounds), strict=True))) for name in contestants
    }


def _peak_with_more_rows(workload: Workload, warm_up: list[str]) -> int:
    with tempfile.TemporaryDirectory(dir=Path(workload.files[0]).parents[1]) as folder:
        files = [f"{folder}/part-{number}.parquet" for number in range(10 * len(workload.files))]
        for original, copy in zip(10 * workload.files, files, strict=True):
            try:
                os.link(original, copy)
            except OSError:  # Not every file system has hard links.
                shutil.copyfile(original, copy)
        return peak_memory(replace(workload, files=files), warm_up, LOADER) or 0


def _resume_ratio(workload: Workload, repeats: int) -> float:
    loader = workload.loader()
    for _ in islice(loader, len(loader) * 9 // 10):
        pass
    state = loader.state_dict()

    def resumed() -> Loader:
        again = workload.loader()
        again.load_state_dict(state)
        return again

    timings = _medians(workload, {"resumed": resumed, "fresh": workload.loader}, repeats)
    return timings["resumed"].first_batch_seconds / timings["fresh"].first_batch_seconds


def _waiting_shares(workload: Workload) -> tuple[float, float]:
    """After the first batch: the time waiting for a window, and that plus making and freeing tensors."""
    loader = workload.loader()
    batches = iter(loader)
    batch = next(batches)
    before, began, in_next = loader.stats.wait_seconds, time.perf_counter(), 0.0
    for _ in range(len(loader) - 1):
        time.sleep(workload.pause)
        asked = time.perf_counter()
        batch = next(batches)
        in_next += time.perf_counter() - asked
    del batch
    seconds = time.perf_counter() - began
    return (loader.stats.wait_seconds - before) / seconds, in_next / seconds
