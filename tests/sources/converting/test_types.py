"""Types decide ids, so each rule has its right values here."""

import warnings
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

from gpu_loader import Catalog, ColumnError, DataError, FileError, LoaderWarning
from gpu_loader.sources.converting.options import DefaultTypes
from tests.sources.converting.helpers import put, read, save, table_of

TEXT = None
RULES = [
    (["1", "-2", "+3", ""], pa.int64(), [1, -2, 3, None]),
    (["1", "?", "NA", "n/a", "\\N"], pa.int64(), [1, None, None, None, None]),
    (["1", "2.5", "1e3", "NA", "-.5"], pa.float64(), [1, 2.5, 1000, None, -0.5]),
    (["1", str(2**63)], pa.uint64(), [1, 2**63]),
    (["true", "FALSE", "?"], pa.bool_(), [True, False, None]),
    (["2025-12-31", "2025/01/02"], pa.date32(), [date(2025, 12, 31), date(2025, 1, 2)]),
    (["2025-12-31 10:00", "2025-12-31"], pa.timestamp("us"), [datetime(2025, 12, 31, h) for h in (10, 0)]),
    (["2025-12-31T10:00:00+01:00"], pa.timestamp("us", "UTC"), [datetime(2025, 12, 31, 9, tzinfo=UTC)]),
    (["7", "007"], pa.string(), TEXT),
    (["12345678", "12e45678"], pa.string(), TEXT),
    (["1", "0x1F"], pa.string(), TEXT),
    (["DE", "NA", "?"], pa.string(), TEXT),
    (["-1", str(2**63)], pa.string(), TEXT),
    (["1", str(2**64)], pa.string(), TEXT),
]


def column(fields):
    return "id;x\n" + "".join(f"{at};{field}\n" for at, field in enumerate(fields))


@pytest.mark.parametrize(("fields", "kind", "values"), RULES, ids=[" ".join(rule[0]) for rule in RULES])
def test_a_column_is_typed_by_all_its_files(tmp_path, fields, kind, values):
    expected = pa.chunked_array([values or fields], kind)
    assert read(tmp_path / "whole.csv", column(fields))["x"] == expected
    paths = [put(tmp_path / f"{at}.csv", column([field])) for at, field in enumerate(fields)]
    assert table_of(Catalog.scan(paths))["x"] == expected


def test_a_column_is_typed_by_its_last_row_too(tmp_path):
    rows = 150_000
    text = "a,b,c,d,e,f\n" + ",1,1,1,1.5,1\n" * rows + f"5,2.5,007,{2**63},12e45678,-1\n"
    table = read(tmp_path / "t.csv", text)
    assert [list(row.values()) for row in table.take([0, rows]).to_pylist()] == [
        [None, 1.0, "1", 1, "1.5", 1],
        [5, 2.5, "007", 2**63, "12e45678", -1],
    ]
    assert table.schema.types == [pa.int64(), pa.float64(), pa.string(), pa.uint64(), pa.string(), pa.int64()]


@pytest.mark.parametrize(
    ("fields", "cause", "option", "values"),
    [
        (["1,5", "2", "-1.234,5"], "decimal comma", "decimal_comma", [1.5, 2, -1234.5]),
        (["1,234", "$5.50", "(7)"], "thousands marks", "decimal_point", [1234, 5.5, -7]),
        (["03/04/2025"], "dates", "%d/%m/%Y", [date(2025, 4, 3)]),
        (["03/04/2025"], "dates", "%m/%d/%Y", [date(2025, 3, 4)]),
        (["3 Apr 2025 10:30"], "dates", "%d %b %Y %H:%M", [datetime(2025, 4, 3, 10, 30)]),
    ],
)
def test_local_numbers_and_dates_are_never_hashed_in_silence(tmp_path, fields, cause, option, values):
    with pytest.raises(ColumnError, match=f"column 'x' .*{cause}.*'{option}'"):
        read(tmp_path / "t.csv", column(fields))
    assert read(tmp_path / "t.csv", column(fields), types={"x": option})["x"].to_pylist() == values


