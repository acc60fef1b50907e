"""A Horovod job, without torch.distributed, which stops an epoch and resumes it."""

import sys
from pathlib import Path

import horovod.torch as hvd
import torch

from gpu_loader.world.collective import all_gather_bytes
from tests.integrations.resuming import STOP, new_loader, save_record, train

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    hvd.init()
    model = torch.nn.Linear(1, 1)
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    optimizer = hvd.DistributedOptimizer(
        torch.optim.SGD(model.parameters(), lr=0.1), model.named_parameters()
    )

    def update(loss):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    old, new = new_loader(folder), new_loader(folder)
    old.verify()
    ids = train(model, old, STOP, update)
    new.load_state_dict(old.state_dict())
    ids += train(model, new, None, update)
    gathered = [part.decode() for part in all_gather_bytes(b"one" * hvd.rank())]
    save_record(folder, hvd.rank(), {"ids": ids, "weight": model.weight.item(), "gathered": gathered})
