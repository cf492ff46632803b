"""Writing a card's names and bins as text, and reading them back.

The text says exactly what a bin holds, and no spreadsheet takes it for a formula or a date:

    numbers       <= 30      > 30 and <= 50      > 50      (or with < and >=)
    times         < 2024-01-01      > 3 days
    the calendar  is Monday to Friday      is 07:00 to 09:59      is 1 Dec to 31 Dec
    special codes is -7      is 96 or 98
    categories    is "own" or "parents"      is 7      is true      is "rent" or missing
    the last bin  missing      new      missing or new

A threshold is a round decimal, which is just what rows hold. But as a float32, 0.2 is 0.200000003, and would fail
"<= 0.2". So a card's edge is moved by that hair to leave both forms on one side (`edge_for_either_precision`), and is
moved back to be written.
"""

import datetime
import json
import math
import re
from typing import Any, NamedTuple

import numpy as np

from stumpwise.data import calendar
from stumpwise.data.categories import BLANK_CATEGORY, in_either_precision
from stumpwise.data.schema import Schema
from stumpwise.models.terms import Axis

UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}  # in seconds

MISSING, NEW, MISSING_OR_NEW = "missing", "new", "missing or new"
_ANY = {"number": "any value", "datetime": "any date", "duration": "any duration"}

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_NUMERAL = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_VALUE = rf"{_QUOTED}|{_NUMERAL}|true|false|{MISSING}"
_CATEGORIES = rf"is\s+({_VALUE})(\s+or\s+({_VALUE}))*"
_LIKE_A_VALUE = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/. ]*\d[-\d/., ]*|true|false"
_SIDE = re.compile(r"(<=|>=|<|>)\s*(.+)")


def literal(value: Any) -> str:
    """Text in quotes, and a number or truth value bare, as in JSON."""
    if type(value) not in (str, int, float, bool):
        raise ValueError(f"a card's file cannot hold {value!r}; use text, numbers or truth values")
    text = json.dumps(value, ensure_ascii=isinstance(value, str) and not value.isprintable())
    return re.sub(r';(?=[\s"]*[-+=@])', r"\\u003b", text)  # where cells end at semicolons, a formula would follow


def _parse_literal(text: str) -> Any:
    if text.lower() == MISSING:
        return BLANK_CATEGORY
    if text.startswith('"'):
        return json.loads(text, strict=False)
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return int(text) if re.fullmatch(r"[-+]?\d+", text) else _finite(text)


def format_card_name(name: str) -> str:
    """A column's name, in quotes if a spreadsheet could take it for something else, as it takes SEPT2 for a date."""
    ordinary = re.fullmatch(r'[^\W\d][^;"]*(?<!\s)', name) and name.isprintable()
    return name if ordinary and not re.fullmatch(_LIKE_A_VALUE, name, re.IGNORECASE) else literal(name)


def parse_name(text: str) -> str:
    return _parse_literal(text) if re.fullmatch(_QUOTED, text) else text


def format_categories(values: list[Any]) -> str:
    return "is " + " or ".join(MISSING if value == BLANK_CATEGORY else literal(value) for value in values)


def parse_categories(text: str) -> list[Any]:
    if '"' not in text:
        text = text.replace("−", "-")
    if not re.fullmatch(_CATEGORIES, text, re.IGNORECASE):
        raise ValueError(f'{text!r} is not written like: is "rent" or "own", with straight quotes about text')
    return [_parse_literal(found) for found in re.findall(_VALUE, text, re.IGNORECASE)]


def numeral(value: float) -> str:
    """The shortest text that reads back as this number, with no ".0" and no minus on zero."""
    return repr(value + 0.0).removesuffix(".0")


def _format_amount(value: float, kind: str) -> str:
    if kind == "datetime":
        return str(np.datetime_as_string(np.datetime64(round(value * 1e6), "us"), "auto")).replace("T", " ")
    if kind == "duration":
        unit = next((unit for unit, seconds in UNITS.items() if value % seconds == 0), "seconds")
        return f"{numeral(value / UNITS[unit])} {unit}"
    return numeral(value)


def format_time(value: Any) -> str:
    """A date or a duration, as a threshold that `parse_range` reads."""
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return _format_amount(float(value / np.timedelta64(1, "s")), "duration")
    return str(value)


def edge_for_either_precision(edge: float) -> float:
    """The edge of "<= 0.2" or of "< 0.7", moved if the threshold as a float32 would be on its other side."""
    if forms := _decimal_and_float32(edge):
        return max(forms)
    if forms := _decimal_and_float32(math.nextafter(edge, math.inf)):
        return math.nextafter(min(forms), -math.inf)
    return edge


def _decimal_and_float32(value: float) -> list[float]:
    """Both forms of a number, the decimal first; or none if it has more digits than a float32 keeps."""
    forms = in_either_precision(value)
    if any(in_either_precision(form) != forms for form in forms):
        return []
    return sorted(forms, key=lambda form: len(repr(form)))


def as_decimal(value: float) -> float:
    """0.2 for the float32 that stands for it, and any other number as it is."""
    return (_decimal_and_float32(value) or [value])[0]


