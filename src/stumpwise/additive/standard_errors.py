"""How far a term's values are likely to be from the true effect, through both chance and bias.

The spread between the bags is too rough a guide alone. It has three or four degrees of freedom in each cell, and the
bags all smooth and shrink alike, so it shows no bias. A cell's squared standard error is instead

    posterior variance + (posterior mean - value)² + the curve's variance within the cell

as in the Bayesian intervals for smoothers of Wahba (1983) and Nychka (1988), which hold the truth at about their stated
share of rows, though not at every point. The evidence is the loss's gradient and curvature in each cell, with the other
terms held fixed. The prior is that a curve is a random walk, and that no value is far outside the term's usual size.

The bags settle two things, for each of which many cells are pooled. They tell how many degrees of freedom the curve
has, and so how long the walk's steps are. And where they differ more than the posterior allows, because columns are
correlated or rows come in groups, its variance is scaled up to theirs.

On 13 made-up tables of 5,000 and of 300,000 rows, a band of two such errors held the true curve for 97% of rows on
average. It holds less at peaks and ends, for strongly correlated columns, and where rows are too few to show the shape.
"""

import math
from collections.abc import Sequence
from itertools import islice

import numpy as np

from stumpwise.additive.bags import Bags, TermGroup
from stumpwise.additive.design import Design
from stumpwise.models.terms import Term
from stumpwise.runtime.jit import inner, kernel
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array, Record

_LEAST_FREEDOM = 2.0  # a level and a slope, which even a curve that was shrunk flat might have had
# Bias shows only to a smoother that is finer than the fit. Of a sine on 300,000 rows, the band held 89% with the fit's
# own degrees of freedom and 93% with this multiple of them. At 1.5, it held 99% of most straight lines.
_FINER = 1.25
_NEGLIGIBLE = 1e-100  # keeps zero out of divisors, and can be squared


def of_terms(
    terms: Sequence[Term], stages: Sequence[TermGroup], bags: Bags, extents: Sequence[Array], threads: ThreadPool
) -> list[Array]:
    """The standard errors of `terms`, which are the means of the bags' `stages`. `extents` is from `bin_terms`."""
    derivatives, rest, errors = bags.derivatives(stages), iter(terms), []
    for stage in stages:
        own, slots = list(islice(rest, len(stage.design.slots))), stage.design.slots
        values, variances = (table.T.copy() for table in _stage_errors(own, stage, bags, derivatives, threads))
        for term, (first, size) in zip(own, slots[["first", "size"]].tolist(), strict=True):
            part = slice(first, first + size)
            for number, axis in enumerate(term.axes):
                if axis.edges is not None:
                    shape = math.prod(term.rows.shape[:number]), axis.size, -1
                    lines, out = values[part].reshape(shape), variances[part].reshape(shape)
                    add_within_bins(np.ascontiguousarray(axis.edges), extents[axis.feature], lines, out)
            errors.append(np.sqrt(variances[part]).reshape(term.values.shape) * bags.loss.scale)
    return errors


def _stage_errors(
    terms: list[Term], stage: TermGroup, bags: Bags, derivatives: Array, threads: ThreadPool
) -> tuple[Array, Array]:
    """The mean of the bags' values, and its squared errors. Both are (scores, cells), in the loss's own units."""
    design, values, slots = stage.design, stage.values, stage.design.slots
    if values.shape[1] > 1:  # what all classes share changes no probability
        values = values - values.mean(axis=1, keepdims=True)
    shares = np.concatenate([term.weights.ravel() for term in terms]) / terms[0].weights.sum()
    # Centre each term in each bag, since terms can trade their levels without changing any score.
    values = values - np.add.reduceat(values * shares, slots["first"], axis=2).repeat(slots["size"], axis=2)
    means, variances = values.mean(axis=0), bags.folds.variance(values)
    ordered = np.array([[term.axes[k].groups is None for k in (0, -1)] for term in terms])

    def task(worker: int) -> None:
        part, spare = slice(*threads.share(len(slots), worker)), np.empty((5, slots["size"].max()))
        for k, (gradients, curvatures) in enumerate(derivatives):
            own = design._replace(slots=slots[part])
            squared_errors(own, ordered[part], gradients, curvatures, means[k], variances[k], spare)

    threads.run(task)
    return means, variances


@kernel
def add_within_bins(edges: Array, extents: Array, values: Array, variances: Array) -> None:
    """Add to `variances` that of the true curve inside each bin which holds more than one value.

    The curve is taken to rise evenly from neighbour to neighbour, and an even rise r has the variance r² / 12. The bins
    are on the second of the tables' three axes, and each is made of one or more of the `extents`.
    """
    last, stop = len(edges), 0
    for b in range(last + 1 if last else 0):
        start, before, after = stop, max(b - 1, 0), min(b + 1, last)
        while stop < len(extents) and (b == last or extents[stop].low <= edges[b]):
            stop += 1
        if start < stop and extents[start].low < extents[stop - 1].high:
            for a in range(values.shape[0]):
                for c in range(values.shape[2]):
                    rise = (values[a, after, c] - values[a, before, c]) / (after - before)
                    variances[a, b, c] += rise * rise / 12


