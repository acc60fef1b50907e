"""Resident rows under any ranks, filter and resume. Apart, because the GPU tests run without hypothesis."""

from itertools import islice

import pyarrow.compute as pc
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_loader import Loader, Stack
from tests.stand_ins import stand_in_gpu
from tests.windows import test_resident
from tests.windows.helpers import assert_same_batches
from tests.windows.test_resident import PLENTY, SPARSE, epochs

pytestmark, ids = test_resident.pytestmark, test_resident.ids


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(
    staged=st.booleans(),
    limit=st.sampled_from([1, 900, 4000, PLENTY, PLENTY]),
    size=st.sampled_from([1, 2, 3, 6]),
    rank=st.integers(0, 5),
    stop=st.integers(0, 3),
    options=st.fixed_dictionaries(
        {
            "shuffle": st.sampled_from([True, True, False]),
            "seed": st.integers(0, 99),
            "shuffle_buffer": st.sampled_from([13, 40, 90, 500]),
            "batch_size": st.sampled_from([6, 30]),
            "lanes": st.sampled_from([None, None, 6]),
            "pad_last": st.just(True),
            "filters": st.sampled_from([None, pc.bit_wise_and(pc.field("id"), 5) != 1]),
        }
    ),
)
def test_any_ranks_filter_and_resume(ids, staged, limit, size, rank, stop, options):
    columns = {"id": "id", "tags": "tags", "sparse": SPARSE, "three": Stack(["twice"] * 3)}

    def batches(**more):
        loader = Loader(ids, rank % size, size, columns=columns, device="cpu", threads=2, **options, **more)
        found = list(islice(loader, stop))
        state = loader.state_dict()
        found += loader.repeat(3)
        loader.load_state_dict(state)
        found += epochs(loader, 2)
        assert loader.stats.resident_bytes <= limit
        assert loader.stats.resident_hits or more.get("resident_bytes") != PLENTY
        return found

    expected = batches()
    if staged:
        with stand_in_gpu(with_cudf=False):
            assert_same_batches(batches(resident_bytes=limit), expected)
    else:
        assert_same_batches(batches(resident_bytes=limit), expected)
