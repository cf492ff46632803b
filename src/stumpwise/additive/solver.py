"""The additive model's solver: cyclic boosting, in which each term in turn takes a penalised Newton step.

A term is a table with a value for each of its cells. One pass over the rows sums the loss's negative gradient G[b] and
its curvature H[b] in each cell b. Those sums are all that a step needs, since adding v[b] to the cells changes the loss
by about

    sum over b of  -G[b] v[b] + H[b] v[b]² / 2.

Ordinary boosting would add the one best stump, times a learning rate. Here a step is a free constant plus a combination
of all the term's basis functions, v = c0 + sum of c[j] f[j], and it minimises the change above plus the ridge penalty

    sum over j of  c[j]² / (2 variance[j]).

A prior variance grows with the rate, and with the gain on offer relative to the greatest gain of the last sweep. That
is a soft form of boosting's greedy choice: strong effects move first and noise hardly moves, yet one pass does the work
of many rounds. The basis depends on the kind of term:

- A curve (`curve_step`) has a stump at each bin edge, which makes the system tridiagonal.
- Categories (`category_step`) have an indicator each, which has a closed form.
- A pair (`pair_step`) has the products of its two columns' smooth shapes, in which the system is nearly diagonal.

Start reading at `sweep`. Throughout, `sums[b]` holds G[b] and H[b], "gradient" means the negative gradient, and a gain
is G² / H, twice the fall in the loss. tests/additive/test_solver.py has each step as plain linear algebra.
"""

import math
from typing import NamedTuple

import numpy as np

from stumpwise.additive.design import CATEGORIES, ORDERED, Design
from stumpwise.runtime.intrinsics import add_lanes, exp, log
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.types import Array, Record

TINY = 1e-300  # keeps zero out of divisors
# Histograms are interleaved in lanes, so that neighbouring rows in one cell need not wait for each other's sums.
_LANE_BITS, _MOST_IN_LANES = 2, 128
_LONGEST_STEP = 4.0  # in logits, that one row may ask for; LogitBoost has the same limit
_LONGEST_LOG_STEP = 2.0  # the same under a log link, where a target far above its prediction would overshoot
_MISSING_VARIANCE = 0.3  # of a stump that splits off missing values or a code, relative to all of a curve's others


class Shrinkage(NamedTuple):
    """What sets the prior variances during one sweep."""

    rate: float  # like a learning rate: the greater it is, the weaker the penalty
    best_gain: float  # the greatest of the last sweep; whatever gains this much gets the full rate
    cutoff: float  # whatever gains no more than this share of `best_gain` does not move
    floor: float  # a share of the total curvature, added to each stump's so that a few rows at one end cannot lead


class SweepBuffers(NamedTuple):
    """One thread's working arrays.

    The first two hold the loss as a quadratic: a row's gradient at the score s is its target less its curvature × s. So
    the gradients follow the scores through a whole sweep, and the loss is differentiated only once a sweep.
    """

    targets: Array
    curvatures: Array
    sums: Array  # (cells, 2)
    lanes: Array  # (cells × lanes, 2)
    step: Array
    spare: Array  # (3, cells)


def new_buffers(targets: Array, curvatures: Array, size: int) -> SweepBuffers:
    """Allocate the buffers for terms of up to `size` cells."""
    sums, lanes = np.empty((size, 2)), np.empty((size << _LANE_BITS, 2))
    return SweepBuffers(targets, curvatures, sums, lanes, np.empty(size), np.empty((3, size)))


# One term's step, from the sums in its cells. Each writes `step`, and returns the gain that was on offer.


@inline
def _totals(sums: Array, count: int) -> tuple[float, float]:
    """The gradient and the curvature of the first `count` cells together."""
    gradient, curvature = 0.0, TINY
    for b in range(count):
        gradient += sums[b, 0]
        curvature += sums[b, 1]
    return gradient, curvature


@inline
def _relative_gain(gain: float, shrinkage: Shrinkage) -> float:
    """The factor on a prior variance. It rises linearly, from 0 at the cutoff to 1 at the best gain."""
    return max(min(gain, shrinkage.best_gain) / shrinkage.best_gain - shrinkage.cutoff, 0.0) / (1 - shrinkage.cutoff)


