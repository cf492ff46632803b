"""From a user's table and settings to a finished model."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from stumpwise.algorithms.base import Round
from stumpwise.boosting.runs import Run, Source, Trees, make_link
from stumpwise.boosting.settings import Settings, conflict
from stumpwise.core.dataset import Dataset
from stumpwise.core.matrix import Matrix, QuantisedMatrix, is_sparse, on_device
from stumpwise.core.model import Link, Model
from stumpwise.core.sampling import SEED_LIMIT, hold_out
from stumpwise.core.schema import Schema, extend_schema, learn_schema
from stumpwise.core.targets import class_factors, class_numbers, find_classes, read_targets, read_weights
from stumpwise.core.temperature import fit_temperature
from stumpwise.runtime.thread_pool import ThreadPool, thread_count
from stumpwise.runtime.types import Array
from stumpwise.tree.binning import bin_matrix
from stumpwise.tree.forest import Forest, Tree
from stumpwise.tree.predictor import Predictor

Progress = Callable[[int, int], None]  # rounds done, and the most that there will be
Checkpoint = Callable[[Callable[[], Model]], None]  # after each round, gets a way to make a model to resume from
_THREAD_CELLS = 25_000  # the least that keeps a thread busy for longer than it takes to hand it work
_CALIBRATION_CELLS = 1 << 22  # rows times scores; more would cost memory and time, and hardly move one number
_CALIBRATION_ROWS = 500  # however many scores there are


class OwnLearner(Source, Protocol):
    """A learner of the user's own, which reads their table as it is."""

    def read(self, X: Any) -> tuple[Schema, Any]: ...


@dataclass(frozen=True)
class Problem:
    """Checked and encoded rows."""

    schema: Schema
    classes: Array
    data: Dataset  # without the rows of zero weight
    kept: Array | None = None  # which rows those are, if not all
    validation: Dataset | None = None


def prepare(
    settings: Settings,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    validation: tuple[Any, Any, Any] | None = None,
    previous: Model | None = None,
    text: Collection[str] = (),
    own: OwnLearner | None = None,
) -> Problem:
    """`validation` is X, y and weights. `previous` is a model to continue. `text` names columns of free text."""
    if settings.device == "cuda":
        gpu = _gpu(own, previous)
        y, sample_weight = gpu.to_host(y), gpu.to_host(sample_weight)
        validation = validation and tuple(map(gpu.to_host, validation))
    if on_device(X):
        if settings.device != "cuda":
            raise conflict("device='cpu'", "an X that is on a GPU", "set device='cuda', or copy X to the host")
        if settings.categorical_features is not None:
            raise conflict("categorical_features", "an X that is on a GPU", "give X as a NumPy array or a data frame")
        X = gpu.read_matrix(X)
        schema = Schema(X.shape[1])
    elif own:
        schema, X = own.read(X)
    elif previous:
        schema, X = extend_schema(previous.schema, X)
    else:
        schema, X = learn_schema(X, settings.categorical_features, text)
    data, kept = weighted_rows(settings, X, y, sample_weight)
    if data.y.ndim == 2:
        settings.check_many_labels()
    classes = np.empty(0) if settings.task == "regression" else np.arange(data.y.shape[-1])
    if settings.task == "classification" and data.y.ndim == 1:
        classes = previous.link.classes if previous else find_classes(data.y)
        data = data._replace(y=class_numbers(data.y, classes))
    if validation is None:
        return Problem(schema, classes, data, kept)
    if isinstance(factors := settings.class_weight, dict):  # y_val may lack a class that it names
        settings = replace(settings, class_weight=dict.fromkeys(classes.tolist(), 1.0) | factors)
    held, _ = weighted_rows(
        settings, own.read(validation[0])[1] if own else schema.encode(validation[0]), *validation[1:]
    )
    if held.y.shape[1:] != data.y.shape[1:]:
        raise ValueError(f"y_val has shape {held.y.shape}, which does not match y's {data.y.shape}")
    if settings.task == "classification" and data.y.ndim == 1:
        held = held._replace(y=class_numbers(held.y, classes, "y_val"))
    return Problem(schema, classes, data, kept, held)


