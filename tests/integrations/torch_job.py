"""A job for two ranks: each way of checkpointing stops an epoch and resumes it."""

import sys
from collections import deque
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from accelerate import Accelerator
from accelerate.data_loader import prepare_data_loader
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from gpu_loader import ArgumentError, Loader, init_distributed
from gpu_loader.integrations.accelerate import LoaderAccelerator
from tests.integrations.resuming import STOP, loss, new_loader, save_record, train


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


def accumulation(folder):
    """32 steps in updates of 5, with a stop after the second update."""

    def run(steps, resume):
        accelerator = LoaderAccelerator(cpu=True, gradient_accumulation_steps=5)
        model = torch.nn.Linear(1, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        model, optimizer, loader = accelerator.prepare(model, optimizer, new_loader(folder))
        accelerator.register_for_checkpointing(loader)
        if resume:
            accelerator.load_state(folder / "accumulation")
        for batch in islice(loader, steps):
            before = model.module.bias.item()
            with accelerator.accumulate(model):
                accelerator.backward(loss(model, batch))
                optimizer.step()
                optimizer.zero_grad()
            yield batch["id"].tolist(), model.module.bias.item() != before
        accelerator.save_state(folder / "accumulation")
        accelerator.wait_for_everyone()

    return [*run(10, resume=False), *run(None, resume=True)]


GATHERED = {
    "uneven last batch": {"batch_size": 100},
    "two uneven batches": {"batch_size": 50},
    "filler": {"batch_size": 100, "pad_last": True},
    "one rank all filler": {"batch_size": 251, "pad_last": True},
    "filler between lanes": {"batch_size": 100, "pad_last": True, "lanes": 4},
    "mask dropped": {"batch_size": 100, "pad_last": True, "transform": lambda batch: {"id": batch["id"]}},
    "one share on both": {"batch_size": 100, "global_rank": 0, "global_size": 1},
}


def gathered(folder, options):
    accelerator, ids = LoaderAccelerator(cpu=True), {"tensor": [], "nested": [], "objects": []}
    for batch in accelerator.prepare(Loader(folder / "rows", device="cpu", **options)):
        ids["tensor"].append(accelerator.gather_for_metrics(batch["id"]).tolist())
        (wide,) = accelerator.gather_for_metrics({"wide": (batch["id"][:, None].expand(-1, 3),)})["wide"]
        ids["nested"].append(wide[:, 2].tolist())
        ids["objects"].append(accelerator.gather_for_metrics(batch["id"].tolist()))
    return ids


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
    record["accumulation"] = accumulation(folder)
    record["gathered"] = {name: gathered(folder, options) for name, options in GATHERED.items()}
    save_record(folder, rank, record)
