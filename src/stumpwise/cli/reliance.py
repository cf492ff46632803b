"""The columns that a model relies on, and whether they give the answer away."""

from typing import NamedTuple

import numpy as np

from stumpwise.cli.inputs import FileRows
from stumpwise.cli.outcome import Test
from stumpwise.cli.scoring import Score
from stumpwise.core import metrics
from stumpwise.core.matrix import Matrix, is_sparse
from stumpwise.core.model import Model
from stumpwise.inspection.formatting import aligned, counted, forest_of
from stumpwise.inspection.importance import Ranked
from stumpwise.runtime.types import Array

_SHOWN = 6  # columns
_BAR = 20  # characters, for the whole
_SUSPECT = 0.15  # of the loss removed; a column's twins may have the rest
_LEFT_OVER = 0.1  # of the baseline's mistakes, that a column which gives the answer away may leave
_TELLING_R2 = 0.95
# All the columns together may honestly do better than one, so they must come nearer to perfect.
_PERFECT_LEFT_OVER, _PERFECT_AUC, _PERFECT_R2 = 0.02, 0.995, 0.99
_FEWEST_ROWS, _FEWEST_MISTAKES = 20, 5  # the latter are the baseline's; fewer could all be avoided by luck


class Giveaway(NamedTuple):
    column: str | None  # None if it takes several
    measure: str  # "accuracy", "auc" or "r2"
    score: float  # on the test rows, of answering from that column alone, or else of the model
    columns: list[str]  # to check

    def text(self) -> str:
        forms = {"r2": "R² {:.4f}", "auc": "AUC {:.4f}", "accuracy": "accuracy {:.2%}"}
        score = forms[self.measure].format(self.score)
        if self.column is None:
            return (
                f"The score is nearly perfect ({score}), so some columns together may give the answer away.\n"
                f"Check {', '.join(self.columns)}: if one is not known when you predict, fit again with --ignore."
            )
        return (
            f"{self.column} alone gives the answer away: it scores {score} with no other column.\n"
            "If it is not known when you predict, fit again with --ignore."
        )


def reliance_text(ranking: list[Ranked]) -> str:
    if not ranking:
        return "It relies on no column: every row gets the same answer."
    shown = ranking if len(ranking) <= _SHOWN + 1 else ranking[:_SHOWN]
    rows = [["", entry.name, f"{entry.share:.1%}", "#" * round(_BAR * entry.share)] for entry in shown]
    if rest := ranking[len(shown) :]:
        rows.append(["", counted(len(rest), "other"), f"{sum(entry.share for entry in rest):.1%}", ""])
    return f"What it relies on, by share of the training loss removed:\n{aligned(rows, '<<><')}"


def _cuts(model: Model, feature: int) -> Array:
    """Between the feature's categories, or where the model divides its numbers."""
    if feature in model.schema.categories:
        return np.arange(len(model.schema.categories[feature])) + 0.5
    nodes = forest_of(model, "thresholds").nodes
    return np.unique(nodes["threshold"][nodes["column"] == feature])


def _bins(X: Matrix, feature: int, cuts: Array) -> Array:
    """Missing values have the last to themselves."""
    values = X[:, [feature]].toarray()[:, 0] if is_sparse(X) else X[:, feature]
    return np.where(np.isnan(values), len(cuts) + 1, np.searchsorted(cuts, values))


def _usual_answers(bins: Array, y: Array, has_classes: bool) -> tuple[Array, Array]:
    """The bins that hold rows, and each one's commonest class or mean."""
    filled, places, sizes = np.unique(bins, return_inverse=True, return_counts=True)
    if not has_classes:
        return filled, np.bincount(places, y) / sizes
    width = int(y.max()) + 1
    pairs, counts = np.unique(places * width + y, return_counts=True)
    commonest_first = pairs[np.argsort(-counts, kind="stable")]
    return filled, commonest_first[np.unique(commonest_first // width, return_index=True)[1]] % width


def _alone(entry: Ranked, training: FileRows, test: Test) -> Giveaway | None:
    """Each test row gets the usual answer of the training rows in its bin, or in the next one that has any."""
    cuts, has_classes = _cuts(test.model, entry.feature), test.model.link.task.has_classes
    own, y = slice(None) if test.trained_on is None else test.trained_on, test.rows.y
    filled, answers = _usual_answers(_bins(training.X, entry.feature, cuts)[own], training.y[own], has_classes)
    guesses = answers[np.searchsorted(filled[:-1], _bins(test.rows.X, entry.feature, cuts))]
    if not has_classes:
        r2 = metrics.regression(y, guesses)["r2"] or 0.0
        return Giveaway(entry.name, "r2", r2, [entry.name]) if r2 >= _TELLING_R2 else None
    counts, trivial = metrics.counts(y, guesses), len(y) - np.bincount(y).max()
    if trivial < _FEWEST_MISTAKES or counts["wrong"] > _LEFT_OVER * trivial:
        return None
    return Giveaway(entry.name, "accuracy", counts["accuracy"], [entry.name])


def _near_perfect(score: Score) -> str | None:
    """The measure that is so. A rare class may be ranked perfectly and yet seldom be the answer."""
    if "r2" in score:
        return "r2" if (score["r2"] or 0) >= _PERFECT_R2 else None
    trivial = round(score["rows"] * (1 - score["baseline"]["accuracy"]))
    if trivial < _FEWEST_MISTAKES:
        return None
    if score["wrong"] <= _PERFECT_LEFT_OVER * trivial:
        return "accuracy"
    return (
        "auc" if all(entry["auc"] >= _PERFECT_AUC for entry in score["classes"] if entry["auc"] is not None) else None
    )


def find_giveaway(ranking: list[Ranked], training: FileRows | None, test: Test, score: Score) -> Giveaway | None:
    """`score` is of all the scored rows, of which `test` may be one fold."""
    if training and len(test.rows.y) >= _FEWEST_ROWS and not test.model.link.task.many_labels:
        found = [_alone(entry, training, test) for entry in ranking if entry is ranking[0] or entry.share >= _SUSPECT]
        if any(found):
            return max(filter(None, found), key=lambda giveaway: giveaway.score)
    if score["rows"] < _FEWEST_ROWS or not (measure := _near_perfect(score)):
        return None
    return Giveaway(None, measure, score[measure], [entry.name for entry in ranking[:3]])
