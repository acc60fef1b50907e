"""A stand-in for RMM's choice of a memory resource. `cudf_columns.DeviceBuffer` punishes the default one."""

from types import SimpleNamespace

from tests.stand_ins import cuda


class CudaMemoryResource:
    pass


class CudaAsyncMemoryResource:
    def __init__(self, initial_pool_size=None, release_threshold=None, enable_ipc=False, enable_fabric=False):
        cuda.gpu.require(release_threshold, "the pool would keep from torch all that it has ever held")


def get_current_device_resource():
    cuda.gpu.require(cuda.gpu.has_device, "RMM is asked in a thread with no device set, so about GPU 0")
    return cuda.gpu.memory_resource or CudaMemoryResource()


def set_current_device_resource(mr):
    cuda.gpu.require(cuda.gpu.has_device, "RMM is told in a thread with no device set, so about GPU 0")
    cuda.gpu.memory_resource = mr


MEMBERS = (
    CudaMemoryResource,
    CudaAsyncMemoryResource,
    get_current_device_resource,
    set_current_device_resource,
)
_mr = {member.__name__: member for member in MEMBERS}
MODULES = {"rmm": {"mr": SimpleNamespace(**_mr)}, "rmm.mr": _mr}
