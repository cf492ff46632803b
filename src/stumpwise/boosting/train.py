"""From checked rows and settings to a finished model."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from stumpwise import algorithms
from stumpwise.algorithms.base import LearnerSource
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.calibration import OutOfFoldCalibration, calibrated_on, can_memorise
from stumpwise.boosting.loop import Run, make_link, threads_for
from stumpwise.boosting.problem import Problem, as_trees_need
from stumpwise.boosting.target_encoding import TargetEncoder
from stumpwise.data.dataset import Dataset
from stumpwise.data.sampling import SEED_LIMIT
from stumpwise.data.schema import Schema
from stumpwise.data.splitter import Split
from stumpwise.models.model import Link, Model, Round
from stumpwise.models.thresholds import with_threshold
from stumpwise.parameters import Mention, ParameterError, conflict
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest, Tree
from stumpwise.tree.term_trees import term_trees

# MERGED boosting.monitor: Showing a fit to the user's scorer and callbacks, round by round.


class ValidationRows(NamedTuple):
    """What the rounds so far say of the validation rows. Only `model` costs anything."""

    rows: Array  # their positions in the table that the user gave
    y: Array  # as the model has it
    link: Link
    raw_scores: Array
    total: float  # of the learners' weights
    model: Callable[[], Model]


class Hooks(NamedTuple):
    scorer: Callable[[ValidationRows], float] | None = None
    # Gets the run, and a way to make its model as of this round. True stops the run.
    callback: Callable[[Run, Callable[[], Model]], bool] | None = None

    def check(self, link: Link, has_validation: bool) -> None:
        if link.multi_class != "native":
            name = "scoring" if self.scorer else "callbacks"
            raise conflict(name, f"multi_class={link.multi_class!r}", "each two-class problem is boosted by itself")
        if self.scorer and not has_validation:
            raise ValueError("scoring needs held-out rows: set early_stopping=True, or give fit X_val and y_val")


@dataclass
class Monitor:
    """The hooks of one run."""

    hooks: Hooks
    problem: Problem
    threshold: float | None
    finish: Callable[[Sequence[Round]], Model]
    _rounds: list[Round] = field(default_factory=list)  # the run's own list is cut back to its best round

    def _maker(self, rounds: Sequence[Round]) -> Callable[[], Model]:
        self._rounds += rounds[len(self._rounds) :]
        count = len(rounds)
        return lambda: self.finish(self._rounds[:count])

    def score(self, rounds: Sequence[Round], link: Link, raw_scores: Array) -> float:
        assert self.hooks.scorer
        rows, validation = self.problem.held_rows, self.problem.validation
        assert rows is not None
        assert validation is not None
        link = replace(link, threshold=self.threshold) if len(link.classes) == 2 else link
        total = sum(step.weight * len(step.learners) for step in rounds)
        return self.hooks.scorer(ValidationRows(rows, validation.y, link, raw_scores, total, self._maker(rounds)))

    def after_round(self, run: Run) -> str | None:
        return "callback" if self.hooks.callback and self.hooks.callback(run, self._maker(run.rounds)) else None


# MERGED boosting.trainer: Runs of the boosting loop, joined into a model: one run, or one for each two-class problem.


Progress = Callable[[int, int], None]  # rounds done, and the most that there will be
Checkpoint = Callable[[Callable[[], Model]], None]  # after each round, gets a way to make a model to resume from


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
    """A first learner that tells its class from the rest without a mistake outvotes the other classes' runs too."""
    perfect = [run for run in runs if len(run) == 1 and run[0].error == 0]
    rival = max((sum(step.weight for step in run) for run in runs if run and run[-1].error), default=0.0)
    for run in perfect:
        last, weight = run[-1], 1 + rival
        run[-1] = last._replace(learners=[last.learners[0].scaled(weight / last.weight)], weight=weight)


