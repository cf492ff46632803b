"""Why a test score may be too good: a column gives the target away, or the test rows were trained on.

`find_leak` looks for the first. Each of the model's strongest columns is made into a lookup table on the training rows,
and is a leak if that table alone predicts the test rows nearly perfectly. Columns can also leak together, as the sums
lent and repaid do, so failing that, a nearly perfect model is itself suspect. Only the user can know whether a column
is known at the time of predicting, so a leak is a remark and never an error.

`match_training_rows` and `find_overlap` look for the second, by comparing hashes of the rows.
"""

from typing import NamedTuple

import numpy as np

from stumpwise.data.matrix import Matrix, feature_values
from stumpwise.data.splitter import row_hashes, rows_never_tie
from stumpwise.inspection.formatting import forest_of
from stumpwise.inspection.importance import Ranked
from stumpwise.models import metrics
from stumpwise.models.model import Model
from stumpwise.runtime.types import Array
from stumpwise.training.evaluation import Measures, RowsWithTargets

_SUSPECT_SHARE = 0.15  # of the loss that the model removed. It is low, since columns like it may share the credit
_LEAK_MISTAKES = 0.1  # the most of the baseline's mistakes that a leaking column leaves
_LEAK_R2 = 0.95
# All the columns together may honestly do better than one, so they must come nearer to perfect.
_PERFECT_MISTAKES, _PERFECT_AUC, _PERFECT_R2 = 0.02, 0.995, 0.99
_FEWEST_ROWS, _FEWEST_MISTAKES = 20, 5  # the latter are the baseline's; fewer could all be avoided by luck


class Leak(NamedTuple):
    """A score that is too good, and the columns that may be why."""

    column: str | None  # None if it takes several
    measure: str  # "accuracy", "auc" or "r2"
    score: float  # on the test rows, of predicting from that column alone, or else of the model
    columns: list[str]  # for the user to check


def find_leak(
    ranking: list[Ranked],
    score: Measures,
    model: Model,
    test: RowsWithTargets,
    training: RowsWithTargets | None,
    seen: Array | slice,
) -> Leak | None:
    """The worst single leak, or else the three strongest columns if the model is nearly perfect.

    `ranking` has the model's columns, the strongest first. `score` is of all the scored rows, of which `test` may be
    one fold. `seen` selects the `training` rows that the model was trained on.
    """
    if training and len(test.y) >= _FEWEST_ROWS and not model.link.task.many_labels:
        suspects = [entry for entry in ranking if entry is ranking[0] or entry.share >= _SUSPECT_SHARE]
        leaks = [_leak_of_column(entry, model, training, seen, test) for entry in suspects]
        if any(leaks):
            return max(filter(None, leaks), key=lambda leak: leak.score)
    if score["rows"] < _FEWEST_ROWS:
        return None
    measure = _nearly_perfect_measure(score)
    if not measure:
        return None
    return Leak(None, measure, score[measure], [entry.name for entry in ranking[:3]])


def _leak_of_column(
    entry: Ranked, model: Model, training: RowsWithTargets, seen: Array | slice, test: RowsWithTargets
) -> Leak | None:
    """The column as a leak, if it alone predicts the test rows nearly perfectly.

    Each test row gets the usual target of the training rows in its bin, or in the next one that has any.
    """
    edges, has_classes, y = _bin_edges(model, entry.feature), model.link.task.has_classes, test.y
    filled, usual = _usual_targets(_bin_numbers(training.X, entry.feature, edges)[seen], training.y[seen], has_classes)
    predictions = usual[np.searchsorted(filled[:-1], _bin_numbers(test.X, entry.feature, edges))]
    if not has_classes:
        r2 = metrics.regression(y, predictions)["r2"] or 0.0
        return Leak(entry.name, "r2", r2, [entry.name]) if r2 >= _LEAK_R2 else None
    counts, baseline_mistakes = metrics.counts(y, predictions), len(y) - np.bincount(y).max()
    if baseline_mistakes < _FEWEST_MISTAKES or counts["wrong"] > _LEAK_MISTAKES * baseline_mistakes:
        return None
    return Leak(entry.name, "accuracy", counts["accuracy"], [entry.name])


def _bin_edges(model: Model, feature: int) -> Array:
    """Between the feature's categories, or where the model divides its numbers."""
    if feature in model.schema.categories:
        return np.arange(len(model.schema.categories[feature])) + 0.5
    nodes = forest_of(model, "thresholds").nodes
    return np.unique(nodes["threshold"][nodes["column"] == feature])


def _bin_numbers(X: Matrix, feature: int, edges: Array) -> Array:
    """Missing values have the last bin to themselves."""
    values = feature_values(X, feature)
    return np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values))


def _usual_targets(bins: Array, y: Array, has_classes: bool) -> tuple[Array, Array]:
    """The bins that hold rows, and each one's commonest class or mean."""
    filled, places, sizes = np.unique(bins, return_inverse=True, return_counts=True)
    if not has_classes:
        return filled, np.bincount(places, y) / sizes
    # Each pair of a bin and a class is counted as one number, since a full table of them could be huge.
    width = int(y.max()) + 1
    pairs, counts = np.unique(places * width + y, return_counts=True)
    commonest_first = pairs[np.argsort(-counts, kind="stable")]
    _, first_of_bin = np.unique(commonest_first // width, return_index=True)
    return filled, commonest_first[first_of_bin] % width


def _nearly_perfect_measure(score: Measures) -> str | None:
    """The name of one that is, if any. AUC counts too, since a rare class may be ranked perfectly yet not predicted."""
    if "r2" in score:
        return "r2" if (score["r2"] or 0) >= _PERFECT_R2 else None
    baseline_mistakes = round(score["rows"] * (1 - score["baseline"]["accuracy"]))
    if baseline_mistakes < _FEWEST_MISTAKES:
        return None
    if score["wrong"] <= _PERFECT_MISTAKES * baseline_mistakes:
        return "accuracy"
    aucs = [entry["auc"] for entry in score["classes"] if entry["auc"] is not None]
    return "auc" if all(auc >= _PERFECT_AUC for auc in aucs) else None


# Test rows that were trained on.


def match_training_rows(training: RowsWithTargets, test: RowsWithTargets) -> Array:
    """For each test row: 0 if it is new, 1 if a training row has all its values, and 2 if its target too."""
    new, old = row_hashes(test.X), row_hashes(training.X)
    same_values = np.isin(new, old)
    same_target_too = np.isin(new ^ _target_hashes(test), old ^ _target_hashes(training))
    return same_values.astype(int) + same_target_too


class Overlap(NamedTuple):
    """Masks of the test rows."""

    known: Array  # those that were trained on, or whose groups were; they must not be scored
    doubtful: Array  # of the rest, those with all the values of a training row, which deserve a score without them


def find_overlap(X: Matrix, seen: Array, in_groups: Array | None = None) -> Overlap:
    """Which test rows the model knows.

    `seen` is from `match_training_rows`, and `in_groups` marks the rows of groups that the model saw.

    Rows that repeat training rows are known only if none has another target, and independent rows could not be alike.
    Otherwise nothing says that they are the same cases.
    """
    repeats = seen > 0
    are_duplicates = repeats.any() and not (seen == 1).any() and rows_never_tie(X)
    known = repeats.copy() if are_duplicates else np.zeros_like(repeats)
    if in_groups is not None:
        known |= in_groups
    return Overlap(known, repeats & ~known)


def _target_hashes(rows: RowsWithTargets) -> Array:
    return row_hashes(rows.y.reshape(len(rows.y), -1).astype(np.float64))
