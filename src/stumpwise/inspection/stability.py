"""Whether new rows are like the old: the population stability index (PSI) of a model's score and of each column.

Both sets of rows are put in the same bins. With o and n a bin's shares of the old and the new rows,

    PSI = Σ over bins of (n - o) ln(n / o).

The bins are the old rows' tenths, or their commonest categories or words, with one more for missing values. A card's
columns keep their own bins. A bin that is empty on one side is given half a row there, so that the sum is finite. A
date has the greatest PSI among its time and the parts of its calendar.

A column may change much and matter little. So the columns are ranked by their `shift`: the change in their mean SHAP
value, or on a card their mean points. Over all the columns, these add up to the change in the mean score.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from stumpwise.additive.bin_labels import edge_for_either_precision
from stumpwise.additive.card import Card
from stumpwise.data.matrix import Matrix, is_sparse
from stumpwise.data.schema import Schema
from stumpwise.inspection import formatting
from stumpwise.inspection.contributions import contributions
from stumpwise.inspection.formatting import TableData, Tabular, TextTable
from stumpwise.models.model import Model
from stumpwise.models.terms import Axis, SpecialCodes
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest

_MODERATE, _LARGE = 0.1, 0.25  # the trade's usual limits
_BY_CHANCE = 0.001  # a PSI that like rows would exceed more often than this is no sign of change
_TENTHS, _COMMONEST = np.arange(1, 10) / 10, 20
_SHAP_ROWS, _SHAP_CELLS = 20_000, 1 << 24  # the most rows to average over, and the most values to hold at once
_SHOWN = 30  # columns, in print


class Drift(NamedTuple):
    """How the score, or one column, differs between the old rows and the new.

    Attributes
    ----------
    name : str
        The column's, or "(score)".
    psi : float
        The population stability index.
    change : str
        "large" from a PSI of 0.25, "moderate" from 0.1, and otherwise "small". It is "small" too if the rows are so
        few that chance explains the PSI.
    shift : float or None
        What the change added to the mean score. It is not known for a learner of your own.
    """

    name: str
    psi: float
    change: str
    shift: float | None


@dataclass(frozen=True, repr=False)
class Stability(Tabular):
    """How far a model's score and each of its columns have moved between two sets of rows.

    As a table, it has the score's line first.

    Attributes
    ----------
    score : Drift
        With several classes or labels, it is that of the one that changed most.
    columns : list of Drift
        Those that moved the score most come first.
    unit : str
        That of the shifts, such as "points".
    sizes : tuple of int
        The numbers of old and of new rows.

    See Also
    --------
    stumpwise.AdaBoostClassifier.stability : Makes one.

    Examples
    --------
    >>> from stumpwise import AdaBoostClassifier
    >>> X, y = [[x] for x in range(100)], ["a"] * 50 + ["b"] * 50
    >>> AdaBoostClassifier().fit(X, y).stability(X, X).to_polars().columns
    ['column', 'psi', 'change', 'shift']
    """

    score: Drift
    columns: list[Drift]
    unit: str
    sizes: tuple[int, int]

    def _heading(self) -> str:
        changed = sorted((line for line in self.columns if line.change == "large"), key=lambda line: -line.psi)
        names = formatting.join_names([formatting.printable(line.name) for line in changed], 8)
        return (
            f"From {self.sizes[0]:,} old rows to {self.sizes[1]:,} new, the score's change is {self.score.change} "
            f"(PSI {self.score.psi:.3f}).\n{f'Large changes: {names}.' if changed else 'No column has a large change.'}"
        )

    def _table(self, most: int | None) -> list[list[str]]:
        """The first columns, and any later one whose change is not small."""
        shown = [line for k, line in enumerate(self.columns) if most is None or k < most or line.change != "small"]
        lines = [self.score, *shown]
        shifts = np.array([np.nan if line.shift is None else line.shift for line in lines])
        spelled = formatting.format_points(shifts, 100 * np.abs(np.nan_to_num(shifts)).max())
        table = [["column", "change", "PSI", f"shift in {self.unit}"]]
        for line, shift in zip(lines, spelled, strict=True):
            name = formatting.printable(line.name)
            table.append([name, line.change, f"{line.psi:.3f}", "" if line.shift is None else shift])
        if rest := len(self.columns) - len(shown):
            table.append([formatting.count_of(rest, "other"), "small", "", ""])
        return table

    def text(self, most: int | None = _SHOWN) -> str:
        """Lay it out to be printed.

        Parameters
        ----------
        most : int or None, default=30
            After so many columns, those whose change is small are only counted.

        Returns
        -------
        str
            A summary and a table.
        """
        return f"{self._heading()}\n\n{formatting.align_table(self._table(most), '<<>')}"

    def __repr__(self) -> str:
        return self.text()

    def _parts(self) -> list[str | TextTable]:
        return [self._heading(), TextTable(self._table(_SHOWN), "<<>")]

    def _data(self) -> TableData:
        return dict(
            zip(("column", *Drift._fields[1:]), map(list, zip(self.score, *self.columns, strict=True)), strict=True)
        )


class Rows(NamedTuple):
    """One of the two sets."""

    X: Matrix  # encoded
    raw_scores: Array


def stability(model: Model, schema: Schema, old: Rows, new: Rows) -> Stability:
    """`schema` is that of the rows. It is the model's, unless its learner is the user's own."""
    unit, shifts = _shifts(model, old.X, new.X)
    columns = []
    found: dict[int, list[tuple[float, str]]] = {}
    for j, counts in enumerate(_feature_counts(model, schema, old.X, new.X)):
        found.setdefault(schema.source(j)[0], []).append(_psi(*counts))
    for j, own in found.items():
        columns.append(Drift(schema.title(j), *max(own), None if shifts is None else _largest(shifts[j])))
    columns.sort(key=lambda line: (-abs(line.shift or 0), -line.psi))
    by_score = [score_psi(*pair) for pair in zip(_scores(model, old), _scores(model, new), strict=True)]
    score = Drift("(score)", *max(by_score), None if shifts is None else _largest(shifts.sum(axis=0)))
    return Stability(score, columns, unit, (len(old.raw_scores), len(new.raw_scores)))


def score_psi(old: Array, new: Array) -> tuple[float, str]:
    """The PSI between two sets of scores, and its size in a word."""
    return _psi(*_by_tenths(_Tally.of(old), _Tally.of(new)))


def _scores(model: Model, rows: Rows) -> Array:
    """A line for each score. Among many classes only their differences matter, so there they are probabilities."""
    if model.card:
        card = Card.of(model)
        return card.totals(card.points(rows.X))[None].astype(float)
    return (rows.raw_scores if rows.raw_scores.shape[1] == 1 else model.link.probabilities(rows.raw_scores)).T


def _psi(old: Array, new: Array) -> tuple[float, str]:
    """From the two sets' rows in each bin. For like rows, PSI / (1 / old rows + 1 / new rows) is about chi-squared."""
    filled, sizes = old + new > 0, np.array([old.sum(), new.sum()]).clip(min=1)
    before, after = np.maximum([old[filled], new[filled]], 0.5) / sizes[:, None]
    psi = float((after - before) @ np.log(after / before))
    if psi < _MODERATE or psi <= chdtri(max(len(before) - 1, 1), _BY_CHANCE) * (1 / sizes).sum():
        return psi, "small"
    return psi, "moderate" if psi < _LARGE else "large"


