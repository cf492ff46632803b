"""Columns ranked by the training loss that their splits removed. It needs no data.

scikit-learn's importances give every round about the same say, although late rounds remove almost no loss and often
split on noise. Here a round counts for what it took off the loss that was still left, beyond what a constant would:

    a split's credit = the loss that its tree removed × the split's gain / the gains of all that tree's splits

Each algorithm says what its trees removed (`Algorithm.loss_removed`). For stumps that is exact under SAMME, SAMME.R and
squared error, and under Real and Gentle AdaBoost on two classes. For LogitBoost, where each label is weighed apart,
and with sampling or `max_weight`, it is an estimate. For AdaBoost.R2 it is the variance removed, times α.

An additive term counts for the loss that it removes by itself: its variance, or for classes its mutual information with
the class. The two parts of a blend count by their shares of it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stumpwise import algorithms
from stumpwise.algorithms.settings import Settings
from stumpwise.inspection import formatting
from stumpwise.inspection.formatting import TableData, Tabular, TextTable
from stumpwise.models.model import Link, Model
from stumpwise.models.terms import Term
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest, effective_splits, row_shares, splits_by_depth

# About what the best split on noise gains, in units of its node's variance over its rows. From 8 to 15, the shares
# of ten business tables are about equally near to those by permutation on held-out rows.
_CHANCE_GAIN = 12
_TINY = 1e-300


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
        The first round that split on it, counted from 1. Terms are numbered before the rounds, the strongest
        first.
    """

    name: str
    feature: int
    share: float
    first_round: int


@dataclass(frozen=True, repr=False)
class Importance(Tabular):
    """Columns ranked by the training loss that their splits removed.

    A round counts for what it took off the loss that was still left, beyond what a constant would have. A term counts
    for the loss that it removes by itself. In a search's or a blend's trees, gains that noise could make count little.

    Attributes
    ----------
    shares : ndarray of shape (n_features,)
        Each column's share of the loss removed. They add up to 1, unless no split makes a difference.
    ranking : list of Ranked
        The columns and words that the model uses, the most important first.
    selected : list of str or list of int
        Those columns in the order that boosting chose them, or in that of their strongest terms; their positions if
        they have no names.
    by_rounds : bool
        Whether the model has no terms, so that its first rounds are worth printing.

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
    by_rounds: bool = True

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
        return formatting.align_table(self._lines(most), "<>")

    def _lines(self, most: int | None) -> list[list[str]]:
        shown = self.ranking[:most]
        rows = [[entry.name, f"{entry.share:.1%}", str(entry.first_round)] for entry in shown]
        rest = self.ranking[len(shown) :]
        if rest:
            rows.append([f"{len(rest):,} more", f"{sum(entry.share for entry in rest):.1%}", ""])
        return [line if self.by_rounds else line[:2] for line in (["column", "loss removed", "first round"], *rows)]

    def _parts(self) -> list[TextTable]:
        return [TextTable(self._lines(None), "<>")]

    def _data(self) -> TableData:
        return {
            "column": [entry.name for entry in self.ranking],
            "share": [entry.share for entry in self.ranking],
            "first_round": [entry.first_round for entry in self.ranking],
        }

    def __repr__(self) -> str:
        return self.text()


def importance(model: Model) -> Importance:
    """Rank the model's columns and words."""
    forest, schema = model.learners, model.schema
    formatting.check_built_in(model, "importance by loss removed")
    assert isinstance(forest, Forest)
    credits = _credits(model, forest)
    shares = np.bincount(credits.features, credits.shares, schema.n_features)
    used, first = np.unique(credits.features, return_index=True)
    ranking = [
        Ranked(formatting.feature_name(schema, j), j, float(shares[j]), int(credits.rounds[at]) + 1)
        for j, at in zip(used.tolist(), first, strict=True)
    ]
    sources = formatting.source_columns(schema)
    chosen = list(dict.fromkeys(sources[used[first.argsort()]].tolist()))
    return Importance(
        shares=np.bincount(sources, shares, schema.n_columns),
        ranking=sorted(ranking, key=lambda entry: -entry.share),
        selected=[schema.name(j) for j in chosen] if schema.names else chosen,
        by_rounds=not model.terms,
    )


class _Credits(NamedTuple):
    """An entry for each time that a term or a split uses a feature, in the model's order."""

    features: Array
    rounds: Array
    shares: Array  # of the loss that its part of the model removed


def _credits(model: Model, forest: Forest) -> _Credits:
    """The two parts of a blend were fitted apart, so each has its own shares, which count as the part does."""
    if not model.terms:
        return _tree_credits(model, forest, 1)
    if not model.n_rounds:
        return _term_credits(model, forest, 1)
    share = model.parameters.get("additive_share") or 1  # trees that continue terms alone scale nothing down
    terms, trees = _term_credits(model, forest, share), _tree_credits(model, forest, (1 - share) or 1)
    share = min(share, 0.99)  # so that those trees still count
    return _Credits(
        np.append(terms.features, trees.features),
        np.append(terms.rounds, terms.rounds.max(initial=-1) + 1 + trees.rounds),
        _as_shares(np.append(share * terms.shares, (1 - share) * trees.shares)),
    )


def _as_shares(amounts: Array) -> Array:
    return amounts / (amounts.sum() or 1)


