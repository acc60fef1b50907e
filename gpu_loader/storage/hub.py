"""`hf://`, whose file system learns of one file only by listing its whole directory."""

import threading
from dataclasses import dataclass
from functools import partial
from typing import Any

from gpu_loader.storage.backends import FsspecBackend, Handle

# Without it, every thread that finds no listing in the cache would fetch its own.
_listing = threading.Lock()


@dataclass(frozen=True, repr=False)
class HubBackend(FsspecBackend):
    """Listings are kept for as long as the store. A file's size and version come from a HEAD request."""

    def __post_init__(self) -> None:
        # fsspec shares a file system, with its listings, among all that ask for one in this process.
        self.filesystem.invalidate_cache()

    def open(self, path: str) -> Handle:
        from huggingface_hub import get_hf_file_metadata

        hub = self.filesystem
        if path.startswith("buckets/"):  # A bucket is no repository, and answers no such request.
            hub.invalidate_cache(path)
            return super().open(path)
        self._info(path)
        facts = get_hf_file_metadata(hub.url(path), token=hub.token, endpoint=hub.endpoint)
        if facts.size is None:
            raise OSError("the hub's answer has no size")
        return Handle(facts.size, facts.etag or "", partial(self._read_range, path, facts.size))

    def _info(self, path: str) -> Any:
        # The wait is bounded, so that a stalled listing does not hold up its own retries.
        held = _listing.acquire(timeout=10)
        try:
            return self.filesystem.info(path)
        finally:
            if held:
                _listing.release()

    def _read_range(self, path: str, size: int, start: int, length: int) -> bytes:
        # Its files read megabytes ahead, unless told to keep nothing.
        return bytes(self.filesystem.cat_file(path, start, start + length, cache_type="none", size=size))
