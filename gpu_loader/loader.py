"""The public class: arguments, epochs and iteration."""

import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count, tee
from types import TracebackType
from typing import Any, Literal, Self

import torch
from torch.utils.data import IterableDataset, get_worker_info

from gpu_loader.arguments import flag, one_of, whole_number
from gpu_loader.catalog import Catalog
from gpu_loader.columns import Columns
from gpu_loader.columns.resolve import resolve_layout
from gpu_loader.errors import ArgumentError, LoaderError, LoaderWarning
from gpu_loader.pipeline.batches import Batch
from gpu_loader.pipeline.builders import ENGINES, EngineChooser
from gpu_loader.pipeline.delivery import Delivery, Output, describe
from gpu_loader.pipeline.running import Pipeline, Reader
from gpu_loader.pipeline.stats import Stats
from gpu_loader.plan.position import Pace, Position
from gpu_loader.plan.progress import Progress
from gpu_loader.plan.shares import Assignment, Plan
from gpu_loader.plan.state import DataIdentity, State, read_state, write_state
from gpu_loader.plan.steps import Ending
from gpu_loader.plan.windows import Window, default_buffer, median_rows
from gpu_loader.world import World
from gpu_loader.world.collective import verify_same
from gpu_loader.world.devices import default_threads, resolve_device
from gpu_loader.world.wrappers import refuse_second_sharding


