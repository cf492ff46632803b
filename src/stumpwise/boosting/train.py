"""From checked rows and settings to a finished boosted model. The path of one fit is:

    train                   holds out rows for early stopping, and at the end calibrates the model
      _fit_uncalibrated     encodes columns of many categories, makes the link, and starts the threads
        Trainer.single_run  bins the rows and makes a `Run`, whose rounds `assemble` then makes a `Model`
          Run.advance       calls `loop.boost`, the loop itself

Calibration's folds take the same path from `_fit_uncalibrated` on, beside the real model if `_HeadStart` says so.

Under one-vs-rest and one-vs-one the third step is `Trainer.two_class_runs`, with a `Run` for each two-class problem.
"""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from stumpwise import algorithms
from stumpwise.algorithms.base import LOGIT_TEMPERATURE, LearnerSource
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.calibration import OutOfFoldCalibration, as_nonnegative, calibrate_link, can_memorise
from stumpwise.boosting.loop import Run, jobs_for, make_link, threads_for
from stumpwise.boosting.problem import Problem, splittable_if_needed
from stumpwise.boosting.target_encoding import TargetEncoder
from stumpwise.data.dataset import Dataset
from stumpwise.data.matrix import LOCAL
from stumpwise.data.sampling import SEED_LIMIT
from stumpwise.data.schema import Schema
from stumpwise.data.splitter import Split
from stumpwise.models.model import Link, Model, Round
from stumpwise.models.thresholds import with_threshold
from stumpwise.parameters import Mention, ParameterError, conflict
from stumpwise.runtime.jobs import Jobs
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest, Tree
from stumpwise.tree.term_trees import term_trees

# Where two-class runs stop for different reasons, the model gives the first of these.
_STOP_PRIORITY = ("diverged", "n_estimators", "early_stopping", "target_error", "perfect_fit", "no_better_than_chance")
_TIMED_ROUNDS = 2
_SHORTEST_ROUND = 1e-4  # seconds. Two fits side by side broke even at rounds of 80 microseconds
_LONGEST_ROUND = 4e-3  # over the number of threads beyond two; a guess at when a tree puts those to better use

Progress = Callable[[int, int], None]  # rounds done, and the most that there will be
Checkpoint = Callable[[Callable[[], Model]], None]  # after each round, gets a way to make a model to resume from


class ValidationRows(NamedTuple):
    """What a user's scorer is shown after a round. Only calling `model` costs anything."""

    rows: Array  # their positions in the table that the user gave
    y: Array  # as the model has it
    link: Link
    raw_scores: Array
    total: float  # of the learners' weights
    model: Callable[[], Model]


class Hooks(NamedTuple):
    """The user's scorer and callbacks. The out-of-fold models of calibration do not get them."""

    scorer: Callable[[ValidationRows], float] | None = None
    # Gets the run, and a way to make its model as of this round. True stops the run.
    callback: Callable[[Run, Callable[[], Model]], bool] | None = None

    def check(self, link: Link, has_validation: bool) -> None:
        if link.multi_class != "native":
            name = "scoring" if self.scorer else "callbacks"
            raise conflict(name, f"multi_class={link.multi_class!r}", "each two-class problem is boosted by itself")
        if self.scorer and not has_validation:
            raise ValueError("scoring needs held-out rows: set early_stopping=True, or give fit X_val and y_val")


class Placement:
    """Where rows are put before they are boosted. Here they stay where they are; the GPU's subclass moves them."""

    def training_rows(self, settings: Settings, data: Dataset, categorical: Array) -> Dataset:
        return data

    def held_rows(self, data: Dataset) -> Dataset:
        return data


IN_PLACE = Placement()


