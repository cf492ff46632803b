"""A finished model: its terms and weak learners, and the link that turns their sums into predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self

import numpy as np

from stumpwise.data.matrix import Matrix
from stumpwise.data.schema import Schema
from stumpwise.models import metrics
from stumpwise.models.tasks import Task
from stumpwise.models.temperature import with_offset
from stumpwise.models.terms import Points, Term
from stumpwise.runtime.types import Array

Method = Literal["boosting", "search", "additive", "card"]
STOP_REASONS = {
    "n_estimators": "all rounds were run",
    "perfect_fit": "a learner made no mistakes",
    "no_better_than_chance": "no learner did better than chance",
    "target_error": "the training error reached its target",
    "early_stopping": "the validation loss stopped falling",
    "callback": "a callback stopped the fit",
    "diverged": "the weights diverged",
}

MOST_LOG = 700.0  # a log link clips its raw score to within this of 0, so that a prediction is finite and above 0
_LAST_RANK = int(np.float64(1e150).view(np.int64))  # beyond any raw score, and safe to multiply by a temperature


class Votes(NamedTuple):
    """What each row or leaf adds to the scores: `values`, starting at score number `outputs`."""

    values: Array
    outputs: Array

    def take(self, index: Array) -> "Votes":
        return Votes(self.values.take(index, axis=0), self.outputs.take(index))

    def as_scores(self, n_scores: int) -> Array:
        """The votes as a matrix with a column for every score."""
        scores = np.zeros((len(self.values), n_scores))
        self.add_to(scores)
        return scores

    def add_to(self, scores: Array) -> None:
        if self.values.shape[1] == scores.shape[1]:
            scores += self.values
        else:
            scores[np.arange(len(scores)), self.outputs] += self.values[:, 0]


class WeakLearner(Protocol):
    """One learner of an ensemble."""

    @property
    def first_output(self) -> int: ...

    def votes(self, X: Matrix) -> Votes: ...

    def shifted(self, outputs: int) -> Self:
        """The same learner, adding to later scores."""

    def scaled(self, factor: float) -> Self:
        """The same learner, with its votes multiplied."""


class Round(NamedTuple):
    """The learners that one round added: one, or one for each score."""

    learners: Sequence[WeakLearner]  # none if the round's hypothesis is rejected
    weight: float
    error: float
    stop: str | None = None  # why no round can follow


class Voting:
    """What a finished model needs to know of the algorithm that trained it. `algorithms.of` gives the rest."""

    name: ClassVar[str]
    tasks: ClassVar[tuple[Task, ...]]
    parameters: ClassVar[tuple[str, ...]] = ()  # among those that only some algorithms take
    combine: ClassVar[str] = "sum"  # or "median"
    discrete: ClassVar[bool] = False  # a learner only names a class or a value, and has one weight, alpha
    log_link: ClassVar[bool] = False  # the prediction is exp(raw score)

    @staticmethod
    def decision(raw_scores: Array, total: float) -> Array:
        """Raw scores on the scale of `decision_function`. `total` adds the learners' weights."""
        return raw_scores

    @staticmethod
    def votes_of(outputs: Array) -> Votes:
        """The votes that follow from the outputs of a learner of the user's own alone."""
        raise NotImplementedError

    @staticmethod
    def alphas(link: "Link", weights: Array) -> Array | None:
        """The learners' weights on the textbook's scale, if it has such weights."""
        return None

    @staticmethod
    def voting_note(link: "Link") -> str:
        """A sentence on how to read the model's rules."""
        if link.task.has_classes:
            return "Their votes add up."
        total = f"Their votes add up, starting from {link.base[0]:.7g}."
        return f"{total} The prediction is exp(total)." if link.algorithm.log_link else total


