"""Stumps folded into one step function for each column."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stumpwise.core.model import Model
from stumpwise.core.schema import Schema
from stumpwise.inspection import formatting
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import StepFunctions, can_fold


class Steps(NamedTuple):
    """One column's points. A row gets exactly one step's.

    Attributes
    ----------
    name : str
        Of the column, or of one word in a text.
    feature : int
        Its position. Words are numbered after all the columns.
    kind : {'number', 'datetime', 'duration', 'category', 'word'}
        What it holds.
    labels : list of str
        Each step in words. The last is for missing values, except in a word's.
    points : ndarray of shape (n_steps, n_scores)
        What each step adds to each score.
    thresholds : ndarray
        Exact. Step k of an ordered column holds the values up to and including `thresholds[k]`.
    categories : list of list
        In a column of categories, those of each step but the last.
    """

    name: str
    feature: int
    kind: str
    labels: list[str]
    points: Array
    thresholds: Array
    categories: list[list[object]]


@dataclass(frozen=True, repr=False)
class Scorecard:
    """A model of stumps as a table of points.

    A row's score is `base` plus the points of one step from each of `columns`.

    Attributes
    ----------
    base : ndarray of shape (n_scores,)
        The points that every row starts with.
    columns : list of Steps
        The columns that matter, the widest range of points first.
    scores : list of str
        What each score speaks for when it is high.
    conversion : str
        How a score becomes an answer and a probability, in words.
    temperature : float
        The factor on the scores in that conversion.

    See Also
    --------
    stumpwise.AdaBoostClassifier.scorecard : Makes one.

    Examples
    --------
    >>> from stumpwise import AdaBoostClassifier
    >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
    >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
    >>> card = model.scorecard()
    >>> card.columns[0].labels
    ['≤ 2.5', '> 2.5 and ≤ 5.5', '> 5.5 and ≤ 8.5', '> 8.5', 'missing']
    >>> (card.base + card.columns[0].points[1]).round(3)
    array([0.526])
    """

    base: Array
    columns: list[Steps]
    scores: list[str]
    conversion: str
    temperature: float

    @property
    def fits_a_page(self) -> bool:
        """Whether it has few enough scores to print side by side."""
        return len(self.scores) <= 10

    def spelled(self, points: Array) -> list[str]:
        """Spell points with a number of decimals that suits the whole card.

        Parameters
        ----------
        points : ndarray of shape (n_scores,)
            Such as `base`, or one step's.

        Returns
        -------
        list of str
            Each with its sign.
        """
        widest = float(np.ptp(self.columns[0].points, axis=0).max()) if self.columns else 1.0
        return formatting.points(points, widest)

    def _rows(self) -> Iterator[list[str]]:
        yield ["column", "value", *(["points"] if len(self.scores) == 1 else self.scores)]
        yield ["start with", "", *self.spelled(self.base)]
        for steps in self.columns:
            for k, (label, points) in enumerate(zip(steps.labels, steps.points, strict=True)):
                first, *rest = textwrap.wrap(label, 60, break_long_words=False, break_on_hyphens=False)
                yield ["" if k else steps.name, first, *self.spelled(points)]
                yield from (["", f"  {line}", *[""] * len(points)] for line in rest)

    def __repr__(self) -> str:
        table = formatting.aligned(self._rows(), "<<>")
        return f"Scorecard: add the points of one line from each column.\n\n{table}\n\n{self.conversion}"


def scorecard(model: Model) -> Scorecard:
    """The model as a table of points, which add up to the textbook's score: the sum of alpha times h."""
    forest = formatting.forest_of(model, "a scorecard")
    if model.link.combine == "median":
        raise ValueError(
            "AdaBoost.R2 predicts a median of its trees, not a sum, so it has no scorecard. "
            "Read its rules, or fit with algorithm='squared' and max_depth=1"
        )
    if not can_fold(model):
        raise ValueError(
            "only stumps fold into a scorecard, of up to 16 million cells. Read this model's rules instead"
        )
    schema, folded = model.schema, StepFunctions(forest, model.link, model.schema.n_features)
    base, columns = folded.base.copy(), []
    noise = 1e-12 * np.abs(forest.values).max()  # votes that cancel, but for rounding
    for k, j in enumerate(folded.used.columns.tolist()):
        part = slice(folded.starts[k], folded.starts[k + 1])
        table = folded.table[part]
        if j >= schema.n_columns:
            base += table[0]
            points = table[[-2, 0]] - table[0]
            steps = Steps(formatting.feature_name(schema, j), j, "word", ["yes", "no"], points, np.empty(0), [])
        elif folded.categorical[k]:
            steps = _by_category(schema, j, table)
        else:
            steps = _by_threshold(schema, j, table, folded.thresholds[part][:-1], noise)
        if np.ptp(steps.points, axis=0).max() > noise:
            columns.append(steps)
        else:
            base += steps.points[0]
    columns.sort(key=lambda steps: -np.ptp(steps.points, axis=0).max())
    return Scorecard(base, columns, formatting.score_names(model), conversion(model), model.link.temperature)


def _by_category(schema: Schema, j: int, table: Array) -> Steps:
    groups: dict[tuple[float, ...], list[object]] = {}
    for code, category in enumerate(schema.categories[j]):
        groups.setdefault(tuple(table[min(code, len(table) - 1)]), []).append(category)
    ordered = sorted(groups, reverse=True)
    labels = [formatting.listing([formatting.plain(category) for category in groups[points]]) for points in ordered]
    name, points = formatting.feature_name(schema, j), np.array([*ordered, table[-1]])
    return Steps(name, j, "category", [*labels, "missing or new"], points, np.empty(0), [groups[p] for p in ordered])


def _by_threshold(schema: Schema, j: int, table: Array, ends: Array, noise: float) -> Steps:
    ends, wide = np.unique(ends, return_index=True)  # a repeated threshold leaves steps that no value falls in
    changes = np.append(np.abs(np.diff(table[wide], axis=0)).max(axis=1) > noise, True)
    thresholds, points = ends[changes][:-1], table[np.append(wide[changes], -1)]
    edges = formatting.sides(thresholds.tolist(), schema.kind(j))
    between = [f"{low[1]} and {high[0]}" for low, high in zip(edges, edges[1:], strict=False)]
    labels = [edges[0][0], *between, edges[-1][1]] if edges else ["any value"]
    return Steps(formatting.feature_name(schema, j), j, schema.kind(j), [*labels, "missing"], points, thresholds, [])


def conversion(model: Model) -> str:
    """How the model's scores become its answers and probabilities."""
    link, names, t = model.link, formatting.class_names(model), f"{model.link.temperature:.6g}"
    if not link.task.has_classes:
        return "The total is the prediction."
    if link.task.many_labels:
        return f"A label is present if its total is above 0, with probability 1 / (1 + exp(-{t} × total))."
    if len(names) == 1:
        return f"There is one class, so the answer is always {names[0]}."
    if len(names) == 2:
        chance = f"The probability of {names[1]} is 1 / (1 + exp(-{t} × total))."
        return f"The answer is {names[1]} if the total is above 0, and otherwise {names[0]}. {chance}"
    if link.combine == "vote":
        return "A total above 0 is a win for the class named first, and any other a loss. Most wins decide the answer."
    return f"The answer is the class with the highest total. Probabilities are proportional to exp({t} × total)."
