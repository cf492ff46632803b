"""Bagged boosting of an additive model, with early stopping on out-of-fold rows.

Each bag boosts its own model on most of the folds, and all the bags sweep in step. After each sweep, every row is
scored by the bags that have not seen it. That one loss stops them all, so no row is lost to validation, and the final
model is the mean of the bags.

Terms join in stages: first the columns, and then any pairs.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from stumpwise.additive import solver
from stumpwise.additive.design import Design, Folds
from stumpwise.additive.losses import Loss
from stumpwise.additive.solver import TINY, Shrinkage
from stumpwise.runtime.jit import stop_if_cancelled
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array

# Towards so many terms, the rate starts lower and weak ones are cut off, or their noise would add up. Without that, the
# test log loss is twice as high on golub_leukemia and five times on srbct.
_MANY_TERMS = 1000
# `Shrinkage.floor` is this share of the rows, plus about so many rows. Those gain 0.2% over 25 real tables.
_FLOOR, _FLOOR_ROWS = 0.015, 200
_TOLERANCE = 1e-4  # a smaller relative fall in the loss does not count as a gain
_LEAST_LAST_RATE = 0.5  # at a lower rate, a sweep may gain nothing only because its steps are so short
_MOST_SWEEPS = 100
# A sweep that takes less than the first share off the loss is slow. If later ones still take off the second, the terms
# have gone on to fine detail. Of 18 real tables that is so of doctor_contacts, where a column's values tell families
# apart: pairs that start from its smooth curves take 4% more off the deviance.
_SLOW_GAIN, _DETAIL_GAIN = 0.005, 0.05

SweepCallback = Callable[[], None]  # called after each sweep


class Schedule(NamedTuple):
    """The rate grows from sweep to sweep, so the terms go from smooth to rough."""

    first_rate: float
    growth: float
    patience: int  # sweeps without a gain


_SLOW = Schedule(0.1, 1.3, 3)
_FAST = Schedule(0.5, 2.5, 2)  # for large tables, where short steps make little difference to the result


@dataclass(frozen=True)
class TermGroup:
    """One stage: the terms that joined the model together, with their values in every bag."""

    design: Design
    parts: Sequence[Design]  # the terms that each bag has
    values: Array  # (bags, scores, cells)
    gains: Array  # the greatest that each bag's last sweep met

    def copy(self) -> "TermGroup":
        return replace(self, values=self.values.copy(), gains=self.gains.copy())


class BagRun(NamedTuple):
    """The stages at their best sweep."""

    stages: list[TermGroup]
    sweeps: int  # that led to them
    losses: list[float]  # on held-out rows, after every sweep that was tried
    smooth: list[TermGroup]  # the stages when the loss first fell slowly; none unless more sweeps then gained clearly


class Bags:
    """The bags' scores and the sweeps over them. All rows are in the folds' order, and threads divide the bags."""

    def __init__(self, loss: Loss, folds: Folds, threads: ThreadPool, on_sweep: SweepCallback | None = None) -> None:
        self.loss, self.folds, self._threads, self._on_sweep = loss, folds, threads, on_sweep
        self._schedule = _FAST if folds.is_large else _SLOW
        self._spans = [folds.spans(bag, folds.taken) for bag in range(folds.count)]
        self._unseen = [(folds.bags_without(fold), folds.spans(fold, 1)) for fold in range(folds.count)]
        self._scores = np.empty((folds.count, len(loss.start), len(folds.order)))  # only a bag's own rows are set
        self._quadratics = [loss.quadratic() for _ in range(threads.size)]
        self._held_out = np.empty(self._scores.shape[1:])

    def boost(self, earlier: Sequence[TermGroup], design: Design, parts: Sequence[Design] = ()) -> BagRun:
        """Add the stage `design`, and sweep over all stages until the out-of-fold loss stops falling.

        `parts` gives each bag its own choice of the new terms. By default every bag has them all.
        """
        lowest, waited, losses, kept = np.inf, 0, [], BagRun([], 0, [], [])
        smooth = None
        for sweeps, (stages, rate) in enumerate(islice(self._sweeps(earlier, design, parts), _MOST_SWEEPS)):
            loss = self._out_of_fold_loss(stages)
            losses.append(loss)
            waited = 0 if loss < lowest * (1 - _TOLERANCE) else waited + 1
            slowed = rate >= _LEAST_LAST_RATE and loss > lowest * (1 - _SLOW_GAIN)
            if loss < lowest or waited <= 1:  # the mean of the bags can bear one more sweep than each of them
                lowest = min(lowest, loss)
                kept = BagRun([stage.copy() for stage in stages], sweeps, losses, [])
                smooth = smooth or (kept if slowed else None)
            if waited >= self._schedule.patience and rate >= _LEAST_LAST_RATE:
                break
        if smooth and lowest < losses[smooth.sweeps] * (1 - _DETAIL_GAIN):
            return kept._replace(smooth=smooth.stages)
        return kept

    def repeat(self, earlier: Sequence[TermGroup], design: Design, sweeps: int) -> list[TermGroup]:
        """Add a stage as `boost` does, but for a known number of sweeps."""
        return next(islice(self._sweeps(earlier, design, ()), sweeps, None))[0]

    def _sweeps(
        self, earlier: Sequence[TermGroup], design: Design, parts: Sequence[Design]
    ) -> Iterator[tuple[list[TermGroup], float]]:
        """Yield the stages and the rate after each sweep, without end.

        The new stage starts with an infinite best gain. So its first sweep only measures the gains, and moves nothing
        but the level.
        """
        count = self.folds.count
        values, gains = np.zeros((count, len(self.loss.start), design.n_cells)), np.full(count, np.inf)
        stages = [stage.copy() for stage in earlier]
        for bag in range(count):
            self._set_scores(stages, [bag], self._spans[bag], self._scores[bag])
        stages.append(TermGroup(design, parts or [design] * count, values, gains))
        size = max(int(stage.design.slots["size"].max()) for stage in stages)
        thread_buffers = [solver.new_buffers(*quadratic, size) for quadratic in self._quadratics]
        rate = self._schedule.first_rate / (1 + 10 * len(stages[0].design.slots) / _MANY_TERMS)

        def task(worker: int) -> None:
            for bag in range(worker, count, self._threads.size):
                for stage in stages:
                    self._sweep(stage, bag, rate, thread_buffers[worker])

        while True:
            stop_if_cancelled()
            self._threads.run(task)
            if self._on_sweep:
                self._on_sweep()
            yield stages, rate
            rate *= self._schedule.growth

    def _sweep(self, stage: TermGroup, bag: int, rate: float, buffers: solver.SweepBuffers) -> None:
        design, scores, spans, values = stage.parts[bag], self._scores[bag], self._spans[bag], stage.values[bag]
        cutoff = 0.5 * len(design.slots) / (len(design.slots) + _MANY_TERMS)
        floor = _FLOOR + _FLOOR_ROWS / (self.folds.n_units + _FLOOR_ROWS)
        shrinkage = Shrinkage(rate, float(stage.gains[bag]), cutoff, floor)
        gains = [
            solver.sweep(design, spans, shrinkage, values[k], scores[k], buffers)
            for k in self.loss.linearised(scores, spans, buffers)
        ]
        stage.gains[bag] = max(TINY, *gains)

    def _set_scores(self, stages: Sequence[TermGroup], bags: list[int], spans: Array, scores: Array) -> None:
        """Set the scores of the rows in `spans` to the mean of these bags'."""
        for start, stop in spans.tolist():
            scores[:, start:stop] = self.loss.start[:, None]
        for stage in stages:
            design, values = stage.parts[bags[0]], stage.values[bags[0]]
            if len(bags) > 1:
                design, values = stage.design, stage.values[bags].mean(axis=0)
            for own, out in zip(values, scores, strict=True):
                solver.add_terms(design, own, spans, out)

    def _out_of_fold_loss(self, stages: Sequence[TermGroup]) -> float:
        """The mean loss of the rows under the bags that have not seen them."""
        folds, losses = self.folds, np.zeros(self.folds.count)
        smoothing = 0.5 / (folds.n_units + 1)  # without it, a few separable rows would be boosted to certainty

        def task(worker: int) -> None:
            for fold in range(worker, folds.count, self._threads.size):
                rows = slice(*folds.starts[fold : fold + 2])
                scores = self.fold_scores(stages, fold)
                losses[fold] = (self.loss.of_rows(scores, rows, smoothing) * self.loss.shares[rows]).sum()

        self._threads.run(task)
        return float(losses.sum())

    def fold_scores(self, stages: Sequence[TermGroup], fold: int) -> Array:
        """The scores of a fold's rows, from the bags that have not seen them. The next call may overwrite them."""
        self._set_scores(stages, *self._unseen[fold], self._held_out)
        return self._held_out[:, slice(*self.folds.starts[fold : fold + 2])]

    def derivatives(self, stages: Sequence[TermGroup]) -> Array:
        """Each row's weighted negative gradient and curvature under the mean of all the bags: (scores, 2, rows)."""
        scores, found = self._held_out, np.empty((len(self.loss.start), 2, len(self.folds.order)))

        def task(worker: int) -> None:
            start, stop = self._threads.share(len(self.folds.order), worker)
            rows, spans = slice(start, stop), np.array([[start, stop], [0, 0]])
            buffers = solver.new_buffers(*self._quadratics[worker], 0)
            self._set_scores(stages, list(range(self.folds.count)), spans, scores)
            for k in self.loss.linearised(scores, spans, buffers):
                found[k, 1, rows] = buffers.curvatures[rows]
                np.subtract(buffers.targets[rows], found[k, 1, rows] * scores[k, rows], out=found[k, 0, rows])

        self._threads.run(task)
        return found

    def held_out_scores(self, stages: Sequence[TermGroup]) -> Array:
        """Every row's out-of-fold scores."""

        def task(worker: int) -> None:
            for fold in range(worker, self.folds.count, self._threads.size):
                self.fold_scores(stages, fold)

        self._threads.run(task)
        return self._held_out
