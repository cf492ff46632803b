"""A model with some labelled rows, which is what plots, traces and reports are made from.

Also a copy of a model that is safe to show: one that quotes no single row's category or target.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any, Self

import numpy as np

from stumpwise.data.categories import BLANK_CATEGORY
from stumpwise.data.dataset import Dataset
from stumpwise.data.matrix import Matrix, feature_values
from stumpwise.inspection import formatting
from stumpwise.inspection.formatting import Ids, take_ids
from stumpwise.models.model import Model
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest
from stumpwise.tree.predictor import Predictor

# The rows that must share a value for a report to quote it. This is the threshold rule of official statistics.
FEWEST_SHARING = 3


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """Encoded rows and their targets, with the model that is to be judged on them."""

    name: str  # such as "training" or "test"
    model: Model
    X: Matrix  # encoded
    y: Array  # class numbers, a boolean matrix of labels, or floats
    row_names: Array | None = None  # by default, rows go by their positions
    weights: Array | None = None  # with any class weights in them; they matter only to a replay
    row_noun: str = "row"  # what `row_names` count: rows, or a file's lines
    ids: Ids = field(default_factory=dict)  # shown beside the hardest rows
    exposures: Array | None = None  # where `y` is for each unit of these, by which the rows are then scored

    @cached_property
    def raw_scores(self) -> Array:
        return Predictor(self.model).raw_scores(self.X)

    def measure(self) -> dict[str, Any]:
        """The metrics that suit the model's task."""
        return self.model.link.measure(self.y, self.raw_scores, formatting.class_names(self.model), self.exposures)

    def take(self, rows: Array) -> Self:
        names = rows if self.row_names is None else self.row_names[rows]
        weights = None if self.weights is None else self.weights[rows]
        exposures, ids = None if self.exposures is None else self.exposures[rows], take_ids(self.ids, rows)
        return replace(
            self, X=self.X[rows], y=self.y[rows], row_names=names, weights=weights, ids=ids, exposures=exposures
        )

    def subsample(self, most: int | None) -> Self:
        """At most so many of the rows, drawn at random but the same every time."""
        if most is None or len(self.y) <= most:
            return self
        return self.take(np.sort(np.random.default_rng(0).choice(len(self.y), most, replace=False)))

    def rows_for_curves(self) -> Matrix | None:
        """The rows to average curves over, or None if their weights differ.

        Curves count each row once. The weights may be counts, which the model's own counts of rows have taken in.
        """
        return None if self.weights is not None and np.ptp(self.weights) else self.X

    def for_replay(self) -> tuple[Dataset, Array]:
        """The rows that weigh something, and their positions."""
        data = Dataset(self.X, self.y, np.ones(len(self.y)) if self.weights is None else self.weights)
        rows = np.flatnonzero(data.weights)
        return data if len(rows) == len(self.y) else data.take(rows), rows


def redacted_model(model: Model, *given: LabelledRows | None) -> Model:
    """A copy of the model to show, in which rare categories are "(rare 7)" and leaves of single rows are withheld.

    The training rows come first in `given`. Trees do not record how many rows had a category, so without any rows a
    model of trees alone hides nothing. Thresholds, which lie between rows' values, and words and classes always stay.
    """
    samples, categories = [sample for sample in given if sample], dict(model.schema.categories)
    for j, counts in _category_counts(model, samples).items():
        categories[j] = tuple(
            name if count >= FEWEST_SHARING or name == BLANK_CATEGORY else f"(rare {code + 1})"
            for code, (name, count) in enumerate(zip_longest(categories[j], counts, fillvalue=0))
        )
    return replace(
        model, schema=replace(model.schema, categories=categories), learners=_without_single_targets(model, samples)
    )


def _category_counts(model: Model, samples: Sequence[LabelledRows]) -> dict[int, Array]:
    """By column, how many rows have each category. Without rows only a model's terms know, and only by bin."""
    if not samples:
        terms = [term for term in model.terms if len(term.axes) == 1 and term.axes[0].groups is not None]
        return {term.features[0]: term.rows[term.axes[0].groups] for term in terms}

    def counts(codes: Array, size: int) -> Array:
        return np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=size)

    # Not their sum, since the training rows of a refitted model include the test rows.
    return {
        j: np.max([counts(feature_values(sample.X, j), len(names)) for sample in samples], axis=0)
        for j, names in model.schema.categories.items()
    }


def _without_single_targets(model: Model, samples: Sequence[LabelledRows]) -> Sequence[Any]:
    """The learners, with NaN in any leaf that would show the target of just a few training rows.

    The leaves of AdaBoost.R2 hold means of targets, so one that an outlier has to itself holds that row's target.
    """
    if not (samples and model.link.combine == "median" and isinstance(model.learners, Forest)):
        return model.learners
    leaves = model.learners.values.ravel()
    targets, counts = np.unique(samples[0].y, return_counts=True)
    nearest = np.interp(leaves, targets, np.arange(len(targets))).round().astype(np.intp)
    same = np.abs(leaves - targets[nearest]) <= 1e-12 * np.abs(targets).max()
    return replace(model.learners, values=np.where(same & (counts[nearest] < FEWEST_SHARING), np.nan, leaves)[:, None])
