"""Round numbers, dates and durations at which a column may be cut."""

import math
from itertools import pairwise

import numpy as np

from stumpwise.runtime.types import Array

# One threshold is sought between each two of these quantiles. Risk tends to gather in the tails.
_TAIL = np.array([0, 0.004, 0.01, 0.02, 0.035, 0.05])
_SHARES = np.concatenate([_TAIL, np.linspace(0.08, 0.92, 22), 1 - _TAIL[::-1]])
UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
_LARGEST = 1e300


def _roundest(low: float, high: float) -> float:
    """From `low` up to but not including `high`."""
    largest = math.ceil(math.log10(max(abs(low), abs(high), 1e-300)))
    for power in range(largest, max(largest - 17, -300), -1):
        for digit in (10, 5, 2):
            step = digit * 10.0 ** (power - 1)
            nearest = round((low + high) / 2 / step)
            for multiple in (nearest, nearest - 1):
                if low <= (value := float(f"{multiple * digit}e{power - 1}")) < high:
                    return value
    return low


def _digits(value: float) -> int:
    return len(f"{abs(value):.15e}".partition("e")[0].replace(".", "").rstrip("0"))


def _roundest_number(low: float, high: float) -> float:
    """Values heap at round numbers, which leaves little room below them: < 1300 reads better than <= 1298."""
    value = _roundest(low, high)
    return math.nextafter(high, -math.inf) if _digits(value) > max(2, _digits(high)) else value


def _roundest_duration(low: float, high: float) -> float:
    for unit in UNITS.values():
        if (value := _roundest(low / unit, high / unit)).is_integer() and low <= value * unit < high:
            return value * unit
    return _roundest(low, high)


def _roundest_time(low: float, high: float) -> float:
    """Just short of the start of a year, month or day, so that the whole of it lies on one side."""
    for unit in "YMDhms":
        start = float(np.datetime64(math.floor(high), "s").astype(f"M8[{unit}]").astype("M8[s]").astype(np.int64))
        if start > low:
            break
    return math.nextafter(start, -math.inf)


def candidates(values: Array, kind: str) -> Array:
    """Ascending. A value that equals a threshold belongs below it."""
    known = values[np.abs(values) < np.float64(_LARGEST)].astype(np.float64)
    if not len(known):
        return np.empty(0)
    marks = np.unique(np.quantile(known, _SHARES, method="inverted_cdf")).tolist()
    roundest = {"datetime": _roundest_time, "duration": _roundest_duration}.get(kind, _roundest_number)
    return np.unique([roundest(low, high) for low, high in pairwise(marks)])
