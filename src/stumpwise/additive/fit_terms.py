"""Fitting an additive model.

`BaggedFit` does the work, in these steps:

1. Bin the columns, and boost a term for each on every bag of folds (`bags`).
2. Choose pairs of columns (`pairs`), and boost their tables beside the columns' terms.
3. Average the bags, and find the standard errors.
4. Make the terms easy to read: round them far below the noise, so that flat stretches become one bin; centre them on
   the training rows; and give a score of 0 to the bins that training never saw.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from stumpwise import algorithms
from stumpwise.additive import pairs, solver, standard_errors
from stumpwise.additive.bags import Bags, SweepCallback, TermGroup
from stumpwise.additive.design import Design, Folds, bin_terms, make_folds
from stumpwise.additive.given_bins import special_by_column
from stumpwise.additive.losses import loss_for
from stumpwise.additive.pairs import Pair
from stumpwise.additive.settings import AdditiveSettings
from stumpwise.boosting.calibration import as_nonnegative, is_nonnegative, with_rare_class_base
from stumpwise.boosting.loop import make_link
from stumpwise.boosting.problem import Problem, many_categories
from stumpwise.data.categories import BLANK_CATEGORY
from stumpwise.data.sampling import SEED_LIMIT
from stumpwise.data.schema import Schema
from stumpwise.models.model import Link, Model
from stumpwise.models.terms import Axis, Term
from stumpwise.parameters import conflict
from stumpwise.runtime.jobs import Jobs
from stumpwise.runtime.thread_pool import ThreadPool, thread_count
from stumpwise.runtime.types import Array
from stumpwise.tree.term_trees import MOST_TERM_VALUES, model_of_terms

_THREAD_CELLS = 1 << 16  # a thread is worth starting for every so many of the table's cells × scores
_LEAST_PAIR_GAIN = 0.001  # of the held-out loss: pairs that take off less are not worth reading
# The step to which values are rounded, as a share of the noise. Its square over 12 is what all the terms' rounding
# together adds to the loss: about two parts in 100,000.
_PRECISION = 1 / 64


class AdditiveFit(NamedTuple):
    """An additive model's link and terms, before they are made a `Model`."""

    link: Link
    terms: list[Term]
    losses: Array  # on held-out rows, after each sweep


class _Stage(NamedTuple):
    axes: Sequence[tuple[Axis, ...]]  # of each term
    group: TermGroup


def train_additive(options: AdditiveSettings, problem: Problem) -> Model:
    """Fit an additive model to a problem that was prepared with `options.settings()`."""
    link, terms, losses = fit_terms(options, problem)
    model = model_of_terms(problem.schema, link, terms)
    model = replace(model, validation_loss=losses, method="additive", parameters=options.plain())
    if is_nonnegative(options.task, problem.data.y):
        return as_nonnegative(model, problem.data, options.n_jobs)
    return with_rare_class_base(model, problem.data, options.n_jobs)


def fit_terms(options: AdditiveSettings, problem: Problem) -> AdditiveFit:
    if problem.data.y.ndim > 1:
        raise conflict("an additive model", "many labels (a 2-D y)", "fit one for each label")
    problem = problem.splittable()
    if len(problem.classes) == 1:  # there is nothing to learn
        link = Link(options.task, algorithms.default(options.task), "native", problem.classes, np.zeros(1))
        return AdditiveFit(link, [], np.empty(0))
    folds = make_folds(problem.tuning_splitter, options.settings().random().randint(SEED_LIMIT))
    return BaggedFit(options, problem, folds).mean_of_bags()


