"""Runs of the boosting loop, joined into a model: one run, or one for each two-class problem."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from stumpwise.algorithms.base import Source
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.monitor import Monitor
from stumpwise.boosting.runs import Run, Trees, make_link
from stumpwise.core.dataset import Dataset
from stumpwise.core.matrix import Matrix, is_sparse
from stumpwise.core.model import Link, Model, Round
from stumpwise.core.sampling import SEED_LIMIT
from stumpwise.core.schema import Schema
from stumpwise.runtime.thread_pool import ThreadPool, thread_count
from stumpwise.runtime.types import Array
from stumpwise.tree.binning import bin_matrix
from stumpwise.tree.forest import Forest, Tree
from stumpwise.tree.lowering import term_trees
from stumpwise.tree.quantised import QuantisedTable
from stumpwise.tree.rows import CpuRows, TreeRows

Progress = Callable[[int, int], None]  # rounds done, and the most that there will be
Checkpoint = Callable[[Callable[[], Model]], None]  # after each round, gets a way to make a model to resume from
_THREAD_CELLS = 25_000  # the least that keeps a thread busy for longer than it takes to hand it work


def threads_for(X: Matrix, n_jobs: int | None, channels: int = 1) -> ThreadPool:
    cells = X.nnz if is_sparse(X) else X.shape[0] * X.shape[1]
    return ThreadPool(thread_count(n_jobs, min(X.shape[1], cells * channels // _THREAD_CELLS)))


def trees_for(X: Matrix, schema: Schema, settings: Settings, threads: ThreadPool, halved: Sequence[int] = ()) -> Trees:
    """The columns `halved` are as `tree.category_splitting` describes."""
    rows: Callable[..., TreeRows] = CpuRows
    if isinstance(X, QuantisedTable):
        binned, rows = X.trees(threads)
    else:
        binned = bin_matrix(X, schema.categorical, settings.max_bins and int(settings.max_bins), threads)
    binned.table.columns["halved"][list(halved)] = True
    return Trees(binned, threads, rows)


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
    source: Callable[[Dataset], Source]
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
