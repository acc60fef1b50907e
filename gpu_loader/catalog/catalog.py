"""The public face of a scanned data set."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, Unpack

import pyarrow as pa

from gpu_loader.catalog.dataset import DataSet
from gpu_loader.catalog.discovery import Files, as_texts, find_files
from gpu_loader.catalog.fetcher import Fetcher
from gpu_loader.catalog.footer import read_footer
from gpu_loader.catalog.groups import RowGroups
from gpu_loader.catalog.hive import Partitioning
from gpu_loader.catalog.inventory import InventoryBuilder
from gpu_loader.catalog.layout import Location
from gpu_loader.catalog.leaves import Leaf, row_bytes
from gpu_loader.storage.options import StoreArguments, StoreOptions
from gpu_loader.storage.resolve import resolve


@dataclass(frozen=True, eq=False, repr=False)
class Catalog:
    _data_set: DataSet
    groups: RowGroups

    @classmethod
    def scan(
        cls,
        files: Files,
        *,
        filesystem: Any = None,
        sort: bool = True,
        partitioning: Any = None,
        filters: Any = None,
        group: Any = None,
        **options: Unpack[StoreArguments],
    ) -> "Catalog":
        if filters is not None or group is not None:
            raise NotImplementedError
        store, paths = resolve(as_texts(files), filesystem, StoreOptions.of(options))
        listing = find_files(store, paths, sort)
        builder = InventoryBuilder()
        for name, size in zip(listing.names, listing.sizes.tolist(), strict=True):
            path = f"{listing.root}/{name}"
            builder.add(read_footer(store, path, size, 16384), path)
        inventory = builder.finish()
        data_set = DataSet(store, listing, inventory, Partitioning.of(partitioning))
        return cls(data_set, RowGroups.whole(inventory.group_counts, inventory.group_rows))

    @cached_property
    def num_rows(self) -> int:
        return int(self.groups.rows.sum())

    @property
    def names(self) -> Sequence[str]:
        return self._data_set.listing.names

    @cached_property
    def files(self) -> Sequence[str]:
        return tuple(map(self._data_set.show, range(len(self.names))))

    @property
    def leaves(self) -> Mapping[str, Leaf]:
        return MappingProxyType(self._data_set.leaves)

    @cached_property
    def row_bytes(self) -> int:
        return row_bytes(list(self.leaves.values()), int(self._data_set.file_rows.sum()))

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps(self.names).encode())
        inventory = self._data_set.inventory
        for array in (self._data_set.listing.sizes, inventory.group_counts, inventory.group_rows):
            digest.update(array.astype("<i8", copy=False).data)
        return digest.hexdigest()[:32]

    def locate(self, file: int, name: str) -> Location | None:
        return self._data_set.locate(file, name)

    def partition_value(self, file: int, name: str) -> pa.Scalar:
        return self._data_set.partitions.value(file, name)

    def fetcher(self) -> Fetcher:
        return Fetcher(self._data_set)
