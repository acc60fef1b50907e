"""Names, other writers, files that differ, refusals, and what nested columns must leave as it was."""

import datetime
import shutil
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpu_loader import (
    ArgumentError,
    Catalog,
    Column,
    ColumnError,
    DataError,
    FileError,
    Keyed,
    Loader,
    LoaderWarning,
    Stack,
    hash_id,
)
from tests.columns.helpers import expected_warnings, lists, only_batch, write
from tests.engines.arrow.decoders import decoding
from tests.windows.helpers import assert_conforms

STORED = Path(__file__).with_name("stored")
EVENTS = [
    [{"item": 1, "price": 0.5}, None, {"item": 3, "price": None}],
    None,
    [],
    [{"item": 4, "price": 2.0}],
]
SCORES = [[("b", 1.0), ("a", 2.0)], [], None, [("c", 3.0)]]
TABLE = pa.table(
    {
        "id": range(4),
        "events": EVENTS,
        "scores": pa.array(SCORES, pa.map_(pa.string(), pa.float64())),
        "steps": [[[1, 2], [3, 4]], None, [], [[5, 6]]],
        "deep": [[[[1]]], None, [], [[]]],
        "flat": [[1, 2, 3, 4]] * 4,
    }
)
NAMED = [Column("events", fill=-1), "scores", Column("steps", length=2, width=2)]
EXPECTED = {
    "events.item__values": [1, -1, 3, 4],
    "events.item__offsets": [0, 3, 3, 3, 4],
    "events.price__values": [0.5, -1, -1, 2],
    "events.price__offsets": [0, 3, 3, 3, 4],
    "scores.key__values": [hash_id(key) for key in "bac"],
    "scores.key__offsets": [0, 2, 2, 2, 3],
    "scores.value__values": [1, 2, 3],
    "scores.value__offsets": [0, 2, 2, 2, 3],
    "steps": [[[1, 2], [3, 4]], [[0, 0]] * 2, [[0, 0]] * 2, [[5, 6], [0, 0]]],
    "steps__lengths": [2, 0, 0, 1],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("nested"), TABLE)


def test_a_name_stands_for_its_leaves_and_the_kernels_decode_them(folder):
    with decoding() as by_pyarrow:
        assert lists(only_batch(folder, NAMED)) == EXPECTED
        assert only_batch(folder, [Column("flat", shape=(2, 2))])["flat"][0].tolist() == [[1, 2], [3, 4]]
    assert by_pyarrow == {"steps"}


def test_on_every_device(folder, target):
    columns = {"e": Column("events", fill=0), "p": Column("events.item", length=40, fill=0), "id": "id"}
    assert_conforms(target, folder, columns=columns, shuffle=True, batch_size=3)


def test_resident_rows_are_those_of_the_files(folder):
    columns = {"s": NAMED[2], "x": Stack([Column("events", length=40)], fill=0, dtype="float32")}
    plain, kept = (
        [lists(batch) for _ in range(2) for batch in loader]
        for loader in (Loader(folder, columns=columns, shuffle=True, resident_bytes=n) for n in (0, 2**20))
    )
    assert kept == plain


@pytest.mark.parametrize("writer", ["duckdb", "polars"])
def test_other_writers(folder, tmp_path, writer):
    source, path = str(folder / "part-0.parquet"), str(tmp_path / "a.parquet")
    if writer == "duckdb":
        duckdb.read_parquet(source).write_parquet(path)
    else:
        pl.read_parquet(source).write_parquet(path)
    assert lists(only_batch(path, NAMED)) == EXPECTED


def test_a_map_gives_a_keyed_its_weights(folder):
    batch = lists(only_batch(folder, {"ids": Keyed(["scores.key"]), "weights": Keyed(["scores.value"])}))
    assert batch["ids__lengths"] == batch["weights__lengths"] == [2, 0, 0, 1]
    assert batch["weights__values"] == [1, 2, 3]


def test_fixed_sizes_need_no_options(tmp_path):
    values = np.arange(12).reshape(2, 2, 3)
    pairs = pa.array(values.tolist(), pa.list_(pa.list_(pa.int8(), 3), 2))
    triples = pa.array([values[0].tolist(), []], pa.list_(pa.list_(pa.int8(), 3)))
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(values)
    write(tmp_path, {"pairs": pairs, "triples": triples, "tensor": tensors})
    columns = ["pairs", Column("triples", length=1, keep="last"), Column("tensor", shape=(2, 3))]
    assert lists(only_batch(tmp_path, columns)) == {
        "pairs": values.tolist(),
        "triples": [[[3, 4, 5]], [[0, 0, 0]]],
        "triples__lengths": [1, 0],
        "tensor": values.tolist(),
    }


