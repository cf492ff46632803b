"""Which identical rows are one case recorded again, and which are separate cases that happen to be alike.

A model that has seen one duplicate of a case knows the rest, so no split may part them. But in a table of a few coded
columns every row repeats by nature, and holding out all the rows of a kind would leave nothing to learn it from.

The targets cannot tell the two apart, since labels get corrected and measurements repeated. The columns can: they give
the chance that a new row, with its values drawn independently, would be of a kind that the table has. That is about 0
for measurements however often they were duplicated, and 1 for a full grid of codes. Its square is the share of the rows
that may be parted from their like, the commonest kinds first. It is squared because keeping a kind whole costs little
while others share its values, whereas parting true duplicates rewards learning them by heart.

A table of counts states its cases, so it needs no guess. It is known by its form: a kind of row comes once for each of
its targets. Weights on any other table are only weights, since copies of one target would not show how a kind varies.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from stumpwise.core.hashing import row_hashes
from stumpwise.core.matrix import Matrix, is_sparse
from stumpwise.runtime.types import Array

_MANY_REPEATS = 10  # of each kind of row: from about here on, new rows are likelier to be of the same kinds than not
_FEW_KINDS = 10  # about so few cannot stand for one another
_MOST_CASES = 200_000  # rows that a table of counts is spread over; beyond them, each carries several cases
_NOTICEABLE = 0.02  # of the rows
_VARIED = 0.1  # of the targets' variance, within kinds
_SLIPS = 0.02  # of the rows of a table of counts may repeat a kind and target, as when two spellings are read alike
_BLOCK_CELLS = 1 << 14
_SAMPLED_ROWS = 1000
_NEVER = 1e-9  # that two rows agree. Two columns without a tie come to this in 180 rows, and three in 32


class Cases(NamedTuple):
    keys: Array  # duplicates share one. It follows from the row's values, so that shards of a table agree on it
    repeats: Array | None = None  # for a table of counts, the rows that each becomes; `keys` is then for those


def counts_among(weights: Array) -> Array | None:
    """The cases that rows would stand for in a table of counts or shares. One weight on every row counts nothing."""
    if not np.ptp(weights):
        return None
    return weights / min(1, max(weights.min(), weights.max() * 1e-12))  # the lightest row is at least one case


def find_cases(X: Matrix, y: Array, counts: Array | None = None, first: int = 0) -> Cases:
    """`first` numbers the first row, in a part of a table."""
    keys = row_hashes(X)
    if np.diff(np.sort(keys)).all():
        return Cases(keys)
    _, firsts, kinds, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    if counts is not None and _is_tabulated(kinds, y, counts):
        repeats = (counts * min(1, _MOST_CASES / counts.sum())).round().clip(1).astype(np.intp)
        return Cases(keys.repeat(repeats) + first + np.arange(repeats.sum()), repeats)
    chance = _chance_of_known_kind(X[firsts], sizes, partial(_variation, kinds, y))
    parted = (_largest(sizes, chance**2) | _stand_out(sizes))[kinds]
    return Cases(keys + parted * (first + np.arange(len(keys))))


def never_alike(X: Matrix) -> bool:
    """Whether independent rows of such a table could not be identical, since its measurements never tie."""
    if not np.diff(np.sort(row_hashes(X))).all():
        return False
    sample = X[:: 1 + X.shape[0] // _SAMPLED_ROWS]
    columns = np.sort(_dense(sample[:, np.unique(sample[:1].nonzero()[1])]), axis=0)
    untied = (np.diff(columns, axis=0) > 0).all(axis=0).sum()
    return bool(float(sample.shape[0]) ** (-2 * untied) < _NEVER)


def _is_tabulated(kinds: Array, y: Array, counts: Array) -> bool:
    """Whether targets recur, but hardly ever within a kind, and most of the rarer ones share a kind with another."""
    _, targets, frequency = np.unique(y, return_inverse=True, return_counts=True, axis=0)
    shared = np.bincount(kinds)[kinds] > 1
    repeated = len(y) - len(np.unique(kinds * len(frequency) + targets))
    rarer = (targets != np.bincount(targets, counts).argmax()) * counts
    return bool(repeated <= _SLIPS * shared.sum() and 2 * len(frequency) <= len(y) and 2 * rarer @ shared > rarer.sum())


def _variation(kinds: Array, y: Array) -> float:
    """The share of the targets' variance that lies within kinds."""
    values = y @ np.arange(1.0, y.shape[1] + 1) if y.ndim == 2 else y.astype(np.float64)
    within = values - (np.bincount(kinds, values) / np.bincount(kinds))[kinds]
    return float(within.var() / (values.var() or 1))


