"""The one place where rows are held out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from stumpwise.data.matrix import Matrix, Raw, is_sparse, raw_view
from stumpwise.data.sampling import uniform
from stumpwise.runtime.jit import inline, kernel
from stumpwise.runtime.types import Array

# MERGED data.duplicates: Which identical rows are one case recorded again, and which are separate cases that happen to
# be alike.
#
# A model that has seen one duplicate of a case knows the rest, so no split may part them. But in a table of a few coded
# columns every row repeats by nature, and holding out all the rows of a kind would leave nothing to learn it from.
#
# The targets cannot tell the two apart, since labels get corrected and measurements repeated. The columns can: they
# give the chance that a new row, with its values drawn independently, would be of a kind that the table has. That is
# about 0 for measurements however often they were duplicated, and 1 for a full grid of codes. Its square is the share
# of the rows that may be parted from their like, the commonest kinds first. It is squared because keeping a kind whole
# costs little while others share its values, whereas parting true duplicates rewards learning them by heart.
#
# A table of counts states its cases, so it needs no guess. It is known by its form: a kind of row comes once for each
# of its targets. Weights on any other table are only weights, since copies of one target would not show how a kind
# varies.


# MERGED core.hashing: A number for each row that depends on its values alone.


_MASK = (1 << 62) - 1
_TILE = 256  # rows handled together, so that a row-major matrix is read from the cache


@inline
def _add_cell(total: int, raw: Raw, at: int, column: int) -> int:
    """Zeros add nothing, so a sparse row and its dense twin agree."""
    value = np.float64(raw.singles[at]) if len(raw.singles) else raw.doubles[at]
    bits = np.float64(value).view(np.int64) if value == value else 1
    return (total + int(uniform(0, column, bits) * 2.0**53)) & _MASK if value != 0 else total


@kernel
def _hash_rows(raw: Raw, n_columns: int, out: Array) -> None:
    if len(raw.indptr):
        for row in range(len(out)):
            for at in range(raw.indptr[row], raw.indptr[row + 1]):
                out[row] = _add_cell(out[row], raw, at, np.int64(raw.indices[at]))
        return
    for start in range(0, len(out), _TILE):
        for j in range(n_columns):
            for row in range(start, min(start + _TILE, len(out))):
                out[row] = _add_cell(out[row], raw, row * raw.row_step + j * raw.column_step, j)


@kernel
def _scatter(keys: Array, seed: int, out: Array) -> None:
    for row in range(len(out)):
        out[row] = uniform(seed, -1, keys[row])


def row_hashes(X: Matrix) -> Array:
    out = np.zeros(X.shape[0], np.int64)
    _hash_rows(raw_view(X), X.shape[1], out)
    return out


def scattered(keys: Array, seed: int) -> Array:
    """A number in [0, 1) for each key, as if drawn at random."""
    out = np.empty(len(keys))
    _scatter(np.array(keys, np.int64), seed, out)
    return out


# MERGED core.duplicates: Which identical rows are one case recorded again, and which are separate cases that happen to
# be alike.
#
# A model that has seen one duplicate of a case knows the rest, so no split may part them. But in a table of a few coded
# columns every row repeats by nature, and holding out all the rows of a kind would leave nothing to learn it from.
#
# The targets cannot tell the two apart, since labels get corrected and measurements repeated. The columns can: they
# give the chance that a new row, with its values drawn independently, would be of a kind that the table has. That is
# about 0 for measurements however often they were duplicated, and 1 for a full grid of codes. Its square is the share
# of the rows that may be parted from their like, the commonest kinds first. It is squared because keeping a kind whole
# costs little while others share its values, whereas parting true duplicates rewards learning them by heart.
#
# A table of counts states its cases, so it needs no guess. It is known by its form: a kind of row comes once for each
# of its targets. Weights on any other table are only weights, since copies of one target would not show how a kind
# varies.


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


# MERGED data.splitter: The one place where rows are held out.


Split = tuple[Array, Array]  # rows to train on, and rows to score

_STRETCHES, _FEWEST_STRETCHES = 40, 5
_FEW_ROWS = 12_000  # with more, one period is enough to choose settings on
_LATER_STARTS, _LATER_START = (0.55, 0.7, 0.85), (0.8,)


@dataclass(frozen=True, eq=False)
class Splitter:
    """It never parts duplicates or a group, keeps the classes in proportion, and follows time if there is one.

    Each array has an entry for each row.
    """

    keys: Array  # shared by duplicates, and by the rows of a group
    strata: Array  # class numbers, or zeros
    groups: Array | None = None
    times: Array | None = None

    @classmethod
    def of(cls, keys: Array, y: Array, groups: Array | None = None, times: Array | None = None) -> "Splitter":
        """From the keys that duplicates share."""
        strata = y if y.dtype == np.uint16 else np.zeros(len(y), np.uint16)
        return cls(keys if groups is None else joined_keys(keys, groups), strata, groups, times)

    def take(self, rows: Array) -> "Splitter":
        groups, times = (None if part is None else part[rows] for part in (self.groups, self.times))
        return Splitter(self.keys[rows], self.strata[rows], groups, times)

    @cached_property
    def _blocks(self) -> Array:
        """What folds are made of. Rows near in time are alike, so folds take whole stretches of it."""
        if self.times is None:
            return self.keys
        _, firsts, places = np.unique(self.keys, return_index=True, return_inverse=True)
        stretches = periods(self.times, evenly(_STRETCHES))[firsts]
        return stretches[places] if len(np.unique(stretches)) >= _FEWEST_STRETCHES else self.keys

    def _shuffled(self, seed: int) -> tuple[Array, Array]:
        """Each row's place, once the blocks are shuffled within each class; and how many blocks each class has."""
        _, firsts, places = np.unique(scattered(self._blocks, seed), return_index=True, return_inverse=True)
        ranks = np.empty(len(firsts), np.intp)
        ranks[np.argsort(self.strata[firsts], kind="stable")] = np.arange(len(firsts))
        return ranks[places], np.bincount(self.strata[firsts])

    def folds(self, count: int, seed: int, stratified: bool = True) -> Array:
        """Each row's fold. With fewer keys than `count` there are fewer folds.

        Without strata a fold follows from the key alone, which is quicker, and on which shards agree without a word.
        Groups and stretches of time may be too few to leave to chance, so those are always dealt in turn.
        """
        if stratified or self.groups is not None or self.times is not None:
            return self._shuffled(seed)[0] % count
        return (scattered(self.keys, seed) * count).astype(np.intp)

    def splits(self, count: int, seed: int, stratified: bool = True) -> list[Split]:
        """Each of the `folds`, scored after training on the others."""
        folds = self.folds(count, seed, stratified)
        return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(count)]

    def hold_out(self, fraction: float, seed: int) -> Split | None:
        """About `fraction` of the rows: the latest, or else that share of each class. None if it comes to no row."""
        if self.times is not None:
            return next(iter(self.forward([1 - fraction])), None)
        places, n_keys = self._shuffled(seed)
        sizes, ends = np.bincount(places), np.cumsum(n_keys)
        passed = np.append(0, np.cumsum(sizes))  # rows, before each key
        # Rounding the running total, not each class, keeps the whole close to the fraction.
        wanted = np.diff(np.rint(passed[ends] * fraction), prepend=0)
        taken = passed[:-1] + sizes / 2 <= np.repeat(passed[ends - n_keys] + wanted, n_keys)
        taken[ends - 1] = False  # every class keeps a key
        if self.groups is not None and len(sizes) > 1 and not taken.any():  # every group is larger than the share
            taken[np.abs(sizes - fraction * len(places)).argmin()] = True
        held = taken[places]
        return (np.flatnonzero(~held), np.flatnonzero(held)) if held.any() else None

    def forward(self, shares: Sequence[float] | None = None) -> list[Split]:
        """Each of the `periods` but the first, scored after training on all before it; none if there is no time.

        By default they are those to choose settings on. A row whose key is among the earlier rows is not scored, and a
        period of only such rows has no split.
        """
        if self.times is None:
            return []
        period = periods(self.times, shares or (_LATER_STARTS if len(self.times) <= _FEW_ROWS else _LATER_START))
        splits = []
        for k in range(1, period.max() + 1):
            earlier, own = np.flatnonzero(period < k), np.flatnonzero(period == k)
            if len(new := own[~np.isin(self.keys[own], self.keys[earlier])]):
                splits.append((earlier, new))
        return splits

    def with_keys(self, keys: Array) -> "Splitter":
        """With another view of which rows are duplicates."""
        return replace(self, keys=keys if self.groups is None else joined_keys(keys, self.groups))


def evenly(count: int) -> list[float]:
    """The shares at which `count` equal periods start, but for the first."""
    return [k / count for k in range(1, count)]


def periods(times: Array, shares: Sequence[float]) -> Array:
    """Each row's period, from 0. Each later one starts after about so great a share of the rows.

    Rows of one time share a period, and no period is empty, so there are fewer if there are too few times.
    """
    _, places, sizes = np.unique(times, return_inverse=True, return_counts=True)
    ends, lasts = np.cumsum(sizes)[:-1], [-1]
    shares = shares[max(0, len(shares) - len(ends)) :]
    for k, share in enumerate(shares):
        nearest = int(np.abs(ends - share * len(times)).argmin())
        lasts.append(min(max(nearest, lasts[-1] + 1), len(ends) - len(shares) + k))
    return np.searchsorted(lasts[1:], places)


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
