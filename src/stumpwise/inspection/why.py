"""Why one row got its prediction: its SHAP values, as a table that adds up to the score that decided it.

Unlike `contributions`, this names the words of a text one by one. For a scorecard it lists the card's own points.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stumpwise.additive.card import Card
from stumpwise.data.matrix import Matrix
from stumpwise.inspection import formatting
from stumpwise.inspection.contributions import contributions, explanation_scale
from stumpwise.inspection.formatting import TableData, Tabular, TextTable, stack_tables
from stumpwise.inspection.margins import format_predictions
from stumpwise.inspection.scorecard import describe_link, in_log_odds
from stumpwise.models.model import Model
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import Predictor


class Reason(NamedTuple):
    """What one column adds to a total.

    Attributes
    ----------
    name : str
        Of the column, or of one word in a text.
    value : str
        The row's value there, as text.
    points : float
        Its SHAP value, on the scale of the learners' votes. For a classifier that has terms, or that a search chose, it
        is in log odds.
    """

    name: str
    value: str
    points: float


class Account(NamedTuple):
    """One total, and what each column adds to the average row's to make it.

    Attributes
    ----------
    subject : str
        What the total speaks for.
    average : float
        The total of an average training row.
    reasons : list of Reason
        The weightiest first. Columns that add nothing are left out.
    total : float
        This row's.
    opening : str
        What `average` is called. On a scorecard it is the starting points, and the reasons are the card's lines.
    """

    subject: str
    average: float
    reasons: list[Reason]
    total: float
    opening: str = "an average row"

    def text(self, most: int | None) -> str:
        """Lay the account out as a table.

        Parameters
        ----------
        most : int or None
            The most reasons to list; the rest share one line. None lists all.

        Returns
        -------
        str
            Aligned lines of text.
        """
        return formatting.align_table(self._lines(most), "<<>")

    def _lines(self, most: int | None) -> list[list[str]]:
        shown = self.reasons[:most]
        if rest := self.reasons[len(shown) :]:
            shown.append(Reason(f"{len(rest):,} more", "", sum(reason.points for reason in rest)))
        lines = [Reason(self.opening, "", self.average), *shown, Reason("total", "", self.total)]
        if isinstance(self.total, int):  # on a scorecard
            figures = [str(line.points) for line in lines]
        else:
            largest = max(abs(line.points) for line in shown or lines)
            figures = formatting.format_points([line.points for line in lines], largest)
        rows = [[line.name, line.value, points] for line, points in zip(lines, figures, strict=True)]
        return [["column", "value", self.subject], *rows]

    def _data(self) -> TableData:
        lines = zip(Reason(self.opening, "", self.average), *self.reasons, strict=True)
        return dict(zip(("column", "value", "points"), lines, strict=True))


@dataclass(frozen=True, repr=False)
class Why(Tabular):
    """Why one row got its prediction.

    It prints as a table of what each column adds to an average row's score. With more than two classes, that score is
    the predicted class's lead over the runner-up.

    Attributes
    ----------
    answer : str
        The prediction, as text.
    probability : float or None
        Of that class. None for regression and for many labels.
    accounts : list of Account
        One, or one for each of many labels.
    note : str
        How to read the totals.

    See Also
    --------
    stumpwise.AdaBoostClassifier.why : Makes one.

    Examples
    --------
    >>> from stumpwise import AdaBoostClassifier
    >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
    >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
    >>> (account,) = model.why(X, row=4).accounts
    >>> account.subject, account.reasons[0].name, round(account.total, 3)
    ('for b', 'x0', 0.526)
    """

    answer: str
    probability: float | None
    accounts: list[Account]
    note: str

    def text(self, most: int | None = 10) -> str:
        """Lay the explanation out as it prints.

        Parameters
        ----------
        most : int or None, default=10
            The most reasons to list for each total; the rest share one line. None lists all.

        Returns
        -------
        str
            Aligned lines of text.
        """
        return "\n\n".join([self._opening(), *(account.text(most) for account in self.accounts), self.note])

    def _opening(self) -> str:
        chance = "" if self.probability is None else f", with probability {self.probability:.3f}"
        return f"Answer: {self.answer}{chance}"

    def _parts(self) -> Iterator[str | TextTable]:
        yield self._opening()
        yield from (TextTable(account._lines(10), "<<>") for account in self.accounts)
        yield self.note

    def _data(self) -> TableData:
        return stack_tables("subject", {account.subject: account._data() for account in self.accounts})

    def __repr__(self) -> str:
        return self.text()


def why(model: Model, row: Matrix) -> Why:
    """Explain a matrix of one encoded row, by exact SHAP values in the unit that the model's report uses."""
    schema, link, unit = model.schema, model.link, explanation_scale(model)
    shares = contributions(model, row, unit, players=np.arange(schema.n_features)).reshape(schema.n_features + 1, -1)
    raw_scores = Predictor(model).raw_scores(row)
    totals, note = _deciding_totals(model if unit == "votes" else in_log_odds(model), raw_scores[0], shares)

    def account(subject: str, points: Array) -> Account:
        order = np.argsort(-np.abs(points[:-1]), kind="stable")
        noise = 1e-12 * np.abs(points[order[0]])  # a column that adds no more than rounding does is left out
        reasons = [
            Reason(
                formatting.feature_name(schema, j),
                formatting.format_cell(schema, j, float(row[0, j])),
                float(points[j]),
            )
            for j in order[np.abs(points[order]) > noise].tolist()
        ]
        return Account(subject, float(points[-1]), reasons, float(points.sum()))

    choices = link.choices(raw_scores)
    probability = float(link.probabilities(raw_scores)[0, choices[0]]) if link.task.one_class_each else None
    accounts = [_card_account(model, row)] if model.card else [account(*total) for total in totals.items()]
    return Why(format_predictions(model, choices)[0], probability, accounts, note)


