"""What the parts of a running pass share, and what they ask of each other."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch

from gpu_loader.catalog import Catalog, Fetcher
from gpu_loader.columns.layout import Layout
from gpu_loader.engines.reads import is_huge
from gpu_loader.errors import DataError, DeviceError
from gpu_loader.plan.windows import Piece, Window
from gpu_loader.threads import Workers
from gpu_loader.windows.block import Block

# Small pieces are decoded together, since each call into a library costs as much as thousands of values.
_SPAN_ROWS = 2**16


@dataclass(frozen=True)
class Work:
    catalog: Catalog
    layout: Layout
    buffer: int
    device: torch.device
    workers: Workers
    fetcher: Fetcher


class Built(NamedTuple):
    """A whole window on the device, in its final order."""

    block: Block
    nbytes: int
    zeroed: frozenset[str]
    """Columns whose nulls became zeros without the caller's say."""


class Job(Protocol):
    """One window whose bytes are on their way."""

    def start(self) -> Callable[[], Built]:
        """Queue the decoding. The result is called once, in the caller's thread, and waits for it."""


class Builder(Protocol):
    """Makes the windows of one share. Jobs are prepared, and started, in the share's order."""

    def prepare(self, window: Window) -> Job: ...

    def close(self) -> None:
        """Called once the workers have stopped."""


def split_spans(work: Work, pieces: Sequence[Piece], span_rows: int = _SPAN_ROWS) -> list[range]:
    """Runs of adjacent pieces to decode together. A large piece, or a slice of a huge row group, is alone."""
    spans: list[range] = []
    room = 0
    for at, piece in enumerate(pieces):
        alone = 2 * piece.rows >= span_rows or is_huge(work.catalog, piece, work.buffer)
        if alone or piece.rows > room:
            spans.append(range(at, at))
            room = 0 if alone else span_rows
        spans[-1] = range(spans[-1].start, at + 1)
        room -= piece.rows
    return spans


@contextmanager
def located(catalog: Catalog, pieces: Sequence[Piece], retry: Callable[[Piece], object]) -> Iterator[None]:
    """Add the file and row group to a `DataError`. Among several, `retry` finds the one at fault."""
    try:
        yield
    except DataError as error:
        if len(pieces) > 1:
            for piece in pieces:
                retry(piece)
        group = pieces[0].group
        file = catalog.files[int(catalog.groups.file[group])]
        raise DataError(f"{file}, row group {catalog.groups.index[group]}: {error}") from None


@contextmanager
def memory_named(buffer: int) -> Iterator[None]:
    """Say what to change when the windows do not fit."""
    try:
        yield
    except MemoryError as error:
        raise DeviceError(
            f"out of memory for windows of {buffer} rows; lower shuffle_buffer, or choose fewer columns"
        ) from error
