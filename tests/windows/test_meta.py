"""Meta tensors have no values, so whatever would wait for a GPU fails on them."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gpu_loader import Loader
from gpu_loader.cli.doctor.specimen import COLUMNS
from gpu_loader.windows.gpu.gather import gather_lists


class Watch(TorchDispatchMode):
    """Notes the operations of this thread, and those among them that touch the host."""

    def __init__(self):
        super().__init__()
        self.operations, self.on_host = [], []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        tensors = [
            leaf for leaf in tree_leaves((arguments, options, result)) if isinstance(leaf, torch.Tensor)
        ]
        self.operations.append(operation)
        if not all(tensor.is_meta for tensor in tensors):
            self.on_host.append(operation)
        return result


@pytest.mark.parametrize(
    "arguments",
    [{}, {"shuffle": True, "shuffle_buffer": 240}, {"shuffle": True, "lanes": 2, "pad_last": True}],
    ids=["in-order", "shuffled", "padded-lanes"],
)
def test_batches_need_no_host_tensor_and_no_value_from_the_device(specimen, arguments):
    def shapes(batches):
        return [{n: (t.dtype, t.shape) for n, t in batch.items() if n != "key"} for batch in batches]

    options = {"columns": COLUMNS, "batch_size": 110, **arguments}
    with Watch() as watch:
        batches = list(Loader(specimen, device="meta", **options))
    assert watch.operations
    assert watch.on_host == []
    assert all(held.is_meta for batch in batches for name, held in batch.items() if name != "key")
    assert shapes(batches) == shapes(Loader(specimen, device="cpu", **options))


def test_the_gather_makes_no_host_tensor():
    values, offsets, order = (torch.empty(size, dtype=torch.int64, device="meta") for size in (9, 5, 4))
    with Watch() as watch:
        assert [len(part) for part in gather_lists(values, offsets, order)] == [9, 5]
    assert watch.on_host == []
