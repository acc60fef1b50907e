"""Hand batches to JAX, without a copy where DLPack allows."""

from collections.abc import Mapping
from typing import Any

import jax
import torch

from gpu_loader.errors import DataError

__all__ = ["to_jax"]

_WIDE = {torch.int64: torch.int32, torch.uint64: torch.uint32, torch.float64: torch.float32}


def to_jax(batch: Any) -> Any:
    """A batch with each tensor as a `jax.Array` on JAX's default platform. Raw columns stay as they are.

    Unless `jax_enable_x64` is set, JAX holds 32 bits. A value that would change by that raises `DataError`.
    """
    return _converted(batch, "label")


def _converted(item: Any, name: str) -> Any:
    if isinstance(item, Mapping):
        return {key: _converted(each, key) for key, each in item.items()}
    if isinstance(item, tuple | list):
        parts = [_converted(each, name) for each in item]
        return item._make(parts) if hasattr(item, "_make") else type(item)(parts)
    if not isinstance(item, torch.Tensor):
        return item
    if item.dtype in _WIDE and not jax.config.jax_enable_x64:
        item = _narrowed(item, name)
    if item.is_cuda and jax.default_backend() != "gpu":
        item = item.cpu()
    array = jax.dlpack.from_dlpack(item.detach().contiguous())
    # An array that stayed on the CPU would pull the whole computation there.
    on_default = item.is_cuda or jax.default_backend() == "cpu"
    return array if on_default else jax.device_put(array, jax.local_devices()[0])


def _narrowed(tensor: torch.Tensor, name: str) -> torch.Tensor:
    narrow = tensor.to(_WIDE[tensor.dtype])
    back = narrow.to(tensor.dtype)
    changed = (back != tensor) & (tensor == tensor)  # A NaN differs from itself.
    if changed.any():
        fix = f"dtype={narrow.dtype}" if tensor.is_floating_point() else "buckets="
        raise DataError(
            f"{name!r} holds {tensor.flatten()[changed.flatten().nonzero()[0, 0]].item()}, which JAX would "
            f"change by cutting it to 32 bits; give its Column {fix}, or set jax_enable_x64"
        )
    return narrow
