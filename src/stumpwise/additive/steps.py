"""One term's step, from the sums of the gradient and the curvature in its cells. No row is read.

`sums[cell]` holds the two. A step is a Newton step held back by a ridge penalty, which `rate` loosens.
"""

from stumpwise.runtime.jit import inline, inner
from stumpwise.runtime.types import Array

TINY = 1e-300


@inline
def _totals(sums: Array, count: int) -> tuple[float, float]:
    gradient, curvature = 0.0, TINY
    for b in range(count):
        gradient += sums[b, 0]
        curvature += sums[b, 1]
    return gradient, curvature


@inline
def _eagerness(gain: float, best: float, greed: float) -> float:
    return min(gain / best, 1.0) ** greed


@inner
def curve_step(sums: Array, size: int, rate: float, best: float, step: Array, space: Array, knobs: Array) -> float:
    gradient, curvature = _totals(sums, size - 1)
    mean, edges = gradient / curvature, size - 2
    reach, carried, pulled = space[0], space[1], space[2]
    below, left, total, top = 0.0, 0.0, 0.0, 0.0
    for b in range(edges):
        below += sums[b, 0] - mean * sums[b, 1]
        left += sums[b, 1]
        balance = max(left * (curvature - left) / curvature, 0.0) + knobs[1] * curvature
        gain = below * below / balance
        reach[b] = rate * _eagerness(gain, best, knobs[0]) / balance / edges
        total += gain
        top = max(top, gain)
    stiffness, force = 0.0, 0.0
    for b in range(edges):
        stiffness += sums[b, 1]
        force += sums[b, 0] - mean * sums[b, 1]
        carried[b], pulled[b] = 1 / (1 + reach[b] * stiffness), reach[b] * force
        stiffness, force = stiffness * carried[b], force * carried[b]
    step[edges] = (force + sums[edges, 0] - mean * sums[edges, 1]) / (stiffness + sums[edges, 1] + TINY)
    for b in range(edges - 1, -1, -1):
        step[b] = (step[b + 1] + pulled[b]) * carried[b]
    blank = sums[size - 1, 1]
    whole = (gradient + sums[size - 1, 0]) / (curvature + blank)
    below = sums[size - 1, 0] - whole * blank
    balance = blank * curvature / (blank + curvature)
    gain = below * below / (balance + knobs[1] * curvature)
    loose = knobs[4] * rate * _eagerness(gain, best, knobs[0]) / (balance + knobs[1] * curvature)
    gap = loose * below / (1 + loose * balance)
    level = whole - gap * blank / (blank + curvature)
    for b in range(size - 1):
        step[b] += level
    step[size - 1] = level + gap
    return max(top, gain)


@inner
def category_step(sums: Array, size: int, rate: float, best: float, step: Array, knobs: Array) -> float:
    gradient, curvature = _totals(sums, size)
    mean, gain, squares = gradient / curvature, 0.0, 0.0
    for b in range(size):
        gain += (sums[b, 0] - mean * sums[b, 1]) ** 2
        squares += sums[b, 1] * (curvature - sums[b, 1])
    squares = squares / curvature + knobs[1] * curvature
    gain /= squares
    loose = knobs[2] * rate * _eagerness(gain, best, knobs[3]) / squares
    pull, hold = 0.0, TINY
    for b in range(size):
        pull += sums[b, 0] / (1 + loose * sums[b, 1])
        hold += sums[b, 1] / (1 + loose * sums[b, 1])
    level = pull / hold
    for b in range(size):
        step[b] = level + loose * (sums[b, 0] - level * sums[b, 1]) / (1 + loose * sums[b, 1])
    return gain


@inner
def _product(left: Array, down: int, along: int, right: Array, out: Array, rows: int, inside: int, width: int) -> None:
    """out = left @ right, for flat matrices. `down` and `along` are the left one's strides."""
    for a in range(rows):
        line = out[a * width : (a + 1) * width]
        for c in range(width):
            line[c] = 0.0
        for b in range(inside):
            factor, source = left[a * down + b * along], right[b * width :]
            for c in range(width):
                line[c] += factor * source[c]


@inner
def pair_step(
    sums: Array,
    height: int,
    width: int,
    first: Array,
    second: Array,
    own: Array,
    other: Array,
    rate: float,
    best: float,
    step: Array,
    space: Array,
    knobs: Array,
) -> float:
    size = height * width
    gradient, curvature = _totals(sums, size)
    mean, one, two = gradient / curvature, space[0], space[1]
    for b in range(size):
        one[b] = sums[b, 0] - mean * sums[b, 1]
    _product(first[0], height, 1, one, two, height, height, width)
    _product(two, width, 1, second[1], one, height, width, width)
    gain = 0.0
    for a in range(height):
        for b in range(width):
            gain += own[a] * other[b] * one[a * width + b] ** 2
    gain /= curvature
    loose, slope, penalty = knobs[6] * rate * _eagerness(gain, best, knobs[5]) / curvature, 0.0, 0.0
    for a in range(height):
        for b in range(width):
            reach, pull = loose * own[a] * other[b], one[a * width + b]
            held = pull / (1 + reach * curvature)
            one[a * width + b] = reach * held
            slope += reach * held * pull
            penalty += reach * held * held
    _product(first[1], height, 1, one, two, height, height, width)
    _product(two, width, 1, second[0], step, height, width, width)
    shift, bend = 0.0, 0.0
    for b in range(size):
        shift += sums[b, 1] * step[b] / curvature
    for b in range(size):
        bend += sums[b, 1] * (step[b] - shift) ** 2
    length = min(slope / (bend + penalty + TINY), knobs[7])
    for b in range(size):
        step[b] = mean + length * (step[b] - shift)
    return gain


@inner
def pool(values: Array, sums: Array, start: int, stride: int, count: int, direction: int, space: Array) -> None:
    """The nearest values that go one way, by pooling adjacent violators, along values[start::stride][:count]."""
    means, weights, ends, blocks = space[0], space[1], space[2], 0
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
