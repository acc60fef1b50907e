"""Seeded permutations in plain integer arithmetic.

Checkpoints depend on every constant here, and no library's generator is involved, so that an upgrade
never changes the order.
"""

import numpy as np
from numpy.typing import NDArray

from gpu_loader.native.compiling import kernel

_WORD = 2**64 - 1
_ROUNDS = 6
# Narrower halves would favour some orders of a short piece.
_LEAST_BITS = 8
_BLOCK = 2**_LEAST_BITS


@kernel
def child_key(key: np.uint64, number: np.uint64) -> np.uint64:
    """The `number`-th output of SplitMix64 seeded with `key`."""
    word = key + (number + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


def derive_key(*parts: int) -> np.uint64:
    """One key from several integers. Each is mixed in before the next, so (1, 0) is not (0, 1)."""
    key = np.uint64(0)
    for part in parts:
        key = np.uint64(child_key(key, np.uint64(part & _WORD)))
    return key


@kernel
def _scramble(half: np.uint32, key: np.uint32, shift: np.uint32) -> np.uint32:
    # The casts keep every step in 32 bits, which lets the compiler run eight at once.
    word = np.uint32(np.uint32(half + key) * np.uint32(0x85EBCA6B))
    word = np.uint32(np.uint32(word ^ (word >> np.uint32(15))) * np.uint32(0xC2B2AE35))
    return np.uint32(word >> shift)


@kernel
def fill_permutation(out: NDArray[np.uint32], key: np.uint64, base: int) -> None:
    """Write `base` plus a permutation of `range(len(out))`.

    A Feistel network permutes the next power of two, and the outputs below `len(out)` are kept in order.
    """
    count = len(out)
    bits = _LEAST_BITS
    while (1 << bits) < count:
        bits += 1
    low_bits = np.uint32(bits // 2)
    low_mask = np.uint32((1 << (bits // 2)) - 1)
    to_low = np.uint32(32 - bits // 2)
    to_high = np.uint32(32 - (bits - bits // 2))
    keys = np.empty(_ROUNDS, np.uint32)
    for turn in range(_ROUNDS):
        keys[turn] = np.uint32(child_key(key, np.uint64(turn)) >> np.uint64(32))
    block = np.empty(_BLOCK, np.uint32)
    kept = np.uint64(0)
    for first in range(0, 1 << bits, _BLOCK):
        for at in range(_BLOCK):
            word = np.uint32(first + at)
            high, low = np.uint32(word >> low_bits), np.uint32(word & low_mask)
            for turn in range(0, _ROUNDS, 2):
                high = np.uint32(high ^ _scramble(low, keys[turn], to_high))
                low = np.uint32(low ^ _scramble(high, keys[turn + 1], to_low))
            block[at] = np.uint32(high << low_bits) | low
        for at in range(_BLOCK):
            if kept == np.uint64(count):
                return
            # Stored always and kept by the count: a branch here would be mispredicted half the time.
            out[kept] = block[at] + base
            kept += np.uint64(block[at] < count)


def seeded_order(count: int, *parts: int) -> NDArray[np.int64]:
    """A permutation of `range(count)` that depends on `parts` alone."""
    order = np.empty(count, np.uint32)
    fill_permutation(order, derive_key(*parts), 0)
    return order.astype(np.int64)
