"""The communication libraries that this process has already started. Asking imports and starts none."""

import sys
from typing import Any


def torch_distributed() -> Any:
    """`torch.distributed` if it is initialised, else None."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def horovod() -> Any:
    """`horovod.torch` if it is initialised, else None."""
    module = sys.modules.get("horovod.torch")
    # Without its compiled extension the module imports, but is empty.
    return module if module and hasattr(module, "is_initialized") and module.is_initialized() else None


def mpi() -> Any:
    """`mpi4py.MPI` if it is initialised, else None."""
    module = sys.modules.get("mpi4py.MPI")
    return module if module and module.Is_initialized() and not module.Is_finalized() else None
