"""Boosting a model for each bag of folds, side by side, until the rows that they have not seen stop gaining."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stumpwise.additive import kernels
from stumpwise.additive.design import Design
from stumpwise.additive.folds import Folds
from stumpwise.additive.losses import Loss
from stumpwise.additive.steps import TINY, Pace
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array

_SETTLED = 0.1  # earlier terms go on, to make room for later ones, at so much of the rate that they ended with
_MANY_TERMS = 1000  # among so many, the noise in the weak ones would add up and drown the strong
_TOLERANCE = 1e-4  # a smaller fall in the loss is no gain
_MOST_SWEEPS = 100


class Schedule(NamedTuple):
    """The rate grows from sweep to sweep, so the terms go from smooth to rough."""

    first_rate: float
    growth: float
    patience: int  # sweeps without a gain


_CAREFUL = Schedule(0.1, 1.3, 3)
_HASTY = Schedule(1.0, 2.5, 2)  # where rows are so many that the way there matters little


@dataclass
class Stage:
    """Terms that joined the model together."""

    design: Design
    values: Array  # (bags, scores, cells)
    gains: Array  # the greatest that each bag's last sweep met; the first only measures them
    rate: float
    most_rate: float = np.inf


class Bags:
    """Rows are in the folds' order."""

    def __init__(self, loss: Loss, folds: Folds, threads: ThreadPool) -> None:
        self.loss, self.folds, self._threads = loss, folds, threads
        self.stages: list[Stage] = []
        self.history: list[float] = []  # the held-out loss after each sweep
        self._spans = [folds.spans(bag, folds.taken) for bag in range(folds.count)]
        self._scores = np.empty((folds.count, len(loss.start), len(folds.order)))  # only a bag's own rows are set
        self._quadratics = [loss.quadratic() for _ in range(threads.size)]
        self._held_out = np.empty(self._scores.shape[1:])

    def boost(self, design: Design) -> None:
        """Add a stage, and sweep over all stages for as long as that helps."""
        count, schedule = self.folds.count, _HASTY if self.folds.ample else _CAREFUL
        rate = schedule.first_rate / (1 + 10 * len(design.slots) / _MANY_TERMS)
        for stage in self.stages:
            stage.most_rate = _SETTLED * stage.rate
        values = np.zeros((count, len(self.loss.start), design.n_cells))
        self.stages.append(Stage(design, values, np.full(count, np.inf), rate))
        for bag in range(count):
            self._score([bag], self._spans[bag], self._scores[bag])
        size = max(int(stage.design.slots["size"].max()) for stage in self.stages)
        spaces = [kernels.new_space(*quadratic, size) for quadratic in self._quadratics]
        lowest, waited, kept = self._measure(), 0, self._snapshot(rate)
        self._sweep(rate, spaces)
        for _ in range(_MOST_SWEEPS):
            self._sweep(rate, spaces)
            self.history.append(loss := self._measure())
            waited = 0 if loss < lowest * (1 - _TOLERANCE) else waited + 1
            if loss < lowest or waited <= 1:  # the mean of the bags can bear one more sweep than each of them
                lowest, kept = min(lowest, loss), self._snapshot(rate)
            if waited == schedule.patience:
                break
            rate *= schedule.growth
        self.stages = kept

    def _snapshot(self, rate: float) -> list[Stage]:
        return [Stage(stage.design, stage.values.copy(), stage.gains.copy(), rate) for stage in self.stages]

    def _sweep(self, rate: float, spaces: list[kernels.Space]) -> None:
        def task(worker: int) -> None:
            for bag in range(worker, self.folds.count, self._threads.size):
                for stage in self.stages:
                    self._sweep_bag(stage, bag, min(rate, stage.most_rate), spaces[worker])

        self._threads.run(task)

    def _sweep_bag(self, stage: Stage, bag: int, rate: float, space: kernels.Space) -> None:
        scores, spans, values = self._scores[bag], self._spans[bag], stage.values[bag]
        pace = Pace(rate, float(stage.gains[bag]), 0.5 / (1 + _MANY_TERMS / len(stage.design.slots)))
        gains = [
            kernels.sweep(stage.design, spans, pace, values[k], scores[k], space)
            for k in self.loss.linearised(scores, spans, space)
        ]
        stage.gains[bag] = max(TINY, *gains)

    def _score(self, bags: list[int], spans: Array, scores: Array) -> None:
        """Set the scores of the rows in `spans` to the mean of these bags'."""
        for start, stop in spans.tolist():
            scores[:, start:stop] = self.loss.start[:, None]
        for stage in self.stages:
            values = stage.values[bags[0]] if len(bags) == 1 else stage.values[bags].mean(axis=0)
            for own, out in zip(values, scores, strict=True):
                if own.any():
                    kernels.add_terms(stage.design, own, spans, out)

    def _measure(self) -> float:
        """The mean loss of the rows under the bags that have not seen them."""
        folds, losses = self.folds, np.zeros(self.folds.count)
        doubt = 0.5 / (folds.n_units + 1)  # or a few rows that can be told apart would lead on to certainty

        def task(worker: int) -> None:
            for fold in reversed(range(folds.count)[self._threads.size - 1 - worker :: self._threads.size]):
                rows = slice(*folds.starts[fold : fold + 2])
                self._score(folds.strangers(fold), folds.spans(fold, 1), self._held_out)
                losses[fold] = (self.loss.of_rows(self._held_out[:, rows], rows, doubt) * self.loss.shares[rows]).sum()

        self._threads.run(task)
        return float(losses.sum())

    def held_out_scores(self) -> Array:
        self._measure()
        return self._held_out
