"""The course of a search: quick trees on a few folds, an additive model, their blend, and slow trees on every row."""

import contextlib
import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from stumpwise import algorithms
from stumpwise.additive import blending
from stumpwise.additive.folds import Folds
from stumpwise.additive.training import Fit
from stumpwise.boosting.prior import matched_temperature
from stumpwise.boosting.problem import Problem
from stumpwise.boosting.settings import Settings
from stumpwise.boosting.trainer import Progress, threads_for
from stumpwise.boosting.training import train
from stumpwise.core.checks import Mention, conflict
from stumpwise.core.model import Model
from stumpwise.core.sampling import SEED_LIMIT
from stumpwise.core.splitter import Split
from stumpwise.core.tasks import Task
from stumpwise.core.thresholds import check_threshold, with_threshold
from stumpwise.tuning.candidates import Candidate, Plan, allows
from stumpwise.tuning.folds import BinnedFolds, as_folds, default_splits
from stumpwise.tuning.losses import ConstantScorer, suited_losses
from stumpwise.tuning.meter import Meter
from stumpwise.tuning.mixing import Mixer, beside_slower_trees, simplest
from stumpwise.tuning.racing import Choice, Races
from stumpwise.tuning.trials import HeldOut, Point, Scorer, Trial, Unscorable

_USUAL_ROUNDS, _USUAL_SWEEPS = 60, 25