@pytest.mark.usefixtures("decoder")
def test_int96_times_in_a_list_of_structs(tmp_path):
    times = [datetime.datetime(1500, 1, 1), datetime.datetime(2020, 1, 1)]
    rows = [[{"at": times[0]}, None], None, [{"at": times[1]}]]
    write(tmp_path, {"e": rows}, use_deprecated_int96_timestamps=True)
    batch = only_batch(tmp_path, {"days": Column("e.at", unit="D", fill=0), "raw": Column("e", raw=True)})
    days = [(time - datetime.datetime(1970, 1, 1)).days for time in times]
    assert batch["days__values"].tolist() == [days[0], 0, days[1]]
    assert batch["raw"].to_pylist() == rows


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_field_that_older_files_lack_still_lines_up(tmp_path, shuffle, target):
    old, new = [[{"a": 1}] * 300, None, [{"a": 2}]], [[{"a": 3, "b": 7}]]
    write(tmp_path, {"e": old}, {"e": new}, {"e": old})
    with pytest.raises(ColumnError, match=r"'e\.b' is missing from .*part-0\.parquet"):
        Loader(tmp_path, columns=["e"])
    with target.running():
        batch = lists(only_batch(tmp_path, [Column("e", fill=-1)], shuffle=shuffle, **target.arguments))
    assert batch["e.a__offsets"] == batch["e.b__offsets"]
    assert batch["e.b__values"] == [7 if a == 3 else -1 for a in batch["e.a__values"]]
    raw = only_batch(tmp_path, [Column("e", raw=True)])["e"].to_pylist()
    assert raw[2:4] == [[{"a": 2, "b": None}], new[0]]


def test_fields_are_matched_by_name_and_widened(tmp_path):
    narrow = pa.array([[{"a": 1, "b": 2}]], pa.list_(pa.struct({"a": pa.int8(), "b": pa.int8()})))
    write(tmp_path, {"e": narrow}, {"e": [[{"b": 2**40, "a": 3}]]})
    batch = lists(only_batch(tmp_path, ["e"]))
    assert (batch["e.a__values"], batch["e.b__values"]) == ([1, 3], [2, 2**40])


@pytest.mark.parametrize(
    "other", [[[{"a": "x"}]], [[{"a": [1]}]], [[{"a": {"b": 1}}]], [{"a": 1}], [[1]], [1]]
)
@pytest.mark.parametrize("spec", ["e", Column("e.a", fill=0), Column("e", raw=True)])
def test_files_that_disagree_are_refused(tmp_path, other, spec):
    write(tmp_path, {"e": [[{"a": 1}]]}, {"e": other})
    with pytest.raises(ColumnError, match=r"part-\d\.parquet and .*part-\d\.parquet"):
        Loader(tmp_path, columns=[spec])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("events.itme", r"did you mean 'events\.item'"),
        (Column("steps", length=2), r"Column\('steps', length=k, width=n\)"),
        (Column("deep", length=1, width=1), "3 deep.*raw=True"),
        (Column("flat", width=2), "width= is for lists of lists.*shape="),
        (Column("id", shape=(1,)), "shape= is for lists"),
        (Keyed([Column("steps", length=2, width=2)]), "takes scalars and flat lists"),
        (Stack([Column("flat", length=2), "id"]), "takes scalars, or else flat lists"),
        (Stack([Column("flat", length=2), Column("events.item", length=3)]), "must line up"),
        (Stack([Column("flat", length=2), Column("events.item", length=2, pad="left")]), "must line up"),
    ],
)
def test_a_spec_that_does_not_suit_the_column(folder, spec, message):
    with pytest.raises(ColumnError, match=message):
        Loader(folder, columns={"x": spec})


@pytest.mark.parametrize(
    "options", [{"shape": 6}, {"shape": (2, 0)}, {"shape": (2,), "length": 2}, {"width": 0}]
)
def test_options_that_make_no_sense(options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        Column("x", **options)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([[[1, 2]], [[1], [2, 3, 4]]], {"length": 2, "width": 2}, "1 values, and width= is 2"),
        ([[[1, 2]], [[]]], {"length": 2, "width": 2}, "0 values, and width= is 2"),
        ([[1, 2], [3, 4, 5], [6]], {"shape": (1, 2)}, r"3 values, and shape=\(1, 2\) has 2"),
        ([[1, 2], []], {"shape": (1, 2)}, r"0 values, and shape=\(1, 2\) has 2"),
    ],
)
def test_a_row_of_another_size_raises(tmp_path, rows, options, message):
    write(tmp_path, {"x": rows})
    with pytest.raises(
        DataError, match=rf"part-0\.parquet, row group 0: column 'x' holds a list of {message}"
    ):
        only_batch(tmp_path, [Column("x", **options)])


