"""The passes over the rows."""

import math
from typing import NamedTuple

import numpy as np

from stumpwise.additive.design import CATEGORIES, ORDERED, Design
from stumpwise.runtime.intrinsics import exp, log
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.types import Array, Record

# MERGED additive.steps: One term's step, from the sums of the gradient and the curvature in its cells. No row is read.
#
# `sums[cell]` holds the two. A step is a Newton step under a ridge penalty, which is looser for the parts that gain
# more: a soft form of boosting's greedy choice. Each function returns the gain that was on offer.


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


# MERGED additive.kernels: The passes over the rows.


COPIES = 4  # of a histogram, so that neighbouring rows in one cell need not wait for each other
_LONGEST_STEP = 4.0  # in logits, that one row may ask for


class Space(NamedTuple):
    """One thread's working space. A row's gradient at the score s is taken to be its target less its curvature × s."""

    targets: Array
    curvatures: Array
    sums: Array  # (cells, 2)
    copies: Array  # (cells × COPIES, 2)
    step: Array
    spare: Array  # (3, cells)


def new_space(targets: Array, curvatures: Array, size: int) -> Space:
    """For terms of up to `size` cells."""
    sums, copies = np.empty((size, 2)), np.empty((size * COPIES, 2))
    return Space(targets, curvatures, sums, copies, np.empty(size), np.empty((3, size)))


@kernel
def linearise(scores: Array, rivals: Array, labels: Array, weights: Array, start: int, space: Space) -> None:
    """The log loss as a quadratic in one score, for the rows from `start` on that `labels` and `rivals` are of.

    `rivals` is the logit of all the other classes together.
    """
    own, weight, targets, curvatures = scores[start:], weights[start:], space.targets[start:], space.curvatures[start:]
    for i in range(len(labels)):
        score = own[i]
        chance = 1 / (1 + exp(rivals[i] - score))
        gradient = (1.0 if labels[i] else 0.0) - chance
        usual, least = chance * (1 - chance), abs(gradient) / _LONGEST_STEP
        curvature = weight[i] * (usual if usual > least else least)
        targets[i], curvatures[i] = weight[i] * gradient + curvature * score, curvature


@kernel
def log_losses(scores: Array, labels: Array, doubt: float, out: Array) -> None:
    for i in range(len(scores)):
        margin = scores[i] if labels[i] else -scores[i]
        out[i] = log(1 + exp(-margin)) + doubt * margin


@inner
def _gather(codes: Array, size: int, scores: Array, spans: Array, space: Space) -> None:
    copies, sums = space.copies, space.sums
    for b in range(size * COPIES):
        copies[b, 0], copies[b, 1] = 0.0, 0.0
    for s in range(len(spans)):
        start, stop = spans[s, 0], spans[s, 1]
        own, score = codes[start:stop], scores[start:]
        targets, curvatures = space.targets[start:], space.curvatures[start:]
        for i in range(len(own)):
            cell, curvature = np.int64(own[i]) * COPIES + (i & (COPIES - 1)), curvatures[i]
            copies[cell, 0] += targets[i] - curvature * score[i]
            copies[cell, 1] += curvature
    for b in range(size):
        gradient, curvature = 0.0, 0.0
        for copy in range(b * COPIES, (b + 1) * COPIES):
            gradient += copies[copy, 0]
            curvature += copies[copy, 1]
        sums[b, 0], sums[b, 1] = gradient, curvature


@inner
def _gather_listed(design: Design, slot: Record, scores: Array, spans: Array, total: float, space: Space) -> None:
    """The rows that are not listed are taken to have no gradient left, and the rest of the `total` curvature."""
    codes, rows, sums = design.codes[slot.start : slot.stop], design.members[slot.listed :], space.sums
    for b in range(slot.size):
        sums[b, 0], sums[b, 1] = 0.0, 0.0
    for i in range(len(codes)):
        row = rows[i]
        if spans[0, 0] <= row < spans[0, 1] or spans[1, 0] <= row < spans[1, 1]:
            sums[codes[i], 0] += space.targets[row] - space.curvatures[row] * scores[row]
            sums[codes[i], 1] += space.curvatures[row]
            total -= space.curvatures[row]
    sums[slot.common, 1] = max(total, 0.0)


@inner
def _add(design: Design, slot: Record, values: Array, spans: Array, scores: Array) -> None:
    codes = design.codes[slot.start : slot.stop]
    if slot.listed >= 0:
        rows = design.members[slot.listed :]
        for i in range(len(codes)):
            if spans[0, 0] <= rows[i] < spans[0, 1] or spans[1, 0] <= rows[i] < spans[1, 1]:
                scores[rows[i]] += values[codes[i]]
        return
    for s in range(len(spans)):
        own, score = codes[spans[s, 0] : spans[s, 1]], scores[spans[s, 0] :]
        for i in range(len(own)):
            score[i] += values[own[i]]


@kernel
def add_terms(design: Design, values: Array, spans: Array, scores: Array) -> None:
    """Add every term's value to the scores of the rows in the two `spans`."""
    for j in range(len(design.slots)):
        _add(design, design.slots[j], values[design.slots[j].first :], spans, scores)


