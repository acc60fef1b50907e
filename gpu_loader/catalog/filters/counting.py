"""Count each row group's matches, from the filter's columns alone."""

import bisect
import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from gpu_loader.catalog.dataset import DataSet
from gpu_loader.catalog.filters.pruning import Matches, judge_folders, judge_groups
from gpu_loader.catalog.filters.selection import STREAM_ROWS, Selector, Stage
from gpu_loader.catalog.groups import RowGroups
from gpu_loader.errors import LoaderWarning
from gpu_loader.fetch import Fetcher, FooterCache, open_fetcher
from gpu_loader.native.arrays import Ints
from gpu_loader.world import World
from gpu_loader.world.rank_group import RankGroup

Progress = Callable[[str, int, int], None]

# Counting this many rows on every rank takes long enough to mention.
LARGE_ROWS = 50_000_000
_SPAN_ROWS = 2**20


def count_matches(
    data_set: DataSet,
    groups: RowGroups,
    stages: Sequence[Stage],
    ranks: RankGroup,
    footers: dict[int, bytes],
    progress: Progress,
) -> RowGroups:
    """The rows of `groups` that pass the last stage. A rank counts the files whose `footers` it read."""
    selector = Selector(data_set, stages)
    partitions = data_set.partitions
    verdicts = judge_folders(selector.filters[-1], partitions)[partitions.folder_of][groups.file]
    counts = np.where(verdicts == Matches.ALL, groups.rows, 0)
    undecided = np.flatnonzero(verdicts == Matches.SOME)
    owners = groups.file[undecided] % ranks.size

    def count_share() -> bytes:
        mine = undecided[owners == ranks.rank]
        with contextlib.closing(open_fetcher(data_set.files, FooterCache(), footers)) as fetcher:
            counter = _Counter(data_set, groups, selector, fetcher, counts, alone=ranks.group is None)
            counter.run(np.unique(groups.file[mine]).tolist(), progress)
        return bytes(counts[mine].astype("<i8").data)

    shares = ranks.gather(count_share)
    counts[undecided[np.argsort(owners, kind="stable")]] = np.frombuffer(b"".join(shares), "<i8")
    return groups.holding(counts, np.zeros_like(counts), counts)


class _Counter:
    """Fills in `counts` for some files: by statistics where they settle it, else by reading."""

    def __init__(
        self,
        data_set: DataSet,
        groups: RowGroups,
        selector: Selector,
        fetcher: Fetcher,
        counts: Ints,
        alone: bool,
    ) -> None:
        self._data_set, self._groups, self._selector = data_set, groups, selector
        self._fetcher, self._counts, self._alone = fetcher, counts, alone

    def run(self, files: list[int], progress: Progress) -> None:
        store = self._data_set.store
        spans = self._spans(store.map(self._prune, files))
        for file in store.map(self._count, spans):
            progress("filters", bisect.bisect_left(files, file), len(files))
        progress("filters", len(files), len(files))

    def _prune(self, file: int) -> Ints:
        """Settle what the statistics can, and return the entries that are left."""
        entries, test = np.array(self._groups.of_file(file)), self._selector.filters[-1]
        indices = self._groups.index[entries].tolist()
        verdicts = judge_groups(
            test,
            self._fetcher.footer(file),
            self._data_set.file_schema(file),
            indices,
            self._selector.keys(file),
        )
        whole = entries[verdicts == Matches.ALL]
        self._counts[whole] = self._groups.rows[whole]
        left: Ints = entries[verdicts == Matches.SOME]
        return left

    def _spans(self, files: Iterable[Ints]) -> Iterator[Ints]:
        total = 0
        for entries in files:
            stored = self._groups.stored[entries]
            before, total = total, total + int(stored.sum())
            if before < LARGE_ROWS <= total and self._alone and World.detect().size > 1:
                warnings.warn(
                    "every rank is reading the filter's columns of this large data set to count the matches; "
                    "count once, with Catalog.scan(filters=, group=) or a saved catalog",
                    LoaderWarning,
                    stacklevel=2,
                )
            if len(entries):
                yield from np.split(entries, np.flatnonzero(np.diff(np.cumsum(stored) // _SPAN_ROWS)) + 1)

    def _count(self, entries: Ints) -> int:
        file, indices = int(self._groups.file[entries[0]]), self._groups.index[entries].tolist()
        stream = bool(self._groups.stored[entries].max() > STREAM_ROWS)
        request = self._fetcher.request(file, indices, self._selector.columns(file), stream)
        for entry, index in zip(entries, indices, strict=True):
            self._counts[entry] = np.count_nonzero(self._selector.mask_of(request, file, index))
        return file
