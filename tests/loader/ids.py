"""Small data sets whose every value follows from the row's id, and whole jobs run rank by rank."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpu_loader import Catalog, Loader

SCHEMA = pa.schema({"id": pa.int64(), "twice": pa.float32(), "tags": pa.list_(pa.int32())})


def write_ids(folder, files, first=0):
    """`files` holds the row-group sizes of each file."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, groups in enumerate(files):
        with pq.ParquetWriter(folder / f"part-{number}.parquet", SCHEMA) as writer:
            for rows in groups:
                ids = np.arange(first, first + rows)
                writer.write_table(pa.table([ids, ids * 2, [[i] * (i % 3) for i in ids.tolist()]], SCHEMA))
                first += rows
    return Catalog.scan(folder)


def ids_of(batch):
    """The batch's ids, with None for filler, once its other columns are seen to belong to them."""
    ids = batch["id"].tolist()
    assert batch["twice"].tolist() == [2 * i for i in ids]
    assert batch["tags__offsets"].tolist() == np.cumsum([0, *(i % 3 for i in ids)]).tolist()
    assert batch["tags__values"].tolist() == [i for i in ids for _ in range(i % 3)]
    padding = batch["__padding"].tolist() if "__padding" in batch else [False] * len(ids)
    assert not any(i for i, filler in zip(ids, padding, strict=True) if filler)
    return [None if filler else i for i, filler in zip(ids, padding, strict=True)]


def epoch_of(loader):
    return [ids_of(batch) for batch in loader]


def real(batches):
    return [i for batch in batches for i in batch if i is not None]


def ranks(files, size, **options):
    return [Loader(files, rank, size, threads=1, device="cpu", **options) for rank in range(size)]


def run_leg(loaders, state, steps):
    """Resume every rank, take up to `steps` of this epoch, and give each rank's batches and the state."""
    by_rank, states = [], []
    for loader in loaders:
        if state:
            loader.load_state_dict(json.loads(json.dumps(state)))
        count = loader.steps_left if steps is None else min(steps, loader.steps_left)
        batches = iter(loader)
        by_rank.append([ids_of(next(batches)) for _ in range(count)])
        states.append(loader.state_dict())
        if steps is None:
            assert next(batches, None) is None
    assert all(other == states[0] for other in states)
    assert len({len(batches) for batches in by_rank}) == 1
    return by_rank, states[0]