@inner
def _constrain(slot: Record, values: Array, space: Space) -> None:
    """Change the step so that it leads to values that go the ways that they must. Blanks are free."""
    step, height = space.step, slot.size // slot.width
    for b in range(slot.size):
        step[b] += values[b]
    if slot.direction:
        for b in range(slot.width):
            pool(step, space.sums, b, slot.width, height - 1, slot.direction, space.spare)
    if slot.across:
        for a in range(height):
            pool(step, space.sums, a * slot.width, 1, slot.width - 1, slot.across, space.spare)
    for b in range(slot.size):
        step[b] -= values[b]


@inner
def _find_step(design: Design, slot: Record, pace: Pace, space: Space) -> float:
    sums, step, spare = space.sums, space.step, space.spare
    if slot.kind == ORDERED:
        return curve_step(sums, slot.size, pace, step, spare)
    if slot.kind == CATEGORIES:
        return category_step(sums, slot.size, pace, step)
    first, second = design.bases[slot.basis], design.bases[slot.other_basis]
    return pair_step(sums, slot.size // slot.width, slot.width, first, second, pace, step, spare)


@kernel
def sweep(design: Design, spans: Array, pace: Pace, values: Array, scores: Array, space: Space) -> float:
    """Step each term in turn, on the rows in the two `spans`. Returns the greatest gain that was on offer."""
    total, greatest = 0.0, 0.0
    if len(design.members):
        for s in range(len(spans)):
            for i in range(spans[s, 0], spans[s, 1]):
                total += space.curvatures[i]
    for j in range(len(design.slots)):
        slot = design.slots[j]
        own, step = values[slot.first :], space.step
        if slot.listed < 0:
            _gather(design.codes[slot.start : slot.stop], slot.size, scores, spans, space)
        else:
            _gather_listed(design, slot, scores, spans, total, space)
        greatest = max(greatest, _find_step(design, slot, pace, space))
        if slot.direction or slot.across:
            _constrain(slot, own, space)
        level = step[slot.common] if slot.listed >= 0 else 0.0
        for b in range(slot.size):
            step[b] -= level
            own[b] += step[b]
        _add(design, slot, step, spans, scores)
    return greatest


@kernel
def count_cells(design: Design, weights: Array, totals: Array) -> None:
    """Add each row's weight to its cell in every term."""
    whole = 0.0
    for i in range(len(weights)):
        whole += weights[i]
    for j in range(len(design.slots)):
        slot = design.slots[j]
        codes, own = design.codes[slot.start : slot.stop], totals[slot.first :]
        if slot.listed < 0:
            for i in range(len(codes)):
                own[codes[i]] += weights[i]
            continue
        rows, rest = design.members[slot.listed :], whole
        for i in range(len(codes)):
            own[codes[i]] += weights[rows[i]]
            rest -= weights[rows[i]]
        own[slot.common] += max(rest, 0.0)


@inner
def _judge_cell(sums: Array, a: int, b: int, floor: float, out: Array) -> None:
    folds, gradient, squares, hold = len(sums), 0.0, 0.0, floor
    for fold in range(folds):
        gradient += sums[fold, a, b, 0]
        squares += sums[fold, a, b, 0] ** 2
        hold += sums[fold, a, b, 1]
    if squares == 0:
        return
    for left_out in range(folds + 1):
        count, own, curvature = folds, 0.0, 0.0
        if left_out < folds:
            count, own, curvature = folds - 1, sums[left_out, a, b, 0], sums[left_out, a, b, 1]
        if count > 1:
            square, ease = (gradient - own) ** 2, 1 / (hold - curvature)
            noise = (count * (squares - own * own) - square) / (count - 1)
            out[left_out, 0] += (square - noise) * ease
            out[left_out, 1] += 2 * (noise * ease) ** 2 * count / (count + 1)


@kernel
def pair_gains(
    codes: Array, gradients: Array, curvatures: Array, starts: Array, pairs: Array, sums: Array, out: Array
) -> None:
    """Add to out[k, f] what a table for pairs[k] would gain beyond noise, and the variance of that if it is all noise.

    That is without the rows of fold f, or with all rows for the last f. The noise in a cell is measured by how much
    the folds, which begin at `starts`, disagree about its gradient. `sums` is (folds, side, side, 2), where the codes
    are below `side`.
    """
    side, total = sums.shape[1], TINY
    for i in range(len(curvatures)):
        total += curvatures[i]
    for k in range(len(pairs)):
        first, second = codes[pairs[k, 0]], codes[pairs[k, 1]]
        for fold in range(len(sums)):
            own = sums[fold]
            for a in range(side):
                for b in range(side):
                    own[a, b, 0], own[a, b, 1] = 0.0, 0.0
            for i in range(starts[fold], starts[fold + 1]):
                own[first[i], second[i], 0] += gradients[i]
                own[first[i], second[i], 1] += curvatures[i]
        for a in range(side):
            for b in range(side):
                _judge_cell(sums, a, b, total / (side * side), out[k])
