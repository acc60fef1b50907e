"""Compile the few inner loops that numpy cannot run fast enough."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray

_Args = ParamSpec("_Args")
_Result = TypeVar("_Result")
_njit: Any = numba.njit


def kernel(function: Callable[_Args, _Result]) -> Callable[_Args, _Result]:
    """Compile on first use to code that runs without the GIL, and keep it on disk for the next job."""
    try:
        compiled = _njit(nogil=True, error_model="numpy", cache=True)(function)
    except RuntimeError:  # No folder is writable, as in a read-only container.
        compiled = _njit(nogil=True, error_model="numpy")(function)
    return cast(Callable[_Args, _Result], compiled)


def _unaligned_load(bits: int) -> Any:
    def typer(_context: Any, data: Any, at: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            start = context.make_array(signature.args[0])(context, builder, args[0]).data
            address = builder.bitcast(builder.gep(start, [args[1]]), ir.IntType(bits).as_pointer())
            return builder.load(address, align=1)

        return getattr(numba, f"uint{bits}")(data, numba.int64), emit

    return intrinsic(typer)


# For kernels only: the little-endian word at any offset of a byte array, with no bounds check.
load_u32: Callable[[NDArray[np.uint8], Any], np.uint32] = _unaligned_load(32)
load_u64: Callable[[NDArray[np.uint8], Any], np.uint64] = _unaligned_load(64)
