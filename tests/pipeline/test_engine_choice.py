"""Choosing the engine, the first-use comparison, and the fall back to arrow."""

import pickle
import sys

import pyarrow.compute as pc
import pytest

from gpu_loader import Column, DeviceError, Loader, LoaderWarning
from tests.stand_ins import stand_in_gpu
from tests.windows.helpers import column, write

ROWS = list(range(600))


@pytest.fixture
def files(tmp_path):
    return write(tmp_path, {"id": ROWS}, row_group_size=50)


def loader(files, **arguments):
    return Loader(files, device="cpu", shuffle_buffer=100, batch_size=50, **arguments)


def shifted(table):
    return table.set_column(0, "0", pc.add(table["0"], 1))


def crashing(table):
    raise RuntimeError("CUDF failure at: reader_impl.cpp")


def crashing_late(table):
    return crashing(table) if table["0"][0].as_py() >= 300 else table


def test_on_the_cpu_cudf_says_all_that_is_missing(files, monkeypatch):
    monkeypatch.setitem(sys.modules, "pylibcudf", None)
    with pytest.raises(
        DeviceError, match=r"the device is the CPU, and pylibcudf .*not installed.*\[cuda1\d\]"
    ):
        loader(files, engine="cudf")
    assert "engine=arrow (the device is the CPU)" in repr(loader(files))


def test_without_the_packages_auto_is_arrow_and_says_why(files):
    with stand_in_gpu(with_cudf=False) as gpu:
        data = loader(files)
        assert column(data, "id") == ROWS
        assert gpu.pinned_uploads
        assert "engine=arrow (pylibcudf and cupy are not installed" in repr(data)


def test_auto_compares_once_and_then_uses_cudf(files, gpu):
    data = loader(files)
    assert (data.stats.engine, data.stats.engine_reason, gpu.streams) == (
        "cudf",
        "installed, not yet tried",
        [],
    )
    assert column(data, "id") == ROWS
    assert "engine=cudf (installed, matched arrow on a sample)" in repr(data)
    first_pass = len(gpu.reads)
    assert column(data, "id") == ROWS
    assert len(gpu.reads) == 2 * first_pass - 1
    assert len(gpu.streams) == 1
    copy = pickle.loads(pickle.dumps(data))  # noqa: S301
    assert copy.stats.engine_reason == "installed, not yet tried"


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (shifted, "cuDF and arrow disagree on 'id'"),
        (crashing, "cuDF failed on .*part-0.parquet, row group 0 .*reader_impl.cpp"),
        (crashing_late, "cuDF failed on .*part-0.parquet, row group 6"),
        (lambda table: table.slice(1), "found 99 rows where the footers list 100"),
        (lambda table: table.take([*range(len(table)), 0]), "found 101 rows"),
        (lambda table: table.take([None, *range(1, len(table))]), "found 99 values of 'id'"),
    ],
)
def test_a_fault_of_cudf_warns_once_under_auto_and_raises_under_cudf(files, gpu, fault, reason):
    gpu.on_read = fault
    data = loader(files)
    with pytest.warns(LoaderWarning, match=f"{reason}.*so arrow decodes instead") as caught:
        assert column(data, "id") == ROWS
    assert len(caught) == 1
    assert data.stats.engine == "arrow"
    gpu.reads.clear()
    assert column(data, "id") == ROWS
    assert not gpu.reads
    with pytest.raises(DeviceError, match=f"{reason}.*pass engine='arrow'"):
        list(loader(files, engine="cudf"))


def test_a_sliced_column_is_never_read_from_its_parents_start(files, gpu):
    gpu.slices_columns = True
    with pytest.raises(DeviceError, match="a slice of a column"):
        list(loader(files, engine="cudf"))


def test_packages_that_cannot_be_loaded(files, gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "pylibcudf.types", None)
    with pytest.warns(LoaderWarning, match="pylibcudf or CuPy cannot be loaded"):
        assert column(loader(files), "id") == ROWS
    with pytest.raises(DeviceError, match="pylibcudf or CuPy cannot be loaded"):
        list(loader(files, engine="cudf"))


def test_with_no_column_for_cudf(files, gpu):
    for engine, used in (("auto", "arrow"), ("cudf", "cudf")):
        data = loader(files, engine=engine, columns=Column("id", raw=True))
        assert [row for batch in data for row in batch["id"].to_pylist()] == ROWS
        assert data.stats.engine == used
    assert not gpu.reads
