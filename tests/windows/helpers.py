import warnings

import pyarrow as pa
import pyarrow.parquet as pq

from gpu_loader import Loader, LoaderWarning
from gpu_loader.windows.gpu.guard import same


def write(folder, *tables, **options):
    """One file for each dict of columns."""
    for number, table in enumerate(tables):
        pq.write_table(pa.table(table), folder / f"part-{number}.parquet", **options)
    return folder


def epoch(files, *place, **arguments):
    """The batches, and what was warned of."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", LoaderWarning)
        batches = list(Loader(files, *place, **arguments))
    return batches, [str(warning.message) for warning in caught if warning.category is LoaderWarning]


def on_cpu(files, *place, **arguments):
    return epoch(files, *place, **{**arguments, "engine": "arrow", "device": "cpu"})


def assert_same_batches(found, expected):
    assert len(found) == len(expected) > 0
    for step, (one, other) in enumerate(zip(found, expected, strict=True)):
        assert list(one) == list(other)
        assert [name for name in one if not same(one[name], other[name])] == [], f"step {step}"


def assert_conforms(target, files, *place, **arguments):
    """The target gives the batches and the warnings of arrow on the CPU. Returns the batches."""
    expected, expected_warnings = on_cpu(files, *place, **arguments)
    with target.running():
        found, found_warnings = epoch(files, *place, **target.arguments, **arguments)
    assert_same_batches(found, expected)
    assert found_warnings == expected_warnings
    tensors = [held for batch in found for held in batch.values() if not isinstance(held, pa.Array)]
    assert all(str(tensor.device) == target.device and tensor.is_contiguous() for tensor in tensors)
    return found


def column(batches, name):
    return [value for batch in batches for value in batch[name].tolist()]
