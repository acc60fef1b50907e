"""Convert a decoded column to its outputs, by way of its dictionary alone where it has one."""

from contextlib import suppress
from typing import Any

from gpu_loader.columns.convert import Decoded, Lists, convert, convert_values, zeroes_nulls
from gpu_loader.columns.layout import BoundColumn
from gpu_loader.engines.arrow.coded import Coded
from gpu_loader.engines.arrow.moves import Lookup, as_array
from gpu_loader.errors import DataError


def outputs(column: BoundColumn, found: Decoded | Coded) -> tuple[list[Any], bool]:
    """One array, `Lookup` or `Lists` for each of `column.arrays`, and whether nulls became zeros unasked."""
    if isinstance(found, Coded):
        value_by_value = not (column.spec.length or column.mask_name or column.leaf.nesting == "fixed")
        # The entry that fails may belong to none of these rows, so the rows have the last word.
        with suppress(DataError):
            if value_by_value:
                entries = found.entries()
                values = Lookup(convert_values(column, entries.values, entries.valid), found.codes)
                output = values if found.offsets is None else Lists(as_array(values), found.offsets)
                return [output], zeroes_nulls(column, entries)
        found = found.expand()
    return convert(column, found), zeroes_nulls(column, found)
