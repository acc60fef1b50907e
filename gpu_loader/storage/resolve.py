"""From what the user wrote to a store and paths inside it."""

from collections.abc import Sequence
from typing import Any

from gpu_loader.storage.local import LocalStore, absolute
from gpu_loader.storage.options import StoreOptions
from gpu_loader.storage.store import Store


def resolve(texts: Sequence[str], filesystem: Any, options: StoreOptions) -> tuple[Store, list[str]]:
    return LocalStore(), [absolute(text) for text in texts]
