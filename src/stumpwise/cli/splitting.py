"""Which rows a fit scores on, and how to say so."""

from typing import NamedTuple

import numpy as np
import polars as pl

from stumpwise.boosting.problem import Problem
from stumpwise.cli.errors import note
from stumpwise.cli.request import Request
from stumpwise.core.hashing import row_hashes
from stumpwise.core.splitter import Split, Splitter, evenly, periods
from stumpwise.inspection.formatting import counted, number, plain
from stumpwise.runtime.types import Array

_PARTS = 5  # of one set of held-out rows, that show how much its score varies
_TOO_FEW = "leaves under two rows or groups to train on; duplicates join their groups"
_TELLING_SHARE = 0.05  # of the rows: fewer repeats could not move a score by much


class TestPlan(NamedTuple):
    splits: list[Split]  # one, or those of --cv
    source: str  # of the scored rows, in words
    parts: list[tuple[str, Array]]  # their titles and rows: the folds, or parts of the one split; none if not wanted


def _members(labels: Array) -> list[Array]:
    return [np.flatnonzero(labels == k) for k in range(labels.max() + 1)]


def _span(times: pl.Series) -> str:
    """The first and last, in words."""
    ends = times.sort()[[0, -1]]
    words = [number(end) if isinstance(end, float) else str(end).removesuffix(" 00:00:00") for end in ends]
    return " to ".join(dict.fromkeys(words))


def _in_order(request: Request, splitter: Splitter, times: pl.Series, size: float) -> TestPlan:
    name, wanted = plain(times.name), request.cv or 1
    if (distinct := times.n_unique()) <= wanted:
        raise ValueError(f"--order needs {wanted + 1} different times here, and {name} has {distinct}")
    splits = splitter.forward(evenly(wanted + 1) if request.cv else [1 - size])
    if len(splits) < wanted:
        raise ValueError(f"--order: every row of a later period repeats an earlier row{_or_group(request)}")
    scored = [held for _, held in splits]
    if request.cv:
        source = f"in {wanted} periods of {name}, each scored by a model of the earlier rows"
    else:
        source = f"held out (the latest: {name} {_span(times[scored[0]])})"
        parts = periods(times[scored[0]].to_physical().to_numpy(), evenly(_PARTS))
        scored = [scored[0][part] for part in _members(parts)]
    if known := len(times) - len(splits[0][0]) - sum(map(len, scored)):
        note(f"Not scored: {counted(known, 'later row')}, which repeat an earlier row{_or_group(request)}.")
    return TestPlan(splits, source, [(_span(times[held]), held) for held in scored])


def _or_group(request: Request) -> str:
    return " or its group" if request.choices.group else ""


def _numbered(noun: str, parts: list[Array]) -> list[tuple[str, Array]]:
    return [(f"{noun} {k}", rows) for k, rows in enumerate(parts, 1)]


def _at_random(request: Request, splitter: Splitter, size: float, seed: int) -> TestPlan | None:
    n_rows, how = len(splitter.keys), f"whole groups, seed {seed}" if request.choices.group else f"seed {seed}"
    if request.cv:
        splits = splitter.splits(request.cv, seed)
        if (count := sum(len(held) > 0 for _, held in splits)) < request.cv:
            raise ValueError(f"--cv {request.cv} needs as many rows or groups that can be parted, not {count}")
        return TestPlan(splits, f"in {request.cv} folds ({how})", _numbered("fold", [held for _, held in splits]))
    if not (split := splitter.hold_out(size, seed)):
        if request.choices.group:
            raise ValueError(f"--group {_TOO_FEW}")
        if request.test_size:
            raise ValueError(f"--test-size {size:g} of these {n_rows:,} rows holds out none; raise it, or give 0")
        return None
    if not request.choices.group:
        return TestPlan([split], f"held out ({size * 100:g}%, {how})", [])
    parts = [split[1][part] for part in _members(splitter.take(split[1]).folds(_PARTS, seed))]
    return TestPlan([split], f"held out ({len(split[1]) / n_rows:.0%}, {how})", _numbered("part", parts))


def _check_training_rows(request: Request, problem: Problem, rows: Array) -> None:
    """Groups and periods, unlike single rows, cannot always be dealt so that there is something to learn."""
    option, data = "--order" if request.choices.order else "--group" if request.choices.group else "--cv", problem.data
    if len(np.unique(problem.splitter.keys[rows])) < 2:
        raise ValueError(f"{option} {_TOO_FEW}")
    if len(problem.classes) > 1 and data.y.ndim == 1 and np.ptp(data.y[rows]) == 0:
        raise ValueError(f"{option} leaves only rows of one class to train on")


def plan_test(request: Request, problem: Problem, times: pl.Series | None, size: float, seed: int) -> TestPlan | None:
    """None if no rows are to be held out."""
    if not (size or request.cv):
        return None
    if request.previous:
        note("Warning: if the model that is continued has seen the held-out rows, their score is too good")
    splitter = problem.splitter
    plan = _at_random(request, splitter, size, seed) if times is None else _in_order(request, splitter, times, size)
    for training, _ in plan.splits if plan and plan.parts else ():
        _check_training_rows(request, problem, training)
    return plan


class OtherView(NamedTuple):
    """Identical rows may be one case or several, and the splitter can only judge which is likelier."""

    splitter: Splitter
    supposing: str
    most: bool  # of the rows are repeats, so settings that suit one view may not suit the other


def other_view(problem: Problem) -> OtherView | None:
    """The opposite of what the splitter made of most repeated rows. None if too few repeat to matter."""
    splitter, n_rows = problem.splitter, len(problem.data.y)
    together, apart = splitter.with_keys(row_hashes(problem.data.X)), splitter.with_keys(np.arange(n_rows))
    fewest, own, most = (len(np.unique(view.keys)) for view in (together, splitter, apart))
    if most - fewest < _TELLING_SHARE * n_rows or (np.diff(problem.given_rows) == 0).any():  # counts state their cases
        return None
    if own - fewest < most - own:
        view, supposing = apart, "if identical rows are separate cases, which new rows will repeat"
    else:
        view, supposing = together, "if identical rows are duplicates, which new rows will not repeat"
    return OtherView(view, supposing, 2 * (most - fewest) > n_rows)