@inner
def _solve_chain(sums: Array, mean: float, variances: Array, count: int, step: Array, spare: Array) -> None:
    """Find the step of `count` bins in a row, less `mean`, where a jump d after bin b costs d² / (2 variances[b]).

    The system is tridiagonal, so one pass eliminates the bins from the left and another substitutes back. With G and H
    the sums that have been carried as far as bin b,

        step[b] = (step[b + 1] + variances[b] G) / (1 + variances[b] H),

    and the same divisor discounts G and H as they are carried across to the next bin.
    """
    curvature, gradient = 0.0, 0.0
    for b in range(count):
        curvature += sums[b, 1]
        gradient += sums[b, 0] - mean * sums[b, 1]
        if b + 1 < count:
            spare[b], step[b] = 1 / (1 + variances[b] * curvature), variances[b] * gradient
            curvature, gradient = curvature * spare[b], gradient * spare[b]
    step[count - 1] = gradient / (curvature + TINY)
    for b in range(count - 2, -1, -1):
        step[b] = (step[b + 1] + step[b]) * spare[b]


@inner
def curve_step(sums: Array, count: int, size: int, shrinkage: Shrinkage, step: Array, spare: Array) -> float:
    """Step in all the stumps of a column's `count` ordinary bins at once, and then in those that split off the others.

    A centred stump has the curvature H_left H_right / H. With the floor added to that, its prior variance is

        rate / (number of stumps) × √(relative gain) / curvature.
    """
    gradient, curvature = _totals(sums, count)
    whole_gradient, whole = gradient, curvature
    for b in range(count, size):
        whole_gradient += sums[b, 0]
        whole += sums[b, 1]
    mean, variances = gradient / curvature, spare[0]
    floor, stump_gradient, left, best_gain = shrinkage.floor * whole, 0.0, 0.0, 0.0
    rate = shrinkage.rate / max(count - 1, 1)
    for b in range(count - 1):
        stump_gradient += sums[b, 0] - mean * sums[b, 1]
        left += sums[b, 1]
        inverse = 1 / (left * (1 - left / curvature) + floor)
        gain = stump_gradient * stump_gradient * inverse
        variances[b], best_gain = rate * math.sqrt(_relative_gain(gain, shrinkage)) * inverse, max(best_gain, gain)
    _solve_chain(sums, mean, variances, count, step, spare[1])

    # Special codes and missing values have no neighbours. As in `category_step`, each of their bins is shrunk towards a
    # level, which here is that of the ordinary bins.
    for b in range(count, size):
        stump_gradient = sums[b, 0] - whole_gradient / whole * sums[b, 1]
        inverse = 1 / (sums[b, 1] * (1 - sums[b, 1] / whole) + floor)
        gain = stump_gradient * stump_gradient * inverse
        variances[b] = _MISSING_VARIANCE * shrinkage.rate * math.sqrt(_relative_gain(gain, shrinkage)) * inverse
        step[b], best_gain = 1 / (1 + variances[b] * sums[b, 1]), max(best_gain, gain)
        gradient += sums[b, 0] * step[b]
        curvature += sums[b, 1] * step[b]
    level = gradient / curvature
    for b in range(count):
        step[b] += level
    for b in range(count, size):
        step[b] = level + variances[b] * (sums[b, 0] - level * sums[b, 1]) * step[b]
    return best_gain


@inner
def category_step(sums: Array, size: int, shrinkage: Shrinkage, step: Array) -> float:
    """Step each category, shrunk towards a common level: the fewer its rows, the more.

        step[b] = level + variance (G[b] - level H[b]) / (1 + variance H[b])

    All share one prior variance, which follows the gain of the column as a whole, so that no category is picked for
    being lucky. The level is not penalised.
    """
    gradient, curvature = _totals(sums, size)
    mean, gain, contrast_curvature = gradient / curvature, 0.0, shrinkage.floor * curvature
    for b in range(size):
        gain += (sums[b, 0] - mean * sums[b, 1]) ** 2
        contrast_curvature += sums[b, 1] * (1 - sums[b, 1] / curvature)
    gain /= contrast_curvature
    variance, pooled_gradient, pooled_curvature = (
        shrinkage.rate * _relative_gain(gain, shrinkage) / contrast_curvature,
        0.0,
        TINY,
    )
    for b in range(size):  # until the level is known, `step` holds the reciprocals of the divisors
        step[b] = 1 / (1 + variance * sums[b, 1])
        pooled_gradient += sums[b, 0] * step[b]
        pooled_curvature += sums[b, 1] * step[b]
    level = pooled_gradient / pooled_curvature
    for b in range(size):
        step[b] = level + variance * (sums[b, 0] - level * sums[b, 1]) * step[b]
    return gain


