"""The ranks that share a scan."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpu_loader import errors
from gpu_loader.world.collective import all_gather_bytes
from gpu_loader.world.groups import rank_and_size

_DONE, _FAILED = b"+", b"-"


@dataclass(frozen=True)
class RankGroup:
    """With no group, one rank that runs no collective."""

    group: Any = None
    rank: int = 0
    size: int = 1

    @classmethod
    def of(cls, group: Any) -> "RankGroup":
        return cls() if group is None else cls(group, *rank_and_size(group))

    def gather(self, work: Callable[[], bytes]) -> list[bytes]:
        """Every rank's result. If the work fails on one rank, it raises on all."""
        if self.size == 1:
            return [work()]
        try:
            result = work()
        except Exception as error:
            known = isinstance(error, errors.LoaderError)
            report = [type(error).__name__, str(error)] if known else ["LoaderError", repr(error)]
            all_gather_bytes(_FAILED + json.dumps(report).encode(), self.group)
            raise
        results = all_gather_bytes(_DONE + result, self.group)
        for rank, payload in enumerate(results):
            if payload.startswith(_FAILED):
                kind, message = json.loads(payload[1:])
                raise getattr(errors, kind, errors.LoaderError)(f"the scan failed on rank {rank}: {message}")
        return [payload[1:] for payload in results]
