"""After each kind of change, a table gives the rows that its own library reads."""

import datetime
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pytest

from gpu_loader import Catalog, Column, ColumnError, Loader
from tests.catalog.tables import values
from tests.sources.lakes.rows import SCHEMA, assert_same, rows_with
from tests.sources.lakes.writers import Delta, Iceberg

MAPPED = {"delta-name": Delta, "delta-id": partial(Delta, mapping="id"), "iceberg": Iceberg}
KINDS = MAPPED | {"delta": partial(Delta, mapping=None), "puffin": partial(Iceberg, puffin=True)}


@pytest.mark.parametrize(
    ("name", "keys"),
    [("delta", ["day"]), ("delta-name", []), ("delta-id", ["day"]), ("iceberg", ["day"]), ("puffin", [])],
)
def test_appends_deletes_and_older_versions(tmp_path, name, keys):
    table, versions = KINDS[name](tmp_path / "a table", SCHEMA, keys), {}
    for change, rows in (
        (lambda: table.append(rows_with(range(20))), 20),
        (lambda: table.delete("id < 3"), 17),
        (lambda: table.append(rows_with(range(20, 45))), 42),
        (lambda: table.hide([3, 4, 5, 6, 19, 27, 28, 44]), 34),
        (lambda: table.hide([4, 7, 29]), 32),
    ):
        change()
        versions[table.version()] = rows
    for version, rows in versions.items():
        catalog = Catalog.scan(table.open(version))
        assert (catalog.table_version, catalog.num_rows) == (version, rows)
        assert_same(catalog, table.oracle(version))
    assert Catalog.scan(table.path()).fingerprint == Catalog.scan(table.open()).fingerprint
    assert Catalog.scan(table.path()).fingerprint == catalog.fingerprint


@pytest.mark.parametrize("name", MAPPED)
def test_renamed_added_and_dropped_columns(tmp_path, name):
    def rows(first, **columns):
        return pa.table({"id": [first, first + 1], "k": ["x", "y"], **columns})

    old = rows(0, a=[1, 2], b=["p", None], gone=[5, 6], s=[{"u": 1, "v": [2.5]}, None], t=[[1], []])
    table = MAPPED[name](tmp_path, old.schema, ["k"])
    table.append(old)
    first = table.version()
    for before, after in (
        ("a", "spare"),
        ("b", "a"),
        ("spare", "b"),
        ("s.u", "é " * 70),
        ("s", "z"),
        ("t", "l"),
    ):
        table.rename(before, after)
    table.drop("gone")
    for column, kind in (("gone", pa.int64()), ("z.w", pa.float64()), ("list", pa.list_(pa.int64()))):
        table.add_column(column, kind)
    assert_same(table.path(), table.oracle())
    assert values(table.path(), "gone", columns=[Column("gone", fill=-1)]) == [-1, -1]

    z = [{"é " * 70: 7, "v": [], "w": 0.5}] * 2
    new = rows(2, b=[3, 4], a=["q", "r"], z=z, l=[[], [2, 3]], gone=[8, None], list=[[1], None])
    table.append(pa.Table.from_pylist(new.to_pylist(), table.oracle().schema))
    assert_same(table.path(), table.oracle())
    assert sorted(values(table.path(), filters=[("b", "in", [2, 3])])) == [1, 2]
    assert sorted(values(table.path(), filters=[("gone", ">", 0)])) == [2]
    assert_same(table.open(first), old)


def test_a_renamed_partition_column(kind, tmp_path):
    table = kind(tmp_path, SCHEMA, ["day"])
    table.append(rows_with(range(15)))
    if kind is Iceberg:
        table.rename("day", "when")
    else:
        metadata = table.logged("metaData")[-1]
        renamed = metadata["schemaString"].replace('"name":"day"', '"name":"when"')
        table.commit({"metaData": metadata | {"schemaString": renamed, "partitionColumns": ["when"]}})
    assert_same(table.path(), rows_with(range(15)).rename_columns({"day": "when"}))


def test_the_table_decides_the_types_of_columns_and_of_partition_keys(kind, tmp_path):
    time = datetime.datetime(2031, 5, 1, 2, 3, 4, 5)
    columns = {
        "small": pa.array([-7, 8], pa.int32()),
        "float": pa.array([0.1, None], pa.float32()),
        "flag": [True, False],
        "digits": ["007", "7"],
        "date": [time.date(), None],
        "instant": pa.array([time, None], pa.timestamp("us", "UTC")),
        "clock": [None, time],
        "money": pa.array([Decimal("1.50"), Decimal("200.25")], pa.decimal128(9, 2)),
    }
    rows = pa.table({"id": [0, 1], **columns, "bytes": [b"\0\xff", b""]})
    for folder, keys in (("plain", []), ("keyed", list(columns))):
        table = kind(tmp_path / folder, rows.schema, keys)
        table.append(rows)
        assert_same(table.path(), rows)
        assert [leaf.name for leaf in Catalog.scan(table.path()).leaves.values() if leaf.partition] == keys


def test_widened_columns_have_the_new_type_before_any_file_does(kind, tmp_path):
    columns = {
        "long": (pa.array([-7, None], pa.int32()), pa.int64()),
        "double": (pa.array([0.1, 2], pa.float32()), pa.float64()),
        "decimal(20,2)": (pa.array([Decimal("1.5"), None], pa.decimal128(5, 2)), pa.decimal128(20, 2)),
    }
    if kind is Delta:
        columns["timestamp_ntz"] = pa.array([20_000, None], pa.date32()), pa.timestamp("us")
        columns["decimal(12,2)"] = pa.array([3, None], pa.int32()), pa.decimal128(12, 2)
        columns["double "] = pa.array([3, None], pa.int16()), pa.float64()
    names = ["id", *(f"c{at}" for at in range(len(columns)))]
    rows = pa.table([[0, 1], *(stored for stored, _ in columns.values())], names)
    table = kind(tmp_path, rows.schema)
    table.append(rows)
    if kind is Delta:
        table.require("timestampNtz")
    for name, wider in zip(names[1:], columns, strict=True):
        table.retype(name, wider.strip())
    assert_same(table.path(), pa.table([[0, 1], *(a.cast(wider) for a, wider in columns.values())], names))
    assert values(table.path(), filters=[("c0", "<", 2**40)]) == [0]


def test_a_file_that_contradicts_its_table_spoils_only_that_column(tmp_path):
    rows = pa.table({"id": [1], "text": ["a"], "plain": [2], "s": [{"x": 1}]})
    table = Delta(tmp_path, rows.schema, mapping=None)
    table.append(rows)
    inner = {"name": "x", "type": "long", "nullable": True, "metadata": {}}
    for name, kind in (("text", "long"), ("plain", {"type": "struct", "fields": [inner]}), ("s", "long")):
        table.retype(name, kind)
    assert values(tmp_path) == [1]
    for name, words in (
        ("text", "int64 in the table .* string in"),
        ("plain", "a struct"),
        ("s", "a struct"),
    ):
        with pytest.raises(ColumnError, match=f"{words} .*parquet; leave it out"):
            Loader(tmp_path, columns=[name])
