"""A finished model: its weak learners, and the link that turns their sums into answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from stumpwise.core.schema import Schema
from stumpwise.runtime.types import Array

ALGORITHMS = {
    "classification": ("SAMME", "SAMME.R", "real", "gentle", "logit", "squared"),
    "regression": ("R2", "squared"),
}
STOP_REASONS = {
    "n_estimators": "all rounds were run",
    "perfect_fit": "a learner made no mistakes",
    "no_better_than_chance": "no learner did better than chance",
    "target_error": "the training error reached its target",
    "early_stopping": "the validation loss stopped falling",
    "diverged": "the weights diverged",
}


class Votes(NamedTuple):
    """What each row or leaf adds to the scores: `values`, starting at score number `outputs`."""

    values: Array
    outputs: Array

    def take(self, index: Array) -> "Votes":
        return Votes(self.values.take(index, axis=0), self.outputs.take(index))

    def add_to(self, scores: Array) -> None:
        if self.values.shape[1] == scores.shape[1]:
            scores += self.values
        else:
            scores[np.arange(len(scores)), self.outputs] += self.values[:, 0]


class WeakLearner(Protocol):
    """One learner of an ensemble."""

    def votes(self, X: Any) -> Votes: ...

    def shifted(self, outputs: int) -> Self:
        """The same learner, adding to later scores."""

    def scaled(self, factor: float) -> Self:
        """The same learner, with its votes multiplied."""


@dataclass(frozen=True, eq=False)
class Link:
    """What a model's scores mean.

    Two classes share one score, the textbook's sum of alpha times h, positive for the second class. Otherwise there is
    a score for each class, each label, or (one-vs-one) each pair of classes.
    """

    task: str  # "classification", "multilabel" or "regression"
    algorithm: str
    multi_class: str
    classes: Array
    base: Array  # the scores before any learner
    temperature: float = 1.0

    @staticmethod
    def count_scores(task: str, multi_class: str, n_classes: int) -> int:
        if task != "multilabel" and n_classes <= 2:
            return 1
        return n_classes * (n_classes - 1) // 2 if multi_class == "ovo" else n_classes

    @property
    def combine(self) -> str:
        return "median" if self.algorithm == "R2" else "vote" if self.multi_class == "ovo" else "sum"

    def pairs(self) -> Iterator[tuple[int, int]]:
        return combinations(range(len(self.classes)), 2)

    def by_class(self, scores: Array) -> Array:
        """One number for each class, where the scores are by pair: its wins, then its margins to break ties."""
        if self.combine != "vote":
            return scores
        wins, margins = np.zeros((2, len(scores), len(self.classes)))
        at = 0
        for first in range(len(self.classes) - 1):
            against = scores[:, at : at + len(self.classes) - first - 1]
            at += against.shape[1]
            wins[:, first] += (against <= 0).sum(axis=1)
            wins[:, first + 1 :] += against > 0
            margins[:, first] -= against.sum(axis=1)
            margins[:, first + 1 :] += against
        return wins + margins / (3 * (np.abs(margins) + 1))

    def choices(self, raw_scores: Array) -> Array:
        """Class numbers, a 0/1 matrix of labels, or predicted values."""
        if self.task == "regression":
            return raw_scores[:, 0]
        if self.task == "multilabel":
            return (raw_scores > 0).view(np.uint8)
        return (raw_scores[:, 0] > 0).view(np.uint8) if raw_scores.shape[1] == 1 else raw_scores.argmax(axis=1)

    def answers(self, raw_scores: Array) -> Array:
        choices = self.choices(raw_scores)
        if self.task == "multilabel":
            return choices.astype(np.int64)
        return choices if self.task == "regression" else self.classes.take(choices)

    def decision(self, raw_scores: Array, total: float) -> Array:
        """scikit-learn's `decision_function`, an affine map of the raw scores. `total` adds the learners' weights."""
        count = len(self.classes)
        if self.task == "multilabel" or self.multi_class != "native":
            return raw_scores
        if count == 1:
            return np.zeros((len(raw_scores), 1))
        if self.algorithm == "SAMME":
            return (
                4 * raw_scores[:, 0] / total
                if count == 2
                else (raw_scores - (total - raw_scores) / (count - 1)) / total
            )
        if self.algorithm == "SAMME.R":
            return 2 * raw_scores[:, 0] / total if count == 2 else raw_scores / total
        if self.algorithm == "logit" and count > 2:
            return raw_scores - raw_scores.mean(axis=1, keepdims=True)
        return raw_scores[:, 0] if count == 2 else raw_scores

    def log_probabilities(self, raw_scores: Array) -> Array:
        """For each class, or for each label's being present."""
        logits = raw_scores * self.temperature
        if self.task == "multilabel":
            return -np.logaddexp(0, -logits)
        if len(self.classes) == 2:
            return -np.logaddexp(0, logits * [1, -1])
        logits -= logits.max(axis=1, keepdims=True)
        return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))

    def probabilities(self, raw_scores: Array) -> Array:
        logits = raw_scores * self.temperature
        if self.task == "multilabel" or len(self.classes) == 2:
            logits = -logits if self.task == "multilabel" else np.concatenate([logits, -logits], axis=1)
            odds = np.exp(np.minimum(logits, 700, out=logits), out=logits)
            return np.reciprocal(np.add(odds, 1, out=odds), out=odds)
        logits -= logits.max(axis=1, keepdims=True)
        shares = np.exp(logits, out=logits)
        return np.divide(shares, shares.sum(axis=1, keepdims=True), out=shares)


@dataclass(frozen=True, eq=False)
class Model:
    schema: Schema
    link: Link
    learners: Sequence[Any]  # a Forest, unless the learner is the user's own
    rounds: Array  # for each learner, ascending: some algorithms add one for each class every round
    weights: Array  # on scikit-learn's scale, which for two classes is twice the textbook's alpha
    errors: Array
    stop_reason: str
    parameters: dict[str, Any] = field(default_factory=dict)  # the estimator's, as plain data
    validation_loss: Array = field(default_factory=lambda: np.empty(0))  # after each round that was run
    notes: dict[str, Any] = field(default_factory=dict)  # plain data from the program that trained it

    @property
    def n_rounds(self) -> int:
        return int(self.rounds[-1]) + 1

    def by_round(self) -> Iterator[range]:
        """The numbers of each round's learners."""
        ends = np.searchsorted(self.rounds, np.arange(self.n_rounds + 1)).tolist()
        return map(range, ends, ends[1:])