@inner
def _multiply(left: Array, right: Array, out: Array, height: int, inside: int, width: int) -> None:
    """Set out = left @ right, for flat matrices of the shapes (height, inside) and (inside, width)."""
    for a in range(height):
        line = out[a * width : (a + 1) * width]
        for c in range(width):
            line[c] = 0.0
        for b in range(0, inside - 3, 4):  # four rows of `right` at a time, since such short loops are mostly overhead
            w, x, y, z = (
                right[b * width :],
                right[(b + 1) * width :],
                right[(b + 2) * width :],
                right[(b + 3) * width :],
            )
            factors = left[a * inside + b :]
            p, q, r, s = factors[0], factors[1], factors[2], factors[3]
            for c in range(width):
                line[c] += (p * w[c] + q * x[c]) + (r * y[c] + s * z[c])
        for b in range(inside & -4, inside):
            factor, source = left[a * inside + b], right[b * width :]
            for c in range(width):
                line[c] += factor * source[c]


@inner
def _shrink(gradients: Array, prior: Array, size: int, scale: float, curvature: float) -> tuple[float, float]:
    """Replace each basis function's gradient by its ridge coefficient, given that all have the same `curvature`.

    Returns how fast the loss falls along that step, and the penalty's second derivative along it.
    """
    slope, penalty = 0.0, 0.0
    for b in range(size):
        variance = scale * prior[b]
        damped = gradients[b] / (1 + variance * curvature)
        slope += variance * damped * gradients[b]
        penalty += variance * damped * damped
        gradients[b] = variance * damped
    return slope, penalty


@inner
def pair_step(
    sums: Array,
    height: int,
    width: int,
    first: Array,
    second: Array,
    shrinkage: Shrinkage,
    step: Array,
    spare: Array,
) -> float:
    """Step a pair's table, whose `height` × `width` cells lie row after row.

    The basis functions are the products of a shape of each column, and their prior variances are the products of the
    shapes'. `first` and `second` are those shapes, from `Design.bases`. A column's shapes are orthonormal, so the
    system is diagonal if the columns are independent. They need not be, so a line search then shortens the step to what
    the cells' true curvatures allow.
    """
    size, gradients, product, prior, gain = height * width, spare[0], spare[1], spare[2], 0.0
    gradient, curvature = _totals(sums, size)
    mean = gradient / curvature
    for b in range(size):
        gradients[b] = sums[b, 0] - mean * sums[b, 1]
    # From cells to basis functions, one axis at a time.
    _multiply(first[0], gradients, product, height, height, width)
    _multiply(product, second[1], gradients, height, width, width)
    _multiply(first[2], second[2], prior, height, 1, width)
    for b in range(size):
        gain += prior[b] * gradients[b] ** 2 / curvature
    scale = shrinkage.rate * _relative_gain(gain, shrinkage) / curvature
    slope, step_curvature = _shrink(gradients, prior, size, scale, curvature)
    # And back, from coefficients to cells.
    _multiply(first[1], gradients, product, height, height, width)
    _multiply(product, second[0], step, height, width, width)
    # Centre the step. Along it the objective is a parabola, whose least value is at slope / step_curvature.
    shift = 0.0
    for b in range(size):
        shift += sums[b, 1] * step[b] / curvature
    for b in range(size):
        step_curvature += sums[b, 1] * (step[b] - shift) ** 2
    length = min(slope / (step_curvature + TINY), 1.0)
    for b in range(size):
        step[b] = mean + length * (step[b] - shift)
    return gain


@inner
def make_monotone(
    values: Array, sums: Array, start: int, stride: int, count: int, direction: int, spare: Array
) -> None:
    """Replace values[start::stride][:count] by their isotonic regression, weighted by the cells' curvatures.

    This is the pool-adjacent-violators algorithm. `direction` is 1 for rising and -1 for falling.
    """
    means, weights, ends, blocks = spare[0], spare[1], spare[2], 0
    for b in range(count):
        mean, weight = direction * values[start + b * stride], sums[start + b * stride, 1] + 1e-12
        while blocks > 0 and means[blocks - 1] > mean:  # merge with each earlier block that is out of order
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


# The log loss and the deviances, row by row.


@kernel
def linearise(scores: Array, rivals: Array, labels: Array, weights: Array, start: int, buffers: SweepBuffers) -> None:
    """Write the log loss into `buffers` as a quadratic in one score, for len(labels) rows from `start` on.

    `labels` and `rivals` cover only those rows. A row's rival is the logit of all the other classes together.
    """
    own, weight = scores[start:], weights[start:]
    targets, curvatures = buffers.targets[start:], buffers.curvatures[start:]
    for i in range(len(labels)):
        score = own[i]
        probability = 1 / (1 + exp(rivals[i] - score))
        gradient = (1.0 if labels[i] else 0.0) - probability
        # A confidently wrong row has next to no curvature. Raising that bounds its step, and leaves its gradient true.
        usual, least = probability * (1 - probability), abs(gradient) / _LONGEST_STEP
        curvature = weight[i] * (usual if usual > least else least)
        targets[i], curvatures[i] = weight[i] * gradient + curvature * score, curvature


