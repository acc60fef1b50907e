"""Send every rank its own bytes, over MPI or torch.distributed. Every rank of the group must call."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from gpu_loader.world import groups
from gpu_loader.world.collective import device_for

# What a rank sends in one call. MPI counts in 32 bits, and NCCL's buffers take a GPU's memory.
BYTES_AT_ONCE = 2**26


def exchange_bytes(payloads: Sequence[bytes], group: Any) -> list[bytes]:
    """`payloads` has one entry for each rank, and so has the result."""
    link, size = groups.communicator(group), len(payloads)
    swap = _over_mpi if groups.is_mpi(link) else _over_torch
    # With its own longest payload from each rank, all know how many calls to make.
    own_longest = max(map(len, payloads))
    headers = np.array([(len(payload), own_longest) for payload in payloads], np.int64)
    answers = swap(link, bytearray(headers.tobytes()), [16] * size, [16] * size)
    lengths, longest = np.frombuffer(answers, np.int64).reshape(-1, 2).T
    step = max(1, BYTES_AT_ONCE // size)
    received: list[list[memoryview]] = [[] for _ in payloads]
    for start in range(0, int(longest.max()), step):
        parts = [memoryview(payload)[start : start + step] for payload in payloads]
        counts = np.clip(lengths - start, 0, step).tolist()
        joined = memoryview(swap(link, bytearray().join(parts), list(map(len, parts)), counts))
        for pieces, (first, stop) in zip(received, pairwise(accumulate(counts, initial=0)), strict=True):
            pieces.append(joined[first:stop])
    return [b"".join(pieces) for pieces in received]


def _over_mpi(communicator: Any, sent: bytearray, sent_counts: list[int], counts: list[int]) -> Any:
    received = bytearray(sum(counts))
    communicator.Alltoallv([sent, sent_counts], [received, counts])
    return received


def _over_torch(group: Any, sent: bytearray, sent_counts: list[int], counts: list[int]) -> Any:
    import torch
    import torch.distributed as dist

    tensor = torch.from_numpy(np.frombuffer(sent, np.uint8)).to(device_for(group))
    received = tensor.new_empty(sum(counts))
    dist.all_to_all_single(received, tensor, counts, sent_counts, group=group)
    return received.cpu().numpy()
