"""What is worth trying, and for how many rounds. It depends on the table and the scores alone, never on the clock."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from stumpwise.boosting.problem import Problem
from stumpwise.boosting.settings import Settings
from stumpwise.core.matrix import is_sparse

Candidate = dict[str, Any]

_SIZE = ("max_depth", "max_leaf_nodes")
# Whoever sets one of these has trees in mind, and the terms of an additive model would not obey it.
_ABOUT_TREES = (
    *_SIZE, "algorithm", "n_estimators", "min_samples_leaf", "min_weight_fraction_leaf", "criterion", "max_bins",
    "sampling",
)  # fmt: skip
_QUICK_RATE = 0.3
_MOST_SLOWER = 8.0  # times the quick rate
_MORE_ROUNDS = 1.15  # for all the rows and a lower rate, both of which put off overfitting
_MOST_ROUNDS, _ROUNDS_IF_HUGE = 2000, 150
_MOST_WORK = 5e9  # cells that a candidate reads
_FINAL_ROUNDS, _FINAL_IF_HUGE = 300, 120  # for one score
_FINAL_WORK = 1e8
_LONG_RUN = 60  # rounds at the quick rate. Trees that need more are too small
_ROWS_FOR_LARGE_TREES = 2000
_LEAVES, _FEWEST_LEAVES, _MOST_LEAVES = 0.35, 8, 255  # the first is times the root of the rows
_MOST_ADDITIVE_WORK, _MOST_ADDITIVE_SCORES = 5e8, 2e7


def allows(settings: Settings, candidate: Candidate) -> bool:
    try:
        replace(settings, **candidate)
    except ValueError:
        return False
    return True


class Plan:
    """For one table. `fixed` names the settings that the user set, and `losses` those of each regression loss."""

    def __init__(
        self, settings: Settings, problem: Problem, fixed: Collection[str], losses: Sequence[Candidate]
    ) -> None:
        self._settings, self._losses = settings, losses
        self._fixed = {*fixed, *(_SIZE if any(name in fixed for name in _SIZE) else ())}
        X, y, *_ = problem.data
        self._n_rows, n_columns = X.shape
        self._n_scores = len(problem.classes) if len(problem.classes) > 2 or y.ndim == 2 else 1
        self._many_labels, self._one_class = y.ndim == 2, len(problem.classes) == 1
        self._work = (X.nnz if is_sparse(X) else X.size) * self._n_scores + 1
        # Drawing columns is the strongest guard against overfitting, and makes wide tables affordable.
        few = n_columns / 3 if is_sparse(X) else min(n_columns / 3, 2 * math.sqrt(n_columns))
        self._few = max(min(2, n_columns), round(few))
        self._most = math.ceil(min(0.5 * n_columns, 3 * few))
        self._shared = {
            "learning_rate": _QUICK_RATE,
            "max_bins": 255 if self._n_rows > 5 * n_columns else 32,
            "min_samples_leaf": max(1, min(self._n_rows // 30, 20, round(math.sqrt(self._n_rows) / 5))),
        }
        self._ridge = 0.0 if self._n_scores > 1 else float(min(10, self._n_rows // 1000))

    @property
    def most_rounds(self) -> int:
        return int(min(_MOST_ROUNDS, max(_ROUNDS_IF_HUGE, _MOST_WORK / self._work)))

    @property
    def blends(self) -> bool:
        """Whether an additive model is to be tried, alone and averaged with the trees."""
        if self._many_labels or self._one_class:
            return False
        if "additive_share" in self._fixed:
            return self._settings.additive_share > 0
        affordable = self._work <= _MOST_ADDITIVE_WORK and self._n_rows * self._n_scores <= _MOST_ADDITIVE_SCORES
        suited = any(self.takes(loss, "additive_share") for loss in self._losses)
        return affordable and suited and self._fixed.isdisjoint(_ABOUT_TREES)

    def takes(self, candidate: Candidate, parameter: str) -> bool:
        return parameter in replace(self._settings, **candidate).algorithm_class.parameters

    def _trees(self, leaves: int) -> Candidate:
        """Growing the best split first gives a lower loss for each node than growing to a depth does."""
        return {"max_leaf_nodes": leaves, "max_features": self._most}

    def first(self, blends: bool) -> list[Candidate]:
        """The likeliest to win comes first, so that it sets a bar by which the rest can be dropped early."""
        shapes = [self._trees(min(_MOST_LEAVES, max(_FEWEST_LEAVES, round(math.sqrt(self._n_rows) * _LEAVES))))]
        if not blends:  # then nothing else stands for simple models
            shapes.append({"max_depth": 3, "max_features": self._most})
            shapes.append({"max_depth": 1, "max_features": self._most, "learning_rate": 0.5})
        found = [loss | shape for shape in shapes for loss in self._losses]
        if self._many_labels or "algorithm" in self._fixed:  # one tree for all labels or classes must be deeper
            algorithm = {"algorithm": "gentle"} if self._many_labels else {}
            found.insert(1, self._losses[0] | algorithm | {"max_depth": 10, "max_features": self._few})
        return self._completed(found)

    def after(self, winner: Candidate, rounds: int) -> list[Candidate]:
        """What is worth trying, now that the best so far has needed so many rounds."""
        if rounds < _LONG_RUN or self._n_rows < _ROWS_FOR_LARGE_TREES or "max_leaf_nodes" not in winner:
            return []
        return self._completed([winner | self._trees(min(_MOST_LEAVES, 3 * winner["max_leaf_nodes"]))])

    def _completed(self, outlines: list[Candidate]) -> list[Candidate]:
        """Each without the parameters that the user set, and only those that can go with them."""
        found = []
        for outline in outlines:
            candidate = {name: value for name, value in (self._shared | outline).items() if name not in self._fixed}
            if not allows(self._settings, candidate):
                continue
            if replace(self._settings, **candidate).algorithm_class.discrete and "learning_rate" in candidate:
                candidate["learning_rate"] = 1.0  # their votes are already shrunk
            if self.takes(candidate, "l2_regularization") and "l2_regularization" not in self._fixed:
                candidate["l2_regularization"] = self._ridge
            if candidate not in found:
                found.append(candidate)
        return found

    def slower(self, winner: Candidate, rounds: int, most: float = math.inf) -> tuple[Candidate, int]:
        """The same at a lower rate, which is a little better, and its rounds: at most `most` times as many."""
        if "learning_rate" not in winner or replace(self._settings, **winner).algorithm_class.discrete:
            return winner, rounds
        wanted = min(_FINAL_ROUNDS, max(_FINAL_IF_HUGE, _FINAL_WORK / self._work))
        factor = min(wanted / rounds, _MOST_SLOWER, most / _MORE_ROUNDS)
        if factor <= 1:
            return winner, rounds
        rate = float(f"{winner['learning_rate'] / factor:.2g}")
        return winner | {"learning_rate": rate}, round(_MORE_ROUNDS * rounds * winner["learning_rate"] / rate)


def leaf_count(candidate: Candidate) -> int:
    return candidate.get("max_leaf_nodes") or 2 ** candidate.get("max_depth", 0)
