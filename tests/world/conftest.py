import os

import pytest

LAUNCHER_PREFIXES = (
    "OMPI_",
    "PMI",
    "MPI_",
    "MV2_",
    "PALS_",
    "SLURM_",
    "HOROVOD_",
    "TORCHELASTIC_",
    "MASTER_",
)
LAUNCHER_NAMES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_SIZE", "LOCAL_WORLD_SIZE", "NODE_RANK")


@pytest.fixture
def launched(monkeypatch):
    """Clears what any launcher left, and gives a function that sets `NAME=value` words."""
    for name in list(os.environ):
        if name.startswith(LAUNCHER_PREFIXES) or name in LAUNCHER_NAMES:
            monkeypatch.delenv(name)

    def launch(words):
        for word in words.split():
            monkeypatch.setenv(*word.split("="))

    return launch
