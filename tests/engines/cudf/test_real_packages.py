"""The real pylibcudf and CuPy, as far as they run without a GPU."""

import inspect
import subprocess
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from gpu_loader import Catalog, Loader, LoaderWarning
from gpu_loader.columns.resolve import resolve_layout
from gpu_loader.engines.cudf.packing import PackedWindow
from gpu_loader.engines.cudf.support import cudf_can_decode
from gpu_loader.engines.cudf.survey import Surveys
from gpu_loader.engines.protocol import PassContext
from gpu_loader.engines.reads import ReadPlanner
from gpu_loader.pipeline import engine_choice as builders
from gpu_loader.plan.windows import Piece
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


def files_for_cudf(path):
    """What the engine would hand to cuDF for the first row groups."""
    catalog = Catalog.scan(path)
    names = [name for name, leaf in catalog.leaves.items() if not leaf.unsupported and not leaf.problem]
    layout = resolve_layout(catalog.leaves, names) if names and catalog.num_rows else None
    if columns := list(filter(cudf_can_decode, layout.columns if layout else ())):
        planner = ReadPlanner(PassContext(catalog, layout, 2**30, None, catalog.fetcher()), columns)
        reads = planner.plan(
            [Piece(at, 0, rows) for at, rows in enumerate(catalog.groups.rows[:20].tolist())]
        )
        packed = PackedWindow(catalog, [each.leaf for each in columns], reads, 2**30, np.empty, Surveys())
        for group in range(len(packed.rows)):
            packed.fill(group)
        yield from map(packed.as_file, packed.calls())


def test_cudf_reads_our_footers_as_the_stand_in_does(real, specimen, real_data):
    checked, plc = 0, real.plc
    for path in [specimen, *real_data.glob("*/*.parquet"), *real_data.glob("*/*/*.parquet")]:
        for content in files_for_cudf(path):
            expected = pq.read_metadata(pa.BufferReader(content))
            found = plc.io.parquet_metadata.read_parquet_metadata(
                plc.io.SourceInfo([real.reader._InMemory(content)])
            )
            groups = [expected.row_group(at) for at in range(expected.num_row_groups)]
            assert [group["num_rows"] for group in found.rowgroup_metadata()] == [g.num_rows for g in groups]
            for at, (node, stored) in enumerate(
                zip(found.schema().root().children(), expected.schema, strict=True)
            ):
                assert found.columnchunk_metadata()[stored.path] == [
                    g.column(at).total_uncompressed_size for g in groups
                ]
                while node.cudf_type().id().name == "STRUCT":
                    (node,) = node.children()
                assert (node.cudf_type().id().name == "LIST") == stored.max_repetition_level
                while node.num_children():
                    (node,) = node.children()
                kind = node.cudf_type()
                assert (kind.id().name, kind.scale()) == (stand_ins.cudf_columns.leaf_type(stored).name, 0)
                assert kind.id() in real.columns._NUMBERS or kind.id().name == "STRING"
                checked += 1
    assert checked > 300


def test_a_read_gets_as_far_as_the_driver(real, specimen, driver_error):
    content = next(files_for_cudf(specimen))
    real.reader.reader_options(content)
    with driver_error():
        real.reader.read_columns(content, 0, STREAM)


def test_the_choice_of_memory_gets_as_far_as_the_driver(real, driver_error):
    resources = import_module("rmm.mr")
    assert type(resources.get_per_device_resource(0)) is resources.CudaMemoryResource
    with driver_error():
        real.reader.free_without_waiting()
    with pytest.raises(RuntimeError, match=r"(?i)driver"):
        resources.CudaAsyncMemoryResource(release_threshold=real.reader._POOLED_BYTES)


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
    with driver_error():
        real.columns.flatten(made(plc.TypeId.STRUCT, 3, children=[numbers]), STREAM)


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


def test_mypy_accepts_the_engine_and_refuses_a_wrong_call(tmp_path):
    """Against the stubs in MYPYPATH, which `make test-cudf-packages` sets to those of this release."""
    reader, wrong = "gpu_loader/engines/cudf/reader.py", tmp_path / "reader.py"
    wrong.write_text((ROOT / reader).read_text().replace("(content), stream=stream)", "(content), stream=0)"))
    command = [ROOT / ".venv/bin/mypy", "--cache-dir", tmp_path, "gpu_loader/engines/cudf"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    done = subprocess.run(
        [*command, "--shadow-file", reader, wrong], cwd=ROOT, capture_output=True, text=True
    )
    assert 'Argument "stream" to "read_parquet" has incompatible type' in done.stdout
