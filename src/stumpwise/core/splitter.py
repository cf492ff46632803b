"""The one place where rows are held out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stumpwise.core.hashing import scattered
from stumpwise.runtime.types import Array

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
