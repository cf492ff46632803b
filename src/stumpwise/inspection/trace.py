"""Every round's error, vote, normaliser, bounds and row weights, replayed from a finished model.

A fit pays nothing for its trace. The learners and their votes are in the model, so the algorithm's own `RowState` can
reweight the rows again, one round at a time, holding only that round's weights. Each round multiplies the weights'
total by a factor Z. Where the algorithm minimises exponential loss, those give the textbook's bounds on the training
error (Schapire and Singer 1999):

    training error ≤ Π Z ≤ exp(-2 Σ (1/2 - ε)²),

the second for discrete votes at a learning rate of 1. `Algorithm.bounds` says which hold. A trace shows training, so it
ignores any `threshold`.

The replay matches training only on the rows as the trees saw them: without those that early stopping held out, and with
target encoding done as it was then. `_as_in_training` rebuilds that, and checks it against the errors that training
recorded. On other rows the learners and votes are still the model's, and all else is measured on those rows.
"""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from stumpwise import algorithms
from stumpwise.algorithms.base import Algorithm, RowState
from stumpwise.algorithms.residual import Residuals
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.callbacks import mean_error
from stumpwise.boosting.problem import Problem, splittable_if_needed
from stumpwise.boosting.target_encoding import TargetEncoder
from stumpwise.boosting.train import early_stopping_split, two_class_views
from stumpwise.data.dataset import Dataset
from stumpwise.data.matrix import Matrix, is_sparse
from stumpwise.data.splitter import weights_as_counts
from stumpwise.inspection import formatting
from stumpwise.inspection.formatting import TableData, Tabular, TextTable, stack_tables
from stumpwise.inspection.labelled_rows import LabelledRows
from stumpwise.inspection.rules import LearnerDescriber, alphas
from stumpwise.models.model import Link, Model, Round, RunHistory, WeakLearner
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest
from stumpwise.tree.predictor import RunningScores
from stumpwise.tree.term_trees import term_trees

_MEDIAN_CELLS = 1 << 22  # of rounds times rows, held at once for AdaBoost.R2's median
_PRINTED_ROWS = 200  # the most whose weights are looked at for printing
_PRINTED_GROUPS = 8  # the most columns of weights that print, each for neighbouring rows that always weigh alike

_HEADINGS = {
    "error": "ε",
    "alpha": "α",
    "z": "Z",
    "wrong": "rows wrong",
    "train_error": "error",
    "edge_bound": "exp bound",
}
_FORMATS = {"error": ".6f", "alpha": ".6f", "z": ".6f", "train_error": "#.4g", "bound": "#.4g", "edge_bound": "#.4g"}


class Weights(Sequence[Array]):
    """The rows' shares of the weight: item 0 at the start, and item t after round t.

    Where a row has a weight for each class or label, an item has a column for each. Indexing replays the rounds up to
    that item, so iterate to get them all in one pass.
    """

    def __init__(self, settings: Settings, run: RunHistory, data: Dataset, rows: Array, n_rows: int) -> None:
        self._settings, self._run, self._data, self._rows, self._n_rows = settings, run, data, rows, n_rows

    def __len__(self) -> int:
        return len(self._run.rounds) + 1

    def __iter__(self) -> Iterator[Array]:
        state = _starting_state(self._settings, self._run, self._data)
        for step in [None, *self._run.rounds]:
            if step:
                state.replay(step)
            own = state.weights()
            everyone = np.zeros((self._n_rows, *own.shape[1:]))
            everyone[self._rows] = own
            yield everyone

    def __getitem__(self, index: int | slice) -> Array:  # type: ignore[override]  # a slice is stacked into one array
        wanted = range(len(self))[index]
        if isinstance(wanted, int):
            return next(islice(self, wanted, None))
        found = [weights for number, weights in enumerate(self) if number in wanted]
        return np.array(found if wanted.step > 0 else found[::-1])

    def __repr__(self) -> str:
        return f"<the weights of {self._n_rows:,} rows, at the start and after each of {len(self) - 1:,} rounds>"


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
        like_previous = np.isclose(weights[:, 1:], weights[:, :-1], atol=0).all(axis=0)
        firsts = np.flatnonzero(np.append(True, ~like_previous))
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
            [_HEADINGS.get(name, name), *(_format_figure(name, value) for value in values)]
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
        return "\n".join([formatting.align_table(table, "><>"), "", *notes])

    def _with_weights(self, row_names: ArrayLike | None, noun: str) -> tuple[list[list[str]], list[str]]:
        weights, table = self._weight_columns(row_names, noun), self.table()
        for name, values in weights.items():
            for line, cell in zip(table, [name, *(f"{weight:.4f}" for weight in values)], strict=True):
                line.append(cell)
        notes = list(self.notes)
        if weights:
            notes.append("The last columns give each row's weight after the round.")
        return table, notes

    def _parts(self) -> list[str | TextTable]:
        table, notes = self._with_weights(None, "row")
        return [TextTable(table, "><>"), " ".join(notes)]

    def _data(self) -> TableData:
        return self.columns()

    def __repr__(self) -> str:
        return self.text()


