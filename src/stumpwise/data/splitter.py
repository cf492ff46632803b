"""Holding out rows: the `Splitter` that draws folds and validation sets, and what counts as a duplicate.

A model that has seen one copy of a row knows the others, so a split that separates them rewards memorising. Each row
therefore has a key, and rows that share a key stay on one side of every split:

- Duplicates, which are one case recorded again, share a key whatever their targets. `find_duplicates` tells them from
  separate cases that merely have the same features.
- The rows of a group, such as one patient's, share a key. So do all rows that are linked through groups and duplicates
  together (`joined_keys`). Groups come from the user, or from a file's identifiers (`io.identifiers`).

A key starts as a hash of the row's values, and keys are shuffled by hashing them with the seed. Unless rows repeat, a
split thus does not depend on their order, and the shards of a table can agree on it without communicating. Classes are
kept in proportion. If the rows have times, the latest are held out, and folds take whole stretches of time.

Below, a pattern is a distinct row of features, and its size is the number of rows that have it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from stumpwise.data.matrix import Matrix, RawMatrix, is_sparse, raw_view
from stumpwise.data.sampling import uniform
from stumpwise.runtime.jit import inline, kernel
from stumpwise.runtime.types import Array

Split = tuple[Array, Array]  # rows to train on, and rows to score

# With times, folds are dealt from 40 stretches. If ties leave fewer than five, they are dealt from the keys instead.
_STRETCHES, _FEWEST_STRETCHES = 40, 5
# The shares of the rows at which the periods for choosing settings start: three in a small table, or else one.
_FEW_ROWS = 12_000
_SMALL_TABLE_STARTS, _LARGE_TABLE_STARTS = (0.55, 0.7, 0.85), (0.8,)


@dataclass(frozen=True, eq=False)
class Splitter:
    """Draws held-out rows: `folds` and `splits` for cross-validation, `hold_out` for one set, `forward` in time.

    Each array has an entry for each row.
    """

    keys: Array  # shared by duplicates, and by the rows of a group
    strata: Array  # class numbers, or zeros
    groups: Array | None = None
    times: Array | None = None

    @classmethod
    def of(cls, keys: Array, y: Array, groups: Array | None = None, times: Array | None = None) -> "Splitter":
        """`keys` are those of `find_duplicates`. Only class numbers, which are uint16, make strata."""
        strata = y if y.dtype == np.uint16 else np.zeros(len(y), np.uint16)
        return cls(keys if groups is None else joined_keys(keys, groups), strata, groups, times)

    def take(self, rows: Array) -> "Splitter":
        groups, times = (None if part is None else part[rows] for part in (self.groups, self.times))
        return Splitter(self.keys[rows], self.strata[rows], groups, times)

    @cached_property
    def _blocks(self) -> Array:
        """For each row, the unit that folds are dealt from: its key, or with times a stretch of them.

        Rows near in time are alike, so they go together. A key belongs to the stretch of its first row.
        """
        if self.times is None:
            return self.keys
        _, firsts, places = np.unique(self.keys, return_index=True, return_inverse=True)
        stretches = periods(self.times, equal_period_starts(_STRETCHES))[firsts]
        return stretches[places] if len(np.unique(stretches)) >= _FEWEST_STRETCHES else self.keys

    def _shuffled_blocks(self, seed: int) -> tuple[Array, Array]:
        """Shuffle the blocks within each class. Return each row's block's rank, and how many blocks each class has.

        The ranks run through one class and then the next. A block counts as being of its first row's class.
        """
        _, firsts, places = np.unique(uniform_from_keys(self._blocks, seed), return_index=True, return_inverse=True)
        ranks = np.empty(len(firsts), np.intp)
        ranks[np.argsort(self.strata[firsts], kind="stable")] = np.arange(len(firsts))
        return ranks[places], np.bincount(self.strata[firsts])

    def folds(self, count: int, seed: int, stratified: bool = True) -> Array:
        """Each row's fold. With fewer keys than `count` there are fewer folds.

        The shuffled blocks are dealt in turn, like cards. Without strata a fold follows from the key alone, which is
        quicker and on which shards agree. Groups and stretches of time may be too few to leave to chance, so those are
        always dealt in turn.
        """
        if stratified or self.groups is not None or self.times is not None:
            return self._shuffled_blocks(seed)[0] % count
        return (uniform_from_keys(self.keys, seed) * count).astype(np.intp)

    def splits(self, count: int, seed: int, stratified: bool = True) -> list[Split]:
        """Each of the `folds`, scored after training on the others."""
        folds = self.folds(count, seed, stratified)
        return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(count)]

    def hold_out(self, fraction: float, seed: int) -> Split | None:
        """About `fraction` of the rows: the latest, or else that share of each class. None if it comes to no row."""
        if self.times is not None:
            return next(iter(self.forward([1 - fraction])), None)
        # Each class gives its first keys, in shuffled order, for as long as a key's middle row is within its share.
        places, n_keys = self._shuffled_blocks(seed)
        sizes, ends = np.bincount(places), np.cumsum(n_keys)
        passed = np.append(0, np.cumsum(sizes))  # how many rows come before each key
        # Rounding the running total, not each class, keeps the whole close to the fraction.
        wanted = np.diff(np.rint(passed[ends] * fraction), prepend=0)
        taken = passed[:-1] + sizes / 2 <= np.repeat(passed[ends - n_keys] + wanted, n_keys)
        taken[ends - 1] = False  # every class keeps a key to train on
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
        if not shares:
            shares = _SMALL_TABLE_STARTS if len(self.times) <= _FEW_ROWS else _LARGE_TABLE_STARTS
        period = periods(self.times, shares)
        splits = []
        for k in range(1, period.max() + 1):
            earlier, own = np.flatnonzero(period < k), np.flatnonzero(period == k)
            new = own[~np.isin(self.keys[own], self.keys[earlier])]
            if len(new):
                splits.append((earlier, new))
        return splits

    def with_keys(self, keys: Array) -> "Splitter":
        """With another view of which rows are duplicates."""
        return replace(self, keys=keys if self.groups is None else joined_keys(keys, self.groups))


def equal_period_starts(count: int) -> list[float]:
    """The shares at which `count` equal periods start, but for the first."""
    return [k / count for k in range(1, count)]


def periods(times: Array, shares: Sequence[float]) -> Array:
    """Each row's period, from 0. Each later one starts after about so great a share of the rows.

    Rows of one time share a period, and no period is empty, so there are fewer if there are too few times.
    """
    _, places, sizes = np.unique(times, return_inverse=True, return_counts=True)
    ends = np.cumsum(sizes)[:-1]  # a cut can fall only between two distinct times
    lasts = [-1]  # the last distinct time of each period, after a sentinel
    shares = shares[max(0, len(shares) - len(ends)) :]
    for k, share in enumerate(shares):
        nearest = int(np.abs(ends - share * len(times)).argmin())
        # The cut comes after the one before, and leaves a time for each period that is still to come.
        lasts.append(min(max(nearest, lasts[-1] + 1), len(ends) - len(shares) + k))
    return np.searchsorted(lasts[1:], places)


def joined_keys(keys: Array, groups: Array) -> Array:
    """One key for all the rows that are linked through keys and groups, namely the least of theirs.

    Keys and groups are the nodes of a graph, in which each row is an edge. The new keys are its connected components.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    own, other = (np.unique(labels, return_inverse=True)[1] for labels in (keys, groups))
    size = 2 * len(keys)
    links = coo_array((np.ones(len(keys), bool), (own, len(keys) + other)), (size, size))
    parts = connected_components(links, directed=False)[1][own]
    least = np.full(size, np.iinfo(np.int64).max)
    np.minimum.at(least, parts, keys)
    return least[parts]