@dataclass(frozen=True, eq=False)
class Link:
    """What a model's raw scores mean. One-vs-one has a score for each pair of classes."""

    task: Task
    algorithm: type[Voting]
    multi_class: str
    classes: Array
    base: Array  # the scores before any learner
    temperature: float = 1.0  # the factor that turns raw scores into logits
    offset: float = 0.0  # on the log odds of two classes
    threshold: float | None = None  # the probability of the second of two classes from which it is predicted
    power: float = 0.0  # of the Tweedie deviance that a log link was fitted under: 1 is Poisson's, and 2 gamma's
    nonnegative: bool = False  # a regressor predicts 0 for any lower raw score

    @cached_property
    def cut(self) -> float:
        """The raw score above which the second of two classes is predicted.

        It is found by bisection among the doubles rather than solved for, so that labels follow the probabilities to
        the last bit. Exports compare with it too, and so do not depend on how their targets round an exponential.
        """
        if self.threshold is None:
            return 0.0
        low, high = -_LAST_RANK, _LAST_RANK
        while high - low > 1:
            middle = (low + high) // 2
            if self.probabilities(np.array([[_double_at(middle)]]))[0, 1] >= self.threshold:
                high = middle
            else:
                low = middle
        return _double_at(low)

    @property
    def combine(self) -> str:
        """How the learners' votes become raw scores: "sum", "median" or, for one-vs-one, "vote"."""
        return "vote" if self.multi_class == "ovo" else self.algorithm.combine

    @property
    def calibrated(self) -> bool:
        """Whether the temperature matters."""
        return len(self.classes) > 1

    @property
    def among_classes(self) -> bool:
        """Whether one learner chooses among more than two classes."""
        return self.task.one_class_each and self.multi_class == "native" and len(self.base) > 1

    def two_classes(self, score: int) -> "Link":
        """The link of the two-class problem behind a score, under one-vs-rest or one-vs-one."""
        return Link(self.task.stated, self.algorithm, "native", np.arange(2), self.base[score : score + 1])

    def pairs(self) -> Iterator[tuple[int, int]]:
        """The classes of each of one-vs-one's scores, in order. A score is positive for the later class."""
        return combinations(range(len(self.classes)), 2)

    def by_class(self, scores: Array) -> Array:
        """Turn one-vs-one's scores into one for each class: its wins, plus its margins to break ties.

        As in scikit-learn, the margins are squeezed within ±1/3, so they cannot outweigh a win.
        """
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
        if self.algorithm.log_link:
            return np.exp(raw_scores[:, 0].clip(-MOST_LOG, MOST_LOG))
        if self.nonnegative:
            return np.maximum(raw_scores[:, 0], 0.0)
        return self.task.choices(raw_scores if self.threshold is None else raw_scores - self.cut)

    def predictions(self, raw_scores: Array) -> Array:
        """Predictions in the user's form, such as the classes' own labels."""
        return self.task.predictions(self.choices(raw_scores), self.classes)

    def decision(self, raw_scores: Array, total: float) -> Array:
        """scikit-learn's `decision_function`, an affine map of the raw scores. `total` adds the learners' weights."""
        if self.task.many_labels or self.multi_class != "native":
            return raw_scores
        if len(self.classes) == 1:
            return np.zeros((len(raw_scores), 1))
        decision = self.algorithm.decision(raw_scores, total)
        return decision[:, 0] if len(self.classes) == 2 else decision

    def logits(self, raw_scores: Array) -> Array:
        """The calibrated scores, whose softmax or sigmoid gives the probabilities."""
        scaled = raw_scores * self.temperature
        return with_offset(scaled, self.offset) if self.offset else scaled

    def log_probabilities(self, raw_scores: Array) -> Array:
        """The log probability of each class, or of each label's being present."""
        return self.task.log_probabilities(self.logits(raw_scores), len(self.classes))

    def measure(
        self, y: Array, raw_scores: Array, names: Sequence[str], exposures: Array | None = None
    ) -> dict[str, Any]:
        """The metrics that suit its task, as plain data. `exposures` weigh a regressor's rows."""
        return self.measure_choices(y, self.choices(raw_scores), self.logits(raw_scores), names, exposures)

    def measure_choices(
        self, y: Array, choices: Array, logits: Array, names: Sequence[str], exposures: Array | None
    ) -> dict[str, Any]:
        """The same from predictions, which may be those of several folds' models."""
        if self.task.many_labels:
            return metrics.many_labels(y, choices, logits, names)
        if self.task.has_classes:
            return metrics.classification(y, choices, self.task.log_probabilities(logits, len(names)), names)
        tenths = metrics.by_prediction(y, choices, exposures, 10)
        return metrics.regression(y, choices, exposures, self.power) | {"tenths": tenths}

    def probabilities(self, raw_scores: Array) -> Array:
        return self.task.probabilities(self.logits(raw_scores), len(self.classes))


@dataclass(frozen=True, eq=False)
class Model:
    """A row's raw scores are `link.base`, plus a cell of each term, plus the learners' votes. Either may be absent."""

    schema: Schema
    link: Link
    learners: Sequence[Any]  # a Forest, unless the learner is the user's own
    rounds: Array  # for each learner, ascending: some algorithms add one for each class every round
    weights: Array  # on scikit-learn's scale, which for two classes is twice the textbook's alpha
    errors: Array  # of each learner's round, under the weights that it was fitted to
    stop_reason: str  # a key of STOP_REASONS
    parameters: dict[str, Any] = field(default_factory=dict)  # the estimator's, as plain data
    validation_loss: Array = field(default_factory=lambda: np.empty(0))  # after each round that was run
    validation_score: Array = field(default_factory=lambda: np.empty(0))  # like the loss, if a scorer was followed
    terms: tuple[Term, ...] = ()
    method: Method = "boosting"  # what trained it, and so whose `parameters` it has; a search's are boosting's
    card: Points | None = None
    costs: tuple[float, ...] = ()  # of a mistake on a row of each class, if they were stated
    n_rows: int = 0  # that it was trained on, where its learners are the user's own and do not count them

    @property
    def n_rounds(self) -> int:
        return int(self.rounds.max(initial=-1)) + 1

    def by_round(self) -> Iterator[range]:
        """For each round, the positions of its learners."""
        ends = np.searchsorted(self.rounds, np.arange(self.n_rounds + 1)).tolist()
        return map(range, ends, ends[1:])

    def all_rounds(self) -> list[Round]:
        return [
            Round([self.learners[k] for k in own], self.weights[own[0]], self.errors[own[0]]) for own in self.by_round()
        ]

    def runs(self) -> list["RunHistory"]:
        """The runs of the boosting loop that made it: one, or one for each two-class problem."""
        link = replace(self.link, threshold=None)  # training knew of none
        if link.multi_class == "native":
            return [RunHistory(link, self.all_rounds(), [own[0] for own in self.by_round()])]
        runs = [RunHistory(link.two_classes(k), [], []) for k in range(len(link.base))]
        for number, learner in enumerate(self.learners):
            run = runs[learner.first_output]
            run.rounds.append(
                Round([learner.shifted(-learner.first_output)], self.weights[number], self.errors[number])
            )
            run.numbers.append(number)
        return runs


class RunHistory(NamedTuple):
    """The rounds of one run."""

    link: Link
    rounds: list[Round]
    numbers: list[int]  # each round's first learner in the model
    start: Sequence[WeakLearner] = ()  # the model's terms, whose votes come before any round's


def _double_at(rank: int) -> float:
    """The double with this rank, where all doubles are numbered in order from zero, in both directions.

    Positive doubles are ordered as their bits are, so the rank is those bits.
    """
    return float(np.copysign(np.int64(abs(rank)).view(np.float64), rank))
