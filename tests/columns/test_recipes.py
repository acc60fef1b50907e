"""What docs/moving.md offers gives the right values."""

import io
import re
import runpy

import numpy as np
import pytest

from gpu_loader import Column, Loader
from tests.columns.helpers import lists, only_batch, write
from tests.jobs import ROOT


@pytest.fixture(scope="module")
def recipes(tmp_path_factory):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/moving.md").read_text(), re.DOTALL)
    script = tmp_path_factory.mktemp("recipes") / "recipes.py"
    script.write_text("\n".join(block for block in blocks if "def " in block))
    return runpy.run_path(str(script))


def test_padding_to_the_longest_list(tmp_path, recipes):
    write(tmp_path, {"history": [[1], [2, 3, 4], None, [], [5], [6]]})
    assert list(map(lists, Loader(tmp_path, batch_size=2, transform=recipes["pad_to_longest"]))) == [
        {"history": [[1, 0, 0], [2, 3, 4]], "history__lengths": [1, 3]},
        {"history": [[], []], "history__lengths": [0, 0]},
        {"history": [[5], [6]], "history__lengths": [1, 1]},
    ]


def test_petastorms_arrays_decode_from_their_raw_bytes(real_data):
    batch = only_batch(real_data / "spark-hive", [Column("matrix", raw=True)])
    matrices = np.stack([np.load(io.BytesIO(data)) for data in batch["matrix"].to_pylist()])
    assert (matrices.shape, matrices.dtype) == ((100, 32, 16, 3), np.float32)
