"""How firmly each row is classified, and the rows that the model fits worst.

    margin = (the true class's score - the best other class's) / the greatest lead that the learners could give

It runs from -1 to 1, and is negative where the model is wrong. For two classes under SAMME it is the textbook's
y Σ α h(x) / Σ α. A model's `threshold` moves its zero, so that its sign always agrees with `predict`.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from stumpwise.inspection import formatting
from stumpwise.inspection.formatting import Ids, TableData, Tabular, TextTable, format_ids, rename_ids, take_ids
from stumpwise.inspection.rules import alphas
from stumpwise.models.model import Model
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest
from stumpwise.tree.term_trees import whole_forest


def margins(model: Model, raw_scores: Array, y: Array) -> Array:
    """Each row's margin, from -1 to 1; for many labels, a column for each."""
    cut = model.link.cut
    if y.ndim == 2 or raw_scores.shape[1] == 1:
        leads = np.where(y.reshape(raw_scores.shape), raw_scores - cut, cut - raw_scores).reshape(y.shape)
        if len(model.link.classes) == 1 and y.ndim == 1:  # the only class is never wrong
            leads = np.abs(leads)
    else:
        rows, others = np.arange(len(y)), raw_scores.copy()
        others[rows, y] = -np.inf
        leads = raw_scores[rows, y] - others.max(axis=1)
    return np.clip(leads / np.maximum(_greatest_lead(model) + abs(cut), 1e-300), -1, 1)


def _greatest_lead(model: Model) -> Array | float:
    """The lead that a class, or each label, would have if every learner backed it as strongly as it can."""
    link = model.link
    if link.combine == "vote":
        return len(link.classes) - 1 / 3  # all its contests, and the two thirds of a win that break ties
    by_sign = link.task.many_labels or len(link.base) == 1  # each score is compared with 0, and not with the others

    # Find the most that each learner can add to a lead, and the score that it adds to.
    if not isinstance(model.learners, Forest):
        most = alphas(model)
        if most is None:  # SAMME.R, whose log probabilities end at that of machine epsilon
            most = model.weights * -np.log(np.finfo(float).eps) * max(0.5, len(link.base) - 1)
        outputs = [learner.first_output for learner in model.learners]
    else:
        forest = whole_forest(model)
        roots, wide = forest.starts[:-1], forest.values.shape[1] > 1
        if wide and by_sign:  # every tree votes on every label
            return np.abs(link.base) + np.maximum.reduceat(np.abs(forest.values), roots).sum(axis=0)
        leads = np.ptp(forest.values, axis=1) if wide else np.abs(forest.values[:, 0])
        most, outputs = np.maximum.reduceat(leads, roots), forest.nodes["output"][forest.starts[1:] - 1]

    if by_sign:
        return np.abs(link.base) + np.bincount(outputs, most, len(link.base))
    return np.ptp(link.base) + most.sum()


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
        The model's predictions, as text.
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
    answers: TableData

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
        ids = rename_ids(self.ids, [noun, "actual", "predicted", self.measure])
        rows = zip(map(str, names), *map(format_ids, ids.values()), self.actual, self.predicted, values, strict=True)
        return [[noun, *map(formatting.printable, ids), "actual", "predicted", self.measure], *map(list, rows)]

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
        return formatting.align_table(self.table(row_names, noun), self._align)

    @property
    def _align(self) -> str:
        return f">{'<' * len(self.ids)}<<>"

    def _parts(self) -> list[TextTable]:
        return [TextTable(self.table(), self._align)]

    def _data(self) -> TableData:
        figures = {**self.answers, self.measure: self.values}
        ids = rename_ids(self.ids, ["row", *figures])
        return {"row": self.rows, **ids, **figures}

    def __repr__(self) -> str:
        return self.text()


def format_predictions(model: Model, choices: Array) -> list[str]:
    """Class numbers, rows of labels or values, as text."""
    if not model.link.task.has_classes:
        return [formatting.format_number(value) for value in choices.tolist()]
    names = formatting.class_names(model)
    if choices.ndim == 2:
        return [f"{{{formatting.join_names([names[k] for k in np.flatnonzero(row)])}}}" for row in choices]
    return [names[k] for k in choices]


def hardest_rows(model: Model, raw_scores: Array, y: Array, count: int = 10, ids: Ids | None = None) -> HardRows:
    """The rows of lowest margin, which boosting ends up weighing most; for regression, those of greatest error."""
    if count < 1:
        raise ValueError(f"count must be at least 1, not {count}")
    regression = not model.link.task.has_classes
    if regression:
        values = model.link.choices(raw_scores) - y
    else:
        values = margins(model, raw_scores, y).reshape(len(y), -1).min(axis=1)
    ease = -np.abs(values) if regression else values
    # Only the hardest need sorting. All that tie with the last of them are kept, so that the earlier row wins.
    last = min(count, len(y)) - 1
    near = np.flatnonzero(ease <= np.partition(ease, last)[last])
    rows = near[np.argsort(ease[near], kind="stable")[:count]]
    choices = {"actual": y[rows], "predicted": model.link.choices(raw_scores[rows])}
    texts = {name: format_predictions(model, part) for name, part in choices.items()}
    answers = {name: model.link.task.predictions(part, model.link.classes) for name, part in choices.items()}
    return HardRows(
        rows=rows,
        actual=texts["actual"],
        predicted=texts["predicted"],
        values=values[rows],
        measure="error" if regression else "margin",
        ids=take_ids(ids or {}, rows),
        answers=texts if model.link.task.many_labels else answers,
    )