# The rows in each bin.


class _Tally(NamedTuple):
    """A column's distinct values, ascending with NaN last, and the rows of each."""

    values: Array
    rows: Array

    @classmethod
    def of(cls, values: Array, n_zeros: int = 0) -> "_Tally":
        """`n_zeros` are the rows that a sparse column does not store."""
        distinct, rows = np.unique(values, return_counts=True)
        if not n_zeros:
            return cls(distinct, rows)
        at = np.searchsorted(distinct, 0)
        return cls(np.insert(distinct, at, 0), np.insert(rows, at, n_zeros))

    def by_bin(self, axis: Axis) -> Array:
        return np.bincount(axis.bins(self.values), self.rows, axis.size)


def _tally(X: Matrix, j: int) -> _Tally:
    if not is_sparse(X):
        return _Tally.of(X[:, j])
    stored = X.data[slice(*X.indptr[j : j + 2])]
    return _Tally.of(stored, X.shape[0] - len(stored))


def _by_tenths(old: _Tally, new: _Tally, special: SpecialCodes = ()) -> tuple[Array, Array]:
    """A value that fills a tenth gets a bin of its own."""
    ordinary = Axis(0, np.empty(0), special=special).bins(old.values) == 0
    values, rows = old.values[ordinary].astype(np.float64), old.rows[ordinary]
    edges = values[np.searchsorted(rows.cumsum(), _TENTHS * rows.sum())] if len(rows) else values
    edges = np.append(edges, np.nextafter(values[10 * rows >= rows.sum()], -np.inf))
    # So that the same figures fall in the same bins, in either precision.
    axis = Axis(0, np.unique(list(map(edge_for_either_precision, edges.tolist()))), special=special)
    return old.by_bin(axis), new.by_bin(axis)


