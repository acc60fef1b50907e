"""A job for any launcher: one epoch of DDP that resumes from its last checkpoint, if there is one."""

import argparse
import sys
import time
from dataclasses import asdict
from pathlib import Path

import torch
import torch.distributed as dist

from gpu_loader import Loader, World, init_distributed


def main(folder, stop, stop_at):
    launched = World.detect()
    world = init_distributed()
    loader = Loader(folder / "rows", batch_size=8, shuffle=True, device="cpu")
    loader.verify()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    # How often each row has reached the model. It is saved and lost together with the weights.
    seen = torch.zeros(loader.num_rows, dtype=torch.int64)
    path, resumed_rows = folder / "checkpoint.pt", 0
    if path.exists():
        checkpoint = torch.load(path, weights_only=True)
        model.load_state_dict(checkpoint["model"])
        loader.load_state_dict(checkpoint["loader"])
        seen = checkpoint["seen"]
        resumed_rows = int(seen.sum())

    for step, batch in enumerate(loader, 1):
        if step == stop_at and world.rank == 1 and not resumed_rows:
            interrupt(stop, folder)
        optimizer.zero_grad()
        (model(batch["x"][:, None])[:, 0] - batch["y"]).square().mean().backward()
        optimizer.step()
        counts = batch["id"].bincount(minlength=len(seen))
        dist.all_reduce(counts)
        seen += counts
        if step % 3 == 0 and world.rank == 0:
            torch.save({"model": model.state_dict(), "loader": loader.state_dict(), "seen": seen}, path)
    result = {"seen": seen, "resumed_rows": resumed_rows, **asdict(launched)}
    torch.save(result, folder / f"result-{world.rank}.pt")


def interrupt(stop, folder):
    if stop == "raise":
        raise RuntimeError("rank 1 gives up")
    if stop == "exit":
        sys.exit("rank 1 gives up")
    (folder / "waiting").touch()
    time.sleep(600)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--stop", choices=["raise", "exit", "wait"])
    arguments = parser.parse_args()
    main(arguments.folder, arguments.stop, stop_at=8 if arguments.stop else None)
