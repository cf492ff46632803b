"""A model's rounds run again on some rows, through the weights and rules that trained it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from stumpwise.algorithms.base import Round
from stumpwise.algorithms.exponential import RowWeights
from stumpwise.algorithms.r2 import R2Weights
from stumpwise.algorithms.residual import Logit, Squared
from stumpwise.boosting.callbacks import Evaluator
from stumpwise.boosting.runs import make_rule, signed_targets, starting_weights
from stumpwise.boosting.settings import RESIDUAL, Settings
from stumpwise.boosting.training import rounds_of
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Link, Model
from stumpwise.core.parameters import restored_parameters
from stumpwise.core.sampling import Sampler
from stumpwise.inspection.structure import as_scores
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Tree

_MEDIAN_CELLS = 1 << 22  # of rounds times rows, held at once for AdaBoost.R2's median


def settings_of(model: Model) -> Settings:
    """The settings that decide a model's row weights."""
    given = restored_parameters(model.parameters)
    given["class_weight"] = given.get("class_weight") or (given.get("estimator") or {}).get("class_weight")
    given |= {"task": "regression" if model.link.task == "regression" else "classification"}
    given.setdefault("algorithm", model.link.algorithm)
    return Settings(**{field.name: given[field.name] for field in fields(Settings) if field.name in given})


@dataclass(frozen=True)
class Rounds:
    """One run of the boosting loop: a whole model, or one of the two-class problems that it was reduced to."""

    link: Link
    rounds: Sequence[Round]
    numbers: Sequence[int]  # each round's first learner in the model


def runs_of(model: Model) -> list[Rounds]:
    link = model.link
    if link.multi_class == "native":
        return [Rounds(link, rounds_of(model), [learners[0] for learners in model.by_round()])]
    rounds, numbers = [list[Round]() for _ in link.base], [list[int]() for _ in link.base]
    for number, learner in enumerate(model.learners):
        k = learner.first_output
        rounds[k].append(Round([learner.shifted(-k)], model.weights[number], model.errors[number]))
        numbers[k].append(number)
    two = replace(link, task="classification", multi_class="native", classes=np.arange(2))
    return [Rounds(replace(two, base=link.base[k : k + 1]), rounds[k], numbers[k]) for k in range(len(rounds))]


class Measured(NamedTuple):
    error: float
    z: float


class _Exponential:
    def __init__(self, settings: Settings, link: Link, data: Dataset) -> None:
        self._rule, labels = make_rule(link, settings.learning_rate, data.weights, data.y)
        self._weights = RowWeights(self._rule, labels, starting_weights(settings, data), settings.max_weight)
        self._X, self._n_scores = data.X, len(link.base)
        self._refresh()

    def _refresh(self) -> None:
        self._current = self._weights.current()
        self._log_total = math.log(self._current.sum()) + self._weights.log_unit()

    def weights(self) -> Array:
        return self._current / self._current.sum()

    def step(self, step: Round) -> Measured:
        [learner], before = step.learners, self._log_total
        if isinstance(learner, Tree):
            votes, leaves = learner.leaf_votes, learner.find_leaves(self._X)
        else:
            votes, leaves = learner.votes(self._X), np.arange(len(self._current))
        scores = as_scores(votes, self._n_scores)
        exponents = self._rule.exponents(scores)
        sums = self._weights.sums(leaves, self._current, exponents.shape)
        if sums.shape == scores.shape:  # a channel for each class
            wrong = scores.argmax(axis=1)[:, None] != np.arange(self._n_scores)
        else:  # two for each label: absent, present
            wrong = np.stack([scores > 0, scores <= 0], axis=2).reshape(sums.shape)
        self._weights.add(exponents, leaves)
        self._refresh()
        return Measured(sums[wrong].sum() / sums.sum(), math.exp(min(self._log_total - before, 700)))


class _R2:
    def __init__(self, settings: Settings, link: Link, data: Dataset) -> None:
        self._weights, self._X = R2Weights(data.y, starting_weights(settings, data), settings.loss), data.X

    def weights(self) -> Array:
        return self._weights.shares.copy()

    def step(self, step: Round) -> Measured:
        error = self._weights.judge(step.learners[0].votes(self._X).values[:, 0])
        return Measured(error, self._weights.shift(step.weight))


class _Residual:
    """Its error is the share of the targets' variance that the round's leaves do not account for."""

    def __init__(self, settings: Settings, link: Link, data: Dataset) -> None:
        kind = Logit if link.algorithm == "logit" else Squared
        targets = signed_targets(data.y, link.task, len(link.base))
        no_learner: Any = None
        idle, start = Sampler(np.random.RandomState(0), 0), starting_weights(settings, data)
        self._algorithm, self._X = kind(link, no_learner, targets, start, idle, settings.learning_rate), data.X

    def weights(self) -> Array:
        weights = np.stack([weights.copy() for weights, _ in self._algorithm.problems()], axis=1)
        return (weights[:, 0] if weights.shape[1] == 1 else weights) / weights.sum()

    def _unexplained(self, tree: Any, weights: Array, targets: Array) -> float:
        leaves, centred = tree.find_leaves(self._X), targets - np.average(targets, weights=weights)
        sums, totals = np.bincount(leaves, weights * centred), np.bincount(leaves, weights)
        whole = (weights * centred * centred).sum()
        return max(0.0, 1 - (sums[totals > 0] ** 2 / totals[totals > 0]).sum() / whole) if whole else 0.0

    def step(self, step: Round) -> Measured:
        problems = zip(step.learners, self._algorithm.problems(), strict=True)
        error = np.mean([self._unexplained(tree, *problem) for tree, problem in problems])
        self._algorithm.resume([step], self._X)
        return Measured(float(error), math.nan)


def replayer(settings: Settings, link: Link, data: Dataset) -> _Exponential | _R2 | _Residual:
    """Holds the rows' starting weights, and moves them a round at a time."""
    kind = _R2 if link.algorithm == "R2" else _Residual if link.algorithm in RESIDUAL else _Exponential
    return kind(settings, link, data)


def _parts(link: Link, n_rounds: int, data: Dataset) -> Iterator[Dataset]:
    size = max(1, _MEDIAN_CELLS // n_rounds)
    if link.combine != "median" or len(data.y) <= size:
        yield data
        return
    for start in range(0, len(data.y), size):
        yield data.take(np.arange(start, min(start + size, len(data.y))))


def staged_errors(link: Link, rounds: Sequence[Round], data: Dataset) -> tuple[Array, Array]:
    """After each round, the weighted error (for regression, the mean squared error) and the count of rows wrong."""
    errors, wrong = np.zeros(len(rounds)), np.zeros(len(rounds), np.int64)
    for part in _parts(link, len(rounds), data):
        judge, share = Evaluator(link, part), part.weights.sum() / data.weights.sum()
        for number, step in enumerate(rounds):
            judge.add(step)
            errors[number] += share * judge.error()
            if link.task != "regression":
                misses = link.choices(judge.running.current()) != part.y
                wrong[number] += np.count_nonzero(misses.any(axis=1) if misses.ndim == 2 else misses)
    return errors, wrong
