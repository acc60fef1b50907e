"""cuDF is trusted only after it has matched arrow on a sample, and arrow takes over if it fails."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from gpu_loader.engines.arrow.filling import HostBuilder
from gpu_loader.engines.reads import is_huge
from gpu_loader.errors import DeviceError
from gpu_loader.plan.windows import Piece, Window
from gpu_loader.windows.block import Block, Ragged
from gpu_loader.windows.protocol import Builder, Built, Job, Work

_SAMPLE_PIECES, _SAMPLE_ROWS = 3, 2**16


class CudfFailure(DeviceError):
    """cuDF has failed where arrow does not."""


class Verdict(Protocol):
    """What a loader has learnt of cuDF, in this pass or an earlier one."""

    matched: bool

    @property
    def rejected(self) -> bool: ...

    def reject(self, reason: str) -> None:
        """Raises if cuDF was asked for. Otherwise warns, the first time."""


class GuardedBuilder:
    """All of its methods run in the training thread, where a warning or an error belongs."""

    def __init__(
        self, work: Work, verdict: Verdict, make_cudf: Callable[[], Builder], arrow: Builder
    ) -> None:
        self._work, self._verdict, self._make_cudf = work, verdict, make_cudf
        self._cudf, self._arrow = make_cudf(), arrow

    def prepare(self, window: Window) -> Job:
        if not self._verdict.matched and not self._verdict.rejected:
            self._compare(_sample(self._work, window))
        if self._verdict.rejected:
            return self._arrow.prepare(window)
        return _GuardedJob(self._verdict, self._cudf.prepare(window), lambda: self._arrow.prepare(window))

    def _compare(self, sample: Window) -> None:
        expected = _build(HostBuilder(self._work, np.empty), sample)
        try:
            reason = _mismatch(expected, _build(self._make_cudf(), sample))
        except MemoryError:
            raise
        except Exception as error:
            reason = str(error) if isinstance(error, CudfFailure) else f"cuDF failed on a sample ({error!r})"
        if reason:
            self._verdict.reject(reason)
        else:
            self._verdict.matched = True

    def close(self) -> None:
        self._cudf.close()
        self._arrow.close()


class _GuardedJob:
    def __init__(self, verdict: Verdict, job: Job, with_arrow: Callable[[], Job]) -> None:
        self._verdict, self._job, self._with_arrow = verdict, job, with_arrow

    def start(self) -> Callable[[], Built]:
        verdict, with_arrow = self._verdict, self._with_arrow
        if verdict.rejected:
            return with_arrow().start()
        from_cudf = self._job.start()

        def result() -> Built:
            try:
                return from_cudf()
            except CudfFailure as failure:
                verdict.reject(str(failure))
            return with_arrow().start()()

        return result


def _sample(work: Work, window: Window) -> Window:
    """The start of the window, so that a rank still reads only its own row groups."""
    pieces = tuple(
        Piece(piece.group, piece.start, min(piece.stop, piece.start + _SAMPLE_ROWS))
        if is_huge(work.catalog, piece, work.buffer)
        else piece
        for piece in window.pieces[:_SAMPLE_PIECES]
    )
    return Window(pieces, window.key, range(sum(piece.rows for piece in pieces)))


def _build(builder: Builder, window: Window) -> Built:
    result = builder.prepare(window).start()
    try:
        built = result()
    except Exception:
        builder.close()  # Not on Ctrl-C, when its tasks may still be running.
        raise
    builder.close()
    return built


def _mismatch(expected: Built, found: Built) -> str | None:
    name = _first_difference(expected.block, found.block) or min(expected.zeroed ^ found.zeroed, default=None)
    return None if name is None else f"cuDF and arrow disagree on {name!r} in a sample"


def _first_difference(expected: Block, found: Block) -> str | None:
    return next((name for name, part in expected.parts.items() if not same(part, found.parts[name])), None)


def same(one: Any, other: Any) -> bool:
    """Whether two parts, or entries of a batch, hold the same bits. Any NaN equals any other."""
    if isinstance(one, Ragged):
        alike = same(one.values, other.values) and same(one.offsets, other.offsets)
        return alike and np.array_equal(one.bounds, other.bounds)
    if not isinstance(one, Tensor):
        # To pyarrow, a NaN equals nothing.
        return bool(one.equals(other)) or repr(one.to_pylist()) == repr(other.to_pylist())
    one, other = one.cpu(), other.cpu()
    if (one.dtype, one.shape) != (other.dtype, other.shape):
        return False
    if not one.is_floating_point():
        return torch.equal(one, other)
    equal = (one == other) & (one.signbit() == other.signbit())
    return bool((equal | (one.isnan() & other.isnan())).all())