@dataclass
class Trainer:
    settings: Settings
    schema: Schema
    link: Link
    source: Callable[[Dataset], LearnerSource]
    random: np.random.RandomState
    previous: Model | None
    watch: Callable[[int, int, Callable[[], Model]], None] | None  # gets what `Progress` and `Checkpoint` do
    monitor: Monitor | None = None
    training_scores: Array | None = None  # of the model that `native` made, if it has them

    def _complete(self, run: Run, so_far: Callable[[list[Round]], Model], part: int = 0, parts: int = 1) -> None:
        limit, watch = self.settings.n_estimators, self.watch

        def to_resume_from() -> Model:
            """Early stopping must resume from its best round, or it would forget that round."""
            return so_far(run.rounds[: run.stopper.best_count if run.stopper else None])

        def after_round(_: Round) -> str | None:
            if watch:
                watch(part * limit + len(run.rounds), parts * limit, to_resume_from)
            return self.monitor.after_round(run) if self.monitor else None

        run.advance(limit, after_round if watch or self.monitor else None)

    def model_of(self, rounds: Sequence[Round], stop_reason: str = "n_estimators") -> Model:
        model = assemble(self.schema, self.link, [rounds], stop_reason)
        return replace(model, terms=self.previous.terms) if self.previous else model

    def native(self, data: Dataset, validation: Dataset | None, n_rows: int) -> Model:
        earlier = self.previous.all_rounds() if self.previous else []
        scorer = self.monitor.score if self.monitor and self.monitor.hooks.scorer else None
        start, source = term_trees(self.previous) if self.previous else (), self.source(data)
        run = Run(self.settings, self.link, data, source, self.random, validation, earlier, n_rows, scorer, start)
        self._complete(run, self.model_of)
        run.finish()
        self.training_scores = run.training_scores() if isinstance(self.settings.calibration, str) else None
        model = self.model_of(run.rounds, run.stop_reason)
        if not run.stopper:
            return model
        if set(run.stopper.scores) == {-np.inf}:
            raise ValueError("scoring gave NaN after every round; the held-out rows may be too few, or lack a class")
        return replace(
            model, validation_loss=np.array(run.stopper.losses), validation_score=np.array(run.stopper.scores)
        )

    def reduced(self, data: Dataset, validation: Dataset | None) -> Model:
        """One two-class run for each score, each with its own stopping."""
        shared = self.source(data) if self.link.multi_class == "ovr" else None
        held = two_class_views(self.link, validation) if validation else None
        base, reasons = self.link.base.copy(), set()
        runs = [run.rounds for run in self.previous.runs()] if self.previous else [[] for _ in base]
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
                shared or self.source(part),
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
        if self.link.multi_class == "ovr" and self.link.task.one_class_each and self.link.algorithm.discrete:
            _let_perfect_runs_decide(runs)
        return self._joined(base, runs, min(reasons, key=order.index))

    def _joined(self, base: Array, runs: list[list[Round]], stop_reason: str) -> Model:
        runs = [[step._replace(learners=[step.learners[0].shifted(k)]) for step in run] for k, run in enumerate(runs)]
        return assemble(self.schema, replace(self.link, base=base), runs, stop_reason)

    def _joined_so_far(self, base: Array, runs: list[list[Round]], k: int, rounds: list[Round]) -> Model:
        return self._joined(base.copy(), [*runs[:k], rounds, *runs[k + 1 :]], "n_estimators")


# MERGED boosting.training: From checked rows and settings to a finished model.


class Placement:
    """Where rows are put before they are boosted. As it stands, they stay where they are."""

    def training_rows(self, settings: Settings, data: Dataset, categorical: Array) -> Dataset:
        return data

    def held_rows(self, data: Dataset) -> Dataset:
        return data


IN_PLACE = Placement()


def early_stopping_split(settings: Settings, problem: Problem, random: np.random.RandomState) -> Split:
    # Going on from a model must hold out the same rows again, and only a whole number would draw them again.
    seed = random.randint(SEED_LIMIT) * isinstance(settings.random_state, Integral)
    if split := problem.splitter.hold_out(settings.validation_fraction, seed):
        return split
    rows = f"{len(problem.data.y)} rows" if problem.splitter.times is None else "rows in order of time"
    raise ParameterError(
        Mention("validation_fraction", float(settings.validation_fraction)), f" of {rows} holds out none"
    )


def _with_validation(settings: Settings, problem: Problem, random: np.random.RandomState) -> Problem:
    if not settings.early_stopping or problem.validation is not None:
        return problem
    problem = problem.splittable()
    training, held = early_stopping_split(settings, problem, random)
    rest = replace(problem.take(training), n_weightless=problem.n_weightless)
    return replace(rest, validation=problem.data.take(held), held_rows=problem.given_rows[held])


class _Boosted(NamedTuple):
    """A model that is yet to be calibrated, and the rows as it reads them."""

    model: Model
    data: Dataset
    validation: Dataset | None
    encoder: TargetEncoder
    raw_scores: Array | None = None  # for `data`

    def scaled(self, settings: Settings) -> Model:
        """Finished, with a temperature from the validation rows, or else the training rows."""
        model = self.encoder.to_sets(self.model)
        if model.link.calibrated and isinstance(how := settings.calibration, str):
            # Early stopping scored each round by its temperature alone, so the model that it chose gets no offset.
            rows, offset = self.validation or self.data, how == "auto" and not self.validation
            model = replace(model, link=calibrated_on(self.model, rows, offset, settings.n_jobs, self.raw_scores))
        elif model.link.calibrated:
            model = replace(model, link=replace(model.link, temperature=float(settings.calibration), offset=0.0))
        return with_threshold(model, settings.threshold)


