"""A weighted mean of an additive model and boosted trees, as one forest.

The two err in different ways: curves are smooth but miss most interactions, and trees find those but are rough. The
terms become the model's first rounds, in the form that its algorithm's rounds have, so all that reads a model reads it.
"""

from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from stumpwise.additive import tables
from stumpwise.additive.assembly import to_model, to_trees
from stumpwise.additive.bags import Watch
from stumpwise.additive.folds import Folds, deal
from stumpwise.additive.options import Options
from stumpwise.additive.tables import Term
from stumpwise.additive.training import BaggedFit, Fit
from stumpwise.boosting import training
from stumpwise.boosting.prior import with_matched_base
from stumpwise.boosting.problem import Problem
from stumpwise.boosting.settings import Settings
from stumpwise.core.checks import conflict
from stumpwise.core.model import Link, Model, Votes
from stumpwise.core.sampling import SEED_LIMIT
from stumpwise.core.schema import Schema
from stumpwise.core.thresholds import with_threshold
from stumpwise.tree.forest import Forest, Tree

NOTE = "blend"  # the entry of `Model.notes`

_CAREFUL_SIZE = 12_500  # rows times scores. In a blend, smaller bags cost a tenth of a percent and a fifth of the time
_ROWS_FOR_SMALL_BAGS = 25_000
_MOST_PAIRED_SCORES = 6  # with more classes, pairs take longer than the trees, which find them too
_MOST_PAIRED_COLUMNS = 1000
_TERM_ERROR = 0.5  # recorded as a term's round's: it was not weighed against the rows


def folds_for(problem: Problem, seed: int) -> Folds:
    """The folds of a splittable problem, in bags no larger than a blend needs."""
    folds, n_rows = deal(problem.splitter, seed), len(problem.data.y)
    if n_rows * _count_scores(problem) <= _CAREFUL_SIZE:
        return folds
    return replace(folds, taken=min(folds.taken, 3 if n_rows < _ROWS_FOR_SMALL_BAGS else 2))


def _count_scores(problem: Problem) -> int:
    return len(problem.classes) if len(problem.classes) > 2 else 1


def _options(settings: Settings, problem: Problem) -> Options:
    paired = _count_scores(problem) <= _MOST_PAIRED_SCORES and problem.schema.n_features <= _MOST_PAIRED_COLUMNS
    shared = ("categorical_features", "text_features", "random_state", "n_jobs")
    return Options(settings.task, "auto" if paired else 0, **{name: getattr(settings, name) for name in shared})


def fit_part(settings: Settings, problem: Problem, folds: Folds, watch: Watch | None = None) -> BaggedFit:
    return BaggedFit(_options(settings, problem), problem, folds, watch=watch)


def term_learners(model: Model) -> int:
    """How many of a model's first learners are an additive model's terms."""
    return int(model.notes.get(NOTE, {}).get("learners", 0))


def own_notes(model: Model) -> dict[str, Any]:
    """Those that say how it is made up, which must outlive whoever describes it."""
    return {name: model.notes[name] for name in (NOTE, tables.NOTE) if name in model.notes}


def share_of(model: Model) -> float:
    """The weight of those terms."""
    return float(model.notes.get(NOTE, {}).get("share", 0.0))


def _for_score(term: Term, score: int, factor: float) -> Term:
    values = term.values[..., score : score + 1] * factor
    return replace(term, values=values, spread=values)


def _as_boosted(tree: Tree, score: int) -> Tree:
    """With the statistics of a tree that was fitted to residuals: the variance that is left to explain at each node."""
    gains, lefts = tree.nodes["gain"].copy(), tree.nodes["left"]
    level = np.zeros(1, np.intp)
    levels = []
    while len(level := level[tree.nodes["column"][level] >= 0]):
        levels.append(level)
        level = np.concatenate([lefts[level], lefts[level] + 1])
    for level in reversed(levels):
        gains[level] += gains[lefts[level]] + gains[lefts[level] + 1]
    votes = Votes(tree.leaf_votes.values, np.full(len(tree.leaves), score, np.int32))
    return tree._replace(stats=(gains / tree.nodes["weight"])[:, None], leaf_votes=votes)


def _rounds(terms: list[Term], n_scores: int, factor: float) -> list[Tree]:
    """The terms times `factor`, with a tree for each score in every round."""
    by_score = [to_trees([_for_score(term, k, factor) for term in terms], 1) for k in range(n_scores)]
    rounds = zip_longest(*by_score, fillvalue=to_trees([], 1)[0])
    return [_as_boosted(tree, k) for trees in rounds for k, tree in enumerate(trees)]


