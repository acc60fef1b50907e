"""What cuDF can decode to the very bits that arrow gives. All else is left to arrow, column by column."""

from importlib.util import find_spec

import pyarrow as pa
import torch

from gpu_loader.catalog import Location
from gpu_loader.columns.dtypes import is_text
from gpu_loader.columns.layout import BoundColumn
from gpu_loader.parquet import codecs
from gpu_loader.parquet.metadata import Footer

# cuDF cannot read the older framing of LZ4 that Hadoop wrote.
_CODECS = {codecs.UNCOMPRESSED, codecs.SNAPPY, codecs.ZSTD, codecs.GZIP, codecs.BROTLI, codecs.LZ4_RAW}
# Up to this many digits fit a float64 exactly, so that one division rounds rightly.
_EXACT_DIGITS = 15


def missing_packages() -> str | None:
    """What has to be installed, and how. Imports nothing."""
    missing = [name for name in ("pylibcudf", "cupy") if find_spec(name) is None]
    if not missing:
        return None
    extra = "cuda12" if (torch.version.cuda or "").startswith("12") else "cuda13"
    return (
        f"{' and '.join(missing)} {'are' if missing[1:] else 'is'} not installed "
        f"(run `pip install '.[{extra}]'` in gpu-loader's source folder)"
    )


def cudf_can_decode(column: BoundColumn) -> bool:
    """Whether the schema and the spec allow cuDF. A file may still rule it out."""
    kind, types = column.leaf.value_type, pa.types
    if column.origin != "file" or column.form == "raw" or column.leaf.mixed_numbers:
        return False
    if column.ids:
        return False  # Values are looked up on the host, in a page's dictionary rather than row by row.
    if column.dtype == "float16" and (column.decoded_dtype == "float64" or column.steps):
        return False  # CuPy goes by way of float32, and so rounds twice.
    if types.is_decimal(kind):
        return kind.precision <= _EXACT_DIGITS and column.decoded_dtype == "float64"
    if types.is_temporal(kind):
        return not types.is_duration(kind)  # Parquet does not record a duration's unit.
    return is_text(kind) or kind in (pa.bool_(), pa.float32(), pa.float64()) or bool(types.is_integer(kind))


def stored_suitably(column: BoundColumn, place: Location, footer: Footer, group: int) -> bool:
    """Whether this file keeps the column in a form that cuDF reads as arrow does."""
    stored = footer.metadata.schema.column(place.column)
    # A list has two more levels in the standard form. Readers disagree about the older forms.
    levels = stored.path.count(".") - column.leaf.name.count(".")
    if levels != (0 if column.leaf.nesting == "scalar" else 2):
        return False
    if footer.chunk(group, place.column)["codec"] not in _CODECS:
        return False
    kind, physical, logical = column.leaf.value_type, stored.physical_type, stored.logical_type.type
    if is_text(kind):
        # Fixed-length bytes would arrive as lists of uint8.
        return physical == "BYTE_ARRAY" and logical in ("NONE", "STRING", "JSON", "ENUM")
    if pa.types.is_decimal(kind):
        return bool(logical == "DECIMAL" and physical != "BYTE_ARRAY" and stored.length <= 8)
    if pa.types.is_temporal(kind):
        # Not INT96, which cuDF counts in nanoseconds that wrap around past the year 2262.
        return logical in ("DATE", "TIME", "TIMESTAMP")
    return physical in ("BOOLEAN", "INT32", "INT64", "FLOAT", "DOUBLE") and logical in ("NONE", "INT")
