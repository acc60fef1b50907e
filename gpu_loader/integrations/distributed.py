"""Start torch.distributed under any launcher."""

import atexit
import socket
import sys
import time
import uuid
from datetime import timedelta
from numbers import Real

import torch
import torch.distributed as dist
from torch.distributed import HashStore, PrefixStore, Store, TCPStore  # type: ignore[attr-defined]
from torch.distributed.constants import default_pg_timeout
from torch.distributed.rendezvous import rendezvous

from gpu_loader.errors import ArgumentError, WorldError
from gpu_loader.world import World, environment, running
from gpu_loader.world.collective import all_gather_bytes
from gpu_loader.world.devices import resolve_device
from gpu_loader.world.mpi import abort_on_uncaught_exception, start_mpi

__all__ = ["init_distributed"]


def init_distributed(*, timeout: float | timedelta | None = None) -> World:
    """Start torch.distributed, make this rank's GPU current, and return this rank's place.

    CPU tensors travel over gloo and CUDA tensors over NCCL. A lone process gets a group of one, so that the
    same script runs without a launcher. A group that is already running is kept. Afterwards, an uncaught
    exception on one rank of an MPI job ends them all.

    Args:
        timeout: Seconds to wait for the other ranks, here and in each collective. The default is torch's for
            a process group, 30 minutes.
    """
    limit = _time_limit(timeout)
    abort_on_uncaught_exception()
    if dist.is_initialized():
        return World.detect()
    launch = environment.launch()
    if launch.size is None and launch.launcher in environment.MPI_LAUNCHERS:
        start_mpi()
    world = World.detect()
    device = resolve_device(None, world)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
    if world.local_size == world.size and not environment.has_meeting_point():
        environment.keep_gloo_on_loopback()
    store = _store(world, limit)
    dist.init_process_group(backend, store=store, rank=world.rank, world_size=world.size, timeout=limit)
    atexit.register(_stop)
    return World.detect()


def _time_limit(timeout: object) -> timedelta:
    if timeout is None:
        return default_pg_timeout
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    # torch counts in milliseconds, and takes none of them for no limit.
    if isinstance(seconds, bool) or not isinstance(seconds, Real) or not 0.001 <= float(seconds) <= 2e6:
        raise ArgumentError(
            f"timeout must be seconds, from 0.001 to 2000000, or a timedelta; not {timeout!r}"
        )
    return timedelta(seconds=float(seconds))


def _store(world: World, limit: timedelta) -> Store | None:
    """Where the ranks find each other. None leaves it to MASTER_ADDR and MASTER_PORT."""
    if world.size == 1:
        return HashStore()
    if world.launcher == "torchrun":
        store, _, _ = next(rendezvous("env://", timeout=limit))
        return PrefixStore(_name_this_attempt(PrefixStore("gpu_loader", store), world, limit), store)
    if environment.has_meeting_point():
        return None
    if environment.is_slurm_task():
        host, port = environment.slurm_meeting_point()
        return TCPStore(host, port, world.size, is_master=world.rank == 0, timeout=limit)
    if world.launcher == "horovod":
        _start_horovod()
    elif world.launcher not in environment.MPI_LAUNCHERS:
        raise WorldError(
            f"this is rank {world.rank} of {world.size}, but nothing says where the ranks meet; "
            "set MASTER_ADDR to rank 0's host, and MASTER_PORT to a free port there"
        )
    return _announced_store(world, limit)


def _name_this_attempt(store: Store, world: World, limit: timedelta) -> str:
    """Agree on a new prefix, because torchrun's store still holds the dead ranks' addresses after a restart.

    Its restart count will not do, since each machine keeps its own. A rank trusts only the answer to a
    question that it has just made up.
    """
    name = uuid.uuid4().hex
    if world.rank:
        store.set(f"question/{world.rank}", name)
        name = str(store.get(f"answer/{name}").decode())
        store.set(f"{name}/{world.rank}", "joined")
        return name
    absent, deadline = list(range(1, world.size)), time.monotonic() + limit.total_seconds()
    while absent := [rank for rank in absent if not store.check([f"{name}/{rank}"])]:
        if time.monotonic() > deadline:
            raise WorldError(
                f"rank {absent[0]} has not called init_distributed() in {limit.total_seconds():g} s; every "
                "rank must, and timeout= gives a slow one longer"
            )
        for question in (f"question/{rank}" for rank in absent):
            if store.check([question]):
                store.set(f"answer/{store.get(question).decode()}", name)
        time.sleep(0.01)
    return name


def _announced_store(world: World, limit: timedelta) -> Store:
    """Rank 0 listens on any free port, and tells the others over MPI or Horovod."""
    host = "127.0.0.1" if world.local_size == world.size else socket.gethostname()
    if world.rank == 0:
        store = TCPStore(host, 0, world.size, is_master=True, timeout=limit, wait_for_workers=False)
        all_gather_bytes(f"{host}:{store.port}".encode())
        return store
    host, _, port = all_gather_bytes(b"")[0].decode().rpartition(":")
    return TCPStore(host, int(port), world.size, timeout=limit)


def _start_horovod() -> None:
    if running.horovod():
        return
    try:
        from horovod.torch import init
    except ImportError as error:
        raise WorldError(
            "horovodrun started this job, but Horovod was built without torch; "
            "rebuild it with HOROVOD_WITH_PYTORCH=1, or set MASTER_ADDR and MASTER_PORT"
        ) from error
    init()


def _stop() -> None:
    # After an uncaught exception the other ranks may be in a collective, and NCCL would wait for them.
    if dist.is_initialized() and not hasattr(sys, "last_value"):
        dist.destroy_process_group()
    # A gloo thread needs the GIL to let go of the last collective's tensor. If Python is shutting down by the
    # time it gets it, the process aborts, and a finished job looks like a failed one.
    time.sleep(0.1)
