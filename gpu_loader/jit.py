"""Compile the few inner loops that numpy cannot run fast enough."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba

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
