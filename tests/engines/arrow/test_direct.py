"""The direct page decoder must give what pyarrow gives, and must never trust a page."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_loader import Column, DataError, FileError, Loader, LoaderError, Stack
from gpu_loader.engines.arrow import engine
from gpu_loader.engines.arrow.chunks import RowGroup

pytestmark = pytest.mark.filterwarnings("ignore::gpu_loader.errors.LoaderWarning")


def read(path, direct, *place, **options):
    """Every batch, and for each chunk that the direct decoder saw, whether it took it."""
    taken, decode = [], RowGroup.decode

    def noted(self, feature, location):
        coded = decode(self, feature, location)
        taken.append(coded is not None)
        return coded

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "DIRECT_ROWS", 1 if direct else 2**62)
        patch.setattr(RowGroup, "decode", noted)
        return list(Loader(path, *place, **{"batch_size": 777, "device": "cpu", **options})), taken


def assert_same(path, *place, **options):
    (ours, taken), (theirs, _) = (read(path, direct, *place, **options) for direct in (True, False))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)
    return taken


def sample(rows, seed, null_share, kinds=50):
    random = np.random.default_rng(seed)

    def nulls(count):
        # In stretches too, so that levels come both packed and as runs.
        return (random.random(count) < null_share) | ((np.arange(count) // 90 % 7 == 3) & (null_share > 0))

    def ids(count):
        return np.repeat(random.integers(0, kinds, count), random.choice([1, 1, 1, 12], count))[:count]

    def lists(make):
        missing = nulls(rows)
        offsets = np.cumsum([0, *(random.choice([0, 1, 3, 9, 40], rows) * ~missing)])
        return pa.ListArray.from_arrays(offsets.astype("int32"), make(offsets[-1]), mask=pa.array(missing))

    def numbers(dtype):
        return lambda count: pa.array((ids(count) - 7).astype(dtype), mask=nulls(count))

    def words(count):
        return pa.array(
            ["é" * (i % 41) + str(i) for i in ids(count).tolist()], pa.string(), mask=nulls(count)
        )

    dtypes = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64")
    columns = {dtype: numbers(dtype)(rows) for dtype in dtypes}
    columns |= {"text": words(rows), "ints": lists(numbers("int32")), "texts": lists(words)}
    columns["struct"] = pa.StructArray.from_arrays(
        [numbers("int64")(rows)], ["leaf"], mask=pa.array(nulls(rows))
    )
    columns["fixed"] = pa.FixedSizeListArray.from_arrays(numbers("float32")(3 * rows), 3)
    return pa.table(columns)


@settings(max_examples=30)
@given(
    rows=st.integers(3, 3000),
    null_share=st.sampled_from([0, 0.02, 0.5, 1]),
    kinds=st.sampled_from([1, 2, 3, 20, 300, 10**6]),
    writing=st.fixed_dictionaries(
        {
            "compression": st.sampled_from(["none", "snappy", "zstd", "gzip"]),
            "data_page_version": st.sampled_from(["1.0", "2.0"]),
            "use_dictionary": st.sampled_from([True, True, False]),
            "dictionary_pagesize_limit": st.sampled_from([200, 2**20]),
            "data_page_size": st.sampled_from([100, 2**20]),
            "write_batch_size": st.sampled_from([50, 1024]),
            "write_page_checksum": st.booleans(),
        }
    ),
    place=st.sampled_from([(0, 1), (1, 3)]),
    shuffle=st.booleans(),
)
def test_pyarrows_pages_decode_as_pyarrow_reads_them(
    tmp_path_factory, rows, null_share, kinds, writing, place, shuffle
):
    path = tmp_path_factory.mktemp("pages") / "part.parquet"
    pq.write_table(sample(rows, rows, null_share, kinds), path, **writing)
    assert assert_same(path, *place, shuffle=shuffle) == [True] * 15


@pytest.mark.parametrize("bits", range(19))
def test_codes_of_every_width(tmp_path, bits):
    codes = np.random.default_rng(bits).permutation(2**bits + 301) % 2**bits
    pq.write_table(
        pa.table({"id": codes.astype("int32")}), tmp_path / "a.parquet", dictionary_pagesize_limit=2**24
    )
    batches, taken = read(tmp_path, True, batch_size=2**20)
    assert (batches[0]["id"].tolist(), taken) == (codes.tolist(), [True])


@pytest.mark.parametrize("list_null", [False, True])
@pytest.mark.parametrize("element_null", [False, True])
def test_lists_whichever_levels_may_be_null(tmp_path, list_null, element_null):
    kind = pa.list_(pa.field("element", pa.int64(), element_null))
    rows = [[1, None if element_null else 2], [], None if list_null else [3], [4]] * 9
    pq.write_table(pa.table([rows], pa.schema([pa.field("a", kind, list_null)])), tmp_path / "a.parquet")
    assert assert_same(tmp_path, columns=[Column("a", mask=True, fill=-1)]) == [True]


def test_specs_and_filters_give_the_same_from_codes(tmp_path):
    pq.write_table(sample(40_000, 1, 0.2, 3000), tmp_path / "a.parquet")
    columns = {
        "wide": Stack([Column("text", buckets=n, reserve=1, fill="?") for n in range(5, 16)]),
        "narrow": Stack([Column("int8", mask=True), "float64"], dtype=torch.bfloat16, fill=0.5),
        "cut": Column("texts", length=4, keep="last", buckets=99),
        "ints": Column("ints", buckets=10, fill=11),
        "fixed": "fixed",
        "key": Column("text", mask=True),
    }
    assert all(assert_same(tmp_path, 1, 2, columns=columns, shuffle=True, filters=pc.field("int32") > 900))


def test_a_value_that_cannot_be_cast_counts_only_if_its_row_is_read(tmp_path):
    pq.write_table(pa.table({"a": [1, 2, 3, 999]}), tmp_path / "a.parquet")
    columns = [Column("a", dtype=torch.int8)]
    assert read(tmp_path, True, 0, 2, columns=columns)[0][0]["a"].tolist() == [1, 2]
    with pytest.raises(DataError, match=r"a\.parquet, row group 0: .*999"):
        read(tmp_path, True, 1, 2, columns=columns)


@pytest.mark.parametrize("writer", ["polars", "duckdb", "fastparquet"])
def test_other_writers_pages(tmp_path, writer):
    table, path = sample(20_000, 2, 0.1).drop_columns(["fixed"]), str(tmp_path / "a.parquet")
    if writer == "polars":
        pl.from_arrow(table).write_parquet(path)
    elif writer == "duckdb":
        duckdb.from_arrow(table).write_parquet(path)
    else:
        pd.DataFrame(table.select(["int32", "float64", "text"]).to_pydict()).to_parquet(path, engine=writer)
    assert any(assert_same(path, shuffle=True))


def test_real_files(real_data):
    taken = []
    for path in sorted(real_data.rglob("*.parquet")):
        try:
            read(path, False)
        except LoaderError:
            continue
        taken += assert_same(path)
    assert sum(taken) > 0.8 * len(taken) > 0


@pytest.mark.parametrize("compression", ["none", "snappy"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_damaged_pages_give_whole_batches_or_an_error(tmp_path, compression, version):
    path, random = tmp_path / "a.parquet", np.random.default_rng(0)
    table = sample(60, 3, 0.2, 9).select(["int32", "text", "ints"])
    pq.write_table(table, path, compression=compression, data_page_version=version, write_statistics=False)
    sound = path.read_bytes()
    pages_end = len(sound) - 8 - pq.read_metadata(path).serialized_size
    errors = []
    for _ in range(150):
        damaged = bytearray(sound)
        for at in random.integers(4, pages_end, 2):
            damaged[at] = random.choice([0, 0xFF, damaged[at] ^ 1 << random.integers(8)])
        path.write_bytes(damaged)
        try:
            ((batch,), _) = read(path, True, shuffle=True, threads=1)
        except FileError as error:
            errors.append(str(error))
        else:
            assert len(batch["int32"]) == len(batch["ints__offsets"]) - 1 == 60
            assert batch["ints__offsets"].diff().min() >= 0
            assert batch["ints__offsets"][-1] == len(batch["ints__values"])
    assert len(errors) > 20
    assert all("a.parquet, row group 0" in error for error in errors)


def test_a_wrong_checksum_names_the_file(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"a": np.arange(999)}), path, compression="none", write_page_checksum=True)
    damaged = bytearray(path.read_bytes())
    damaged[500] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(FileError, match=r"a\.parquet.*CRC"):
        read(path, True)