def test_a_word_among_numbers_warns_with_the_option(tmp_path):
    text = column(["1", "null", "3"])
    with pytest.warns(LoaderWarning, match=r"column 'x' .*'nulls': \['null'\]"):
        assert read(tmp_path / "t.csv", text)["x"].to_pylist() == ["1", "null", "3"]
    assert read(tmp_path / "t.csv", text, nulls=["null"])["x"].to_pylist() == [1, None, 3]


def test_a_few_spoilt_cells_warn_and_ids_do_not(tmp_path):
    put(tmp_path / "in/a.csv", column(["1", "#DIV/0!", "3"]))
    put(tmp_path / "in/b.csv", column(["4", "-", "about 5"]))
    with pytest.warns(LoaderWarning, match=r"'nulls': \['#DIV/0!', '-', 'about 5'\]"):
        Catalog.scan(tmp_path / "in")
    with warnings.catch_warnings(action="error"):
        assert read(tmp_path / "t.csv", column(["12345678", "a73ee510"]))["x"].type == pa.string()


@pytest.mark.parametrize("written", ["{}", "{}.0"])
def test_an_id_among_floats_is_not_rounded_in_silence(tmp_path, written):
    text = column(["1.0"] * 40_000 + [written.format(2**63 + 1)])
    with pytest.warns(LoaderWarning, match=f"column 'x' .*{2**63 + 1}.*'uint64'"):
        read(tmp_path / "t.csv", text)
    assert read(tmp_path / "t.csv", text, types={"x": "uint64"})["x"][-1].as_py() == 2**63 + 1


@pytest.mark.parametrize(
    ("field", "kind"),
    [("007", pa.int64()), ("1.5", pa.int64()), ("300", pa.int8()), (str(2**24 + 1), pa.float32())],
)
def test_a_given_type_never_changes_a_value(tmp_path, field, kind):
    with pytest.raises(DataError, match=f"column 'x' .* holds '{field}'"):
        read(tmp_path / "t.csv", column(["1", field, "2"]), types={"x": kind})


def test_default_types_apply_only_to_text_that_has_the_column(tmp_path):
    defaults = DefaultTypes({"x": pa.string(), "absent": pa.int8(), "id": pa.list_(pa.int32())})
    text = Catalog.scan(put(tmp_path / "t.csv", column(["7"])), csv=defaults)
    assert table_of(text) == pa.table({"id": pa.array([0], pa.int32()), "x": ["7"]})
    typed = Catalog.scan(save(pa.table({"x": [7]}), tmp_path / "t.orc"), csv=defaults)
    assert table_of(typed).to_pydict() == {"x": [7]}
    assert (text.from_text, typed.from_text) == (True, False)
    with pytest.raises(DataError, match=r"features\.types"):
        Catalog.scan(put(tmp_path / "u.csv", column(["007"])), csv=DefaultTypes({"x": pa.int64()}))


def test_json_lines_over_all_the_files(tmp_path):
    put(tmp_path / "a.jsonl", '\ufeff{"n": 1, "zip": "10", "u": {"tags": []}}\r\n\r\n')
    put(
        tmp_path / "b.jsonl.gz", f'{{"u": {{"tags": [1, null]}}, "n": 2.5, "id": {2**63}, "it\'s \\"": true}}'
    )
    assert table_of(Catalog.scan(tmp_path)).to_pydict() == {
        "n": [1.0, 2.5],
        "zip": ["10", None],
        "u": [{"tags": []}, {"tags": [1, None]}],
        "id": [None, 2**63],
        "it's \"": [None, True],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1}\n{"a": \n{"a": 3}\n', "record 2,"),
        ('{"a": {"0": 1, "1": 2}}', "orient='records'"),
        ('{"a": 1}\n{"a": 2', "record 2, is not valid"),
        ('{"a": 1}\n5\n', "not a table"),
        ("{}\n", "with keys"),
        ("\n", "no keys"),
    ],
)
def test_bad_json_lines(tmp_path, text, message):
    with pytest.raises(FileError, match=rf"t\.jsonl.*{message}"):
        read(tmp_path / "t.jsonl", text)
