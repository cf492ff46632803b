"""What is worth trying, and for how many rounds. It depends on the table and the scores alone, never on the clock."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stumpwise import algorithms
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.calibration import rareness, rarities
from stumpwise.boosting.problem import Problem, many_categories
from stumpwise.data.matrix import is_sparse
from stumpwise.models.tasks import REGRESSION
from stumpwise.runtime.types import Array

Candidate = dict[str, Any]

_SIZE = ("max_depth", "max_leaf_nodes")
# Whoever sets one of these has trees in mind, and the terms of an additive model would not obey it.
_ABOUT_TREES = (
    *_SIZE, "algorithm", "n_estimators", "min_samples_leaf", "min_weight_fraction_leaf", "criterion", "max_bins",
    "sampling",
)  # fmt: skip
_QUICK_RATE = 0.3
_MOST_SLOWER = 8.0  # times the quick rate
_MORE_ROUNDS = 1.3  # for all the rows and a lower rate, both of which put off overfitting
_FEWEST_LEAVES, _MOST_LEAVES = 8, 255
_ROWS_A_RIDGE, _MOST_RIDGE = 4000, 10
_SET_ROWS = 60  # on made-up slopes and seasons, the usual leaves were up to a quarter worse under free sets
_SMALL, _LARGE = 1000, 10_000  # rows, for up to four classes
_ROWS_TO_TELL = 2500  # with fewer, a race between like candidates is won by luck
_CLASSES_FOR_ONE_TREE = range(13, 41)  # one tree for them all predicts faster, but with more it is slow to grow
_FEW_DRAWN, _ROWS_TO_SIFT = 1 / 8, 200

# Rounds go by the work of one, which is the table's cells times its scores: so much work, within these bounds.
_QUICK_WORK, _QUICK_ROUNDS = 4e9, (150, 500)
_FINAL_WORK, _FINAL_ROUNDS = 6e7, (120, 300)
_MOST_ADDITIVE_WORK = 5e8
_MOST_ADDITIVE_SCORES = 2e7  # rows times scores, which each bag keeps


def allows(settings: Settings, candidate: Candidate) -> bool:
    try:
        replace(settings, **candidate)
    except ValueError:
        return False
    return True


def leaf_count(candidate: Candidate) -> int:
    return candidate.get("max_leaf_nodes") or 2 ** candidate.get("max_depth", 0)


def _ridge(settings: Settings, problem: Problem) -> float:
    """Leaves learn a rare class by heart unless a ridge outweighs the little that its rows add to their Hessians."""
    y, n_classes = problem.data.y, len(problem.classes)
    ridge = len(y) // _ROWS_A_RIDGE if len(y) >= 2 * _ROWS_A_RIDGE and n_classes <= 2 and y.ndim == 1 else 0
    if settings.task.refined(y).one_class_each:
        rarity = rarities(problem.data, n_classes)
        ridge = max(ridge, int((rareness(rarity) * rarity).max()))
    return float(min(ridge, _MOST_RIDGE))


class Candidates:
    """For one table. `fixed` names the settings that the user set, and `losses` holds those of each algorithm."""

    def __init__(
        self, settings: Settings, problem: Problem, fixed: Collection[str], losses: Sequence[Candidate]
    ) -> None:
        self._settings, self._losses = settings, losses
        self._fixed = {*fixed, *(_SIZE if any(name in fixed for name in _SIZE) else ())}
        X, y, _ = problem.data
        self._n_rows, self._n_columns = X.shape
        self._sparse, self._many_labels, self._n_classes = is_sparse(X), y.ndim == 2, len(problem.classes)
        self._ridge = _ridge(settings, problem)
        self._many_categories = many_categories(problem.schema)
        self._n_scores = self._n_classes if self._n_classes > 2 or self._many_labels else 1
        self._work = (X.nnz if self._sparse else X.size) * self._n_scores + 1

    @property
    def most_rounds(self) -> int:
        return int(np.clip(_QUICK_WORK / self._work, *_QUICK_ROUNDS))

    @property
    def blends(self) -> bool:
        """Whether an additive model is to be tried, alone and averaged with the trees."""
        if self._many_labels or self._n_classes == 1:
            return False
        if "additive_share" in self._fixed:
            return self._settings.additive_share > 0
        affordable = self._work <= _MOST_ADDITIVE_WORK and self._n_rows * self._n_scores <= _MOST_ADDITIVE_SCORES
        suited = any(allows(self._settings, loss | {"additive_share": 0.5}) for loss in self._losses)
        return affordable and suited and self._fixed.isdisjoint(_ABOUT_TREES)

    def _columns(self) -> int:
        """Drawing columns is the strongest guard against overfitting a few labels, and makes wide tables affordable."""
        root = math.sqrt(self._n_columns)
        most = self._n_columns / 2 if self._sparse else min(self._n_columns / 2, 6 * root)
        if self._n_classes and not self._sparse:
            most = float(
                np.interp(self._n_rows / max(1, self._n_classes / 4), (_SMALL, _LARGE), (min(root, most), most))
            )
        return max(min(2, self._n_columns), round(most))

    def _leaves(self) -> int:
        """Growing the best split first gives a lower loss for each node than growing to a depth does."""
        leaves = self._n_rows / max(100, 10 * self._n_scores) if self._n_scores > 1 else math.sqrt(self._n_rows) / 2
        return int(np.clip(leaves, _FEWEST_LEAVES, _MOST_LEAVES))

    def _least_rows(self) -> int:
        rows = min(self._n_rows // 30, 20, round(math.sqrt(self._n_rows) / 5))
        return max(1, rows // 2 if self._n_scores == 1 else rows)

    def candidates(self, blends: bool) -> list[Candidate]:
        """The likeliest to win comes first, so that it sets a bar by which the rest can be dropped early."""
        shapes: list[Candidate] = [{"max_leaf_nodes": self._leaves()}]
        # A small draw is too few where nearly all columns are noise. A few rows could not tell which those are.
        if self._columns() < _FEW_DRAWN * self._n_columns and self._n_rows >= _ROWS_TO_SIFT:
            shapes.append(shapes[0] | {"max_features": self._n_columns // 2})
        if not blends:  # then nothing else stands for simple models
            shapes += [{"max_depth": 3}, {"max_depth": 1, "learning_rate": 0.5}]
        outlines = [loss | shape for shape in shapes for loss in self._losses]
        if self._many_labels:  # one tree for all the labels, which must be deeper
            outlines.insert(1, {"algorithm": "gentle", "max_depth": 10})
        elif "algorithm" in self._fixed:
            outlines.insert(1, {"max_depth": 12})
        elif self._n_scores > 2 and self._n_rows >= _ROWS_TO_TELL and not self._sparse:
            outlines.insert(1, self._for_clear_classes(outlines[0]))
        found: list[Candidate] = []
        for candidate in filter(None, map(self._completed, outlines)):
            if candidate not in found:
                found.append(candidate)
        return found or [{}]  # the user has set everything

    def _for_clear_classes(self, usual: Candidate) -> Candidate:
        """Where classes hardly overlap, variance is all that is left to lower, and more randomness lowers it."""
        if self._n_scores not in _CLASSES_FOR_ONE_TREE:
            return usual | {"subsample": 0.6}
        leaves, columns = min(200, self._n_rows // 15), max(2, round(math.sqrt(self._n_columns) / 2))
        return {
            "algorithm": "gentle",
            "max_leaf_nodes": leaves,
            "max_features": min(columns, self._n_columns),
            "min_samples_leaf": 3,
        }

    def _completed(self, outline: Candidate) -> Candidate | None:
        """Without the parameters that the user set; or None if it cannot go with them."""
        shared: Candidate = {
            "learning_rate": _QUICK_RATE,
            "max_features": self._columns(),
            "min_samples_leaf": self._least_rows(),
            "max_bins": 255 if self._n_rows > 5 * self._n_columns else 32,
        }
        if self._many_categories:
            shared["category_splits"] = "means"
        candidate = self._unfixed(shared | outline)
        if not allows(self._settings, candidate):
            return None
        kind = replace(self._settings, **candidate).algorithm_class
        if kind.discrete:  # their votes are already shrunk
            candidate["learning_rate"] = 1.0
        if "l2_regularization" in kind.parameters and self._ridge:
            candidate["l2_regularization"] = self._ridge
        return self._unfixed(candidate)

    def with_free_sets(self, candidate: Candidate) -> Candidate:
        """Nothing else holds such sets back, so the trees have fewer, fuller leaves and a greater ridge."""
        changed: Candidate = {"category_splits": "sets", "min_samples_leaf": max(1, min(_SET_ROWS, self._n_rows // 30))}
        if leaves := candidate.get("max_leaf_nodes"):
            changed["max_leaf_nodes"] = max(_FEWEST_LEAVES, leaves // 2)
        if "l2_regularization" in replace(self._settings, **candidate).algorithm_class.parameters:
            # A row adds 1 to the Hessian of squared error, and about 0.2 to that of log loss.
            changed["l2_regularization"] = max(self._ridge, _SET_ROWS * (0.2 if self._n_classes else 1.0))
        return candidate | self._unfixed(changed)

    def _unfixed(self, candidate: Candidate) -> Candidate:
        return {name: value for name, value in candidate.items() if name not in self._fixed}

    def slower(self, winner: Candidate, rounds: int, most: float = math.inf) -> tuple[Candidate, int]:
        """The same at a lower rate, which is a little better, and its rounds: at most `most` times as many."""
        if "learning_rate" not in winner or replace(self._settings, **winner).algorithm_class.discrete:
            return winner, rounds
        wanted = np.clip(_FINAL_WORK / self._work, *_FINAL_ROUNDS)
        factor = min(wanted / rounds, _MOST_SLOWER, most / _MORE_ROUNDS)
        if factor <= 1:
            return winner, rounds
        rate = float(f"{winner['learning_rate'] / factor:.2g}")
        return winner | {"learning_rate": rate}, round(_MORE_ROUNDS * rounds * winner["learning_rate"] / rate)


ConstantScorer = Callable[[Array, float], float]  # of one prediction for all these targets; higher is better

N_PROBES = 200
_LEVELS = (np.arange(N_PROBES) + 0.5) / N_PROBES


def _favourite(score: ConstantScorer, y: Array) -> float | None:
    """The level of the quantile of sorted `y` that scores best; or None if its mean does."""
    between = np.concatenate([[y.mean()], (y[1:] + y[:-1]) / 2])
    try:
        scores = [score(y, constant) for constant in between]
    except (ValueError, AttributeError):  # a scorer of the user's own may want more of a model
        return None
    return int(np.argmax(np.nan_to_num(scores, nan=-np.inf))) / N_PROBES or None


def _estimating(*statistics: str) -> list[Candidate]:
    summing = [kind for kind in algorithms.for_task(REGRESSION) if not kind.discrete]
    return [{"algorithm": kind.name} for statistic in statistics for kind in summing if kind.estimates == statistic]


def suited_losses(score: ConstantScorer | None) -> list[Candidate]:
    """The regression losses that suit a scorer, the likeliest first.

    It is asked what it likes, so it need not be one that we know. Targets that are skewed both ways tell a mean, a
    quantile and others apart.
    """
    if score is None:
        return _estimating("mean")
    skewed = -np.log1p(-_LEVELS)
    level, again = _favourite(score, 1 + skewed), _favourite(score, 1 + skewed.max() - skewed[::-1])
    if level is None and again is None:
        return _estimating("mean")
    if level != again or level == 0.5:
        return _estimating("median", "mean")
    return [loss | {"quantile": level} for loss in _estimating("quantile")]
