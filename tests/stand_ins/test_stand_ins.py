"""The stand-ins are held to the real stubs, and are as strict as they claim."""

import ast
import inspect
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from gpu_loader.windows.gpu.streams import CudaStream
from tests.stand_ins import cuda, cudf_columns, cupy
from tests.stand_ins import pylibcudf as plc
from tests.windows.helpers import write

STUBS = Path(__file__).parents[2] / ".venvs" / "stubs" / "pylibcudf"
DECLARED_IN = {
    "column.pyi": [plc.Column],
    "hashing.pyi": [plc.xxhash_64],
    "io/parquet.pyi": [plc.ChunkedParquetReader, plc.ParquetReaderOptions, plc.ParquetReaderOptionsBuilder],
    "io/parquet_metadata.pyi": [plc.FileMetaData],
    "io/types.pyi": [plc.SourceInfo, plc.TableWithMetadata],
    "table.pyi": [plc.Table],
    "types.pyi": [plc.DataType],
    "unary.pyi": [plc.is_valid],
}


def declared(stub, name):
    if not STUBS.is_dir():
        pytest.skip("run `make .venvs/stubs/.ready` first")
    return by_name(ast.parse((STUBS / stub).read_text()))[name]


def by_name(node):
    return {child.name: child for child in node.body if hasattr(child, "name")}


def assert_same_parameters(function, node):
    parameters = inspect.signature(inspect.unwrap(function)).parameters.values()
    assert [parameter.name for parameter in parameters] == [argument.arg for argument in node.args.args]
    assert sum(p.default is not p.empty for p in parameters) == len(node.args.defaults)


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


def rows_read(stream, sources, groups, **options):
    builder = plc.ParquetReaderOptions.builder(plc.SourceInfo(sources)).use_pandas_metadata(False)
    builder.build().set_column_names(["x"])
    builder.build().set_row_groups(groups)
    return (
        plc.ChunkedParquetReader(builder.build(), stream, chunk_read_limit=1, **options)
        .read_chunk()
        .tbl.num_rows()
    )


def test_the_readers_traps(tmp_path, in_worker):
    write(tmp_path, {"x": [[1], [2], [3]]}, row_group_size=1)
    first, other = str(tmp_path / "part-0.parquet"), str(tmp_path / "other.parquet")
    pq.write_table(pa.table({"x": [[1]]}), other, use_compliant_nested_type=False)
    assert in_worker(lambda stream: rows_read(stream, [first], [[1]])) == 1
    assert in_worker(lambda stream: rows_read(stream, [first], [])) == 3
    with pytest.raises(RuntimeError, match="same schema"):
        in_worker(lambda stream: rows_read(stream, [first, other], [[0], [0]]))
    with pytest.raises(cuda.Hazard, match="lacks stream="):
        in_worker(lambda stream: rows_read(None, [first], [[0]]))

    class Fleeting(plc._io.BytesIO):
        def getbuffer(self):
            return memoryview(pa.py_buffer(Path(first).read_bytes()))

    with pytest.raises(cuda.Hazard, match="page index"):
        in_worker(lambda stream: rows_read(stream, [Fleeting()], [[0]]))
    with pytest.raises(cuda.Hazard, match="buffer was dropped"):
        in_worker(lambda stream: rows_read(stream, [Fleeting()], [[0]], parquet_metadatas=[None]))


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
