"""The id of a string: XXH64 of its bytes with seed 0, top bit cleared."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_loader.arguments import whole_number
from gpu_loader.errors import ArgumentError
from gpu_loader.native.compiling import inlined, kernel
from gpu_loader.native.intrinsics import load_u32, load_u64

_U = np.uint64
_P1 = _U(0x9E3779B185EBCA87)
_P2 = _U(0xC2B2AE3D27D4EB4F)
_P3 = _U(0x165667B19E3779F9)
_P4 = _U(0x85EBCA77C2B2AE63)
_P5 = _U(0x27D4EB2F165667C5)


def hash_id(value: str | bytes, buckets: int | None = None, reserve: int = 0) -> int:
    """The id that a loader gives this string, so that serving code can compute the same one.

    `buckets` and `reserve` fold it as they do in `Column`.
    """
    if not isinstance(value, str | bytes):
        raise ArgumentError(f"hash_id takes a str or bytes, not {value!r}; integer ids are not hashed")
    check_fold(buckets, reserve)
    try:
        data = np.frombuffer(bytearray(value.encode() if isinstance(value, str) else value), np.uint8)
    except UnicodeEncodeError:
        raise ArgumentError(f"{value!r} has no UTF-8 form, so no column holds it; pass its bytes") from None
    hashed = int(hash_strings(data, np.array([0, len(data)], np.int32))[0])
    return hashed if buckets is None else int(reserve) + hashed % (int(buckets) - int(reserve))


def check_fold(buckets: int | None, reserve: int) -> None:
    whole_number("reserve", reserve, 0)
    if buckets is not None:
        whole_number("buckets", buckets, reserve + 1)
    elif reserve:
        raise ArgumentError(f"reserve={reserve} sets aside the first of the buckets; pass buckets= as well")


@kernel
def hash_strings(data: NDArray[np.uint8], offsets: NDArray[Any]) -> NDArray[np.int64]:
    """The id of each string in Arrow's layout."""
    ids = np.empty(len(offsets) - 1, np.int64)
    for row in range(len(ids)):
        ids[row] = string_id(data, np.int64(offsets[row]), np.int64(offsets[row + 1]))
    return ids


@inlined
def string_id(data: NDArray[np.uint8], at: Any, end: Any) -> np.int64:
    """The id of `data[at:end]`."""
    length = end - at
    state = _P5
    if length >= 32:
        a, b, c, d = _P1 + _P2, _P2, _U(0), _U(0) - _P1
        while at + 32 <= end:
            a = _absorb(a, load_u64(data, at))
            b = _absorb(b, load_u64(data, at + 8))
            c = _absorb(c, load_u64(data, at + 16))
            d = _absorb(d, load_u64(data, at + 24))
            at += 32
        state = _rotate(a, 1) + _rotate(b, 7) + _rotate(c, 12) + _rotate(d, 18)
        for lane in (a, b, c, d):
            state = (state ^ _absorb(_U(0), lane)) * _P1 + _P4
    state += _U(length)
    while at + 8 <= end:
        state = _rotate(state ^ _absorb(_U(0), load_u64(data, at)), 27) * _P1 + _P4
        at += 8
    if at + 4 <= end:
        state = _rotate(state ^ (_U(load_u32(data, at)) * _P1), 23) * _P2 + _P3
        at += 4
    while at < end:
        state = _rotate(state ^ (_U(data[at]) * _P5), 11) * _P1
        at += 1
    state = (state ^ (state >> _U(33))) * _P2
    state = (state ^ (state >> _U(29))) * _P3
    return np.int64((state ^ (state >> _U(32))) & _U(2**63 - 1))


@inlined
def _absorb(state: np.uint64, word: np.uint64) -> np.uint64:
    return _rotate(state + word * _P2, 31) * _P1


@inlined
def _rotate(word: np.uint64, bits: int) -> np.uint64:
    return (word << _U(bits)) | (word >> _U(64 - bits))
