"""Fitting a scorecard: the few bins and columns whose points come closest to an additive model's probabilities.

Bins that are cut to fit the labels follow their noise. So `train_card` works in these steps:

1. Fit an additive model, which smooths that noise away. Its probabilities of the bad class are the rows' risks.
2. Cut each column finely, at round thresholds (`candidates`).
3. Join those cells into bins, a line at a time, to minimise the log loss against the risks (`BinSearch`). This is what
   lenders call coarse classing.
4. Scale the log odds to whole points, and set the starting points so that the card expects as many bad rows as there
   were.

A column whose bins the user gave skips step 2, and step 3 finds only its points. `refit_card` treats every column so.
With no cuts to choose, it needs no smooth model, and is a logistic regression of the labels on the bins.
"""

import math
import warnings
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import brentq, isotonic_regression
from scipy.sparse.linalg import spsolve
from scipy.special import expit, logit

from stumpwise.additive.bin_labels import UNITS, as_decimal, edge_for_either_precision, format_bins
from stumpwise.additive.card import FEWEST_ROWS, Card, counted_term
from stumpwise.additive.fit_terms import fit_terms, merge_equal_neighbours
from stumpwise.additive.given_bins import given_axes, special_by_column
from stumpwise.additive.settings import CardSettings
from stumpwise.boosting.problem import Problem
from stumpwise.data.calendar import PARTS
from stumpwise.data.dataset import Dataset
from stumpwise.data.matrix import feature_values
from stumpwise.data.schema import Schema
from stumpwise.data.splitter import row_hashes, weights_as_counts
from stumpwise.models.model import Model
from stumpwise.models.terms import Axis, PointScale, Term
from stumpwise.parameters import Mention, conflict
from stumpwise.runtime.jit import kernel
from stumpwise.runtime.types import Array

MOST_CATEGORIES = 300  # that a person can be asked to read
_SEARCH_ROWS = 40_000  # their targets are free of noise, so more would change little
_CATEGORY_CELLS = 40  # the most that a column of categories is cut into
_CERTAIN = 800.0  # log odds at which a probability is 0 or 1 in doubles, which brackets the starting points
_MONOTONE_SHARE = 0.9  # a column is made monotone if that keeps so much of its curve's variance


def train_card(options: CardSettings, problem: Problem) -> Model:
    """`problem` is from `prepare_problem`, which makes a category of `FEWEST_ROWS` missing values or more."""
    bad = options.bad_position(problem)
    problem = problem.splittable()  # this spreads a table of counts over its cases, by which bins are sized
    schema, data, scale = problem.schema, problem.data, options.scale()
    special, stated = special_by_column(options.special_codes, schema), options.directions(schema)
    given = given_axes(options.bins, special, schema)
    _check_ordered_groups(given, stated, schema)

    # The smooth model, and the risks that it gives.
    is_bad = (data.y == bad).astype(data.y.dtype)
    link, smooth, _ = fit_terms(options.additive_settings(), replace(problem, data=data._replace(y=is_bad)))
    sample = data.systematic_sample(_SEARCH_ROWS)
    risks = _risks(link.base[0], smooth, sample)

    # The fine cells.
    free = _eligible_terms([term for term in smooth if term.features[0] not in given], schema, options.max_lines)
    axes = {term.features[0]: _fine_axis(term, schema, sample) for term in free} | given
    trends = {term.features[0]: _trend(term) for term in smooth}
    columns = []
    for j, axis in sorted(axes.items()):
        by_risk = axis.groups is not None and j not in given  # as `_fine_axis` sorts categories
        trend = trends.get(j, 0) if axis.groups is None else int(by_risk)
        columns.append(BinnedColumn(counted_term(axis, data), _bins(axis, sample), stated[j] or trend, j in given))

    # The bins. Each needs FEWEST_ROWS rows, or a quarter of a tiny table.
    n_rows = len(data.y)
    limits = Limits(options.max_lines, options.max_bins, max(options.min_bin_size, min(FEWEST_ROWS / n_rows, 0.25)))
    BinSearch(columns, risks, sample.weights * (n_rows / sample.weights.sum())).run(limits)

    # The points.
    terms = []
    for column in columns:
        term = _in_points(column, scale)
        if column.fixed or term.values.any():
            terms.append(term if column.fixed else merge_equal_neighbours(term))
    if not terms:  # a card has at least one column
        warnings.warn("no column tells the bad rows from the good, so every row gets the same points", stacklevel=2)
        terms = [counted_term(_single_bin(0, schema), data)]
    card = Card(schema, problem.classes, bad, scale, 0, terms, options.cutoff)
    return replace(replace(card, start=_starting_points(card, data)).to_model(), parameters=options.plain())


