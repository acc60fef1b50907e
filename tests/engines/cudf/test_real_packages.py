"""The real pylibcudf and CuPy, as far as they run without a GPU."""

import inspect
import subprocess
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from gpu_loader import Catalog, Loader, LoaderWarning
from gpu_loader.columns.resolve import resolve_layout
from gpu_loader.engines.cudf.support import cudf_can_decode, stored_suitably
from gpu_loader.pipeline import engine_choice as builders
from gpu_loader.windows.gpu import streams
from tests import stand_ins
from tests.windows.helpers import column, write

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[3]
STREAM = SimpleNamespace(__cuda_stream__=lambda: (0, 0))


@pytest.fixture(scope="module")
def real():
    modules = {
        name: import_module(f"gpu_loader.engines.cudf.{name}") for name in ("columns", "interop", "reader")
    }
    return SimpleNamespace(plc=import_module("pylibcudf"), cupy=import_module("cupy"), **modules)


@pytest.fixture
def driver_error(real):
    """Arguments are checked first, with a TypeError, so this shows that they were accepted."""
    if real.cupy.cuda.is_available():
        pytest.skip("there is a driver, so `make test-gpu` shows more")
    return lambda: pytest.raises(RuntimeError, match=r"(?i)driver")


def test_cudf_gives_the_types_that_the_engine_and_the_stand_in_expect(real, specimen, real_data):
    checked = 0
    for path in [*specimen.iterdir(), *real_data.glob("*/*.parquet"), *real_data.glob("*/*/*.parquet")]:
        catalog, metadata = Catalog.scan(path), pq.read_metadata(path)
        content = path.read_bytes()  # Opening a path needs a driver.
        found = real.plc.io.parquet_metadata.read_parquet_metadata(real.plc.io.SourceInfo([content]))
        root = found.schema().root()
        for name, leaf in catalog.leaves.items():
            place = None if leaf.unsupported or leaf.problem else catalog.locate(0, name)
            if not place:
                continue
            options = {"row_index": False, "pad_last": False, "has_transform": False}
            (feature,) = resolve_layout(catalog.leaves, [name], (), **options).columns
            if cudf_can_decode(feature) and stored_suitably(feature, place, catalog.fetcher().footer(0), 0):
                node = root
                for part in place.path:
                    node = next(child for child in node.children() if child.name() == part)
                if leaf.nesting != "scalar":
                    assert node.cudf_type().id().name == "LIST"
                while node.num_children():
                    node = node.children()[-1]
                kind, stored = node.cudf_type(), metadata.schema.column(place.column)
                imitated = stand_ins.cudf_columns.leaf_type(leaf.value_type, stored)
                assert (kind.id().name, kind.scale()) == (imitated.id().name, imitated.scale()), (path, name)
                assert kind.id() in real.columns._NUMBERS or kind.id().name == "STRING"
                checked += 1
    assert checked > 300


def test_a_remote_buffer_needs_only_its_footer(real, specimen):
    path = specimen / "part-1.parquet"  # It has a page index.
    content = path.read_bytes()
    footer = pq.read_metadata(path).serialized_size + 8
    sparse = real.reader.File(pa.py_buffer(bytes(len(content) - footer) + content[-footer:]), [0])
    assert real.reader.footers([sparse])[0].row_group_num_rows == [60, 60, 30]
    whole = real.plc.io.SourceInfo([real.reader._InMemory(pa.py_buffer(content))])
    assert real.plc.io.parquet_metadata.read_parquet_metadata(whole).num_rows() == 150


@pytest.mark.parametrize("remote", [False, True])
def test_a_read_gets_as_far_as_the_driver(real, specimen, driver_error, remote):
    path = specimen / "part-0.parquet"
    files = [real.reader.File(pa.py_buffer(path.read_bytes()) if remote else str(path), [2, 0])]
    paths = [("id",), ("user", "age")]
    assert real.reader.reader_options(files, paths).is_enabled_case_sensitive_names()
    with driver_error():
        real.reader.Reader(files, paths, 2**26, STREAM)


def test_the_calls_on_columns_get_as_far_as_the_driver(real, driver_error):
    plc, memory = real.plc, SimpleNamespace(ptr=4096, size=64)

    def made(kind, size, nulls=0, children=()):
        return plc.Column(
            plc.DataType(kind), size, memory, memory if nulls else None, nulls, 0, list(children)
        )

    numbers = made(plc.TypeId.INT32, 3, nulls=1)
    text = made(plc.TypeId.STRING, 2, children=[made(plc.TypeId.INT32, 3)])
    for call, held in (
        (real.columns._validity, numbers),
        (real.columns._values, text),
        (real.columns._values, numbers),
    ):
        with driver_error():
            call(held, STREAM)
    user = plc.Column(
        plc.DataType(plc.TypeId.STRUCT), 3, None, None, 0, 0, [made(plc.TypeId.INT8, 3), numbers]
    )
    table = plc.io.TableWithMetadata(plc.Table([user]), [("user", [("id", []), ("age", [])])])
    assert real.columns.find_leaves(table, [("user", "age")])[0].null_count() == 1


def test_cupy_takes_the_loaders_stream_and_torchs_memory(real, driver_error):
    assert real.cupy.cuda.Stream.from_external(STREAM).ptr == 0
    pointer = real.interop._allocate(torch.device("cpu", 0), 100)
    assert isinstance(pointer, real.cupy.cuda.MemoryPointer)
    assert (pointer.mem.size, pointer.ptr) == (100, pointer.mem._owner.data_ptr())
    with driver_error(), real.interop.cupy_on(STREAM, torch.device("cuda", 0)):
        pass


def test_the_stand_in_has_nothing_that_cupy_lacks(real):
    assert [name for name in stand_ins.cupy.FUNCTIONS if not hasattr(real.cupy, name)] == []
    members = set(vars(stand_ins.cupy.ndarray)) - {"__module__", "__weakref__", "__dict__"}
    assert [name for name in members if not hasattr(real.cupy.ndarray, name)] == []
    assert "side" in inspect.signature(real.cupy.searchsorted).parameters


def test_auto_falls_back_when_the_real_packages_find_no_driver(tmp_path, driver_error, monkeypatch):
    monkeypatch.setattr(stand_ins.cuda, "gpu", stand_ins.cuda.Gpu())
    monkeypatch.setattr(builders, "_is_gpu", lambda device: True)
    monkeypatch.setattr(streams, "cuda", stand_ins.cuda)
    monkeypatch.setattr(torch, "empty", stand_ins.cuda.empty)
    monkeypatch.setattr(torch.Tensor, "record_stream", stand_ins.cuda.record_stream)
    with pytest.warns(LoaderWarning, match="(?i)cuDF failed on .*driver.*so arrow decodes instead"):
        assert column(Loader(write(tmp_path, {"x": [1, 2, 3]}), device="cpu"), "x") == [1, 2, 3]


def test_mypy_refuses_a_wrong_call(tmp_path):
    source = (ROOT / "gpu_loader/engines/cudf/reader.py").read_text()
    wrong = tmp_path / "reader.py"
    wrong.write_text(
        source.replace("set_row_groups([file.groups for file in files])", "set_row_groups(files[0].groups)")
    )
    shadow = [
        "--shadow-file",
        "gpu_loader/engines/cudf/reader.py",
        wrong,
        "gpu_loader/engines/cudf/reader.py",
    ]
    command = [ROOT / ".venv/bin/mypy", "--cache-dir", tmp_path, *shadow]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert 'Argument 1 to "set_row_groups" of "ParquetReaderOptions" has incompatible type' in done.stdout
    assert done.returncode == 1