@inner
def _sum_cells(design: Design, slot: Record, gradients: Array, curvatures: Array, total: float, sums: Array) -> None:
    """As in a sweep, rows that are not listed have no gradient left, and the rest of the `total` curvature."""
    codes = design.codes[slot.start : slot.stop]
    for b in range(slot.size):
        sums[0, b], sums[1, b] = 0.0, 0.0
    for i in range(len(codes)):
        row = i if slot.listed < 0 else np.int64(design.members[slot.listed + i])
        sums[0, codes[i]] += gradients[row]
        sums[1, codes[i]] += curvatures[row]
    if slot.listed >= 0:
        for b in range(slot.size):
            total -= sums[1, b]
        sums[1, slot.common] += max(total, 0.0)


@inner
def _smooth_line(sums: Array, variances: Array, dispersion: float, start: int, stride: int, count: int) -> None:
    """Add to the gradient and the curvature of each cell in a line what a random walk lets it borrow from the others.

    This is the Kalman smoother in information form. If the walk's steps have the variance v, evidence of curvature h
    keeps 1 / (1 + v h) of itself as it crosses one. Such a smoother has about the sum of √(v h) / 2 degrees of freedom,
    and the bags' mean has the sum of `variances` × h / dispersion. v is chosen so that the first is `_FINER` times the
    second, plus `_LEAST_FREEDOM`. It is in units of the dispersion.

    Here `sums` has the gradients in row 0 and the curvatures in row 1. Rows 2 and 3 are working space.
    """
    freedom, roots = _LEAST_FREEDOM, _NEGLIGIBLE
    for k in range(count):
        b = start + k * stride
        freedom += _FINER * min(variances[b] * sums[1, b] / (dispersion + _NEGLIGIBLE), 1.0)
        roots += math.sqrt(sums[1, b])
    step_variance, gradient, curvature = (2 * freedom / roots) ** 2, 0.0, 0.0
    for k in range(count):  # forwards: the evidence that reaches each cell from those before it
        b = start + k * stride
        sums[2, k], sums[3, k] = gradient, curvature
        kept = 1 / (1 + step_variance * (curvature + sums[1, b]))
        gradient, curvature = kept * (gradient + sums[0, b]), kept * (curvature + sums[1, b])
    gradient, curvature = 0.0, 0.0
    for k in range(count - 1, -1, -1):  # backwards: its own, and that of those after it
        b = start + k * stride
        gradient, curvature = gradient + sums[0, b], curvature + sums[1, b]
        sums[0, b], sums[1, b] = gradient + sums[2, k], curvature + sums[3, k]
        kept = 1 / (1 + step_variance * curvature)
        gradient, curvature = kept * gradient, kept * curvature


@inner
def _posterior(sums: Array, own: Array, size: int, total: float, dispersion: float, values: Array, out: Array) -> None:
    """Replace the bags' variances in `out` by the squared errors of one term's `values`.

    `sums` includes what was borrowed from neighbours, and `own` is each cell's curvature without that.
    """
    prior, between, within = _NEGLIGIBLE, 0.0, _NEGLIGIBLE
    for b in range(size):
        sums[1, b] += _NEGLIGIBLE
        sums[0, b] = values[b] + sums[0, b] / sums[1, b]  # a Newton step leads to what the rows say
        prior += sums[0, b] ** 2 * own[b] / total
    for b in range(size):
        noise = dispersion * max(1 / sums[1, b] - 1 / total, 0.0)  # values are measured from the mean of all rows
        kept = prior / (prior + noise)
        sums[0, b], sums[1, b] = kept * sums[0, b], kept * noise  # the posterior mean and variance
        between += out[b] * own[b]
        within += sums[1, b] * own[b]
    for b in range(size):  # where the bags differ more than the posterior allows, scale it up to theirs
        out[b] = sums[1, b] / within * max(between, within) + (sums[0, b] - values[b]) ** 2


@kernel
def squared_errors(
    design: Design, ordered: Array, gradients: Array, curvatures: Array, values: Array, variances: Array, spare: Array
) -> None:
    """Replace the variances that the bags give by the posterior mean of each cell's squared error.

    `ordered` says for each term whether its first axis and its last are curves. `spare` has five rows, each with room
    for a term. The dispersion is the gradients' variance for a unit of curvature, so it allows for noise and weights.
    """
    total, squares = _NEGLIGIBLE, 0.0
    for i in range(len(gradients)):
        total += curvatures[i]
        squares += gradients[i] ** 2
    dispersion, own = squares / total, spare[4]
    for j in range(len(design.slots)):
        slot = design.slots[j]
        out, height = variances[slot.first :], slot.size // slot.width
        _sum_cells(design, slot, gradients, curvatures, total, spare)
        for b in range(slot.size):
            own[b] = spare[1, b]
        for b in range(slot.width if ordered[j, 0] else 0):  # special codes and missing values have no neighbours
            _smooth_line(spare, out, dispersion, b, slot.width, height - 1 - slot.special)
        for a in range(height if ordered[j, 1] else 0):
            _smooth_line(spare, out, dispersion, a * slot.width, 1, slot.width - 1 - slot.other_special)
        _posterior(spare, own, slot.size, total, dispersion, values[slot.first :], out)
