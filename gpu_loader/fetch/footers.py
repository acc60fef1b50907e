"""Footers that were checked against the catalog, parsed once, and kept from pass to pass within a budget."""

import zlib
from collections.abc import Hashable
from typing import NamedTuple

from gpu_loader.fetch.files import ScannedFiles
from gpu_loader.parquet.metadata import Footer, FooterParser

_BUDGET = 64 * 2**20
_OVERHEAD = 2048
# Huge footers cost the most to parse again, so a few stay whatever their size.
_LEAST_KEPT = 4


class KeptFooter(NamedTuple):
    footer: Footer
    version: Hashable
    """Of the file that it was read from."""


class FooterCache:
    """Takes no lock, so that a forked child can use it. Two threads may then parse one footer."""

    def __init__(self) -> None:
        self._parser, self._bytes = FooterParser(), 0
        self._kept: dict[int, KeptFooter] = {}

    def get(self, file: int) -> KeptFooter | None:
        return self._kept.get(file)

    def add(self, files: ScannedFiles, file: int, data: bytes, version: Hashable) -> Footer:
        """Raises unless it is the footer that was scanned."""
        if zlib.crc32(data) != files.footer_crcs[file]:
            raise files.changed(file, "its footer differs")
        known = self._kept.get(file)
        footer = known.footer if known else self._parser.parse(data, files.show(file), files.renaming)
        self._kept[file] = KeptFooter(footer, version)
        self._bytes += 0 if known else _weight(footer)
        if self._bytes > _BUDGET:
            self._shrink()
        return footer

    def _shrink(self) -> None:
        """Keep the newest half."""
        kept, self._bytes = list[tuple[int, KeptFooter]](), 0
        for file, each in reversed(list(self._kept.items())):
            if self._bytes > _BUDGET // 2 and len(kept) >= _LEAST_KEPT:
                break
            kept.append((file, each))
            self._bytes += _weight(each.footer)
        self._kept = dict(reversed(kept))


def _weight(footer: Footer) -> int:
    # pyarrow's own parse, where a column needs it, takes about ten times the stored bytes.
    return 12 * len(footer.data) + _OVERHEAD
