"""One rank's trials of its engines."""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from gpu_loader.catalog import Catalog
from gpu_loader.cli.bench.tables import ensure_table
from gpu_loader.cli.doctor.specimen import COLUMNS, write_specimen
from gpu_loader.cli.doctor.trials import differences, rows_per_second
from gpu_loader.errors import LoaderWarning
from gpu_loader.pipeline.engine_choice import cudf_obstacles

_TIMED_ROWS, _TIMED_BATCH, _STEPS_OF_FILES = 2_000_000, 16384, 64
_SPECIMEN_RUNS: dict[str, dict[str, Any]] = {
    "in order": {},
    "shuffled": {"shuffle": True, "shuffle_buffer": 1500},
    "row groups in slices": {"shuffle": True, "shuffle_buffer": 300},
}


class Finding(NamedTuple):
    passed: bool
    text: str


def examine(device: torch.device, catalog: Catalog | None, seconds: float) -> Iterator[Finding]:
    """Compare every usable engine with arrow on the CPU. Time them on `catalog`, or on a GPU in any case."""
    obstacles = cudf_obstacles(device)
    if obstacles:
        yield Finding(True, f"cudf is unavailable: {', and '.join(obstacles)}")
    with tempfile.TemporaryDirectory(prefix="gpu-loader-") as scratch, warnings.catch_warnings():
        # Advice on the data is not what is being examined.
        warnings.simplefilter("ignore", LoaderWarning)
        specimen = Path(scratch, "specimen")
        specimen.mkdir()
        write_specimen(specimen)
        timed: Any = catalog
        if catalog is None and device.type == "cuda" and seconds:
            timed = ensure_table(Path(scratch), "flat", _TIMED_ROWS)
        for engine in ("arrow",) if obstacles else ("arrow", "cudf"):
            trials = {"every column type": partial(_on_specimen, specimen, engine, device)}
            if catalog is not None:
                trials["your files"] = partial(_on_files, catalog, engine, device)
            if timed is not None and seconds:
                name = "speed on your files" if timed is catalog else "speed on a table of 41 numeric columns"
                trials[name] = partial(_speed, timed, engine, device, seconds)
            for name, trial in trials.items():
                passed, text = _attempt(trial)
                yield Finding(passed, f"{engine} on {device}, {name}: {text}")


def _attempt(trial: Callable[[], Finding]) -> Finding:
    try:
        return trial()
    except Exception as error:  # The other trials may tell more, and the other ranks wait for this one.
        return Finding(False, f"FAILED: {type(error).__name__}: {error}")


def _on_specimen(files: Path, engine: str, device: torch.device) -> Finding:
    for run, arguments in _SPECIMEN_RUNS.items():
        for slow in (False, True):
            if wrong := differences(
                files, engine, device, slow=slow, columns=COLUMNS, batch_size=100, **arguments
            ):
                return _differs(wrong, f"{run}, with a {'slow' if slow else 'fast'} consumer")
    return Finding(
        True, "ok" if device.type == "cpu" else "equal to the CPU's, with a slow and a fast consumer"
    )


def _on_files(catalog: Catalog, engine: str, device: torch.device) -> Finding:
    if wrong := differences(catalog, engine, device, slow=False, steps=_STEPS_OF_FILES, shuffle=True):
        return _differs(wrong, "shuffled")
    return Finding(True, f"{'ok' if device.type == 'cpu' else 'equal'} in up to {_STEPS_OF_FILES} batches")


def _differs(entries: list[str], when: str) -> Finding:
    return Finding(False, f"FAILED: {', '.join(entries)} differ from arrow on the CPU ({when})")


def _speed(files: Any, engine: str, device: torch.device, seconds: float) -> Finding:
    rate = rows_per_second(files, engine, device, seconds, batch_size=_TIMED_BATCH)
    return Finding(True, f"{rate:,.0f} shuffled rows/s")
