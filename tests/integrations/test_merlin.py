import json

import pyarrow.fs as pafs
import pytest
import torch

from gpu_loader import ArgumentError, ColumnError, FileError, Loader
from gpu_loader.integrations.merlin import read_schema
from tests.columns.helpers import lists, only_batch, write


def feature(name, *tags, properties=None, **rest):
    extra = {"extraMetadata": [properties]} if properties else {}
    return {"name": name, "annotation": {"tag": list(tags), **extra}, **rest}


def save(folder, *features, place=".merlin/schema.json"):
    (folder / place).parent.mkdir(parents=True, exist_ok=True)
    (folder / place).write_text(json.dumps({"feature": features}))
    return folder


def test_a_real_schema_gives_embeddings_that_hold_every_id(real_data):
    folder = real_data / "merlin-schema"
    schema = read_schema(folder)
    assert schema.embedding_sizes == {
        "item_id/list": (51997, 512),
        "category/list": (333, 41),
        "user_country": (63, 16),
    }
    assert (schema.label, schema.tagged("item_id"), len(schema.continuous)) == (None, ["item_id/list"], 11)
    batch = only_batch(folder, schema.columns, label=schema.label)
    assert len(batch) == 2 * 12 + 2
    for name, size in schema.embedding_sizes.items():
        ids = batch.get(name, batch.get(f"{name}__values"))
        assert torch.nn.Embedding(size.cardinality, 2)(ids).shape == (len(ids), 2)


def test_what_nvtabular_writes(tmp_path):
    stored = {"embedding_sizes": {"cardinality": 10.0, "dimension": 24.0}, "_dims": [[0.0, None]]}
    save(
        write(tmp_path, {"item": [9], "seen": [[1]], "vector": [[0.5, 1.5]], "click": [1], "unlisted": [0]}),
        feature("item", "categorical", properties=stored, intDomain={"max": "9"}),
        feature(
            "seen",
            properties={"_dims": [[0.0, None], [0.0, None]]},
            intDomain={"max": "4", "isCategorical": True},
        ),
        feature("vector", "Tags.CONTINUOUS", properties={"_dims": [[0.0, None], 2.0]}),
        feature("click", "target", "categorical"),
    )
    schema = read_schema(tmp_path)
    assert schema.embedding_sizes == {"item": (10, 24), "seen": (5, 16)}
    assert (schema.categorical, schema.continuous) == (["item", "seen"], ["vector"])
    features, label = only_batch(tmp_path, schema.columns, label=schema.label)
    assert label.tolist() == [1]
    assert lists(features) == {
        "item": [9],
        "seen__values": [1],
        "seen__offsets": [0, 1],
        "vector": [[0.5, 1.5]],
        "vector__lengths": [2],
    }


def test_several_targets_come_as_a_dict(tmp_path):
    save(
        write(tmp_path, {"click": [1], "next": [[2, 3]], "pair": [[4, 5]]}),
        feature("click", "target"),
        feature("next", "target", valueCount={"max": "20"}),
        feature("pair", "target", valueCount={"min": "2", "max": "2"}),
    )
    schema = read_schema(tmp_path)
    _, labels = only_batch(tmp_path, schema.columns, label=schema.label)
    assert lists(labels) == {"click": [1], "next__values": [2, 3], "next__offsets": [0, 2], "pair": [[4, 5]]}
    assert schema.without("next", "pair").label == "click"


def test_where_the_schema_is_looked_for(tmp_path):
    save(tmp_path, feature("x"))
    write(tmp_path / "day=1", {"x": [1]})
    for path in ("", ".merlin", ".merlin/schema.json", "day=1", "day=1/part-0.parquet"):
        assert list(read_schema(tmp_path / path).columns) == ["x"]
    filesystem = pafs.SubTreeFileSystem(str(tmp_path.parent), pafs.LocalFileSystem())
    assert list(read_schema(tmp_path.name, filesystem=filesystem).columns) == ["x"]


def test_a_folder_without_a_schema(tmp_path):
    with pytest.raises(FileError, match="does not exist"):
        read_schema(tmp_path / "typo")
    with pytest.raises(FileError, match=r"has neither .*schema\.json.*columns="):
        read_schema(tmp_path)
    (tmp_path / "schema.pbtxt").touch()
    with pytest.raises(FileError, match="older format"):
        read_schema(tmp_path)
    with pytest.raises(ArgumentError, match="one path"):
        read_schema([tmp_path])


@pytest.mark.parametrize(
    "text", ["", "[]", '{"fields": []}', '{"feature": []}', '{"feature": [3]}', '{"feature": [{"name": 3}]}']
)
def test_another_kind_of_json(tmp_path, text):
    (tmp_path / "schema.json").write_text(text)
    with pytest.raises(FileError, match=r"schema\.json is not a Merlin schema"):
        read_schema(tmp_path)


def test_a_schema_that_says_too_little_or_is_stale(tmp_path):
    schema = read_schema(
        save(write(tmp_path, {"tag": ["a"]}), feature("tag", "categorical"), feature("gone"))
    )
    with pytest.raises(ColumnError, match=r"no cardinality for \['tag'\]"):
        _ = schema.embedding_sizes
    assert schema.without("tag").embedding_sizes == {}
    with pytest.raises(ColumnError, match="no column 'gone'"):
        Loader(tmp_path, columns=schema.columns)
    with pytest.raises(ColumnError, match="no column 'typo'"):
        schema.without("typo")
