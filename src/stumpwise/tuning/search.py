"""The course of a search: quick trees on a few folds, an additive model, their blend, and settings for slow trees."""

import contextlib
import math
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from stumpwise import algorithms
from stumpwise.additive import blending
from stumpwise.additive.folds import Folds
from stumpwise.additive.training import Fit
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.prior import matched_temperature
from stumpwise.boosting.problem import Problem
from stumpwise.boosting.trainer import Progress, threads_for
from stumpwise.core.checks import Mention, conflict
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Model
from stumpwise.core.sampling import SEED_LIMIT
from stumpwise.core.splitter import Split
from stumpwise.core.tasks import Task
from stumpwise.core.thresholds import with_threshold
from stumpwise.tuning.candidates import Candidate, Candidates, ConstantScorer, allows, suited_losses
from stumpwise.tuning.folds import BinnedFolds, as_folds, default_splits
from stumpwise.tuning.meter import Meter
from stumpwise.tuning.mixing import Mixer, beside_slower_trees, simplest
from stumpwise.tuning.racing import Leader, Races
from stumpwise.tuning.trials import OutOfFold, Point, Scorer, Trial, Unscorable

_USUAL_ROUNDS, _USUAL_SWEEPS = 60, 25


@dataclass(frozen=True)
class Search:
    """Settings, of which all but the `fixed` are to be chosen. `splits` and `scorer` number the problem's rows."""

    settings: Settings
    fixed: Collection[str] = ()
    time_limit: float | None = None
    splits: Sequence[Split] | None = None
    scorer: Scorer | None = None
    constant_scorer: ConstantScorer | None = None  # the same, in the form that shows which regression losses suit it

    def __post_init__(self) -> None:
        if (how := self.settings.multi_class) != "native":
            raise conflict(Mention("multi_class", how), "a search", "it boosts all classes together")
        if self.time_limit is not None and not self.time_limit > 0:
            raise ValueError(f"time_limit must be a number of seconds above 0, not {self.time_limit!r}")


@dataclass(frozen=True)
class Selection:
    """What a search chose."""

    params: Candidate
    settings: Settings  # with those in them
    terms: Fit | None  # the additive part, fitted on every row, if it has a share
    trials: list[Trial]
    point: Point  # among the trials', that the choice follows from; its trees may be quicker

    @property
    def has_trees(self) -> bool:
        return not self.terms or self.settings.additive_share < 1

    def calibrated(self, trees: Model, data: Dataset) -> tuple["Selection", Model]:
        """With the temperature moved to suit the final trees, since it was found for other trees, on fewer rows."""
        if "calibration" not in self.params:
            return self, trees
        temperature = float(f"{matched_temperature(trees, data, self.settings.n_jobs):.3g}")
        params, settings = self.params | {"calibration": temperature}, replace(self.settings, calibration=temperature)
        trees = replace(trees, link=replace(trees.link, temperature=temperature))
        return replace(self, params=params, settings=settings), trees


class _OutOfTime(Exception):
    pass