class Loader(IterableDataset[Any]):
    """Batches of torch tensors from Parquet files. Give every rank all the files.

    Args:
        files: A path, directory, glob or URI, a list of them, or a `Catalog`.
        global_rank: This process's rank. The default comes from the launcher.
        global_size: The number of ranks.
        batch_size: Rows per rank per step.
        columns: Names and specs, or `{output name: spec}`. The default is every column.
        label: With a name, batches are `(features, tensor)`; with a list, `(features, dict)`.
        shuffle: Shuffle the row groups, and the rows inside each window, anew each epoch.
        seed: The same on every rank.
        shuffle_buffer: Rows per window. The default is worked out from the footers.
        drop_last: Leave out the rows that do not fill a step on every rank.
        pad_last: Fill up the last batch, and mark the filler rows in `__padding`.
        lanes: Fix it to get the same global batches on any number of ranks that divides it.
        group: The data-parallel ranks: a ProcessGroup, a DeviceMesh, an mpi4py Comm or an mpu.
        device: The default is this rank's GPU, or else the CPU.
        engine: "cudf" decodes on the GPU, and "arrow" on the CPU.
        filters: A pyarrow expression, or pyarrow's list-of-tuples form.
        row_index: Add `__row`, each row's position in the unfiltered data set.
        transform: From dict to dict, run in the caller's thread before the label is split off.
        filesystem: A pyarrow or fsspec file system.
        threads: The default is this rank's share of the cores that it may run on.
    """

    def __init__(
        self,
        files: Any,
        global_rank: int | None = None,
        global_size: int | None = None,
        *,
        batch_size: int = 1024,
        columns: Columns | None = None,
        label: str | Sequence[str] | None = None,
        shuffle: bool = False,
        seed: int = 0,
        shuffle_buffer: int | None = None,
        drop_last: bool = False,
        pad_last: bool = False,
        lanes: int | None = None,
        group: Any = None,
        device: int | str | torch.device | None = None,
        engine: Literal["auto", "arrow", "cudf"] = "auto",
        filters: Any = None,
        row_index: bool = False,
        transform: Callable[[Batch], Batch] | None = None,
        filesystem: Any = None,
        threads: int | None = None,
    ) -> None:
        self._batch_size = whole_number("batch_size", batch_size, 1, 2**31 - 1)
        self._ending = _ending(drop_last, pad_last)
        shuffle, seed = flag("shuffle", shuffle), whole_number("seed", seed, 0, 2**64 - 1)
        lanes = None if lanes is None else whole_number("lanes", lanes, 1, 2**20)
        self._buffer = None if shuffle_buffer is None else whole_number("shuffle_buffer", shuffle_buffer, 1)
        self._threads = None if threads is None else whole_number("threads", threads, 1, 1024)
        self._delivery = Delivery(transform, label)
        one_of("engine", engine, ENGINES)
        self._place, self._device = (global_rank, global_size, group), device
        self._running: weakref.ref[Pipeline] | None = None
        self._fixed: tuple[World, torch.device] | None = None
        engines = EngineChooser(engine)
        self._check_place(engines)

        catalog = _open(files, filesystem, filters)
        layout = resolve_layout(
            catalog.leaves,
            columns,
            self._delivery.labels,
            row_index=flag("row_index", row_index),
            pad_last=self._ending == "pad",
            has_transform=transform is not None,
        )
        self._reader = Reader(catalog, layout, engines)
        group_rows = catalog.groups.rows
        buffer = self._buffer or default_buffer(group_rows, catalog.row_bytes, lanes)
        self._plan = Plan(group_rows, shuffle, seed, buffer, lanes)
        self._progress = Progress()
        self._warn_of_poor_shuffle()

    def _check_place(self, engines: EngineChooser) -> None:
        world = self.world
        # The default device may depend on a launcher that has not run yet.
        if self._device is not None or engines.asked == "cudf":
            engines.choice(resolve_device(self._device, world))

    def _warn_of_poor_shuffle(self) -> None:
        plan = self._plan
        typical = median_rows(plan.group_rows)
        if plan.shuffle and plan.buffer < min(2 * typical, plan.num_rows // (plan.lanes or 1)):
            warnings.warn(
                f"a shuffle window of {plan.buffer} rows spans fewer than 2 row groups of {typical} rows, "
                f"so batches will be poorly mixed; raise shuffle_buffer to {8 * typical}, or write smaller "
                "row groups",
                LoaderWarning,
                stacklevel=3,
            )

    # What it holds

    @property
    def catalog(self) -> Catalog:
        return self._reader.catalog

    @property
    def num_rows(self) -> int:
        """Rows in an epoch, over all ranks."""
        return self._plan.num_rows

    @property
    def batch_size(self) -> int:
        return self._batch_size

    @property
    def shuffle_buffer(self) -> int:
        """Rows per window: as given, as worked out, or as a loaded state had it."""
        return self._plan.buffer

    @property
    def schema(self) -> dict[str, Output]:
        """Each output's dtype and shape, before `transform`."""
        return describe(self._reader.layout)

    @property
    def world(self) -> World:
        """This rank's place. Only a running pass fixes it, since frameworks set it late."""
        return self._fixed[0] if self._fixed else World.detect(*self._place)

    @property
    def device(self) -> torch.device:
        return self._fixed[1] if self._fixed else resolve_device(self._device, self.world)

    @property
    def stats(self) -> Stats:
        """A snapshot of this rank's totals."""
        choice = self._reader.engines.choice(self.device)
        return replace(self._reader.stats, engine=choice.engine, engine_reason=choice.reason)

    def __len__(self) -> int:
        """Steps in a whole epoch, the same on every rank."""
        return self._plan.whole_epoch(self._pace(self.world)).steps

    def __repr__(self) -> str:
        try:
            world, stats = self.world, self.stats
            facts = (
                f"rank {world.rank} of {world.size}, {len(self)} steps of {self._batch_size}, "
                f"engine={stats.engine} ({stats.engine_reason}), device={self.device}"
            )
        except LoaderError as error:
            facts = f"cannot run: {error}"
        return f"<Loader: {self.num_rows} rows in {len(self.catalog.files)} files, {facts}>"

    def peek(self) -> Any:
        """The batch that a new pass would give first. The loader stays where it is."""
        world, device = self.world, self.device
        start = self._progress.next_start()
        assignment = next(each for each in self._assignments(start, world, None) if each.steps_left)
        shares = self._shares(world)
        reader = replace(self._reader, stats=Stats())
        pipeline = self._start(reader, [assignment.windows(share) for share in shares], world, device)
        try:
            return self._delivery.deliver(next(pipeline.steps(assignment, shares))[0])
        finally:
            pipeline.close()

    # Where it is

    @property
    def epoch(self) -> int:
        return self._progress.position.epoch

    @property
    def step(self) -> int:
        """Batches handed out in this epoch. Inside `transform`, that is the batch's own number."""
        return self._progress.position.steps

    @property
    def steps_left(self) -> int:
        """Steps in the rest of this epoch."""
        if self._fixed and (left := self._progress.steps_left) is not None:
            return left
        return self._plan.assign(self._progress.position, self._pace(self.world)).steps_left

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. A position that was loaded in this epoch is kept."""
        if self._progress.set_epoch(whole_number("epoch", epoch, 0)):
            self.close()

    @property
    def sampler(self) -> "_Sampler":
        """For loops and frameworks that call `loader.sampler.set_epoch(n)`."""
        return _Sampler(self)

    def __iter__(self) -> Iterator[Any]:
        return self.repeat(1)

    def repeat(self, epochs: int | None = None) -> Iterator[Any]:
        """Batches of this many epochs, counting the current one, or without end. Prefetches across them."""
        if get_worker_info() is not None:
            raise ArgumentError(
                "a Loader cannot run in a DataLoader worker, where each copy would repeat the rows; pass "
                "num_workers=0, and threads= to the Loader if it needs more cores"
            )
        refuse_second_sharding(self.world.size)
        return self._pass(None if epochs is None else whole_number("epochs", epochs, 1))

    def _pass(self, epochs: int | None) -> Iterator[Any]:
        self.close()
        world, device = self.world, self.device
        self._plan.whole_epoch(self._pace(world))
        progress, stats, deliver = self._progress, self._reader.stats, self._delivery.deliver
        shares = self._shares(world)
        start = progress.start_pass(self._plan.shuffle)
        assignments, *ahead = tee(self._assignments(start, world, epochs), 1 + len(shares))
        pipeline = self._start(self._reader, list(map(_windows, ahead, shares)), world, device)
        running = self._running = weakref.ref(pipeline)
        self._fixed = world, device
        try:
            for assignment in assignments:
                progress.begin(assignment)
                _warn_of_stranded_rows(assignment)
                for batch, rows in pipeline.steps(assignment, shares):
                    batch = deliver(batch)
                    progress.taken += 1
                    progress.loaded = False
                    stats.batches += 1
                    stats.rows += rows
                    yield batch
                    del batch
                    if self._running is not running:
                        raise LoaderError(_SUPERSEDED)
                progress.end_epoch()
        finally:
            if self._running is running:
                self.close()

    def _pace(self, world: World) -> Pace:
        return Pace(world.size, self._batch_size, self._ending)

    def _shares(self, world: World) -> range:
        per_rank = (self._plan.lanes or world.size) // world.size
        return range(world.rank * per_rank, (world.rank + 1) * per_rank)

    def _assignments(self, start: Position, world: World, epochs: int | None) -> Iterator[Assignment]:
        plan, pace = self._plan, self._pace(world)
        plan.whole_epoch(pace)
        later = count(start.epoch + 1) if epochs is None else range(start.epoch + 1, start.epoch + epochs)
        return (plan.assign(position, pace) for position in chain([start], map(Position, later)))

    def _start(
        self, reader: Reader, shares: list[Iterator[Window]], world: World, device: torch.device
    ) -> Pipeline:
        return Pipeline(reader, shares, self._plan.buffer, device, self._threads or default_threads(world))

    # Checkpoints

    def state_dict(self, unconsumed: int = 0) -> State:
        """The position, as plain JSON that is the same on every rank.

        `unconsumed` is how many of the batches handed out have not been trained on yet.
        """
        position = self._progress.before(whole_number("unconsumed", unconsumed, 0))
        return write_state(self._identity(), self._plan, position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Start the next pass where the state was taken, on any number of ranks and any batch size."""
        self._plan, position = read_state(
            state, self._identity(), self._plan, adopt_buffer=self._buffer is None
        )
        self.close()
        self._progress.move_to(position, loaded=True)

    def _identity(self) -> DataIdentity:
        return DataIdentity(self.catalog.fingerprint, len(self.catalog.files), self.num_rows)

    # Health

    def verify(self) -> None:
        """Raise on every rank unless all hold the same files, arguments and position. All must call it."""
        catalog, state = self.catalog, self.state_dict()
        facts: dict[str, object] = {
            "files": list(catalog.names),
            "number of rows": self.num_rows,
            "fingerprint of file sizes, row groups, filters and split": catalog.fingerprint,
            "batch_size": self._batch_size,
            "drop_last": self._ending == "drop",
            "pad_last": self._ending == "pad",
            **{name: state[name] for name in ("shuffle", "seed", "shuffle_buffer", "lanes", "epoch")},
            "position in the epoch": state["legs"],
            "columns": [f"{f.name}: {f.spec!r} as {f.dtype}" for f in self._reader.layout.features],
            "label": list(self._delivery.labels),
        }
        verify_same(facts, self.world, self._place[2])

    def close(self) -> None:
        """Stop the running pass and free its threads and windows. The loader keeps its position."""
        pipeline = self._running and self._running()
        self._running = self._fixed = None
        if pipeline:
            pipeline.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_running": None, "_fixed": None}


_SUPERSEDED = (
    "this iterator was ended by close(), set_epoch(), load_state_dict() or a newer pass over the same "
    "loader; call iter() again, or make a second Loader to read two passes at once"
)


class _Sampler:
    def __init__(self, loader: Loader) -> None:
        self.set_epoch = loader.set_epoch


def _ending(drop_last: bool, pad_last: bool) -> Ending:
    drop_last, pad_last = flag("drop_last", drop_last), flag("pad_last", pad_last)
    if drop_last and pad_last:
        raise ArgumentError("drop_last leaves the last rows out and pad_last fills them up; choose one")
    return "drop" if drop_last else "pad" if pad_last else "short"


def _open(files: Any, filesystem: Any, filters: Any) -> Catalog:
    if not isinstance(files, Catalog):
        catalog = Catalog.scan(files, filesystem=filesystem, filters=filters)
    elif filesystem is None:
        catalog = files if filters is None else files.filter(filters)
    else:
        raise ArgumentError(
            "a Catalog has its own file system; pass filesystem= to Catalog.scan or Catalog.load"
        )
    if not catalog.num_rows:
        fix = "check the path" if filters is None else "none passes filters=, so loosen them"
        raise ArgumentError(
            f"there are no rows to read in {files if isinstance(files, str) else catalog!r}; {fix}"
        )
    return catalog


def _windows(assignments: Iterator[Assignment], share: int) -> Iterator[Window]:
    return chain.from_iterable(assignment.windows(share) for assignment in assignments)


def _warn_of_stranded_rows(assignment: Assignment) -> None:
    if assignment.schedule.stranded and not assignment.done:
        warnings.warn(
            f"{assignment.schedule.stranded} rows of the resumed epoch are skipped, because they are too few "
            "to give each rank one; pass pad_last=True to keep them",
            LoaderWarning,
            stacklevel=3,
        )
