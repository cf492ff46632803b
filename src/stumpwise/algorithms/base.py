"""The interfaces between the boosting loop, the algorithms and the learners.

- An `Algorithm` is the mathematics of one variant. It holds no rows, and makes the next two.
- A `RowState` is what the variant keeps for each row: weights, or scores.
- A `Booster` has the three steps of a round on one set of rows, which `boosting.loop.boost` calls.
- A `Learner`, which comes from a `LearnerSource`, fits the built-in trees or the user's own estimator.
- A `Hypothesis` is one such fit, whose leaves have no votes yet.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from numbers import Integral
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from stumpwise.data.dataset import Dataset, balanced_class_factors
from stumpwise.data.sampling import Sample, Sampler
from stumpwise.models.model import Link, Round, Votes, Voting, WeakLearner
from stumpwise.models.tasks import Task
from stumpwise.parameters import Parameters
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree.learner import UNLIMITED, TreeShape

EPSILON = float(np.finfo(float).eps)
OVERFLOW = 700.0  # about the greatest x with a finite exp(x)
LOGIT_TEMPERATURE = 2.0  # LogitBoost's one score for two classes is half the log odds
_ATTEMPTS = 20  # draws in one round, before the run ends as no better than chance


class Hypothesis(Protocol):
    """A division of the rows into leaves. It is valid only until its learner is next used."""

    summary: Array  # for each leaf, the weight in each channel, or the mean target, among the rows it was fitted on

    def leaves(self) -> Array:
        """Every row's leaf."""

    def weak_learner(self, votes: Votes) -> WeakLearner:
        """The finished learner, whose leaves cast these votes."""


class Learner(Protocol):
    """Fits one hypothesis after another to the same rows."""

    n_seeds: int  # the random seeds that one fit takes
    threads: ThreadPool  # which passes over the rows may share

    def fit(self, weights: Array, targets: Array | None, sample: Sample | None, seeds: Sequence[int]) -> Hypothesis:
        """Fit the learner's labels, or `targets`, on the sample (all rows if None). It may overwrite `weights`."""


class LearnerSource(Protocol):
    """Makes learners for one set of rows."""

    takes_weights: bool

    def learner(self, algorithm: "Algorithm", data: Dataset, labels: Array | None, centre: float = 0.0) -> Learner:
        """Make a learner of `labels`, or if there are none, of regression targets that lie about `centre`."""


class RoundMeasures(NamedTuple):
    """What the trace shows of one round."""

    error: float  # the learner's, under the weights that it was given
    z: float  # the factor by which the weights' total changed; NaN where that means nothing


class Bounds(NamedTuple):
    """Upper bounds on the training error after each round, where they are proved."""

    note: str
    product: Array | None = None  # of the normalisers Z
    from_edges: Array | None = None  # exp(-2 × the sum of (1/2 - error)²)


class RowState(Protocol):
    """What an algorithm keeps for each row. It needs no learner, so a finished model can be replayed through it."""

    def weights(self) -> Array:
        """The rows' shares of the weight that the next learner is given."""

    def replay(self, step: Round) -> RoundMeasures:
        """Measure a finished round on the rows, and move past it."""


class Booster(Protocol):
    """The steps of the boosting loop, on one set of rows."""

    sampler: Sampler

    def find(self, number: int, attempt: int) -> None:
        """Fit a hypothesis to the weighted rows."""

    def weigh(self, earlier: Sequence[Round]) -> Round:
        """Decide how that hypothesis votes."""

    def reweight(self) -> None:
        """Shift weight to the rows that it got wrong."""

    def resume(self, rounds: Sequence[Round]) -> bool:
        """Weigh the rows as if these earlier rounds had been run on them. Return whether more rounds could help."""

    def start_from(self, terms: Sequence[WeakLearner]) -> None:
        """Add the votes of a model's terms to the rows' scores. Only algorithms that take `additive_share` can."""
        raise ValueError("this algorithm cannot go on from an additive model's terms")

    def raw_scores(self) -> Array | None:
        """The rows' raw scores with the latest round's votes, if it keeps them. Calibration then need not predict."""
        return None


