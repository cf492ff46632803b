"""Why a test score may be too good: a column gives the target away, or the test rows were trained on."""

from typing import NamedTuple

import numpy as np

from stumpwise.data.matrix import Matrix, is_sparse
from stumpwise.data.splitter import never_alike, row_hashes
from stumpwise.inspection.formatting import forest_of
from stumpwise.inspection.importance import Ranked
from stumpwise.models import metrics
from stumpwise.models.model import Model
from stumpwise.runtime.types import Array
from stumpwise.training.evaluation import Labelled, Score

_SUSPECT = 0.15  # of the loss removed; columns like it may have the rest
_LEFT_OVER = 0.1  # of the baseline's mistakes, that a column which gives the target away may leave
_TELLING_R2 = 0.95
# All the columns together may honestly do better than one, so they must come nearer to perfect.
_PERFECT_LEFT_OVER, _PERFECT_AUC, _PERFECT_R2 = 0.02, 0.995, 0.99
_FEWEST_ROWS, _FEWEST_MISTAKES = 20, 5  # the latter are the baseline's; fewer could all be avoided by luck


class Leak(NamedTuple):
    column: str | None  # None if it takes several
    measure: str  # "accuracy", "auc" or "r2"
    score: float  # on the test rows, of predicting from that column alone, or else of the model
    columns: list[str]  # to check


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


def _usual_targets(bins: Array, y: Array, has_classes: bool) -> tuple[Array, Array]:
    """The bins that hold rows, and each one's commonest class or mean."""
    filled, places, sizes = np.unique(bins, return_inverse=True, return_counts=True)
    if not has_classes:
        return filled, np.bincount(places, y) / sizes
    width = int(y.max()) + 1
    pairs, counts = np.unique(places * width + y, return_counts=True)
    commonest_first = pairs[np.argsort(-counts, kind="stable")]
    return filled, commonest_first[np.unique(commonest_first // width, return_index=True)[1]] % width


def _alone(entry: Ranked, model: Model, training: Labelled, seen: Array | slice, test: Labelled) -> Leak | None:
    """Each test row gets the usual target of the training rows in its bin, or in the next one that has any."""
    cuts, has_classes, y = _cuts(model, entry.feature), model.link.task.has_classes, test.y
    filled, usual = _usual_targets(_bins(training.X, entry.feature, cuts)[seen], training.y[seen], has_classes)
    guesses = usual[np.searchsorted(filled[:-1], _bins(test.X, entry.feature, cuts))]
    if not has_classes:
        r2 = metrics.regression(y, guesses)["r2"] or 0.0
        return Leak(entry.name, "r2", r2, [entry.name]) if r2 >= _TELLING_R2 else None
    counts, trivial = metrics.counts(y, guesses), len(y) - np.bincount(y).max()
    if trivial < _FEWEST_MISTAKES or counts["wrong"] > _LEFT_OVER * trivial:
        return None
    return Leak(entry.name, "accuracy", counts["accuracy"], [entry.name])


def _near_perfect(score: Score) -> str | None:
    """The measure that is so. A rare class may be ranked perfectly and yet seldom be predicted."""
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


def find_leak(
    ranking: list[Ranked], score: Score, model: Model, test: Labelled, training: Labelled | None, seen: Array | slice
) -> Leak | None:
    """`score` is of all the scored rows, of which `test` may be one fold. `model` has `seen` those `training` rows."""
    if training and len(test.y) >= _FEWEST_ROWS and not model.link.task.many_labels:
        suspects = [entry for entry in ranking if entry is ranking[0] or entry.share >= _SUSPECT]
        if found := [leak for entry in suspects if (leak := _alone(entry, model, training, seen, test))]:
            return max(found, key=lambda leak: leak.score)
    if score["rows"] < _FEWEST_ROWS or not (measure := _near_perfect(score)):
        return None
    return Leak(None, measure, score[measure], [entry.name for entry in ranking[:3]])


def seen_in(training: Labelled, test: Labelled) -> Array:
    """For each test row: 0 if it is new, 1 if a training row has all its values, and 2 if its target too."""
    new, old = row_hashes(test.X), row_hashes(training.X)
    return 1 * np.isin(new, old) + np.isin(new ^ _target_hashes(test), old ^ _target_hashes(training))


def _target_hashes(rows: Labelled) -> Array:
    return row_hashes(rows.y.reshape(len(rows.y), -1).astype(np.float64))


class Overlap(NamedTuple):
    """Masks of the test rows."""

    known: Array  # training rows, or of their groups, which must not be scored
    doubtful: Array  # of the rest, those with all the values of a training row, which deserve a score without them


def overlap(X: Matrix, seen: Array, in_groups: Array | None = None) -> Overlap:
    """`seen` is from `seen_in`, and `in_groups` marks the test rows whose groups were trained on.

    Rows that repeat training rows are known only if none has another target, and independent rows could not be alike.
    Otherwise nothing says that they are the same cases.
    """
    repeats = seen > 0
    known = repeats & (repeats.any() and not (seen == 1).any() and never_alike(X))
    if in_groups is not None:
        known |= in_groups
    return Overlap(known, repeats & ~known)
