"""A tight box about each of some rows, so small that it holds no other row and hardly any that are yet to come."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stumpwise.boosting.corrections import Condition, Draft
from stumpwise.core.hashing import row_hashes
from stumpwise.core.matrix import Matrix, is_sparse
from stumpwise.core.schema import Schema
from stumpwise.runtime.types import Array

_SAMPLE = 256  # rows, by which a value is judged to be rare
_ROWS_IN_A_BOX = 0.001  # to be expected in a table as large as this one, if its columns were independent
_MOST_PINNED = 16  # columns, unless more are needed to shut a row out
_COMMON = 0.9  # a value that this share of the rows has is not worth pinning
_REACH = 0.01  # of the way to the point halfway to a column's next value
_ROUNDING = 2.0**-21
_COMPARED = 16  # cases and columns, in looking for a split that halves the cases


class CaseBox(NamedTuple):
    case: int
    leaf: int
    twins: Array  # the other rows that are identical to the case, and so inside


def _same(values: Array, others: Array) -> Array:
    return (values == others) | (np.isnan(values) & np.isnan(others))


def _edge(value: float, neighbour: float) -> float:
    """A threshold that parts them, close to the value but with room for its rounding to single precision."""
    if not np.isfinite(gap := neighbour / 2 - value / 2):
        return min(value, neighbour)
    edge = value + np.sign(gap) * min(abs(gap), max(abs(gap) * _REACH, abs(value) * _ROUNDING))
    low, high = sorted((value, neighbour))
    return float(edge) if low <= edge < high else low


class Boxes:
    """Builds them as the leaves of one tree, which first tells the cases apart."""

    def __init__(self, X: Matrix, schema: Schema) -> None:
        self.draft = Draft()
        self._X = X
        self._by_column = X.tocsc() if is_sparse(X) else X
        self._schema = schema
        self._distinct: dict[int, Array] = {}
        self._sample = self._rows(np.unique(np.linspace(0, X.shape[0] - 1, _SAMPLE).astype(np.intp)))

    def _rows(self, rows: Array | list[int]) -> Array:
        return self._X[rows].toarray() if is_sparse(self._X) else self._X[rows]

    def _column(self, j: int) -> Array:
        return self._by_column[:, [j]].toarray()[:, 0] if is_sparse(self._X) else self._X[:, j]

    def _ends(self, j: int, value: float) -> tuple[float | None, float]:
        """Thresholds below and above that leave out the column's other values."""
        if j not in self._distinct:
            column = self._column(j)
            known = np.unique(column[~np.isnan(column)]).astype(np.float64)
            if len(known) > 2 and np.isfinite(known).all():  # new rows may lie beyond both ends
                known = np.concatenate([[2 * known[0] - known[1]], known, [2 * known[-1] - known[-2]]])
            self._distinct[j] = known
        known = self._distinct[j]
        at = known.searchsorted(value)
        low = _edge(value, float(known[at - 1])) if at else None
        return low, _edge(value, float(known[at + 1])) if at + 1 < len(known) else np.inf

    def _up_to(self, j: int, value: float) -> Condition:
        """Sends missing values right."""
        if j in self._schema.categories:
            return Condition(j, 0.0, False, np.arange(len(self._schema.categories[j])) <= value)
        return Condition(j, np.inf if value == np.inf else self._ends(j, value)[1], False)

    def _pin(self, node: int, j: int, value: float) -> int:
        """Split a leaf until only this value of the column is left. Return the leaf that it ends in."""
        if np.isnan(value):
            return self.draft.split(node, self._up_to(j, np.inf))[1]
        if j in self._schema.categories:
            return self.draft.split(
                node, Condition(j, 0.0, False, np.arange(len(self._schema.categories[j])) == value)
            )[0]
        low, high = self._ends(j, value)
        if low is not None:
            node = self.draft.split(node, Condition(j, low, True))[1]
        if low is None or high < np.inf:
            node = self.draft.split(node, Condition(j, high, False))[0]
        return node

    def _halving(self, cases: Array) -> Condition:
        """A test that parts cases that all differ, as evenly as a few of them show."""
        some = self._rows(cases[:: -(-len(cases) // _COMPARED)])
        unlike = (~_same(some, some[0])).mean(axis=0)
        tests = []
        for j in np.argsort(np.where(unlike > 0, np.abs(unlike - 0.5), 1), kind="stable")[:_COMPARED].tolist():
            values = np.sort(some[:, j])  # missing values come last
            steps = np.flatnonzero(~_same(values[:-1], values[1:]))
            if len(steps):
                unevenness = np.abs(2 * (steps + 1) - len(values))
                tests.append((unevenness.min(), j, float(values[steps[unevenness.argmin()]])))
        return self._up_to(*min(tests)[1:])

    def _box(self, node: int, case: int, others: Array) -> CaseBox:
        row = self._rows([case])[0]
        shares = (_same(self._sample, row).sum(axis=0) + 1) / (len(self._sample) + 1)
        rarest = np.argsort(shares, kind="stable")[:_MOST_PINNED]
        inside_before = self._X.shape[0] * np.cumprod(np.append(1, shares[rarest[:-1]]))
        pending = rarest[(inside_before > _ROWS_IN_A_BOX) & (shares[rarest] < _COMMON)].tolist()
        twins = []
        while pending or len(others):
            if pending:
                j = pending.pop(0)
                node = self._pin(node, j, float(row[j]))
                others = others[_same(self._column(j)[others], row[j])]
            elif len(unlike := np.flatnonzero(~_same(self._rows(others[:1])[0], row))):
                pending.append(int(unlike[shares[unlike].argmin()]))
            else:
                twins.append(others[0])
                others = others[1:]
        return CaseBox(case, node, np.array(twins, np.intp))

    def about(self, cases: Array, others: Array) -> Iterator[CaseBox]:
        """A box for each case, or for the first of several that are identical. All are given as numbers of rows."""
        if not len(cases):
            return
        pending = [(0, cases[np.sort(np.unique(row_hashes(self._X[cases]), return_index=True)[1])], others)]
        while pending:
            node, cases, others = pending.pop()
            if len(cases) == 1:
                yield self._box(node, int(cases[0]), others)
                continue
            test = self._halving(cases)
            column = self._column(test.column)
            cases_left, others_left = test.goes_left(column[cases]), test.goes_left(column[others])
            left, right = self.draft.split(node, test)
            pending.append((left, cases[cases_left], others[others_left]))
            pending.append((right, cases[~cases_left], others[~others_left]))
