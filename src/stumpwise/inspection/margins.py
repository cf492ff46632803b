"""How firmly each row is classified, and the rows that the model fits worst."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from stumpwise.inspection import formatting
from stumpwise.inspection.formatting import Cells, Data, Ids, Tabular, renamed, spelled, taken
from stumpwise.inspection.rules import alphas
from stumpwise.models.model import Model
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest
from stumpwise.tree.term_trees import lowered


def _greatest_lead(model: Model) -> Array | float:
    """The lead that a class, or each label, would have if every learner backed it as strongly as it can."""
    link, forest = model.link, lowered(model) if isinstance(model.learners, Forest) else model.learners
    if link.combine == "vote":
        return len(link.classes) - 1 / 3  # all its contests, and the two thirds of a win that break ties
    apart = link.task.many_labels or len(link.base) == 1
    if not isinstance(forest, Forest):
        alpha = alphas(model)  # SAMME.R's log probabilities end at machine epsilon
        most = (
            alpha if alpha is not None else model.weights * -np.log(np.finfo(float).eps) * max(0.5, len(link.base) - 1)
        )
        outputs = [learner.first_output for learner in forest]
    elif forest.values.shape[1] > 1 and apart:
        return np.abs(link.base) + np.maximum.reduceat(np.abs(forest.values), forest.starts[:-1]).sum(axis=0)
    else:
        leads = np.ptp(forest.values, axis=1) if forest.values.shape[1] > 1 else np.abs(forest.values[:, 0])
        most, outputs = np.maximum.reduceat(leads, forest.starts[:-1]), forest.nodes["output"][forest.starts[1:] - 1]
    return np.abs(link.base) + np.bincount(outputs, most, len(link.base)) if apart else np.ptp(link.base) + most.sum()


def margins(model: Model, raw_scores: Array, y: Array) -> Array:
    """The right answer's lead over the best wrong one, from -1 to 1; for many labels, a column for each."""
    cut = model.link.cut
    if y.ndim == 2 or raw_scores.shape[1] == 1:
        leads = np.where(y.reshape(raw_scores.shape), raw_scores - cut, cut - raw_scores).reshape(y.shape)
        leads = np.abs(leads) if len(model.link.classes) == 1 and y.ndim == 1 else leads
    else:
        rows, others = np.arange(len(y)), raw_scores.copy()
        others[rows, y] = -np.inf
        leads = raw_scores[rows, y] - others.max(axis=1)
    return np.clip(leads / np.maximum(_greatest_lead(model) + abs(cut), 1e-300), -1, 1)


@dataclass(frozen=True, repr=False)
class HardRows(Tabular):
    """The rows that a model fits worst, the hardest first.

    Boosting ends up weighing these most, and wrong labels gather among them.

    Attributes
    ----------
    rows : ndarray of int
        Their positions in X.
    actual : list of str
        Their targets, as text.
    predicted : list of str
        The model's answers, as text.
    values : ndarray of float
        Each row's margin (its lowest, for many labels), or for regression its prediction less its target.
    measure : {'margin', 'error'}
        Which of those `values` holds.
    ids : dict of ndarray
        Their ids by name: those that were given, or else the index of a pandas frame.
    answers : dict
        'actual' and 'predicted' as classes or numbers. Many labels are as text.

    See Also
    --------
    stumpwise.AdaBoostClassifier.hardest_rows : Makes one.

    Examples
    --------
    >>> from stumpwise import AdaBoostClassifier
    >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
    >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
    >>> model.hardest_rows([[0], [1], [4]], ["a", "b", "b"], count=1)
    row  actual  predicted   margin
      1  b       a          -0.1760
    """

    rows: Array
    actual: list[str]
    predicted: list[str]
    values: Array
    measure: str
    ids: dict[str, Array]
    answers: Data

    def table(self, row_names: ArrayLike | None = None, noun: str = "row") -> list[list[str]]:
        """Spell the rows out as cells.

        Parameters
        ----------
        row_names : array-like of shape (n_samples,), default=None
            What to call each row of X; by default, its position.
        noun : str, default='row'
            The word for a row in the headings.

        Returns
        -------
        list of list of str
            The headings, then the cells of each line.
        """
        names = self.rows if row_names is None else np.asarray(row_names)[self.rows]
        values = [format(value, "+z.4f" if self.measure == "margin" else "+z.6g") for value in self.values]
        ids = renamed(self.ids, [noun, "actual", "predicted", self.measure])
        rows = zip(map(str, names), *map(spelled, ids.values()), self.actual, self.predicted, values, strict=True)
        return [[noun, *map(formatting.plain, ids), "actual", "predicted", self.measure], *map(list, rows)]

    def text(self, row_names: ArrayLike | None = None, noun: str = "row") -> str:
        """Lay the rows out as they print.

        Parameters
        ----------
        row_names : array-like of shape (n_samples,), default=None
            What to call each row of X; by default, its position.
        noun : str, default='row'
            The word for a row in the headings.

        Returns
        -------
        str
            Aligned lines of text.
        """
        return formatting.aligned(self.table(row_names, noun), self._align)

    @property
    def _align(self) -> str:
        return f">{'<' * len(self.ids)}<<>"

    def _parts(self) -> list[Cells]:
        return [Cells(self.table(), self._align)]

    def _data(self) -> Data:
        figures = {**self.answers, self.measure: self.values}
        ids = renamed(self.ids, ["row", *figures])
        return {"row": self.rows, **ids, **figures}

    def __repr__(self) -> str:
        return self.text()


def spelled_answers(model: Model, choices: Array) -> list[str]:
    if not model.link.task.has_classes:
        return [formatting.number(value) for value in choices.tolist()]
    names = formatting.class_names(model)
    if choices.ndim == 2:
        return [f"{{{formatting.listing([names[k] for k in np.flatnonzero(row)])}}}" for row in choices]
    return [names[k] for k in choices]


def hardest_rows(model: Model, raw_scores: Array, y: Array, count: int = 10, ids: Ids | None = None) -> HardRows:
    """The rows of lowest margin, which boosting ends up weighing most; for regression, those of greatest error."""
    if count < 1:
        raise ValueError(f"count must be at least 1, not {count}")
    regression = not model.link.task.has_classes
    values = raw_scores[:, 0] - y if regression else margins(model, raw_scores, y).reshape(len(y), -1).min(axis=1)
    ease = -np.abs(values) if regression else values
    last = min(count, len(y)) - 1
    near = np.flatnonzero(ease <= np.partition(ease, last)[last])
    rows = near[np.argsort(ease[near], kind="stable")[:count]]
    choices = {"actual": y[rows], "predicted": model.link.choices(raw_scores[rows])}
    texts = {name: spelled_answers(model, part) for name, part in choices.items()}
    answers = {name: model.link.task.answers(part, model.link.classes) for name, part in choices.items()}
    return HardRows(
        rows=rows,
        actual=texts["actual"],
        predicted=texts["predicted"],
        values=values[rows],
        measure="error" if regression else "margin",
        ids=taken(ids or {}, rows),
        answers=texts if model.link.task.many_labels else answers,
    )
