"""Columns ranked by the training loss that their splits removed.

scikit-learn's importances give every round about the same say, although late rounds remove almost no loss and often
split on noise. Here a round counts for what it took off the loss that was still left, beyond what a constant would.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stumpwise import algorithms
from stumpwise.algorithms.settings import Settings
from stumpwise.core.model import Model
from stumpwise.inspection import formatting, structure
from stumpwise.inspection.tables import Cells, Data, Tabular
from stumpwise.runtime.types import Array


class Ranked(NamedTuple):
    """One line of a ranking.

    Attributes
    ----------
    name : str
        Of a column, or of one word in a text.
    feature : int
        Its position. Words are numbered after all the columns.
    share : float
        Of the loss removed.
    first_round : int
        The first round that split on it, counted from 1. In an additive model, the strongest term that has it.
    """

    name: str
    feature: int
    share: float
    first_round: int


@dataclass(frozen=True, repr=False)
class Importance(Tabular):
    """Columns ranked by the training loss that their splits removed.

    A round counts for what it took off the loss that was still left, beyond what a constant would have.

    Attributes
    ----------
    shares : ndarray of shape (n_features,)
        Each column's share of the loss removed. They add up to 1, unless no split makes a difference.
    ranking : list of Ranked
        The columns and words that the model uses, the most important first.
    selected : list of str or list of int
        Those columns in the order that boosting chose them; their positions if they have no names.

    See Also
    --------
    stumpwise.AdaBoostClassifier.importance : Makes one.

    Examples
    --------
    >>> from stumpwise import AdaBoostClassifier
    >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
    >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
    >>> model.importance()
    column  loss removed  first round
    x0            100.0%            1
    """

    shares: Array
    ranking: list[Ranked]
    selected: list[str] | list[int]

    def text(self, most: int | None = None) -> str:
        """Lay the ranking out as it prints.

        Parameters
        ----------
        most : int, default=None
            The most columns to list; the rest share one line. By default, all.

        Returns
        -------
        str
            Aligned lines of text.
        """
        return formatting.aligned(self._lines(most), "<>")

    def _lines(self, most: int | None) -> list[list[str]]:
        shown = self.ranking[:most]
        rows = [[entry.name, f"{entry.share:.1%}", str(entry.first_round)] for entry in shown]
        rest = self.ranking[len(shown) :]
        if rest:
            rows.append([f"{len(rest):,} more", f"{sum(entry.share for entry in rest):.1%}", ""])
        return [["column", "loss removed", "first round"], *rows]

    def _parts(self) -> list[Cells]:
        return [Cells(self._lines(None), "<>")]

    def _data(self) -> Data:
        return {
            "column": [entry.name for entry in self.ranking],
            "share": [entry.share for entry in self.ranking],
            "first_round": [entry.first_round for entry in self.ranking],
        }

    def __repr__(self) -> str:
        return self.text()


def _losses_removed(model: Model, gains: Array) -> Array:
    """For each learner, the loss that its splits removed. `gains` are the falls in impurity that they made."""
    if not model.n_rounds:  # its terms were fitted together, so none met a loss that the others had lowered
        return gains
    if not (n_terms := len(gains) - len(model.weights)):
        return _removed_by_rounds(model, gains)
    # The two parts of a blend were fitted apart, so each has its own shares, which count as the part does.
    of_terms, of_trees = gains[:n_terms], _removed_by_rounds(model, gains[n_terms:])
    share = min(model.parameters.get("additive_share") or 0.5, 0.99)
    return np.append(share * of_terms / (of_terms.sum() or 1), (1 - share) * of_trees / (of_trees.sum() or 1))


def _removed_by_rounds(model: Model, gains: Array) -> Array:
    settings, removed = Settings.of(model), np.zeros(len(gains))
    for link, rounds, firsts, _ in model.runs():
        if rounds:
            numbers = np.add.outer(firsts, np.arange(len(rounds[0].learners)))
            removed[numbers] = (
                algorithms.of(link)(settings, link).loss_removed(rounds, gains[numbers]).reshape(numbers.shape)
            )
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
    n_terms = len(forest) - len(model.weights)
    rounds = np.append(np.arange(n_terms), n_terms + model.rounds)
    ranking = [
        Ranked(formatting.feature_name(schema, j), j, float(shares[j]), int(rounds[trees[at]]) + 1)
        for j, at in zip(used.tolist(), first, strict=True)
    ]
    sources = formatting.source_columns(schema)
    chosen = list(dict.fromkeys(sources[used[first.argsort()]].tolist()))
    return Importance(
        np.bincount(sources, shares, schema.n_columns),
        sorted(ranking, key=lambda entry: -entry.share),
        [schema.name(j) for j in chosen] if schema.names else chosen,
    )