def _edge_labels(edge: float, kind: str) -> tuple[str, str]:
    """The conditions for lying below an edge and above it.

    An edge that is a hair under a round value is written as that value, with < and >=.
    """
    above = math.nextafter(edge, math.inf)
    is_strict = len(repr(above)) + 2 < len(repr(edge))
    if kind == "number":
        is_strict = not _decimal_and_float32(edge) and (is_strict or bool(_decimal_and_float32(above)))
        edge, above = as_decimal(edge), as_decimal(above)
    if is_strict:
        return f"< {_format_amount(above, kind)}", f">= {_format_amount(above, kind)}"
    return f"<= {_format_amount(edge, kind)}", f"> {_format_amount(edge, kind)}"


def range_labels(sides: list[tuple[str, str]], kind: str) -> list[str]:
    """The bins between thresholds, from each threshold's lower and upper side."""
    between = [f"{low[1]} and {high[0]}" for low, high in zip(sides, sides[1:], strict=False)]
    return [sides[0][0], *between, sides[-1][1]] if sides else [_ANY[kind]]


def categories_by_bin(axis: Axis, schema: Schema) -> list[list[Any]]:
    """The categories of each bin but the last."""
    assert axis.groups is not None
    found: list[list[Any]] = [[] for _ in range(axis.size - 1)]
    for category, place in zip(schema.categories[axis.feature], axis.groups.tolist(), strict=False):
        found[place].append(category)
    return found


def last_category(axis: Axis, schema: Schema) -> str:
    """The label of the last bin of categories. It holds missing values too, unless they are a category."""
    return NEW if BLANK_CATEGORY in schema.categories[axis.feature] else MISSING_OR_NEW


def special_labels(axis: Axis) -> list[str]:
    return ["is " + " or ".join(map(numeral, codes)) for codes in axis.special]


def format_bins(axis: Axis, schema: Schema) -> list[str]:
    """The label of each of an axis's bins."""
    if axis.edges is None:
        return [*map(format_categories, categories_by_bin(axis, schema)), last_category(axis, schema)]
    kind = schema.kind(axis.feature)
    if kind in calendar.PARTS:
        return [*(f"is {words}" for words in calendar.describe_ranges(kind, axis.edges.tolist())), MISSING]
    ranges = range_labels([_edge_labels(edge, kind) for edge in axis.edges.tolist()], kind)
    return [*ranges, *special_labels(axis), MISSING]


class Range(NamedTuple):
    """The values above `low`, up to and including `high`."""

    low: float
    high: float
    kinds: frozenset[str]  # of its ends


def _finite(text: str) -> float:
    value = float(text)
    if not math.isfinite(value):
        raise ValueError(f"{text!r} is too large")
    return value


def _parse_amount(text: str) -> tuple[float, str]:
    """A threshold's value, which for times is in seconds, and its kind."""
    if re.fullmatch(_NUMERAL, text):
        return _finite(text), "number"
    if found := re.fullmatch(rf"({_NUMERAL})\s*(day|hour|minute|second)s?", text):
        return _finite(found[1]) * UNITS[found[2] + "s"], "duration"
    if re.fullmatch(r"\d{4}-\d\d-\d\d([ t][\d:.]+)?", text):
        return datetime.datetime.fromisoformat(text).replace(tzinfo=datetime.UTC).timestamp(), "datetime"
    raise ValueError(f"{text!r} is not a number like 1250.5, a date like 2024-01-31 or a duration like 3 days")


def calendar_part(name: str, labels: list[str]) -> str | None:
    """The part of the calendar that a card's lines are for, if any.

    A column of the user's own may be named like one, but its bins are then comparisons, or categories that JSON reads.
    """
    part = next((part for part in calendar.PARTS if name.endswith(calendar.suffix(part))), None)
    in_words = (label.lower().startswith("is ") and not re.fullmatch(_CATEGORIES, label, re.I) for label in labels)
    return part if part and any(in_words) else None


def is_range(text: str) -> bool:
    """Whether a label is meant as a range, however badly it is written."""
    return text.lower().startswith(("<", ">", "≤", "≥", "any "))


def parse_range(text: str, part: str | None = None) -> Range:
    """Read the label of a bin of numbers or times, or of that `part` of the calendar."""
    if part:
        return Range(*calendar.parse_range(part, re.sub(r"(?i)^is\s", "", text)), frozenset([part]))
    plain = " ".join(text.lower().split()).replace("≤", "<=").replace("≥", ">=").replace("−", "-")
    kinds = {kind for kind, words in _ANY.items() if words == plain}
    if kinds:
        return Range(-math.inf, math.inf, frozenset(kinds))
    ends: dict[str, float] = {}  # under ">" and "<"
    for part in plain.split(" and "):
        found = _SIDE.fullmatch(part)
        if not found or found[1][0] in ends:
            raise ValueError(
                f'the bin {text!r} is not written like: <= 5, > 5 and <= 9, > 9, is -7, is "rent", or missing'
            )
        comparison = found[1]
        value, kind = _parse_amount(found[2])
        if comparison in ("<", ">="):  # the same as <= or > with the double just below
            value = math.nextafter(value, -math.inf)
        ends[comparison[0]] = edge_for_either_precision(value) if kind == "number" else value
        kinds.add(kind)
    low, high = ends.get(">", -math.inf), ends.get("<", math.inf)
    if low >= high:
        raise ValueError(f"no value is {text}")
    return Range(low, high, frozenset(kinds))