def _gpu(own: OwnLearner | None = None, previous: Model | None = None) -> ModuleType:
    """The CUDA back end, if it can do this fit."""
    if own:
        raise conflict("estimator", "device='cuda'", "only the built-in trees are trained there")
    if previous:
        raise conflict("warm_start", "device='cuda'", "only the CPU does that")
    from stumpwise.backends import cuda

    cuda.check_gpu()
    return cuda


def _onto_gpu(
    settings: Settings, schema: Schema, data: Dataset, validation: Dataset | None
) -> tuple[Dataset, Dataset | None]:
    """The training rows go to the GPU. Held-out rows are scored on the host."""
    if is_sparse(data.X):
        raise conflict("device='cuda'", "a sparse matrix or a text column", "it takes dense tables")
    gpu = _gpu()
    with threads_for(data.X, settings.n_jobs) as threads:
        rows = gpu.DeviceRows(data.X, schema.categorical, int(settings.max_bins or 255), threads)
    return data._replace(X=rows), validation and validation._replace(X=gpu.to_host(validation.X))


def weighted_rows(settings: Settings, X: Any, y: Any, sample_weight: Any) -> tuple[Dataset, Array | None]:
    y, weights = read_targets(y, X.shape[0], settings.task), read_weights(sample_weight, X.shape[0])
    if settings.class_weight is not None and y.ndim == 1:
        weights *= class_factors(settings.class_weight, y, weights)
    if weights.all():
        return Dataset(X, y, weights), None
    return Dataset(X, y, weights).take(np.flatnonzero(weights)), weights > 0


