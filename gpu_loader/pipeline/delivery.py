"""The last stretch to the caller: the transform, the label, and a description of what arrives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import torch

from gpu_loader.columns.layout import BatchLayout
from gpu_loader.errors import ArgumentError, ColumnError
from gpu_loader.pipeline.batches import Batch
from gpu_loader.windows.block import torch_dtype


@dataclass(frozen=True)
class Output:
    """The type and shape of one entry of a batch."""

    dtype: torch.dtype | pa.DataType
    """For a column with `raw=True`, this is an Arrow type."""
    shape: tuple[int | None, ...]
    """None stands for a size that depends on the batch."""
    keys: tuple[str, ...] = field(default=(), repr=False)
    """The columns of a `Keyed`, in order."""


def describe(layout: BatchLayout) -> dict[str, Output]:
    return {
        name: Output(torch_dtype(dtype) if isinstance(dtype, str) else dtype, (None, *shape), keys)
        for name, _, dtype, shape, keys in layout.batch_arrays
    }


class Delivery:
    def __init__(self, transform: Callable[[Batch], Batch] | None, label: str | Sequence[str] | None) -> None:
        if transform is not None and not callable(transform):
            raise ArgumentError(f"transform must be one function from dict to dict, not {transform!r}")
        labels = [] if label is None else [label] if isinstance(label, str) else label
        if not isinstance(labels, list | tuple) or not all(isinstance(name, str) for name in labels):
            raise ArgumentError(
                f"label takes a name or a list of names, not {label!r}; a Column goes in columns="
            )
        if len(set(labels)) < len(labels):
            raise ArgumentError(f"label={label!r} names a column twice; list each once")
        self._transform, self._label, self.labels = transform, label, tuple(labels)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Delivery) and vars(self) == vars(other)

    def deliver(self, batch: Batch) -> Any:
        if self._transform is not None:
            batch = self._transformed(self._transform(batch))
        if self._label is None:
            return batch
        if isinstance(self._label, str):
            return batch, batch.pop(self._label)
        return batch, {name: batch.pop(name) for name in self.labels}

    def _transformed(self, batch: Any) -> Any:
        if batch is None or (self._label is not None and not isinstance(batch, Mapping)):
            raise ArgumentError(
                f"transform must return the batch as a dict, and returned {type(batch).__name__}"
            )
        for name in self.labels:
            if name not in batch:
                raise ColumnError(
                    f"label {name!r} is not in the batch that transform returned, only {list(batch)}"
                )
        return batch if self._label is None else dict(batch)
