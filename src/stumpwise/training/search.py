"""The search: choosing boosted trees' settings, and how much of an additive model to average with them.

A grid would spend most of its time on settings that hardly matter. Instead, the table's shape suggests a few
candidates, which are compared at a high learning rate, where few rounds are needed. A lower rate with more rounds is
usually a little better, so the final trees get one without a trial. Trees and an additive model err in different
ways, and their weighted mean had a loss about 2% below that of either, so the result is usually such a blend.

`Searcher.run` goes through the stages:

1. Quick trees. `candidates.py` lists the settings to try, and `racing.py` boosts each on the folds until its
   out-of-fold loss stops falling or it cannot catch up.
2. Sets of categories. The quick trees split a column of many categories by its target means. If their residuals show
   that categories have effects of their own on other columns (`category_screen.py`), the best candidate is tried again
   with sets, which are taken only if they lower the loss by two standard errors.
3. A trial of the lower rate, but only if the user gave folds, a scorer, a number of rounds or a time order. It makes
   the search two or three times as long.
4. An additive model, on the same splits, so that its out-of-fold scores can be averaged with the trees'. Its share is
   estimated from those. Either model alone wins if it scores within 0.1% of the best. It is fitted beside the stages
   before it, on another thread.
5. The final settings. Unless stage 3 ran, they have a lower rate, more rounds and more leaves, and since such trees are
   better than the quick ones, a smaller additive share.

A table of over 250,000 rows is searched on a random part, unless stage 3 is to run. Its additive model is then fitted
again on every row, if it has won a share.

`training.fit` then grows the final trees on every row, unless the additive model has won alone. The folds' trees cannot
take their place, because a plain fit with the chosen parameters must give the same model.

The course of a search follows from the table and the seed.
Threads do not change it, and the clock does only under a time limit: then the additive model is given up and the final
rounds are cut, so as to end at about that time.

docs/benchmarks.md lists the tables on which the search as a whole was designed, and others on which it was only
tested. Where one constant was measured by itself, its comment says so. "All tables" there means those 26, the three of
gene expression and give_me_some_credit, by the geometric mean of the test loss over 70/30 splits.
"""

import contextlib
import itertools
import math
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from stumpwise import algorithms
from stumpwise.additive import blend
from stumpwise.additive.design import Folds
from stumpwise.additive.fit_terms import AdditiveFit, BaggedFit
from stumpwise.algorithms.base import Algorithm
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.calibration import is_nonnegative, rare_class_temperature
from stumpwise.boosting.loop import jobs_for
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
from stumpwise.runtime.jobs import Jobs
from stumpwise.runtime.types import Array
from stumpwise.training.candidates import Candidate, CandidatePlanner, ConstantScorer, losses_to_try, rows_to_search
from stumpwise.training.category_screen import may_gain_by_sets
from stumpwise.training.racing import (
    MOST_ADDITIVE_FOLDS,
    TIE_TOLERANCE,
    BinnedFolds,
    CurvePoint,
    FoldScores,
    Leader,
    Race,
    ScoredRows,
    Scorer,
    Trial,
    Unscorable,
    as_additive_folds,
    default_splits,
)
from stumpwise.tree.predictor import Predictor
from stumpwise.tree.term_trees import model_of_terms

# About how long the quick trees and the additive model run. The progress meter goes by these.
_USUAL_ROUNDS, _USUAL_SWEEPS = 60, 25


@dataclass(frozen=True)
class SearchSettings:
    """Settings, of which all but the `fixed` are to be chosen. `splits` and `scorer` number the problem's rows."""

    settings: Settings
    fixed: Collection[str] = ()  # the names of the parameters that the user set
    time_limit: float | None = None
    splits: Sequence[Split] | None = None
    scorer: Scorer | None = None
    constant_scorer: ConstantScorer | None = None  # the same, in the form that shows which regression losses suit it

    def __post_init__(self) -> None:
        if (how := self.settings.multi_class) != "native":
            raise conflict(Mention("multi_class", how), "a search", "it boosts all classes together")
        if self.time_limit is not None and not self.time_limit > 0:
            raise ValueError(f"time_limit must be a number of seconds above 0, not {self.time_limit!r}")


def search_base_settings(task: Task, given: Mapping[str, Any]) -> Settings:
    """The parameters that the user set, as checked `Settings` for a search to start from.

    Some parameters are refused by some algorithms. So one that is yet to be chosen is, for now, the first that accepts
    them all.
    """
    if "algorithm" not in given:
        for kind in (algorithms.default(task), *algorithms.for_task(task)):
            with contextlib.suppress(ValueError):
                return Settings.for_task(task, {**given, "algorithm": kind.name})
    return Settings.for_task(task, given)


