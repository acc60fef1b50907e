"""The type of a partition key, from the ways in which writers spell its values."""

import math
import re
from collections.abc import Callable, Sequence
from datetime import date, datetime
from typing import Any

import pyarrow as pa

NULL = "__HIVE_DEFAULT_PARTITION__"
# What DuckDB, pandas and fastparquet write instead.
_OTHER_NULLS = {"NULL", "None", "<NA>", "NaT"}

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_DAY = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_TIME = _DAY + r"[ T][0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,6}0{0,3})?)?"


def _float(text: str) -> float:
    number = float(text)
    # `12e45678` is an id, and so is a whole number with more digits than a float keeps.
    if text[-1].isdigit() and (math.isinf(number) or (text.lstrip("-").isdigit() and number != int(text))):
        raise ValueError(text)
    return number


_SPELLINGS: list[tuple[str, Callable[[str], Any], pa.DataType]] = [
    (r"(?i:true|false)", lambda text: text.lower() == "true", pa.bool_()),
    (r"-?[0-9]+", int, pa.int64()),
    (r"-?([0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?|(?i:nan|inf|infinity))", _float, pa.float64()),
    (_DAY, date.fromisoformat, pa.date32()),
    (_TIME, datetime.fromisoformat, pa.timestamp("us")),
    (_TIME + r"(Z|[-+][0-9]{2}(:?[0-9]{2})?)", datetime.fromisoformat, pa.timestamp("us", "UTC")),
]


def plain_values(texts: Sequence[str | None]) -> pa.Array:
    """Integers if every value is spelt as one would print it, and otherwise strings."""
    known = (text for text in texts if text is not None)
    integers = all(_PLAIN_INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 for text in known)
    return pa.array(texts, pa.string()).cast(pa.int64() if integers else pa.string())


def inferred_values(texts: Sequence[str | None]) -> pa.Array:
    """The first type that takes every value, and keeps different spellings apart."""
    texts = [None if text in _OTHER_NULLS else text for text in texts]
    known = {text for text in texts if text is not None}
    for pattern, parse, kind in _SPELLINGS if known else ():
        if all(re.fullmatch(pattern, text) for text in known):
            try:
                parsed = {text: parse(text) for text in known}
                values = pa.array([text and parsed[text] for text in texts], kind)
            except (ValueError, OverflowError):
                break
            # `7` and `007` are two ids.
            if kind != pa.int64() or len(set(parsed.values())) == len(known):
                return values
            break
    return plain_values(texts)
