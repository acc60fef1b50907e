"""The kinds of object that `group=` accepts."""

from typing import Any

from gpu_loader.errors import ArgumentError, WorldError

# What torch.distributed.new_group returns on the ranks that it leaves out.
_NOT_A_MEMBER = -100


def rank_and_size(group: Any) -> tuple[int, int]:
    """This process's place in a ProcessGroup, DeviceMesh, mpi4py communicator or mpu."""
    if hasattr(group, "get_data_parallel_rank"):
        return int(group.get_data_parallel_rank()), int(group.get_data_parallel_world_size())
    group = communicator(group)
    if is_mpi(group):
        return group.Get_rank(), group.Get_size()
    return group.rank(), group.size()


def communicator(group: Any) -> Any:
    """The ProcessGroup or mpi4py communicator behind any kind of `group=`."""
    if hasattr(group, "get_data_parallel_group"):
        group = group.get_data_parallel_group()
    elif hasattr(group, "mesh_dim_names"):
        group = _mesh_group(group)
    if (is_mpi(group) and not group) or (isinstance(group, int) and group == _NOT_A_MEMBER):
        raise _outsider()
    if not is_mpi(group) and not all(callable(getattr(group, name, None)) for name in ("rank", "size")):
        raise ArgumentError(
            "group must be a ProcessGroup, a DeviceMesh dimension, an mpi4py communicator or an mpu with "
            f"get_data_parallel_rank(), not {type(group).__name__}"
        )
    return group


def is_mpi(group: object) -> bool:
    return hasattr(group, "Get_rank")


def _mesh_group(mesh: Any) -> Any:
    if mesh.ndim != 1:
        raise ArgumentError(
            f"group is a DeviceMesh with {mesh.ndim} dimensions {mesh.mesh_dim_names or ''}; "
            'pass the data-parallel one, such as mesh["dp"]'
        )
    if mesh.get_coordinate() is None:
        raise _outsider()
    return mesh.get_group()


def _outsider() -> WorldError:
    return WorldError("this process is not a member of group; pass the data-parallel group that it is in")
