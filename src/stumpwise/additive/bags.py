"""Boosting a model for each bag of folds, side by side, until the rows that they have not seen stop gaining."""

import math
from typing import NamedTuple

import numpy as np

from stumpwise.additive import kernels
from stumpwise.additive.design import Design
from stumpwise.core import splits
from stumpwise.core.dataset import Dataset
from stumpwise.core.tasks import Task
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array

FOLDS = 5
_AMPLE_ROWS = 200_000  # a bag needs no more than these, so a large table's bags take fewer folds
T = dict(
    greed=0.5,
    floor=1e-3,
    cat=1.0,
    catgreed=0.5,
    blank=0.3,
    pgreed=0.5,
    pair=1.0,
    plen=1.0,
    first=0.3,
    growth=1.4,
    tol=1e-4,
    patience=3,
    over=0,
    most=100,
)
LOG = []


class Folds(NamedTuple):
    order: Array  # the rows, fold after fold
    starts: Array  # of each fold in that order, then the number of rows
    taken: int  # bag k takes so many folds, from fold k on, going round

    @property
    def count(self) -> int:
        return len(self.starts) - 1

    def spans(self, first: int, length: int) -> Array:
        """The rows of `length` folds, as two ranges."""
        last = first + length
        wrapped = self.starts[max(0, last - self.count)]
        return np.array([[self.starts[first], self.starts[min(last, self.count)]], [0, wrapped]])

    def strangers(self, fold: int) -> list[int]:
        """The bags that have not seen a fold; or, if there is only one fold, the only bag."""
        return [bag for bag in range(self.count) if (fold - bag) % self.count >= self.taken] or [0]


def deal(data: Dataset, seed: int) -> Folds:
    n_rows = len(data.y)
    folds = (splits.hashed_folds if n_rows > _AMPLE_ROWS else splits.stratified_folds)(data, FOLDS, seed)
    sizes = np.bincount(folds)
    sizes = sizes[sizes > 0]
    taken = max(1, min(len(sizes) - 1, math.ceil(_AMPLE_ROWS * len(sizes) / n_rows)))
    return Folds(np.argsort(folds.astype(np.uint8), kind="stable"), np.append(0, sizes.cumsum()), taken)


class Bags:
    """The bags' scores, to which one design's terms after another are added. Rows are in the folds' order."""

    def __init__(self, task: Task, y: Array, weights: Array, base: Array, folds: Folds, threads: ThreadPool) -> None:
        self._task, self._y, self._folds, self._threads = task, y, folds, threads
        self._weights = weights / weights.sum()
        self._scores = np.empty((folds.count, len(base), len(y)))
        self._scores[:] = base[:, None]
        self._spans = [folds.spans(bag, folds.taken) for bag in range(folds.count)]
        self._n_classes = max(2, len(base))
        self.unseen = self._scores[0].copy()  # each row's scores from the bags that have not seen it

    def _space(self, design: Design) -> kernels.Space:
        size = int(design.slots["size"].max())
        if self._task.has_classes:
            targets, curvatures = np.empty((2, len(self._y)))
        else:
            targets, curvatures = self._weights * self._y, self._weights
        sums, copies = np.empty((size, 2)), np.empty((size * kernels.COPIES, 2))
        return kernels.Space(targets, curvatures, sums, copies, np.empty(size), np.empty((3, size)))

    def _sweep(self, design: Design, bag: int, rate: float, best: float, values: Array, space: kernels.Space) -> float:
        scores, spans, gains = self._scores[bag], self._spans[bag], []
        knobs = np.array(
            [T[k] for k in ["greed", "floor", "cat", "catgreed", "blank", "pgreed", "pair", "plen"]], float
        )
        if len(scores) > 1:
            top = scores.max(axis=0)
            odds = np.exp(scores - top)
            total = odds.sum(axis=0)
        for k, own in enumerate(scores):
            if len(scores) > 1:
                total = np.maximum(total - odds[k], 1e-16)
                kernels.linearise(own, np.log(total) + top, self._y == k, self._weights, spans, space)
            elif self._task.has_classes:
                kernels.linearise(own, np.zeros(len(own)), self._y == 1, self._weights, spans, space)
            gains.append(kernels.sweep(design, spans, rate, best, values[k], own, space, knobs))
            if len(scores) > 1:
                total += np.exp(own - top)
        return max(gains)

    def _unseen(self, design: Design, values: Array) -> Array:
        scores = self.unseen.copy()

        def add(worker: int) -> None:
            for fold in range(*self._threads.share(self._folds.count, worker)):
                mean, spans = values[self._folds.strangers(fold)].mean(axis=0), self._folds.spans(fold, 1)
                for own, out in zip(mean, scores, strict=True):
                    kernels.add_terms(design, own, spans, out)

        self._threads.run(add)
        return scores

    def _loss(self, scores: Array) -> float:
        if not self._task.has_classes:
            losses = np.square(scores[0] - self._y)
        elif len(scores) == 1:
            wrong = np.where(self._y, -scores[0], scores[0])
            losses = np.maximum(wrong, 0) + np.log1p(np.exp(-np.abs(wrong)))
        else:
            scores = scores - scores.max(axis=0)
            losses = np.log(np.exp(scores).sum(axis=0)) - scores[self._y, np.arange(len(self._y))]
        return float((losses * self._weights).sum())

    def residuals(self) -> tuple[Array, Array]:
        """The gradients and curvatures of the loss at `unseen`, for a weight of 1, with a row for each score."""
        if not self._task.has_classes:
            return self._y - self.unseen, np.ones_like(self.unseen)
        count = len(self.unseen)
        chances = self._task.probabilities(self.unseen.T.copy(), self._n_classes).T[-count:]
        return (self._y == np.arange(self._n_classes)[-count:, None]) - chances, chances * (1 - chances)

    def boost(self, design: Design) -> tuple[Array, list[float]]:
        """The cells' values, as (bags, scores, cells), and the held-out loss after each sweep."""
        count, threads = self._folds.count, self._threads
        values, gains = np.zeros((count, len(self.unseen), design.n_cells)), np.full(count, np.inf)
        spaces = [self._space(design) for _ in range(threads.size)]
        kept, unseen, lowest, losses, waited, rate = (
            values.copy(),
            self.unseen,
            self._loss(self.unseen),
            [],
            0,
            T["first"],
        )

        def sweep(worker: int) -> None:
            for bag in range(*threads.share(count, worker)):
                best = max(gains[bag], 1e-300)
                gains[bag] = self._sweep(design, bag, rate, best, values[bag], spaces[worker])

        threads.run(sweep)
        while waited < T["patience"] and len(losses) < T["most"]:
            threads.run(sweep)
            scores = self._unseen(design, values)
            losses.append(self._loss(scores))
            waited = 0 if losses[-1] < lowest * (1 - T["tol"]) else waited + 1
            if losses[-1] < lowest:
                kept, unseen, lowest = values.copy(), scores, losses[-1]
            elif waited <= T["over"]:
                kept, unseen = values.copy(), scores
            rate *= T["growth"]
        for bag, spans in enumerate(self._spans):
            for back, out in zip(kept[bag] - values[bag], self._scores[bag], strict=True):
                kernels.add_terms(design, back, spans, out)
        self.unseen = unseen
        LOG.append((len(losses), lowest))
        return kept, losses