def _term_credits(model: Model, forest: Forest, share: float) -> _Credits:
    """The terms were fitted together, so each is taken by itself. A pair counts for both columns, since it needs both.

    `share` is the factor that a blend scaled them down by.
    """
    link, terms = model.link, [term for term in model.terms if term.values.any()]
    if link.task.has_classes:
        mean = _mean_logits(model, forest)
        removed = np.array([_mutual_information(link, mean, term.scaled(link.temperature / share)) for term in terms])
    else:
        removed = np.array([term.variance for term in terms])
    order = np.argsort(-removed, kind="stable")
    places = np.repeat(np.arange(len(terms)), [len(terms[k].axes) for k in order])
    features = np.array([j for k in order for j in terms[k].features], np.intp)
    return _Credits(features, places, _as_shares(removed[order][places]))


def _mean_logits(model: Model, forest: Forest) -> Array:
    """The average row's logits. Terms average 0, and the trees that go with terms add to one score each."""
    shares = row_shares(forest, splits_by_depth(forest))
    votes = np.bincount(forest.nodes["output"], shares * forest.values[:, 0], len(model.link.base))
    return (model.link.base + votes) * model.link.temperature


def _mutual_information(link: Link, mean: Array, term: Term) -> float:
    """The log loss that a term takes off that of the `mean` logits: its mutual information with the class.

    Its variance would not do. A rare class's log odds are the least certain, and so vary most, but matter least.
    """
    logs = link.task.log_probabilities(mean + term.values.reshape(term.rows.size, -1), len(link.classes))
    joint = _as_shares(term.weights.reshape(-1, 1)) * np.exp(logs)
    return max(0.0, float((joint * (logs - np.log(np.maximum(joint.sum(axis=0), _TINY)))).sum()))


def _tree_credits(model: Model, forest: Forest, share: float) -> _Credits:
    """The loss that each tree removed, divided among its splits by their gains. A blend scaled it by `share`."""
    splits = np.flatnonzero(effective_splits(forest))
    trees, gains = np.searchsorted(forest.starts, splits, "right") - 1, forest.nodes["gain"][splits]
    by_tree = np.bincount(trees, gains, len(forest))
    removed = gains / np.maximum(by_tree, _TINY)[trees] * _removed_by_trees(model, forest, by_tree, share)[trees]
    # A search's trees fit much noise, and count on averaging it away. Only trees of residuals hold their variances.
    if (model.terms or model.method == "search") and forest.stats.shape[1] == 1 and len(splits):
        removed *= _beyond_chance(forest, splits)
    return _Credits(forest.nodes["column"][splits], model.rounds[trees], _as_shares(removed))


def _removed_by_trees(model: Model, forest: Forest, gains: Array, share: float) -> Array:
    """For each tree, the loss that its splits removed. `gains` are the falls in impurity that they made."""
    settings, removed = Settings.of(model), np.zeros(len(gains))
    for link, rounds, firsts, _ in model.runs():
        if not rounds:
            continue
        numbers = np.add.outer(firsts, np.arange(len(rounds[0].learners)))
        algorithm = algorithms.of(link)(settings, link)
        removed[numbers] = algorithm.loss_removed(rounds, gains[numbers]).reshape(numbers.shape)
        if model.link.combine == "sum":  # pairs of classes have rows of their own
            steps = np.add.reduceat(forest.values[:, 0] * forest.nodes["weight"], forest.starts[:-1])
            removed[numbers] *= algorithm.tree_weights(steps[numbers] / share)
    return removed


def _beyond_chance(forest: Forest, splits: Array) -> Array:
    """The share of each split's gain that counts.

    It is k g² / (g² + c²), where k is what the ridge left, g is k times the gain, and c is what noise would gain. So a
    split counts little if noise would do as well, and in full if noise would do far worse.
    """
    nodes, kept = forest.nodes[splits], _left_by_ridge(forest, splits)
    gains, by_chance = nodes["gain"] * kept, _CHANCE_GAIN * nodes["weight"] * forest.stats[splits, 0] / nodes["rows"]
    return kept * np.square(gains / np.maximum(np.hypot(gains, by_chance), _TINY))


def _left_by_ridge(forest: Forest, splits: Array) -> Array:
    """The share of each split's step that the ridge penalty left, from 0 to 1.

    Without a penalty, the weighted distance between the two sides' mean votes is in proportion to the root of the
    gain. So their ratio shows what was left, in units of what the least penalised roots kept. The penalty all but
    silences the leaves that hold a few rows of a rare class, and those have the greatest gains.
    """
    weights, means, apart = forest.nodes["weight"], forest.values[:, 0].copy(), np.zeros(len(forest.nodes))
    for parents, left in reversed(splits_by_depth(forest)):
        share = weights[left] / (weights[left] + weights[left + 1])
        difference = means[left] - means[left + 1]
        means[parents] = means[left + 1] + share * difference
        apart[parents] = np.sqrt(share * weights[left + 1]) * np.abs(difference)
    steps = apart[splits] / np.sqrt(np.maximum(forest.nodes["gain"][splits], _TINY))
    whole = np.quantile(steps[np.isin(splits, forest.starts)], 0.9)
    return np.minimum(steps, whole) / whole if whole else np.ones(len(splits))
