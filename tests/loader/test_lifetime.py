import gc
import signal
import subprocess
import sys
import threading

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpu_loader import Catalog, FileError, Loader
from tests.loader.ids import write_ids

SCRIPT = """
import sys
from gpu_loader import Loader
batches = Loader(sys.argv[1], shuffle=True, shuffle_buffer=200_000).repeat()
next(batches)
print("running", flush=True)
if sys.argv[2] == "loop":
    for batch in batches:
        pass
"""


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "part.parquet"
    pq.write_table(pa.table({name: np.arange(600_000) for name in "abc"}), path, row_group_size=50_000)
    return path


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name == "gpu-loader"]


def test_leaving_a_loop_or_a_with_block_ends_the_threads(large):
    before = loader_threads()
    with Loader(large, threads=3) as loader:
        for _ in loader:
            assert len(loader_threads()) == len(before) + 3
            break
        assert loader_threads() == before
        batches = iter(loader)
        next(batches)
    assert loader_threads() == before


@pytest.mark.parametrize(("mode", "status"), [("exit", 0), ("loop", -signal.SIGINT)])
def test_exiting_with_a_live_iterator_and_ctrl_c_end_the_process(large, mode, status):
    command = [sys.executable, "-c", SCRIPT, str(large), mode]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as process:
        try:
            assert process.stdout.readline() == "running\n"
            if mode == "loop":
                process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == status, errors
    assert errors.endswith("KeyboardInterrupt\n") if mode == "loop" else not errors


def test_dropped_loaders_leave_nothing_behind_without_a_collection(large):
    def half_read(number):
        # A buffer of 40,000 streams the row groups, and so holds files open.
        buffer = (100_000, 40_000)[number % 2]
        loader = Loader(large, batch_size=30_000, shuffle=number % 4 == 0, shuffle_buffer=buffer, threads=2)
        batches = iter(loader)
        for _ in range(len(loader) // 2):
            next(batches)

    def use():
        pa.default_memory_pool().release_unused()
        return (
            len(threading.enumerate()),
            process.num_fds(),
            pa.total_allocated_bytes(),
            process.memory_info().rss,
        )

    process = psutil.Process()
    gc.collect()
    gc.disable()
    try:
        for number in range(20):
            half_read(number)
        before = use()
        for number in range(200):
            half_read(number)
        after = use()
    finally:
        gc.enable()
    assert after[:3] == before[:3]
    # One window kept by each loader would come to some 300 MB.
    assert after[3] - before[3] < 40 * 2**20


@pytest.mark.parametrize("buffer", [None, 100], ids=["whole", "streamed"])
def test_an_error_in_a_thread_reaches_the_loop_with_the_file_and_row_group(tmp_path, buffer):
    write_ids(tmp_path, [[300], [300, 300, 300]])
    path = tmp_path / "part-1.parquet"
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(1).column(0).data_page_offset)
        file.write(b"\xff" * 40)
    before = loader_threads()
    with pytest.raises(FileError, match=r"part-1\.parquet, row group 1:"):
        list(Loader(Catalog.scan(tmp_path), shuffle_buffer=buffer))
    assert loader_threads() == before
