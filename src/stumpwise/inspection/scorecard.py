"""A model as a table of points: stumps folded into one step function for each column, or a card as it is.

A stump looks at one column, so all the stumps on a column add up to one step function, and the model's score is

    Σ over stumps of α h(x) = base + Σ over columns j of steps_j(x_j).

The functions at the end put into words how such a total becomes a prediction and a probability.
"""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stumpwise.additive import bin_labels
from stumpwise.additive.card import Card
from stumpwise.data.calendar import PARTS
from stumpwise.data.schema import Schema
from stumpwise.inspection import formatting
from stumpwise.inspection.formatting import TableData, Tabular, TextTable
from stumpwise.models.model import Link, Model
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import StepFunctions, can_fold

MOST_SCORES = 6  # that can be told apart in one picture
_HEADING = "Scorecard: add the points of one line from each column."


class Steps(NamedTuple):
    """One column's points. A row gets exactly one step's.

    Attributes
    ----------
    name : str
        Of the column, of a part of its dates, or of one word in a text.
    feature : int
        Its position. Parts of dates and then words are numbered after all the columns.
    kind : str
        What it holds: 'number', 'datetime', 'duration', 'category', 'word', or a date's 'hour', 'weekday',
        'day_of_month' or 'day_of_year'.
    labels : list of str
        Each step in words. Any special codes follow the ranges. The last is for missing values, except in a word's.
    points : ndarray of shape (n_steps, n_scores)
        What each step adds to each score.
    thresholds : ndarray
        Exact. Step k of an ordered column holds the values up to and including `thresholds[k]`.
    categories : list of list
        In a column of categories, those of each step but the last. If one is "(blank)", missing values go with it.
    rows : ndarray or None
        The training rows in each step. Only a `ScorecardClassifier` knows them.
    bad_rates : ndarray or None
        The share of those that were bad, by weight; NaN where there were none.
    """

    name: str
    feature: int
    kind: str
    labels: list[str]
    points: Array
    thresholds: Array
    categories: list[list[object]]
    rows: Array | None = None
    bad_rates: Array | None = None


@dataclass(frozen=True, repr=False)
class Scorecard(Tabular):
    """A model of stumps, or a `ScorecardClassifier`, as a table of points.

    A row's score is `base` plus the points of one step from each of `columns`.

    Attributes
    ----------
    base : ndarray of shape (n_scores,)
        The points that every row starts with.
    columns : list of Steps
        The columns that matter: for stumps, the widest range of points first; otherwise in the table's order.
    scores : list of str
        What each score speaks for when it is high.
    conversion : str
        How a score becomes a prediction and a probability, in words.
    temperature : float
        The factor on the scores in that conversion.
    even : float
        The score at which the odds are even, which is taken off before that factor. For stumps it is usually 0.
    cut : float
        For two classes, the score at which the prediction changes. A `threshold` or `cutoff` moves it.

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
    even: float = 0.0
    cut: float = 0.0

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
            Each with its sign; or whole points as they are.
        """
        if self._is_card:
            return [f"{value:z.0f}" for value in points]
        widest = float(np.ptp(self.columns[0].points, axis=0).max()) if self.columns else 1.0
        return formatting.format_points(points, widest)

    @property
    def _is_card(self) -> bool:
        """Whether it is a `ScorecardClassifier`'s, whose points are whole and whose steps have counts."""
        return bool(self.columns) and self.columns[0].rows is not None

    def table(self) -> list[list[str]]:
        """Lay the card out as cells of text.

        Returns
        -------
        list of list of str
            The headings, the starting points, and a line for each step. Only a column's first line names it.
        """
        more = ["rows", "bad rate"] if self._is_card else []
        lines = [["column", "value", *(["points"] if len(self.scores) == 1 else self.scores), *more]]
        lines.append(["start with", "", *self.spelled(self.base), *[""] * len(more)])
        for steps in self.columns:
            for k, (label, points) in enumerate(zip(steps.labels, steps.points, strict=True)):
                lines.append(["" if k else steps.name, label, *self.spelled(points)])
                if steps.rows is not None and steps.bad_rates is not None:
                    rate = steps.bad_rates[k]
                    lines[-1] += [f"{steps.rows[k]:,}", "" if np.isnan(rate) else f"{rate:.1%}"]
        return lines

    def _wrapped_table(self) -> Iterator[list[str]]:
        for name, label, *figures in self.table():
            first, *rest = textwrap.wrap(label, 60, break_long_words=False, break_on_hyphens=False) or [""]
            yield [name, first, *figures]
            yield from (["", f"  {line}", *[""] * len(figures)] for line in rest)

    def __repr__(self) -> str:
        table = formatting.align_table(self._wrapped_table(), "<<>")
        return f"{_HEADING}\n\n{table}\n\n{self.conversion}"

    def _parts(self) -> Iterator[str | TextTable]:
        yield from (_HEADING, TextTable(self.table(), "<<>"), self.conversion)

    def _data(self) -> TableData:
        points = np.vstack([self.base, *(steps.points for steps in self.columns)])
        names = ["points"] if len(self.scores) == 1 else [f"points_{score}" for score in self.scores]
        return {
            "column": ["start with", *(steps.name for steps in self.columns for _ in steps.labels)],
            "value": ["", *(label for steps in self.columns for label in steps.labels)],
            **dict(zip(names, points.T, strict=True)),
        }


