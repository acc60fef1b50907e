"""What the jobs in this folder share: stop in mid-epoch, resume in new objects, and record every row."""

import json
from itertools import islice

import torch

from gpu_loader import Loader
from tests.world.launchers.rows import ROWS

STOP = 7


def new_loader(folder, batch_size=8, **options):
    return Loader(folder / "rows", batch_size=batch_size, shuffle=True, device="cpu", **options)


def loss(model, batch):
    return (model(batch["x"][:, None])[:, 0] - batch["y"]).square().mean()


def train(model, batches, steps=None, update=None):
    """Take steps of SGD, or of `update(loss)`, and return each batch's ids."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    ids = []
    for batch in islice(batches, steps):
        if update:
            update(loss(model, batch))
        else:
            optimizer.zero_grad()
            loss(model, batch).backward()
            optimizer.step()
        ids.append(batch["id"].tolist())
    return ids


def save_record(folder, rank, record):
    (folder / f"record-{rank}.json").write_text(json.dumps(record))


def load_records(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob("record-*.json"))]


def assert_every_row_once(batches):
    assert sorted(row for batch in batches for row in batch) == list(range(ROWS))
