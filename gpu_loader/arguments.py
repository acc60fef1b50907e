"""Checks on single arguments, with errors that give the value and the fix."""

import operator
from collections.abc import Collection
from typing import Any

import numpy as np

from gpu_loader.errors import ArgumentError


def whole_number(
    name: str,
    value: Any,
    least: int | None,
    most: int | None = 2**63 - 1,
    *,
    kind: str = "a whole number",
    bools: bool = False,
) -> int:
    """`value` as a plain int. numpy's integers pass; floats do not, nor bools unless asked."""
    try:
        number = None if isinstance(value, bool) and not bools else operator.index(value)
    except TypeError:
        number = None
    if number is None or (least is not None and number < least):
        bound, hint = "" if least is None else f" of at least {least}", "; call it" * callable(value)
        raise ArgumentError(f"{name} must be {kind}{bound}, not {value!r}{hint}")
    if most is not None and number > most:
        raise ArgumentError(f"{name} must be at most {most}, not {value!r}")
    return number


def flag(name: str, value: object) -> bool:
    """`value` as a plain bool. Text is refused, because "False" would count as true."""
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise ArgumentError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def one_of(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
