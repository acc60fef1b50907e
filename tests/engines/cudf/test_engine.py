"""How the cudf engine reads, and what it holds meanwhile, on the stand-in."""

import gc

import numpy as np
import pyarrow as pa
import pytest
import torch

from gpu_loader import DeviceError, Loader
from gpu_loader.cli.doctor.specimen import COLUMNS
from tests.stand_ins import cuda, stand_in_gpu
from tests.windows.helpers import assert_same_batches, column, epoch, on_cpu, write

CUDF = {"engine": "cudf", "device": "cpu"}


def test_a_window_takes_one_read_for_each_physical_schema(tmp_path, gpu):
    narrow, wide = {"x": pa.array(range(30), pa.int32())}, {"x": range(30)}
    write(tmp_path, narrow, wide, narrow, wide, row_group_size=5)
    loader = Loader(tmp_path, shuffle=True, **CUDF)
    loader.peek()
    gpu.reads.clear()
    assert sorted(column(loader, "x")) == sorted([*range(30)] * 4)
    assert [[sorted(groups) for groups in read] for read in gpu.reads] == [[[*range(6)]] * 2] * 2


def test_many_files_and_spans_in_one_window(tmp_path, monkeypatch):
    write(tmp_path, *({"x": [2 * n, 2 * n + 1], "l": [[n], []]} for n in range(90)))
    expected, _ = on_cpu(tmp_path, shuffle=True)
    with stand_in_gpu() as gpu:
        monkeypatch.setattr("gpu_loader.engines.cudf.engine._RUN_ROWS", 150)
        assert_same_batches(epoch(tmp_path, shuffle=True, **CUDF)[0], expected)
        assert [len(read) for read in gpu.reads[1:]] == [64, 11, 15]


def test_only_unsuitable_columns_are_left_to_arrow(specimen, gpu):
    seen = set()
    gpu.on_chunk = lambda table: seen.update(table.column_names) or table
    list(Loader(specimen, columns=COLUMNS, **CUDF))
    stored = {name.partition(".")[0] for name in Loader(specimen).catalog.leaves}
    assert stored - seen == {"float16", "wide_decimal", "uuid", "duration"}


def test_a_huge_row_group_is_decoded_once_in_bounded_memory(tmp_path, gpu):
    write(tmp_path, {"x": np.arange(10_000)})
    loader = Loader(tmp_path, shuffle_buffer=200, **CUDF)
    loader.peek()
    gpu.reads.clear()
    held = []
    gpu.on_chunk = lambda table: held.append(gpu.cudf_bytes) or table
    assert column(loader, "x") == list(range(10_000))
    assert len(gpu.reads) == 1
    assert max(held) <= 3 * 200 * 8


def test_bytes_are_counted_as_arrow_counts_them(specimen, gpu):
    loaders = [Loader(specimen, columns=["id", "float16"], engine=e, device="cpu") for e in ("arrow", "cudf")]
    assert [len(list(loader)) for loader in loaders] == [1, 1]
    assert loaders[0].stats.bytes == loaders[1].stats.bytes > 0


@pytest.mark.parametrize("engine", ["arrow", "cudf"])
def test_the_training_loop_waits_for_each_window_and_claims_its_memory(tmp_path, gpu, engine):
    write(tmp_path, {"x": range(400), "l": [[1]] * 400}, row_group_size=100)
    loader = Loader(tmp_path, batch_size=50, shuffle_buffer=100, engine=engine, device="cpu")
    loader.peek()
    consumer = cuda.Stream("cpu")
    gpu.recorded.clear()
    with cuda.device("cpu"), cuda.stream(consumer):
        for step, batch in enumerate(loader):
            assert consumer.awaited == [gpu.streams[0]] * (step // 2 + 1)
            for name in ("x", "l__values"):
                assert gpu.recorded[batch[name].untyped_storage().data_ptr()] is consumer


def test_arrow_uploads_only_from_pinned_memory(specimen, gpu):
    list(Loader(specimen, columns=COLUMNS, shuffle=True, engine="arrow", device="cpu"))
    assert gpu.pinned_uploads
    assert not gpu.pageable_uploads


@pytest.mark.parametrize("engine", ["arrow", "cudf"])
@pytest.mark.parametrize("buffer", [40, 200])
def test_leaving_early_frees_everything_without_a_collection(specimen, gpu, engine, buffer):
    gc.disable()
    try:
        loader = Loader(
            specimen, columns=["id"], batch_size=10, shuffle_buffer=buffer, engine=engine, device="cpu"
        )
        assert next(iter(loader))["id"].tolist() == list(range(10))
        assert (gpu.cudf_bytes, gpu.pinned, gpu.freed_on_gpu_0) == (0, {}, False)
    finally:
        gc.enable()


def test_cudf_tries_again_once_torch_has_given_up_its_cache(tmp_path, gpu):
    def needs_room(table):
        if not gpu.cache_releases:
            raise MemoryError("std::bad_alloc: out_of_memory")
        return table

    gpu.on_chunk = needs_room
    assert column(Loader(write(tmp_path, {"x": [1, 2]}), **CUDF), "x") == [1, 2]


@pytest.mark.parametrize("error", [MemoryError("std::bad_alloc"), torch.OutOfMemoryError("CUDA is full")])
@pytest.mark.parametrize("engine", ["arrow", "auto"])
def test_running_out_of_memory_names_shuffle_buffer(specimen, gpu, monkeypatch, engine, error):
    def full(*arguments, **options):
        raise error

    gpu.on_chunk = full
    monkeypatch.setattr(torch.Tensor, "index_select", full)
    with pytest.raises(DeviceError, match=r"out of memory .* lower shuffle_buffer"):
        list(Loader(specimen, columns=["id"], shuffle=True, engine=engine, device="cpu"))
