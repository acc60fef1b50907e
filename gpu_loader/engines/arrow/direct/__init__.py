"""Decode the common encodings straight from their pages, and keep dictionary codes as codes.

pyarrow expands every value. Here only the dictionary is hashed, folded, filled and cast, and a row's value
is looked up as the row moves to its slot. Whatever is unusual or damaged is left to pyarrow, which decodes
it or says what is wrong.
"""

from gpu_loader.engines.arrow.direct.chunks import RowGroup, StoredColumns, suits
from gpu_loader.engines.arrow.direct.coded import Coded

__all__ = ["Coded", "RowGroup", "StoredColumns", "suits"]