class BaggedFit:
    """The boosted bags of one additive model. The constructor runs the fit.

    It gives the finished model, and also out-of-fold models and scores, by which the search weighs a blend.
    """

    def __init__(
        self, options: AdditiveSettings, problem: Problem, folds: Folds, on_sweep: SweepCallback | None = None,
        jobs: Jobs | None = None,
    ) -> None:  # fmt: skip
        """With `jobs`, it runs on their threads and starts none of its own."""
        schema, classes, data = problem.schema, problem.classes, problem.data
        self._options, self._schema, special = options, schema, special_by_column(options.special_codes, schema)
        settings, named = options.settings(), options.named_pairs(schema)
        self._directions = settings.directions(schema, options.task, len(classes))
        link = make_link(settings, classes, data)
        loss = loss_for(link, data.y[folds.order], data.weights[folds.order])
        self._link = replace(link, base=loss.offset + loss.start)
        workers = thread_count(options.n_jobs, min(folds.count, data.X.size * len(loss.start) // _THREAD_CELLS))
        with jobs.pool(workers) if jobs else ThreadPool(workers) as threads:
            found, design, extents = bin_terms(data.X, schema, special, options.max_bins, folds.order, threads)
            design.slots["direction"] = self._directions[[axis.feature for axis in found]]
            self._bags = Bags(loss, folds, threads, on_sweep)
            (stage,), _, self._losses, smooth = self._bags.boost([], design)
            # The two differ only where the bags chose other pairs than the model's: see `_add_pairs`.
            self._stages = self._out_of_fold_stages = [_Stage([(axis,) for axis in found], stage)]
            self._terms = self._mean_of_stages(self._stages)
            # Curves that have taken up fine detail may hold what pairs would tell better, and then hide those.
            for start in (*smooth, stage):
                choices = _choose_pairs(options, named, self._terms, start, self._bags, threads)
                if choices[-1] and self._add_pairs(choices, start):
                    break
            groups = [group for _, group in self._stages]
            self._errors = standard_errors.of_terms(self._terms, groups, self._bags, extents, threads)

    def _mean_of_stages(self, stages: Sequence[_Stage], bags: list[int] | slice = slice(None)) -> list[Term]:
        terms = []
        for axes, group in stages:
            terms += _mean_terms(axes, replace(group, values=group.values[bags]), self._bags)
        return terms

    def _add_pairs(self, choices: list[list[Pair]], stage: TermGroup) -> bool:
        """Boost the pairs' tables beside the columns' `stage`, and say whether they are kept.

        Held-out rows helped to choose the model's pairs, and would overrate them. So the bags first boost pairs that
        each chose without those rows, which tells when to stop. The model's own pairs then get as many sweeps.
        """
        *own, chosen = choices
        main_axes, bags, n_rows = self._stages[0].axes, self._bags, len(self._bags.folds.order)
        differ = any(set(choice) != set(chosen) for choice in own)
        tried = list(dict.fromkeys(chain(chosen, *own)))
        axes, design = pairs.lay_out(self._terms, stage.design, tried, n_rows)
        parts = [design._replace(slots=design.slots[[tried.index(pair) for pair in choice]]) for choice in own]
        run = bags.boost([stage], design, parts if differ else ())
        gained = min(run.losses) <= min(self._losses) * (1 - _LEAST_PAIR_GAIN)
        self._losses += run.losses
        if not gained and (self._options.automatic or stage is not self._stages[0].group):
            return False
        self._stages = self._out_of_fold_stages = list(map(_Stage, (main_axes, axes), run.stages))
        if differ:
            axes, design = pairs.lay_out(self._terms, stage.design, chosen, n_rows)
            self._stages = list(map(_Stage, (main_axes, axes), bags.repeat([stage], design, run.sweeps)))
        self._terms = self._mean_of_stages(self._stages)
        return True

    def mean_of_bags(self, score_missing: bool = False) -> AdditiveFit:
        """The mean of all the bags, rounded and centred. `score_missing` is as for `_round_and_centre`."""
        loss = self._bags.loss
        terms = [
            replace(term, values=term.values.copy(), spread=errors.copy())
            for term, errors in zip(self._terms, self._errors, strict=True)
        ]
        level = _round_and_centre(terms, self._directions, loss.noise(min(self._losses)), score_missing)
        many = set(many_categories(self._schema))
        for term in terms:
            if term.features[0] in many:  # among few categories new ones are rare, and neutral is easier to read
                _score_new_categories(term, self._schema)
        terms = [term for term in terms if _worth_keeping(term, self._schema, self._options)]
        terms = [merge_equal_neighbours(term) if _is_curve(term) else term for term in terms]
        return AdditiveFit(replace(self._link, base=self._link.base + level), terms, np.array(self._losses) * loss.unit)

    def without_fold(self, fold: int) -> AdditiveFit:
        """The mean of the bags that have not seen a fold."""
        return AdditiveFit(
            self._link, self._mean_of_stages(self._out_of_fold_stages, self._bags.folds.bags_without(fold)), np.empty(0)
        )

    def held_out_scores(self, fold: int) -> Array:
        """The raw scores of a fold's rows, from the bags that have not seen them."""
        scores = self._bags.fold_scores([group for _, group in self._out_of_fold_stages], fold)
        return scores.T * self._bags.loss.scale + self._bags.loss.offset


def _choose_pairs(
    options: AdditiveSettings,
    named: list[Pair] | None,
    mains: list[Term],
    stage: TermGroup,
    bags: Bags,
    threads: ThreadPool,
) -> list[list[Pair]]:
    """Lists of pairs, as places among `mains`. The last is the model's, and any before it are the bags' own."""
    if named is not None:
        features = [term.features[0] for term in mains]
        return [[(features.index(first), features.index(second)) for first, second in named]]
    if options.interactions == 0:
        return [[]]
    choices = pairs.find_pairs(mains, stage, bags, None if options.automatic else options.interactions, threads)
    if bags.folds.is_large:  # on so many rows the choice hardly overfits, so the bags need none of their own
        return choices[-1:]
    return choices


def _worth_keeping(term: Term, schema: Schema, options: AdditiveSettings) -> bool:
    """Whether to keep a term. A flat one is kept only for a column of the user's, or a pair that was asked for."""
    if term.values.any():
        return True
    if len(term.axes) > 1:
        return not options.automatic
    return term.features[0] < schema.n_columns and term.features[0] not in schema.words


# From the bags' values to terms that a person can read.


def _mean_terms(axes: Sequence[tuple[Axis, ...]], stage: TermGroup, bags: Bags) -> list[Term]:
    """One stage's terms, averaged over the bags and in the target's units. Their standard errors are left at 0."""
    design, loss, values = stage.design, bags.loss, stage.values * bags.loss.scale
    rows = _cell_weights(design, np.ones(len(loss.weights)))
    weights = rows if (loss.weights == 1).all() else _cell_weights(design, loss.weights)
    counts = [rows.astype(np.int64), weights]
    if loss.positives is not None:
        counts.append(_cell_weights(design, loss.positives))
    if values.shape[1] > 1:  # what all classes share changes no probability
        values -= values.mean(axis=1, keepdims=True)
    means, terms = values.mean(axis=0).T.copy(), []
    for own, (first, size) in zip(axes, design.slots[["first", "size"]].tolist(), strict=True):
        part, shape = slice(first, first + size), [axis.size for axis in own]
        table = means[part].reshape(*shape, -1)
        terms.append(Term(own, table, np.zeros(table.shape), *(count[part].reshape(shape) for count in counts)))
    return terms


def _cell_weights(design: Design, weights: Array) -> Array:
    totals = np.zeros(design.n_cells)
    solver.count_cells(design, weights, totals)
    return totals


def _round_and_centre(terms: Sequence[Term], directions: Array, noise: float, score_missing: bool = False) -> Array:
    """Round and centre the terms in place. Returns what must be added to the base to make up for that.

    Values become multiples of a power of two, before they are centred. With `score_missing`, the last bin of a column
    of categories keeps the score that missing values earned, and new categories share it.
    """
    unit = 2.0 ** math.floor(math.log2(_PRECISION * noise / math.sqrt(len(terms))))
    return np.sum([_round_and_centre_term(term, directions, unit, score_missing) for term in terms], axis=0)


def _round_and_centre_term(term: Term, directions: Array, unit: float, score_missing: bool) -> Array:
    values, flat, shares = term.values, term.values.reshape(term.rows.size, -1), term.weights.ravel()
    level = (shares[:, None] * flat).sum(axis=0) / shares.sum()
    if len(term.axes) == 1 and term.axes[0].groups is not None and len(values) > MOST_TERM_VALUES + 1:
        unit = max(unit, np.ptp(values) / (MOST_TERM_VALUES - 1))  # few distinct values keep the term's tree small
    exact = values - level
    values[:] = np.rint(exact / unit) * unit
    np.hypot(term.spread, values - exact, out=term.spread)  # rounding adds to the standard error
    known = np.ones(term.rows.shape, bool)
    for number, axis in enumerate(term.axes):
        sign = directions[axis.feature]
        if sign:  # the solver keeps a term monotone only up to rounding, and a pair only along its last axis
            line = values.swapaxes(0, number)[: axis.n_ordinary]
            line[:] = sign * np.maximum.accumulate(sign * line)
        known.swapaxes(0, number)[_neutral_bins(axis, term.rows.swapaxes(0, number), score_missing)] = False
    # Centre again, now on the bins that keep a score.
    shares = shares * known.ravel()
    flat -= flat[shares.argmax()]  # so that a flat term is exactly zero
    flat -= (shares[:, None] * flat).sum(axis=0) / (shares.sum() or 1)
    values[~known] = term.spread[~known] = 0
    return level


def _score_new_categories(term: Term, schema: Schema) -> None:
    """Give new categories the mean score of the known ones, in place.

    That mean leaves out the category of missing values, since a new value is at least not missing. Without such a
    category it is 0 already.
    """
    axis = term.axes[0]
    if len(term.axes) == 1 and axis.groups is not None and BLANK_CATEGORY in schema.categories[axis.feature]:
        weights = term.weights.copy()
        weights[axis.groups[schema.categories[axis.feature].index(BLANK_CATEGORY)]] = 0
        term.values[-1] = weights @ term.values / (weights.sum() or 1)


def _neutral_bins(axis: Axis, rows: Array, score_missing: bool) -> Array:
    """Mark the bins that must score 0: those without rows, except along a curve; and that of new categories."""
    unknown = rows.reshape(axis.size, -1).sum(axis=1) == 0
    if axis.groups is None:
        unknown[: axis.n_ordinary] = False
    elif not score_missing:
        unknown[-1] = True
    return unknown


def merge_equal_neighbours(term: Term) -> Term:
    """A column's term with one bin for each stretch of ordinary bins that have equal values."""
    (axis,) = term.axes
    changes = np.diff(term.values[: axis.n_ordinary], axis=0).any(axis=1)
    starts = np.flatnonzero(np.concatenate([[True], changes, np.ones(axis.size - axis.n_ordinary, bool)]))
    if axis.edges is None:
        axis = replace(axis, groups=np.append(0, changes.cumsum())[axis.groups])
    else:
        axis = replace(axis, edges=axis.edges[changes])
    counts = [np.add.reduceat(part, starts) for part in (term.rows, term.weights, term.positives) if part is not None]
    spread = np.add.reduceat(term.spread, starts) / np.add.reduceat(np.ones(term.spread.shape), starts)
    return Term((axis,), term.values[starts], spread, *counts)


def _is_curve(term: Term) -> bool:
    return len(term.axes) == 1 and term.axes[0].edges is not None
