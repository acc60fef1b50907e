"""The steps of `gpu_report` that are no command of their own. They print JSON."""

import json
import os
import sys
import traceback
from dataclasses import asdict
from pathlib import Path

from gpu_loader.cli.bench.command import machine
from gpu_loader.cli.bench.shapes import SHAPES, ensure_shape
from gpu_loader.cli.bench.survey import measure_shape
from gpu_loader.cli.doctor.versions import versions
from gpu_loader.pipeline.engine_choice import cudf_obstacles
from gpu_loader.world import World
from gpu_loader.world.devices import resolve_device

_REPEATS = 3


def describe_machine() -> int:
    obstacles = cudf_obstacles(resolve_device(None, World()))
    cores = len(os.sched_getaffinity(0))
    print(json.dumps({**machine(), "cores": cores, "versions": versions(), "cudf_obstacles": obstacles}))
    return 0


def measure_shapes(engine: str, folder: str, scale: str) -> int:
    """A line for each shape as soon as it is done, whatever became of the others."""
    failed = False
    for name in SHAPES:
        try:
            files = ensure_shape(Path(folder), name, float(scale))
            found = asdict(measure_shape(name, files, _REPEATS, engine=engine))
        except Exception:
            failed, found = True, {"name": name, "error": traceback.format_exc().splitlines()}
        print(json.dumps(found), flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(describe_machine() if sys.argv[1] == "machine" else measure_shapes(*sys.argv[2:]))
