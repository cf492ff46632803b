"""Whether sets of categories are worth a trial.

Target means give each category a level. Sets can also give it a slope or a season of its own, but racing them takes
longer than the rest of a search, and seldom pays. If categories do have such effects, trees on means leave them in
their residuals: held-out rows of one category, in one part of another column, then err alike. To see that takes one
pass over the scored rows for each pair of columns. It is measured as the target encoder measures whether categories
differ at all.
"""

from collections.abc import Iterator

import numpy as np

from stumpwise.boosting.problem import Problem, many_categories
from stumpwise.boosting.target_encoding import prior_weight
from stumpwise.data.dataset import Dataset
from stumpwise.data.matrix import feature_values
from stumpwise.models.model import Link
from stumpwise.runtime.types import Array

# Over the root of the scored rows. On 96 made-up tables, sets took off about twice the share that was found here.
_LEAST_SHARE = 0.4
# Sets must also learn every category's level anew, which means give them free. So that share must be greater by this
# much, times the categories for each row.
_CATEGORY_COST = 0.15
_PARTS = 4  # of a column of numbers
_TURNS = 4  # the rows take turns among so many sums, whose agreement is the evidence
_MOST_ROWS, _MOST_COLUMNS, _MOST_SCORES = 20_000, 32, 4
_WILD = 0.99  # the quantile of the residuals' sizes at which they are cut, lest a few outliers decide


def may_gain_by_sets(problem: Problem, held: Dataset, link: Link, logits: Array, uses: Array) -> bool:
    """Whether some category and a part of another column clearly explain a share of the residuals' variance.

    `logits` are the trees' for the `held` rows. `uses` is how much the trees split on each feature, the most used of
    which are the ones that are tried.
    """
    rows = np.arange(0, len(held.y), -(-len(held.y) // _MOST_ROWS))
    held, many = held.take(rows), many_categories(problem.schema)
    others = {*many, *np.argsort(-uses, kind="stable")[:_MOST_COLUMNS].tolist()}
    parts = {j: _parts(feature_values(held.X, j), j in problem.schema.categories) for j in others}
    weights, residuals = held.weights / held.weights.max(), list(_residuals(link, logits[rows], held.y))
    unit, turns = np.square(weights).sum() / weights.sum(), np.arange(len(rows)) % _TURNS
    variances = [np.average(residual**2, weights=weights) for residual in residuals]

    def shares(cells: Array) -> Array:
        found, cells = np.unique(cells, return_inverse=True)
        cells, size = turns * len(found) + cells, _TURNS * len(found)
        masses, *totals = (np.bincount(cells, weights * own, size).reshape(_TURNS, -1) for own in (1, *residuals))
        priors = [prior_weight(masses, *own, unit) for own in zip(totals, variances, strict=True)]
        return unit / (unit + np.array(priors))

    n_categories = sum(len(problem.schema.categories[j]) for j in many)
    least = _LEAST_SHARE / np.sqrt(len(rows)) + _CATEGORY_COST * n_categories / len(problem.data.y)
    # A category's rows also share the error in its mean, which sets would not mend.
    alone = {j: shares(parts[j]) for j in many}
    for j, other in ((j, other) for j in many for other in others if other not in many or other > j):
        together = shares(parts[j] * (parts[other].max() + 1) + parts[other])
        if (together - alone[j] - alone.get(other, 0)).max() > least:
            return True
    return False


def _parts(values: Array, categorical: bool) -> Array:
    """Each row's category, or its quarter of the column. Missing values are a part of their own."""
    if categorical:
        return np.nan_to_num(values + 1).astype(np.int64)
    ordered = np.sort(values)
    return np.searchsorted(np.append(ordered[np.arange(1, _PARTS) * len(values) // _PARTS], np.inf), values)


def _residuals(link: Link, logits: Array, y: Array) -> Iterator[Array]:
    """Centred residuals within ±1: of the target, or of the classes or labels that are the hardest to predict."""
    if not link.task.has_classes:
        found = (y - link.choices(logits))[:, None]
    else:
        actual = y if y.ndim == 2 else y[:, None] == np.arange(len(link.classes))
        found = (actual - link.task.probabilities(logits.copy(), len(link.classes)))[:, -logits.shape[1] :]
    for k in np.argsort(-np.abs(found).sum(axis=0), kind="stable")[:_MOST_SCORES]:
        size = np.quantile(np.abs(found[:, k]), _WILD) or np.abs(found[:, k]).max() or 1.0
        cut = np.clip(found[:, k] / size, -1, 1)
        yield cut - cut.mean()
