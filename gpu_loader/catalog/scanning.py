"""Read every footer once, alone or shared between ranks."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gpu_loader.catalog import archive
from gpu_loader.catalog.dataset import DataSet
from gpu_loader.catalog.filters.counting import Progress, count_matches
from gpu_loader.catalog.filters.expression import encode_expression, parse_filters
from gpu_loader.catalog.filters.selection import Stage
from gpu_loader.catalog.groups import RowGroups
from gpu_loader.catalog.inventory import Inventory, InventoryBuilder
from gpu_loader.errors import WorldError
from gpu_loader.fetch import again_if_stale
from gpu_loader.parquet.footer import read_footer
from gpu_loader.sources.discovery import Files, Listing, as_texts, common_parent, find_files
from gpu_loader.sources.hive import Partitioning
from gpu_loader.storage.local import LocalStore
from gpu_loader.storage.options import StoreArguments, StoreOptions
from gpu_loader.storage.resolve import resolve
from gpu_loader.world.rank_group import RankGroup

_FIRST_GUESS = 2**16
# Remote footers are kept up to here for a filter's statistics. The rest are read a second time.
_KEPT_BYTES = 256 * 2**20


@dataclass(repr=False)
class Scan:
    """One run of `Catalog.scan`. Whatever can fail on one rank alone happens inside `ranks.gather`."""

    files: Files
    filesystem: Any
    sort: bool
    partitioning: Any
    filters: Any
    ranks: RankGroup
    progress: Progress
    options: StoreArguments
    check_times: bool
    _footers: dict[int, bytes] = field(default_factory=dict)

    def run(self) -> tuple[DataSet, RowGroups, tuple[Stage, ...]]:
        listing = self._agree_on_files(self.ranks.gather(self._prepare))
        data_set = DataSet(
            self._store, listing, self._read_inventory(listing), self._partitioning, self.check_times
        )
        with data_set.explaining():
            return self._filtered(data_set)

    def _filtered(self, data_set: DataSet) -> tuple[DataSet, RowGroups, tuple[Stage, ...]]:
        data_set.leaves  # noqa: B018 (A bad partition key is the scan's error, not a later one.)
        groups = RowGroups.whole(data_set.inventory.group_counts, data_set.inventory.group_rows)
        if self._expression is None:
            return data_set, groups, ()
        stages = (Stage(self._expression, {}),)
        (groups,) = count_matches(data_set, groups, stages, self.ranks, self._footers, self.progress)
        return data_set, groups, stages

    def _prepare(self) -> bytes:
        """Check the arguments. Only rank 0 lists, so a growing directory looks the same to all."""
        self._partitioning = Partitioning.of(self.partitioning)
        self._expression = None if self.filters is None else parse_filters(self.filters)
        self._store, paths = resolve(as_texts(self.files), self.filesystem, StoreOptions.of(self.options))
        self._given = common_parent(paths)
        members: dict[str, Any] = {
            "sort": bool(self.sort),
            "partitioning": [self._partitioning.flavor, str(self._partitioning.types)],
            "filters": b"" if self._expression is None else encode_expression(self._expression),
        }
        if self.ranks.rank == 0:
            self._listing = find_files(self._store, paths, self.sort)
            below_root = self._given[len(self._listing.root) :].strip("/")
            members["depth"] = len(below_root.split("/")) if below_root else 0
            members |= archive.listing_members(self._listing) if self.ranks.size > 1 else {}
        return archive.pack(members)

    def _agree_on_files(self, payloads: list[bytes]) -> Listing:
        if self.ranks.size == 1:
            return self._listing
        first = archive.Archive(payloads[0])
        for rank, other in enumerate(map(archive.Archive, payloads)):
            for name in ("sort", "partitioning", "filters"):
                if other.raw(name) != first.raw(name):
                    raise WorldError(f"ranks 0 and {rank} scan with different {name}=; pass all the same")
        root = self._given  # Each rank finds the root from its own paths: hosts may mount the data anywhere.
        for _ in range(first.json("depth")):
            root = posixpath.dirname(root)
        return first.listing(root)

    def _read_inventory(self, listing: Listing) -> Inventory:
        if self.ranks.size == 1:
            return self._read_share(listing)
        shares = self.ranks.gather(lambda: archive.pack(archive.inventory_members(self._read_share(listing))))
        return Inventory.interleave([archive.Archive(share).inventory() for share in shares])

    def _read_share(self, listing: Listing) -> Inventory:
        files = range(self.ranks.rank, len(listing.names), self.ranks.size)
        keep = self._expression is not None and not isinstance(self._store, LocalStore)
        builder, room = InventoryBuilder(), _KEPT_BYTES * keep
        for done, (file, path, footer) in enumerate(self._read_footers(listing, files), 1):
            builder.add(footer, self._store.show(path))
            if len(footer) <= room:
                self._footers[file] = footer
                room -= len(footer)
            self.progress("footers", done, len(files))
        return builder.finish()

    def _read_footers(self, listing: Listing, files: range) -> Iterator[tuple[int, str, bytes]]:
        guess = _FIRST_GUESS

        def read(file: int) -> tuple[int, str, bytes]:
            nonlocal guess
            path = posixpath.join(listing.root, listing.names[file])
            footer = again_if_stale(lambda: read_footer(self._store, path, int(listing.sizes[file]), guess))
            guess = len(footer) * 9 // 8 + 64  # The next footer is likely much the same.
            return file, path, footer

        return self._store.map(read, files)