def train(
    settings: Settings,
    problem: Problem,
    *,
    previous: Model | None = None,
    own_learner: LearnerSource | None = None,
    progress: Progress | None = None,
    checkpoint: Checkpoint | None = None,
    hooks: Hooks | None = None,
    placement: Placement = IN_PLACE,
) -> Model:
    """Boost a model and calibrate it.

    `previous` is a model to add rounds to. `own_learner` makes the learners, if they are not the built-in trees.
    """
    random = settings.random()
    problem = _with_validation(settings, splittable_if_needed(problem, settings), random)

    def fit_fold(part: Problem) -> Model:
        fold = _fit_uncalibrated(settings, part, np.random.RandomState(0), own_learner, placement, jobs)
        return fold.encoder.to_sets(fold.model)

    folds = OutOfFoldCalibration(problem, fit_fold, placement.held_rows, settings.n_jobs)
    needs_unseen_rows = settings.task.has_classes and settings.calibration == "auto" and problem.validation is None
    # A user's own code may not be safe on threads, and the other back ends keep their rows for one fit at a time.
    in_process = placement is IN_PLACE and problem.data.allreduce is LOCAL and not (own_learner or hooks)
    with jobs_for(problem.data.X, settings.n_jobs) if needs_unseen_rows and in_process else Jobs(1) as jobs:
        head_start = _HeadStart(folds, jobs, settings.n_estimators) if jobs.size > 1 else None
        boosted = _fit_uncalibrated(
            settings, problem, random, own_learner, placement, jobs, previous, progress, checkpoint, hooks, head_start
        )
        model = boosted.model
        if model.stop_reason == "callback":  # the folds' models get no callbacks, so nothing else would stop them there
            settings = replace(settings, n_estimators=model.n_rounds)
        if model.stop_reason == "diverged":
            warnings.warn(
                f"Sample weights have reached infinite values, or were diverging. The first {model.n_rounds} round(s), "
                "which had the lowest training error, are kept. Lower learning_rate.",
                stacklevel=2,
            )
        if needs_unseen_rows and model.link.calibrated and can_memorise(model, boosted.data):
            finished = with_threshold(boosted.encoder.to_sets(model), settings.threshold)
            if link := folds.calibrated(finished):
                return replace(finished, link=link)
    model = boosted.finish(settings)
    if settings.nonnegative and not settings.additive_share:  # a blend is made so once it is whole
        return as_nonnegative(model, placement.held_rows(problem.data), settings.n_jobs)
    return model


@dataclass
class _HeadStart:
    """Starts calibration's folds beside the real model, if its first rounds show that they will be needed.

    Rounds that are over very quickly are mostly Python, and threads would only take turns at the GIL, which costs more
    than it saves. Long ones can use many threads by themselves. Either way the model is the same.
    """

    folds: OutOfFoldCalibration
    jobs: Jobs
    n_rounds: int
    _times: list[float] = field(default_factory=list)

    def __call__(self, so_far: Callable[[], Model]) -> None:
        if len(self._times) > _TIMED_ROUNDS:
            return
        self._times.append(time.perf_counter())
        seconds = np.diff(self._times).min() if len(self._times) > _TIMED_ROUNDS else 0.0
        if seconds > _SHORTEST_ROUND and seconds * (self.jobs.size - 2) < _LONGEST_ROUND:
            model = so_far()
            if model.link.calibrated and can_memorise(model, self.folds.problem.data, self.n_rounds):
                self.folds.start(model, self.jobs)


class _Uncalibrated(NamedTuple):
    """A model that is yet to be calibrated, and the rows as it reads them."""

    model: Model
    data: Dataset
    validation: Dataset | None
    encoder: TargetEncoder
    raw_scores: Array | None = None  # for `data`

    def finish(self, settings: Settings) -> Model:
        """The model for the user's rows. Its temperature is given, or fitted to the validation or training rows."""
        model = self.encoder.to_sets(self.model)
        if model.link.calibrated:
            model = replace(model, link=self._calibrated_link(settings))
        return with_threshold(model, settings.threshold)

    def _calibrated_link(self, settings: Settings) -> Link:
        if not isinstance(settings.calibration, str):
            return replace(self.model.link, temperature=float(settings.calibration), offset=0.0)
        # Early stopping scored each round by its temperature alone, so the model that it chose gets no offset.
        offset = settings.calibration == "auto" and not self.validation
        return calibrate_link(self.model, self.validation or self.data, offset, settings.n_jobs, self.raw_scores)


