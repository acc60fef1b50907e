"""Specs resolved against a schema: what to read, and what a batch holds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import pyarrow as pa

from gpu_loader.catalog import Leaf
from gpu_loader.columns.dtypes import FLOATS, decoded_dtype
from gpu_loader.columns.specs import Column, Fill

ROW_INDEX = "__row"
PADDING = "__padding"

Form = Literal["dense", "ragged", "raw"]


class Part(NamedTuple):
    """One array of a window. `shape` is that of a row, and `dtype` an Arrow type for a raw part."""

    name: str
    form: Form
    dtype: str | pa.DataType
    shape: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Feature:
    """One column's way from the files to an output."""

    name: str
    spec: Column
    leaf: Leaf
    origin: Literal["file", "partition", "row"]
    form: Form
    dtype: str
    fill: Fill | None
    """What a null becomes in the output; None where the caller has not said."""
    mask_name: str | None

    @cached_property
    def decoded_dtype(self) -> str:
        """The numpy type that an engine gives this column's values in."""
        if pa.types.is_decimal(self.leaf.value_type) and (self.dtype not in FLOATS or self.spec.buckets):
            return "int64"
        return decoded_dtype(self.leaf.value_type)

    @property
    def unit(self) -> str:
        return self.spec.unit or "us"

    @cached_property
    def raw_type(self) -> pa.DataType:
        if self.leaf.nesting == "scalar":
            return self.leaf.value_type
        return pa.list_(self.leaf.value_type, self.leaf.width if self.leaf.nesting == "fixed" else -1)

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        """The values first, then the lengths and the mask where there are any."""
        if self.form == "raw":
            return (Part(self.name, "raw", self.raw_type),)
        if self.form == "dense" and self.spec.length:
            parts = [Part(self.name, "dense", self.dtype, (self.spec.length,))]
            parts.append(Part(f"{self.name}__lengths", "dense", "int32"))
        else:
            fixed = self.form == "dense" and self.leaf.nesting == "fixed"
            parts = [Part(self.name, self.form, self.dtype, (self.leaf.width,) if fixed else ())]
        return (*parts, Part(self.mask_name, "dense", "bool")) if self.mask_name else tuple(parts)


@dataclass(frozen=True)
class Field:
    """One entry of `columns=`."""

    name: str
    kind: Literal["column", "stack", "keyed"]
    features: tuple[Feature, ...]

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        if self.kind != "stack":
            return tuple(part for feature in self.features for part in feature.parts)
        stacked = Part(self.name, "dense", self.features[0].dtype, (len(self.features),))
        return (stacked, *(part for feature in self.features for part in feature.parts[1:]))


class Entry(NamedTuple):
    """One key of a batch. In `shape`, None stands for a size that follows the batch."""

    name: str
    dtype: str | pa.DataType
    shape: tuple[int | None, ...]
    keys: tuple[str, ...] = ()


@dataclass(frozen=True)
class Layout:
    """All of a loader's outputs."""

    fields: tuple[Field, ...]
    padded: bool

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        return tuple(feature for field in self.fields for feature in field.features)

    @cached_property
    def parts(self) -> dict[str, Part]:
        return {part.name: part for field in self.fields for part in field.parts}

    @cached_property
    def entries(self) -> tuple[Entry, ...]:
        entries = [entry for field in self.fields for entry in _entries(field)]
        return (*entries, Entry(PADDING, "bool", (None,))) if self.padded else tuple(entries)


def _entries(field: Field) -> list[Entry]:
    entries, parts = [], field.parts
    if field.kind == "keyed":
        keys = tuple(feature.spec.name for feature in field.features)
        entries.append(Entry(f"{field.name}__values", field.features[0].dtype, (None,), keys))
        entries.append(Entry(f"{field.name}__lengths", "int32", (None,), keys))
        parts = tuple(part for feature in field.features for part in feature.parts[1:])
    for part in parts:
        if part.form == "ragged":
            entries.append(Entry(f"{part.name}__values", part.dtype, (None,)))
            entries.append(Entry(f"{part.name}__offsets", "int32", (None,)))
        else:
            entries.append(Entry(part.name, part.dtype, (None, *part.shape)))
    return entries
