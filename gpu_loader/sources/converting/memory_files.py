"""Files without a name, which any reader can open, and which go with their process."""

import os
import tempfile
from typing import IO


def memory_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("gpu_loader"), "w+b")
    return tempfile.TemporaryFile()


def path_of(file: IO[bytes]) -> str:
    return f"/dev/fd/{file.fileno()}"