def _terms_model(schema: Schema, link: Link, terms: list[Term], share: float, temperature: float) -> Model:
    """Its scaled scores are `share` of the additive model's. Its learners' weights go by their strength."""
    n_scores, factor = len(link.base), share / temperature
    forest = Forest.join(_rounds([term.listed(schema) for term in terms], n_scores, factor))
    strength = np.sqrt(forest.stats[forest.starts[:-1], 0].reshape(-1, n_scores).sum(axis=1))
    weights = np.repeat(np.maximum(strength / (strength.sum() or 1), 1e-9) / n_scores, n_scores)
    history = np.arange(len(forest)) // n_scores, weights, np.full(len(forest), _TERM_ERROR)
    link = replace(link, base=link.base * factor, temperature=temperature)
    notes = {NOTE: {"share": share, "learners": len(forest)}}
    return Model(schema, link, forest, *history, "n_estimators", notes=notes)


def blended(trees: Model, additive: Fit, share: float) -> Model:
    """Its log odds, or its values, are `share` of the additive model's and the rest the trees'."""
    link, forest = trees.link, trees.learners
    assert isinstance(forest, Forest)
    first = _terms_model(trees.schema, additive.link, additive.terms, share, link.temperature)
    assert isinstance(first.learners, Forest)
    return replace(
        trees,
        link=replace(link, base=first.link.base + (1 - share) * link.base, offset=0.0),
        learners=Forest.join([*first.learners, *replace(forest, values=(1 - share) * forest.values)]),
        rounds=np.append(first.rounds, first.n_rounds + trees.rounds),
        weights=np.append(share * trees.weights.sum() * first.weights, (1 - share) * trees.weights),
        errors=np.append(first.errors, trees.errors),
        notes=trees.notes | first.notes,
    )


def is_alone(model: Model) -> bool:
    """Whether it is an additive model that stands where boosted trees were asked for."""
    return tables.is_additive(model) and model.parameters.get("additive_share") == 1


def as_rounds(model: Model) -> Model:
    """Such a model as rounds, which can be replayed, mended and continued. Any other is as it was."""
    if not is_alone(model):
        return model
    link = model.link
    if not isinstance(temperature := model.parameters.get("calibration"), int | float):
        temperature = 2.0 if len(link.classes) == 2 else 1.0  # LogitBoost's one score is half the log odds
    rounds = _terms_model(model.schema, link, tables.terms(model), 1.0, temperature)
    notes = {name: note for name, note in model.notes.items() if name != tables.NOTE}
    return replace(rounds, parameters=model.parameters, notes=notes | rounds.notes)


def alone(settings: Settings, problem: Problem, additive: Fit) -> Model:
    """With its terms to read, unless they score blank categories: a reader takes that bin for new ones, and neutral."""
    model = to_model(_options(settings, problem), problem.schema, additive.link, additive.terms)
    model = with_threshold(replace(model, parameters=settings.saved()), settings.threshold)
    ends = [
        term.values.take(-1, number)
        for term in additive.terms
        for number, axis in enumerate(term.axes)
        if axis.groups is not None and term.rows.take(-1, number).any()
    ]
    return as_rounds(model) if any(end.any() for end in ends) else model


def finished(settings: Settings, problem: Problem, additive: Fit, trees: Model | None) -> Model:
    """With the settings' share of the additive model. No trees are needed if that is all."""
    model = blended(trees, additive, settings.additive_share) if trees else alone(settings, problem, additive)
    return with_matched_base(model, problem.data, settings.n_jobs)


def train(settings: Settings, problem: Problem, **options: Any) -> Model:
    """As `boosting.training.train`, and obeying `additive_share`. Rounds added to a finished model count in full."""
    share = settings.additive_share
    if not share or options.get("previous") or len(problem.classes) == 1:
        return training.train(settings, problem, **options)
    if options.get("checkpoint"):
        raise conflict("additive_share", "a checkpoint", "the trees are blended only once they are finished")
    problem = problem.splittable()
    folds = folds_for(problem, settings.random().randint(SEED_LIMIT))
    additive = fit_part(settings, problem, folds).finished(score_blanks=True)
    return finished(settings, problem, additive, training.train(settings, problem, **options) if share < 1 else None)
