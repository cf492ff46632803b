"""One term's step, from the sums of the gradient and the curvature in its cells. No row is read.

`sums[cell]` holds the two. A step is a Newton step under a ridge penalty, which is looser for the parts that gain
more: a soft form of boosting's greedy choice. Each function returns the gain that was on offer.
"""

import math
from typing import NamedTuple

from stumpwise.runtime.jit import inline, inner
from stumpwise.runtime.types import Array

TINY = 1e-300
_BLANK = 0.3  # how readily blanks part from the rest, against all of a curve's stumps together


class Pace(NamedTuple):
    rate: float  # how loose the penalty is on a part that gains `best` or more
    best: float
    least: float  # a part that gains no more than this share of `best` stays as it is
    floor: float  # of the total curvature, added to every stump's own, so that a few rows at one end cannot lead


@inline
def _totals(sums: Array, count: int) -> tuple[float, float]:
    gradient, curvature = 0.0, TINY
    for b in range(count):
        gradient += sums[b, 0]
        curvature += sums[b, 1]
    return gradient, curvature


@inline
def _eagerness(gain: float, pace: Pace) -> float:
    return max(min(gain, pace.best) / pace.best - pace.least, 0.0) / (1 - pace.least)


@inner
def _solve_chain(sums: Array, mean: float, reach: Array, count: int, step: Array, spare: Array) -> None:
    """For `count` bins in a row, where a jump d after bin b costs d² / reach[b]. The system is tridiagonal."""
    stiffness, force = 0.0, 0.0
    for b in range(count):
        stiffness += sums[b, 1]
        force += sums[b, 0] - mean * sums[b, 1]
        if b + 1 < count:
            spare[b], step[b] = 1 / (1 + reach[b] * stiffness), reach[b] * force
            stiffness, force = stiffness * spare[b], force * spare[b]
    step[count - 1] = force / (stiffness + TINY)
    for b in range(count - 2, -1, -1):
        step[b] = (step[b + 1] + step[b]) * spare[b]


@inner
def curve_step(sums: Array, size: int, pace: Pace, step: Array, spare: Array) -> float:
    """Every stump of a column at once; then the stump that parts the blanks, in the last bin, from the rest."""
    gradient, curvature = _totals(sums, size - 1)
    mean, blank, reach = gradient / curvature, sums[size - 1, 1], spare[0]
    floor, pull, left, top = pace.floor * (curvature + blank), 0.0, 0.0, 0.0
    rate = pace.rate / max(size - 2, 1)
    for b in range(size - 2):
        pull += sums[b, 0] - mean * sums[b, 1]
        left += sums[b, 1]
        ease = 1 / (left * (1 - left / curvature) + floor)
        gain = pull * pull * ease
        reach[b], top = rate * math.sqrt(_eagerness(gain, pace)) * ease, max(top, gain)
    _solve_chain(sums, mean, reach, size - 1, step, spare[1])
    share, whole = blank / (blank + curvature), (gradient + sums[size - 1, 0]) / (curvature + blank)
    pull, balance = sums[size - 1, 0] - whole * blank, share * curvature
    gain = pull * pull / (balance + floor)
    loose = _BLANK * pace.rate * math.sqrt(_eagerness(gain, pace)) / (balance + floor)
    gap = loose * pull / (1 + loose * balance)
    for b in range(size - 1):
        step[b] += whole - gap * share
    step[size - 1] = whole + gap * (1 - share)
    return max(top, gain)


@inner
def category_step(sums: Array, size: int, pace: Pace, step: Array) -> float:
    """Each category's own step, shrunk towards a common level: the fewer its rows, the more."""
    gradient, curvature = _totals(sums, size)
    mean, gain, balance = gradient / curvature, 0.0, pace.floor * curvature
    for b in range(size):
        gain += (sums[b, 0] - mean * sums[b, 1]) ** 2
        balance += sums[b, 1] * (1 - sums[b, 1] / curvature)
    gain /= balance
    loose, pull, hold = pace.rate * _eagerness(gain, pace) / balance, 0.0, TINY
    for b in range(size):
        step[b] = 1 / (1 + loose * sums[b, 1])
        pull += sums[b, 0] * step[b]
        hold += sums[b, 1] * step[b]
    level = pull / hold
    for b in range(size):
        step[b] = level + loose * (sums[b, 0] - level * sums[b, 1]) * step[b]
    return gain


@inner
def _multiply(left: Array, right: Array, out: Array, height: int, inside: int, width: int) -> None:
    """out = left @ right, for flat matrices."""
    for a in range(height):
        line = out[a * width : (a + 1) * width]
        for c in range(width):
            line[c] = 0.0
        for b in range(inside):
            factor, source = left[a * inside + b], right[b * width :]
            for c in range(width):
                line[c] += factor * source[c]


@inner
def _shrink(pulls: Array, prior: Array, size: int, loose: float, curvature: float) -> tuple[float, float]:
    """Turn the shapes' gradients into their steps. Returns the slope and the penalty of that move."""
    slope, penalty = 0.0, 0.0
    for b in range(size):
        reach = loose * prior[b]
        held = pulls[b] / (1 + reach * curvature)
        slope += reach * held * pulls[b]
        penalty += reach * held * held
        pulls[b] = reach * held
    return slope, penalty


@inner
def pair_step(
    sums: Array,
    height: int,
    width: int,
    first: Array,
    second: Array,
    pace: Pace,
    step: Array,
    spare: Array,
) -> float:
    """In the products of two columns' shapes, where the system is diagonal if the columns are independent.

    They need not be, so the step is then cut to the length that the true curvature allows. `first` and `second` are
    from `Design.bases`.
    """
    size, pulls, between, prior, gain = height * width, spare[0], spare[1], spare[2], 0.0
    gradient, curvature = _totals(sums, size)
    mean = gradient / curvature
    for b in range(size):
        pulls[b] = sums[b, 0] - mean * sums[b, 1]
    _multiply(first[0], pulls, between, height, height, width)
    _multiply(between, second[1], pulls, height, width, width)
    _multiply(first[2], second[2], prior, height, 1, width)
    for b in range(size):
        gain += prior[b] * pulls[b] ** 2 / curvature
    slope, bend = _shrink(pulls, prior, size, pace.rate * _eagerness(gain, pace) / curvature, curvature)
    _multiply(first[1], pulls, between, height, height, width)
    _multiply(between, second[0], step, height, width, width)
    shift = 0.0
    for b in range(size):
        shift += sums[b, 1] * step[b] / curvature
    for b in range(size):
        bend += sums[b, 1] * (step[b] - shift) ** 2
    length = min(slope / (bend + TINY), 1.0)
    for b in range(size):
        step[b] = mean + length * (step[b] - shift)
    return gain


@inner
def pool(values: Array, sums: Array, start: int, stride: int, count: int, direction: int, spare: Array) -> None:
    """Replace values[start::stride][:count] by the nearest that go one way, by pooling adjacent violators."""
    means, weights, ends, blocks = spare[0], spare[1], spare[2], 0
    for b in range(count):
        mean, weight = direction * values[start + b * stride], sums[start + b * stride, 1] + 1e-12
        while blocks > 0 and means[blocks - 1] > mean:
            blocks -= 1
            mean += (means[blocks] - mean) * weights[blocks] / (weight + weights[blocks])
            weight += weights[blocks]
        means[blocks], weights[blocks], ends[blocks] = mean, weight, b
        blocks += 1
    block = 0
    for b in range(count):
        if b > ends[block]:
            block += 1
        values[start + b * stride] = direction * means[block]
