"""The engines' way to a catalog's bytes."""

from collections.abc import Sequence

from gpu_loader.catalog.dataset import DataSet
from gpu_loader.catalog.groups import Mask
from gpu_loader.catalog.local_reader import LocalReader
from gpu_loader.catalog.request import Opened, Request

__all__ = ["Fetcher", "Opened", "Request"]


class Fetcher:
    """Reads for one pass. Safe to use from many threads."""

    def __init__(self, data_set: DataSet) -> None:
        self._reader = LocalReader(data_set)

    def request(
        self, file: int, groups: Sequence[int], columns: Sequence[int], *, stream: bool = False
    ) -> Request:
        return self._reader.request(file, groups, columns, stream)

    def match(self, file: int, group: int) -> Mask:
        raise NotImplementedError

    def close(self) -> None:
        self._reader.close()
