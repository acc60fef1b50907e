"""Rank and size, from the arguments, a group, torch.distributed or the launcher."""

from dataclasses import dataclass

from gpu_loader.arguments import whole_number
from gpu_loader.errors import ArgumentError, WorldError
from gpu_loader.world import environment, groups, running

# The plan holds a few integers for each rank.
MAX_RANKS = 2**20


@dataclass(frozen=True)
class World:
    """This process's place among the ranks that share the data, and among those on its machine.

    `launcher` says where `rank` and `size` came from. `local_rank` and `local_size` always count the
    processes on this machine, so that ranks which read the same rows still get a GPU each.
    """

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    launcher: str = "none"

    @classmethod
    def detect(cls, rank: int | None = None, size: int | None = None, group: object = None) -> "World":
        """Look at the process as it is now. Runs no collective, and starts neither MPI nor CUDA."""
        distributed = running.torch_distributed()
        started = (distributed.get_rank(), distributed.get_world_size()) if distributed else None
        if rank is not None or size is not None:
            place, source = _checked(rank, size), "arguments"
        elif group is not None:
            place, source = groups.rank_and_size(group), "group"
        elif started:
            place, source = started, "torch.distributed"
        else:
            place, source = _launched()
        if place[1] > MAX_RANKS:
            raise WorldError(
                f"a size of {place[1]:,} ({source}) is past the limit of {MAX_RANKS:,} ranks; "
                "check global_size, or the launcher's variables"
            )
        return cls(*place, *environment.local_place(started), source)


def _checked(rank: object, size: object) -> tuple[int, int]:
    if size is None:
        raise ArgumentError(
            f"global_rank={rank!r} was given without global_size; pass both, or neither to take them from "
            f"the launcher. Merlin's second argument is the batch size: here that is batch_size={rank!r}"
        )
    if rank is None:
        raise ArgumentError(
            f"global_size={size!r} was given without global_rank; pass both, or neither to take them from "
            "the launcher. The rows per step are batch_size="
        )
    rank = whole_number("global_rank", rank, None, None, kind="an int")
    size = whole_number("global_size", size, 1, None, kind="an int")
    if not 0 <= rank < size:
        raise ArgumentError(f"global_rank={rank} is outside global_size={size}; ranks are 0 to {size - 1}")
    return rank, size


def _launched() -> tuple[tuple[int, int], str]:
    launch = environment.launch()
    # An elastic Horovod job changes its ranks without changing Python's copy of the environment.
    if launch.launcher == "horovod" and (horovod := running.horovod()):
        return (horovod.rank(), horovod.size()), launch.launcher
    if launch.size is not None:
        return (launch.rank, launch.size), launch.launcher
    if launch.launcher not in environment.MPI_LAUNCHERS:
        fix = "set WORLD_SIZE beside RANK, or unset RANK"
    elif mpi := running.mpi():
        return groups.rank_and_size(mpi.COMM_WORLD), launch.launcher
    else:
        fix = "call gpu_loader.init_distributed() or run `from mpi4py import MPI` first"
    # Going on as the only rank would have every process train on all the rows.
    raise WorldError(
        f"the launcher ({launch.launcher}) made this rank {launch.rank}, but did not say of how many; "
        f"{fix}, or pass global_rank and global_size"
    )
