"""From checked rows to an additive model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stumpwise.additive import design as designs
from stumpwise.additive import pairs
from stumpwise.additive.assembly import to_model
from stumpwise.additive.bags import FOLDS, Bags, deal
from stumpwise.additive.finishing import finish
from stumpwise.additive.options import Options
from stumpwise.additive.tables import Axis, Term
from stumpwise.boosting.problem import Problem
from stumpwise.boosting.runs import make_link
from stumpwise.core.checks import conflict
from stumpwise.core.matrix import is_sparse
from stumpwise.core.model import Link, Model
from stumpwise.core.sampling import SEED_LIMIT
from stumpwise.runtime.thread_pool import ThreadPool, thread_count
from stumpwise.runtime.types import Array

_THREAD_CELLS = 1 << 16  # of the table, that make a thread worth starting


class Fit(NamedTuple):
    link: Link
    terms: list[Term]
    losses: Array  # on held-out rows, after each sweep


def train(options: Options, problem: Problem, axes: Sequence[Axis] | None = None) -> Model:
    """`problem` is from `prepare(options.settings(), ...)`. `axes` is as for `fit_terms`."""
    link, terms, losses = fit_terms(options, problem, axes)
    return replace(to_model(options, problem.schema, link, terms), validation_loss=losses)


def fit_terms(options: Options, problem: Problem, axes: Sequence[Axis] | None = None) -> Fit:
    """If `axes` are given, only those features get a term, with those bins."""
    schema, data, task = problem.schema, problem.keyed().data, options.task
    if data.y.ndim > 1:
        raise conflict("an additive model", "many labels (a 2-D y)", "fit one for each label")
    directions, named = options.directions(schema, len(problem.classes)), options.named_pairs(schema)
    link = make_link(options.settings(), problem.classes, data)
    if len(problem.classes) == 1:
        return Fit(link, [], np.empty(0))
    folds = deal(data, options.settings().random().randint(SEED_LIMIT))
    y, weights = data.y[folds.order], data.weights[folds.order]
    base, scale, start = link.base, 1.0, link.base
    if task.has_classes:
        logs = np.log(np.bincount(y, weights))
        base = start = logs[1:] - logs[0] if len(logs) == 2 else logs - logs.mean()
    else:
        scale = float(np.abs(y - base).max()) or 1.0
        y, start = (y - base) / scale, np.zeros(1)
    positives = weights * y if len(problem.classes) == 2 else None
    cells = data.X.nnz if is_sparse(data.X) else data.X.size
    with ThreadPool(thread_count(options.n_jobs, min(FOLDS, cells * len(base) // _THREAD_CELLS))) as threads:
        if axes is None:
            axes, design = designs.binned(data.X, schema, options.max_bins, folds.order, threads)
        else:
            design = designs.on_axes(data.X, axes, folds.order)
        features = [axis.feature for axis in axes]
        design.slots["direction"] = directions[features]
        bags = Bags(task, y, weights, start, folds, threads)
        values, losses = bags.boost(design)
        terms, shift = finish([(axis,) for axis in axes], design, values * scale, weights, positives, folds)
        if named is not None:
            chosen = [(features.index(a), features.index(b)) for a, b in named]
        elif options.interactions == 0:
            chosen = []
        else:
            count = None if options.interactions == "auto" else int(options.interactions)
            chosen = pairs.find_pairs(terms, design, bags.residuals(), weights, count, threads)
        if chosen:
            both, design = pairs.lay_out(terms, design, chosen, len(y))
            values, later = bags.boost(design)
            more, moved = finish(both, design, values * scale, weights, positives, folds)
            terms, shift, losses = terms + more, shift + moved, losses + later
    return Fit(replace(link, base=base + shift), terms, np.array(losses) * scale**2)
