"""Finding the columns of whole numbers that name things, such as shops 1 to 45.

Thresholds learn such a column badly, since each shop takes two splits and its neighbours say nothing about it. So the
search and additive models read it as categories, if the target shows that its order means nothing. That is, if
neighbouring values' mean targets differ about as much as any two (`spreads_and_steps`). On made-up sales of 45 shops
it took R² from 0.86 to 0.98.
"""

from collections.abc import Collection, Sequence

import numpy as np

from stumpwise.boosting.problem import Problem
from stumpwise.boosting.target_encoding import centred_targets
from stumpwise.data.categories import MOST_CATEGORIES, spreads_and_steps
from stumpwise.data.dataset import Dataset
from stumpwise.data.matrix import feature_values
from stumpwise.runtime.types import Array

_FEWEST_VALUES = 5.5  # as if they were equally common. Among fewer, any shape is rough
_LEAST_SPREAD = 3.0  # times what chance would give
# Of the steps' excess over chance to the spreads'. Numbered shops, cities and states have 0.87 to 1.12.
_LEAST_RATIO = 0.6
# The share of the variance by which the steps must pass that. A weak column loses little as numbers, and may have an
# order that shows only beside other columns, as bank_marketing's day does beside its month.
_MARGIN = 0.003
_MOST_SINGLES = 0.01  # the share of rows whose value comes once, and so of new rows that would bring an unknown one
_MOST_LEAN = 0.25  # of the rows' mean rank among the values, from a half. Counts lean further, as they thin out
_YEARS = 1900, 2100  # however rough they are, the next is new, and likelier to be as the last than as the mean
_FIRST_LOOK, _MOST_ROWS = 64, 100_000


def numbered_columns(problem: Problem, barred: Collection[int]) -> list[int]:
    """The columns of plain numbers that are better read as categories, other than those `barred`."""
    schema, X = problem.schema, problem.data.X
    plain = [j for j in range(schema.n_columns) if schema.kind(j) == "number" and j not in schema.units]
    if not isinstance(X, np.ndarray) and not schema.words:  # the user's own sparse matrix holds counts or amounts
        return []
    first = X[:: X.shape[0] // _FIRST_LOOK + 1][:, plain]
    first = first if isinstance(first, np.ndarray) else first.toarray()
    whole = [j for j, own in zip(plain, first.T, strict=True) if j not in barred and not (np.floor(own) < own).any()]
    if not whole:
        return []
    data = problem.data.systematic_sample(_MOST_ROWS)
    weights = data.weights / data.weights.max()
    targets = list(centred_targets(Dataset(data.X, data.y, weights), len(problem.classes), weights))
    return [j for j in whole if _names_things(feature_values(data.X, j), targets, weights)]


def _names_things(values: Array, targets: Sequence[Array], weights: Array) -> bool:
    known = ~np.isnan(values)
    distinct, sizes = np.unique(values[known], return_counts=True)
    count, n_rows = len(distinct), sizes.sum()
    if n_rows**2 <= _FEWEST_VALUES * (sizes @ sizes) or count >= MOST_CATEGORIES:
        return False
    if (sizes == 1).sum() > _MOST_SINGLES * n_rows or _YEARS[0] <= distinct[0] <= distinct[-1] <= _YEARS[1]:
        return False
    lean = np.arange(count) @ sizes / n_rows / (count - 1) - 0.5
    if abs(lean) > _MOST_LEAN or not np.isfinite(distinct).all() or (distinct % 1).any():
        return False
    places, weights = np.searchsorted(distinct, values[known]), weights[known]
    n, within, spread, step = np.bincount(places, weights), 0.0, 0.0, 0.0
    for target in (target[known] for target in targets):
        m = np.bincount(places, weights * target) / n
        within += (weights * np.square(target - m[places])).sum() / (n_rows - count)
        spreads, steps = spreads_and_steps(m - np.average(m, weights=n), n)
        spread, step = spread + spreads.sum() / (count - 1), step + steps.mean()
    needed = _LEAST_RATIO * (spread - within) + _MARGIN * within * n_rows / count
    return bool(spread > _LEAST_SPREAD * within and step - within > needed)
