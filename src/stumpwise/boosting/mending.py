"""Correcting a model's answers for some cases, and leaving its scores for the old rows that it had right as they are.

More boosting cannot do that: a stump that mends one case moves half the table. So up to two correction trees are
added. The first votes in segments, where many cases agree and no such old row lies, and it carries over to new rows.
The second puts a tight box about each case that is still wrong, and it carries over to almost none.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stumpwise.boosting.boxes import Boxes
from stumpwise.boosting.continuing import rows_trained_on, wrong_rows
from stumpwise.boosting.corrections import Draft, choices_after, corrected, shared_vote, summed_scores
from stumpwise.boosting.problem import Problem
from stumpwise.boosting.settings import Settings
from stumpwise.boosting.training import train
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Model
from stumpwise.core.stacking import stacked
from stumpwise.core.tasks import CLASSIFICATION, REGRESSION, Task
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Tree

_FEWEST_IN_SEGMENT = 5  # wrong cases
_MOST_LEFT = 0.25  # of its cases' loss, after a segment's vote
_HARM = 0.004  # the most accuracy or R² that segments may put at risk, as measured on old rows that they did not see
_FOLDS = 4
_ENOUGH_HELD = 5000  # rows, after which no more folds are needed
_ENOUGH_OLD = 1000  # rows, to show where the model is in use however many it was trained on
_FAIR_SAMPLE = 0.1  # with this share of them right, cases are taken to be more than a list of mistakes
_DEPTH = 16


@dataclass(frozen=True)
class Mended:
    model: Model
    wrong: int  # cases, beforehand
    segments: int
    in_segments: int  # the wrong cases that lie in those
    contradicted: Array  # the positions of the cases that stay wrong, because an identical row has another answer


class _Segment(NamedTuple):
    leaf: int
    vote: Array
    support: int  # its wrong cases
    cost: float  # at most, in accuracy or R², of a row that strays into it


def _groups(keys: Array) -> Iterator[tuple[int, Array]]:
    """Each key that enough rows have to make a segment, and their positions."""
    for key in np.flatnonzero(np.bincount(keys) >= _FEWEST_IN_SEGMENT).tolist():
        yield key, np.flatnonzero(keys == key)


class _Segments:
    """Finds regions that hold many cases and none of the rows to be kept."""

    def __init__(self, model: Model, data: Dataset, cases: Array, scores: Array, n_jobs: int | None) -> None:
        """`cases` are numbers of rows, and `scores` are the model's for all rows."""
        self._model = model
        self._data = data
        self._cases = cases
        self._scores = scores
        self._n_jobs = n_jobs

    def _grow(self, rows: Dataset, task: Task, classes: Array, least: int = 1) -> Tree:
        shape = {"max_depth": _DEPTH, "min_samples_leaf": least, "n_estimators": 1, "algorithm": "squared"}
        if task.has_classes:
            shape |= {"algorithm": "gentle", "calibration": "training"}
        settings = Settings.for_task(task, shape | {"random_state": 0, "n_jobs": self._n_jobs})
        return train(settings, Problem(self._model.schema, classes, rows)).learners[0]

    def _segment(self, leaf: int, cases: Array) -> _Segment | None:
        """The cases as a segment, if one vote does for nearly all of them."""
        link, scores, y = self._model.link, self._scores[cases], self._data.y[cases]
        before = link.choices(link.by_class(scores))
        support = int(wrong_rows(link.task, before, y).sum())
        if support < _FEWEST_IN_SEGMENT:
            return None
        vote = shared_vote(link, scores, y)
        after = choices_after(link, scores, vote)
        if link.task.errors(after, y).sum() > _MOST_LEFT * link.task.errors(before, y).sum():
            return None
        cost = 1.0 if link.task.has_classes else np.square(after - before).mean() / (self._data.y.var() or 1.0)
        return _Segment(leaf, vote, support, cost)

    def _within(self, draft: Draft, leaf: int, cases: Array) -> Iterator[_Segment | None]:
        """Cases of several classes show how to divide their region, unless they were picked for being mistakes."""
        link, own = self._model.link, self._data.take(cases)
        if segment := self._segment(leaf, cases):
            yield segment
        elif link.task.one_class_each:
            right = link.choices(link.by_class(self._scores[cases])) == own.y
            if right.mean() >= _FAIR_SAMPLE and (~right).sum() >= _FEWEST_IN_SEGMENT:
                tree = self._grow(own, CLASSIFICATION, link.classes, _FEWEST_IN_SEGMENT)
                leaves = draft.graft(leaf, tree)[tree.apply(own.X)]
                yield from (self._segment(part, cases[places]) for part, places in _groups(leaves))

    def _find(self, kept: Array) -> tuple[Draft, list[_Segment]]:
        rows = self._data.take(np.append(kept, self._cases))
        is_case = np.arange(len(rows.y)) >= len(kept)
        tree = self._grow(rows._replace(y=is_case.astype(np.float64)), REGRESSION, np.empty(0))
        draft = Draft()
        leaves = draft.graft(0, tree)[tree.apply(rows.X)]
        taken = set(np.unique(leaves[~is_case]).tolist())
        found = [
            segment
            for leaf, places in _groups(leaves[is_case])
            if leaf not in taken
            for segment in self._within(draft, leaf, self._cases[places])
            if segment
        ]
        return draft, found

    def _doubtful_support(self, kept: Array) -> int:
        """Scattered mistakes also fall together by chance. Segments of up to this many cases do too much harm."""
        harms: list[tuple[int, float]] = []
        n_held, old = 0, Problem(self._model.schema, self._model.link.classes, self._data.take(kept)).splittable()
        for training, rows in old.splitter.splits(_FOLDS, 0):
            if not (len(training) and len(rows)):
                continue
            (draft, found), held = self._find(kept[training]), kept[rows]
            strays = np.bincount(draft.shape(self._model.schema).apply(self._data.X[held]), minlength=draft.size)
            harms += [(segment.support, segment.cost * strays[segment.leaf]) for segment in found]
            n_held += len(held)
            if n_held >= _ENOUGH_HELD:
                break
        total = 0.0
        for support, harm in sorted(harms, reverse=True):
            total += harm
            if total > _HARM * n_held:
                return support
        return 0

    def draft(self, kept: Array) -> Draft:
        draft, found = self._find(kept)
        doubtful = self._doubtful_support(kept) if found else 0
        draft.votes = {segment.leaf: segment.vote for segment in found if segment.support > doubtful}
        return draft