# Which identical rows are duplicates


_MANY_REPEATS = 10  # from about this mean size, a new row is likelier to have a known pattern than not
_FEW_PATTERNS = 10  # with about so few, a pattern that is held out whole cannot be learned from the others
_MOST_CASES = 200_000  # a table of counts is expanded to about so many rows at most, each then carrying several cases
_DOMINANT_SHARE = 0.02  # a dominant pattern has more than this share of the rows
_VARIED_SHARE = 0.1  # targets that have this share of their variance within patterns are not mere copies
_STRAY_REPEATS = 0.02  # so many rows of counts may repeat a pattern and target, as when two spellings are read alike
_BLOCK_CELLS = 1 << 14  # cells examined between checks for an early answer
_SAMPLED_ROWS = 1000
_NEGLIGIBLE_CHANCE = 1e-9  # that two rows agree. Two columns without a tie come to this in 180 rows, and three in 32


class DuplicateKeys(NamedTuple):
    """Which rows record the same case."""

    keys: Array  # duplicates share one
    repeats: Array | None = None  # for a table of counts, how many rows each one becomes; `keys` is then for those


def find_duplicates(X: Matrix, y: Array, counts: Array | None = None, first: int = 0) -> DuplicateKeys:
    """Decide which identical rows are duplicates, and which are separate cases that happen to be alike.

    Duplicates, as after oversampling, must stay together. But in a table of a few coded columns every row repeats by
    nature, and holding out all the rows of a pattern would leave nothing to learn it from.

    The targets cannot tell the two apart, since labels get corrected and measurements repeated. The columns can. They
    give the chance p that a new row would have a pattern that the table has. That is about 0 for measurements, however
    often they were duplicated, and 1 for a full grid of codes. The commonest patterns, up to a share p² of the rows,
    are taken for separate cases, and so are dominant ones. It is squared because keeping a pattern whole costs little
    while others share its values, whereas separating true duplicates rewards memorising them.

    A table of counts states its cases, so it needs no guess: it is expanded to them, and each fold takes its share of
    every count. It is known by its form, in which a pattern comes once for each of its targets. On any other table,
    such as a survey or the means of groups, weights are only weights and each row is held out whole, since copies of
    one target would not show how a pattern's targets vary.

    `counts` comes from `weights_as_counts`. `first` numbers the first row, where X is one part of a table.
    """
    keys = row_hashes(X)
    if _all_differ(keys):
        return DuplicateKeys(keys)
    _, firsts, patterns, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    # Adding its row number to a hash gives a row a key of its own.
    if counts is not None and _is_table_of_counts(patterns, y, counts):
        repeats = (counts * min(1, _MOST_CASES / counts.sum())).round().clip(1).astype(np.intp)
        return DuplicateKeys(keys.repeat(repeats) + first + np.arange(repeats.sum()), repeats)
    chance = _chance_of_known_pattern(X[firsts], sizes, partial(_variance_within_patterns, patterns, y))
    separate = (_commonest_patterns(sizes, chance**2) | _dominant_patterns(sizes))[patterns]
    return DuplicateKeys(np.where(separate, keys + (first + np.arange(len(keys))), keys))


