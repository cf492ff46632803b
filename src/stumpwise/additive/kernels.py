"""The passes over the rows."""

from typing import NamedTuple

import numpy as np

from stumpwise.additive import steps
from stumpwise.additive.design import CATEGORIES, ORDERED, Design
from stumpwise.runtime.elementary import exp, log
from stumpwise.runtime.jit import inner, kernel
from stumpwise.runtime.types import Array, Record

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
            steps.pool(step, space.sums, b, slot.width, height - 1, slot.direction, space.spare)
    if slot.across:
        for a in range(height):
            steps.pool(step, space.sums, a * slot.width, 1, slot.width - 1, slot.across, space.spare)
    for b in range(slot.size):
        step[b] -= values[b]


@inner
def _find_step(design: Design, slot: Record, pace: steps.Pace, space: Space) -> float:
    sums, step, spare = space.sums, space.step, space.spare
    if slot.kind == ORDERED:
        return steps.curve_step(sums, slot.size, pace, step, spare)
    if slot.kind == CATEGORIES:
        return steps.category_step(sums, slot.size, pace, step)
    first, second = design.bases[slot.basis], design.bases[slot.other_basis]
    return steps.pair_step(sums, slot.size // slot.width, slot.width, first, second, pace, step, spare)


@kernel
def sweep(design: Design, spans: Array, pace: steps.Pace, values: Array, scores: Array, space: Space) -> float:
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
    side, total = sums.shape[1], steps.TINY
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
