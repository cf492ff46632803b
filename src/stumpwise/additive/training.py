"""From checked rows to an additive model."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from stumpwise import algorithms
from stumpwise.additive import finishing, pairs
from stumpwise.additive.assembly import to_model
from stumpwise.additive.bags import Bags, TermGroup
from stumpwise.additive.design import binned, on_axes
from stumpwise.additive.folds import FOLDS, deal
from stumpwise.additive.losses import loss_for
from stumpwise.additive.options import Options
from stumpwise.additive.pairs import Pair
from stumpwise.additive.tables import Axis, Term
from stumpwise.boosting.problem import Problem
from stumpwise.core.checks import conflict
from stumpwise.core.model import Link, Model
from stumpwise.core.sampling import SEED_LIMIT
from stumpwise.core.schema import Schema
from stumpwise.runtime.thread_pool import ThreadPool, thread_count
from stumpwise.runtime.types import Array

_THREAD_CELLS = 1 << 16  # of the table, that make a thread worth starting
_WORTHWHILE = 0.001  # of the held-out loss: pairs that take off less are not worth reading


class Fit(NamedTuple):
    link: Link
    terms: list[Term]
    losses: Array  # on held-out rows, after each sweep


def train(options: Options, problem: Problem, axes: Sequence[Axis] | None = None) -> Model:
    """`problem` is from `prepare(options.settings(), ...)`. `axes` is as for `fit_terms`."""
    link, terms, losses = fit_terms(options, problem, axes)
    return replace(to_model(options, problem.schema, link, terms), validation_loss=losses)


def fit_terms(options: Options, problem: Problem, axes: Sequence[Axis] | None = None) -> Fit:
    """If `axes` are given, only those features get a term, and their terms have exactly those bins."""
    schema, classes, settings = problem.schema, problem.classes, options.settings()
    if problem.data.y.ndim > 1:
        raise conflict("an additive model", "many labels (a 2-D y)", "fit one for each label")
    directions, named = options.directions(schema, len(classes)), options.named_pairs(schema)
    link = Link(options.task, settings.algorithm_class, "native", classes, np.zeros(1))
    if len(classes) == 1:  # there is nothing to learn
        return Fit(replace(link, algorithm=algorithms.default(options.task)), [], np.empty(0))
    data = problem.keyed().data
    folds = deal(data, settings.random().randint(SEED_LIMIT))
    loss = loss_for(len(classes), data.y[folds.order], data.weights[folds.order])
    workers = thread_count(options.n_jobs, min(FOLDS, data.X.size * len(loss.start) // _THREAD_CELLS))
    with ThreadPool(workers) as threads:
        if axes is None:
            found, design = binned(data.X, schema, options.max_bins, folds.order, threads)
        else:
            found, design = list(axes), on_axes(data.X, axes, folds.order)
        design.slots["direction"] = directions[[axis.feature for axis in found]]
        bags = Bags(loss, folds, threads)
        (stage,), _, losses = bags.boost([], design)
        terms = finishing.averaged([(axis,) for axis in found], stage, bags)
        choices = _choose_pairs(options, named, terms, stage, bags, threads)
        if choices[-1]:
            terms, later = _with_pairs(terms, stage, choices, bags, options.automatic)
            losses += later
    base = loss.offset + loss.start + finishing.settle(terms, directions, loss.noise(min(losses)))
    if axes is None:
        terms = [finishing.simplified(term) for term in terms if _worth_keeping(term, schema, options)]
    return Fit(replace(link, base=base), terms, np.array(losses) * loss.scale**2)


def _choose_pairs(
    options: Options, named: list[Pair] | None, mains: list[Term], stage: TermGroup, bags: Bags, threads: ThreadPool
) -> list[list[Pair]]:
    """The last list is the model's. Any before it are the bags' own."""
    if named is not None:
        features = [term.features[0] for term in mains]
        return [[(features.index(first), features.index(second)) for first, second in named]]
    if options.interactions == 0:
        return [[]]
    choices = pairs.find_pairs(mains, stage, bags, None if options.automatic else options.interactions, threads)
    return choices[-1:] if bags.folds.ample else choices


def _with_pairs(
    mains: list[Term], stage: TermGroup, choices: list[list[Pair]], bags: Bags, optional: bool
) -> tuple[list[Term], list[float]]:
    """Held-out rows flatter the pairs that they helped to choose, so bags on their own choices say when to stop."""
    *own, chosen = choices
    run = None
    if any(set(choice) != set(chosen) for choice in own):
        every = list(dict.fromkeys(chain(chosen, *own)))
        design = pairs.lay_out(mains, stage.design, every, len(bags.folds.order))[1]
        parts = [design._replace(slots=design.slots[[every.index(pair) for pair in choice]]) for choice in own]
        run = bags.boost([stage], design, parts)
        del design, parts
    axes, design = pairs.lay_out(mains, stage.design, chosen, len(bags.folds.order))
    trial = run or bags.boost([stage], design)
    if optional and min(trial.losses) > trial.losses[0] * (1 - _WORTHWHILE):
        return mains, trial.losses
    first, second = bags.repeat([stage], design, run.sweeps) if run else trial.stages
    refitted = finishing.averaged([term.axes for term in mains], first, bags)
    return refitted + finishing.averaged(axes, second, bags), trial.losses


def _worth_keeping(term: Term, schema: Schema, options: Options) -> bool:
    """A column has its term even if that is flat, and so has a pair that was asked for."""
    if term.values.any():
        return True
    if len(term.axes) > 1:
        return not options.automatic
    return term.features[0] < schema.n_columns and term.features[0] not in schema.words
