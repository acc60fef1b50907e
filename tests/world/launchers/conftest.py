import pytest
import torch

from tests.jobs import ROOT
from tests.world.launchers.rows import ROWS, write_rows


class Training:
    """The job in training.py, with its data and its results in one folder."""

    rows = ROWS

    def __init__(self, folder):
        write_rows(folder / "rows")
        self.folder = folder
        self.arguments = (ROOT / "tests/world/launchers/training.py", folder)

    def check(self, launcher, size, resumed_rows=0, nodes=1):
        """Assert that `size` ranks knew their places, and trained on every row once."""
        assert len(list(self.folder.glob("result-*"))) == size
        for rank in range(size):
            result = torch.load(self.folder / f"result-{rank}.pt")
            assert result.pop("seen").tolist() == [1] * ROWS
            place = {
                "rank": rank,
                "size": size,
                "local_rank": rank % (size // nodes),
                "local_size": size // nodes,
            }
            assert result == {**place, "launcher": launcher, "resumed_rows": resumed_rows}


@pytest.fixture
def training(tmp_path):
    return Training(tmp_path)