def _fit_uncalibrated(
    settings: Settings,
    problem: Problem,
    random: np.random.RandomState,
    own_learner: LearnerSource | None,
    placement: Placement,
    jobs: Jobs,
    previous: Model | None = None,
    progress: Progress | None = None,
    checkpoint: Checkpoint | None = None,
    hooks: Hooks | None = None,
    head_start: _HeadStart | None = None,
) -> _Uncalibrated:
    """All of a fit but its calibration, which is also what each of calibration's folds needs."""
    encoder = TargetEncoder(problem, settings)
    data = encoder.training_rows(problem.data, keep_categories=bool(previous))
    data = placement.training_rows(settings, data, encoder.schema.categorical)
    validation = None
    if problem.validation is not None:
        validation = encoder.other_rows(placement.held_rows(problem.validation))
    link = make_link(settings, problem.classes, data)
    if previous:
        previous = _on_boosting_scale(previous, settings)
        link = _continued_link(previous, link, settings)
        previous = encoder.to_thresholds(previous)

    def source(rows: Dataset) -> LearnerSource:
        if own_learner:
            return own_learner
        return encoder.trees(encoder.without_categories(rows.X) if previous else rows.X, settings, threads)

    def report(done: int, total: int, so_far: Callable[[], Model]) -> None:
        if progress:
            progress(done, total)
        if head_start:
            head_start(so_far)
        if checkpoint:
            checkpoint(lambda: encoder.to_sets(so_far()))

    def finish(rounds: Sequence[Round]) -> Model:
        return _Uncalibrated(trainer.model_of(rounds), data, validation, encoder).finish(settings)

    monitor = None
    if hooks:
        hooks.check(link, validation is not None)
        monitor = Monitor(hooks, problem, settings.threshold, finish)
    on_round = report if progress or checkpoint or head_start else None
    trainer = Trainer(settings, encoder.schema, link, source, random, previous, on_round, monitor)
    n_jobs, work_factor = 1 if own_learner else settings.n_jobs, algorithms.of(link).work_factor(link)
    threads = threads_for(data.X, n_jobs, work_factor, jobs)
    with threads:
        if link.multi_class == "native":
            model = trainer.single_run(data, validation, len(data.y) + problem.n_weightless)
        else:
            model = trainer.two_class_runs(data, validation)
    return _Uncalibrated(model, data, validation, encoder, trainer.training_scores)


def early_stopping_split(settings: Settings, problem: Problem, random: np.random.RandomState) -> Split:
    """The rows that early stopping trains on, and those that it holds out."""
    # A warm start must hold out the same rows again, and only a whole-number `random_state` would draw the same seed.
    drawn = random.randint(SEED_LIMIT)
    seed = drawn if isinstance(settings.random_state, Integral) else 0
    split = problem.splitter.hold_out(settings.validation_fraction, seed)
    if split:
        return split
    rows = f"{len(problem.data.y)} rows" if problem.splitter.times is None else "rows in order of time"
    raise ParameterError(
        Mention("validation_fraction", float(settings.validation_fraction)), f" of {rows} holds out none"
    )


def _with_validation(settings: Settings, problem: Problem, random: np.random.RandomState) -> Problem:
    """Hold out validation rows, if early stopping needs them and the user gave none."""
    if not settings.early_stopping or problem.validation is not None:
        return problem
    problem = problem.splittable()
    training, held = early_stopping_split(settings, problem, random)
    rest = replace(problem.take(training), n_weightless=problem.n_weightless)
    return replace(rest, validation=problem.data.take(held), held_rows=problem.given_rows[held])


def _on_boosting_scale(model: Model, settings: Settings) -> Model:
    """Rescale a model of terms alone, which is in log odds, so that rounds can be added. It predicts the same."""
    link, temperature = model.link, settings.calibration
    if model.n_rounds or not link.calibrated:
        return model
    if isinstance(temperature, str):
        temperature = LOGIT_TEMPERATURE if len(link.classes) == 2 else 1.0
    factor = link.temperature / temperature
    terms = tuple(term.scaled(factor) for term in model.terms)
    return replace(model, terms=terms, link=replace(link, base=link.base * factor, temperature=temperature))