@dataclass(frozen=True)
class Selection:
    """What a search tried and chose."""

    params: Candidate  # the chosen parameters, without those that the user set
    settings: Settings  # the user's and the chosen ones together
    terms: AdditiveFit | None  # the additive part, fitted on every row, if it has a share
    trials: list[Trial]
    point: CurvePoint  # the one among the trials' that the choice follows from; its trees may have had a higher rate

    @property
    def has_trees(self) -> bool:
        return not self.terms or self.settings.additive_share < 1

    def recalibrate(self, trees: Model, data: Dataset) -> tuple["Selection", Model]:
        """Move the chosen temperature so that the final trees' probabilities of a rare class add up to its share.

        It was found for other trees, on fewer rows. Both the selection and the trees come back with the new one.
        """
        if "calibration" not in self.params:
            return self, trees
        temperature = float(f"{rare_class_temperature(trees, data, self.settings.n_jobs):.3g}")
        params, settings = self.params | {"calibration": temperature}, replace(self.settings, calibration=temperature)
        trees = replace(trees, link=replace(trees.link, temperature=temperature))
        return replace(self, params=params, settings=settings), trees


class Searcher:
    """One search of a splittable problem. Once a candidate is scored, it can give its best so far at any time."""

    def __init__(self, search: SearchSettings, problem: Problem, progress: Progress | None = None) -> None:
        """`progress` counts equal parts of the expected work, of which the last stage is the caller's final fit."""
        settings, fixed = search.settings, search.fixed
        self._settings, self._fixed, self._whole = settings, fixed, problem
        self.meter = ProgressMeter(progress)
        deadline = time.monotonic() + (search.time_limit or math.inf)
        seed = settings.random().randint(SEED_LIMIT)
        losses = losses_to_try(settings, problem.data, fixed, search.constant_scorer)
        self._nonnegative = is_nonnegative(settings.task, problem.data.y)
        fixed_rounds = settings.n_estimators if "n_estimators" in fixed else 0

        splits = search.splits or problem.splitter.forward()  # the user's, or else those in time order, if any
        self._scores_lower_rate = bool(splits or search.scorer or fixed_rounds)
        # Such a search scores the final settings themselves, and so needs all the rows.
        problem = self._problem = problem if self._scores_lower_rate else rows_to_search(problem, seed)
        self._planner = CandidatePlanner(settings, self._whole, fixed, losses, len(problem.data.y))
        if splits:
            self._additive_folds = as_additive_folds(problem, splits)
        else:
            splits, self._additive_folds = default_splits(problem, seed)
        affordable = len(splits) <= MOST_ADDITIVE_FOLDS or bool(settings.additive_share)
        self._tries_additive_model, self._seed = self._planner.wants_additive_model and affordable, seed

        self._jobs = jobs_for(problem.data.X, settings.n_jobs, max(1, len(problem.classes) // 2))
        scored = ScoredRows(problem, [held for _, held in splits], search.scorer, settings.threshold)
        folds = BinnedFolds(problem, splits, self._jobs)
        self._race = Race(settings, problem, folds, scored, seed, fixed_rounds, deadline, len(self._whole.data.y))

        self._preferred: Leader | None = None  # trees that stage 2 or 3 chose, whether or not their score is the best
        self._terms: AdditiveFit | None = None
        self._blends: dict[float, CurvePoint] = {}  # by the additive model's share
        self._share = 0.0

    def run(self) -> Selection:
        candidates = self._planner.candidates(with_additive_model=self._tries_additive_model)
        with contextlib.closing(self._race.folds), self._jobs:
            # The additive model needs only the loss. Unless that is in question, it is fitted during the race.
            started = self._start_additive_model(candidates[0]) if self._planner.knows_loss else None
            for candidate in candidates:
                self._try_quick_trees(candidate)
            self._try_category_sets()
            if self._scores_lower_rate:
                self._try_lower_rate()
            self._race.folds.clear()
            if not self._planner.knows_loss:
                started = self._start_additive_model(self.best_trees.trial.candidate)
            if started and self._has_additive_loss(self.best_trees.trial.candidate) and (additive := started()):
                self._choose_share(additive)
        selection = self.selection(lower_rate=not self._scores_lower_rate)
        if selection.terms and self._problem is not self._whole:
            tick = self.meter.stage(0.5, _USUAL_SWEEPS)
            return replace(selection, terms=blend.fit_blend_terms(selection.settings, self._whole, tick))
        return selection

    @property
    def has_leader(self) -> bool:
        return self._race.leader() is not None

    @property
    def best_trees(self) -> Leader:
        if chosen := self._preferred or self._race.leader():
            return chosen
        raise self._race.scoring_error or ValueError(
            "no learner did better than chance on these folds, so there is nothing to choose from"
        )

    def _try_quick_trees(self, candidate: Candidate, rival: Trial | None = None) -> None:
        tick = self.meter.stage(0.2, _USUAL_ROUNDS * self._race.scored.n_folds)
        self._race.try_candidate(candidate, self._planner.most_rounds, tick, rival=rival)

    def _try_category_sets(self) -> None:
        """Sets are slower than means, and make a larger model, so they must be significantly better."""
        by_means = self.best_trees
        candidate = by_means.trial.candidate
        if "category_splits" not in candidate:  # no column has many categories, or the user chose how to split them
            return
        held = self._problem.data.take(np.concatenate(self._race.scored.rows))
        uses = by_means.trial.gains_by_feature(self._problem.schema.n_features)
        if not may_gain_by_sets(self._problem, held, by_means.trial.link, by_means.point.logits, uses):
            return
        # Free sets start slowly, so they go first, before "both" can raise the score that they must be able to reach.
        self._try_quick_trees(self._planner.with_free_sets(candidate))
        self._try_quick_trees(candidate | {"category_splits": "both"}, rival=by_means.trial)
        algorithm = self._algorithm_of(by_means.trial)
        if not self._race.scored.significantly_better(algorithm, self.best_trees.point.logits, by_means.point.logits):
            self._preferred = by_means

    def _try_lower_rate(self) -> None:
        trial, point = self.best_trees
        candidate, rounds = self._planner.with_lower_rate(trial.candidate, min(point.rounds, _USUAL_ROUNDS))
        if candidate != trial.candidate:
            tick = self.meter.stage(0.5, rounds * self._race.scored.n_folds)
            # It trails the quick trees for many rounds, which must not count against it.
            slow = self._race.try_candidate(candidate, self._planner.most_rounds, tick, least_rounds=rounds // 2)
            self._preferred = self._race.prefer_unless_worse(slow, self.best_trees)

    def _has_additive_loss(self, candidate: Candidate) -> bool:
        return "additive_share" in replace(self._settings, **candidate).algorithm_class.parameters

    def _start_additive_model(self, candidate: Candidate) -> Callable[[], "_HeldOutAdditive | None"] | None:
        """Submit its fit, under the candidate's loss. Unless the user required a share, it is given up out of time."""
        if not (self._tries_additive_model and self._has_additive_loss(candidate)):
            return None
        settings, splits, folds = replace(self._settings, **candidate), self._race.folds.splits, self._additive_folds
        tick = self.meter.stage(0.4, _USUAL_SWEEPS * (1 if folds else len(splits) + 1))

        def check_time() -> None:
            tick()
            if not settings.additive_share and not self._race.has_time():
                raise _OutOfTime

        def fit(problem: Problem) -> BaggedFit:
            check_time()
            own_folds = folds or blend.blend_folds(problem, self._seed)
            return blend.fit_blend_bags(settings, problem, own_folds, check_time, self._jobs)

        def fit_all() -> _HeldOutAdditive | None:
            started = time.monotonic()
            try:
                bags = fit(self._problem)
                if folds:
                    held_out = _held_out_by_bags(bags, folds, splits)
                else:
                    held_out = _held_out_by_refits(fit, self._problem, splits, self._jobs)
            except _OutOfTime:
                return None
            return _HeldOutAdditive(bags.mean_of_bags(score_missing=True), *held_out, time.monotonic() - started)

        return self._jobs.submit(fit_all)

    def _choose_share(self, additive: "_HeldOutAdditive") -> None:
        trees, required = self.best_trees, self._settings.additive_share
        blends = _BlendScorer(additive, self._race.scored, trees, self._algorithm_of(trees.trial), self._problem.schema)
        shares = [required] if required else sorted({0.0, blends.posterior_share(), 1.0})
        scores = {}
        for share in shares:
            try:
                scores[share] = blends.scores(share)
            except Unscorable:
                if required:
                    raise
        self._terms = additive.whole
        for share in scores.keys() - {0.0}:  # the trees alone already have their point
            params = trees.point.params
            if share == 1:  # of the trees' parameters, only the loss still applies
                params = {name: value for name, value in params.items() if name in ("algorithm", "power")}
            params = params | {"additive_share": share}
            self._blends[share] = CurvePoint(params, trees.point.rounds, scores[share], additive.seconds)
        self._share = _simplest_share(scores)
        if self._problem is not self._whole and not required:  # it must be fitted again, which has to be worth while
            seconds = additive.seconds * self._planner.row_factor
            if self._final_share() < _LEAST_REFITTED_SHARE or not self._race.has_time(seconds):
                self._share = 0.0

    def _final_share(self) -> float:
        return _round_share(self._share ** (_SHARE_POWER * self._planner.row_factor**0.25))

    def _algorithm_of(self, trial: Trial) -> Algorithm:
        settings = replace(self._settings, **trial.candidate)
        return settings.algorithm_class(settings, trial.link)

    def selection(self, lower_rate: bool) -> Selection:
        """The best so far. With `lower_rate`, its trees get a lower rate and more rounds than were scored."""
        params, schema = self._final_params(lower_rate), self._problem.schema
        if self._nonnegative:
            params = params | {"nonnegative": True}
        if numbered := sorted(schema.numbered):
            params = params | {"categorical_features": list(map(schema.name, numbered)) if schema.names else numbered}
        params = {name: value for name, value in params.items() if name not in self._fixed}
        settings = replace(self._settings, **params)
        blends = Trial({}, [self._blends[share] for share in sorted(self._blends)], "blended")
        terms = self._terms if settings.additive_share else None
        point = self._blends.get(self._share, self.best_trees.point)
        return Selection(params, settings, terms, [*self._race.trials, blends], point)

    def _final_params(self, lower_rate: bool) -> Candidate:
        trial, point = self.best_trees
        if self._share == 1:  # no trees are grown, but a warm start may add some
            return self._blends[1].params | blend.parameters_for_added_trees(len(self._problem.classes))
        candidate, rounds, share, link = trial.candidate, point.rounds, self._share, trial.link
        if lower_rate:
            affordable = (self._race.deadline - time.monotonic()) / max(self._race.refit_seconds(point), 1e-9)
            candidate, rounds = self._planner.with_lower_rate(candidate, rounds, affordable)
            share = self._final_share()
        params = candidate | {"n_estimators": rounds}
        if self._share:
            params["additive_share"] = share
        # Passing on the out-of-fold temperature saves the fits that would find it again. But early stopping may keep
        # far fewer rounds than it suits, and finds its own: on part of telco_churn, a log loss of 0.43 against 0.55.
        if link.calibrated and not (link.algorithm.discrete or self._settings.early_stopping):
            params["calibration"] = point.temperature
        return params

    def first_fold_trees(self) -> Model:
        """The best trees so far, as they were trained for the first fold."""
        trial, point = self.best_trees
        return with_threshold(trial.model(0, point.rounds, point.temperature), self._settings.threshold)


class _OutOfTime(Exception):
    pass


# The additive model's share.

_SHARE_GRID = np.linspace(0, 1, 11)
# The final trees will not be just like the ones that were scored, so a scored row counts as only half an observation.
_ROW_EVIDENCE = 0.5
# They are also better, so the share that was found beside the quick trees is raised to this power, which lowers it.
_SHARE_POWER = 1.25
# It rises with the rows that the search did not see. Terms that must be fitted again need a share of so much.
_LEAST_REFITTED_SHARE = 0.15


class _HeldOutAdditive(NamedTuple):
    """The additive model, and how each split scores it."""

    whole: AdditiveFit  # of every row
    logits: Array  # of the scored rows
    without: Callable[[int], AdditiveFit]  # the one that has not seen a split's scored rows
    seconds: float


_HeldOut = tuple[Array, Callable[[int], AdditiveFit]]  # the two fields in the middle


def _held_out_by_bags(bags: BaggedFit, folds: Folds, splits: Sequence[Split]) -> _HeldOut:
    """Where the splits are the bags' own folds, it costs nothing more."""
    # A large fold is only partly scored, so its scored rows are looked up among all of them.
    parts = [bags.held_out_scores(k)[np.searchsorted(folds.rows(k), held)] for k, (_, held) in enumerate(splits)]
    return np.concatenate(parts), bags.without_fold


def _held_out_by_refits(
    fit: Callable[[Problem], BaggedFit], problem: Problem, splits: Sequence[Split], jobs: Jobs
) -> _HeldOut:
    """Other splits, such as those in time order, forbid rows that the bags learn from. So each gets its own fit."""

    def refit(split: Split) -> tuple[AdditiveFit, Array]:
        own = fit(problem.take(split[0])).mean_of_bags(score_missing=True)
        model = model_of_terms(problem.schema, own.link, own.terms)
        return own, Predictor(model).raw_scores(problem.data.X[split[1]], 1)

    fits, parts = zip(*jobs.map(refit, splits), strict=True)
    return np.concatenate(parts), fits.__getitem__


@dataclass
class _BlendScorer:
    """Scores share * additive + (1 - share) * trees, in log odds or the target's units, on the scored rows."""

    additive: _HeldOutAdditive
    scored: ScoredRows
    trees: Leader
    algorithm: Algorithm
    schema: Schema

    def _logits(self, share: float) -> Array:
        return share * self.additive.logits + (1 - share) * self.trees.point.logits

    def _model(self, fold: int, share: float) -> Model:
        """The blend that has not seen a fold, for a user's scorer."""
        additive = self.additive.without(fold)
        if share == 1:
            return model_of_terms(self.schema, additive.link, additive.terms)
        trial, point = self.trees
        return blend.blend_with_trees(trial.model(fold, point.rounds, point.temperature), additive, share)

    def scores(self, share: float) -> FoldScores:
        if not share:
            return self.trees.point.scores
        return self.scored.scores(self.algorithm, self._logits(share), lambda fold: self._model(fold, share))

    def posterior_share(self) -> float:
        """The share's posterior mean, under a flat prior and the likelihood exp(-n * mean log loss) of n rows.

        The best share on a few rows is mostly luck. The mean then stays near a half, and nears the best as n grows.
        """
        losses = np.array([self.scored.losses(self.algorithm, self._logits(share)).sum() for share in _SHARE_GRID])
        if not self.algorithm.link.task.has_classes:
            losses = np.log(losses + 1e-300) / 2  # the log loss at its best dispersion, up to a constant
        n = _ROW_EVIDENCE * len(self.scored.y)
        likelihoods = np.exp(n * (losses.min() - losses))
        return _round_share(np.average(_SHARE_GRID, weights=likelihoods))


def _round_share(share: float) -> float:
    """To the nearest 0.05."""
    return round(20 * share) / 20


def _simplest_share(scores: dict[float, FoldScores]) -> float:
    """Of the shares that tie for the best score: the additive model alone, or else the trees alone, or else a blend."""
    best = max(found.score for found in scores.values())
    tied = [share for share, found in scores.items() if found.score >= best - TIE_TOLERANCE / 2 * abs(best)]
    return min(tied, key=lambda share: (share != 1, share != 0))  # False sorts first


# Progress.

_PROGRESS_STEPS = 10_000


class ProgressMeter:
    """One measure of progress over stages whose lengths are not known beforehand.

    It never goes back, and reaches its end only when the last stage does.
    """

    def __init__(self, progress: Progress | None) -> None:
        self._progress, self._owner = progress, threading.get_ident()
        self._odds: list[float] = []  # for each stage, of the part of the work that it has done
        self._done = 0.0
        self._move(0.0)

    def _move(self, done: float) -> None:
        self._done = done
        if self._progress:
            self._progress(math.ceil(_PROGRESS_STEPS * done), _PROGRESS_STEPS)

    def stage(self, share: float, usual_steps: float) -> Callable[[], None]:
        """What to call at each step of a stage that is expected to take `share` of the work that the others leave.

        The odds of the part that is done grow with the steps. So that part is `share` after `usual_steps`, and a
        stage that overruns slows the meter down but never fills it. Stages may overlap, and tick on any thread, but
        only the meter's own thread reports.
        """
        odds, number = self._odds, len(self._odds)
        odds.append(0.0)
        steps = itertools.count(1)

        def tick() -> None:
            odds[number] = share / (1 - share) * next(steps) / usual_steps
            if threading.get_ident() == self._owner:
                self._move(max(self._done, 1 - 1 / math.prod(1 + own for own in odds)))

        return tick

    def last_stage(self) -> Progress:
        """For the final fit, whose length is known, and which takes all that is left."""
        start = self._done
        return lambda done, total: self._move(1 - (1 - start) * (1 - done / total))
