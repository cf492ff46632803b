"""What algorithms ask of a learner."""

from collections.abc import Sequence
from typing import Protocol

from stumpwise.core.model import Votes, WeakLearner
from stumpwise.core.sampling import Sample
from stumpwise.runtime.types import Array


class Hypothesis(Protocol):
    """A division of the rows into leaves, good until its learner is next used."""

    summary: Array  # for each leaf, the weight in each channel, or the mean target, among the rows it was fitted on

    def leaves(self) -> Array:
        """Every row's leaf."""

    def weak_learner(self, votes: Votes) -> WeakLearner:
        """The finished learner, whose leaves cast these votes."""


class Learner(Protocol):
    n_seeds: int  # the random seeds that one fit takes

    def fit(self, weights: Array, targets: Array | None, sample: Sample | None, seeds: Sequence[int]) -> Hypothesis:
        """Fit the learner's labels, or `targets`, on the sample (all rows if None). It may overwrite `weights`."""
