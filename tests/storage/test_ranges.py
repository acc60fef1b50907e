from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from gpu_loader.storage.ranges import LONGEST_READ, merge

SIZES = st.integers(0, 100) | st.integers(0, 3 * LONGEST_READ)


@given(st.lists(st.tuples(SIZES, SIZES)))
def test_requests_cover_what_is_wanted_with_little_waste(gaps_and_lengths):
    wanted, at = [], 0
    for gap, length in gaps_and_lengths:
        wanted.append((at + gap, at := at + gap + length))
    requests = merge(reversed(wanted))
    assert all(0 < stop - start <= LONGEST_READ for start, stop in requests)
    assert all(one[1] <= other[0] for one, other in pairwise(requests))
    for first, end in wanted:
        assert sum(max(0, min(end, stop) - max(first, start)) for start, stop in requests) == end - first
    assert sum(stop - start for start, stop in requests) <= 1.05 * sum(end - first for first, end in wanted)


def test_narrow_gaps_and_overlaps_are_bridged():
    assert merge([(0, 100), (90, 200), (205, 300), (900, 950)]) == [(0, 300), (900, 950)]
