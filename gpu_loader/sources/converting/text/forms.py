"""The forms that a column's fields take, and the type that follows from them.

Types decide ids, so these rules are part of the format, and do not depend on which rows come first.
"""

import re
from collections.abc import Iterable
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

Forms = dict[str, str]
"""Each form that was seen, with an example."""

MARKERS = ("?", "NA", "n/a", "\\N")
EXACT_IN_FLOAT = 2**53

_DAY = r"\d{4}(-(0[1-9]|1[0-2])-|/(0[1-9]|1[0-2])/)(0[1-9]|[12]\d|3[01])"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_MOMENT = rf"{_DAY}[ T]{_CLOCK}(:[0-5]\d(\.\d{{1,6}})?)?"
_FINE_MOMENT = rf"{_DAY}[ T]{_CLOCK}:[0-5]\d\.\d{{7,9}}"
ZONE = r" ?(Z|UTC|[-+]\d\d(:?\d\d)?)"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]{0,6}\.?"
_ANY_DAY = (
    r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d|\d{4}[-/.]\d\d?[-/.]\d\d?"
    rf"|\d\d?\.?[- ]?{_MONTH},?[- ]?\d\d(\d\d)?|{_MONTH} \d\d?(st|nd|rd|th)?,? \d{{4}}"
)
GAPS = "'\u2019 \u00a0\u202f"
UNITS = "$€£¥%"
_MARKED = rf"(\d{{1,3}}([,.{GAPS}]\d{{3}})+|\d{{1,2}}(,\d\d)+,\d{{3}}|\d+)([,.]\d+)?([eE][-+]?\d+)?"
_SIGN, _UNIT = "[-+\u2212]?", f"([{GAPS}]?[{UNITS}][{GAPS}]?)?"

# The first that fits a field is its form.
_PATTERNS = {
    "marker": "|".join(map(re.escape, MARKERS)),
    "integer": r"[-+]?(0|[1-9]\d*)",
    "text": r"[-+]?0\d+(\.\d*)?([eE][-+]?\d+)?",
    "float": r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?",
    "not finite": r"[-+]?(?i:nan|inf|infinity)",
    "bool": "(?i:true|false)",
    "date": _DAY,
    "moment": _MOMENT,
    "fine moment": _FINE_MOMENT,
    "zoned moment": _MOMENT + ZONE,
    "fine zoned moment": _FINE_MOMENT + ZONE,
    "time": rf"{_CLOCK}:[0-5]\d(\.\d{{1,6}})?",
    "local date": rf"([A-Z][a-z]+,? )?({_ANY_DAY})(,?[ T]\d\d?:\d\d.{{0,20}})?",
    "marked number": rf"{_SIGN}{_UNIT}{_SIGN}{_MARKED}{_UNIT}-?|\({_UNIT}{_MARKED}{_UNIT}\)",
}
_INTEGERS = {"integer", "negative", "long", "unsigned", "huge"}
NUMBERS = {*_INTEGERS, "float", "not finite"}
_LOCAL, _ZONED = {"date", "moment", "fine moment"}, {"zoned moment", "fine zoned moment"}
_DATES = {*_LOCAL, *_ZONED, "local date"}
_PROBE, _MOST_WORDS = 64, 3
_ID = re.compile(r"(?=.*\d)[\w-]+", re.ASCII)
_PAST_FLOATS = {"long", "unsigned", "huge"}


def is_value(field: str) -> bool:
    """Whether a field looks like a number, a date or a truth value, rather than a name."""
    return any(re.fullmatch(pattern, field) for form, pattern in _PATTERNS.items() if form != "marker")


def merged(many: Iterable[Forms]) -> Forms:
    forms: Forms = {}
    for each in many:
        words = list(dict.fromkeys(words_in(forms) + words_in(each)))
        forms = each | forms | _few(words)
    return forms


def words_in(forms: Forms) -> list[str]:
    return forms["word"].split("\0") if "word" in forms else []


def _few(words: list[str]) -> Forms:
    """A few words among numbers are likely ways to write null. More, or an id, make plain text."""
    if len(words) > _MOST_WORDS or any(map(_ID.fullmatch, words)):
        return {"text": words[0]}
    return {"word": "\0".join(words)} if words else {}


def forms_of(fields: pa.Array) -> Forms:
    """Once one field is plain text, the column is, and the rest are not looked at."""
    forms = _forms_of_distinct(fields[:_PROBE].drop_null().unique())
    return (
        forms if "text" in forms or len(fields) <= _PROBE else _forms_of_distinct(fields.unique().drop_null())
    )


