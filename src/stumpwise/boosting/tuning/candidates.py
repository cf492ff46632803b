"""The settings worth trying, which depend on a table's size alone."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from stumpwise import algorithms
from stumpwise.boosting.problem import Problem
from stumpwise.boosting.settings import Settings
from stumpwise.core.matrix import is_sparse

Candidate = dict[str, Any]

_SIZE = ("max_depth", "max_leaf_nodes")
_QUICK_RATE, FINE_STEP = 0.2, 4
_MANY_CLASSES = 12


def _families(problem: Problem, loss: Candidate | None) -> Iterator[Candidate]:
    """The likeliest to win comes first, so that it sets a bar by which the rest can be dropped early.

    `loss` holds the settings of a regression loss.
    """
    X, n_classes, regression = problem.data.X, len(problem.classes), loss is not None
    n_rows, n_columns = X.shape
    # Drawing columns is the strongest guard against overfitting, and makes wide tables affordable.
    few = n_columns / 4 if is_sparse(X) else min(n_columns / 4, 2 * math.sqrt(n_columns))
    few, most = max(min(2, n_columns), round(few)), math.ceil(min(0.6 * n_columns, 4 * few))
    leaf, thin = max(1, min(n_rows // 30, 5)), 100 <= n_rows < 10_000
    newton = (loss or {"algorithm": "logit"}) | {"min_samples_leaf": leaf}
    weighted = newton if regression else {"algorithm": "gentle", "min_samples_leaf": leaf}
    affordable = n_classes <= _MANY_CLASSES  # LogitBoost grows a tree for each class
    if affordable:
        yield newton | {"max_depth": 6, "max_features": few, "subsample": 0.6 if thin else 1.0}
    if not regression:
        yield weighted | {"max_depth": 10, "max_features": few}
    if affordable and n_rows >= 500:
        yield newton | {"max_leaf_nodes": 24 if n_rows < 10_000 else 48, "max_features": most, "min_samples_leaf": 10}
    yield (weighted if n_classes > 2 else newton | {"subsample": 0.8 if thin else 1.0}) | {
        "max_depth": 4,
        "max_features": most,
    }
    if affordable and n_rows >= 100_000:
        yield newton | {"max_leaf_nodes": 400, "max_features": most, "min_samples_leaf": 20}
    yield weighted | {"max_depth": 1, "max_features": most, "learning_rate": 2 * _QUICK_RATE}
    if regression:
        yield {"algorithm": "R2", "max_depth": 12, "max_features": most, "min_samples_leaf": 2, "learning_rate": 1.0}
    elif n_classes > 2 and problem.data.y.ndim == 1:
        yield {"algorithm": "SAMME", "max_depth": 16, "max_features": few, "min_samples_leaf": 2, "learning_rate": 1.0}


def candidates(
    settings: Settings, problem: Problem, fixed: Collection[str], losses: Sequence[Candidate | None]
) -> list[Candidate]:
    """Each without the parameters that the user set, and only those that can go with them."""
    fixed = {*fixed, *(_SIZE if any(name in fixed for name in _SIZE) else ())}
    n_rows, n_columns = problem.data.X.shape
    shared = {"learning_rate": _QUICK_RATE, "max_bins": 255 if n_rows > 5 * n_columns else 32}
    found: list[Candidate] = []
    refusals = []
    # Each loss has its first family tried before any has its second.
    for family in chain(*zip(*(_families(problem, loss) for loss in losses), strict=True)):
        if "algorithm" in fixed and settings.algorithm_class.discrete:
            family = family | {"learning_rate": 1.0}  # their votes are already shrunk
        candidate: Candidate = {name: value for name, value in (shared | family).items() if name not in fixed}
        try:
            replace(settings, **candidate)
        except ValueError as refusal:
            refusals.append(refusal)
            continue
        if candidate not in found:
            found.append(candidate)
    if not found:
        raise refusals[0]
    return found


def slower(winner: Candidate) -> Candidate | None:
    """The same at a lower rate, which takes more rounds and is usually a little better."""
    if "learning_rate" not in winner or ("algorithm" in winner and algorithms.named(winner["algorithm"]).discrete):
        return None
    return winner | {"learning_rate": round(winner["learning_rate"] / FINE_STEP, 2)}


def leaf_count(candidate: Candidate) -> int:
    return candidate.get("max_leaf_nodes") or 2 ** candidate.get("max_depth", 0)
