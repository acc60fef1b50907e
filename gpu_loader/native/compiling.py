"""Compile the few inner loops that numpy cannot run fast enough."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba

_Args = ParamSpec("_Args")
_Result = TypeVar("_Result")
_njit: Any = numba.njit


def kernel(function: Callable[_Args, _Result]) -> Callable[_Args, _Result]:
    """Compile on first use to code that runs without the GIL, and keep it on disk for the next job."""
    return _compile(function, _nrt=True)


def brief_kernel(function: Callable[_Args, _Result]) -> Callable[_Args, _Result]:
    """A kernel that keeps the GIL, because it ends sooner than the GIL could be had back."""
    return _compile(function, _nrt=True, nogil=False)


def lean_kernel(function: Callable[_Args, _Result]) -> Callable[_Args, _Result]:
    """A kernel that allocates nothing, and so need not count references to each array that it passes on."""
    return _compile(function, _nrt=False)


def inlined(function: Callable[_Args, _Result]) -> Callable[_Args, _Result]:
    """A lean kernel that is too short to be worth a call."""
    return _compile(function, _nrt=False, forceinline=True)


def _compile(function: Callable[_Args, _Result], **options: bool) -> Callable[_Args, _Result]:
    options.setdefault("nogil", True)
    try:
        compiled = _njit(error_model="numpy", cache=True, **options)(function)
    except RuntimeError:  # No folder is writable, as in a read-only container.
        compiled = _njit(error_model="numpy", **options)(function)
    return cast(Callable[_Args, _Result], compiled)