def _format_figure(name: str, value: object) -> str:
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

    def _parts(self) -> Iterator[str | TextTable]:
        for name, trace in self.items():
            yield name
            yield from trace._parts()

    def _data(self) -> TableData:
        return stack_tables("problem", {name: trace.columns() for name, trace in self.items()})

    def __repr__(self) -> str:
        return self.text()


def trace(sample: LabelledRows) -> Trace | Traces:
    """Replay a model on the rows that it was trained on, or on others."""
    model, (data, rows), settings = sample.model, sample.for_replay(), Settings.of(sample.model)
    replay, traces = _as_in_training(model, data, settings), Traces()
    rows = rows if replay.rows is None else rows[replay.rows]
    for name, run, view, places in _runs_with_data(replay.model, replay.data):
        traces[name] = _trace_run(model, settings, run, view, rows[places], len(sample.y))
        traces[name].notes.extend(replay.notes)
    return traces[""] if model.link.multi_class == "native" else traces


def is_training_data(sample: LabelledRows) -> bool:
    """Whether these rows can be shown to be the ones that the model was trained on."""
    model, (data, _), settings = sample.model, sample.for_replay(), Settings.of(sample.model)
    return _errors_recorded_on_all_rows(settings, model.link) and _as_in_training(model, data, settings).as_trained


def _trace_run(model: Model, settings: Settings, run: RunHistory, data: Dataset, rows: Array, n_rows: int) -> Trace:
    error, z, as_trained = _replay_run(settings, run, data)
    algorithm = algorithms.of(run.link)(settings, run.link)
    on_bounds, bound, edge_bound = algorithm.bounds(error, z)
    weighted = data._replace(weights=algorithm.starting_weights(data))
    train_error, wrong = staged_errors(run.link, run.rounds, weighted, run.start)
    describer, complete, alpha = LearnerDescriber(model), _complete_features(model, data.X), alphas(model)
    learners = [
        describer.line(number, complete)
        if len(step.learners) == 1
        else f"{len(step.learners)} trees, one for each score"
        for number, step in zip(run.numbers, run.rounds, strict=True)
    ]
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
        notes=_notes(model, algorithm, on_bounds, as_trained),
    )


def _notes(model: Model, algorithm: Algorithm, on_bounds: str, as_trained: bool | None) -> list[str]:
    """What prints under a trace."""
    if not model.n_rounds:
        return ["This model is a sum of terms, and has no rounds. For a textbook's trace, set the algorithm."]
    notes = [f"{_heading_note(algorithm)} {on_bounds}".strip()]
    if model.link.threshold is not None:
        notes.append("Rows are right or wrong by the vote alone. The threshold applies to the finished model.")
    if model.terms:
        notes.append(
            "This is a blend: the rounds start from an additive model's terms, though its trees grew without them. "
            "The learners and their votes are the model's, and the rest is measured on these rows."
        )
    elif as_trained is False:
        notes.append(
            "These are not exactly the rows and weights that the model was trained on: "
            "the learners and their votes are the model's, and the rest is measured on these rows."
        )
    return notes


def _heading_note(algorithm: Algorithm) -> str:
    """What the table's headings mean, where that is not the usual."""
    note, task = algorithm.trace_note(), algorithm.link.task
    return note if task.one_class_each else f"{note} error is the {task.error_name}.".lstrip()


def _complete_features(model: Model, X: Matrix) -> Array:
    """Which features have no missing values in these rows."""
    complete = np.ones(X.shape[1], bool)
    if is_sparse(X):
        complete[X.indices[np.isnan(X.data)]] = False
    elif isinstance(model.learners, Forest):
        complete = ~np.isnan(X.min(axis=0))
    return complete


def staged_errors(
    link: Link, rounds: Sequence[Round], data: Dataset, start: Sequence[WeakLearner] = ()
) -> tuple[Array, Array]:
    """After each round, the weighted error (for regression, the mean squared error) and the count of rows wrong."""
    errors, wrong = np.zeros(len(rounds)), np.zeros(len(rounds), np.int64)
    for part in _batches(link, len(rounds), data):
        scores, share = RunningScores(link, part.X, start=start), part.weights.sum() / data.weights.sum()
        for number, step in enumerate(rounds):
            scores.add_round(step)
            errors[number] += share * mean_error(link, scores.current(), part)
            if link.task.has_classes:
                misses = link.choices(scores.current()) != part.y
                wrong[number] += np.count_nonzero(misses.any(axis=1) if misses.ndim == 2 else misses)
    return errors, wrong


