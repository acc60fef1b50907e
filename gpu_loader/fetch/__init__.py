"""The bytes that a pass reads, from local or remote files that must not have changed since the scan."""

from gpu_loader.fetch.fetcher import ChunkRequest, Fetcher, Located, Opened
from gpu_loader.fetch.files import ScannedFiles
from gpu_loader.fetch.footers import FooterCache
from gpu_loader.fetch.local import LocalFetcher, again_if_stale
from gpu_loader.fetch.remote import RemoteFetcher
from gpu_loader.storage.remote import RemoteStore

__all__ = [
    "ChunkRequest",
    "Fetcher",
    "FooterCache",
    "Located",
    "Opened",
    "ScannedFiles",
    "again_if_stale",
    "open_fetcher",
]


def open_fetcher(files: ScannedFiles, footers: FooterCache, downloaded: dict[int, bytes]) -> Fetcher:
    """The fetcher that suits the store. The `downloaded` footers need no second download."""
    if isinstance(files.store, RemoteStore):
        return RemoteFetcher(files, files.store, footers, downloaded)
    return LocalFetcher(files, footers)
