"""Rows that are copies of one another, which no split may part: a model that has seen one knows the rest."""

import numpy as np

from stumpwise.core.hashing import row_hashes
from stumpwise.core.matrix import Matrix, is_sparse
from stumpwise.runtime.types import Array

_UNLIKELY = 0.01  # twins that chance would give a row
_AGREEING = 0.9  # copies share their answer, where rows that are alike by chance need not
_MOST_COPIES, _MOST_SHARE = 50, 0.02  # beyond both, it is a kind of row, such as one that is all blank
_LEAST_COUNT, _FEWER_KINDS = 2, 0.85
_SIEVE = 1 << 18
_SAMPLE_CELLS, _SAMPLE_ROWS = 1 << 17, 1000


def row_keys(X: Matrix, y: Array, uncounted: Array, groups: Array | None = None, first: int = 0) -> Array:
    """A key for each row. Copies share one, as do the rows of a group; rows that are alike by chance do not.

    Keys follow from values, so they do not depend on the rows' order. If one of the columns `uncounted` gives
    the whole row, they are no evidence of copying: a zip code and its town look like a coincidence, and are none.
    """
    keys = row_hashes(X)
    rows, firsts, places = repeats(keys)
    if len(rows):
        sizes = np.bincount(places)
        differs = (y[rows] != y[firsts[places]]).reshape(len(rows), -1).any(axis=1)
        copied = sizes <= max(_MOST_COPIES, _MOST_SHARE * len(y))
        agreeing = np.bincount(places, differs)[copied] == 0
        distinct = np.delete(np.arange(len(y)), rows[rows != firsts[places]])
        if not (copied.any() and agreeing.mean() >= _AGREEING and unlikely(X, distinct, firsts[copied], uncounted)):
            copied[:] = False
        alike = rows[~copied[places]]
        keys[alike] += first + alike
    return keys if groups is None else joined_keys(keys, groups)


def repeats(keys: Array) -> tuple[Array, Array, Array]:
    """The rows whose key is another's too; the first row of each such key; and each of those rows' place among them."""
    ordered = np.sort(keys)
    # A table of the keys' last bits rules out nearly all other rows, far sooner than a search would.
    suspect = np.zeros(_SIEVE, bool)
    suspect[ordered[1:][ordered[1:] == ordered[:-1]] & (_SIEVE - 1)] = True
    rows = np.flatnonzero(suspect[keys & (_SIEVE - 1)])
    _, places, sizes = np.unique(keys[rows], return_inverse=True, return_counts=True)
    rows = rows[sizes[places] > 1]
    _, firsts, places = np.unique(keys[rows], return_index=True, return_inverse=True)
    return rows, rows[firsts], places


def are_counted(X: Matrix, y: Array, weights: Array) -> bool:
    """Whether the rows were gathered: one for each kind of row and each of its answers, weighed by their number."""
    if weights.mean() < _LEAST_COUNT or weights.min() == weights.max():
        return False
    kinds = row_hashes(X)
    cells = kinds ^ row_hashes(y.reshape(len(y), -1).astype(np.float64)) >> 1
    return len(np.unique(cells)) >= _AGREEING * len(y) and len(np.unique(kinds)) <= _FEWER_KINDS * len(y)


def _looks_up(X: Matrix, distinct: Array, j: int) -> bool:
    """Whether one column tells nearly all the distinct rows apart."""
    column = X[:, [j]].toarray() if is_sparse(X) else X[:, j]
    return len(np.unique(column)) >= _AGREEING * len(distinct)


def unlikely(X: Matrix, distinct: Array, repeated: Array, uncounted: Array) -> bool:
    """Whether chance would seldom give the rows `repeated` a twin among the `distinct`, were columns independent."""
    if not any(_looks_up(X, distinct, j) for j in uncounted):
        uncounted = uncounted[:0]
    width = X.nnz / X.shape[0] if is_sparse(X) else X.shape[1]
    count = int(np.clip(_SAMPLE_CELLS / max(width, 1), 50, _SAMPLE_ROWS))
    repeated = repeated[: count // 4]
    sample = X[np.concatenate([repeated, np.setdiff1d(distinct[:: len(distinct) // count + 1], repeated)])]
    return bool(np.median(_log_chances(sample, uncounted)[: len(repeated)]) < np.log(_UNLIKELY / len(distinct)))


def _log_chances(X: Matrix, uncounted: Array) -> Array:
    """For each row, the sum over the columns of the log share of rows that have its value."""
    rows, columns = X.nonzero()
    counted = ~np.isin(columns, uncounted)
    rows, columns, n_rows = rows[counted], columns[counted], X.shape[0]
    if not len(rows):
        return np.zeros(n_rows)
    cells = row_hashes(np.column_stack([columns, np.asarray(X[rows, columns]).ravel()]).astype(np.float64))
    _, places, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    of_zero = np.log(np.maximum(n_rows - np.bincount(columns), 1) / n_rows)
    return of_zero.sum() + np.bincount(rows, np.log(sizes[places] / n_rows) - of_zero[columns], n_rows)


def joined_keys(keys: Array, groups: Array) -> Array:
    """One key for all the rows that are linked through keys and groups."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    own, other = (np.unique(labels, return_inverse=True)[1] for labels in (keys, groups))
    size = 2 * len(keys)
    links = coo_array((np.ones(len(keys), bool), (own, len(keys) + other)), (size, size))
    parts = connected_components(links, directed=False)[1][own]
    least = np.full(size, np.iinfo(np.int64).max)
    np.minimum.at(least, parts, keys)
    return least[parts]
