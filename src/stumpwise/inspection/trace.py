"""Every round's error, vote, normaliser, bounds and row weights, replayed from a finished model."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from stumpwise import algorithms
from stumpwise.algorithms.base import Algorithm
from stumpwise.algorithms.settings import Settings
from stumpwise.core.dataset import Dataset
from stumpwise.core.matrix import Matrix, is_sparse
from stumpwise.core.model import History, Model
from stumpwise.inspection import formatting
from stumpwise.inspection.replay import as_in_training, checkable, measure, problems
from stumpwise.inspection.rules import Describer, alphas
from stumpwise.inspection.samples import LabelledRows
from stumpwise.inspection.staged import staged_errors
from stumpwise.inspection.tables import Cells, Data, Tabular, stacked
from stumpwise.inspection.weights import Weights
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest

_PRINTED_ROWS = 200  # the most whose weights are looked at for printing
_PRINTED_GROUPS = 8  # of rows that always weigh alike


@dataclass(frozen=True, repr=False)
class Trace(Tabular):
    """A model's rounds, replayed.

    Each array but `rows` has an entry for each round. One that means nothing for the algorithm is None, and so is a
    bound that is not proved. It prints as a table.

    Attributes
    ----------
    learners : list of str
        Each learner in one line.
    error : ndarray
        The learner's error, under the weights that it was given.
    alpha : ndarray or None
        The textbook's weight.
    z : ndarray or None
        The factor by which the weights' total changed, before they were scaled back to 1.
    bound : ndarray or None
        On `train_error`, from the product of `z` so far.
    edge_bound : ndarray or None
        On that bound: exp(-2 * sum((1/2 - error)**2)).
    train_error : ndarray
        The ensemble's error, by starting weight. For regression, the mean squared error.
    wrong : ndarray or None
        The count of rows that the ensemble gets wrong.
    weights : Weights
        The rows' shares of the weight: item 0 at the start, and item t after round t.
    rows : ndarray
        The positions of the rows that took part.
    as_trained : bool or None
        Whether these rows and weights gave the errors that training recorded. None if that cannot be checked.
    notes : list of str
        What prints under the table.

    See Also
    --------
    stumpwise.AdaBoostClassifier.trace : Makes one.

    References
    ----------
    .. [1] R. Schapire and Y. Singer, "Improved boosting algorithms using confidence-rated predictions", 1999.

    Examples
    --------
    >>> from stumpwise import AdaBoostClassifier
    >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
    >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
    >>> trace = model.trace(X, y)
    >>> trace.error.round(3), trace.wrong
    (array([0.3  , 0.214, 0.182]), array([3, 3, 0]))
    >>> trace.weights[1][[0, 6]].round(3)
    array([0.071, 0.167])
    """

    learners: list[str]
    error: Array
    alpha: Array | None
    z: Array | None
    bound: Array | None
    edge_bound: Array | None
    train_error: Array
    wrong: Array | None
    weights: Weights
    rows: Array
    as_trained: bool | None
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.error)

    def columns(self) -> dict[str, Array | list[str]]:
        """Give the rounds as a table, ready for a data frame.

        Returns
        -------
        dict
            'round', 'learner', and each array by round that is not None.
        """
        names = ("error", "alpha", "z", "wrong", "train_error", "bound", "edge_bound")
        found = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        return {"round": np.arange(1, len(self) + 1), "learner": self.learners, **found}

    def _weight_columns(self, names: ArrayLike | None, noun: str) -> dict[str, Array]:
        """For a handful of rows, the weights of each stretch of rows that always weigh alike."""
        if len(self.rows) > _PRINTED_ROWS or self.z is None or self.weights[0].ndim > 1:
            return {}
        weights = np.array([weights[self.rows] for weights in self.weights])[1:]
        firsts = np.flatnonzero(np.append(True, ~np.isclose(weights[:, 1:], weights[:, :-1], atol=0).all(axis=0)))
        if len(firsts) > _PRINTED_GROUPS:
            return {}
        shown = self.rows if names is None else np.asarray(names)[self.rows]
        columns = {}
        for first, last in zip(firsts, [*(firsts[1:] - 1), len(shown) - 1], strict=True):
            stretch = shown[first] if first == last else f"{shown[first]}–{shown[last]}"
            columns[f"{noun} {stretch}"] = weights[:, first]
        return columns

    def table(self) -> list[list[str]]:
        """Spell the rounds out as cells.

        Returns
        -------
        list of list of str
            The headings, then the cells of each line.
        """
        columns = [
            [_HEADINGS.get(name, name), *(_spelled(name, value) for value in values)]
            for name, values in self.columns().items()
        ]
        return list(map(list, zip(*columns, strict=True)))

    def text(self, row_names: ArrayLike | None = None, noun: str = "row") -> str:
        """Lay the rounds out as they print, with the rows' weights if they are few.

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
        table, notes = self._with_weights(row_names, noun)
        return "\n".join([formatting.aligned(table, "><>"), "", *notes])

    def _with_weights(self, row_names: ArrayLike | None, noun: str) -> tuple[list[list[str]], list[str]]:
        weights, table = self._weight_columns(row_names, noun), self.table()
        for name, values in weights.items():
            for line, cell in zip(table, [name, *(f"{weight:.4f}" for weight in values)], strict=True):
                line.append(cell)
        notes = list(self.notes)
        if weights:
            notes.append("The last columns give each row's weight after the round.")
        return table, notes

    def _parts(self) -> list[str | Cells]:
        table, notes = self._with_weights(None, "row")
        return [Cells(table, "><>"), " ".join(notes)]

    def _data(self) -> Data:
        return self.columns()

    def __repr__(self) -> str:
        return self.text()


