"""Read a remote row group that is too large to hold, keeping a little ahead in each column."""

import bisect
import io
import os
from collections.abc import Callable, Sequence
from functools import partial

from gpu_loader.errors import LoaderError
from gpu_loader.fetch.remote_file import RemoteFile
from gpu_loader.storage.ranges import Range, cut
from gpu_loader.threads import Task

_BLOCK = 2**20
_BLOCKS_AHEAD = 2


class ChunkStream(io.RawIOBase):
    """A file for `pa.PythonFile`, which makes the threads that read it take turns."""

    def __init__(
        self,
        remote: RemoteFile,
        chunks: Sequence[Range],
        start: Callable[[Callable[[], bytes]], Task[bytes]],
        wait: Callable[[Task[bytes]], bytes],
    ) -> None:
        self._remote, self._start, self._wait = remote, start, wait
        self._blocks = sorted(
            (block, number) for number, chunk in enumerate(chunks) for block in cut(chunk, _BLOCK)
        )
        self._starts = [block[0] for block, _ in self._blocks]
        self._fetching: dict[int, Task[bytes]] = {}
        self._position = 0
        self.error: LoaderError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._remote.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        stop = self._remote.size if size < 0 else min(self._position + size, self._remote.size)
        parts = []
        try:
            while self._position < stop:
                parts.append(self._read_some(stop))
                self._position += len(parts[-1])
        except LoaderError as error:
            self.error = error
            raise
        return b"".join(parts)

    def _read_some(self, stop: int) -> bytes:
        at = bisect.bisect_right(self._starts, self._position) - 1
        if at < 0 or self._position >= self._blocks[at][0][1]:  # Outside the chunks that were asked for.
            return self._wait(self._start(partial(_fetch, self._remote, (self._position, stop))))
        (first, end), chunk = self._blocks[at]
        for ahead, (block, owner) in enumerate(self._blocks[at : at + 1 + _BLOCKS_AHEAD], at):
            if owner == chunk and ahead not in self._fetching:
                self._fetching[ahead] = self._start(partial(_fetch, self._remote, block))
        task = self._fetching.pop(at) if stop >= end else self._fetching[at]
        return self._wait(task)[self._position - first : stop - first]


def _fetch(remote: RemoteFile, span: Range) -> bytes:
    if data := remote.cached(span):
        return data
    data = remote.read(span)
    remote.confirm()
    remote.keep(span, data)
    return data
