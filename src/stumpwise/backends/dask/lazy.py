"""Answers for a Dask collection, a partition at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stumpwise.backends.dask.partitions import Part
from stumpwise.core import scores
from stumpwise.core.drift import warn_of_lost_columns
from stumpwise.core.model import Model
from stumpwise.core.names import labels_in_order
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import Predictor


@dataclass(frozen=True)
class _Answerer:
    model: Model
    finish: Callable[[Array], Array] | None

    def empty(self) -> Array:
        link = self.model.link
        return (self.finish or link.answers)(link.by_class(link.base[None].copy()))[:0]

    def __call__(self, X: Any) -> Array:
        if not X.shape[0]:
            return self.empty()
        link, predictor, matrix = self.model.link, Predictor(self.model), self.model.schema.encode(X)
        warn_of_lost_columns(self.model.schema, matrix)
        if self.finish:
            return self.finish(predictor.raw_scores(matrix, n_jobs=1))
        return link.task.answers(predictor.choices(matrix, n_jobs=1), link.classes)


def _totals(model: Model, part: Part) -> scores.Totals | None:
    if not part.X.shape[0] or (part.weights is not None and not np.any(part.weights)):
        return None
    y = labels_in_order(part.y, model.schema.labels)
    return scores.totals(
        model.link,
        Predictor(model).choices(model.schema.encode(part.X), 1),
        y,
        part.weights,
        model.schema.target_unit,
    )


def score_lazily(model: Model, parts: Sequence[Any]) -> float:
    """Accuracy or R², on delayed `Part`s. Only a few numbers come back from each."""
    import dask

    shared = dask.delayed(model, traverse=False)
    found = [totals for totals in dask.compute(*(dask.delayed(_totals)(shared, part) for part in parts)) if totals]
    if not found:
        raise ValueError("X is empty, or every sample_weight is zero")
    return scores.score(model.link, found)


def answer_lazily(model: Model, X: Any, finish: Callable[[Array], Array] | None = None) -> Any:
    """A Dask array of `finish` applied to the rows' raw scores, or else of their predictions."""
    import dask.array
    from dask import delayed

    if hasattr(X, "chunks"):
        model.schema.positions(X.shape, None)
        blocks, sizes = X.rechunk({1: -1}).to_delayed().ravel(), X.chunks[0]
    else:
        blocks, sizes = X.to_delayed(), (np.nan,) * X.npartitions
    answerer = _Answerer(model, finish)
    empty, shared = answerer.empty(), delayed(answerer, traverse=False)
    parts = zip(blocks, sizes, strict=True)
    return dask.array.concatenate(
        [dask.array.from_delayed(shared(block), (size, *empty.shape[1:]), meta=empty) for block, size in parts]
    )