def threads_for(X: Matrix, n_jobs: int | None, channels: int = 1) -> ThreadPool:
    cells = X.nnz if is_sparse(X) else X.shape[0] * X.shape[1]
    return ThreadPool(thread_count(n_jobs, min(X.shape[1], cells * channels // _THREAD_CELLS)))


def trees_for(X: Matrix, schema: Schema, settings: Settings, threads: ThreadPool) -> Trees:
    if isinstance(X, QuantisedMatrix):
        binned, rows = X.trees(threads)
        return Trees(binned, threads, rows)
    return Trees(bin_matrix(X, schema.categorical, settings.max_bins and int(settings.max_bins), threads), threads)


def strata(data: Dataset) -> Array:
    """Groups that a held-out part should share with the rest in proportion."""
    return data.y if data.y.dtype == np.uint16 else np.zeros(len(data.y), np.uint16)


def train(
    settings: Settings,
    problem: Problem,
    *,
    previous: Model | None = None,
    own: OwnLearner | None = None,
    progress: Progress | None = None,
    temperature: float | None = None,
    checkpoint: Checkpoint | None = None,
) -> Model:
    """Boost, then calibrate unless a `temperature` is given."""
    random, data, validation = settings.random(), problem.data, problem.validation
    if settings.early_stopping and validation is None:
        # Going on from a model must hold out the same rows again, and only a whole number would draw them again.
        seed = random.randint(SEED_LIMIT) * isinstance(settings.random_state, Integral)
        held = hold_out(strata(data), settings.validation_fraction, seed)
        if not held.any():
            raise ValueError(f"validation_fraction={settings.validation_fraction} of {len(held)} rows holds out none")
        data, validation = data.take(np.flatnonzero(~held)), data.take(np.flatnonzero(held))
    if settings.device == "cuda":
        settings = replace(settings, resample=False)
        data, validation = _onto_gpu(settings, problem.schema, data, validation)
    link = make_link(settings, problem.classes, data)
    if previous:
        link = _continued(previous, link, settings)
    n_rows = len(data.y) + (0 if problem.kept is None else int((~problem.kept).sum()))
    with ThreadPool(1) if own else threads_for(data.X, settings.n_jobs, max(1, len(link.base) // 4)) as threads:
        trainer = _Trainer(settings, problem.schema, link, own, threads, random, progress, previous, checkpoint)
        model = (
            trainer.native(data, validation, n_rows)
            if link.multi_class == "native"
            else trainer.reduced(data, validation)
        )
    del trainer  # the bins are done with, and calibration needs room of its own
    if link.task == "regression" or len(link.classes) == 1:
        return model
    if temperature is None:
        temperature = calibrate(model, validation or data, settings.n_jobs)
    return replace(model, link=replace(model.link, temperature=temperature))


def calibrate(model: Model, data: Dataset, n_jobs: int | None = None) -> float:
    """The model's temperature on these rows."""
    X, y, weights = data.thinned(max(_CALIBRATION_ROWS, _CALIBRATION_CELLS // len(model.link.base)))
    return fit_temperature(Predictor(model).raw_scores(X, n_jobs), y, weights, allreduce=data.allreduce)[0]


def _continued(previous: Model, link: Link, settings: Settings) -> Link:
    old = previous.link
    for name in ("task", "algorithm", "multi_class"):
        if getattr(old, name) != getattr(link, name):
            raise conflict("warm_start", f"{name}={getattr(link, name)!r}", f"the model has {getattr(old, name)!r}")
    if len(old.base) != len(link.base):
        raise conflict("warm_start", f"{len(link.base)} labels", f"the model has {len(old.base)}")
    if settings.n_estimators < previous.n_rounds:
        reason = f"it counts all rounds, and the model already has {previous.n_rounds}"
        raise conflict("warm_start", f"n_estimators={settings.n_estimators}", reason)
    return old


def rounds_of(model: Model) -> list[Round]:
    """A model's rounds, where each is one step of one run."""
    return [
        Round([model.learners[k] for k in own], model.weights[own[0]], model.errors[own[0]]) for own in model.by_round()
    ]


def assemble(schema: Schema, link: Link, runs: Sequence[Sequence[Round]], stop_reason: str) -> Model:
    """A model from runs whose learners already add to the right scores, round by round."""
    numbered = sorted(((number, step) for run in runs for number, step in enumerate(run)), key=lambda pair: pair[0])
    learners: list[Any] = [learner for _, step in numbered for learner in step.learners]
    rounds, weights, errors = np.array(
        [(number, step.weight, step.error) for number, step in numbered for _ in step.learners]
    ).T.copy()
    ensemble = Forest.join(learners) if isinstance(learners[0], Tree) else tuple(learners)
    return Model(schema, link, ensemble, rounds.astype(np.int64), weights, errors, stop_reason)


def two_class_views(link: Link, data: Dataset) -> Iterator[Dataset]:
    """The two-class problem of each score, under one-vs-rest or one-vs-one."""
    if link.multi_class == "ovr":
        for k in range(len(link.classes)):
            yield data._replace(y=(data.y[:, k] if data.y.ndim == 2 else data.y == k).astype(np.uint16))
        return
    rows = [np.flatnonzero(data.y == k) for k in range(len(link.classes))]
    for first, second in link.pairs():
        part = data.take(np.sort(np.concatenate([rows[first], rows[second]])))
        yield part._replace(y=(part.y == second).astype(np.uint16))


def _let_perfect_runs_decide(runs: list[list[Round]]) -> None:
    """A learner that tells its class from the rest without a mistake outvotes the other classes' runs too."""
    perfect = [run for run in runs if run and run[-1].error == 0]
    rival = max((sum(step.weight for step in run) for run in runs if run and run[-1].error), default=0.0)
    for run in perfect:
        last, weight = run[-1], 1 + sum(step.weight for step in run[:-1]) + rival
        run[-1] = last._replace(learners=[last.learners[0].scaled(weight / last.weight)], weight=weight)


@dataclass
class _Trainer:
    settings: Settings
    schema: Schema
    link: Link
    own: OwnLearner | None
    threads: ThreadPool
    random: np.random.RandomState
    progress: Progress | None
    previous: Model | None
    checkpoint: Checkpoint | None

    def _source(self, data: Dataset) -> Source:
        return self.own or trees_for(data.X, self.schema, self.settings, self.threads)

    def _complete(self, run: Run, so_far: Callable[[list[Round]], Model], part: int = 0, parts: int = 1) -> None:
        limit = self.settings.n_estimators

        def watch(_: Round) -> None:
            if self.progress:
                self.progress(part * limit + len(run.rounds), parts * limit)
            if self.checkpoint:  # early stopping must resume from its best round, or it would forget that round
                self.checkpoint(lambda: so_far(run.rounds[: run.stopper.best_count if run.stopper else None]))

        run.advance(limit, watch)

    def native(self, data: Dataset, validation: Dataset | None, n_rows: int) -> Model:
        earlier = rounds_of(self.previous) if self.previous else []
        run = Run(self.settings, self.link, data, self._source(data), self.random, validation, earlier, n_rows)
        self._complete(run, lambda rounds: assemble(self.schema, self.link, [rounds], "n_estimators"))
        run.finish()
        model = assemble(self.schema, self.link, [run.rounds], run.stop_reason)
        return replace(model, validation_loss=np.array(run.stopper.losses)) if run.stopper else model

    def _earlier_by_score(self) -> list[list[Round]]:
        earlier: list[list[Round]] = [[] for _ in self.link.base]
        if model := self.previous:
            for learner, weight, error in zip(model.learners, model.weights, model.errors, strict=True):
                earlier[learner.first_output].append(Round([learner.shifted(-learner.first_output)], weight, error))
        return earlier

    def reduced(self, data: Dataset, validation: Dataset | None) -> Model:
        """One two-class run for each score, each with its own stopping."""
        shared = self._source(data) if self.link.multi_class == "ovr" else None
        held = two_class_views(self.link, validation) if validation else None
        base, runs, reasons = self.link.base.copy(), self._earlier_by_score(), set()
        seeds = self.random.randint(SEED_LIMIT, size=len(base))  # so that one run's length does not change the next
        for k, part in enumerate(two_class_views(self.link, data)):
            judged = next(held) if held else None
            if not len(part.y):
                continue
            link = make_link(replace(self.settings, multi_class="native"), np.arange(2), part)
            link = replace(link, base=base[k : k + 1]) if runs[k] else link
            base[k] = link.base[0]
            judged = judged if judged and len(judged.y) else None
            run = Run(
                self.settings,
                link,
                part,
                shared or self._source(part),
                np.random.RandomState(seeds[k]),
                judged,
                runs[k],
            )
            self._complete(run, partial(self._joined_so_far, base, runs, k), k, len(base))
            if run.rounds or (k + 1 == len(base) and not any(runs)):  # classes that cannot be told apart cast no vote
                run.finish()
            runs[k] = run.rounds
            reasons.add(run.stop_reason)
        order = ("diverged", "n_estimators", "early_stopping", "target_error", "perfect_fit", "no_better_than_chance")
        if self.link.multi_class == "ovr" and self.link.task == "classification" and self.link.algorithm == "SAMME":
            _let_perfect_runs_decide(runs)
        return self._joined(base, runs, min(reasons, key=order.index))

    def _joined(self, base: Array, runs: list[list[Round]], stop_reason: str) -> Model:
        runs = [[step._replace(learners=[step.learners[0].shifted(k)]) for step in run] for k, run in enumerate(runs)]
        return assemble(self.schema, replace(self.link, base=base), runs, stop_reason)

    def _joined_so_far(self, base: Array, runs: list[list[Round]], k: int, rounds: list[Round]) -> Model:
        return self._joined(base.copy(), [*runs[:k], rounds, *runs[k + 1 :]], "n_estimators")
