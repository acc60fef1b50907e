"""This rank's share of its machine's cores."""

import os
from contextlib import suppress
from pathlib import Path

from gpu_loader.world.detection import World

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def default_threads(world: World) -> int:
    """This rank's share of the cores that it may run on."""
    own = _cores(0)
    # Ranks that were pinned have had their share cut already, out of the cores of what started them.
    shared = max(own, _cores(os.getppid()))
    return max(1, min(own, int(min(shared, _cpu_quota()) / world.local_size)))


def _cores(pid: int) -> int:
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    try:
        return len(os.sched_getaffinity(pid))
    except OSError:
        return 1


def _cpu_quota() -> float:
    """The tightest cgroup limit on this process, in cores."""
    limits = [float("inf")]
    with suppress(OSError, ValueError):
        quota, period = (
            int((_CGROUPS / f"cpu/cpu.cfs_{name}_us").read_text()) for name in ("quota", "period")
        )
        if quota > 0:
            limits.append(quota / period)
    own = Path()
    with suppress(OSError):
        own = Path(_OWN_CGROUPS.read_text().partition("0::/")[2].partition("\n")[0])
    for folder in (own, *own.parents):
        # No limit is written as "max", which is not a number.
        with suppress(OSError, ValueError):
            quota, period = map(int, (_CGROUPS / folder / "cpu.max").read_text().split())
            limits.append(quota / period)
    return min(limits)
