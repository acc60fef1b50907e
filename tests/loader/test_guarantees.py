import shutil

import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_loader import ArgumentError, Loader, LoaderWarning
from gpu_loader.engines.reads import ReadPlanner
from tests.loader.ids import epoch_of, ranks, real, write_ids

pytestmark = pytest.mark.filterwarnings("ignore:a shuffle window")

FILES = st.lists(st.lists(st.integers(0, 70), max_size=4), min_size=1, max_size=5).filter(
    lambda files: any(map(any, files))
)


@settings(max_examples=80)
@given(
    files=FILES,
    size=st.integers(1, 5) | st.integers(1, 64),
    batch_size=st.integers(1, 9) | st.integers(1, 900),
    ending=st.sampled_from([{}, {}, {"pad_last": True}, {"drop_last": True}]),
    shuffle=st.booleans(),
    buffer=st.none() | st.integers(8, 150),
)
def test_every_row_once_and_every_rank_in_step(
    tmp_path_factory, files, size, batch_size, ending, shuffle, buffer
):
    catalog = write_ids(tmp_path_factory.mktemp("ids"), files)
    stored = [i for file in catalog.files for i in pq.read_table(file)["id"].to_pylist()]
    rows, per_step = len(stored), size * batch_size
    loaders = ranks(catalog, size, batch_size=batch_size, shuffle=shuffle, shuffle_buffer=buffer, **ending)
    too_few = rows < per_step if "drop_last" in ending else rows < size or (batch_size == 1 and rows % size)
    if too_few and "pad_last" not in ending:
        with pytest.raises(ArgumentError, match="pad_last"):
            next(iter(loaders[-1]))
        return

    steps = rows // per_step if "drop_last" in ending else -(-rows // per_step)
    epochs = [epoch_of(loader) for loader in loaders]
    assert {len(loader) for loader in loaders} == {len(epoch) for epoch in epochs} == {steps}
    seen = [i for epoch in epochs for i in real(epoch)]
    if "drop_last" in ending:
        assert len(seen) == len(set(seen) & set(stored)) == steps * per_step
    else:
        assert (sorted(seen) if shuffle else seen) == stored
    for step in range(steps):
        sizes = {len(epoch[step]) for epoch in epochs}
        if ending or step < steps - 2:
            assert sizes == {batch_size}
        least = 2 if batch_size > 3 and rows >= 2 * size else 1
        assert least <= min(sizes) <= max(sizes) <= min(min(sizes) + 1, batch_size)


def test_batches_do_not_depend_on_threads_listing_order_or_path(uneven, tmp_path):
    options = {"batch_size": 16, "shuffle": True, "seed": 3, "shuffle_buffer": 80}
    expected = epoch_of(Loader(uneven, 1, 2, threads=1, **options))
    moved = shutil.copytree(uneven, tmp_path / "elsewhere")
    for files in (moved, str(moved / "*.parquet"), sorted(moved.iterdir(), reverse=True)):
        assert epoch_of(Loader(files, 1, 2, threads=5, **options)) == expected


def test_the_order_of_rows_does_not_depend_on_batch_size_or_columns(uneven):
    expected = real(epoch_of(Loader(uneven, batch_size=7, shuffle=True, shuffle_buffer=80)))
    loader = Loader(uneven, batch_size=64, shuffle=True, shuffle_buffer=80, columns=["id"])
    assert torch.cat([batch["id"] for batch in loader]).tolist() == expected


def test_seed_and_epoch_are_not_added(uneven):
    orders = set()
    for seed, epoch in ((0, 0), (0, 1), (1, 0), (1, 1)):
        loader = Loader(uneven, shuffle=True, seed=seed)
        loader.set_epoch(epoch)
        orders.add(tuple(real(epoch_of(loader))))
    assert len(orders) == 4


def test_drop_last_leaves_out_other_rows_each_epoch(uneven):
    loader = Loader(uneven, batch_size=50, shuffle=True, drop_last=True)
    assert len({frozenset(real(epoch_of(loader))) for _ in range(4)}) == 4


def test_a_rank_reads_only_its_own_row_groups_and_columns(uneven, monkeypatch):
    planned, plan = [], ReadPlanner.plan
    monkeypatch.setattr(
        ReadPlanner, "plan", lambda self, pieces: planned.extend(pieces) or plan(self, pieces)
    )
    narrow, wide = Loader(uneven, 0, 4, columns=["id"]), Loader(uneven, 0, 4)
    list(narrow)
    assert [piece.group for piece in planned] == [0, 1, 2, 3, 4]
    list(wide)
    assert 0 < narrow.stats.bytes < wide.stats.bytes / 2


@pytest.mark.parametrize("shuffle", [False, True])
def test_batches_are_the_callers_to_keep_and_change(tmp_path, shuffle):
    # Windows large enough for their memory to be used again.
    catalog = write_ids(tmp_path, [[20_000] * 12])
    options = {"batch_size": 3000, "shuffle": shuffle, "shuffle_buffer": 40_000}
    columns = {"id": "id", "again": "id"}
    expected = [batch["id"].clone() for batch in Loader(catalog, columns=columns, **options)]
    kept = {}
    for step, batch in enumerate(Loader(catalog, columns=columns, **options)):
        batch["again"].zero_()
        assert torch.equal(batch["id"], expected[step])
        if step % 29 == 0:
            kept[step] = batch["id"][1:]
    assert all(torch.equal(ids, expected[step][1:]) for step, ids in kept.items())


def test_changing_one_batch_in_place_does_not_fail_anothers_backward_pass(uneven):
    batches = iter(Loader(uneven, batch_size=4))
    weight = torch.ones((), requires_grad=True)
    loss = (next(batches)["twice"] * weight).sum()
    next(batches)["twice"].add_(1)
    loss.backward()
    assert weight.grad == 12


@pytest.mark.filterwarnings("error:a shuffle window")
def test_windows_that_span_too_few_row_groups_warn(uneven):
    with pytest.warns(LoaderWarning, match="raise shuffle_buffer to 160"):
        Loader(uneven, shuffle=True, shuffle_buffer=30)
