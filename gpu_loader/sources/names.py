"""What a file's name says about it."""

import re
from typing import Literal

# The underscore hides it from other Parquet readers too.
CATALOG_NAME = "_gpu_loader.catalog"

_PARQUET = re.compile(r"\.(parquet|parq|pq|pqt)(\.(gz|gzip|snappy|zst|zstd|lz4|br|brotli))?$", re.IGNORECASE)
# Hive writes 000000_0, Trino a time stamp and Spark's Hive writer part-00000-<id>.c000.
_BARE_PART = re.compile(r"(\d|part[-_.]?\d)[^.$]*(\.c?\d+)?$")
_OTHER = re.compile(
    r"\.(bak|catalog|crc|crdownload|csv|html|inprogress|ipynb|json|jsonl|lock|log|md|old|orig|part|partial"
    r"|pbtxt|py|rst|swp|temp|tmp|toml|tsv|txt|xml|yaml|yml|_copying_)$|~$",
    re.IGNORECASE,
)
_DIGITS = re.compile(r"([0-9]+)")


def is_visible(folder: str) -> bool:
    """Whether a directory may hold data. `_temporary` does not, but `_day=1` is a partition."""
    return not folder.startswith(".") and (not folder.startswith("_") or "=" in folder)


def is_named_parquet(name: str) -> bool:
    return name.endswith(".parquet") or _PARQUET.search(name) is not None


def kind_of(name: str, size: int) -> Literal["data", "other", "unsure"]:
    """Sort a file that was found in a directory. Only its first bytes can settle `unsure`."""
    if name.startswith((".", "_")):
        return "other"
    if is_named_parquet(name):
        return "data"
    if size == 0 or _OTHER.search(name):  # Hive leaves empty files for empty buckets.
        return "other"
    return "data" if _BARE_PART.match(name) else "unsure"


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Put part-2 before part-10. The order decides the batches, so it can never change."""
    parts = _DIGITS.split(name.replace("/", "\0"))
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], name