_HEADINGS = {"error": "ε", "alpha": "α", "z": "Z", "wrong": "rows wrong", "train_error": "error"}
_HEADINGS |= {"edge_bound": "exp bound"}
_FORMATS = dict.fromkeys(("error", "alpha", "z"), ".6f") | dict.fromkeys(("train_error", "bound", "edge_bound"), "#.4g")


def _spelled(name: str, value: object) -> str:
    return format(value, _FORMATS[name]).removesuffix(".") if name in _FORMATS else str(value)


class Traces(dict[str, Trace], Tabular):
    """A dict with a `Trace` for each two-class problem of a one-vs-rest or one-vs-one model.

    The keys are such as "setosa", or "virginica against setosa".

    See Also
    --------
    stumpwise.AdaBoostClassifier.trace : Makes one.

    Examples
    --------
    >>> from stumpwise import AdaBoostClassifier
    >>> X, y = [[x] for x in range(9)], list("aaabbbccc")
    >>> list(AdaBoostClassifier(multi_class="ovo").fit(X, y).trace(X, y))
    ['b against a', 'c against a', 'c against b']
    """

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"this model boosts {len(self)} two-class problems apart, and each has its own trace: "
            f"use trace[{next(iter(self), '')!r}].{name}"
        )

    def text(self, row_names: ArrayLike | None = None, noun: str = "row") -> str:
        """Lay each trace out under its name.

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
        return "\n\n".join(f"{name}\n\n{trace.text(row_names, noun)}" for name, trace in self.items())

    def _parts(self) -> Iterator[str | Cells]:
        for name, trace in self.items():
            yield name
            yield from trace._parts()

    def _data(self) -> Data:
        return stacked("problem", {name: trace.columns() for name, trace in self.items()})

    def __repr__(self) -> str:
        return self.text()


def _meanings(algorithm: Algorithm) -> str:
    task = algorithm.link.task
    return " ".join(
        filter(None, [algorithm.trace_note(), "" if task.one_class_each else f"error is the {task.error_name}."])
    )


def _complete_features(model: Model, X: Matrix) -> Array:
    complete = np.ones(X.shape[1], bool)
    if is_sparse(X):
        complete[X.indices[np.isnan(X.data)]] = False
    elif isinstance(model.learners, Forest):
        complete = ~np.isnan(X.min(axis=0))
    return complete


def _trace_run(model: Model, settings: Settings, run: History, data: Dataset, rows: Array, n_rows: int) -> Trace:
    error, z, as_trained = measure(settings, run, data)
    algorithm = algorithms.of(run.link)(settings, run.link)
    on_bounds, bound, edge_bound = algorithm.bounds(error, z)
    weighted = data._replace(weights=algorithm.starting_weights(data))
    train_error, wrong = staged_errors(run.link, run.rounds, weighted, run.start)
    describer, complete, alpha = Describer(model), _complete_features(model, data.X), alphas(model)
    learners = [
        describer.line(number, complete)
        if len(step.learners) == 1
        else f"{len(step.learners)} trees, one for each score"
        for number, step in zip(run.numbers, run.rounds, strict=True)
    ]
    notes = [f"{_meanings(algorithm)} {on_bounds}".strip()]
    if model.link.threshold is not None:
        notes.append("Rows are right or wrong by the vote alone. The threshold applies to the finished model.")
    if not model.n_rounds:
        notes = ["This model is a sum of terms, and has no rounds. For a textbook's trace, set the algorithm."]
    elif model.terms:
        notes.append(
            "This is a blend: the rounds start from an additive model's terms, though its trees grew without them. "
            "The learners and their votes are the model's, and the rest is measured on these rows."
        )
    elif as_trained is False:
        notes.append(
            "These are not exactly the rows and weights that the model was trained on: "
            "the learners and their votes are the model's, and the rest is measured on these rows."
        )
    return Trace(
        learners=learners,
        error=error,
        alpha=None if alpha is None else alpha[run.numbers],
        z=None if np.isnan(z).all() else z,
        bound=bound,
        edge_bound=edge_bound,
        train_error=train_error,
        wrong=wrong if run.link.task.has_classes else None,
        weights=Weights(settings, run, data, rows, n_rows),
        rows=rows,
        as_trained=as_trained,
        notes=notes,
    )


def is_training(sample: LabelledRows) -> bool:
    """Whether these rows can be shown to be the ones that the model was trained on."""
    model, (data, _), settings = sample.model, sample.for_replay(), Settings.of(sample.model)
    return checkable(settings, model.link) and as_in_training(model, data, settings).as_trained


def trace(sample: LabelledRows) -> Trace | Traces:
    """Replay a model on the rows that it was trained on, or on others."""
    model, (data, rows), settings = sample.model, sample.for_replay(), Settings.of(sample.model)
    replay, traces = as_in_training(model, data, settings), Traces()
    rows = rows if replay.rows is None else rows[replay.rows]
    for name, run, view, places in problems(replay.model, replay.data):
        traces[name] = _trace_run(model, settings, run, view, rows[places], len(sample.y))
        traces[name].notes.extend(replay.notes)
    return traces[""] if model.link.multi_class == "native" else traces
