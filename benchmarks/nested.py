"""Read a list of structs, beside the same leaves stored as separate lists.

python -m benchmarks.nested [--rows 500000] [--rounds 9]
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from gpu_loader import Column, Loader

_FIELDS = ("item", "kind", "price", "time")


def write_sessions(folder: Path, rows: int) -> None:
    """Sessions of 8 events on average, of which one in fifty is null."""
    random = np.random.default_rng(0)
    offsets = np.concatenate([[0], (random.geometric(1 / 9, rows) - 1).cumsum()])
    count = offsets[-1]
    leaves = [
        (random.zipf(1.2, count) % 10**6).astype(np.int32),
        pa.array(["view", "click", "cart", "buy"]).take(random.integers(4, size=count)),
        random.random(count, np.float32),
        random.integers(2**40, size=count),
    ]
    events = pa.StructArray.from_arrays(leaves, _FIELDS, mask=pa.array(random.random(count) < 0.02))
    apart = {f"events.{name}": leaf for name, leaf in zip(_FIELDS, events.flatten(), strict=True)}
    for name, columns in (("structs", {"events": events}), ("lists", apart)):
        table = pa.table({key: pa.ListArray.from_arrays(offsets, values) for key, values in columns.items()})
        pq.write_table(table, folder / f"{name}.parquet", row_group_size=50_000)


def loader(path: Path, length: int | None) -> Loader:
    columns = [Column(f"events.{name}", fill=0, length=length) for name in _FIELDS]
    return Loader(path, batch_size=4096, columns=columns, shuffle=True, shuffle_buffer=250_000)


def seconds(path: Path, length: int | None) -> float:
    began = time.perf_counter()
    for _ in loader(path, length).repeat(3):
        pass
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_sessions(Path(folder), args.rows)
        structs, lists = (Path(folder, f"{name}.parquet") for name in ("structs", "lists"))
        for title, length in (("ragged", None), ("padded", 20)):
            for ours, theirs in zip(loader(structs, length), loader(lists, length), strict=True):
                torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
            rounds = [(seconds(structs, length), seconds(lists, length)) for _ in range(args.rounds)]
            ratios = [apart / nested for nested, apart in rounds]
            speed = 3 * args.rows / median(nested for nested, _ in rounds)
            print(
                f"as a list of structs, {title}: {speed / 1e6:.1f} million rows/s, {median(ratios):.2f} of "
                f"separate lists ({min(ratios):.2f} to {max(ratios):.2f})"
            )


if __name__ == "__main__":
    main()
