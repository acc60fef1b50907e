"""The columns of a Delta or Iceberg table, whose own schema decides their names, order and types."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from gpu_loader.catalog.schema.file_schema import FileSchema, Shape, StoredLeaf, StoredPart
from gpu_loader.catalog.schema.leaves import Leaf, SchemaUse, unify
from gpu_loader.catalog.schema.nested import with_parts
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
    rows, count = sum(use.rows for use in uses), len(schema.stored)
    declared = [SchemaUse(schema, shown, rows, [rows] * count, [rows] * count)]
    leaves, found = (with_parts(unify(each), each) for each in (declared, uses))
    problems = _problems(schema, uses, shown, lambda each: each.leaves)
    in_parts = _problems(schema, uses, shown, lambda each: each.columns) if schema.parts else {}

    def settled(leaf: Leaf, stored: Leaf | None, problem: str | None) -> Leaf:
        for column, reason in refused.items():
            # Iceberg's name for a field in a list has an "element" in it.
            own, other = (
                ".".join(step for step in name.split(".") if step != "element" or not leaf.nested)
                for name in (leaf.name, column)
            )
            problem = reason if f"{own}.".startswith(f"{other}.") else problem
        leaf = replace(leaf, nulls=stored.nulls, values=stored.values) if stored else leaf
        message = f"column {leaf.name!r} {problem}; leave it out with columns="
        return replace(leaf, problem=message) if problem else leaf

    for name, leaf in leaves.items():
        held = {part.name: part for part in found[name].parts} if name in found else {}
        parts = [
            settled(part, held.get(part.name), problems.get(name) or in_parts.get(part.name))
            for part in leaf.parts
        ]
        problem = next((part.problem for part in parts if part.problem), None)
        parts = [replace(part, problem=problem) if part.is_whole else part for part in parts]
        leaves[name] = replace(settled(leaf, found.get(name), problems.get(name)), parts=tuple(parts))
    return leaves


def _problems(
    schema: FileSchema,
    uses: Sequence[SchemaUse],
    shown: str,
    columns_of: Callable[[FileSchema], Sequence[StoredLeaf | StoredPart]],
) -> dict[str, str]:
    """For each column that some file stores in a way that the table's type does not allow, how."""
    shapes = {stored.name: stored.shape for stored in columns_of(schema)}
    problems = {
        stored.name: f"is {shapes[stored.name]} in the table {shown} and {stored.shape} in {use.example}"
        for use in uses
        for stored in columns_of(use.schema)
        if use.rows and stored.name in shapes and not _fits(stored.shape, shapes[stored.name])
    }
    # A struct on one side and a plain column on the other share no leaf, and would pass for nulls.
    for use in uses:
        for one, other in ((schema, use.schema), (use.schema, schema)):
            plain = {each.path for each in columns_of(one) if not each.shape.is_null}
            for path in (each.path for each in columns_of(other) if use.rows):
                for above in plain.intersection(path[:depth] for depth in range(1, len(path))):
                    name = ".".join(above if one is schema else path)
                    problems[name] = f"is a struct in only one of the table {shown} and {use.example}"
    return problems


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
