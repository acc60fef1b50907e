"""Give one file's fields their types, and note the forms that they take."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from gpu_loader.errors import DataError
from gpu_loader.sources.converting.options import DECIMAL_MARKS, Reading
from gpu_loader.sources.converting.text.fields import Fields
from gpu_loader.sources.converting.text.forms import (
    EXACT_IN_FLOAT,
    NUMBERS,
    Forms,
    forms_of,
    merged,
    sizes_of,
    type_for,
    words_in,
)
from gpu_loader.sources.converting.text.values import first_misfit, parse, refuse_rounded, tidied

_NOT_IN_QUOTES = {*NUMBERS, "marked number", "bool", "word"}


class Typist:
    """A leaf gets the type that it is given, or else the one that suits all its fields so far."""

    def __init__(self, fields: Fields, reading: Reading, given: Mapping[str, str], shown: str) -> None:
        self.forms: dict[str, Forms] = {}
        self.types: dict[str, str] = {}
        self._quoted, self._reading, self._given, self._shown = fields.quoted, reading, given, shown

    def typed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        names, columns = batch.schema.names, []
        for name, column in zip(names, batch.columns, strict=True):
            if name in self._reading.lists and column.type == pa.string():
                column = pc.split_pattern(tidied(column, self._reading.nulls), self._reading.lists[name])
            columns.append(self._nested(name, column))
        return pa.RecordBatch.from_arrays(columns, names)

    def _nested(self, name: str, column: pa.Array) -> pa.Array:
        if pa.types.is_list(column.type):
            values = self._nested(name, column.values)
            return pa.ListArray.from_arrays(column.offsets, values, mask=column.is_null())
        if pa.types.is_struct(column.type):
            keys = column.type.names
            members = [
                self._nested(f"{name}.{key}", each) for key, each in zip(keys, column.flatten(), strict=True)
            ]
            return pa.StructArray.from_arrays(members, keys, mask=column.is_null())
        fields = column if name in self._quoted else tidied(column, self._reading.nulls)
        if name in self._given:
            self.types[name] = self._given[name]
            return self._parse(name, fields)
        return self._inferred(name, fields)

    def _inferred(self, name: str, fields: pa.Array) -> pa.Array:
        forms = self.forms.setdefault(name, {})
        if "text" in forms or _has_only(fields, words_in(forms)):
            return fields
        if (values := _as_before(fields, forms)) is not None:
            return values
        found = forms_of(fields)
        if name in self._quoted and (form := min(set(found) & _NOT_IN_QUOTES, default=None)) is not None:
            found["text"] = found[form]
        self.forms[name] = merged([forms, found])
        self.types[name] = str(type_for(self.forms[name]))
        return self._parse(name, fields)

    def _parse(self, name: str, fields: pa.Array) -> pa.Array:
        spelling, given = self.types[name], name in self._reading.types
        try:
            values = parse(fields, spelling)
        except ValueError:
            field = fields[first_misfit(fields, spelling)].as_py()
        else:
            try:
                if given and pa.types.is_floating(values.type) and spelling not in DECIMAL_MARKS:
                    refuse_rounded(fields, values)
                return values
            except ValueError as error:
                field = str(error)
        fix = f"give it another type, as in csv={{'types': {{{name!r}: 'string'}}}} (--type)"
        if given and self._reading.types_are_defaults:
            fix = "that is its type in features.types, so mend the file, or fit the features again"
        raise DataError(
            f"column {name!r} of {self._shown} holds {field[:100]!r}, which cannot be read as {spelling} "
            f"unchanged; {fix}"
        )


def _has_only(fields: pa.Array, words: list[str]) -> bool:
    return bool(words) and pc.is_in(fields, pa.array([*words, None])).false_count == 0


def _as_before(fields: pa.Array, forms: Forms) -> pa.Array | None:
    """The values, if it is quick to see that the fields leave the column's type as it is."""
    kind = type_for(forms)
    try:
        if pa.types.is_integer(kind):
            values = parse(fields, str(kind), plain=True)
            forms |= sizes_of(bound for bound in pc.min_max(values).as_py().values() if bound)
            return values
        if kind == pa.float64() and "float" in forms:
            values = parse(fields, str(kind))
            return values if (pc.max(pc.abs(values)).as_py() or 0) < EXACT_IN_FLOAT else None
    except ValueError:
        pass
    return None