def _largest(sizes: Array, share: float) -> Array:
    """A mask of the largest kinds that together have about this share of the cases."""
    order, chosen = np.argsort(-sizes, kind="stable"), np.empty(len(sizes), bool)
    chosen[order] = (sizes[order].cumsum() - sizes[order] / 2 < share * sizes.sum()) & (sizes[order] > 1)
    return chosen


def _stand_out(sizes: Array) -> Array:
    """A mask of up to two kinds that dwarf the rest, such as a row of zeros. New rows will be of them too, and whole
    they would swamp a fold. Oversampling makes several kinds of about one size.
    """
    third = np.partition(np.append(sizes, [0, 0]), -3)[-3]
    return sizes > max(3 * third, _NOTICEABLE * sizes.sum(), 1)


def _dense(X: Matrix) -> Array:
    return X.toarray() if is_sparse(X) else X


def _chance_of_known_kind(kinds: Matrix, sizes: Array, variation: Callable[[], float]) -> float:
    """`kinds` are the distinct rows.

    Columns are not independent in a table of shops and their attributes, where one code gives the whole row. So it is
    with a serial number in duplicated rows too, but their targets hardly vary.
    """
    shares = sizes / sizes.sum()
    too_little = np.sqrt(shares.max() / 2)  # to part even the commonest kind
    if shares[sizes > 1].sum() < too_little:  # by Good and Turing, the chance is at most the share that repeats
        return 0.0
    recurring = 1 / (1 + (_MANY_REPEATS / sizes.mean()) ** 2)
    numbered = _numbering(kinds) * min(1, variation() / _VARIED)
    by_code = recurring * max(numbered, 1 / (1 + (len(sizes) / _FEW_KINDS) ** 2)) ** 2
    # Dependent columns fill only part of their grid. The more its kinds recur, the likelier that they are all.
    dependence = 1 / np.sqrt(1 - recurring)
    stored = kinds.nnz if is_sparse(kinds) else kinds.size
    step = max(1, _BLOCK_CELLS * kinds.shape[1] // max(stored, 1))
    kinds, logs = kinds.tocsc() if is_sparse(kinds) else kinds, np.zeros(len(sizes))
    for start in range(0, kinds.shape[1], step):
        logs += _log_shares(kinds[:, start : start + step], shares, recurring)
        if (chance := min(1.0, dependence * np.exp(logs).sum())) < max(by_code, too_little):
            break  # further columns can only lower it, and it already decides nothing
    return max(chance, by_code)


def _numbering(kinds: Matrix) -> float:
    """1 if a column numbers the kinds, and less as its whole numbers repeat or leave gaps."""
    sample, n_kinds = np.nan_to_num(_dense(kinds[: _SAMPLED_ROWS // 10])).clip(-1e15, 1e15), kinds.shape[0]
    spans = (np.ptp(sample, axis=0) + 1) * (sample % 1 == 0).all(axis=0)
    values = np.unique(_dense(kinds[:, [np.abs(spans - n_kinds).argmin()]]))
    values = values[np.abs(values) < 1e15]
    return len(values) / max(np.ptp(values) + 1, n_kinds) if len(values) and not (values % 1).any() else 0.0


def _log_shares(block: Matrix, shares: Array, recurring: float) -> Array:
    """For each kind, the sum over these columns of the log share of the cases that have its value."""
    rows, columns = block.nonzero()
    if not len(rows):
        return np.zeros(len(shares))
    values = np.asarray(block[rows, columns], np.float64).ravel()
    cells = np.unique(row_hashes(np.column_stack([columns, values])), return_inverse=True)[1]
    # A fraction is no code, so a kind's own rows show that it can recur only if kinds recur often.
    of_value = np.bincount(cells, shares[rows])[cells] - (values > np.floor(values)) * (1 - recurring) * shares[rows]
    of_zero = np.log(np.maximum(1 - np.bincount(columns, shares[rows]), shares.min()))
    return of_zero.sum() + np.bincount(rows, np.log(np.maximum(of_value, 1e-300)) - of_zero[columns], len(shares))