def mend(model: Model, old: Dataset, cases: Dataset, n_jobs: int | None = None) -> Mended:
    """Both sets of rows are encoded by the model's schema, which already has any category that is new in them."""
    link = model.link
    for rows in (old, cases):
        if rows.y.shape[1:] != ((len(link.classes),) if link.task.many_labels else ()):
            raise ValueError(f"the answers have shape {rows.y.shape}, which does not fit the model's {link.task}")
    y = np.concatenate([old.y, cases.y])
    data = Dataset(stacked([old.X, cases.X]), y, np.ones(len(y)))
    is_case = np.arange(len(data.y)) >= len(old.y)

    def judged(model: Model) -> tuple[Array, Array]:
        scores = summed_scores(model, data.X, n_jobs)
        return scores, wrong_rows(link.task, link.choices(link.by_class(scores)), data.y)

    scores, wrong = judged(model)
    n_wrong = int(wrong[is_case].sum())
    kept = ~is_case & ~wrong if link.task.has_classes else ~is_case
    segments = Draft()
    # A few old rows leave wide gaps, where the model is in use all the same.
    if kept.sum() >= _FOLDS and len(old.y) >= min(_ENOUGH_OLD, rows_trained_on(model) / 2):
        segments = _Segments(model, data, np.flatnonzero(is_case), scores, n_jobs).draft(np.flatnonzero(kept))
    in_segments = np.isin(segments.shape(model.schema).apply(cases.X), list(segments.votes)) & wrong[is_case]
    if segments.votes:
        model = corrected(model, segments, data)
        scores, wrong = judged(model)
    boxes = Boxes(data.X, model.schema)
    for case, leaf, twins in boxes.about(np.flatnonzero(is_case & wrong), np.flatnonzero(kept | (is_case & ~wrong))):
        if (data.y[twins] == data.y[case]).all():
            boxes.draft.votes[leaf] = shared_vote(link, scores[[case]], data.y[[case]])
    model = corrected(model, boxes.draft, data)
    return Mended(
        model, n_wrong, len(segments.votes), int(in_segments.sum()), np.flatnonzero(judged(model)[1][is_case])
    )
