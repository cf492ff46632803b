"""The calendar of a column of dates: each one's hour, weekday, day of the month and time of year, as features.

A model cannot extrapolate a date, but these come round again. Each is a whole number, on the clock of UTC, which for a
time without a zone is its own. `STEPS` finds them from the seconds since 1970 with nothing but sums and floored
division, in the manner of Neri and Schneider (2023). Every export follows the same steps in doubles, and so gets the
same numbers.
"""

import datetime
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from stumpwise.runtime.types import Array

_DAY = 86_400  # seconds


class Part(NamedTuple):
    """One feature of a date."""

    title: str
    cycle: float  # the days after which it comes round again
    first: int  # its least value
    names: tuple[str, ...]  # of its values, from that one on


def _ordinal(day: int) -> str:
    return f"{day}{'th' if 10 < day < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(day % 10, 'th')}"


# Spelled out, since those of the standard library follow the locale.
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_LEAP_YEAR = [datetime.date(2000, 1, 1) + datetime.timedelta(days) for days in range(366)]

PARTS = {
    "hour": Part("hour", 1, 0, tuple(f"{hour:02}:00" for hour in range(24))),
    "weekday": Part("weekday", 7, 0, _WEEKDAYS),
    "day_of_month": Part("day of month", 31, 1, tuple(map(_ordinal, range(1, 32)))),
    # Counted as in a leap year, so that a holiday has the same number in every year.
    "day_of_year": Part("time of year", 366, 1, tuple(f"{day.day} {_MONTHS[day.month - 1]}" for day in _LEAP_YEAR)),
}


class Step(NamedTuple):
    """floor((constant + the sum of each factor × an earlier step's value) / divisor)."""

    factors: dict[str, int]
    constant: int = 0
    divisor: int = 1


# Years start on 1 March here, which puts the leap day last. Day 0 is 719,468 days after 1 March of the year 0, 400
# years have 146,097 days, four have 1,461, and five months from March or from August have 153.
STEPS = {
    "hours": Step({"seconds": 1}, 0, 3600),
    "days": Step({"hours": 1}, 0, 24),
    "hour": Step({"hours": 1, "days": -24}),
    "weeks": Step({"days": 1}, 3, 7),  # day 0 was a Thursday
    "weekday": Step({"days": 1, "weeks": -7}, 3),
    "centuries": Step({"days": 4}, 4 * 719_468 + 3, 146_097),
    "in_century": Step({"days": 4, "centuries": -146_097}, 4 * 719_468 + 3, 4),
    "years": Step({"in_century": 4}, 3, 1461),
    "in_year": Step({"in_century": 4, "years": -1461}, 3, 4),
    "months": Step({"in_year": 5}, 2, 153),
    "day_of_month": Step({"in_year": 5, "months": -153}, 7, 5),
    "new_year": Step({"in_year": 1}, 60, 366),  # 1 in January and February
    "day_of_year": Step({"in_year": 1, "new_year": -366}, 61),
}


def steps_to(parts: Iterable[str]) -> dict[str, Step]:
    """The steps that these parts need, in order."""
    needed = set(parts)
    for name in reversed(STEPS):
        if name in needed:
            needed.update(STEPS[name].factors)
    return {name: step for name, step in STEPS.items() if name in needed}


def step_as_text(step: Step, prefix: str) -> str:
    """A step as an expression that C and SQL both read. Each value's name has the `prefix` before it."""
    total = " + ".join([*(f"{factor} * {prefix}{name}" for name, factor in step.factors.items()), str(step.constant)])
    return total if step.divisor == 1 else f"floor(({total}) / {step.divisor}e0)"


def calendar_of(seconds: Array, parts: Sequence[str]) -> list[Array]:
    """These parts of each date. They are NaN where it is missing or infinite."""
    values = {"seconds": seconds}
    with np.errstate(invalid="ignore", over="ignore"):
        for name, (factors, constant, divisor) in steps_to(parts).items():
            total = sum(factor * values[earlier] for earlier, factor in factors.items()) + constant
            values[name] = np.floor(total / divisor)
    return [values[part] for part in parts]


# Which parts a column gets


def extreme_dates(seconds: Array) -> tuple[float, ...]:
    """The dates with the least and the greatest time and of each part, which are all that `parts_spanned` needs."""
    known = seconds[np.isfinite(seconds)]
    if not len(known):
        return ()
    ends = [[values.argmin(), values.argmax()] for values in (known, *calendar_of(known, list(PARTS)))]
    return tuple(np.unique(known[ends]).tolist())


def parts_spanned(dates: Sequence[float]) -> tuple[str, ...]:
    """The parts that vary among these dates, and come round again. One that does not only repeats the date itself."""
    if not dates:
        return ()
    days, values = np.ptp(dates) / _DAY, calendar_of(np.array(dates), list(PARTS))
    return tuple(
        name for (name, part), own in zip(PARTS.items(), values, strict=True) if days > part.cycle and np.ptp(own)
    )


# In words


def suffix(kind: str) -> str:
    """What follows a column's name in that of a feature of this kind: " (weekday)", or for other kinds nothing."""
    return f" ({PARTS[kind].title})" if kind in PARTS else ""


def name_of(part: str, value: float) -> str:
    """The name of the nearest value."""
    _, _, first, names = PARTS[part]
    return names[int(np.clip(round(value) - first, 0, len(names) - 1))]


def describe_range(part: str, above: float, up_to: float) -> str:
    """The values above one number and up to another, such as "Saturday or Sunday" or "07:00 to 09:59"."""
    _, _, first, names = PARTS[part]
    inside = [name for value, name in enumerate(names, first) if above < value <= up_to]
    if not inside:
        return "never"
    if part == "hour":
        return f"{inside[0]} to {inside[-1][:2]}:59"
    return " or ".join(inside) if len(inside) <= 2 else f"{inside[0]} to {inside[-1]}"


def describe_ranges(part: str, edges: Sequence[float]) -> list[str]:
    """Each of the bins between these edges."""
    return [describe_range(part, *ends) for ends in zip([-np.inf, *edges], [*edges, np.inf], strict=True)]


def parse_range(part: str, text: str) -> tuple[float, float]:
    """Undo `describe_range`, in any case. A range that reaches an end of the cycle is open there."""
    _, _, first, names = PARTS[part]
    values = {name.lower(): value for value, name in enumerate(names, first)}
    words = " ".join(text.lower().split())
    ends = re.split(" to | or ", words.replace(":59", ":00"))
    low, high = values.get(ends[0], np.nan), values.get(ends[-1], np.nan)
    if low <= high and describe_range(part, low - 1, high).lower() in (words, words.replace(" to ", " or ")):
        return -np.inf if low == first else low - 1.0, np.inf if high == first + len(names) - 1 else float(high)
    example = describe_range(part, first, first + 3)
    raise ValueError(f"{text!r} is not a range like {example!r}, between {names[0]} and {names[-1]}")
