"""From Criteo's text to a DLRM that scores requests. It needs the `text` extra, and MPI for several ranks.

mpirun -np 3 python examples/recipe_clicks.py train 'criteo/day_*.gz' model
python examples/recipe_clicks.py score model request.json

Kill the training at any time. The same command goes on from the last checkpoint, on any number of ranks.
"""

import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

from gpu_loader import Catalog, Features, Loader, Stack, Vocab, init_distributed

INTS, CATS = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]
COLUMNS = {
    "dense": Stack(INTS, fill=0, clip=(0, None), log1p=True, scale="standard"),
    "sparse": Stack(CATS, vocab=Vocab(min_count=5, max_size=100_000)),
}
EPOCHS, BATCH_SIZE, SAVE_EVERY, WIDTH = 2, 256, 20, 8


class DLRM(nn.Module):
    """A vector for the numbers and one for each category, their dot products, and an MLP on top."""

    def __init__(self, sizes):
        super().__init__()
        self.bottom = nn.Sequential(nn.Linear(len(INTS), 32), nn.ReLU(), nn.Linear(32, WIDTH))
        self.tables = nn.ModuleList(nn.Embedding(sizes[name], WIDTH) for name in CATS)
        for table in self.tables:
            nn.init.normal_(table.weight, std=0.05)
        self.top = nn.Sequential(nn.Linear(WIDTH + (1 + len(CATS)) ** 2, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, batch):
        dense = self.bottom(batch["dense"])
        sparse = [table(ids) for table, ids in zip(self.tables, batch["sparse"].T, strict=True)]
        vectors = torch.stack([dense, *sparse], dim=1)
        return self.top(torch.cat([dense, (vectors @ vectors.mT).flatten(1)], dim=1)).squeeze(1)


def train(files, folder):
    world = init_distributed()
    saved_features, checkpoint = Path(folder, "features"), Path(folder, "checkpoint.pt")

    clicks = Catalog.scan(files, csv={"names": ["label", *INTS, *CATS]}, group=dist.group.WORLD)
    train_rows, valid_rows = clicks.split([0.9, 0.1])
    if checkpoint.exists():
        features = Features.load(saved_features)
    else:
        features = Features.fit(train_rows, COLUMNS, group=dist.group.WORLD)
        if world.rank == 0:
            features.save(saved_features)
    loader = Loader(train_rows, batch_size=BATCH_SIZE, columns=features, label="label", shuffle=True)
    valid = Loader(valid_rows, batch_size=4096, columns=features, label="label")

    torch.manual_seed(0)
    model = DLRM(features.embedding_sizes).to(loader.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003, fused=True)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, map_location="cpu").items():
            parts[name].load_state_dict(state)

    def report(epoch, text):
        if world.rank == 0:
            print(f"epoch {epoch}, {world.size} ranks: {text}", flush=True)

    def save():
        # The state is the same on every rank. The rename keeps a half-written file from being loaded.
        if world.rank == 0:
            draft = checkpoint.with_suffix(".new")
            torch.save({name: part.state_dict() for name, part in parts.items()}, draft)
            draft.replace(checkpoint)

    parallel = nn.parallel.DistributedDataParallel(model)
    for epoch in range(loader.epoch, EPOCHS):
        report(epoch, f"from step {loader.step}, with {loader.steps_left} steps left")
        for batch, label in loader:
            optimizer.zero_grad()
            log_loss(parallel(batch), label.float()).backward()
            optimizer.step()
            if loader.step % SAVE_EVERY == 0:
                save()

        # No row is repeated to even out the ranks, so the sum over them is exact.
        total = torch.zeros((), dtype=torch.float64, device=valid.device)
        with torch.no_grad():
            for batch, label in valid:
                total += log_loss(model(batch), label.float(), reduction="sum")
        dist.all_reduce(total)
        report(epoch, f"validation loss {total / valid.num_rows:.4f}")
        save()


def load_scorer(folder):
    """A function from raw rows, as a dict of lists, to the chance of a click on each."""
    features = Features.load(Path(folder, "features"))
    model = DLRM(features.embedding_sizes)
    model.load_state_dict(torch.load(Path(folder, "checkpoint.pt"), map_location="cpu")["model"])

    @torch.no_grad()
    def score(request):
        batch = {name: torch.from_numpy(values) for name, values in features.encode(request).items()}
        return model(batch).sigmoid().tolist()

    return score


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["train", files, folder]:
            train(files, folder)
        case ["score", folder, request]:
            print(load_scorer(folder)(json.loads(Path(request).read_bytes())))
        case _:
            sys.exit(__doc__)
