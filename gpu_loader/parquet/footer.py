"""Read and parse one Parquet footer."""

import re

from gpu_loader.errors import FileError
from gpu_loader.parquet.limits import MAX_FOOTER_BYTES
from gpu_loader.storage.store import Store

MAGIC = b"PAR1"
_TRAILER = 8  # The footer's length, then the magic bytes.
_CSV = re.compile(r"\.([ct])sv(\.(gz|bz2|zst))?$", re.IGNORECASE)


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


def csv_advice(shown: str, delimiter: str | None = None) -> str | None:
    """How to convert a file, if its name or a `delimiter` says that it is CSV."""
    named = _CSV.search(shown)
    if not named and not delimiter:
        return None
    delimiter = delimiter or ("\t" if named and named[1] in "tT" else ",")
    options = "" if delimiter == "," else f", parse_options=csv.ParseOptions(delimiter={delimiter!r})"
    target = (shown[: named.start()] if named else shown + ".converted") + ".parquet"
    return (
        f"{shown} looks like CSV, not Parquet. Convert it with:\n"
        "  from pyarrow import csv, parquet; "
        f"parquet.write_table(csv.read_csv({shown!r}{options}), {target!r})"
    )


def _diagnose(shown: str, head: bytes, tail: bytes) -> str:
    if tail.endswith(b"PARE"):
        return f"{shown} is encrypted Parquet, which is not supported; write a decrypted copy"
    if head.startswith(MAGIC):
        return (
            f"{shown} is truncated or still being written: it has no Parquet footer; copy or write it again"
        )
    if head.startswith(b"version https://git-lfs"):
        return f"{shown} is a Git LFS pointer, not Parquet; run `git lfs pull`"
    if head.startswith(b"PK") and b"gpu_loader" in head:
        return f"{shown} is a saved catalog, not Parquet; pass Catalog.load({shown!r})"
    line = head.partition(b"\n")[0]
    is_text = b"\n" in head and b"\0" not in head and not line.startswith((b"{", b"[", b"<"))
    delimiter = next((mark for mark in "\t,;" if is_text and mark.encode() in line), None)
    return csv_advice(shown, delimiter) or f"{shown} is not a Parquet file; convert it or leave it out"