def refit_card(options: CardSettings, model: Model, data: Dataset) -> Model:
    """The card with the same bins, and the points and counts of these rows. `options` give its scale and directions."""
    assert model.card
    card, stated = Card.of(model), options.directions(model.schema)
    counted = [counted_term(term.axes[0], data) for term in card.columns]
    _check_refit(options, model, data, counted)

    # Rows in the same bins of every column act as one row.
    codes = np.array([_bins(term.axes[0], data) for term in counted], np.float64)
    _, firsts, kinds = np.unique(row_hashes(codes.T), return_index=True, return_inverse=True)
    weights = np.bincount(kinds, data.weights)
    risks = np.bincount(kinds, data.weights * (data.y == card.bad)) / weights
    columns = [
        BinnedColumn(term, own[firsts].astype(np.intp), stated[term.features[0]], fixed=True)
        for term, own in zip(counted, codes, strict=True)
    ]

    counts = weights_as_counts(data.weights)
    n_cases = len(data.y) if counts is None else counts.sum()
    search = BinSearch(columns, risks, weights * (n_cases / weights.sum()), _LABEL_PRIOR)
    search.converge()
    for column in columns:
        column.direction = column.direction or _trend(replace(column.cells, values=column.values[:, None]))
    search.converge()

    scale = options.scale()
    card = replace(card, scale=scale, columns=[_in_points(own, scale) for own in columns], cutoff=options.cutoff)
    card = replace(card, start=_starting_points(card, data))
    return replace(card.to_model(model.card.by_name), parameters=options.plain())


def _check_refit(options: CardSettings, model: Model, data: Dataset, counted: list[Term]) -> None:
    card, given = Card.of(model), options.plain()
    if np.ptp(data.y) == 0:
        raise ValueError("a card is refitted on rows of both its classes, and these have only one")
    for name in "bins", "special_codes":
        if given[name] != model.parameters.get(name):
            raise conflict(Mention(name), "refit", "it keeps the card's bins, so call fit, or edit the card's file")
    if card.weighted and np.ptp(data.weights) == 0:
        warnings.warn(
            "the card was trained with weights and these rows have none, which may move its odds", stacklevel=3
        )
    for name, term in zip(card.names, counted, strict=True):
        if term.axes[0].groups is not None and term.rows[-1] and not term.rows[:-1].all():
            label = format_bins(term.axes[0], card.schema)[term.rows[:-1].argmin()]
            warnings.warn(
                f"no row's {name!r} {label}, and {term.rows[-1]:,} match no line; is it misspelt?", stacklevel=3
            )


def _check_ordered_groups(given: dict[int, Axis], directions: Array, schema: Schema) -> None:
    for j, axis in given.items():
        if directions[j] and axis.groups is not None and (np.diff(axis.groups) < 0).any():
            reason = f"each group of {schema.title(j)!r} must then be a run of neighbours"
            raise conflict(Mention("bins"), Mention("monotonic_cst"), reason)


def _single_bin(j: int, schema: Schema) -> Axis:
    if j in schema.categories:
        return Axis(j, groups=np.zeros(len(schema.categories[j]), np.intp))
    if j in schema.words:
        raise ValueError("no column can earn points: a card leaves out free text")
    return Axis(j, np.empty(0))


def _starting_points(card: Card, data: Dataset) -> int:
    """The starting points at which the card expects as many bad rows as there were."""
    totals, scale = card.points(data.X).sum(axis=1), card.scale
    weights, bad_weight = np.bincount(totals, data.weights), data.weights @ (data.y == card.bad)

    def excess(start: float) -> float:
        return weights @ expit((scale.even - start - np.arange(len(weights))) * scale.point) - bad_weight

    reach = _CERTAIN / scale.point
    return round(brentq(excess, scale.even - len(weights) - reach, scale.even + reach))


def _bins(axis: Axis, data: Dataset) -> Array:
    return axis.bins(feature_values(data.X, axis.feature))


def _risks(base: float, smooth: list[Term], sample: Dataset) -> Array:
    """The smooth model's probability that each row is bad."""
    scores = np.full(len(sample.y), base)
    for term in smooth:
        scores += term.values[_bins(term.axes[0], sample), 0]
    return expit(scores)