def _continued_link(previous: Model, link: Link, settings: Settings) -> Link:
    """The link of a model that is continued, once the new settings' `link` is found to agree with it."""
    old = previous.link
    for name, new, had in (
        ("task", link.task.name, old.task.name),
        ("algorithm", link.algorithm.name, old.algorithm.name),
        ("multi_class", link.multi_class, old.multi_class),
        ("power", link.power, old.power),
    ):
        if new != had:
            raise conflict(Mention("warm_start"), Mention(name, new), f"the model has {had!r}")
    if len(old.base) != len(link.base):
        raise conflict(Mention("warm_start"), f"{len(link.base)} labels", f"the model has {len(old.base)}")
    if settings.n_estimators < previous.n_rounds:
        reason = f"it counts all rounds, and the model already has {previous.n_rounds}"
        raise conflict(Mention("warm_start"), Mention("n_estimators", int(settings.n_estimators)), reason)
    return replace(old, threshold=None, nonnegative=False)


@dataclass
class Monitor:
    """Shows one run to the user's hooks, round by round."""

    hooks: Hooks
    problem: Problem
    threshold: float | None
    finish: Callable[[Sequence[Round]], Model]
    _rounds: list[Round] = field(default_factory=list)  # the run's own list is cut back to its best round

    def _model_maker(self, rounds: Sequence[Round]) -> Callable[[], Model]:
        """A function that finishes the model of these rounds. It stays valid after the run has gone on."""
        self._rounds += rounds[len(self._rounds) :]
        count = len(rounds)
        return lambda: self.finish(self._rounds[:count])

    def score(self, rounds: Sequence[Round], link: Link, raw_scores: Array) -> float:
        assert self.hooks.scorer
        rows, validation = self.problem.held_rows, self.problem.validation
        assert rows is not None
        assert validation is not None
        if len(link.classes) == 2:
            link = replace(link, threshold=self.threshold)
        total = sum(step.weight * len(step.learners) for step in rounds)
        return self.hooks.scorer(ValidationRows(rows, validation.y, link, raw_scores, total, self._model_maker(rounds)))

    def after_round(self, run: Run) -> str | None:
        if self.hooks.callback and self.hooks.callback(run, self._model_maker(run.rounds)):
            return "callback"
        return None


@dataclass
class Trainer:
    """Runs the boosting loop, once or for each two-class problem, and joins the rounds into a model."""

    settings: Settings
    schema: Schema
    link: Link
    source: Callable[[Dataset], LearnerSource]
    random: np.random.RandomState
    previous: Model | None
    on_round: Callable[[int, int, Callable[[], Model]], None] | None  # gets what `Progress` and `Checkpoint` do
    monitor: Monitor | None = None
    training_scores: Array | None = None  # of the model that `single_run` made, if it has them

    def _run_to_end(self, run: Run, so_far: Callable[[list[Round]], Model], part: int = 0, parts: int = 1) -> None:
        """Boost a run, which is number `part` of `parts`, and report each round. `so_far` makes a model of rounds."""
        limit, on_round = self.settings.n_estimators, self.on_round

        def to_resume_from() -> Model:
            """Early stopping must resume from its best round, or it would forget that round."""
            return so_far(run.rounds[: run.stopper.best_count if run.stopper else None])

        def after_round(_: Round) -> str | None:
            if on_round:
                on_round(part * limit + len(run.rounds), parts * limit, to_resume_from)
            return self.monitor.after_round(run) if self.monitor else None

        run.advance(limit, after_round if on_round or self.monitor else None)

    def model_of(self, rounds: Sequence[Round], stop_reason: str = "n_estimators") -> Model:
        model = assemble(self.schema, self.link, [rounds], stop_reason)
        return replace(model, terms=self.previous.terms) if self.previous else model

    def single_run(self, data: Dataset, validation: Dataset | None, n_rows: int) -> Model:
        """Boost all the scores together."""
        earlier = self.previous.all_rounds() if self.previous else []
        start = term_trees(self.previous) if self.previous else ()
        scorer = self.monitor.score if self.monitor and self.monitor.hooks.scorer else None
        source = self.source(data)
        run = Run(self.settings, self.link, data, source, self.random, validation, earlier, n_rows, scorer, start)
        self._run_to_end(run, self.model_of)
        run.finish()
        if isinstance(self.settings.calibration, str):  # a temperature is to be fitted
            self.training_scores = run.training_scores()
        model = self.model_of(run.rounds, run.stop_reason)
        if not run.stopper:
            return model
        if set(run.stopper.scores) == {-np.inf}:
            raise ValueError("scoring gave NaN after every round; the held-out rows may be too few, or lack a class")
        return replace(
            model, validation_loss=np.array(run.stopper.losses), validation_score=np.array(run.stopper.scores)
        )

    def two_class_runs(self, data: Dataset, validation: Dataset | None) -> Model:
        """Boost each score as a two-class problem, with its own stopping."""
        shared = self.source(data) if self.link.multi_class == "ovr" else None  # every run has all rows, so bin once
        validation_parts = two_class_views(self.link, validation) if validation else None
        base, reasons = self.link.base.copy(), set()
        runs = [run.rounds for run in self.previous.runs()] if self.previous else [[] for _ in base]
        seeds = self.random.randint(SEED_LIMIT, size=len(base))  # so that one run's length does not change the next
        for k, part in enumerate(two_class_views(self.link, data)):
            held = next(validation_parts) if validation_parts else None
            if held and not len(held.y):
                held = None
            if not len(part.y):
                continue
            link = make_link(replace(self.settings, multi_class="native"), np.arange(2), part)
            if runs[k]:  # a run that is continued keeps its base
                link = replace(link, base=base[k : k + 1])
            base[k] = link.base[0]
            source = shared or self.source(part)
            run = Run(self.settings, link, part, source, np.random.RandomState(seeds[k]), held, runs[k])
            self._run_to_end(run, partial(self._join_so_far, base, runs, k), k, len(base))
            # Classes that cannot be told apart cast no vote. Only if no run has a round may `finish` refuse that.
            if run.rounds or (k + 1 == len(base) and not any(runs)):
                run.finish()
            runs[k] = run.rounds
            reasons.add(run.stop_reason)
        if self.link.multi_class == "ovr" and self.link.task.one_class_each and self.link.algorithm.discrete:
            _let_perfect_runs_decide(runs)
        return self._join(base, runs, min(reasons, key=_STOP_PRIORITY.index))

    def _join(self, base: Array, runs: list[list[Round]], stop_reason: str) -> Model:
        """One model of the two-class runs, in which run k adds to score k."""
        runs = [[step._replace(learners=[step.learners[0].shifted(k)]) for step in run] for k, run in enumerate(runs)]
        return assemble(self.schema, replace(self.link, base=base), runs, stop_reason)

    def _join_so_far(self, base: Array, runs: list[list[Round]], k: int, rounds: list[Round]) -> Model:
        return self._join(base.copy(), [*runs[:k], rounds, *runs[k + 1 :]], "n_estimators")


