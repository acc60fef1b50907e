"""A job for `mpirun -np 4`: records what each kind of group and collective gives this rank."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

from gpu_loader import Loader, LoaderError, World, init_distributed
from gpu_loader.world.collective import all_gather_bytes, verify_same


def attempt(action):
    try:
        return action()
    except LoaderError as error:
        return f"{type(error).__name__}: {error}"


def gather(rank, group=None):
    return [part.hex() for part in all_gather_bytes(b"\xff\x00" * rank, group)]


def through(group, rank):
    loader = Loader(rows, batch_size=32, shuffle=True, group=group, device="cpu")
    loader.verify()
    return {
        "place": [loader.world.rank, loader.world.size, loader.world.local_rank],
        "ids": [batch["id"].tolist() for batch in loader],
        "gathered": gather(rank, group),
    }


def train_on_lanes(group):
    """Two epochs at a global batch of 48, with the gradient of the global batch's mean loss."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    parallel = torch.nn.parallel.DistributedDataParallel(model, process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    options = {"batch_size": 48 // group.size(), "shuffle": True, "drop_last": True, "device": "cpu"}
    for batch in Loader(rows, lanes=4, group=group, **options).repeat(2):
        optimizer.zero_grad()
        (parallel(batch["x"][:, None])[:, 0] - batch["y"]).square().mean().backward()
        optimizer.step()
    return torch.nn.utils.parameters_to_vector(model.parameters()).tolist()


def main():
    rank = World.detect().rank
    seen = {"over mpi": gather(rank)}
    world = init_distributed()
    assert init_distributed() == world
    seen["over torch"] = gather(rank)
    seen["all empty"] = gather(0)

    from mpi4py import MPI

    # Ranks 0 and 1 hold one replica of the model, and 2 and 3 the other.
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    pair = mesh["dp"].get_group()
    mpu = SimpleNamespace(
        get_data_parallel_rank=pair.rank,
        get_data_parallel_world_size=pair.size,
        get_data_parallel_group=lambda: pair,
    )
    groups = {"mesh": mesh["dp"], "process group": pair, "mpi": MPI.COMM_WORLD.Split(rank % 2), "mpu": mpu}
    seen |= {name: through(group, rank) for name, group in groups.items()}
    seen["whole mesh"] = attempt(lambda: World.detect(group=mesh).rank)
    first_only = dist.new_group([0]), MPI.COMM_WORLD.Split(MPI.UNDEFINED if rank else 0)
    seen["outsider"] = [attempt(lambda group=group: World.detect(group=group).rank) for group in first_only]

    files = [f"part-{n}.parquet ({9 if (n, rank) == (77_777, 2) else 8} rows)" for n in range(100_000)]
    seen["other file"] = attempt(lambda: verify_same({"seed": 0, "files": files}, world, None))
    seen["other seed"] = attempt(Loader(rows, shuffle=True, seed=rank // 2).verify)
    seen["same rank"] = attempt(Loader(rows, min(rank, 2), 4).verify)
    seen["other size"] = attempt(Loader(rows, rank, 4 + rank // 3).verify)

    alone, _ = dist.new_subgroups(1)
    seen["weights"] = [train_on_lanes(group) for group in (alone, pair, dist.group.WORLD)]
    (rows.parent / f"{rank}.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    rows = Path(sys.argv[1])
    main()