def _eligible_terms(terms: list[Term], schema: Schema, most: int) -> list[Term]:
    """The `most` strongest terms that a card can list, in the columns' order. Free text's words are not among them."""
    readable = [
        term
        for term in terms
        if term.values.any()
        and schema.kind(term.features[0]) != "word"
        and (schema.kind(term.features[0]) not in PARTS or _stands_out(term))
        and len(schema.categories.get(term.features[0], ())) <= MOST_CATEGORIES
    ]
    return sorted(sorted(readable, key=lambda term: -term.variance)[:most], key=lambda term: term.features)


def _stands_out(term: Term) -> bool:
    """Whether a curve is, over the rows, two standard errors from flat. Nobody asked for a date's calendar."""
    return bool(term.weights @ np.square(term.values[:, 0]) > term.weights @ np.square(2 * term.spread[:, 0]))


def _fine_axis(term: Term, schema: Schema, sample: Dataset) -> Axis:
    """The cells that a column's bins will be made of.

    Numbers are cut at round thresholds. Ordered categories keep their order. Other categories are sorted by risk, and
    neighbours share a cell if there are many.
    """
    (axis,) = term.axes
    if axis.feature in schema.ordered:
        return axis
    if axis.groups is None:
        values = axis.ordinary_values(feature_values(sample.X, axis.feature))
        return replace(axis, edges=candidates(values, schema.kind(axis.feature)))
    ranks = np.unique(term.values[axis.groups, 0], return_inverse=True)[1]
    n_ranks = ranks.max() + 1
    return Axis(axis.feature, groups=ranks * min(n_ranks, _CATEGORY_CELLS) // n_ranks)


def _trend(term: Term) -> int:
    """The direction that a column is held to: that of its curve if it is nearly monotone, or else 0."""
    (axis,) = term.axes
    if axis.groups is not None:
        return 0
    values, weights = term.values[: axis.n_ordinary, 0], term.weights[: axis.n_ordinary] + 1e-12 * term.weights.sum()
    variance = weights @ np.square(values - np.average(values, weights=weights))
    for sign in (1, -1):
        monotone = isotonic_regression(values, weights=weights, increasing=sign > 0).x
        if weights @ np.square(values - monotone) <= (1 - _MONOTONE_SHARE) * variance:
            return sign
    return 0


def _in_points(column: "BinnedColumn", scale: PointScale) -> Term:
    """A column's cells with whole points, of which the least are 0.

    Missing values and special codes get those, if training had too few to learn from. Even neutral points would let a
    bad applicant pass as average by leaving fields empty.
    """
    cells, points, count = column.cells, -column.values / scale.point, column.n_ordinary
    if column.fixed:
        points[:count] = _supported(
            points[:count], cells.rows[:count], bool(column.direction) or cells.axes[0].groups is None
        )
    unseen = (cells.rows < FEWEST_ROWS) & (np.arange(len(points)) >= count)
    points[unseen] = points[~unseen].min()
    points = np.rint(points - _rounding_shift(points, cells.weights)) + 0.0  # adding 0.0 turns -0.0 into 0.0
    return replace(cells, values=points[:, None])


def _supported(points: Array, rows: Array, in_order: bool) -> Array:
    """The points of a user's ordinary bins, which may be nearly empty. None earns more than the best that has rows.

    An empty bin follows its neighbours, or among categories gets the least.
    """
    if not (filled := np.flatnonzero(rows)).size:
        return np.full_like(points, points.min())
    guesses = np.interp(np.arange(len(rows)), filled, points[filled]) if in_order else points[filled].min()
    return np.where(rows > 0, points, guesses).clip(max=points[rows >= min(FEWEST_ROWS, rows.max())].max())


def _rounding_shift(points: Array, weights: Array) -> float:
    """What to take off before rounding, so that the least becomes 0 and the mean error is small."""
    shifts = points.min() + np.linspace(-0.4, 0.4, 9)
    errors = np.rint(points - shifts[:, None]) - (points - shifts[:, None])
    return float(shifts[(np.square(errors) @ weights).argmin()])


# Coarse classing: joining cells into bins.

_TINY = 1e-9  # of curvature, in a cell that the sample has no rows of
_LONGEST_STEP = 3.0  # in log odds: a Newton step overshoots in a cell that is nearly pure
_LEAST_GAIN = 0.1  # a line must add so much to the log likelihood
_LEAST_SHARE = 5e-5  # and so great a share of all the gain so far
# Each column's points are drawn to its mean as if by so much more curvature. On few rows, the smooth model is
# overconfident about its own rows, and a card that matched it would be more so.
_PRIOR = 6.0
# Labels are noisier than risks, and a small bin may have one class only. So each bin then has this much more: as if
# its log odds were expected to lie within about 1 of the column's.
_LABEL_PRIOR = 1.0
_FINAL_SWEEPS, _MOST_SWEEPS = 8, 500
_SETTLED = 1e-4  # in log odds: the greatest change in a sweep, once it no longer moves any points


@dataclass
class BinnedColumn:
    """A column cut into ordered cells. Those of any special codes follow, and last that of missing values."""

    cells: Term  # with the counts of all the training rows
    codes: Array  # the cell of each row that is searched
    direction: int  # 1 if the risk may only rise from cell to cell, -1 if it may only fall, or else 0
    fixed: bool = False  # the user gave its cells, so each is a bin, and it is on the card in any case
    n_bins: int = 0  # the ordinary ones that the search has given it; 0 while it is not on the card
    values: Array = field(init=False)  # the log odds that each cell adds
    sizes: Array = field(init=False)  # each cell's share of the weight
    n_ordinary: int = field(init=False)

    def __post_init__(self) -> None:
        self.sizes, self.n_ordinary = self.cells.weights / self.cells.weights.sum(), self.cells.axes[0].n_ordinary
        self.values = np.zeros(len(self.sizes))

    def constrained(self, targets: Array, weights: Array) -> Array:
        """The nearest values to the cells' targets that keep to the column's direction."""
        if not self.direction:
            return targets
        count = self.n_ordinary
        ordered = isotonic_regression(targets[:count], weights=weights[:count], increasing=self.direction > 0).x
        return np.append(ordered, targets[count:])


class Limits(NamedTuple):
    lines: int  # that the search may choose, on the whole card
    bins: int  # the ordinary ones in a column
    size: float  # a bin's least share of the rows


class Binning(NamedTuple):
    values: Array  # for each cell
    gain: float  # over having no points for the column


def binnings(targets: Array, weights: Array, column: BinnedColumn, limits: Limits) -> list[Binning]:
    """The step functions that fit the cells' targets best by weighted least squares, with 0 bins, 1, 2 and so on.

    This is dynamic programming. A bin of the cells i to j - 1 gains (sum of weight × target)² / (sum of weight), and

        best with k + 1 bins up to cell j = max over i of (best with k bins up to cell i + gains[i, j]).

    A monotone column's targets are made isotonic first, so any bins of them are monotone too. The cells of special
    codes and missing values always keep their own targets.
    """
    level = weights @ targets / weights.sum()
    targets, found = column.constrained(targets - level, weights), [Binning(np.zeros(len(targets)), 0.0)]
    count = column.n_ordinary
    other_gains = weights[count:] @ np.square(targets[count:])
    sums, mass, sizes = (_range_sums(part[:count]) for part in (weights * targets, weights, column.sizes))
    means = sums / np.maximum(mass, _TINY / 2)
    gains = np.where(sizes >= limits.size * (1 - 1e-9), sums * means, -np.inf)
    gains[0, -1] = sums[0, -1] * means[0, -1]  # one bin is never too small
    # best[j] is the greatest gain up to cell j, and starts[k][j] is where the last of k + 1 such bins begins.
    best, starts = gains[0], [np.zeros(len(gains), np.intp)]
    while len(found) <= limits.bins and best[-1] > -np.inf:
        values, stop = targets.copy(), count
        for chosen in reversed(starts):
            start = chosen[stop]
            values[start:stop] = means[start, stop]
            stop = start
        found.append(Binning(values + level, (best[-1] + other_gains) / 2))
        options = best[:, None] + gains
        best = options.max(axis=0)
        starts.append(options.argmax(axis=0))
    return found


def _range_sums(values: Array) -> Array:
    """At [i, j], the sum of values[i:j]; it is not positive unless i < j."""
    running = np.append(0, values.cumsum())
    return running - running[:, None]


def _lines(n_bins: int) -> int:
    """The lines that a column takes on the card, with the one for missing values but not those of codes."""
    return n_bins + 1 if n_bins else 0


class BinSearch:
    """Forward selection of bins and columns. The result is left in the columns' `values`.

    Each step takes the addition that gains most for each line that it costs. Then every column on the card is cut
    afresh, given the others, so early thresholds are not final.
    """

    def __init__(self, columns: list[BinnedColumn], risks: Array, weights: Array, cell_prior: float = _TINY) -> None:
        """`weights` add up to the number of training rows. `cell_prior` is added to each cell's share of `_PRIOR`."""
        self._columns, self._risks, self._weights, self._cell_prior = columns, risks, weights, cell_prior
        self._odds = np.full(len(risks), np.exp(logit(np.average(risks, weights=weights))))
        self._slopes = np.empty((len(risks), 2))  # each row's residual and curvature
        _move_rows(np.zeros(len(risks), np.intp), np.ones(1), self._odds, risks, weights, self._slopes)

    def run(self, limits: Limits) -> None:
        gained = 0.0
        self._sweep(limits)
        while True:
            rate, number, n_bins = max(self._additions(limits), default=(0.0, 0, 0))
            if rate < max(_LEAST_GAIN, _LEAST_SHARE * gained):
                break
            column = self._columns[number]
            gained += rate * (_lines(n_bins) - _lines(column.n_bins))
            column.n_bins = n_bins
            self._recut(column, limits)
            self._sweep(limits)
        self._share_out()
        for _ in range(_FINAL_SWEEPS):
            self._sweep(limits)

    def converge(self) -> None:
        """Find the values of columns that are all fixed."""
        for _ in range(_MOST_SWEEPS):
            if max(map(self._step, self._columns)) < _SETTLED:
                break

    def _sweep(self, limits: Limits) -> None:
        for column in self._columns:
            if column.fixed:
                self._step(column)
            elif column.n_bins:
                self._recut(column, limits)

    def _share_out(self) -> None:
        """Take one Newton step in all the cells of special codes and missing values at once.

        Those of several columns often hold the same rows, such as applicants with no record. A sweep leaves all their
        risk with the first column, and the others then seem to reward them. Here `_PRIOR` spreads it evenly.
        """
        columns = [column for column in self._columns if column.fixed or column.n_bins]
        if not columns:
            return
        blocks, priors = [], []
        for column in columns:
            cells = np.arange(column.n_ordinary, len(column.sizes))
            blocks.append(sparse.csc_array(column.codes[:, None] == cells, dtype=np.float64))
            priors.append(np.array(self._prior(column))[:, cells])
        marks, (prior, pulls) = sparse.hstack(blocks), np.hstack(priors)
        hessian = marks.T @ (marks * self._slopes[:, 1:]) + sparse.diags_array(prior)
        steps = spsolve(hessian.tocsc(), marks.T @ self._slopes[:, 0] - pulls)
        steps *= _LONGEST_STEP / max(np.abs(steps).max(), _LONGEST_STEP)
        for column, own in zip(columns, np.split(steps, np.cumsum([block.shape[1] for block in blocks])), strict=False):
            self._move(column, column.values + np.append(np.zeros(column.n_ordinary), own))

    def _additions(self, limits: Limits) -> list[tuple[float, int, int]]:
        """Each addition that there is room for: its gain for each line, its column, and that column's new bins."""
        room, additions = limits.lines - sum(_lines(column.n_bins) for column in self._columns), []
        for number, column in enumerate(self._columns):
            if column.fixed:
                continue
            # Two more bins at once: a column's first split needs two, and so does a bump inside a bin.
            now = column.n_bins
            found = binnings(*self._newton_targets(column), column, limits._replace(bins=min(now + 2, limits.bins)))
            for n_bins in range(now + 1, len(found)):
                cost = _lines(n_bins) - _lines(now)
                if cost <= room:
                    additions.append(((found[n_bins].gain - found[now].gain) / cost, number, n_bins))
        return additions

    def _prior(self, column: BinnedColumn) -> tuple[Array, Array]:
        """The curvature that draws each cell to the column's mean, and its gradient."""
        prior = _PRIOR * column.sizes + self._cell_prior
        return prior, prior * (column.values - prior @ column.values / prior.sum())

    def _newton_targets(self, column: BinnedColumn) -> tuple[Array, Array]:
        """Where a Newton step would take each of the column's cells, and their curvatures."""
        sums, (prior, pulls) = np.zeros((len(column.sizes), 2)), self._prior(column)
        _sum_by_cell(column.codes, self._slopes, sums)
        curvatures = sums[:, 1] + prior
        steps = (sums[:, 0] - pulls) / curvatures
        return column.values + steps.clip(-_LONGEST_STEP, _LONGEST_STEP), curvatures

    def _recut(self, column: BinnedColumn, limits: Limits) -> None:
        found = binnings(*self._newton_targets(column), column, limits._replace(bins=column.n_bins))
        self._move(column, found[-1].values)

    def _step(self, column: BinnedColumn) -> float:
        """Move a fixed column's values, and return the greatest change."""
        before = column.values
        self._move(column, column.constrained(*self._newton_targets(column)))
        return float(np.abs(column.values - before).max())

    def _move(self, column: BinnedColumn, values: Array) -> None:
        _move_rows(column.codes, np.exp(values - column.values), self._odds, self._risks, self._weights, self._slopes)
        column.values = values


@kernel
def _move_rows(codes: Array, factors: Array, odds: Array, risks: Array, weights: Array, slopes: Array) -> None:
    """Multiply each row's odds by its cell's factor, which spares it an exponential, and find its slopes again."""
    for i in range(len(codes)):
        odds[i] *= factors[codes[i]]
        rest = 1 / (1 + odds[i])
        slopes[i, 0] = weights[i] * (risks[i] - (1 - rest))
        slopes[i, 1] = weights[i] * (1 - rest) * rest


@kernel
def _sum_by_cell(codes: Array, slopes: Array, sums: Array) -> None:
    for i in range(len(codes)):
        sums[codes[i], 0] += slopes[i, 0]
        sums[codes[i], 1] += slopes[i, 1]


# Round thresholds, at which a column may be cut into cells.

# One threshold is sought between each two of these quantiles. Risk tends to gather in the tails.
_TAIL = np.array([0, 0.004, 0.01, 0.02, 0.035, 0.05])
_QUANTILES = np.concatenate([_TAIL, np.linspace(0.08, 0.92, 22), 1 - _TAIL[::-1]])
_LARGEST = 1e300  # greater values are passed over, since rounding them could overflow


def candidates(values: Array, kind: str) -> Array:
    """Round thresholds at which a column of this kind may be cut, ascending. A value that equals one lies below it."""
    known = values[np.abs(values) < np.float64(_LARGEST)].astype(np.float64)
    if not len(known):
        return np.empty(0)
    marks = np.unique(np.quantile(known, _QUANTILES, method="inverted_cdf")).tolist()
    if kind in PARTS:  # whose values are whole
        return np.array(marks[:-1])
    if kind == "number":
        thresholds = (_roundest_number(low, high) for low, high in pairwise(map(as_decimal, marks)))
        return np.unique(list(map(edge_for_either_precision, thresholds)))
    roundest = _roundest_time if kind == "datetime" else _roundest_duration
    return np.unique([roundest(low, high) for low, high in pairwise(marks)])


def _roundest(low: float, high: float) -> float:
    """The roundest number from `low` up to but not including `high`.

    It tries multiples of 10, 5 and 2 times each power of ten, the coarsest first, near the middle of the range.
    """
    largest = math.ceil(math.log10(max(abs(low), abs(high), 1e-300)))
    for power in range(largest, max(largest - 17, -300), -1):
        for digit in (10, 5, 2):
            step = digit * 10.0 ** (power - 1)
            nearest = round((low + high) / 2 / step)
            for multiple in (nearest, nearest - 1):
                value = float(f"{multiple * digit}e{power - 1}")  # through text, to get the double nearest the decimal
                if low <= value < high:
                    return value
    return low


def _digits(value: float) -> int:
    """The number of significant digits."""
    return len(f"{abs(value):.15e}".partition("e")[0].replace(".", "").rstrip("0"))


def _roundest_number(low: float, high: float) -> float:
    """Values heap at round numbers, which leaves little room below them: < 1300 reads better than <= 1298."""
    value = _roundest(low, high)
    return math.nextafter(high, -math.inf) if _digits(value) > max(2, _digits(high)) else value


def _roundest_duration(low: float, high: float) -> float:
    for unit in UNITS.values():
        value = _roundest(low / unit, high / unit)
        if value.is_integer() and low <= value * unit < high:
            return value * unit
    return _roundest(low, high)


def _roundest_time(low: float, high: float) -> float:
    """Just short of the start of a year, or else of a month, a day and so on, so that all of it lies on one side."""
    for unit in "YMDhms":
        start = float(np.datetime64(math.floor(high), "s").astype(f"M8[{unit}]").astype("M8[s]").astype(np.int64))
        if start > low:
            break
    return math.nextafter(start, -math.inf)