def _boost(
    settings: Settings, problem: Problem, random: np.random.RandomState, own: LearnerSource | None,
    placement: Placement, previous: Model | None = None, progress: Progress | None = None,
    checkpoint: Checkpoint | None = None, hooks: Hooks | None = None,
) -> _Boosted:  # fmt: skip
    encoder = TargetEncoder(problem, settings)
    data = placement.training_rows(
        settings, encoder.training_rows(problem.data, bool(previous)), encoder.schema.categorical
    )
    validation = problem.validation and encoder.other_rows(placement.held_rows(problem.validation))
    link = make_link(settings, problem.classes, data)
    if previous:
        previous = _on_boosting_scale(previous, settings)
        link, previous = _continued(previous, link, settings), encoder.to_thresholds(previous)

    def source(rows: Dataset) -> LearnerSource:
        if own:
            return own
        return encoder.trees(encoder.without_categories(rows.X) if previous else rows.X, settings, threads)

    def watch(done: int, total: int, so_far: Callable[[], Model]) -> None:
        if progress:
            progress(done, total)
        if checkpoint:
            checkpoint(lambda: encoder.to_sets(so_far()))

    def finish(rounds: Sequence[Round]) -> Model:
        return _Boosted(trainer.model_of(rounds), data, validation, encoder).scaled(settings)

    if hooks:
        hooks.check(link, validation is not None)
    monitor = Monitor(hooks, problem, settings.threshold, finish) if hooks else None
    with ThreadPool(1) if own else threads_for(data.X, settings.n_jobs, algorithms.of(link).breadth(link)) as threads:
        trainer = Trainer(
            settings, encoder.schema, link, source, random, previous, watch if progress or checkpoint else None, monitor
        )
        if link.multi_class == "native":
            model = trainer.native(data, validation, len(data.y) + problem.n_weightless)
        else:
            model = trainer.reduced(data, validation)
    return _Boosted(model, data, validation, encoder, trainer.training_scores)


def train(
    settings: Settings,
    problem: Problem,
    *,
    previous: Model | None = None,
    own: LearnerSource | None = None,
    progress: Progress | None = None,
    checkpoint: Checkpoint | None = None,
    hooks: Hooks | None = None,
    placement: Placement = IN_PLACE,
) -> Model:
    """Boost and calibrate. `own` makes the learners, if they are not the built-in trees."""
    random = settings.random()
    problem = _with_validation(settings, as_trees_need(problem, settings), random)
    boosted = _boost(settings, problem, random, own, placement, previous, progress, checkpoint, hooks)
    model, data, validation, encoder, _ = boosted
    if model.stop_reason == "diverged":
        warnings.warn(
            f"Sample weights have reached infinite values, or were diverging. The first {model.n_rounds} round(s), "
            "which had the lowest training error, are kept. Lower learning_rate.",
            stacklevel=2,
        )
    if model.stop_reason == "callback":  # nothing would stop the side models
        settings = replace(settings, n_estimators=model.n_rounds)

    def side_fit(part: Problem) -> Model:
        side = _boost(settings, part, np.random.RandomState(0), own, placement)
        return side.encoder.to_sets(side.model)

    if model.link.calibrated and settings.calibration == "auto" and validation is None and can_memorise(model, data):
        finished = with_threshold(encoder.to_sets(model), settings.threshold)
        side_models = OutOfFoldCalibration(side_fit, placement.held_rows, settings.n_jobs)
        if link := side_models.calibrated(finished, problem):
            return replace(finished, link=link)
    return boosted.scaled(settings)


def _on_boosting_scale(model: Model, settings: Settings) -> Model:
    """The same predictions, from raw scores that rounds can be added to. Terms alone are in log odds."""
    link, temperature = model.link, settings.calibration
    if model.n_rounds or not link.calibrated:
        return model
    if isinstance(temperature, str):
        temperature = 2.0 if len(link.classes) == 2 else 1.0  # LogitBoost's one score is half the log odds
    factor = link.temperature / temperature
    terms = tuple(term.scaled(factor) for term in model.terms)
    return replace(model, terms=terms, link=replace(link, base=link.base * factor, temperature=temperature))


def _continued(previous: Model, link: Link, settings: Settings) -> Link:
    old = previous.link
    stated = {"task": (link.task.name, old.task.name), "algorithm": (link.algorithm.name, old.algorithm.name)}
    for name, (new, had) in (stated | {"multi_class": (link.multi_class, old.multi_class)}).items():
        if new != had:
            raise conflict(Mention("warm_start"), Mention(name, new), f"the model has {had!r}")
    if len(old.base) != len(link.base):
        raise conflict(Mention("warm_start"), f"{len(link.base)} labels", f"the model has {len(old.base)}")
    if settings.n_estimators < previous.n_rounds:
        reason = f"it counts all rounds, and the model already has {previous.n_rounds}"
        raise conflict(Mention("warm_start"), Mention("n_estimators", int(settings.n_estimators)), reason)
    return replace(old, threshold=None)
