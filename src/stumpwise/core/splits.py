"""Choosing the rows to hold out. Rows that share a key stay together; `Problem.keyed` gives them their keys."""

from collections.abc import Sequence

import numpy as np

from stumpwise.core.dataset import Dataset
from stumpwise.core.hashing import scattered
from stumpwise.runtime.types import Array

Split = tuple[Array, Array]  # rows to train on, and rows to score


def _dealt(data: Dataset, seed: int) -> tuple[Array, Array]:
    """Each row's place, once the keys are shuffled within each class; and how many keys each class has."""
    assert data.keys is not None
    _, firsts, places = np.unique(scattered(data.keys, seed), return_index=True, return_inverse=True)
    strata = data.y[firsts] if data.y.dtype == np.uint16 else np.zeros(len(firsts), np.uint16)
    ranks = np.empty(len(firsts), np.intp)
    ranks[np.argsort(strata, kind="stable")] = np.arange(len(firsts))
    return ranks[places], np.bincount(strata)


def hold_out(data: Dataset, fraction: float, seed: int) -> Array:
    """A mask of about `fraction` of each class's rows, which leaves every class a key."""
    places, n_keys = _dealt(data, seed)
    sizes, ends = np.bincount(places), np.cumsum(n_keys)
    passed = np.append(0, np.cumsum(sizes))  # rows, before each key
    # Rounding the running total, not each class, keeps the whole close to the fraction.
    wanted = np.diff(np.rint(passed[ends] * fraction), prepend=0)
    taken = passed[:-1] + sizes / 2 <= np.repeat(passed[ends - n_keys] + wanted, n_keys)
    taken[ends - 1] = False
    return taken[places]


def stratified_folds(data: Dataset, count: int, seed: int) -> Array:
    """Each row's fold. With fewer keys than `count` there are fewer folds."""
    return _dealt(data, seed)[0] % count


def hashed_folds(data: Dataset, count: int, seed: int) -> Array:
    """Each row's fold, from its key alone, so that shards of a table agree without a word."""
    assert data.keys is not None
    return (scattered(data.keys, seed) * count).astype(np.intp)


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


def forward_splits(data: Dataset, times: Array, shares: Sequence[float]) -> list[Split]:
    """Each of the `periods` but the first, scored after training on all before it.

    A row whose key is among those earlier rows is not scored, and a period of only such rows has no split.
    """
    assert data.keys is not None
    period, splits = periods(times, shares), []
    for k in range(1, period.max() + 1):
        earlier, own = np.flatnonzero(period < k), np.flatnonzero(period == k)
        if len(new := own[~np.isin(data.keys[own], data.keys[earlier])]):
            splits.append((earlier, new))
    return splits