def _batches(link: Link, n_rounds: int, data: Dataset) -> Iterator[Dataset]:
    """The rows in batches, since a median holds every round's prediction for every row. A sum needs only one."""
    size = max(1, _MEDIAN_CELLS // max(1, n_rounds))
    if link.combine != "median" or len(data.y) <= size:
        yield data
        return
    for start in range(0, len(data.y), size):
        yield data.take(np.arange(start, min(start + size, len(data.y))))


# Putting a model and rows back into the form in which it was trained on them, and checking that they are.


def _errors_recorded_on_all_rows(settings: Settings, link: Link) -> bool:
    """Whether training recorded errors on all its rows. Trees fitted to residuals record them on their samples."""
    samples = settings.subsample < 1 or settings.sampling or settings.resample is True
    return algorithms.of(link).measures_all_rows or not samples


def _starting_state(settings: Settings, run: RunHistory, data: Dataset) -> RowState:
    """The rows' weights or residuals before the first round."""
    state = algorithms.of(run.link)(settings, run.link).row_state(data)
    if isinstance(state, Residuals):
        state.add(run.start)
    return state


def _replay_run(settings: Settings, run: RunHistory, data: Dataset) -> tuple[Array, Array, bool | None]:
    """Each round's error and normaliser, and whether the errors are those that training recorded."""
    state = _starting_state(settings, run, data)
    error, z = np.array([state.replay(step) for step in run.rounds]).reshape(-1, 2).T
    if not _errors_recorded_on_all_rows(settings, run.link):
        return error, z, None
    recorded = [step.error for step in run.rounds]
    return error, z, bool(np.allclose(error, recorded, rtol=1e-5, atol=1e-9))


def _runs_with_data(model: Model, data: Dataset) -> Iterator[tuple[str, RunHistory, Dataset, Array]]:
    """Each run of the boosting loop that has rounds and rows, with its name, its data and which rows those are."""
    everyone = np.arange(len(data.y))
    if model.link.multi_class == "native":
        yield "", model.runs()[0]._replace(start=term_trees(model)), data, everyone
        return
    views = two_class_views(model.link, data)
    numbered = two_class_views(model.link, data._replace(X=everyone))  # the same views, of the rows' positions
    for name, run, view, places in zip(formatting.score_names(model), model.runs(), views, numbered, strict=True):
        if run.rounds and len(view.y):
            yield name, run, view, places.X


def _starts_as_trained(model: Model, data: Dataset, settings: Settings) -> bool:
    """Whether the first five rounds of the first run have the errors that training recorded, or cannot be checked."""
    first = next(_runs_with_data(model, data), None)
    if first is None:
        return False
    _, run, view, _ = first
    _, _, as_trained = _replay_run(settings, run._replace(rounds=run.rounds[:5]), view)
    return as_trained is not False


class _TrainingForm(NamedTuple):
    """A model and rows, in the form in which it was trained on them, if it was."""

    model: Model
    data: Dataset
    rows: Array | None  # their positions among those given, unless they are all
    as_trained: bool  # as far as the first rounds can tell
    notes: list[str]


def _as_in_training(model: Model, data: Dataset, settings: Settings) -> _TrainingForm:
    """Prepare the rows as training would have: first without those that early stopping holds out, and then whole.

    The first form whose errors match is taken. If neither does, the model and rows stay as they were given. The
    held-out rows can be found again only if the model has a whole-number `random_state`.
    """
    given = Problem(model.schema, model.link.classes, data, counts=weights_as_counts(data.weights))
    problem = splittable_if_needed(given, settings)
    candidates = [problem]
    if settings.early_stopping:
        problem = problem.splittable()
        with contextlib.suppress(ValueError):  # these rows are too few to have been the model's
            training, _ = early_stopping_split(settings, problem, copy.deepcopy(settings.random()))
            candidates.insert(0, problem.take(training))
    for part in candidates:
        encoder = TargetEncoder(part, settings)
        encoded, encoded_data = encoder.to_thresholds(model), encoder.training_rows(part.data, keep_categories=True)
        if _starts_as_trained(encoded, encoded_data, settings):
            notes = []
            if part is not candidates[-1]:
                held = len(problem.data.y) - len(part.data.y)
                notes.append(f"Early stopping held out {formatting.count_of(held, 'row')}, left out here too.")
            if encoder.schema.n_features > model.schema.n_features:
                notes.append("As in training, a row of a column with many categories goes by the other rows' targets.")
            return _TrainingForm(encoded, encoded_data, part.positions, True, notes)
    return _TrainingForm(model, data, None, False, [])
