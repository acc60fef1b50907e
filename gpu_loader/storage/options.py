"""How patient and how eager to be with an object store."""

import math
import os
from dataclasses import dataclass, fields
from typing import TypedDict

from gpu_loader.arguments import whole_number
from gpu_loader.errors import ArgumentError


class StoreArguments(TypedDict, total=False):
    """The keywords of `Catalog.scan` and `Catalog.load` that make a `StoreOptions`."""

    timeout: float
    retries: int
    connections: int
    cache_dir: str | os.PathLike[str] | None
    cache_bytes: int


@dataclass(frozen=True)
class StoreOptions:
    """Settings for remote files. Local files ignore them."""

    timeout: float = 30.0
    retries: int = 8
    connections: int = 32
    cache_dir: str | os.PathLike[str] | None = None
    cache_bytes: int = 10 * 2**30

    def __post_init__(self) -> None:
        if not isinstance(self.timeout, int | float) or not 0 < self.timeout < math.inf:
            raise ArgumentError(f"timeout={self.timeout!r} must be a positive number of seconds")
        for name, least in (("retries", 0), ("connections", 1), ("cache_bytes", 1)):
            value = getattr(self, name)
            whole_number(f"{name}={value!r}", value, least, None, kind="an int", bools=True)
        if not isinstance(self.cache_dir, str | os.PathLike | None):
            raise ArgumentError(f"cache_dir={self.cache_dir!r} must be the path of a local directory")

    @classmethod
    def of(cls, arguments: StoreArguments) -> "StoreOptions":
        known = [field.name for field in fields(cls)]
        for name in arguments:
            if name not in known:
                raise ArgumentError(f"unknown argument {name}=; the store options are {', '.join(known)}")
        return cls(**arguments)
