"""A made-up click log with something to learn in it, in files as uneven as real ones."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

_FILE_ROWS = {"train": (61_003, 9_517, 33_331, 712, 45_440), "valid": (14_009, 5_992)}
_USERS, _ITEMS = 500, 300
_DEVICES = np.array(["phone", "tablet", "desktop", "tv"])


def write_clicks(folder: Path) -> None:
    """Write `folder/train` and `folder/valid`, with the target in `label`. The same bytes every time."""
    random = np.random.default_rng(0)
    # A user is likely to click an item when their hidden vectors point the same way.
    tastes, traits = random.normal(0.4, size=(_USERS, 3)), random.normal(0.4, size=(_ITEMS, 3))
    for part, counts in _FILE_ROWS.items():
        (folder / part).mkdir(parents=True)
        for number, rows in enumerate(counts):
            table = _impressions(random, rows, tastes, traits)
            pq.write_table(table, folder / part / f"part-{number}.parquet", row_group_size=10_000)


def _impressions(random: np.random.Generator, rows: int, tastes: np.ndarray, traits: np.ndarray) -> pa.Table:
    user, item, device = (random.integers(count, size=rows) for count in (_USERS, _ITEMS, len(_DEVICES)))
    price, dwell = random.lognormal(3, size=rows), random.exponential(30, size=rows)
    offsets = np.concatenate([[0], random.integers(6, size=rows).cumsum()])
    liking = (tastes[user] * traits[item]).sum(axis=1)
    odds = liking - 0.5 * np.log(price) + 0.4 * np.log1p(dwell) - 0.3 * device - 1
    return pa.table(
        {
            "label": (odds + random.logistic(size=rows) > 0).astype(np.int8),
            "user": np.char.add("user-", user.astype(str)),
            "item": np.char.add("item-", item.astype(str)),
            "device": pa.array(_DEVICES[device], mask=random.random(rows) < 0.05),
            "price": price.astype(np.float32),
            "dwell": pa.array(dwell.astype(np.float32), mask=random.random(rows) < 0.1),
            "history": pa.ListArray.from_arrays(offsets, random.integers(_ITEMS, size=offsets[-1])),
        }
    )
