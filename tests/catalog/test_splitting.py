import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_loader import Catalog
from gpu_loader.catalog import RowGroups
from gpu_loader.catalog.splitting import split_groups
from gpu_loader.errors import ArgumentError
from tests.catalog.tables import values, write_ids


@given(
    st.lists(st.integers(0, 40), max_size=20),
    st.lists(st.integers(1, 5), min_size=1, max_size=4),
    st.integers(),
)
def test_parts_are_disjoint_complete_and_cut_at_the_nearest_row(sizes, weights, seed):
    sizes = np.array([*sizes, 25])
    fractions = [weight / sum(weights) for weight in weights]
    parts = split_groups(RowGroups.whole(np.array([len(sizes)]), sizes), fractions, seed)
    rows = [
        row
        for part in parts
        for first, count in zip(part.first_row + part.skip, part.rows, strict=True)
        for row in range(first, first + count)
    ]
    assert sorted(rows) == list(range(sizes.sum()))
    for part, fraction in zip(parts, fractions, strict=True):
        assert abs(part.rows.sum() - fraction * sizes.sum()) <= 1
        assert np.count_nonzero(part.rows < part.stored) <= 2


def test_one_row_group_splits_for_several_ranks(tmp_path):
    train, valid = Catalog.scan(write_ids(tmp_path, ["a.parquet"], rows=100)).split([0.9, 0.1])
    assert sorted(values(train, ranks=3, shuffle=True)) == list(range(90))
    assert values(valid, ranks=3) == list(range(90, 100))
    assert train.fingerprint != valid.fingerprint


def test_the_seed_alone_picks_the_rows(tmp_path):
    catalog = Catalog.scan(write_ids(tmp_path, ["a.parquet"], rows=40, row_group_size=2))
    pinned = [6, 7, 22, 23, 27]
    # A release that changed these would leak validation rows into resumed training.
    assert values(catalog.split([0.875, 0.125], seed=0)[1]) == pinned
    assert values(catalog.split([0.875, 0.125], seed=1)[1]) != pinned


@pytest.mark.parametrize(
    "fractions", [[], [0.5], [90, 10], [1.5, -0.5], [1, 0], [math.nan], 0.9, "ab", [0.99, 0.01]]
)
def test_bad_fractions(tmp_path, fractions):
    with pytest.raises(ArgumentError, match="fraction"):
        Catalog.scan(write_ids(tmp_path, ["a.parquet"])).split(fractions)