class Searcher:
    """One search of a splittable problem. After any step, it holds the best trees so far and the additive share."""

    def __init__(self, search: Search, problem: Problem, progress: Progress | None = None) -> None:
        """`progress` counts equal parts of the expected work, of which the last stage is the caller's final fit."""
        settings, fixed = search.settings, search.fixed
        self._settings, self._fixed, self._problem, self.meter = settings, fixed, problem, Meter(progress)
        deadline, seed = time.monotonic() + (search.time_limit or math.inf), settings.random().randint(SEED_LIMIT)
        self._plan = Candidates(settings, problem, fixed, _losses(settings, fixed, search.constant_scorer))
        rounds = settings.n_estimators if "n_estimators" in fixed else 0
        splits = search.splits or problem.splitter.forward()
        self._scores_slower = bool(splits or search.scorer or rounds)  # by default a lower rate is taken to be better
        splits, bags = (splits, as_folds(problem, splits)) if splits else default_splits(problem, seed)
        if settings.additive_share and not bags:
            reason = "it needs folds that score each row once, on all the others"
            raise conflict(Mention("additive_share"), "these splits", reason)
        self._bags = bags if self._plan.blends else None
        self._threads = threads_for(problem.data.X, settings.n_jobs, 4)
        held = OutOfFold(problem, [rows for _, rows in splits], search.scorer, settings.threshold)
        self._races = Races(
            settings, problem, BinnedFolds(problem, splits, self._threads), held, seed, rounds, deadline
        )
        self._preferred: Leader | None = None  # to the best score
        self._additive: Fit | None = None
        self._blends, self._share = dict[float, Point](), 0.0

    def run(self) -> Selection:
        with self._threads:
            self._race(self._plan.candidates(blends=self._bags is not None))
            self._try_category_sets()
            if self._scores_slower:
                self._try_slower()
        self._races.folds.clear()  # what follows needs their memory
        if self._bags:
            self._blend(self._bags)
        return self.selection(slower=not self._scores_slower)

    @property
    def has_leader(self) -> bool:
        return self._races.leader() is not None

    @property
    def trees(self) -> Leader:
        if chosen := self._preferred or self._races.leader():
            return chosen
        raise self._races.refusal or ValueError(
            "no learner did better than chance on these folds, so there is nothing to choose from"
        )

    def _race(self, candidates: Sequence[Candidate], rival: Trial | None = None) -> None:
        for candidate in candidates:
            tick = self.meter.stage(0.2, _USUAL_ROUNDS * len(self._races.held.rows))
            self._races.attempt(candidate, self._plan.most_rounds, tick, rival=rival)

    def _try_category_sets(self) -> None:
        """Sets are slower than means, and make a larger model, so they must be surely better."""
        by_means = self.trees
        if "category_splits" in (candidate := by_means.trial.candidate):
            self._race([self._plan.with_free_sets(candidate)])  # first, since it starts slowly against a high bar
            self._race([candidate | {"category_splits": "both"}], rival=by_means.trial)
            settings = replace(self._settings, **candidate)
            algorithm = settings.algorithm_class(settings, by_means.trial.grown[0].link)
            if not self._races.held.surely_lower(algorithm, self.trees.point.logits, by_means.point.logits):
                self._preferred = by_means

    def _try_slower(self) -> None:
        """Score the lower rate on the folds."""
        trial, point = self.trees
        slower, rounds = self._plan.slower(trial.candidate, min(point.rounds, _USUAL_ROUNDS))
        if slower != trial.candidate:
            tick = self.meter.stage(0.5, rounds * len(self._races.held.rows))
            tried = self._races.attempt(slower, self._plan.most_rounds, tick, least=rounds // 2)
            self._preferred = self._races.unless_clearly_worse(self.trees, tried)

    def _blend(self, folds: Folds) -> None:
        started, tick, required = time.monotonic(), self.meter.stage(0.4, _USUAL_SWEEPS), self._settings.additive_share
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

    def _final_params(self, slower: bool) -> Candidate:
        trial, quick = self.trees
        if self._share == 1:  # no trees are grown, but a warm start may add some
            return self._blends[1].params | blending.for_later_trees(len(self._problem.classes))
        spare = (self._races.deadline - time.monotonic()) / max(self._races.refit_seconds(quick), 1e-9)
        candidate, rounds = self._plan.slower(trial.candidate, quick.rounds, spare if slower else 0)
        params, link = candidate | {"n_estimators": rounds}, trial.grown[0].link
        if self._share:
            params["additive_share"] = beside_slower_trees(self._share, len(link.base)) if slower else self._share
        # Early stopping may keep far fewer rounds than this temperature suits, and finds its own on its held-out rows.
        if link.calibrated and not (link.algorithm.discrete or self._settings.early_stopping):
            params["calibration"] = quick.temperature  # or it would take more fits to find it again
        return params

    def selection(self, slower: bool) -> Selection:
        """The best so far. With `slower`, its trees get a lower rate and more rounds than were scored."""
        params = {name: value for name, value in self._final_params(slower).items() if name not in self._fixed}
        settings = replace(self._settings, **params)
        trials = [*self._races.trials, Trial({}, [self._blends[share] for share in sorted(self._blends)], "blended")]
        terms = self._additive if settings.additive_share else None
        return Selection(params, settings, terms, trials, self._blends.get(self._share, self.trees.point))

    def quick_trees(self) -> Model:
        """The best so far, which were trained on the first fold's rows."""
        trial, point = self.trees
        return with_threshold(trial.model(0, point.rounds, point.temperature), self._settings.threshold)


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
