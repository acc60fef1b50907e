"""The progress of work on many files, in several threads."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError

from gpu_loader.threads import own_pool_closed

Progress = Callable[[str, int, int], None]


class Meter:
    """Calls `progress` with the sum over the files, one call at a time."""

    def __init__(self, stage: str, sizes: Sequence[int], progress: Progress) -> None:
        self.sizes, self._stage, self._progress = sizes, stage, progress
        self._parts, self._done, self._total = [0] * len(sizes), 0, sum(sizes)
        self._lock = threading.Lock()

    def report(self, file: int, share: float) -> None:
        """This is also where the work stops, after Ctrl-C or another file's error."""
        if (closed := own_pool_closed()) and closed.is_set():
            raise CancelledError
        with self._lock:
            part = int(self.sizes[file] * min(share, 1))
            self._done += part - self._parts[file]
            self._parts[file] = part
            self._progress(self._stage, self._done, self._total)

    def finish(self) -> None:
        self._progress(self._stage, self._total, self._total)
