"""The cudf engine, on the stand-in, against the oracle: random schemas, writers' options and specs."""

import os
import random
from functools import partial

import pytest

from gpu_loader import Loader

pytest.importorskip("xxhash")
from tests.columns import helpers
from tests.columns import test_random_tables as tables

SEEDS = int(os.environ.get("GPU_LOADER_TEST_SEEDS", "25"))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_against_the_oracle(seed, gpu, tmp_path, monkeypatch):
    for module in (helpers, tables):
        monkeypatch.setattr(module, "Loader", partial(Loader, engine="cudf", device="cpu"))
    rng = random.Random(seed)
    file_rows = [rng.randint(30, 120), *(rng.choice([1, 9, 70]) for _ in range(rng.randint(0, 2)))]
    tables.check(seed, tmp_path, file_rows, rng.choice([7, 33, 1000]), rng.choice([32, 500]), [None, 20, 64])
