"""Types that would give a wrong number in silence."""

from decimal import Decimal

import pyarrow as pa
import pytest
import torch

from gpu_loader import Column, ColumnError, DataError, Keyed, Loader, Stack
from tests.columns.helpers import only_batch, write

pytestmark = pytest.mark.usefixtures("decoder")
IDS = [7100000000000000001, 7100000000000000002]


@pytest.mark.parametrize(
    "spec",
    [
        Stack(["h"], dtype=torch.float32),
        Column("h", dtype=torch.float64),
        Keyed([Column("l", dtype="float32")]),
    ],
)
def test_a_hash_is_not_a_number(tmp_path, spec):
    with pytest.raises(ColumnError, match=r"column '[hl]' holds text.*a hash is not a number"):
        Loader(write(tmp_path, {"h": ["40", "?"], "l": [["1"], []]}), columns={"x": spec})


@pytest.mark.parametrize("scale", [0, 2])
def test_decimal_ids_are_exact_or_refused(tmp_path, scale):
    write(tmp_path, {"id": pa.array(map(Decimal, IDS), pa.decimal128(38, scale))})
    with pytest.raises(
        DataError, match=r"row group 0: column 'id' holds 7100000000000000001.*dtype=torch.int64"
    ):
        only_batch(tmp_path)
    assert only_batch(tmp_path, [Column("id", dtype=torch.int64)])["id"].tolist() == IDS
    assert only_batch(tmp_path, {"x": Stack(["id"], dtype=torch.float64)})["x"].tolist() == [[7.1e18]] * 2


def test_a_decimal_that_only_rounds_in_its_fraction_is_a_float(tmp_path):
    write(tmp_path, {"x": pa.array([Decimal("0.123456789012345678"), Decimal(2**60)], pa.decimal128(38, 18))})
    assert only_batch(tmp_path)["x"].tolist() == [0.123456789012345678, 2.0**60]


def test_a_dtype_settles_ints_that_pandas_wrote_as_doubles(tmp_path):
    write(tmp_path, {"v": [1, 2, IDS[0]]}, {"v": [3.0, None]})
    assert only_batch(tmp_path, [Column("v", dtype=torch.int64, fill=9)])["v"].tolist() == [
        1,
        2,
        IDS[0],
        3,
        9,
    ]
    assert only_batch(tmp_path, [Column("v", dtype=torch.int32, buckets=2, fill=9)])["v"].tolist() == [
        1,
        0,
        1,
        1,
        9,
    ]
    assert only_batch(tmp_path, {"v": Stack(["v"], dtype=torch.float64, fill=0.5)})["v"][3:].tolist() == [
        [3],
        [0.5],
    ]
    with pytest.raises(ColumnError, match=r"int64 in .* and double in .*Column\('v', dtype=torch.int64"):
        Loader(tmp_path)
    write(tmp_path, {"v": [1, 2]}, {"v": [3.5, None]})
    with pytest.raises(DataError, match=r"part-1.parquet, row group 0: column 'v' holds 3.5"):
        only_batch(tmp_path, [Column("v", dtype=torch.int64, fill=9)])