def most_moved_scores(points: Array) -> Array:
    """The few scores that a table of (steps, scores) moves most, in order."""
    return np.sort(np.argsort(-np.ptp(points, axis=0), kind="stable")[:MOST_SCORES])


def has_scorecard(model: Model) -> bool:
    """Whether the model is a card, or a sum of stumps alone."""
    if model.terms or not model.n_rounds:
        return bool(model.card)
    return can_fold(model.learners, model.link, model.schema)


def check_scorecard(model: Model) -> None:
    """Refuse a model that has no scorecard, and say how to read it instead."""
    if has_scorecard(model):
        return
    formatting.check_built_in(model, "a scorecard")
    if model.link.combine == "median":
        raise ValueError(
            "AdaBoost.R2 predicts a median of its trees, not a sum, so it has no scorecard. "
            "Read its rules, or fit with algorithm='squared' and max_depth=1"
        )
    if model.terms or not model.n_rounds:
        raise ValueError(
            "an additive model's curves are too fine for a scorecard. Read them with terms and plot_terms, "
            "or fit a ScorecardClassifier"
        )
    instead = "terms and plot_terms" if model.link.combine == "sum" else "rules"
    raise ValueError(f"only stumps fold into a scorecard, of up to 16 million cells. Read this model with {instead}")


def scorecard(model: Model) -> Scorecard:
    """The model as a table of points. For stumps they add up to the textbook's score: the sum of alpha times h."""
    check_scorecard(model)
    if model.card:
        return _card_as_scorecard(model)
    forest = formatting.forest_of(model, "a scorecard")
    schema, folded = model.schema, StepFunctions(forest, model.link, model.schema.n_features)
    base, columns = folded.base.copy(), []
    noise = 1e-12 * np.abs(forest.values).max()  # votes that cancel, but for rounding
    for k, j in enumerate(folded.used.columns.tolist()):
        part = slice(folded.starts[k], folded.starts[k + 1])
        table = folded.table[part]
        if schema.kind(j) == "word":  # it gives points only where it is present, so its absence goes into the base
            base += table[0]
            points = table[[-2, 0]] - table[0]
            steps = Steps(formatting.feature_name(schema, j), j, "word", ["yes", "no"], points, np.empty(0), [])
        elif folded.categorical[k]:
            steps = _category_steps(schema, j, table)
        else:
            steps = _threshold_steps(schema, j, table, folded.thresholds[part][:-1], noise)
        if np.ptp(steps.points, axis=0).max() > noise:
            columns.append(steps)
        else:
            base += steps.points[0]
    columns.sort(key=lambda steps: -np.ptp(steps.points, axis=0).max())
    link, scores = model.link, formatting.score_names(model)
    return Scorecard(base, columns, scores, describe_link(model), link.temperature, _even_score(link), link.cut)


def _card_as_scorecard(model: Model) -> Scorecard:
    card, schema, columns = Card.of(model), model.schema, []
    for term in card.columns:
        (axis,), (j,) = term.axes, term.features
        edges = np.empty(0) if axis.edges is None else axis.edges
        groups = bin_labels.categories_by_bin(axis, schema) if axis.edges is None else []
        name, labels = formatting.feature_name(schema, j), bin_labels.format_bins(axis, schema)
        points, rates = term.values.astype(np.int64), card.bad_rates(term)
        columns.append(Steps(name, j, schema.kind(j), labels, points, edges, groups, term.rows, rates))
    good = formatting.class_names(model)[1 - card.bad]
    even = card.scale.even
    cut = even if card.cutoff is None else card.cutoff
    return Scorecard(np.array([card.start]), columns, [good], describe_link(model), card.scale.point, even, cut)