@kernel
def linearise_deviance(
    scores: Array, y: Array, power: float, weights: Array, start: int, buffers: SweepBuffers
) -> None:
    """Likewise for Tweedie's deviance, with the score as the log of the prediction. `y` covers only those rows."""
    own, weight = scores[start:], weights[start:]
    targets, curvatures = buffers.targets[start:], buffers.curvatures[start:]
    for i in range(len(y)):
        score = own[i]
        usual = weight[i] * exp((2 - power) * score)  # the curvature that is expected at this score
        gradient = usual * (y[i] * exp(-score) - 1)
        curvature = max(usual, gradient / _LONGEST_LOG_STEP)
        targets[i], curvatures[i] = gradient + curvature * score, curvature


@kernel
def log_losses(scores: Array, labels: Array, smoothing: float, out: Array) -> None:
    """Each row's two-class log loss, against a label that is wrong with the probability `smoothing`."""
    for i in range(len(scores)):
        margin = scores[i] if labels[i] else -scores[i]
        out[i] = log(1 + exp(-margin)) + smoothing * margin


# Passes over a bag's rows, which are the two ranges in `spans`.


@inner
def _histogram(codes: Array, size: int, earlier: Array, scores: Array, spans: Array, buffers: SweepBuffers) -> None:
    """Set `buffers.sums` to the gradient and the curvature in each of a term's cells.

    Unless they are empty, `earlier` are the codes of a term whose `buffers.step` is added to the scores on the way,
    which spares it a pass of its own.
    """
    lanes, sums, step = buffers.lanes.reshape(-1), buffers.sums, buffers.step
    # Among many cells, rows seldom share one with their neighbours, and clearing lanes would be most of the work.
    shift = np.uint64(_LANE_BITS if size <= _MOST_IN_LANES else 0)
    mask = (np.uint64(1) << shift) - np.uint64(1)
    for b in range(2 * size << shift):
        lanes[b] = 0.0
    for s in range(len(spans)):
        start, stop = spans[s, 0], spans[s, 1]
        own, before, score = codes[start:stop], earlier[start:stop], scores[start:]
        targets, curvatures = buffers.targets[start:], buffers.curvatures[start:]
        for i in range(len(own)):
            now, curvature = score[i] + step[before[i]] if len(before) else score[i], curvatures[i]
            cell, score[i] = np.uint64(own[i]) << shift | np.uint64(i) & mask, now
            add_lanes(lanes, cell + cell, (targets[i] - curvature * now, curvature))
    for b in range(size):
        gradient, curvature = 0.0, 0.0
        for lane in range(b << shift, (b + 1) << shift):
            gradient += lanes[np.uint64(2 * lane)]
            curvature += lanes[np.uint64(2 * lane + 1)]
        sums[b, 0], sums[b, 1] = gradient, curvature


@inner
def _sparse_histogram(
    design: Design, slot: Record, scores: Array, spans: Array, total: float, buffers: SweepBuffers
) -> None:
    """The same, for a term that lists the rows outside its common bin.

    The common bin gets what is left of the `total` curvature. It is taken to have no gradient, which spares a pass over
    all the rows.
    """
    codes, rows, sums = design.codes[slot.start : slot.stop], design.members[slot.listed :], buffers.sums
    for b in range(slot.size):
        sums[b, 0], sums[b, 1] = 0.0, 0.0
    for i in range(len(codes)):
        row = rows[i]
        if spans[0, 0] <= row < spans[0, 1] or spans[1, 0] <= row < spans[1, 1]:
            sums[codes[i], 0] += buffers.targets[row] - buffers.curvatures[row] * scores[row]
            sums[codes[i], 1] += buffers.curvatures[row]
            total -= buffers.curvatures[row]
    sums[slot.common, 1] = max(total, 0.0)


@inner
def _add_term(design: Design, slot: Record, values: Array, spans: Array, scores: Array) -> None:
    """Add one term's values to the scores. A sparse term's value in its common bin must be zero."""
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
        _add_term(design, design.slots[j], values[design.slots[j].first :], spans, scores)


