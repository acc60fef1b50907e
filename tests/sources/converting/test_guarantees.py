"""The guarantees hold for each kind of source."""

import pickle

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_loader import Catalog, Loader
from tests.loader.ids import SCHEMA, epoch_of, ranks, real, run_leg
from tests.sources.converting.helpers import save

pytestmark = pytest.mark.filterwarnings("ignore:a shuffle window")

FRAMES = {
    "arrow": lambda table: table,
    "pandas": lambda table: pd.DataFrame(table.to_pydict()),
    "polars": pl.from_arrow,
}
KINDS = [".csv", ".csv.gz", ".jsonl.zst", ".orc", ".feather", ".arrow", *FRAMES]


def scan(kind, folder, sizes):
    rows = [{"id": at, "twice": 2.0 * at, "tags": [at] * (at % 3)} for at in range(sum(sizes))]
    table = pa.Table.from_pylist(rows, SCHEMA)
    parts = [table.slice(sum(sizes[:at]), size) for at, size in enumerate(sizes)]
    if kind in FRAMES:
        return Catalog.scan(list(map(FRAMES[kind], parts)))
    for at, part in enumerate(parts):
        save(part, folder / f"part-{at}{kind}")
    return Catalog.scan(folder, csv={"lists": {"tags": "|"}} if "csv" in kind else None)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=6)
@given(
    sizes=st.lists(st.integers(1, 60), min_size=1, max_size=3).map(lambda sizes: [9, *sizes]),
    before=st.integers(1, 4),
    after=st.integers(1, 4),
    steps=st.integers(0, 5),
    batch_size=st.integers(1, 20),
    shuffle=st.booleans(),
)
def test_every_row_once_in_step_across_a_resume(
    tmp_path_factory, kind, sizes, before, after, steps, batch_size, shuffle
):
    """The second job has its own copy of the source, and so its own conversion."""
    options = {"batch_size": batch_size, "shuffle": shuffle, "shuffle_buffer": 50, "pad_last": True}
    first, second = (scan(kind, tmp_path_factory.mktemp("source"), sizes) for _ in range(2))
    loaders = ranks(first, before, **options)
    head, state = run_leg(loaders, None, min(steps, len(loaders[0]) - 1))
    tail, _ = run_leg(ranks(second, after, **options), state, None)
    assert sorted(at for batches in head + tail for at in real(batches)) == list(range(sum(sizes)))


@pytest.mark.parametrize("kind", KINDS)
def test_order_filters_splits_and_pickling(tmp_path, kind):
    catalog = scan(kind, tmp_path, [30, 1, 19])
    assert real(epoch_of(Loader(catalog))) == list(range(50))
    parts = catalog.filter([("id", ">=", 12)]).split([0.5, 0.5], by="id")
    parts = pickle.loads(pickle.dumps(parts))  # noqa: S301 (As a DataLoader's workers get it.)
    assert sorted(at for part in parts for at in real(epoch_of(Loader(part)))) == list(range(12, 50))
