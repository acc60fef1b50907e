"""Read and parse one Parquet footer."""

from gpu_loader.errors import FileError
from gpu_loader.parquet.limits import MAX_FOOTER_BYTES
from gpu_loader.storage.store import Store

MAGIC = b"PAR1"
LFS_POINTER = b"version https://git-lfs"
_TRAILER = 8  # The footer's length, then the magic bytes.


def read_footer(store: Store, path: str, size: int, guess: int) -> bytes:
    """A file's footer with its trailer: one read if it fits in `guess` bytes, else two."""
    if size == 0:
        raise FileError(
            f"{store.show(path)} is empty (0 bytes), so it is not Parquet; write it again or remove it"
        )
    have = min(size, guess)
    tail = store.read(path, size - have, have)
    length = int.from_bytes(tail[-_TRAILER:-4], "little") + _TRAILER
    if not tail.endswith(MAGIC) or length + len(MAGIC) > size:
        raise FileError(_diagnose(store.show(path), store.read(path, 0, min(size, 512)), tail))
    if length > MAX_FOOTER_BYTES:
        raise FileError(
            f"{store.show(path)} has a footer of {length:,} bytes, past the limit of {MAX_FOOTER_BYTES:,}; "
            "write it again as several files, or with larger row groups"
        )
    return tail[-length:] if length <= have else store.read(path, size - length, length - have) + tail


def _diagnose(shown: str, head: bytes, tail: bytes) -> str:
    if tail.endswith(b"PARE"):
        return f"{shown} is encrypted Parquet, which is not supported; write a decrypted copy"
    if head.startswith(MAGIC):
        return (
            f"{shown} is truncated or still being written: it has no Parquet footer; copy or write it again"
        )
    if head.startswith(LFS_POINTER):
        return f"{shown} is a Git LFS pointer, not the data; run `git lfs pull`"
    if head.startswith(b"PK") and b"gpu_loader" in head:
        return f"{shown} is a saved catalog, not Parquet; pass Catalog.load({shown!r})"
    if shown.lower().endswith((".zip", ".bz2", ".xz", ".7z", ".tar", ".tar.gz", ".tgz")):
        return f"{shown} is not a Parquet file, and compressed text must be gzip or zstd; unpack it"
    return (
        f"{shown} is not a Parquet file, and its name tells no other format; leave it out, or pass "
        "Catalog.scan a format= of 'csv', 'jsonl', 'orc' or 'arrow'"
    )
