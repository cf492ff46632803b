"""From checked rows to an additive model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from stumpwise import algorithms
from stumpwise.additive import pairs, solver, standard_errors
from stumpwise.additive.bags import Bags, TermGroup, Watch
from stumpwise.additive.design import Design, Folds, binned, deal, on_axes
from stumpwise.additive.losses import loss_for
from stumpwise.additive.pairs import Pair
from stumpwise.additive.settings import AdditiveSettings
from stumpwise.boosting.calibration import with_matched_base
from stumpwise.boosting.problem import Problem, many_categories
from stumpwise.data.categories import BLANK_CATEGORY
from stumpwise.data.sampling import SEED_LIMIT
from stumpwise.data.schema import Schema
from stumpwise.models.model import Link, Model
from stumpwise.models.terms import Axis, Term
from stumpwise.parameters import conflict
from stumpwise.runtime.thread_pool import ThreadPool, thread_count
from stumpwise.runtime.types import Array
from stumpwise.tree.term_trees import LEVELS, model_of_terms

# MERGED additive.finishing: From the bags' values to terms that a person can read: averaged, rounded, centred, and
# neutral for the unknown.


_PRECISION = 1 / 64  # of the noise: all terms' rounding together adds about two parts in 100,000 to the loss


def averaged(axes: Sequence[tuple[Axis, ...]], stage: TermGroup, bags: Bags) -> list[Term]:
    """Their standard errors are left at 0."""
    design, loss, values = stage.design, bags.loss, stage.values * bags.loss.scale
    rows = _count(design, np.ones(len(loss.weights)))
    weights = rows if (loss.weights == 1).all() else _count(design, loss.weights)
    counts = [rows.astype(np.int64), weights, *([] if loss.positives is None else [_count(design, loss.positives)])]
    if values.shape[1] > 1:  # what all classes share changes no probability
        values -= values.mean(axis=1, keepdims=True)
    means, terms = values.mean(axis=0).T.copy(), []
    for own, (first, size) in zip(axes, design.slots[["first", "size"]].tolist(), strict=True):
        part, shape = slice(first, first + size), [axis.size for axis in own]
        table = means[part].reshape(*shape, -1)
        terms.append(Term(own, table, np.zeros(table.shape), *(count[part].reshape(shape) for count in counts)))
    return terms


def _count(design: Design, weights: Array) -> Array:
    totals = np.zeros(design.n_cells)
    solver.count_cells(design, weights, totals)
    return totals


def settle(terms: Sequence[Term], directions: Array, noise: float, score_blanks: bool = False) -> Array:
    """Change the terms' values in place. Returns what that leaves to the base.

    With `score_blanks`, the blanks in a column of categories keep their score, and new categories share it.
    """
    unit = 2.0 ** math.floor(math.log2(_PRECISION * noise / math.sqrt(len(terms))))
    return np.sum([_settle(term, directions, unit, score_blanks) for term in terms], axis=0)


def _settle(term: Term, directions: Array, unit: float, score_blanks: bool) -> Array:
    values, flat, shares = term.values, term.values.reshape(term.rows.size, -1), term.weights.ravel()
    level = (shares[:, None] * flat).sum(axis=0) / shares.sum()
    if len(term.axes) == 1 and term.axes[0].groups is not None and len(values) > LEVELS + 1:
        unit = max(unit, np.ptp(values) / (LEVELS - 1))
    exact = values - level
    values[:] = np.rint(exact / unit) * unit
    np.hypot(term.spread, values - exact, out=term.spread)
    known = np.ones(term.rows.shape, bool)
    for number, axis in enumerate(term.axes):
        if sign := directions[axis.feature]:  # boosting holds it only to rounding, and only along a pair's last axis
            line = values.swapaxes(0, number)[:-1]
            line[:] = sign * np.maximum.accumulate(sign * line)
        known.swapaxes(0, number)[_unknown(axis, term.rows.swapaxes(0, number), score_blanks)] = False
    shares = shares * known.ravel()
    flat -= flat[shares.argmax()]  # so that a flat term is exactly zero
    flat -= (shares[:, None] * flat).sum(axis=0) / (shares.sum() or 1)
    values[~known] = term.spread[~known] = 0
    return level


def score_new_categories(term: Term, schema: Schema) -> None:
    """In place. A new category is at least no blank, so it scores as the others do on average, which is otherwise 0."""
    axis = term.axes[0]
    if len(term.axes) == 1 and axis.groups is not None and BLANK_CATEGORY in schema.categories[axis.feature]:
        weights = term.weights.copy()
        weights[axis.groups[schema.categories[axis.feature].index(BLANK_CATEGORY)]] = 0
        term.values[-1] = weights @ term.values / (weights.sum() or 1)


def _unknown(axis: Axis, rows: Array, score_blanks: bool) -> Array:
    """The bins that must be neutral: those without rows, but for a stretch of a curve; and that of new categories."""
    unknown = rows.reshape(axis.size, -1).sum(axis=1) == 0
    if axis.groups is None:
        unknown[:-1] = False
    elif not score_blanks:
        unknown[-1] = True
    return unknown


def simplified(term: Term) -> Term:
    """A curve with one bin for each stretch of equal values. Any other term is as it was."""
    axis = term.axes[0]
    if len(term.axes) > 1 or axis.edges is None:
        return term
    changes = (term.values[1:-1] != term.values[:-2]).any(axis=1)
    starts = np.flatnonzero(np.concatenate([[True], changes, [True]]))
    counts = [np.add.reduceat(part, starts) for part in (term.rows, term.weights, term.positives) if part is not None]
    spread = np.add.reduceat(term.spread, starts) / np.add.reduceat(np.ones(term.spread.shape), starts)
    return Term((Axis(axis.feature, axis.edges[changes]),), term.values[starts], spread, *counts)


# MERGED additive.training: From checked rows to an additive model.


_THREAD_CELLS = 1 << 16  # of the table, that make a thread worth starting
_WORTHWHILE = 0.001  # of the held-out loss: pairs that take off less are not worth reading


class Fit(NamedTuple):
    link: Link
    terms: list[Term]
    losses: Array  # on held-out rows, after each sweep


class _Stage(NamedTuple):
    axes: Sequence[tuple[Axis, ...]]  # of each term
    group: TermGroup


def train_additive(options: AdditiveSettings, problem: Problem, axes: Sequence[Axis] | None = None) -> Model:
    """`problem` is from `prepare(options.settings(), ...)`. `axes` is as for `fit_terms`."""
    link, terms, losses = fit_terms(options, problem, axes)
    model = model_of_terms(problem.schema, link, terms)
    model = replace(model, validation_loss=losses, method="additive", parameters=options.plain())
    return with_matched_base(model, problem.data, options.n_jobs)


def fit_terms(options: AdditiveSettings, problem: Problem, axes: Sequence[Axis] | None = None) -> Fit:
    """If `axes` are given, only those features get a term, and their terms have exactly those bins."""
    if problem.data.y.ndim > 1:
        raise conflict("an additive model", "many labels (a 2-D y)", "fit one for each label")
    problem = problem.splittable()
    if len(problem.classes) == 1:  # there is nothing to learn
        link = Link(options.task, algorithms.default(options.task), "native", problem.classes, np.zeros(1))
        return Fit(link, [], np.empty(0))
    folds = deal(problem.splitter, options.settings().random().randint(SEED_LIMIT))
    return BaggedFit(options, problem, folds, axes).finished()


class BaggedFit:
    """The bags, once they are boosted. Making one does that."""

    def __init__(
        self, options: AdditiveSettings, problem: Problem, folds: Folds, axes: Sequence[Axis] | None = None,
        watch: Watch | None = None,
    ) -> None:  # fmt: skip
        schema, classes, data = problem.schema, problem.classes, problem.data
        self._options, self._schema, self._given_axes = options, schema, axes is not None
        self._directions, named = options.directions(schema, len(classes)), options.named_pairs(schema)
        loss = loss_for(len(classes), data.y[folds.order], data.weights[folds.order])
        self._link = Link(options.task, options.settings().algorithm_class, "native", classes, loss.offset + loss.start)
        workers = thread_count(options.n_jobs, min(folds.count, data.X.size * len(loss.start) // _THREAD_CELLS))
        with ThreadPool(workers) as threads:
            if axes is None:
                found, design, extents = binned(data.X, schema, options.max_bins, folds.order, threads)
            else:
                found, design, extents = list(axes), on_axes(data.X, axes, folds.order), []
            design.slots["direction"] = self._directions[[axis.feature for axis in found]]
            self._bags = Bags(loss, folds, threads, watch)
            (stage,), _, self._losses = self._bags.boost([], design)
            # Held-out rows helped to choose the model's pairs, so they are scored by bags that chose their own.
            self._stages = self._unflattered = [_Stage([(axis,) for axis in found], stage)]
            self._terms = self._averaged(self._stages)
            choices = _choose_pairs(options, named, self._terms, stage, self._bags, threads)
            if choices[-1]:
                self._add_pairs(choices)
            groups = [group for _, group in self._stages]
            self._errors = standard_errors.of_terms(self._terms, groups, self._bags, extents, threads)

    def _averaged(self, stages: Sequence[_Stage], bags: list[int] | slice = slice(None)) -> list[Term]:
        groups = [(axes, replace(group, values=group.values[bags])) for axes, group in stages]
        return [term for axes, group in groups for term in averaged(axes, group, self._bags)]

    def _add_pairs(self, choices: list[list[Pair]]) -> None:
        """Bags on their own choices say when to stop."""
        *own, chosen = choices
        (main_axes, stage), bags, n_rows = self._stages[0], self._bags, len(self._bags.folds.order)
        differ = any(set(choice) != set(chosen) for choice in own)
        tried = list(dict.fromkeys(chain(chosen, *own)))
        axes, design = pairs.lay_out(self._terms, stage.design, tried, n_rows)
        parts = [design._replace(slots=design.slots[[tried.index(pair) for pair in choice]]) for choice in own]
        run = bags.boost([stage], design, parts if differ else ())
        self._losses += run.losses
        if self._options.automatic and min(run.losses) > run.losses[0] * (1 - _WORTHWHILE):
            return
        self._stages = self._unflattered = list(map(_Stage, (main_axes, axes), run.stages))
        if differ:
            axes, design = pairs.lay_out(self._terms, stage.design, chosen, n_rows)
            self._stages = list(map(_Stage, (main_axes, axes), bags.repeat([stage], design, run.sweeps)))
        self._terms = self._averaged(self._stages)

    def finished(self, score_blanks: bool = False) -> Fit:
        """The mean of all the bags. `score_blanks` is as for `finishing.settle`."""
        loss, both = self._bags.loss, zip(self._terms, self._errors, strict=True)
        terms = [replace(term, values=term.values.copy(), spread=errors.copy()) for term, errors in both]
        level = settle(terms, self._directions, loss.noise(min(self._losses)), score_blanks)
        many = set(many_categories(self._schema))
        for term in terms:
            if term.features[0] in many:  # among few categories new ones are rare, and neutral is easier to read
                score_new_categories(term, self._schema)
        if not self._given_axes:
            terms = [simplified(term) for term in terms if _worth_keeping(term, self._schema, self._options)]
        return Fit(replace(self._link, base=self._link.base + level), terms, np.array(self._losses) * loss.scale**2)

    def without(self, fold: int) -> Fit:
        """The mean of the bags that have not seen a fold."""
        return Fit(self._link, self._averaged(self._unflattered, self._bags.folds.strangers(fold)), np.empty(0))

    def held_out_scores(self, fold: int) -> Array:
        """The raw scores that `without` would give the fold's rows."""
        scores = self._bags.fold_scores([group for _, group in self._unflattered], fold)
        return scores.T * self._bags.loss.scale + self._bags.loss.offset


def _choose_pairs(
    options: AdditiveSettings,
    named: list[Pair] | None,
    mains: list[Term],
    stage: TermGroup,
    bags: Bags,
    threads: ThreadPool,
) -> list[list[Pair]]:
    """The last list is the model's. Any before it are the bags' own."""
    if named is not None:
        features = [term.features[0] for term in mains]
        return [[(features.index(first), features.index(second)) for first, second in named]]
    if options.interactions == 0:
        return [[]]
    choices = pairs.find_pairs(mains, stage, bags, None if options.automatic else options.interactions, threads)
    return choices[-1:] if bags.folds.ample else choices


def _worth_keeping(term: Term, schema: Schema, options: AdditiveSettings) -> bool:
    """A column has its term even if that is flat, and so has a pair that was asked for."""
    if term.values.any():
        return True
    if len(term.axes) > 1:
        return not options.automatic
    return term.features[0] < schema.n_columns and term.features[0] not in schema.words
