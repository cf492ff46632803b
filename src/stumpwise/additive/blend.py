"""Blends: weighted means of an additive model and boosted trees.

    log odds, or prediction = share × the additive model's + (1 - share) × the trees'

The two err in different ways: curves are smooth but miss most interactions, and trees find those but are rough. They
are fitted apart, because boosting the trees on the additive model's held-out residuals was about 4% worse.
"""

from dataclasses import replace
from typing import Any

from stumpwise.additive.bags import SweepCallback
from stumpwise.additive.design import Folds, make_folds
from stumpwise.additive.fit_terms import AdditiveFit, BaggedFit
from stumpwise.additive.settings import SHARED_WITH_TREES, AdditiveSettings
from stumpwise.algorithms.base import LOGIT_TEMPERATURE
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.calibration import as_nonnegative, with_rare_class_base
from stumpwise.boosting.problem import Problem
from stumpwise.data.sampling import SEED_LIMIT
from stumpwise.models.model import Model
from stumpwise.models.thresholds import with_threshold
from stumpwise.runtime.jobs import Jobs
from stumpwise.tree.forest import Forest
from stumpwise.tree.term_trees import model_of_terms

# Beyond so many rows × scores, bags take fewer folds. That is faster, and costs a blend a tenth of a percent.
_FULL_BAGS_SIZE = 12_500
_ROWS_FOR_SMALL_BAGS = 25_000  # from here on a bag takes two folds at most, rather than three
_MOST_PAIRED_SCORES = 6  # with more classes, pairs take longer than the trees, which find them too
_MOST_PAIRED_COLUMNS = 1000  # a wider table gets no pairs either


def blend_folds(problem: Problem, seed: int) -> Folds:
    """The folds of a splittable problem, in bags no larger than a blend needs."""
    folds, n_rows = make_folds(problem.tuning_splitter, seed), len(problem.data.y)
    if n_rows * _count_scores(problem) <= _FULL_BAGS_SIZE:
        return folds
    return replace(folds, taken=min(folds.taken, 3 if n_rows < _ROWS_FOR_SMALL_BAGS else 2))


def fit_blend_bags(
    settings: Settings, problem: Problem, folds: Folds, on_sweep: SweepCallback | None = None, jobs: Jobs | None = None
) -> BaggedFit:
    """Boost the bags of a blend's additive part."""
    return BaggedFit(_options(settings, problem), problem, folds, on_sweep, jobs)


def fit_blend_terms(settings: Settings, problem: Problem, on_sweep: SweepCallback | None = None) -> AdditiveFit:
    """The additive part of a blend, as a search with the same seed would have fitted it."""
    folds = blend_folds(problem, settings.random().randint(SEED_LIMIT))
    return fit_blend_bags(settings, problem, folds, on_sweep).mean_of_bags(score_missing=True)


def blend_with_trees(trees: Model, additive: AdditiveFit, share: float) -> Model:
    """The model whose log odds, or values, are `share` of the additive model's and the rest the trees'."""
    link, forest = trees.link, trees.learners
    factor = share / link.temperature  # terms are in log odds, and the blend keeps the trees' temperature
    assert isinstance(forest, Forest)
    return replace(
        trees,
        link=replace(link, base=additive.link.base * factor + (1 - share) * link.base, offset=0.0),
        terms=tuple(term.with_category_groups(trees.schema).scaled(factor) for term in additive.terms),
        learners=replace(forest, values=(1 - share) * forest.values),
        weights=(1 - share) * trees.weights,
    )


def finish_blend(settings: Settings, problem: Problem, additive: AdditiveFit, trees: Model | None) -> Model:
    """The final model, with the settings' `additive_share`. If that is 1, it needs no trees."""
    if trees and settings.additive_share < 1:
        model = blend_with_trees(trees, additive, settings.additive_share)
    else:
        model = with_threshold(model_of_terms(problem.schema, additive.link, additive.terms), settings.threshold)
    if settings.nonnegative:
        return as_nonnegative(model, problem.data, settings.n_jobs)
    return with_rare_class_base(model, problem.data, settings.n_jobs)


def parameters_for_added_trees(n_classes: int) -> dict[str, Any]:
    """The settings of trees that a warm start adds to terms alone.

    What terms leave is mostly noise: at the default rate of 1, 50 rounds took 0.03 off the R² of a made-up additive
    table. Two classes also keep LogitBoost's own scale, which the terms were stopped on out of fold. To fit one anew
    raised the held-out log loss in all of six trials on five real tables. With more classes it went both ways.
    """
    parameters = {"learning_rate": 0.1}
    if n_classes == 2:
        parameters["calibration"] = LOGIT_TEMPERATURE
    return parameters


def _count_scores(problem: Problem) -> int:
    return len(problem.classes) if len(problem.classes) > 2 else 1


def _options(settings: Settings, problem: Problem) -> AdditiveSettings:
    paired = _count_scores(problem) <= _MOST_PAIRED_SCORES and problem.schema.n_features <= _MOST_PAIRED_COLUMNS
    shared = {name: getattr(settings, name) for name in SHARED_WITH_TREES}
    loss = settings.algorithm if settings.algorithm_class.log_link else "squared_error"
    return AdditiveSettings(settings.task, "auto" if paired else 0, loss=loss, **shared)
