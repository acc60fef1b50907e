"""The columns of a Delta or Iceberg table, whose own schema decides their names, order and types."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from gpu_loader.catalog.schema.file_schema import FileSchema, Shape
from gpu_loader.catalog.schema.leaves import Leaf, SchemaUse, unify
from gpu_loader.catalog.schema.widening import widen
from gpu_loader.parquet.opening import open_reader


def flattened(schema: pa.Schema, shown: str) -> FileSchema:
    """The leaves that a file with this schema would have."""
    sink = pa.BufferOutputStream()
    pq.ParquetWriter(sink, schema, store_schema=False).close()
    reader = open_reader(pa.BufferReader(sink.getvalue()))
    return FileSchema.of(reader.schema_arrow, pq.ParquetSchema(reader.metadata), shown)


def declared_leaves(
    schema: FileSchema, uses: Sequence[SchemaUse], refused: Mapping[str, str], shown: str
) -> dict[str, Leaf]:
    """A column that a file lacks is null there, and one that the table lacks is left out."""
    rows, count = sum(use.rows for use in uses), len(schema.leaves)
    leaves, found = unify([SchemaUse(schema, shown, rows, [rows] * count, [rows] * count)]), unify(uses)
    shapes = {stored.name: stored.shape for stored in schema.leaves}
    problems = {
        stored.name: f"is {shapes[stored.name]} in the table {shown} and {stored.shape} in {use.example}"
        for use in uses
        for stored in use.schema.leaves
        if use.rows and stored.name in shapes and not _fits(stored.shape, shapes[stored.name])
    }
    # A struct on one side and a plain column on the other share no leaf, and would pass for nulls.
    for use in uses:
        for one, other in ((schema, use.schema), (use.schema, schema)):
            plain = {each.location.path for each in one.leaves if not each.shape.is_null}
            for path in (each.location.path for each in other.leaves if use.rows):
                for above in plain.intersection(path[:depth] for depth in range(1, len(path))):
                    name = ".".join(above if one is schema else path)
                    problems[name] = f"is a struct in only one of the table {shown} and {use.example}"
    for name, leaf in leaves.items():
        for column, reason in refused.items():
            if f"{name}.".startswith(f"{column}."):
                problems[name] = reason
        if name in found:
            leaf = replace(leaf, nulls=found[name].nulls, values=found[name].values)
        if name in problems:
            leaf = replace(leaf, problem=f"column {name!r} {problems[name]}; leave it out with columns=")
        leaves[name] = leaf
    return leaves


def _fits(stored: Shape, declared: Shape) -> bool:
    """Whether the stored values are read as the table's type, as after the widenings that tables allow."""
    have, want, types = stored.value_type, declared.value_type, pa.types
    if (
        (types.is_timestamp(want) and (types.is_timestamp(have) or types.is_date(have)))
        or (have, want) == (pa.binary(), pa.string())
        or (types.is_signed_integer(have) and have.bit_width <= 32 and want == pa.float64())
        or (types.is_signed_integer(have) and types.is_decimal(want))
    ):
        stored = stored._replace(value_type=want)
    return widen(declared, stored) == declared
