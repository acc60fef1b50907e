"""DDP with checkpoints in mid-epoch. Stop it at any time, and start it again on any number of ranks.

mpirun -np 2 python examples/train_ddp.py clicks        (or torchrun, srun, deepspeed, horovodrun, python)
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from clicks import FEATURES, Model, log_loss

from gpu_loader import Loader, init_distributed

EPOCHS = 2
CHECKPOINT = Path("checkpoint.pt")

world = init_distributed()
train = Loader(f"{sys.argv[1]}/train", columns=FEATURES, label="label", shuffle=True)
valid = Loader(f"{sys.argv[1]}/valid", columns=FEATURES, label="label")
model = Model().to(train.device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
parts = {"model": model, "optimizer": optimizer, "loader": train}


def save():
    # The loader's state is the same on every rank. The rename keeps a half-written file from being loaded.
    if world.rank == 0:
        torch.save({name: part.state_dict() for name, part in parts.items()}, CHECKPOINT.with_suffix(".new"))
        CHECKPOINT.with_suffix(".new").replace(CHECKPOINT)


if CHECKPOINT.exists():
    for name, state in torch.load(CHECKPOINT, map_location="cpu").items():
        parts[name].load_state_dict(state)

parallel = torch.nn.parallel.DistributedDataParallel(model)
for epoch in range(train.epoch, EPOCHS):
    for features, label in train:
        optimizer.zero_grad()
        log_loss(parallel(features), label).backward()
        optimizer.step()
        if train.step % 50 == 0:
            save()
    save()

    with torch.no_grad():
        loss = sum(log_loss(model(features), label, "sum") for features, label in valid)
    dist.all_reduce(loss)
    if world.rank == 0:
        print(f"epoch {epoch}: {world.size} ranks, validation loss {loss / valid.num_rows:.4f}")
