"""Convert a decoded column to its outputs, by way of its dictionary alone where it has one."""

from contextlib import suppress
from typing import Any

from gpu_loader.columns.convert import Lists, convert, convert_values, zeroes_nulls
from gpu_loader.columns.layout import Feature
from gpu_loader.engines.arrow.coded import Coded
from gpu_loader.engines.arrow.moves import Lookup, as_array
from gpu_loader.engines.protocol import Decoded
from gpu_loader.errors import DataError


def outputs(feature: Feature, column: Decoded | Coded) -> tuple[list[Any], bool]:
    """One array, `Lookup` or `Lists` for each of `feature.parts`, and whether nulls became zeros unasked."""
    if isinstance(column, Coded):
        value_by_value = not (feature.spec.length or feature.mask_name or feature.leaf.nesting == "fixed")
        # The entry that fails may belong to none of these rows, so the rows have the last word.
        with suppress(DataError):
            if value_by_value:
                entries = column.entries()
                values = Lookup(convert_values(feature, entries.values, entries.valid), column.codes)
                output = values if column.offsets is None else Lists(as_array(values), column.offsets)
                return [output], zeroes_nulls(feature, entries)
        column = column.expand()
    return convert(feature, column), zeroes_nulls(feature, column)
