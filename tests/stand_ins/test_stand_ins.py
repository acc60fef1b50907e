"""The stand-ins are held to the real stubs, and are as strict as they claim."""

import ast
import inspect
import io
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from gpu_loader.windows.gpu.streams import CudaStream
from tests.stand_ins import cuda, cudf_columns, cupy, rmm
from tests.stand_ins import pylibcudf as plc

STUBS = Path(__file__).parents[2] / os.environ.get("MYPYPATH", ".venvs/stubs") / "pylibcudf"
DECLARED_IN = {
    "column.pyi": [plc.Column],
    "hashing.pyi": [plc.xxhash_64],
    "io/parquet.pyi": [
        plc.read_parquet,
        plc.ChunkedParquetReader,
        plc.ParquetReaderOptions,
        plc.ParquetReaderOptionsBuilder,
    ],
    "io/types.pyi": [plc.SourceInfo, plc.TableWithMetadata],
    "table.pyi": [plc.Table],
    "types.pyi": [plc.DataType],
    "unary.pyi": [plc.is_valid],
    "../rmm/pylibrmm/memory_resource/_memory_resource.pyi": rmm.MEMBERS,
}


def declared(stub, name):
    if not STUBS.is_dir():
        pytest.skip("run `make .venvs/stubs/.ready` first")
    return by_name(ast.parse((STUBS / stub).read_text()))[name]


def by_name(node):
    return {child.name: child for child in node.body if hasattr(child, "name")}


def assert_same_parameters(function, node):
    parameters = inspect.signature(inspect.unwrap(function)).parameters.values()
    names = [argument.arg for argument in node.args.args]
    # Later releases add optional parameters.
    for at, parameter in enumerate(parameters):
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            assert parameter.name in (names if parameter.kind is parameter.KEYWORD_ONLY else [names[at]])
    assert sum(p.default is p.empty for p in parameters) == len(names) - len(node.args.defaults)


@pytest.mark.parametrize(("stub", "member"), [(s, m) for s, members in DECLARED_IN.items() for m in members])
def test_signatures_are_those_of_the_real_stubs(stub, member):
    node = declared(stub, member.__name__)
    if inspect.isfunction(member):
        assert_same_parameters(member, node)
        return
    for name, held in vars(member).items():
        # Only the stand-in itself makes columns.
        if not name.startswith("_") or (name == "__init__" and member is not plc.Column):
            real = by_name(node)[name]
            assert isinstance(held, property) == ("property" in map(ast.unparse, real.decorator_list))
            assert_same_parameters(getattr(held, "fget", held), real)


def test_type_ids_are_real_ones():
    names = {statement.targets[0].id for statement in declared("types.pyi", "TypeId").body}
    assert set(plc.TypeId.__members__) <= names


@pytest.fixture
def in_worker(gpu):
    def task(function):
        stream = CudaStream(torch.device("cpu"))
        with stream.working():
            return function(stream)

    with ThreadPoolExecutor(1) as worker:
        yield lambda function: worker.submit(task, function).result()
    gpu.hazards.clear()


class Source(io.BytesIO):
    def __init__(self, **options):
        pq.write_table(pa.table({"x": [1, 2, 3]}), sink := io.BytesIO(), store_schema=False, **options)
        self.content = np.frombuffer(bytearray(sink.getvalue()), np.uint8)

    def getbuffer(self):
        return self.content.data


def options(source):
    builder = plc.ParquetReaderOptions.builder(plc.SourceInfo([source]))
    return builder.use_pandas_metadata(False).use_arrow_schema(False).build()


def test_the_readers_traps(in_worker, gpu):
    sound, indexed, damaged = Source(), Source(write_page_index=True), Source(write_page_checksum=True)
    damaged.content[30] ^= 1

    def check(stream):
        for call, hazard in (
            (lambda: plc.read_parquet(options(sound)), "lacks stream="),
            (lambda: options("part-0.parquet"), "waits on the stream where torch trains"),
            (lambda: plc.read_parquet(options(Source()), stream), "buffer was dropped"),
            (lambda: plc.read_parquet(options(indexed), stream), "page index"),
            (lambda: plc.read_parquet(options(damaged), stream), "in silence"),
        ):
            with pytest.raises(cuda.Hazard, match=hazard):
                call()
        gpu.hazards.clear()
        assert plc.read_parquet(options(sound), stream).tbl.num_rows() == 3
        assert gpu.hazards == ["a free under RMM's default resource waits for the whole device"]
        gpu.hazards.clear()
        rmm.set_current_device_resource(rmm.CudaAsyncMemoryResource(release_threshold=1))
        return plc.read_parquet(options(sound), stream)

    table = in_worker(check)
    assert not gpu.hazards
    del table
    assert gpu.hazards == ["cuDF's memory is freed outside the loader's own tasks"]


@pytest.mark.parametrize(
    ("codec", "version", "limit", "hazard"),
    [
        ("zstd", "2.0", 1, "hang"),
        ("zstd", "2.0", 0, "GIL"),
        ("zstd", "1.0", 1, "GIL"),
        ("gzip", "2.0", 1, "GIL"),
    ],
)
def test_the_chunked_readers_traps(gpu, codec, version, limit, hazard):
    source = Source(compression=codec, data_page_version=version)
    with suppress(cuda.Hazard):
        plc.ChunkedParquetReader(options(source), pass_read_limit=limit)
    assert hazard in gpu.hazards.pop()


def test_cupys_traps(in_worker):
    from gpu_loader.engines.cudf.interop import cupy_on, expose

    def check(stream):
        with pytest.raises(cuda.Hazard, match="not on the loader's stream"):
            cupy.zeros(1)
        with cupy_on(stream, stream.device):
            with pytest.raises(TypeError, match="Unsupported type"):
                cupy.zeros(1) + np.zeros(1)
            assert cupy.full(1, 1e-40).astype("float32").item() == 0
            memory = cudf_columns.DeviceBuffer(np.zeros(1, np.uint8))
            dangling = expose(None, memory.ptr, 1, "uint8")
            del memory
            assert dangling.item() != 0

    in_worker(check)
