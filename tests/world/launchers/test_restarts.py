from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from torch.distributed import HashStore

from gpu_loader import World, WorldError
from gpu_loader.integrations.distributed import _name_this_attempt


def test_each_attempt_agrees_on_a_new_name_in_a_store_that_outlives_it():
    store, names = HashStore(), []
    for ranks in ([0, 1, 2], [3, 2, 1, 0], [0, 1]):
        with ThreadPoolExecutor(len(ranks)) as pool:
            worlds = [World(rank, len(ranks)) for rank in ranks]
            (name,) = set(pool.map(_name_this_attempt, [store] * 4, worlds, [timedelta(minutes=1)] * 4))
        names.append(name)
    assert len(set(names)) == 3


def test_a_rank_that_never_comes_is_named():
    with pytest.raises(WorldError, match="rank 1 has not called init_distributed"):
        _name_this_attempt(HashStore(), World(0, 2), timedelta(milliseconds=50))
