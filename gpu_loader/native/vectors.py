"""Instructions on many values at once. LLVM's portable vectors compile for any processor."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from gpu_loader.native import intrinsics
from gpu_loader.native.intrinsics import I8, I16, I32, I64, intrinsic

MOST_PACKED_BITS = 24
SLACK = 64
"""Bytes that a kernel may read or write past the end of a buffer, which must have room for that."""


def _lanes(numbers: list[int]) -> Any:
    return ir.VectorType(I32, len(numbers))(numbers)


def _load(builder: Any, address: Any, element: Any, count: int) -> Any:
    return builder.load(intrinsics.pointer(builder, address, ir.VectorType(element, count)), align=1)


def _store(builder: Any, address: Any, value: Any, align: int = 1) -> Any:
    return builder.store(value, intrinsics.pointer(builder, address, value.type), align=align)


def _step(builder: Any, address: Any, count: Any, stride: Any) -> Any:
    return builder.add(address, builder.mul(count, stride))


def _cases(builder: Any, value: Any, numbers: Any) -> Iterator[int]:
    """Emits the loop's body once for each constant that `value` may be."""
    done = builder.append_basic_block()
    switch = builder.switch(value, done)
    for number in numbers:
        switch.add_case(I64(number), case := builder.append_basic_block())
        builder.position_at_end(case)
        yield number
        builder.branch(done)
    builder.position_at_end(done)


@contextmanager
def _counting(builder: Any, count: Any) -> Iterator[Any]:
    """A loop that runs `count` times, and at least once."""
    before, loop, done = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    index = builder.phi(I64)
    yield index
    following = builder.add(index, I64(1))
    index.add_incoming(I64(0), before)
    index.add_incoming(following, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, count), loop, done)
    builder.position_at_end(done)


@intrinsic
def copy_16(builder: Any, target: Any, source: Any) -> None:
    _store(builder, target, _load(builder, source, I8, 16))


@intrinsic
def copy_64(builder: Any, target: Any, source: Any) -> None:
    _store(builder, target, _load(builder, source, I8, 64))


@intrinsic
def fill_64(builder: Any, target: Any, word: Any) -> None:
    """Eight copies of an int64."""
    one = builder.insert_element(ir.VectorType(I64, 8)(ir.Undefined), word, I32(0))
    _store(builder, target, builder.shuffle_vector(one, one, _lanes([0] * 8)))


@intrinsic
def zero_bytes(builder: Any, address: Any) -> Any:
    """A bit for each of 64 bytes, set where the byte is 0."""
    octets = _load(builder, address, I8, 64)
    return builder.bitcast(builder.icmp_unsigned("==", octets, octets.type(None)), I64)


@intrinsic
def unpack_bits(builder: Any, out: Any, packed: Any, groups: Any, width: Any) -> None:
    """Groups of eight values of `width` bits, into uint32."""
    words = ir.VectorType(I32, 8)
    # One loop for each width, because only a constant shuffle is portable.
    for bits in _cases(builder, width, range(1, MOST_PACKED_BITS + 1)):
        with _counting(builder, groups) as group:
            octets = _load(builder, _step(builder, packed, group, I64(bits)), I8, 32)
            # Each value's word starts at its first byte, unless all eight fit in one word.
            firsts = [value * bits // 8 if bits > 4 else 0 for value in range(8)]
            order = _lanes([first + octet for first in firsts for octet in range(4)])
            spread = builder.bitcast(builder.shuffle_vector(octets, octets, order), words)
            shifted = builder.lshr(spread, _lanes([n * bits - 8 * first for n, first in enumerate(firsts)]))
            _store(
                builder, _step(builder, out, group, I64(32)), builder.and_(shifted, _lanes([2**bits - 1] * 8))
            )


def _gathered(builder: Any, table: Any, indices: Any, index_kind: Any, size: int) -> Any:
    # By single loads: some processors' gather instruction is several times slower.
    kind = ir.IntType(8 * size)
    run = ir.VectorType(kind, 16)(ir.Undefined)
    for lane in range(16):
        index = builder.load(intrinsics.pointer(builder, indices, index_kind, I64(lane)), align=1)
        value = builder.load(intrinsics.pointer(builder, table, kind, builder.zext(index, I64)), align=1)
        run = builder.insert_element(run, value, I32(lane))
    return run


@intrinsic
def look_up_16(builder: Any, out: Any, table: Any, codes: Any, size: Any) -> None:
    """`out[:16] = table[codes[:16]]`, with uint32 codes."""
    for constant in _cases(builder, size, (1, 2, 4, 8)):
        _store(builder, out, _gathered(builder, table, codes, I32, constant))


@intrinsic
def gather_run(builder: Any, out: Any, values: Any, rows: Any, past_cache: Any, size: Any) -> None:
    """`out[:16] = values[rows[:16]]`, with uint16 rows.

    Writing past the cache spares reading what is overwritten. It needs an address that is a multiple of 64.
    """
    for constant in _cases(builder, size, (1, 2, 4, 8)):
        run = _gathered(builder, values, rows, I16, constant)
        with builder.if_else(builder.icmp_signed("!=", past_cache, I64(0))) as (streamed, cached):
            with streamed:
                store = _store(builder, out, run, align=64)
                store.set_metadata("nontemporal", builder.module.add_metadata([I32(1)]))
            with cached:
                _store(builder, out, run)


@intrinsic
def transpose_tile(builder: Any, out: Any, stride: Any, source: Any, size: Any) -> None:
    """8 by 8 values, from lines of 16 into lines that are `stride` bytes apart."""
    for constant in _cases(builder, size, (1, 2, 4, 8)):
        kind = ir.IntType(8 * constant)
        lines = [_load(builder, builder.add(source, I64(16 * constant * n)), kind, 8) for n in range(8)]
        for distance in (1, 2, 4):
            low = _lanes([lane if not lane & distance else 8 + lane - distance for lane in range(8)])
            high = _lanes([lane + distance if not lane & distance else 8 + lane for lane in range(8)])
            lines = [
                builder.shuffle_vector(
                    lines[n & ~distance], lines[n | distance], high if n & distance else low
                )
                for n in range(8)
            ]
        for number, line in enumerate(lines):
            _store(builder, _step(builder, out, I64(number), stride), line)
