"""What only a GPU can show. The arrow cases need no cuDF."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from gpu_loader import DeviceError, Loader
from gpu_loader.cli.doctor.specimen import COLUMNS
from gpu_loader.cli.doctor.trials import differences
from tests.windows.helpers import write

pytestmark = pytest.mark.gpu
ROOT = Path(__file__).parents[2]
DEVICE = torch.device("cuda:0")


@pytest.fixture(params=["arrow", "cudf"])
def engine(request):
    if request.param == "cudf":
        pytest.importorskip("pylibcudf")
    return request.param


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """2M rows of 128 bytes."""
    columns = {f"c{number}": np.arange(2_000_000) + number for number in range(16)}
    return write(tmp_path_factory.mktemp("wide"), columns, row_group_size=50_000)


@pytest.mark.parametrize("slow", [False, True])
@pytest.mark.parametrize("own_stream", [False, True])
def test_no_race_with_the_consumer(wide, engine, slow, own_stream):
    arguments = {"shuffle": True, "shuffle_buffer": 200_000, "batch_size": 25_000}
    with torch.cuda.stream(torch.cuda.Stream(DEVICE) if own_stream else None):
        assert differences(wide, engine, DEVICE, slow=slow, **arguments) == []


def test_the_training_thread_never_waits_for_the_device(specimen):
    # The mode is the whole process's, so it suits arrow, whose workers wait only for events.
    loader = Loader(specimen, columns=COLUMNS, batch_size=70, shuffle=True, pad_last=True, engine="arrow")
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert len(list(loader)) == 9
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_device_memory_follows_the_window(wide, engine):
    torch.cuda.init()
    before = torch.cuda.memory_allocated(DEVICE)
    torch.cuda.reset_peak_memory_stats(DEVICE)
    loader = Loader(
        wide, shuffle=True, shuffle_buffer=100_000, batch_size=10_000, engine=engine, device=DEVICE
    )
    assert sum(len(batch["c0"]) for batch in loader) == 2_000_000
    assert torch.cuda.max_memory_allocated(DEVICE) - before < 8 * 100_000 * 128
    assert torch.cuda.memory_allocated(DEVICE) == before


def test_running_out_of_memory_names_shuffle_buffer(wide, engine):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2**26 / torch.cuda.mem_get_info(DEVICE)[1], DEVICE)
    try:
        with pytest.raises(DeviceError, match="lower shuffle_buffer"):
            list(Loader(wide, shuffle=True, shuffle_buffer=2_000_000, engine=engine, device=DEVICE))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, DEVICE)


def test_a_loader_on_gpu_1_opens_no_context_on_gpu_0(wide, engine):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    script = (
        "import sys, torch; from gpu_loader import Loader\n"
        "next(iter(Loader(sys.argv[1], shuffle=True, engine=sys.argv[2], device=1)))\n"
        "sys.exit(torch._C._cuda_hasPrimaryContext(0))"
    )
    subprocess.run([sys.executable, "-c", script, wide, engine], cwd=ROOT, check=True, timeout=240)


def test_the_doctor_passes(engine):
    command = [sys.executable, "-m", "gpu_loader", "doctor", "--engine", engine, "--seconds", "0"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=280)
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    assert f"{engine} on cuda:0, every column type: equal to the CPU's" in done.stdout