def _commonest(old: Array, new: Array) -> tuple[Array, Array]:
    """The rows of the categories that are commonest in the two sets together, of the others, and of the last bin."""
    shares = old[:-1] / (old.sum() or 1) + new[:-1] / (new.sum() or 1)
    places = np.append(np.argsort(-shares, kind="stable").argsort().clip(max=_COMMONEST), _COMMONEST + 1)
    return np.bincount(places, old), np.bincount(places, new)


def _word_counts(X: Matrix, first: int, count: int) -> Array:
    """The rows with each of a text's words, and then those with none of them."""
    words = X[:, first : first + count]
    return np.append(np.diff(words.indptr), X.shape[0] - len(np.unique(words.indices)))


def _feature_counts(model: Model, schema: Schema, old: Matrix, new: Matrix) -> Iterator[tuple[Array, Array]]:
    """For each column, and then each part of a date's calendar."""
    old, new = (X.tocsc() if is_sparse(X) else X for X in (old, new))
    axes, first_word = {term.axes[0].feature: term.axes[0] for term in model.terms}, schema.first_word
    for j in range(schema.first_word):
        if j in schema.words:
            yield _commonest(*(_word_counts(X, first_word, len(schema.words[j])) for X in (old, new)))
            first_word += len(schema.words[j])
            continue
        before, after = _tally(old, j), _tally(new, j)
        if model.card and j in axes:
            yield before.by_bin(axes[j]), after.by_bin(axes[j])
        elif j in schema.categories:
            each = Axis(j, groups=np.arange(len(schema.categories[j])))
            yield _commonest(before.by_bin(each), after.by_bin(each))
        else:
            yield _by_tenths(before, after, axes[j].special if j in axes else ())


# What each column's change adds to the mean score.


def _shifts(model: Model, old: Matrix, new: Matrix) -> tuple[str, Array | None]:
    """Their unit, and the shifts by column and score."""
    if not isinstance(model.learners, Forest):
        return "the score", None
    if model.card:
        card, sources = Card.of(model), formatting.source_columns(model.schema)
        moved = card.points(new).mean(axis=0) - card.points(old).mean(axis=0)
        places = sources[[term.features[0] for term in card.columns]]
        return "points", np.bincount(places, moved, model.schema.n_columns)[:, None]
    link = model.link
    scale = "log_odds" if link.task.has_classes and link.combine == "sum" else "votes"
    unit = "the log of the prediction" if link.algorithm.log_link else "the prediction"
    if link.task.has_classes:
        unit = scale.replace("_", " ") + (f" of {formatting.score_names(model)[0]}" if len(link.base) == 1 else "")
    return unit, _mean_contributions(model, new, scale) - _mean_contributions(model, old, scale)


def _mean_contributions(model: Model, X: Matrix, scale: str) -> Array:
    n_rows, shape = X.shape[0], (model.schema.n_columns + 1, len(model.link.base))
    rows = np.sort(np.random.default_rng(0).choice(n_rows, min(n_rows, _SHAP_ROWS), replace=False))
    batches = np.array_split(rows, min(len(rows), 1 + len(rows) * shape[0] * shape[1] // _SHAP_CELLS))
    total = np.sum([contributions(model, X[batch], scale).sum(axis=0) for batch in batches], axis=0)
    return total.reshape(shape)[:-1] / len(rows)


def _largest(shifts: Array) -> float:
    """Of one column's shifts in the several scores."""
    return float(shifts[np.abs(shifts).argmax()])