def assemble(schema: Schema, link: Link, runs: Sequence[Sequence[Round]], stop_reason: str) -> Model:
    """Make a model of the runs' rounds, interleaved. Their learners must already add to the right scores."""
    numbered = [(number, step) for run in runs for number, step in enumerate(run)]
    numbered.sort(key=lambda pair: pair[0])
    learners: list[Any] = [learner for _, step in numbered for learner in step.learners]
    by_learner = [(number, step.weight, step.error) for number, step in numbered for _ in step.learners]
    rounds, weights, errors = np.array(by_learner).T.copy()
    ensemble = Forest.join(learners) if isinstance(learners[0], Tree) else tuple(learners)
    return Model(schema, link, ensemble, rounds.astype(np.int64), weights, errors, stop_reason)


def two_class_views(link: Link, data: Dataset) -> Iterator[Dataset]:
    """The two-class problem of each score, under one-vs-rest or one-vs-one."""
    if link.multi_class == "ovr":
        for k in range(len(link.classes)):
            positive = data.y[:, k] if data.y.ndim == 2 else data.y == k
            yield data._replace(y=positive.astype(np.uint16))
        return
    rows = [np.flatnonzero(data.y == k) for k in range(len(link.classes))]
    for first, second in link.pairs():
        part = data.take(np.sort(np.concatenate([rows[first], rows[second]])))
        yield part._replace(y=(part.y == second).astype(np.uint16))


def _let_perfect_runs_decide(runs: list[list[Round]]) -> None:
    """Let a first learner that tells its class from the rest without a mistake outvote the other classes' runs."""
    perfect = [run for run in runs if len(run) == 1 and run[0].error == 0]
    rival = max((sum(step.weight for step in run) for run in runs if run and run[-1].error), default=0.0)
    for run in perfect:
        last, weight = run[-1], 1 + rival
        run[-1] = last._replace(learners=[last.learners[0].scaled(weight / last.weight)], weight=weight)
