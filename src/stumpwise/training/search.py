"""The course of a search: quick trees on a few folds, an additive model, their blend, and settings for slow trees."""

import contextlib
import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from stumpwise import algorithms
from stumpwise.additive import blend
from stumpwise.additive.design import Folds
from stumpwise.additive.fit_terms import BaggedFit, Fit
from stumpwise.algorithms.base import Algorithm
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.calibration import matched_temperature
from stumpwise.boosting.loop import threads_for
from stumpwise.boosting.problem import Problem
from stumpwise.boosting.train import Progress
from stumpwise.data.dataset import Dataset
from stumpwise.data.sampling import SEED_LIMIT
from stumpwise.data.schema import Schema
from stumpwise.data.splitter import Split
from stumpwise.models.model import Model
from stumpwise.models.tasks import Task
from stumpwise.models.thresholds import with_threshold
from stumpwise.parameters import Mention, conflict
from stumpwise.runtime.types import Array
from stumpwise.training.candidates import Candidate, Candidates, ConstantScorer, allows, suited_losses
from stumpwise.training.racing import (
    TIED,
    BinnedFolds,
    Leader,
    OutOfFold,
    Point,
    Races,
    Scorer,
    Scores,
    Trial,
    Unscorable,
    as_folds,
    default_splits,
)
from stumpwise.tree.term_trees import model_of_terms

# MERGED tuning.meter: One measure of progress for stages whose lengths are not known beforehand.


STEPS = 10_000


class Meter:
    """It never goes back, and reaches its end only when the last stage does."""

    def __init__(self, progress: Progress | None) -> None:
        self._progress, self._done = progress, 0.0
        self._move(0.0)

    def _move(self, done: float) -> None:
        self._done = done
        if self._progress:
            self._progress(math.ceil(STEPS * done), STEPS)

    def stage(self, share: float, usual: float) -> Callable[[], None]:
        """What to call at each step of a stage that takes about `usual` steps, and about `share` of what is left."""
        start, steps = self._done, count(1)

        def tick() -> None:
            odds = share / (1 - share) * next(steps) / usual
            self._move(start + (1 - start) * odds / (1 + odds))

        return tick

    def last_stage(self) -> Progress:
        start = self._done
        return lambda done, total: self._move(1 - (1 - start) * (1 - done / total))


# MERGED tuning.mixing: How much of an additive model to average with the best trees.


_SHARES = np.linspace(0, 1, 11)
_TRUST = 0.5  # that a row counts for: the final trees are better than the ones that were scored, so not just like them
_MOST_TRUSTED = 4000  # rows
_SCORES, _LEANS = (3, 9), (1.5, 3.0)  # quick trees lose most where there is one for each of many classes


@dataclass
class Mixer:
    additive: BaggedFit
    folds: Folds
    held: OutOfFold
    trees: Leader
    algorithm: Algorithm
    schema: Schema

    @cached_property
    def _additive_logits(self) -> Array:
        parts = [
            self.additive.held_out_scores(k)[np.searchsorted(self.folds.rows(k), rows)]
            for k, rows in enumerate(self.held.rows)
        ]
        return np.concatenate(parts)

    def _logits(self, share: float) -> Array:
        return share * self._additive_logits + (1 - share) * self.trees.point.logits

    def model(self, fold: int, share: float) -> Model:
        additive, (trial, point) = self.additive.without(fold), self.trees
        if share == 1:
            return model_of_terms(self.schema, additive.link, additive.terms)
        return blend.blended(trial.model(fold, point.rounds, point.temperature), additive, share)

    def scores(self, share: float) -> Scores:
        if not share:
            return self.trees.point.scores
        return self.held.scores(self.algorithm, self._logits(share), lambda fold: self.model(fold, share))

    def likely_share(self) -> float:
        """Its posterior mean. The best share on a few rows is mostly luck, so with few this stays near a half."""
        losses = np.array([self.held.losses(self.algorithm, self._logits(share)).sum() for share in _SHARES])
        if not self.algorithm.link.task.has_classes:
            losses = np.log(losses + 1e-300) / 2  # as a Gaussian's log loss
        likelihoods = np.exp(_TRUST * min(len(self.held.y), _MOST_TRUSTED) * (losses.min() - losses))
        return _rounded(np.average(_SHARES, weights=likelihoods))


def _rounded(share: float) -> float:
    return round(20 * share) / 20


def beside_slower_trees(share: float, n_scores: int) -> float:
    """The share that was found beside quick trees is too large for the final ones, which are better."""
    return _rounded(share ** float(np.interp(n_scores, _SCORES, _LEANS)))


def simplest(scores: dict[float, Scores]) -> float:
    """Of the shares that tie for the best score: the additive model alone, or else the trees alone, or else a blend."""
    best = max(found.score for found in scores.values())
    tied = [share for share, found in scores.items() if found.score >= best - TIED / 2 * abs(best)]
    return min(tied, key=lambda share: (share != 1, share != 0))


# MERGED tuning.search: The course of a search: quick trees on a few folds, an additive model, their blend, and settings
# for slow trees.


_USUAL_ROUNDS, _USUAL_SWEEPS = 60, 25


@dataclass(frozen=True)
class SearchSettings:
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

    def __init__(self, search: SearchSettings, problem: Problem, progress: Progress | None = None) -> None:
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
            bags = blend.fit_part(settings, self._problem, folds, watch)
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
            return self._blends[1].params | blend.for_later_trees(len(self._problem.classes))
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
