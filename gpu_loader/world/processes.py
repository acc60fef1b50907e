"""What Linux's /proc shows of the processes around this one, where the launchers' variables fall short."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

_PROC = Path("/proc")


def is_interactive(task: int) -> bool:
    """Whether `task`, which is this process or an ancestor, takes its commands from a person."""
    try:
        on_terminal = os.readlink(_PROC / f"{task}/fd/0").startswith("/dev/pts/")
        # A shell with a prompt gives each command a process group of its own.
        job_control = os.getpgid(task) != os.getpgrp()
    except OSError:
        return any(map(os.isatty, (0, 1, 2)))
    no_script = all(word.startswith(b"-") for word in _words(task, "cmdline")[1:])
    return on_terminal and (job_control or no_script or hasattr(sys, "ps1"))


def spawned_together() -> int:
    """How many like this process its parent has started through `multiprocessing`, or else 0."""
    multiprocessing = sys.modules.get("multiprocessing")
    if not multiprocessing or multiprocessing.parent_process() is None:
        return 0

    def command(pid: int) -> bytes:
        # They differ only in the numbers of their pipes.
        return re.sub(rb"\d+", b"", b" ".join(_words(pid, "cmdline")))

    return [command(pid) for pid in _children(os.getppid())].count(command(os.getpid()))


def relatives_environments() -> list[dict[str, str]]:
    """The variables with which this process's children and siblings were started."""
    relatives = [*_children(os.getpid()), *_children(os.getppid())]
    return [dict(os.fsdecode(word).partition("=")[::2] for word in _words(p, "environ")) for p in relatives]


def _children(pid: int) -> list[int]:
    found = []
    with suppress(OSError):
        for thread in os.listdir(_PROC / f"{pid}/task"):
            with suppress(OSError):
                found += (_PROC / f"{pid}/task/{thread}/children").read_text().split()
    return list(map(int, found))


def _words(pid: int, name: str) -> list[bytes]:
    try:
        return [word for word in (_PROC / f"{pid}/{name}").read_bytes().split(b"\0") if word]
    except OSError:
        return []
