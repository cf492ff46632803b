"""Columns ranked by the training loss that their splits removed.

scikit-learn's importances give every round about the same say, although late rounds remove almost no loss and often
split on noise. Here a round counts for what it took off the loss that was still left, beyond what a constant would.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stumpwise.boosting.runs import make_rule
from stumpwise.core.model import Model
from stumpwise.inspection import formatting, structure
from stumpwise.inspection.replay import Rounds, runs_of, settings_of
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Tree


class Ranked(NamedTuple):
    name: str  # of a column, or of one word in a text
    feature: int
    share: float
    first_round: int  # from 1


@dataclass(frozen=True, repr=False)
class Importance:
    shares: Array  # of the loss removed, for each column; they add up to 1 unless no split makes a difference
    ranking: list[Ranked]  # the columns and words that the model uses, the most important first
    selected: list[str] | list[int]  # those columns in the order that boosting chose them; positions if they lack names

    def text(self, most: int | None = None) -> str:
        shown = self.ranking[:most]
        rows = [[entry.name, f"{entry.share:.1%}", str(entry.first_round)] for entry in shown]
        rest = self.ranking[len(shown) :]
        rows += [[f"{len(rest):,} more", f"{sum(entry.share for entry in rest):.1%}", ""]] * bool(rest)
        return formatting.aligned([["column", "loss removed", "first round"], *rows], "<>")

    def __repr__(self) -> str:
        return self.text()


def _from_class_weights(run: Rounds, rate: float) -> tuple[Array, Array]:
    """Each tree's normaliser, and how far that is below a constant's. Its nodes hold their classes' weights."""
    n_rows = max(1, min(round(run.rounds[0].learners[0].nodes["rows"][0]), 1 << 20))  # type: ignore[attr-defined]
    rule, _ = make_rule(run.link, rate, np.ones(n_rows), np.zeros(n_rows, np.uint16))
    found = []
    for step in run.rounds:
        tree = step.learners[0]
        assert isinstance(tree, Tree)
        weights = tree.stats.astype(np.float64)
        parts = (weights[tree.leaves], tree.leaf_votes), (weights[:1], rule.vote(weights[:1], weights[:1], 0.0).votes)
        found.append(
            [
                (sums * np.exp(np.minimum(rule.exponents(structure.as_scores(votes, len(run.link.base))), 700))).sum()
                for sums, votes in parts
            ]
        )
    z, constant = np.array(found).T
    return z, constant - z


def _losses_removed(model: Model, gains: Array) -> Array:
    """For each learner, the loss that its splits removed. `gains` are the falls in impurity that they made."""
    link, rate, removed = model.link, float(settings_of(model).learning_rate), np.zeros(len(gains))
    if link.algorithm in ("R2", "squared"):
        return gains * model.weights  # falls in the mean squared error
    # A step of `rate` times the best one removes this much of what the best would, to second order.
    reach = min(rate, 1.0) * (2 - min(rate, 1.0))
    for run in (run for run in runs_of(model) if run.rounds):
        numbers = np.arange(len(gains)) if link.multi_class == "native" else np.array(run.numbers)
        if link.algorithm == "logit":  # its targets are about twice Gentle AdaBoost's, and so are its falls' roots
            own = np.minimum(reach * gains[numbers] / 8, 0.9).reshape(len(run.rounds), -1)
            z = 1 - own
        elif model.learners[0].stats.shape[1]:
            z, own = _from_class_weights(run, rate)
        else:  # AdaBoost.MH's trees keep no weights by label. Its normaliser is at most 2 sqrt(error (1 - error)).
            own, error = reach * gains, model.errors
            z = 1 - np.maximum(own, reach * (1 - 2 * np.sqrt(error * (1 - error))))
        left = np.cumprod(np.concatenate([np.ones_like(z[:1]), np.clip(z[:-1], 0, 1)]), axis=0)
        removed[numbers] = (left * np.maximum(own, 0)).ravel()
    return removed


def importance(model: Model) -> Importance:
    forest, schema = formatting.forest_of(model, "importance by loss removed"), model.schema
    splits = np.flatnonzero(structure.deciding(forest))
    trees, features = np.searchsorted(forest.starts, splits, "right") - 1, forest.nodes["column"][splits]
    gains = forest.nodes["gain"][splits]
    by_tree = np.bincount(trees, gains, len(forest))
    removed = gains / np.maximum(by_tree, 1e-300)[trees] * _losses_removed(model, by_tree)[trees]
    shares = np.bincount(features, removed / (removed.sum() or 1), schema.n_features)
    used, first = np.unique(features, return_index=True)
    ranking = [
        Ranked(formatting.feature_name(schema, j), j, float(shares[j]), int(model.rounds[trees[at]]) + 1)
        for j, at in zip(used.tolist(), first, strict=True)
    ]
    sources = formatting.source_columns(schema)
    chosen = list(dict.fromkeys(sources[used[first.argsort()]].tolist()))
    return Importance(
        np.bincount(sources, shares, schema.n_columns),
        sorted(ranking, key=lambda entry: -entry.share),
        [schema.name(j) for j in chosen] if schema.names else chosen,
    )