class Algorithm(Voting, ABC):
    """The mathematics of one variant, and all else that is particular to it. It holds no rows."""

    summary: ClassVar[str]  # for the estimators' docstrings
    criteria: ClassVar[tuple[str, ...]]  # the first is its own
    backends: ClassVar[tuple[str, ...]] = ()  # "dask" and "cuda", if sums over the rows are all that it needs
    learner_method: ClassVar[str | None] = None  # what it calls on a learner of the user's own, if it can boost one
    # The "mean", "median" or "quantile" of a regression target. The search tries every loss that estimates what its
    # scorer prefers, and no other.
    estimates: ClassVar[str | None] = None
    fits_log_odds: ClassVar[bool] = False  # of all classes together, so that it can be blended with an additive model
    measures_all_rows: ClassVar[bool] = True  # a round's error is not that of the learner's sample

    def __init__(self, settings: Parameters, link: Link) -> None:
        self.settings = settings
        self.link = link
        self.rate = float(settings.learning_rate)

    @staticmethod
    def power(settings: Parameters) -> float:
        """The `Link.power` of its models."""
        return 0.0

    def intercept(self, data: Dataset) -> Array:
        """The raw scores before any learner."""
        return np.zeros(len(self.link.base))

    @abstractmethod
    def row_state(self, data: Dataset) -> RowState:
        """The rows' state before the first round."""

    @abstractmethod
    def booster(self, data: Dataset, source: LearnerSource, random: np.random.RandomState, n_rows: int) -> Booster:
        """Prepare to boost these rows. `n_rows` counts those that the user gave, of zero weight too."""

    @classmethod
    def tree_shape(cls, settings: Parameters, task: Task, n_rows: int, n_features: int) -> TreeShape:
        """The limits on its trees, with defaults filled in and fractions turned into counts."""
        if settings.max_leaf_nodes == 2:
            depth = 1
        elif settings.max_leaf_nodes:
            depth = int(settings.max_depth or UNLIMITED)
        else:
            depth = int(settings.max_depth or task.default_depth)
        leaf, features = settings.min_samples_leaf or 1, settings.max_features
        if isinstance(features, str):
            features = max(1, int(math.sqrt(n_features) if features == "sqrt" else math.log2(n_features)))
        elif features is not None and not isinstance(features, Integral):
            features = max(1, int(features * n_features))
        return TreeShape(
            criterion=settings.criterion or cls.criteria[0],
            max_depth=min(depth, UNLIMITED),
            max_leaves=settings.max_leaf_nodes and min(int(settings.max_leaf_nodes), UNLIMITED),
            min_leaf=min(math.ceil(leaf * n_rows if leaf < 1 else leaf), UNLIMITED),
            min_share=settings.min_weight_fraction_leaf or 0.0,
            min_split=settings.min_samples_split,
            max_features=None if features is None else int(features),
        )

    def starting_weights(self, data: Dataset) -> Array:
        """The rows' weights before the first round, scaled so that the greatest is 1."""
        weights = data.weights
        if self.settings.sampling == "balanced":
            weights = weights * balanced_class_factors(data.y, weights)[data.y]
        most = data.allreduce.max(weights.max())
        if weights.min() == most == 1:  # spare a copy
            return weights
        return np.maximum(weights / most, 1e-150)

    @staticmethod
    def resamples(resample: bool | str, takes_weights: bool = True) -> bool:
        """Whether, with this `resample`, its learners grow on rows drawn by weight."""
        if resample == "auto":
            return not takes_weights
        return bool(resample)

    def sampler(self, data: Dataset, source: LearnerSource, learner: Learner, random: np.random.RandomState) -> Sampler:
        """What draws each round's rows and seeds.

        `sampling="balanced"` is RUSBoost (Seiffert et al. 2010). The classes start with equal weight, and each learner
        sees about as many rows of every class as the smallest has. Its vote is still weighed on all rows.
        """
        settings = self.settings
        resample = self.resamples(settings.resample, source.takes_weights)
        chance: float | Array = settings.subsample
        if settings.sampling == "balanced":
            sizes = np.bincount(data.y)
            chance = chance * sizes[sizes > 0].min() / sizes[data.y]
        return Sampler(random, learner.n_seeds, chance, resample, threads=learner.threads)

    @staticmethod
    def work_factor(link: Link) -> int:
        """About how many times a round's work is that of a two-class tree, as far as threads can share it."""
        return max(1, len(link.base) // 4)

    def attempts(self, sampler: Sampler) -> int:
        """The tries that a round gets. If rows or columns are drawn, one bad draw must not end the run."""
        return _ATTEMPTS if sampler.samples or self.settings.max_features is not None else 1

    def losses(self, raw_scores: Array, y: Array) -> Array:
        """Each held-out row's loss, by which early stopping and the search judge. For classes, give it logits."""
        task = self.link.task
        if task.has_classes:
            return task.log_losses(raw_scores.copy(order="K"), y, len(self.link.classes))  # it overwrites its logits
        return task.errors(task.choices(raw_scores), y)

    @abstractmethod
    def loss_removed(self, rounds: Sequence[Round], gains: Array) -> Array:
        """The training loss that each tree's splits removed, by which columns' importance is measured.

        `gains[round, tree]` are the trees' falls in impurity.
        """

    def tree_weights(self, steps: Array) -> Array | float:
        """The factor that `loss_removed` lacks, from `steps[round, tree]`, which are the trees' weighted mean votes."""
        return 1.0

    def trace_note(self) -> str:
        """What the trace's symbols mean, where that is not the usual."""
        return ""

    def bounds(self, errors: Array, z: Array) -> Bounds:
        """The bounds that follow from the rounds' errors and normalisers."""
        return Bounds(f"No bound on the error is shown for {self.name}.")

    @property
    def share_of_best_gain(self) -> float:
        """A step of `rate` times the best one removes this much of the loss that the best would, to second order."""
        return min(self.rate, 1.0) * (2 - min(self.rate, 1.0))


def shares_of_first_loss(z: Array, removed: Array) -> Array:
    """Turn each round's share of the loss that it met into a share of the loss before any round.

    `z` is the share that each round left, so a round meets the product of the earlier ones.
    """
    left = np.cumprod(np.concatenate([np.ones_like(z[:1]), np.clip(z[:-1], 0, 1)]), axis=0)
    return left * np.maximum(removed, 0)