@inner
def _constrain(slot: Record, values: Array, buffers: SweepBuffers) -> None:
    """Change the step so that it leads to monotone values. The bins of special codes and missing values are exempt."""
    step, height = buffers.step, slot.size // slot.width
    down, along = height - 1 - slot.special, slot.width - 1 - slot.other_special
    for b in range(slot.size):
        step[b] += values[b]
    if slot.direction:
        for b in range(slot.width):
            make_monotone(step, buffers.sums, b, slot.width, down, slot.direction, buffers.spare)
    if slot.across:
        for a in range(height):
            make_monotone(step, buffers.sums, a * slot.width, 1, along, slot.across, buffers.spare)
    for b in range(slot.size):
        step[b] -= values[b]


@inner
def _find_step(design: Design, slot: Record, shrinkage: Shrinkage, buffers: SweepBuffers) -> float:
    sums, step, spare = buffers.sums, buffers.step, buffers.spare
    if slot.kind == ORDERED:
        return curve_step(sums, slot.size - 1 - slot.special, slot.size, shrinkage, step, spare)
    if slot.kind == CATEGORIES:
        return category_step(sums, slot.size, shrinkage, step)
    first, second = design.bases[slot.basis], design.bases[slot.other_basis]
    return pair_step(sums, slot.size // slot.width, slot.width, first, second, shrinkage, step, spare)


@kernel
def sweep(
    design: Design, spans: Array, shrinkage: Shrinkage, values: Array, scores: Array, buffers: SweepBuffers
) -> float:
    """Step each term in turn, and update `values` and `scores`. Returns the greatest gain that was on offer.

    Each term sees the scores that the terms before it left, as in backfitting.
    """
    total, greatest = 0.0, 0.0
    if len(design.members):  # only sparse terms need the total curvature
        for s in range(len(spans)):
            for i in range(spans[s, 0], spans[s, 1]):
                total += buffers.curvatures[i]
    earlier = design.codes[:0]
    for j in range(len(design.slots)):
        slot = design.slots[j]
        own, step = values[slot.first :], buffers.step
        if slot.listed < 0:
            _histogram(design.codes[slot.start : slot.stop], slot.size, earlier, scores, spans, buffers)
        else:
            _sparse_histogram(design, slot, scores, spans, total, buffers)
        greatest = max(greatest, _find_step(design, slot, shrinkage, buffers))
        if slot.direction or slot.across:
            _constrain(slot, own, buffers)
        # A sparse term keeps its common bin at zero, so that only the listed rows' scores change.
        level = step[slot.common] if slot.listed >= 0 else 0.0
        for b in range(slot.size):
            step[b] -= level
            own[b] += step[b]
        put_off = slot.listed < 0 and j + 1 < len(design.slots) and design.slots[j + 1].listed < 0
        earlier = design.codes[slot.start : slot.stop if put_off else slot.start]
        if not put_off:
            _add_term(design, slot, step, spans, scores)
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


# What a table for a pair of columns would gain, by which `pairs` chooses them.


@inner
def _add_cell_gain(sums: Array, a: int, b: int, floor: float, out: Array) -> None:
    """Add the gain of cell (a, b) to out[:, 0], and its variance under pure noise to out[:, 1].

    The plain gain G² / H is positive even for noise. The k folds' gradients are independent, so k times their sample
    variance estimates the part of G² that is noise. Taking it off leaves only products between different folds.
    """
    folds, gradient, squares, total_curvature = len(sums), 0.0, 0.0, floor
    for fold in range(folds):
        gradient += sums[fold, a, b, 0]
        squares += sums[fold, a, b, 0] ** 2
        total_curvature += sums[fold, a, b, 1]
    if squares == 0:
        return
    for left_out in range(folds + 1):  # the last leaves no fold out
        count, own, curvature = folds, 0.0, 0.0
        if left_out < folds:
            count, own, curvature = folds - 1, sums[left_out, a, b, 0], sums[left_out, a, b, 1]
        if count > 1:
            square, inverse = (gradient - own) ** 2, 1 / (total_curvature - curvature)
            noise = (count * (squares - own * own) - square) / (count - 1)
            out[left_out, 0] += (square - noise) * inverse
            out[left_out, 1] += 2 * (noise * inverse) ** 2 * count / (count + 1)


@kernel
def pair_gains(
    codes: Array, gradients: Array, curvatures: Array, starts: Array, pairs: Array, sums: Array, out: Array
) -> None:
    """Add to out[k, f] what a table for pairs[k] would gain beyond noise, and the variance of that if it is all noise.

    Entry f leaves out the rows of fold f, and the last entry uses all rows. The folds begin at `starts`. `sums` is
    working space of the shape (folds, side, side, 2), where all codes are below `side`. Each cell's curvature is raised
    by that of an average cell, so that nearly empty cells count for little.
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
                _add_cell_gain(sums, a, b, total / (side * side), out[k])