def _category_steps(schema: Schema, j: int, table: Array) -> Steps:
    """Categories with equal points share a step, and the highest comes first."""
    groups: dict[tuple[float, ...], list[object]] = {}
    for code, category in enumerate(schema.categories[j]):
        groups.setdefault(tuple(table[min(code, len(table) - 1)]), []).append(category)
    ordered = sorted(groups, reverse=True)
    labels = [
        formatting.join_names([formatting.printable(category) for category in groups[points]]) for points in ordered
    ]
    name, points = formatting.feature_name(schema, j), np.array([*ordered, table[-1]])
    return Steps(name, j, "category", [*labels, "missing or new"], points, np.empty(0), [groups[p] for p in ordered])


def _threshold_steps(schema: Schema, j: int, table: Array, ends: Array, noise: float) -> Steps:
    """Neighbouring steps are merged where their points differ by no more than `noise`."""
    if schema.kind(j) in PARTS:  # whose values are whole
        ends = np.floor(ends)
    ends, wide = np.unique(ends, return_index=True)  # a repeated threshold leaves steps that no value falls in
    changes = np.append(np.abs(np.diff(table[wide], axis=0)).max(axis=1) > noise, True)
    thresholds, points = ends[changes][:-1], table[np.append(wide[changes], -1)]
    labels = formatting.bin_ranges(thresholds.tolist(), schema.kind(j))
    return Steps(formatting.feature_name(schema, j), j, schema.kind(j), [*labels, "missing"], points, thresholds, [])


# From a total to a prediction, in words.


def describe_link(model: Model) -> str:
    """How the model's scores become its predictions and probabilities."""
    if model.card:
        return _describe_point_scale(model)
    link, names, scaled = model.link, formatting.class_names(model), _times_temperature(model.link)
    if link.algorithm.log_link:
        return "The prediction is exp(total)."
    if not link.task.has_classes:
        return f"The total is the prediction{', unless it is below 0' if link.nonnegative else ''}."
    if link.task.many_labels:
        return f"A label is present if its total is above 0, with probability 1 / (1 + exp(-{scaled}))."
    if len(names) == 1:
        return f"There is one class, so the answer is always {names[0]}."
    if len(names) == 2:
        return f"{decision_rule(model)} {_describe_probability(model)}"
    if link.combine == "vote":
        return "A total above 0 is a win for the class named first, and any other a loss. Most wins decide the answer."
    return f"The answer is the class with the highest total. Probabilities are proportional to exp({scaled})."


def decision_rule(model: Model) -> str:
    """The total at which the prediction changes between two classes."""
    link, (first, second) = model.link, formatting.class_names(model)
    if link.threshold is None:
        return f"The answer is {second} if the total is above 0, and otherwise {first}."
    return (
        f"The answer is {second} if its probability reaches the threshold of "
        f"{formatting.format_number(link.threshold)}, which it does if the total is above "
        f"{round(link.cut, 12):z.6g}, and otherwise {first}."
    )


def in_log_odds(model: Model) -> Model:
    """The model without its temperature and offset, for describing totals that have those in them already."""
    return replace(model, link=replace(model.link, temperature=1.0, offset=0.0))


def _describe_point_scale(model: Model) -> str:
    card, names = Card.of(model), formatting.class_names(model)
    bad, good, scale = names[card.bad], names[1 - card.bad], card.scale
    return (
        f"The bad class is {bad} and the good class is {good}: more points are safer. At {scale.base_score} points "
        f"the odds are {scale.odds:g} good to 1 bad, and every {scale.points_to_double} more points double them. "
        f"Below {'' if card.cutoff is None else 'the cut-off of '}{card.least_approved} points, the answer is {bad}."
    )


def _even_score(link: Link) -> float:
    """The score at which the odds are even."""
    return -link.offset / link.temperature if link.offset else 0.0


def _describe_probability(model: Model) -> str:
    even = _even_score(model.link)
    total, between = "total", ""
    if even:  # the offset may bring a row to even odds, but not past them
        total = f"(total {'-' if even > 0 else '+'} {abs(even):.6g})"
        between = f", but about a half for totals between 0 and {even:.6g}"
    formula = f"1 / (1 + exp(-{_times_temperature(model.link, total)}))"
    return f"The probability of {formatting.class_names(model)[1]} is {formula}{between}."


def _times_temperature(link: Link, total: str = "total") -> str:
    return total if link.temperature == 1 else f"{link.temperature:.6g} × {total}"
