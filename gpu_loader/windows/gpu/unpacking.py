"""Look up and permute a packed window on its device. Plain torch, and nothing here waits for the device."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gpu_loader.engines.packed import CODE_SIZE, FIRST, TABLE, Coded, Packed, Region
from gpu_loader.windows.block import torch_dtype

# Values that are looked up at a time. Each needs some 14 bytes meanwhile.
_VALUES_AT_ONCE = 2**23
_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def unpack(packed: Packed, buffer: Tensor, rows: int, order: Tensor | None) -> dict[str, Tensor]:
    """The arrays in new memory, with scalars as integers of their size. `buffer` is the device's copy."""
    arrays = {}
    for name, region in packed.plain.items():
        array = _view(buffer, region)
        arrays[name] = array.clone() if order is None else array.index_select(0, order)
    if packed.coded:
        ends = _view(buffer, packed.segment_ends)
        unpacker = _Unpacker(buffer, ends, rows, order)
        for coded in packed.coded:
            arrays.update(zip(coded.names, unpacker.arrays(coded), strict=True))
    return arrays


def _view(buffer: Tensor, region: Region) -> Tensor:
    return buffer[region.start : region.stop].view(torch_dtype(region.dtype)).view(region.shape)


class _Unpacker:
    def __init__(self, buffer: Tensor, ends: Tensor, rows: int, order: Tensor | None) -> None:
        self._buffer = buffer
        self._rows = torch.arange(rows, dtype=ends.dtype, device=ends.device) if order is None else order
        self._rows = self._rows.to(ends.dtype)
        self._segments = torch.bucketize(self._rows, ends, right=True, out_int32=True)

    def arrays(self, coded: Coded) -> Iterator[Tensor]:
        numbers, rows = _view(self._buffer, coded.segments), len(self._rows)
        if not coded.stacked:
            for some in numbers.split(max(1, _VALUES_AT_ONCE // rows), 1):
                # Each in its own memory, or a caller who collects the labels would hold on to all the rest.
                for places in self._places(coded, some, 1, self._rows, self._segments):
                    yield self._taken(places, coded.size)
            return
        step = max(1, _VALUES_AT_ONCE // numbers.shape[2])
        parts = [
            self._taken(self._places(coded, numbers, 0, some[:, None], segments), coded.size)
            for some, segments in zip(self._rows.split(step), self._segments.split(step), strict=True)
        ]
        yield torch.cat(parts) if len(parts) > 1 else parts[0]

    def _places(self, coded: Coded, numbers: Tensor, axis: int, rows: Tensor, segments: Tensor) -> Tensor:
        """Where in the buffer each value lies. `axis` is that of the rows in the result."""

        def for_each_value(number: int) -> Tensor:
            return numbers[number].index_select(axis, segments)

        steps = rows
        if len(coded.code_sizes) > 1:
            code_sizes, places = for_each_value(CODE_SIZE), for_each_value(FIRST).add_(rows)
            for size in filter(None, coded.code_sizes):
                here = code_sizes == size
                # The other segments read code 0 of the buffer, since their places may lie outside it.
                steps = torch.where(here, self._taken(places * here, size), steps)
        elif size := coded.code_sizes[0]:
            steps = self._taken(for_each_value(FIRST).add_(rows), size)
        return for_each_value(TABLE).add_(steps)

    def _taken(self, places: Tensor, size: int) -> Tensor:
        return self._buffer.view(_WORDS[size]).index_select(0, places.view(-1)).view(places.shape)
