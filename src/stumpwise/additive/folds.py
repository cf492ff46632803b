"""The folds of the rows, and the bags that are made of them."""

from dataclasses import dataclass

import numpy as np

from stumpwise.core.splitter import Splitter
from stumpwise.runtime.types import Array

FOLDS = 5
_FOLDS_OF_MANY = 4  # which share out evenly among threads
_AMPLE_ROWS = 200_000  # a bag needs no more than these, so a large table's bags take fewer folds
_COUNTED_ROWS = 10_000  # beyond so many, the number of units hardly matters


@dataclass(frozen=True, eq=False)
class Folds:
    """There are as many bags as folds."""

    order: Array  # the rows, fold after fold
    starts: Array  # of each fold in that order, then the number of rows
    taken: int  # bag k takes so many folds, from fold k on, going round
    n_units: int  # rows, where duplicates and the rows of a group count once

    @property
    def count(self) -> int:
        return len(self.starts) - 1

    @property
    def ample(self) -> bool:
        """Whether the rows are so many that a bag leaves out several folds."""
        return self.taken < self.count - 1

    def rows(self, fold: int) -> Array:
        return self.order[self.starts[fold] : self.starts[fold + 1]]

    def spans(self, first: int, length: int) -> Array:
        """The rows of `length` folds, as two ranges. The second is empty unless they go round."""
        last = first + length
        wrapped = self.starts[max(0, last - self.count)]
        return np.array([[self.starts[first], self.starts[min(last, self.count)]], [0, wrapped]])

    def strangers(self, fold: int) -> list[int]:
        """The bags that have not seen a fold; or, if there is only one fold, the only bag."""
        return [bag for bag in range(self.count) if (fold - bag) % self.count >= self.taken] or [0]

    def variance(self, values: Array) -> Array:
        """Of the mean of the bags' values: the delete-d jackknife, since bags that share rows differ too little."""
        return values.var(axis=0) * (self.taken / max(1, self.count - self.taken))


def deal(splitter: Splitter, seed: int) -> Folds:
    ample = len(splitter.keys) > _AMPLE_ROWS
    return arranged(splitter, splitter.folds(_FOLDS_OF_MANY if ample else FOLDS, seed, stratified=not ample))


def arranged(splitter: Splitter, folds: Array) -> Folds:
    """From each row's fold, which is below 256."""
    n_rows = len(folds)
    sizes = np.bincount(folds)
    sizes = sizes[sizes > 0]
    taken = max(1, min(len(sizes) - 1, round(_AMPLE_ROWS * len(sizes) / n_rows)))
    n_units = n_rows if n_rows > _COUNTED_ROWS else len(np.unique(splitter.keys))
    return Folds(np.argsort(folds.astype(np.uint8), kind="stable"), np.append(0, sizes.cumsum()), taken, n_units)