def weights_as_counts(weights: Array) -> Array | None:
    """How many cases each row would stand for in a table of counts or shares. None if all weights are equal.

    Shares do not say how much evidence there is, so the least of them is taken for one case.
    """
    if not np.ptp(weights):
        return None
    return weights / min(1, max(weights.min(), weights.max() * 1e-12))


def rows_never_tie(X: Matrix) -> bool:
    """Whether independent rows of such a table could not be identical, since its measurements never tie.

    If a column has no tie among n rows, two rows agree in it with a chance of about 1 / n² at most. With u such
    columns, the chance is n^(-2u).
    """
    if not _all_differ(row_hashes(X)):
        return False
    sample = X[:: 1 + X.shape[0] // _SAMPLED_ROWS]
    # Only the columns that the first row fills are made dense, since a sparse table may have millions.
    columns = np.sort(_dense(sample[:, np.unique(sample[:1].nonzero()[1])]), axis=0)
    untied = (np.diff(columns, axis=0) > 0).all(axis=0).sum()
    return bool(float(sample.shape[0]) ** (-2 * untied) < _NEGLIGIBLE_CHANCE)


def _all_differ(keys: Array) -> bool:
    return bool(np.diff(np.sort(keys)).all())


def _is_table_of_counts(patterns: Array, y: Array, counts: Array) -> bool:
    """Whether targets recur, but hardly ever within a pattern, and most rarer ones share a pattern with another."""
    _, targets, frequency = np.unique(y, return_inverse=True, return_counts=True, axis=0)
    shared = np.bincount(patterns)[patterns] > 1
    repeated = len(y) - len(np.unique(patterns * len(frequency) + targets))
    rarer = np.where(targets != np.bincount(targets, counts).argmax(), counts, 0)
    once_in_each_pattern = repeated <= _STRAY_REPEATS * shared.sum()
    targets_recur = 2 * len(frequency) <= len(y)
    return bool(once_in_each_pattern and targets_recur and 2 * rarer @ shared > rarer.sum())


def _commonest_patterns(sizes: Array, share: float) -> Array:
    """A mask of the largest repeated patterns that together have about this share of the rows."""
    order = np.argsort(-sizes, kind="stable")
    midpoints = sizes[order].cumsum() - sizes[order] / 2
    chosen = np.empty(len(sizes), bool)
    chosen[order] = (midpoints < share * sizes.sum()) & (sizes[order] > 1)
    return chosen


def _dominant_patterns(sizes: Array) -> Array:
    """A mask of up to two patterns that dwarf the rest, such as a row of zeros.

    New rows will have them too, and kept whole they would swamp a fold. Oversampling is not mistaken for this, since it
    makes several patterns of about one size.
    """
    third = np.partition(np.append(sizes, [0, 0]), -3)[-3]
    return sizes > max(3 * third, _DOMINANT_SHARE * sizes.sum(), 1)


def _chance_of_known_pattern(patterns: Matrix, sizes: Array, variance_within: Callable[[], float]) -> float:
    """The chance that a new row would equal one of `patterns`, the table's distinct rows.

    It is the greater of two estimates. Let r = 1 / (1 + (10 / mean size)²), which goes from 0 to 1 as patterns recur.
    The first estimate draws each of the new row's values independently from its column:

        by_columns = (sum over patterns of the product over columns of the share of rows with that value) / √(1 - r)

    Columns are far from independent in a table of shops and their attributes, where one code gives the whole row. So

        by_code = r × max(numbered, few)²

    where `numbered` is near 1 if a column numbers the patterns, and `few` if there are only a few patterns. A serial
    number in duplicated rows numbers the patterns too, but there the targets hardly vary within one, so `numbered` is
    scaled down by that variance.
    """
    shares = sizes / sizes.sum()
    too_little = np.sqrt(shares.max() / 2)  # a lower chance would not separate even the commonest pattern
    if shares[sizes > 1].sum() < too_little:  # by Good and Turing, the chance is at most the share that repeats
        return 0.0
    recurring = 1 / (1 + (_MANY_REPEATS / sizes.mean()) ** 2)
    numbered = _code_column_score(patterns) * min(1, variance_within() / _VARIED_SHARE)
    few = 1 / (1 + (len(sizes) / _FEW_PATTERNS) ** 2)
    by_code = recurring * max(numbered, few) ** 2
    # Dependent columns fill only part of their grid. The more its patterns recur, the likelier that none is unseen.
    dependence = 1 / np.sqrt(1 - recurring)

    stored = patterns.nnz if is_sparse(patterns) else patterns.size
    step = max(1, _BLOCK_CELLS * patterns.shape[1] // max(stored, 1))
    if is_sparse(patterns):
        patterns = patterns.tocsc()
    logs = np.zeros(len(sizes))
    for start in range(0, patterns.shape[1], step):
        logs += _log_shares(patterns[:, start : start + step], shares, recurring)
        by_columns = min(1.0, dependence * np.exp(logs).sum())
        if by_columns < max(by_code, too_little):
            break  # further columns can only lower it, and it already decides nothing
    return max(by_columns, by_code)


def _variance_within_patterns(patterns: Array, y: Array) -> float:
    """The share of the targets' variance that lies within patterns. Many labels are first summed into one number."""
    values = y @ np.arange(1.0, y.shape[1] + 1) if y.ndim == 2 else y.astype(np.float64)
    within = values - (np.bincount(patterns, values) / np.bincount(patterns))[patterns]
    return float(within.var() / (values.var() or 1))


def _code_column_score(patterns: Matrix) -> float:
    """1 if a column numbers the patterns, and less as its whole numbers repeat or skip."""
    n_patterns = patterns.shape[0]
    # Only one column is read in full: that of whole numbers whose span, in a sample, is nearest the count of patterns.
    sample = np.nan_to_num(_dense(patterns[: _SAMPLED_ROWS // 10])).clip(-1e15, 1e15)
    spans = np.where((sample % 1 == 0).all(axis=0), np.ptp(sample, axis=0) + 1, 0)
    values = np.unique(_dense(patterns[:, [np.abs(spans - n_patterns).argmin()]]))
    values = values[np.abs(values) < 1e15]
    if not len(values) or (values % 1).any():
        return 0.0
    return len(values) / max(np.ptp(values) + 1, n_patterns)


def _log_shares(block: Matrix, shares: Array, recurring: float) -> Array:
    """For each pattern, the sum over these columns of the log of the share of rows that have its value.

    Only nonzero cells are visited. Every pattern starts from the sum for a row of zeros, and each of its nonzero cells
    replaces one term.
    """
    rows, columns = block.nonzero()
    if not len(rows):
        return np.zeros(len(shares))
    values = np.asarray(block[rows, columns], np.float64).ravel()
    cells = np.unique(row_hashes(np.column_stack([columns, values])), return_inverse=True)[1]
    # A fraction is no code, so a pattern's own rows count towards its share only as far as patterns recur.
    own_share = np.where(values > np.floor(values), (1 - recurring) * shares[rows], 0.0)
    of_value = np.bincount(cells, shares[rows])[cells] - own_share
    of_zero = np.log(np.maximum(1 - np.bincount(columns, shares[rows]), shares.min()))
    return of_zero.sum() + np.bincount(rows, np.log(np.maximum(of_value, 1e-300)) - of_zero[columns], len(shares))


def _dense(X: Matrix) -> Array:
    return X.toarray() if is_sparse(X) else X


# Hashing rows


_MASK = (1 << 62) - 1  # leaves room in an int64 to add a row's number to its hash
_TILE = 256  # rows handled together, so that a row-major matrix is read from the cache


def row_hashes(X: Matrix) -> Array:
    """A number for each row that depends on its values alone: the sum of a hash of each (column, value)."""
    out = np.zeros(X.shape[0], np.int64)
    _hash_rows(raw_view(X), X.shape[1], out)
    return out


def uniform_from_keys(keys: Array, seed: int) -> Array:
    """A number in [0, 1) for each key, as if drawn at random. Equal keys get equal numbers."""
    out = np.empty(len(keys))
    _fill_from_keys(np.array(keys, np.int64), seed, out)
    return out


@inline
def _add_cell(total: int, raw: RawMatrix, at: int, column: int) -> int:
    """Add the hash of one cell. Zeros add nothing, so a row hashes alike in sparse and dense form; all NaNs agree."""
    value = np.float64(raw.singles[at]) if len(raw.singles) else raw.doubles[at]
    bits = np.float64(value).view(np.int64) if value == value else 1
    return (total + int(uniform(0, column, bits) * 2.0**53)) & _MASK if value != 0 else total


@kernel
def _hash_rows(raw: RawMatrix, n_columns: int, out: Array) -> None:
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
def _fill_from_keys(keys: Array, seed: int, out: Array) -> None:
    for row in range(len(out)):
        out[row] = uniform(seed, -1, keys[row])
