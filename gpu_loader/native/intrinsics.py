"""Instructions that numba does not expose, for use inside kernels only. None of them checks bounds.

They are written in LLVM's portable vector types, so they compile for any processor. numba's cache does not
see edits here: delete the `__pycache__` folders after one.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

MOST_PACKED_BITS = 24
UNPACK_REACH = 32
"""The bytes that `unpack_bits` may load from the start of a group."""

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def _instruction(result: Any, emit: Callable[..., Any]) -> Callable[..., Any]:
    """`emit` gets a builder and the arguments: a pointer for an array, an int64 for a number, or None."""

    def typer(_context: Any, *given: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            def lower(kind: Any, value: Any) -> Any:
                if isinstance(kind, numba.types.Array):
                    return context.make_array(kind)(context, builder, value).data
                return None if kind == numba.types.none else context.cast(builder, value, kind, numba.int64)

            return emit(builder, *map(lower, signature.args[0], cgutils.unpack_tuple(builder, packed[0])))

        return result(numba.types.StarArgTuple.from_types(given)), generate

    made: Callable[..., Any] = intrinsic(typer)
    return made


def _at(builder: Any, pointer: Any, index: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), kind.as_pointer())


def _lanes(numbers: list[int]) -> Any:
    return ir.VectorType(_I32, len(numbers))(numbers)


def _load(kind: Any) -> Callable[..., Any]:
    return lambda builder, data, at: builder.load(_at(builder, data, at, kind), align=1)


load_u32 = _instruction(numba.uint32, _load(_I32))
load_u64 = _instruction(numba.uint64, _load(_I64))
"""(bytes, at): the little-endian word at any offset."""


def _move(builder: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> None:
    size = _I64(source.type.pointee.width // 8)
    cgutils.raw_memmove(builder, builder.gep(target, [to]), builder.gep(source, [start]), count, size)


move = _instruction(numba.void, _move)
"""(target, to, source, start, count): `memmove`, counted in elements."""


def _prefetch(builder: Any, array: Any, at: Any) -> None:
    address = _at(builder, array, at, _I8)
    kind = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [address, _I32(0), _I32(3), _I32(1)])


prefetch = _instruction(numba.void, _prefetch)
"""(array, at): start loading this element into the cache."""


def _unpack_bits(builder: Any, out: Any, to: Any, data: Any, at: Any, groups: Any, width: Any) -> None:
    words, octets = ir.VectorType(_I32, 8), ir.VectorType(_I8, UNPACK_REACH)
    done = builder.append_basic_block()
    switch = builder.switch(width, done)
    # One loop for each width, because only a constant shuffle is portable.
    for bits in range(1, MOST_PACKED_BITS + 1):
        switch.add_case(_I64(bits), case := builder.append_basic_block())
        builder.position_at_end(case)
        with cgutils.for_range(builder, groups) as loop:
            start = builder.add(at, builder.mul(loop.index, _I64(bits)))
            packed = builder.load(_at(builder, data, start, octets), align=1)
            # Each value's word starts at its first byte, unless all eight fit in one word.
            firsts = [value * bits // 8 if bits > 4 else 0 for value in range(8)]
            order = _lanes([first + octet for first in firsts for octet in range(4)])
            spread = builder.bitcast(builder.shuffle_vector(packed, packed, order), words)
            shifted = builder.lshr(spread, _lanes([n * bits - 8 * first for n, first in enumerate(firsts)]))
            target = _at(builder, out, builder.add(to, builder.mul(loop.index, _I64(8))), words)
            builder.store(builder.and_(shifted, _lanes([2**bits - 1] * 8)), target, align=4)
        builder.branch(done)
    builder.position_at_end(done)


unpack_bits = _instruction(numba.void, _unpack_bits)
"""(out, to, bytes, at, groups, width): groups of eight values of `width` bits, into uint32."""


def _gather_run(
    builder: Any, out: Any, to: Any, values: Any, codes: Any, rows: Any, first: Any, past_cache: Any
) -> None:
    kind = ir.VectorType(values.type.pointee, 16)
    run = kind(ir.Undefined)
    for step in range(16):
        at = builder.add(first, _I64(step))
        for indices in (rows, codes):
            if indices is not None:
                at = builder.zext(builder.load(builder.gep(indices, [at])), _I64)
        run = builder.insert_element(run, builder.load(builder.gep(values, [at])), _I32(step))
    target = _at(builder, out, to, kind)
    with builder.if_else(cgutils.is_true(builder, past_cache)) as (streamed, cached):
        with streamed:
            store = builder.store(run, target, align=64)
            store.set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))
        with cached:
            builder.store(run, target, align=1)


gather_run = _instruction(numba.void, _gather_run)
"""(out, to, values, codes, rows, first, past_cache): `out[to:to+16] = values[codes[rows[first:first+16]]]`.

`codes` and `rows` may each be None. Writing past the cache spares reading what is overwritten; it needs an
address that is a multiple of 64, and a `fence` before another thread looks.
"""

fence = _instruction(numba.void, lambda builder, _: builder.fence("seq_cst") and None)
"""(array): finish all writes."""


def _transpose_tile(builder: Any, out: Any, to: Any, width: Any, source: Any, start: Any) -> None:
    kind = ir.VectorType(source.type.pointee, 8)
    lines = [
        builder.load(_at(builder, source, builder.add(start, _I64(16 * n)), kind), align=1) for n in range(8)
    ]
    for distance in (1, 2, 4):
        low = _lanes([lane if not lane & distance else 8 + lane - distance for lane in range(8)])
        high = _lanes([lane + distance if not lane & distance else 8 + lane for lane in range(8)])
        lines = [
            builder.shuffle_vector(lines[n & ~distance], lines[n | distance], high if n & distance else low)
            for n in range(8)
        ]
    for number, line in enumerate(lines):
        builder.store(
            line, _at(builder, out, builder.add(to, builder.mul(width, _I64(number))), kind), align=1
        )


transpose_tile = _instruction(numba.void, _transpose_tile)
"""(out, to, width, source, start): 8 by 8 values, from lines 16 apart into lines `width` apart."""


def _move_16(builder: Any, target: Any, to: Any, source: Any, start: Any) -> None:
    kind = ir.VectorType(source.type.pointee, 16)
    builder.store(
        builder.load(_at(builder, source, start, kind), align=1), _at(builder, target, to, kind), align=1
    )


move_16 = _instruction(numba.void, _move_16)
"""(target, to, source, start): sixteen elements, with no branch."""
