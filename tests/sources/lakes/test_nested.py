"""The table's schema decides the names and types inside its nested columns too."""

import json
from pathlib import Path

import pyarrow as pa
import pytest

from gpu_loader import Column, ColumnError, Loader
from tests.columns.helpers import lists, only_batch
from tests.sources.lakes.writers import Delta, Iceberg

ROWS = pa.table(
    {
        "id": [0, 1, 2, 3],
        "e": [[{"a": 1, "gone": 5}, None], [{"a": 2, "gone": 6}], [], [{"a": 3, "gone": 7}]],
        "m": pa.array([[(1, 0.5)], [], None, [(2, 1.5)]], pa.map_(pa.int64(), pa.float64())),
    }
)


def test_renamed_added_and_dropped_fields(tmp_path, kind):
    table = kind(tmp_path, ROWS.schema)
    table.append(ROWS)
    table.hide([1])
    table.rename("e.a", "item")
    table.drop("e.gone")
    table.add_column("e.new", pa.int64())
    table.add_column("later", pa.list_(pa.list_(pa.int64())))
    batch = lists(only_batch(table.path(), [Column("e", fill=-1), "m", Column("later", length=1, width=2)]))
    assert {name: values for name, values in batch.items() if name.endswith("values")} == {
        "e.item__values": [1, -1, 3],
        "e.new__values": [-1, -1, -1],
        "m.key__values": [1, 2],
        "m.value__values": [0.5, 1.5],
    }
    assert batch["e.new__offsets"] == [0, 2, 2, 3]
    assert (batch["later"], batch["later__lengths"]) == ([[[0, 0]]] * 3, [0] * 3)
    raw = only_batch(table.path(), [Column("e", raw=True)])["e"]
    assert raw.to_pylist() == [[{"item": 1, "new": None}, None], [], [{"item": 3, "new": None}]]


@pytest.mark.parametrize("spec", ["e.a", Column("e", raw=True)])
def test_a_field_that_the_files_store_as_another_type(tmp_path, spec):
    table = Delta(tmp_path, ROWS.schema)
    table.append(ROWS)
    table.retype("e.a", "string")
    with pytest.raises(ColumnError, match=r"'e\.a' is list<string> in the table .* and list<int64> in"):
        Loader(table.path(), columns=[spec])
    assert only_batch(table.path(), [Column("e.gone", fill=0)])["e.gone__values"].tolist() == [5, 0, 6, 7]


def test_a_default_value_inside_a_list_is_refused_by_name(tmp_path):
    table = Iceberg(tmp_path, ROWS.schema)
    table.append(ROWS)
    table.add_column("e.bonus", pa.int64())
    metadata = json.loads(Path(table.path()).read_text())
    metadata["schemas"][-1]["fields"][1]["type"]["element"]["fields"][-1]["initial-default"] = 7
    (path := tmp_path / "v.metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(ColumnError, match=r"'e\.bonus' has a default value"):
        Loader(path, columns=["e"])
    assert "e.a__values" in Loader(path, columns=["e.a"]).schema