@pytest.mark.parametrize("options", [{}, {"length": 2}, {"length": 40}])
@pytest.mark.parametrize("shuffle", [False, True])
def test_fields_whose_lists_differ_in_length_are_damage(tmp_path, options, shuffle):
    """The second row group gets its field `b` from a file that parts the same values otherwise."""
    one, files = {"a": 1, "b": 2}, []
    for name, rows in (("sound", [[one], [one] * 2]), ("other", [[one] * 2, [one]])):
        plain = {"compression": "none", "row_group_size": 2}
        files.append(write(tmp_path / name, {"e": [[one], [one], *rows]}, **plain) / "part-0.parquet")
    chunk = pq.read_metadata(files[0]).row_group(1).column(1)
    at = slice(chunk.dictionary_page_offset, chunk.dictionary_page_offset + chunk.total_compressed_size)
    content = bytearray(files[0].read_bytes())
    content[at] = files[1].read_bytes()[at]
    files[0].write_bytes(content)
    with pytest.raises(FileError, match=r"row group 1: the lists of 'e\.a' and 'e\.b' differ in length"):
        only_batch(files[0], [Column("e", **options)], shuffle=shuffle)


def test_a_plain_column_keeps_a_name_that_a_field_has_too(tmp_path):
    write(tmp_path, {"e": [[{"a": 1}]], "e.a": [2]})
    assert lists(only_batch(tmp_path, ["e.a"])) == {"e.a": [2]}
    with pytest.raises(ColumnError, match=r"two different columns are both named 'e\.a'"):
        Loader(tmp_path, columns=["e"])


def test_nested_columns_come_only_when_named(folder, tmp_path):
    write(tmp_path, {"id": [0], "e": [[]]}, {"id": [1], "e": [[{"a": 1}]]})
    with pytest.warns(LoaderWarning, match="left out.*'e'"):
        assert list(Loader(tmp_path).schema) == ["id"]
    with pytest.warns(LoaderWarning, match="left out.*'events'.*'scores'.*'steps'"):
        assert list(Loader(folder).schema) == ["id", "flat__values", "flat__offsets"]


def test_nested_columns_leave_the_default_buffer_alone_and_warn_of_a_large_window(folder, tmp_path):
    plain = Catalog.scan(write(tmp_path / "plain", TABLE.select(["id", "flat"])))
    assert Catalog.scan(folder).row_bytes == plain.row_bytes
    with pytest.warns(
        LoaderWarning, match=r"'steps', shuffling 4 rows takes about 4\.0 GiB; pass shuffle_buffer=1 "
    ):
        Loader(folder, columns=[Column("steps", length=2**26, width=2)], shuffle=True)


def test_a_saved_catalog_knows_what_nested_columns_hold(tmp_path):
    Catalog.scan(write(tmp_path, TABLE)).save()
    catalog = Catalog.load(tmp_path)
    assert catalog.describing(["events"]) is catalog
    assert lists(only_batch(catalog, NAMED)) == EXPECTED


def test_a_catalog_of_version_1_reads_the_footers_again(tmp_path):
    """Release 0.1 saved it, of `TABLE` without the row whose id is 1."""
    catalog = Catalog.load(STORED / "version-1.catalog")
    assert catalog.describing(["id", "flat"]) is catalog
    expected = lists(only_batch(STORED / "data", NAMED, filters=[("id", "!=", 1)]))
    assert expected["events.item__offsets"] == [0, 3, 3, 4]
    assert lists(only_batch(catalog, NAMED)) == expected
    assert lists(only_batch(Catalog.load(catalog.save(tmp_path / "again.catalog")), NAMED)) == expected
    with expected_warnings():
        state = Loader(catalog, shuffle=True).state_dict()
    assert Loader(catalog, columns=NAMED, shuffle=True).state_dict() == state


def test_a_file_that_changed_since_a_catalog_of_version_1_is_refused(tmp_path):
    shutil.copytree(STORED, tmp_path / "copy")
    catalog = Catalog.load(tmp_path / "copy" / "version-1.catalog")
    pq.write_table(TABLE[::-1][:3], tmp_path / "copy" / "data" / "part-0.parquet")
    with pytest.raises(FileError, match=r"part-0\.parquet"):
        Loader(catalog, columns=NAMED)
