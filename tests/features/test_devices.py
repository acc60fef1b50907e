"""Ids and numbers have the same bits under every engine, on every device."""

from gpu_loader import Features, Loader
from tests.features.tables import COLUMNS
from tests.windows.helpers import assert_conforms

NUMBERS = ("dense", "age", "band", "when", "weights")


def test_every_engine_and_device_gives_the_same_batches(files, target):
    features = Features.fit(files, COLUMNS)
    for columns in (features, {name: features.columns[name] for name in NUMBERS}):
        assert_conforms(target, files, columns=columns, shuffle=True, batch_size=250)


def test_cudf_decodes_the_numbers_that_have_fitted_options(files, features, gpu):
    widths = set()
    gpu.on_read = lambda table: widths.add(table.num_columns) or table
    list(
        Loader(files, columns={name: features.columns[name] for name in NUMBERS}, engine="cudf", device="cpu")
    )
    assert widths == {len(["count", "price", "time", "weights"])}
