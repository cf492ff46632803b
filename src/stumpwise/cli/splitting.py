"""Which rows a fit scores on, and how its training rows are divided again to choose settings."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from stumpwise.boosting.problem import Problem
from stumpwise.cli.errors import note
from stumpwise.cli.request import Request
from stumpwise.core.dataset import Dataset
from stumpwise.core.splits import Split, forward_splits, hold_out, periods, stratified_folds
from stumpwise.inspection.formatting import counted, number, plain
from stumpwise.runtime.types import Array

_PARTS = 5  # of one set of held-out rows, that show how much its score varies
_STRETCHES = 40
_FEW_ROWS = 12_000  # with more, one period is enough to choose settings on
_INNER_STARTS, _INNER_START = (0.55, 0.7, 0.85), (0.8,)


@dataclass(frozen=True)
class TrainingRows:
    given: Problem
    times: pl.Series | None  # of --order

    @cached_property
    def problem(self) -> Problem:
        """To train on. Rows near in time are alike, so the folds that training draws take whole stretches of it."""
        if self.times is None:
            return self.given
        data, stretches = self.given.keyed().data, periods(self.times.to_physical().to_numpy(), _evenly(_STRETCHES))
        _, firsts, places = np.unique(np.asarray(data.keys), return_index=True, return_inverse=True)
        keys = stretches[firsts][places]  # a group or a row's copies stay whole
        return replace(self.given, data=data._replace(keys=keys) if len(np.unique(keys)) >= _PARTS else data)

    def take(self, rows: Array) -> "TrainingRows":
        return TrainingRows(self.given.take(rows), None if self.times is None else self.times[rows])

    def forward(self, *shares: float) -> list[Split]:
        assert self.times is not None
        return forward_splits(self.given.keyed().data, self.times.to_physical().to_numpy(), shares)

    def inner_splits(self) -> list[Split] | None:
        """For choosing on. None leaves it to the rows' keys, which keep groups and copies whole."""
        if self.times is None:
            return None
        if splits := self.forward(*(_INNER_STARTS if len(self.times) <= _FEW_ROWS else _INNER_START)):
            return splits
        note(f"Warning: --order: the training rows have no later {plain(self.times.name)} to choose settings on")
        return None

    def span(self, rows: Array) -> str:
        """The first and last time of some rows, in words."""
        assert self.times is not None
        ends = self.times[rows].sort()[[0, -1]]
        words = [number(end) if isinstance(end, float) else str(end).removesuffix(" 00:00:00") for end in ends]
        return " to ".join(dict.fromkeys(words))


class TestPlan(NamedTuple):
    splits: list[Split]  # one, or those of --cv
    source: str  # of the scored rows, in words
    parts: list[tuple[str, Array]]  # their titles and rows: the folds, or parts of the one split; none if not wanted


def _evenly(count: int) -> list[float]:
    return [k / count for k in range(1, count)]


def _members(labels: Array) -> list[Array]:
    return [np.flatnonzero(labels == k) for k in range(labels.max() + 1)]


def _in_order(request: Request, rows: TrainingRows, size: float) -> TestPlan:
    assert rows.times is not None
    name, wanted = plain(rows.times.name), request.cv or 1
    if (distinct := rows.times.n_unique()) <= wanted:
        raise ValueError(f"--order needs {wanted + 1} different times here, and {name} has {distinct}")
    splits = rows.forward(*(_evenly(wanted + 1) if request.cv else [1 - size]))
    if len(splits) < wanted:
        raise ValueError(f"--order: every row of a later period repeats an earlier row{_or_group(request)}")
    scored = [held for _, held in splits]
    if request.cv:
        source = f"in {wanted} periods of {name}, each scored by a model of the earlier rows"
    else:
        source = f"held out (the latest: {name} {rows.span(scored[0])})"
        times = rows.times[scored[0]].to_physical().to_numpy()
        scored = [scored[0][part] for part in _members(periods(times, _evenly(_PARTS)))]
    if known := len(rows.times) - len(splits[0][0]) - sum(map(len, scored)):
        note(f"Not scored: {counted(known, 'later row')}, which repeat an earlier row{_or_group(request)}.")
    return TestPlan(splits, source, [(rows.span(held), held) for held in scored])


def _or_group(request: Request) -> str:
    return " or its group" if request.choices.group else ""


def folds(data: Dataset, count: int, seed: int) -> list[Split]:
    """Stratified. With fewer keys than `count` there are fewer."""
    labels = stratified_folds(data, count, seed)
    return [(np.flatnonzero(labels != k), held) for k, held in enumerate(_members(labels))]


def _numbered(noun: str, parts: list[Array]) -> list[tuple[str, Array]]:
    return [(f"{noun} {k}", rows) for k, rows in enumerate(parts, 1)]


def _at_random(request: Request, problem: Problem, size: float, seed: int) -> TestPlan | None:
    grouped = bool(request.choices.group)
    how = "whole groups, " * grouped + f"seed {seed}"
    if request.cv:
        if len(splits := folds(problem.data, request.cv, seed)) < request.cv:
            raise ValueError(f"--cv {request.cv} needs as many rows or groups that can be parted, not {len(splits)}")
        return TestPlan(splits, f"in {request.cv} folds ({how})", _numbered("fold", [held for _, held in splits]))
    held = hold_out(problem.data, size, seed)
    if grouped and not held.any():  # every group is larger than the share
        groups = stratified_folds(problem.data, len(held), seed)
        held = groups == np.abs(np.bincount(groups) - size * len(held)).argmin()
    if not held.any() and request.test_size:
        raise ValueError(f"--test-size {size:g} of these {len(held):,} rows holds out none; raise it, or give 0")
    if not held.any():
        return None
    split = np.flatnonzero(~held), np.flatnonzero(held)
    if not grouped:
        return TestPlan([split], f"held out ({size * 100:g}%, {how})", [])
    parts = _members(stratified_folds(problem.data.take(split[1]), _PARTS, seed))
    return TestPlan([split], f"held out ({held.mean():.0%}, {how})", _numbered("part", [split[1][p] for p in parts]))


def _check_training_rows(request: Request, problem: Problem, rows: Array) -> None:
    """Groups and periods, unlike single rows, cannot always be dealt so that there is something to learn."""
    option, data = "--order" if request.choices.order else "--group" if request.choices.group else "--cv", problem.data
    if len(np.unique(np.asarray(data.keys)[rows])) < 2:
        raise ValueError(
            f"{option} leaves under two rows or groups to train on; rows that are copies join their groups"
        )
    if len(problem.classes) > 1 and data.y.ndim == 1 and np.ptp(data.y[rows]) == 0:
        raise ValueError(f"{option} leaves only rows of one class to train on")


def plan_test(request: Request, rows: TrainingRows, seed: int) -> TestPlan | None:
    """None if no rows are to be held out."""
    size = request.held_share(len(rows.given.data.y))
    if not (size or request.cv):
        return None
    if request.previous:
        note("Warning: if the model that is continued has seen the held-out rows, their score is too good")
    plan = _at_random(request, rows.given, size, seed) if rows.times is None else _in_order(request, rows, size)
    for training, _ in plan.splits if plan and plan.parts else ():
        _check_training_rows(request, rows.given, training)
    return plan
