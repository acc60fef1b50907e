"""A job for two ranks: each way of checkpointing stops an epoch and resumes it."""

import sys
from collections import deque
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from accelerate import Accelerator
from accelerate.data_loader import prepare_data_loader
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from gpu_loader import ArgumentError, init_distributed
from tests.integrations.resuming import STOP, new_loader, save_record, train


def new_model():
    return DistributedDataParallel(torch.nn.Linear(1, 1))


def through_rank_0(folder, state):
    if dist.get_rank() == 0:
        torch.save(state, folder / "state.pt")
    dist.barrier()
    return torch.load(folder / "state.pt", weights_only=True)


def ddp(folder, wrap=lambda loader: loader):
    old, new = new_loader(folder), new_loader(folder)
    ids = train(new_model(), wrap(old), STOP)
    new.load_state_dict(through_rank_0(folder, old.state_dict()))
    return ids + train(new_model(), wrap(new))


def data_loader(folder):
    return ddp(folder, lambda loader: DataLoader(loader, batch_size=None))


def stateful_data_loader(folder):
    old, new = (StatefulDataLoader(new_loader(folder), batch_size=None) for _ in range(2))
    ids = train(new_model(), old, STOP)
    new.load_state_dict(through_rank_0(folder, old.state_dict()))
    return ids + train(new_model(), new)


def distributed_checkpoint(folder):
    old, new = ({"model": new_model(), "loader": new_loader(folder)} for _ in range(2))
    ids = train(old["model"], old["loader"], STOP)
    dcp.save(old, checkpoint_id=folder / "dcp")
    dcp.load(new, checkpoint_id=folder / "dcp")
    return ids + train(new["model"], new["loader"])


def two_batches_ahead(folder):
    def pipeline(loader):
        held = deque()
        for batch in loader:
            held.append(batch)
            if len(held) > 2:
                yield held.popleft()
        yield from held

    old, new = new_loader(folder), new_loader(folder)
    batches = pipeline(old)
    ids = train(new_model(), batches, STOP)
    new.load_state_dict(through_rank_0(folder, old.state_dict(unconsumed=2)))
    return ids + train(new_model(), pipeline(new))


def accelerate(folder):
    def prepared():
        accelerator = Accelerator(cpu=True)
        assert accelerator.num_processes == 2
        model, loader = accelerator.prepare(torch.nn.Linear(1, 1), new_loader(folder))
        accelerator.register_for_checkpointing(loader)
        return accelerator, model, loader

    accelerator, model, loader = prepared()
    ids = train(model, loader, STOP)
    accelerator.save_state(folder / "accelerate")
    accelerator.wait_for_everyone()
    accelerator, model, loader = prepared()
    accelerator.load_state(folder / "accelerate")
    return ids + train(model, loader)


def sharded_again(folder, dispatch):
    wrapped = DataLoader(new_loader(folder), batch_size=None if dispatch else 1)
    try:
        next(iter(prepare_data_loader(wrapped, "cpu", put_on_device=True, dispatch_batches=dispatch)))
    except ArgumentError as error:
        return str(error)
    return "no error"


WAYS = (ddp, data_loader, stateful_data_loader, distributed_checkpoint, two_batches_ahead, accelerate)

if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), init_distributed().rank
    record = {way.__name__: way(folder) for way in WAYS}
    record["unbroken"] = train(new_model(), new_loader(folder))
    record["sharded again"] = [sharded_again(folder, dispatch) for dispatch in (True, False)]
    save_record(folder, rank, record)