def _deciding_totals(model: Model, raw_scores: Array, shares: Array) -> tuple[dict[str, Array], str]:
    """The totals that decided the prediction, each by its subject and as its columns' shares; and how to read them."""
    link, names = model.link, formatting.class_names(model)
    unit = "for" if explanation_scale(model) == "votes" else "log odds of"
    if link.combine == "median":
        note = "AdaBoost.R2's answer is a weighted median of its trees, not a sum. This explains their weighted mean."
        return {"adds": shares[:, 0]}, note
    if not link.task.has_classes:
        return {"adds": shares[:, 0]}, describe_link(model)
    if link.task.many_labels or len(names) <= 2:
        subjects = [f"{unit} {name}" for name in formatting.score_names(model)]
        return dict(zip(subjects, shares.T, strict=True)), describe_link(model)
    best, second = np.argsort(-raw_scores, kind="stable")[:2].tolist()
    subject = f"{unit} {names[best]} over {names[second]}"
    if link.combine == "sum":
        return {subject: shares[:, best] - shares[:, second]}, "The total is its lead over the runner-up."
    pair = list(link.pairs()).index((min(best, second), max(best, second)))
    note = "One-vs-one counts wins, which is not a sum. This explains the winner's contest with the runner-up."
    return {subject: shares[:, pair] * (1 if best > second else -1)}, note


def _card_account(model: Model, row: Matrix) -> Account:
    """A row's points on a scorecard, in the order of its reasons."""
    card, schema = Card.of(model), model.schema
    points, reasons = card.points(row), []
    for k in np.argsort(-card.shortfalls(points)[0], kind="stable").tolist():
        (j,) = card.columns[k].features
        value = formatting.format_cell(schema, j, float(row[0, j]))
        reasons.append(Reason(formatting.feature_name(schema, j), value, int(points[0, k])))
    return Account("points", card.start, reasons, int(card.totals(points)[0]), "start with")