@dataclass(frozen=True)
class SearchResult:
    model: Model
    best_params: dict[str, Any]
    settings: Settings  # with those parameters
    trials: list[Trial]
    point: Point  # among the trials'


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, once there is a model. Its trees are those of one fold, so no settings repeat it."""

    def __init__(self, best_so_far: Callable[[], SearchResult]) -> None:
        super().__init__()
        self.best_so_far = best_so_far


class _OutOfTime(Exception):
    pass


class _Search:
    """After any step, it holds the best trees so far and the additive model's share."""

    def __init__(self, races: Races, plan: Plan, fixed: Collection[str], meter: Meter) -> None:
        self._races, self._plan, self._fixed, self._meter = races, plan, fixed, meter
        self._settings, self._problem = races.settings, races.problem
        self._preferred: Choice | None = None  # to the best score
        self._additive: Fit | None = None
        self._blends, self._share = dict[float, Point](), 0.0

    @property
    def trees(self) -> Choice:
        if chosen := self._preferred or self._races.choice():
            return chosen
        raise self._races.refusal or ValueError(
            "no learner did better than chance on these folds, so there is nothing to choose from"
        )

    def race(self, candidates: Sequence[Candidate], rival: Trial | None = None) -> None:
        for candidate in candidates:
            tick = self._meter.stage(0.2, _USUAL_ROUNDS * len(self._races.held.rows))
            self._races.attempt(candidate, self._plan.most_rounds, tick, rival=rival)

    def try_category_sets(self) -> None:
        """Sets are slower than means, and make a larger model, so they must be surely better."""
        by_means = self.trees
        if "category_splits" in (candidate := by_means.trial.candidate):
            self.race([self._plan.with_free_sets(candidate)])  # first, since it starts slowly against a high bar
            self.race([candidate | {"category_splits": "both"}], rival=by_means.trial)
            settings = replace(self._settings, **candidate)
            algorithm = settings.algorithm_class(settings, by_means.trial.grown[0].link)
            if not self._races.held.surely_lower(algorithm, self.trees.point.logits, by_means.point.logits):
                self._preferred = by_means

    def try_slower(self) -> None:
        """Score the lower rate, instead of taking it on trust."""
        trial, point = self.trees
        slower, rounds = self._plan.slower(trial.candidate, min(point.rounds, _USUAL_ROUNDS))
        if slower != trial.candidate:
            tick = self._meter.stage(0.5, rounds * len(self._races.held.rows))
            tried = self._races.attempt(slower, self._plan.most_rounds, tick, least=rounds // 2)
            self._preferred = self._races.steadier(self.trees, tried)

    def blend(self, folds: Folds) -> None:
        started, tick, required = time.monotonic(), self._meter.stage(0.4, _USUAL_SWEEPS), self._settings.additive_share
        settings = replace(self._settings, **self.trees.trial.candidate)
        if "additive_share" not in settings.algorithm_class.parameters:
            return

        def watch() -> None:
            tick()
            if not required and not self._races.has_time():
                raise _OutOfTime

        try:
            watch()
            bags = blending.fit_part(settings, self._problem, folds, watch)
        except _OutOfTime:
            return
        algorithm = settings.algorithm_class(settings, self.trees.trial.grown[0].link)
        mixer = Mixer(bags, folds, self._races.held, self.trees, algorithm, self._problem.schema)
        scores = {}
        for share in [required] if required else sorted({0.0, mixer.likely_share(), 1.0}):
            try:
                scores[share] = mixer.scores(share)
            except Unscorable:
                if required:
                    raise
        self._additive, point = bags.finished(score_blanks=True), self.trees.point
        for share in scores.keys() - {0.0}:
            params = (point.params if share < 1 else self._named("algorithm")) | {"additive_share": share}
            self._blends[share] = Point(params, point.rounds, scores[share], time.monotonic() - started)
        self._share = simplest(scores)

    def _named(self, name: str) -> Candidate:
        candidate = self.trees.trial.candidate
        return {name: candidate[name]} if name in candidate else {}

    def final_point(self, slower: bool) -> Point:
        """The chosen settings in full, with the scores of the point that they follow from."""
        trial, quick = self.trees
        point, link = self._blends.get(self._share, quick), trial.grown[0].link
        if self._share == 1:
            return point
        spare = (self._races.deadline - time.monotonic()) / max(self._races.refit_seconds(quick), 1e-9)
        candidate, rounds = self._plan.slower(trial.candidate, quick.rounds, spare if slower else 0)
        params = point.params | candidate | {"n_estimators": rounds}
        if slower and self._share and "additive_share" not in self._fixed:
            params["additive_share"] = beside_slower_trees(self._share, len(link.base))
        if link.calibrated and not link.algorithm.discrete and "calibration" not in self._fixed:
            params["calibration"] = quick.temperature  # or it would take more fits to find it again
        return point._replace(params=params)

    def _chosen(self, point: Point) -> Candidate:
        return {name: value for name, value in point.params.items() if name not in self._fixed}

    def result(self, point: Point, trees: Callable[[Settings], Model]) -> SearchResult:
        settings = replace(self._settings, **self._chosen(point))
        model = trees(settings) if not self._additive or settings.additive_share < 1 else None
        if model and "calibration" in self._chosen(point):
            # The temperature was found for other trees, on fewer rows.
            temperature = float(f"{matched_temperature(model, self._problem.data, settings.n_jobs):.3g}")
            model = replace(model, link=replace(model.link, temperature=temperature))
            point = point._replace(params=point.params | {"calibration": temperature})
            settings = replace(settings, calibration=temperature)
        if self._additive and settings.additive_share:
            model = blending.finished(settings, self._problem, self._additive, model)
        assert model
        blends = [self._blends[share] for share in sorted(self._blends)]
        trials = [*self._races.trials, Trial({}, blends, "blended"), Trial({}, [point], "chosen")]
        return SearchResult(model, self._chosen(point), settings, trials, point)

    def so_far(self) -> SearchResult:
        """With no more training."""
        trial, point = self.trees
        trees = with_threshold(trial.model(0, point.rounds, point.temperature), self._settings.threshold)
        return self.result(self.final_point(slower=False), lambda _: trees)


def starting_settings(task: Task, given: Mapping[str, Any]) -> Settings:
    """Those that the user set. An algorithm that is yet to be chosen is, for now, the first that takes them."""
    for kind in () if "algorithm" in given else (algorithms.default(task), *algorithms.for_task(task)):
        with contextlib.suppress(ValueError):
            return Settings.for_task(task, {**given, "algorithm": kind.name})
    return Settings.for_task(task, given)


def _losses(settings: Settings, fixed: Collection[str], scorer: ConstantScorer | None) -> Sequence[Candidate]:
    """The best algorithms that go with the settings."""
    if "algorithm" in fixed:
        return [{}]
    best = [{"algorithm": "logit"}] if settings.task.has_classes else suited_losses(scorer)
    for losses in (best, [{"algorithm": "gentle"}]):
        if allowed := [loss for loss in losses if allows(settings, loss)]:
            return allowed
    return [{"algorithm": settings.algorithm}]


def _check(settings: Settings, problem: Problem, time_limit: float | None) -> None:
    if settings.multi_class != "native":
        raise conflict(Mention("multi_class", settings.multi_class), "a search", "it boosts all classes together")
    if time_limit is not None and not time_limit > 0:
        raise ValueError(f"time_limit must be a number of seconds above 0, not {time_limit!r}")
    if settings.threshold is not None:
        check_threshold(settings.task.refined(problem.data.y), len(problem.classes))


def search(
    settings: Settings,
    problem: Problem,
    fixed: Collection[str],
    *,
    time_limit: float | None = None,
    progress: Progress | None = None,
    splits: Sequence[Split] | None = None,
    scorer: Scorer | None = None,
    constant_scorer: ConstantScorer | None = None,
) -> SearchResult:
    """`fixed` names the settings that are not to be searched. `progress` counts equal parts of the expected work.

    `splits` and `scorer` number the rows of a splittable `problem`.
    `constant_scorer` is the same scorer, in the form that shows which regression losses suit it.
    """
    _check(settings, problem, time_limit)
    deadline, meter = time.monotonic() + (time_limit or math.inf), Meter(progress)
    problem, seed = problem.splittable(), settings.random().randint(SEED_LIMIT)
    plan = Plan(settings, problem, fixed, _losses(settings, fixed, constant_scorer))
    rounds = settings.n_estimators if "n_estimators" in fixed else 0
    splits = splits or problem.splitter.forward()
    on_trust = not (splits or scorer or rounds)
    splits, bags = (splits, as_folds(problem, splits)) if splits else default_splits(problem, seed)
    if settings.additive_share and not bags:
        raise conflict(
            Mention("additive_share"), "these splits", "it needs folds that score each row once, on all the others"
        )
    bags = bags if plan.blends else None
    first = plan.candidates(blends=bags is not None)
    held = HeldOut(problem, [rows for _, rows in splits], scorer, settings.threshold)
    with threads_for(problem.data.X, settings.n_jobs, 4) as threads:
        folds = BinnedFolds(problem, splits, threads)
        races = Races(settings, problem, folds, held, seed, rounds, deadline)
        state = _Search(races, plan, fixed, meter)
        try:
            state.race(first)
            state.try_category_sets()
            if not on_trust:
                state.try_slower()
            folds.clear()  # what follows needs their memory
            if bags:
                state.blend(bags)
            point = state.final_point(slower=on_trust)
            return state.result(point, lambda chosen: train(chosen, problem, progress=meter.last_stage()))
        except KeyboardInterrupt:
            if not races.choice():
                raise
            raise Interrupted(state.so_far) from None
