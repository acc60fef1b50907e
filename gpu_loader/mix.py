"""Batches that hold a stated share of rows from each of several loaders."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from fractions import Fraction
from functools import partial
from numbers import Real
from typing import Any, Literal

import torch

from gpu_loader.arguments import one_of
from gpu_loader.epochs import Epochs, windows_ahead
from gpu_loader.errors import ArgumentError, ColumnError
from gpu_loader.loader import Loader
from gpu_loader.pipeline.batches import Batch
from gpu_loader.pipeline.delivery import Output
from gpu_loader.pipeline.running import Pipeline
from gpu_loader.pipeline.stats import Stats
from gpu_loader.plan.mix_state import read_mix_state, write_mix_state
from gpu_loader.plan.mixing import MixCourse, MixPlan, epoch_quotas
from gpu_loader.plan.state import State
from gpu_loader.windows.block import concat
from gpu_loader.world import World
from gpu_loader.world.collective import verify_same


class Mix(Epochs[MixPlan]):
    """Several loaders as one. It is iterated, checkpointed and resumed as a `Loader` is.

    Args:
        loaders: With the same outputs, `label`, `transform`, end rule, ranks and device. Each keeps its own
            files, filters and shuffle.
        weights: Each loader's share of the rows, in any unit.
        batch_size: Rows per rank per step, from all the loaders together. The default is theirs.
        until: An epoch lasts as long as the "first" loader takes to run out, or until "all" have. Every
            loader goes on from where it stood, into its own next epoch when it runs out.
    """

    def __init__(
        self,
        loaders: Sequence[Loader],
        weights: Sequence[float],
        *,
        batch_size: int | None = None,
        until: Literal["first", "all"] = "first",
    ) -> None:
        one_of("until", until, ("first", "all"))
        self._loaders = _checked(loaders)
        if batch_size is None:
            batch_size = _common("batch_size", [loader.batch_size for loader in self._loaders])
        super().__init__(batch_size, self._loaders[0]._ending, self._loaders[0]._delivery)
        rows = [loader.num_rows for loader in self._loaders]
        quotas = epoch_quotas(rows, _fractions(weights, len(rows)), until)
        if 0 in quotas:
            raise ArgumentError(
                f"weights={list(weights)} gives loader {quotas.index(0)} no row in an epoch of "
                f"{sum(quotas)}; raise its weight, or leave it out"
            )
        self._plan = MixPlan(tuple(loader._plan for loader in self._loaders), quotas)

    @property
    def num_rows(self) -> int:
        """Rows in an epoch, over all ranks."""
        return sum(self._plan.quotas)

    @property
    def schema(self) -> dict[str, Output]:
        """Each output's dtype and shape, before `transform`."""
        return self._loaders[0].schema

    @property
    def stats(self) -> Stats:
        """A snapshot of this rank's totals."""
        first = self._loaders[0].stats
        return replace(self._stats, engine=first.engine, engine_reason=first.engine_reason)

    def _contents(self) -> str:
        return f"{' + '.join(map(str, self._plan.quotas))} rows"

    def state_dict(self, unconsumed: int = 0) -> State:
        """The position of the mixture and of every source. The loaders' own states play no part."""
        data = [loader._identity() for loader in self._loaders]
        return write_mix_state(data, self._plan, self._position(unconsumed))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Start the next pass where the state was taken, on any number of ranks and any batch size."""
        self._resume(*read_mix_state(state, [loader._identity() for loader in self._loaders], self._plan))

    def verify(self) -> None:
        """Raise on every rank unless all hold the same loaders, weights and position. All must call it."""
        state, group = self.state_dict(), self._loaders[0]._group
        facts = {"batch_size": self.batch_size, "rows from each loader": state["quotas"], "epoch": self.epoch}
        verify_same({**facts, "position in the epoch": [state["legs"], state["resizes"]]}, self.world, group)
        for loader in self._loaders:
            loader.verify()

    def _find_world(self) -> World:
        worlds = [loader.world for loader in self._loaders]
        _common("rank and size", [(world.rank, world.size) for world in worlds])
        return worlds[0]

    def _find_device(self, world: World) -> torch.device:
        device: torch.device = _common("device", [loader.device for loader in self._loaders])
        return device

    def _start(
        self, courses: Iterator[MixCourse], world: World, device: torch.device, stats: Stats
    ) -> "_Mixer":
        sources = range(len(self._loaders))
        ahead = windows_ahead(
            courses, [partial(MixCourse.windows, source=n, rank=world.rank) for n in sources]
        )
        with ExitStack() as started:
            pipelines = []
            for loader, plan, windows in zip(self._loaders, self._plan.sources, ahead, strict=True):
                pipelines.append(loader._pipeline([windows], plan.buffer, world, device, stats))
                started.callback(pipelines[-1].close)
            return _Mixer(pipelines, world.rank, started.pop_all())


class _Mixer:
    def __init__(self, pipelines: list[Pipeline], rank: int, started: ExitStack) -> None:
        self._pipelines, self._rank, self._started = pipelines, rank, started

    def steps(self, course: MixCourse) -> Iterator[tuple[Batch, int]]:
        slicer = self._pipelines[0].slicer
        before = course.taken_by(self._rank, course.done)
        for step in range(course.done, course.schedule.steps):
            after = course.taken_by(self._rank, step + 1)
            counts = zip(self._pipelines, before, after, strict=True)
            blocks = [
                pipeline.feeds[0].take(stop - start) for pipeline, start, stop in counts if stop > start
            ]
            rows = sum(after) - sum(before)
            if course.pace.ending == "pad" and rows < course.pace.batch_size:
                blocks = slicer.padded(concat(blocks) if blocks else None, course.pace.batch_size)
            block, before = concat(blocks), after
            del blocks
            yield slicer.batches(block, block.rows)[0], rows

    def close(self) -> None:
        self._started.close()


def _checked(loaders: Sequence[Loader]) -> tuple[Loader, ...]:
    if (
        not isinstance(loaders, list | tuple)
        or not loaders
        or not all(isinstance(x, Loader) for x in loaders)
    ):
        raise ArgumentError(f"Mix takes a list of Loaders, not {loaders!r}")
    first = loaders[0]
    for number, loader in enumerate(loaders):
        if loader._plan.lanes:
            raise ArgumentError(f"loader {number} has lanes=, which a Mix cannot keep; remove it")
        _common("drop_last and pad_last", [first._ending, loader._ending])
        _common("label", [first._delivery.labels, loader._delivery.labels])
        if loader._delivery != first._delivery:
            raise ArgumentError(
                "a Mix transforms the mixed batch; give all its loaders the same transform= and label="
            )
        for ours, theirs in (
            (first.schema, loader.schema),
            (first._reader.layout.parts, loader._reader.layout.parts),
        ):
            for name in (*ours, *theirs):
                if ours.get(name) != theirs.get(name):
                    raise ColumnError(
                        f"output {name!r} is {ours.get(name, 'missing')} in loader 0 and "
                        f"{theirs.get(name, 'missing')} in loader {number}; make them alike with columns="
                    )
    return tuple(loaders)


def _common(name: str, values: Sequence[Any]) -> Any:
    if any(value != values[0] for value in values):
        raise ArgumentError(f"the loaders of a Mix differ in {name}: {list(values)}; give them all the same")
    return values[0]


def _fractions(weights: Any, count: int) -> list[Fraction]:
    numbers = list(weights) if hasattr(weights, "__iter__") else []
    if len(numbers) != count or not all(isinstance(w, Real) and 0 < float(w) < math.inf for w in numbers):
        raise ArgumentError(f"weights must be {count} numbers above 0, one for each loader, not {weights!r}")
    # By their decimal digits, so that 0.7 and 0.3 are exactly 7 to 3.
    return [Fraction(repr(float(weight))) for weight in numbers]