def _forms_of_distinct(rest: pa.Array) -> Forms:
    forms: Forms = {}
    for form, pattern in _PATTERNS.items():
        if not len(rest):
            break
        fits = pc.match_substring_regex(rest, f"^({pattern})$")
        found, rest = rest.filter(fits), rest.filter(pc.invert(fits))
        if len(found):
            forms[form] = found[0].as_py()
        if len(found) and form == "integer":
            forms |= _sizes(found)
        if len(found) and form == "float":
            overflowing = found.filter(pc.is_inf(found.cast(pa.float64())))
            forms |= {"text": overflowing[0].as_py()} if len(overflowing) else {}
            whole = found.filter(pc.match_substring_regex(found, r"^[-+]?\d{16,}\.0*$"))
            forms |= _sizes(pc.replace_substring_regex(whole, r"\.0*$", ""))
    return forms | _few(rest[: _MOST_WORDS + 1].to_pylist())


def _sizes(integers: pa.Array) -> Forms:
    negative = integers.filter(pc.match_substring_regex(integers, "^-[1-9]"))[:1]
    long = integers.filter(pc.greater(pc.binary_length(integers), 15))
    # A longer one is past 64 bits whatever follows, and Python refuses to read thousands of digits.
    return sizes_of(int(text[:30]) for text in (*negative.to_pylist(), *long.to_pylist()))


def sizes_of(numbers: Iterable[int]) -> Forms:
    forms: Forms = {}
    for number in numbers:
        if number < 0:
            forms["negative"] = str(number)
        if abs(number) > EXACT_IN_FLOAT:
            form = "long" if -(2**63) <= number < 2**63 else "unsigned" if 0 < number < 2**64 else "huge"
            forms[form] = str(number)
    return forms


def type_for(forms: Forms) -> pa.DataType:
    seen = set(forms) - {"marker"}
    if not seen or seen == {"not finite"}:
        return pa.string()
    if seen <= _INTEGERS:
        if "huge" in seen or {"unsigned", "negative"} <= seen:
            return pa.string()
        return pa.uint64() if "unsigned" in seen else pa.int64()
    if seen <= NUMBERS:
        return pa.float64() if "float" in seen or not seen & _PAST_FLOATS else pa.string()
    if seen == {"date"}:
        return pa.date32()
    if seen <= _LOCAL or seen <= _ZONED:
        unit = "ns" if any(form.startswith("fine") for form in seen) else "us"
        return pa.timestamp(unit, "UTC" if seen <= _ZONED else None)
    return pa.bool_() if seen == {"bool"} else pa.time64("us") if seen == {"time"} else pa.string()


def doubt(forms: Forms) -> tuple[str, list[str]] | None:
    """Why a column of numbers or dates cannot be read without help, and the `types` that would read it."""
    seen = set(forms) - {"marker"}
    if "marked number" in seen and seen <= {*NUMBERS, "marked number"}:
        cause = f"numbers with a decimal comma, thousands marks or a unit, such as {forms['marked number']!r}"
        return cause, ["decimal_comma", "decimal_point"]
    if "local date" in seen and seen <= _DATES:
        example = forms["local date"]
        return f"dates that are not written as 2025-12-31, such as {example!r}", _formats_for(example)
    if seen & _LOCAL and seen & _ZONED and seen <= _DATES:
        return "times with a zone and times without", []
    return None


def rounded_integer(forms: Forms) -> str | None:
    """A whole number past 2**53 in a column of floats."""
    sizes = _PAST_FLOATS & forms.keys()
    return forms[min(sizes)] if sizes and type_for(forms) == pa.float64() else None


def stray_words(forms: Forms) -> list[str]:
    """The few words that make text of a column of numbers or dates."""
    seen = set(forms) - {"marker", "word"}
    if "word" in forms and seen and (seen <= {*NUMBERS, "marked number"} or seen <= _DATES):
        return words_in(forms) if seen != {"not finite"} else []
    is_spoilt = {"integer", "not finite"} <= seen <= NUMBERS and type_for(forms) == pa.string()
    return [forms["not finite"]] if is_spoilt else []


def _formats_for(example: str) -> list[str]:
    orders = ("%d %m %Y", "%m %d %Y", "%Y %m %d", "%d %m %y", "%m %d %y", "%d %b %Y", "%d %b %y", "%d %B %Y")
    days = [*(order.replace(" ", mark) for order in orders for mark in "/.- "), "%b %d, %Y", "%B %d, %Y"]
    clocks = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
    return [day + clock for day in days for clock in clocks if _fits(example, day + clock)] or ["%d/%m/%Y"]


def _fits(text: str, format: str) -> bool:
    try:
        datetime.strptime(text, format)
    except ValueError:
        return False
    return True
