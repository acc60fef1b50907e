"""Files without a name, which any reader can open, and which go with their process."""

import os
import tempfile
import weakref
from contextlib import ExitStack
from typing import IO


def memory_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("gpu_loader"), "w+b")
    return tempfile.TemporaryFile()


def path_of(file: IO[bytes]) -> str:
    return f"/dev/fd/{file.fileno()}"


class MemoryFiles:
    """Empty files, which last as long as this object does."""

    def __init__(self, count: int) -> None:
        held = ExitStack()
        weakref.finalize(self, held.close)
        self.paths = tuple(path_of(held.enter_context(memory_file())) for _ in range(count))
