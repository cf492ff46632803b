"""Boosting a model for each bag of folds, side by side, until the rows that they have not seen stop gaining."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from stumpwise.additive import solver
from stumpwise.additive.design import Design, Folds
from stumpwise.additive.losses import Loss
from stumpwise.additive.solver import TINY, Pace
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array

_SETTLED = 0.1  # earlier terms go on, to make room for later ones, at so much of the rate that they ended with
_MANY_TERMS = 1000  # among so many, the noise in the weak ones would add up and drown the strong
_FLOOR, _FLOOR_ROWS = 0.015, 200  # `Pace.floor` is this share and so many rows
_TOLERANCE = 1e-4  # a smaller fall in the loss is no gain
_LEAST_LAST_RATE = 0.5  # at a lower rate, a sweep may gain nothing only because its steps are so short
_MOST_SWEEPS = 100

Watch = Callable[[], None]  # is called after each sweep


class Schedule(NamedTuple):
    """The rate grows from sweep to sweep, so the terms go from smooth to rough."""

    first_rate: float
    growth: float
    patience: int  # sweeps without a gain


_CAREFUL = Schedule(0.1, 1.3, 3)
_HASTY = Schedule(0.5, 2.5, 2)  # where rows are so many that the way there matters little


@dataclass(frozen=True)
class TermGroup:
    """Terms that joined the model together."""

    design: Design
    parts: Sequence[Design]  # the terms that each bag has
    values: Array  # (bags, scores, cells)
    gains: Array  # the greatest that each bag's last sweep met
    most_rate: float = np.inf

    def copy(self, most_rate: float) -> "TermGroup":
        return replace(self, values=self.values.copy(), gains=self.gains.copy(), most_rate=most_rate)


class BagRun(NamedTuple):
    stages: list[TermGroup]
    sweeps: int  # that led to them
    losses: list[float]  # on held-out rows, after every sweep that was tried


class Bags:
    """Rows are in the folds' order."""

    def __init__(self, loss: Loss, folds: Folds, threads: ThreadPool, watch: Watch | None = None) -> None:
        self.loss, self.folds, self._threads, self._watch = loss, folds, threads, watch
        self._schedule = _HASTY if folds.ample else _CAREFUL
        self._spans = [folds.spans(bag, folds.taken) for bag in range(folds.count)]
        self._unseen = [(folds.strangers(fold), folds.spans(fold, 1)) for fold in range(folds.count)]
        self._scores = np.empty((folds.count, len(loss.start), len(folds.order)))  # only a bag's own rows are set
        self._quadratics = [loss.quadratic() for _ in range(threads.size)]
        self._held_out = np.empty(self._scores.shape[1:])

    def boost(self, earlier: Sequence[TermGroup], design: Design, parts: Sequence[Design] = ()) -> BagRun:
        """Add a stage, and sweep over all stages for as long as that helps. By default every bag has every term."""
        lowest, waited, losses, kept = np.inf, 0, [], BagRun([], 0, [])
        for sweeps, (stages, rate) in enumerate(islice(self._sweeps(earlier, design, parts), _MOST_SWEEPS)):
            losses.append(loss := self._measure(stages))
            waited = 0 if loss < lowest * (1 - _TOLERANCE) else waited + 1
            if loss < lowest or waited <= 1:  # the mean of the bags can bear one more sweep than each of them
                lowest, kept = (
                    min(lowest, loss),
                    BagRun([stage.copy(_SETTLED * rate) for stage in stages], sweeps, losses),
                )
            if waited >= self._schedule.patience and rate >= _LEAST_LAST_RATE:
                break
        return kept

    def repeat(self, earlier: Sequence[TermGroup], design: Design, sweeps: int) -> list[TermGroup]:
        """The same, for a known number of sweeps."""
        return next(islice(self._sweeps(earlier, design, ()), sweeps, None))[0]

    def _sweeps(
        self, earlier: Sequence[TermGroup], design: Design, parts: Sequence[Design]
    ) -> Iterator[tuple[list[TermGroup], float]]:
        """The stages and the rate, after each sweep. The first moves next to nothing: it measures the gains."""
        count = self.folds.count
        values, gains = np.zeros((count, len(self.loss.start), design.n_cells)), np.full(count, np.inf)
        stages = [stage.copy(stage.most_rate) for stage in earlier]
        for bag in range(count):
            self._score(stages, [bag], self._spans[bag], self._scores[bag])
        stages.append(TermGroup(design, parts or [design] * count, values, gains))
        size = max(int(stage.design.slots["size"].max()) for stage in stages)
        spaces = [solver.new_space(*quadratic, size) for quadratic in self._quadratics]
        rate = self._schedule.first_rate / (1 + 10 * len(stages[0].design.slots) / _MANY_TERMS)

        def task(worker: int) -> None:
            for bag in range(worker, count, self._threads.size):
                for stage in stages:
                    self._sweep(stage, bag, min(rate, stage.most_rate), spaces[worker])

        while True:
            self._threads.run(task)
            if self._watch:
                self._watch()
            yield stages, rate
            rate *= self._schedule.growth

    def _sweep(self, stage: TermGroup, bag: int, rate: float, space: solver.Space) -> None:
        design, scores, spans, values = stage.parts[bag], self._scores[bag], self._spans[bag], stage.values[bag]
        least = 0.5 * len(design.slots) / (len(design.slots) + _MANY_TERMS)
        pace = Pace(rate, float(stage.gains[bag]), least, _FLOOR + _FLOOR_ROWS / (self.folds.n_units + _FLOOR_ROWS))
        gains = [
            solver.sweep(design, spans, pace, values[k], scores[k], space)
            for k in self.loss.linearised(scores, spans, space)
        ]
        stage.gains[bag] = max(TINY, *gains)

    def _score(self, stages: Sequence[TermGroup], bags: list[int], spans: Array, scores: Array) -> None:
        """Set the scores of the rows in `spans` to the mean of these bags'."""
        for start, stop in spans.tolist():
            scores[:, start:stop] = self.loss.start[:, None]
        for stage in stages:
            design, values = stage.parts[bags[0]], stage.values[bags[0]]
            if len(bags) > 1:
                design, values = stage.design, stage.values[bags].mean(axis=0)
            for own, out in zip(values, scores, strict=True):
                solver.add_terms(design, own, spans, out)

    def _measure(self, stages: Sequence[TermGroup]) -> float:
        """The mean loss of the rows under the bags that have not seen them."""
        folds, losses = self.folds, np.zeros(self.folds.count)
        doubt = 0.5 / (folds.n_units + 1)  # or a few rows that can be told apart would lead on to certainty

        def task(worker: int) -> None:
            for fold in range(worker, folds.count, self._threads.size):
                rows = slice(*folds.starts[fold : fold + 2])
                scores = self.fold_scores(stages, fold)
                losses[fold] = (self.loss.of_rows(scores, rows, doubt) * self.loss.shares[rows]).sum()

        self._threads.run(task)
        return float(losses.sum())

    def fold_scores(self, stages: Sequence[TermGroup], fold: int) -> Array:
        """Of a fold's rows, from the bags that have not seen them."""
        self._score(stages, *self._unseen[fold], self._held_out)
        return self._held_out[:, slice(*self.folds.starts[fold : fold + 2])]

    def derivatives(self, stages: Sequence[TermGroup]) -> Array:
        """Each row's weighted negative gradient and curvature under the mean of all the bags: (scores, 2, rows)."""
        scores, found = self._held_out, np.empty((len(self.loss.start), 2, len(self.folds.order)))

        def task(worker: int) -> None:
            start, stop = self._threads.share(len(self.folds.order), worker)
            rows, spans = slice(start, stop), np.array([[start, stop], [0, 0]])
            space = solver.new_space(*self._quadratics[worker], 0)
            self._score(stages, list(range(self.folds.count)), spans, scores)
            for k in self.loss.linearised(scores, spans, space):
                found[k, 1, rows] = space.curvatures[rows]
                np.subtract(space.targets[rows], found[k, 1, rows] * scores[k, rows], out=found[k, 0, rows])

        self._threads.run(task)
        return found

    def held_out_scores(self, stages: Sequence[TermGroup]) -> Array:
        def task(worker: int) -> None:
            for fold in range(worker, self.folds.count, self._threads.size):
                self.fold_scores(stages, fold)

        self._threads.run(task)
        return self._held_out
