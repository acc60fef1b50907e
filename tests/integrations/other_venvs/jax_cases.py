"""`to_jax`. test_frameworks.py runs these where JAX is installed."""

import jax
import numpy as np
import pytest
import torch

from gpu_loader import Column, DataError, Loader, Stack
from gpu_loader.integrations.jax import to_jax
from tests.catalog.tables import write

ROWS = 200_000


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    ids = np.arange(ROWS)
    table = {"id": ids, "x": ids.astype(np.float32), "even": ids % 2 == 0, "name": ids.astype(str)}
    return write(tmp_path_factory.mktemp("jax") / "a.parquet", {**table, "third": ids / 3})


def test_a_batch_shares_the_loaders_memory(path):
    columns = {"id": Column("id", dtype=torch.int32), "both": Stack(["x", "third"], dtype=torch.float32)}
    features, label = batch = next(iter(Loader(path, columns=columns, label="x")))
    arrays, label_array = to_jax(batch)
    for tensor, array in [(label, label_array), *zip(features.values(), arrays.values(), strict=True)]:
        assert array.unsafe_buffer_pointer() == tensor.data_ptr()
        np.testing.assert_array_equal(array, tensor)


@pytest.mark.parametrize("batch_size", [1001, 4096])
def test_arrays_that_are_kept_outlast_their_window(path, batch_size):
    options = {"batch_size": batch_size, "shuffle_buffer": 70_000, "transform": to_jax}
    loader = Loader(path, columns=["id", "x", "even", Column("name", raw=True)], **options)
    batches = list(loader)
    list(loader)
    ids, x, even = (np.concatenate([batch[name] for batch in batches]) for name in ("id", "x", "even"))
    assert ids.tolist() == x.tolist() == list(range(ROWS))
    np.testing.assert_array_equal(even, ids % 2 == 0)
    assert batches[0]["name"][7].as_py() == "7"


@pytest.mark.parametrize(
    ("column", "fix"),
    [(Column("name"), "buckets="), (Column("third", dtype=torch.float64), "dtype=torch.float32")],
)
def test_no_value_is_cut_to_32_bits(path, column, fix):
    batch = Loader(path, columns={"wide": column}).peek()
    with pytest.raises(DataError, match=f"'wide' holds .* {fix}, or set jax_enable_x64"):
        to_jax(batch)
    with jax.enable_x64():
        assert to_jax(batch)["wide"].tolist() == batch["wide"].tolist()
