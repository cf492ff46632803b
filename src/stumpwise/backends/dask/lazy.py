"""Answers for a Dask collection, a partition at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stumpwise.core.model import Model
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import Predictor


@dataclass(frozen=True)
class _Answerer:
    model: Model
    finish: Callable[[Array], Array]

    def empty(self) -> Array:
        link = self.model.link
        return self.finish(link.by_class(link.base[None].copy()))[:0]

    def __call__(self, X: Any) -> Array:
        if not X.shape[0]:
            return self.empty()
        return self.finish(Predictor(self.model).raw_scores(self.model.schema.encode(X), n_jobs=1))


def answer_lazily(model: Model, finish: Callable[[Array], Array], X: Any) -> Any:
    """A Dask array of `finish` applied to the rows' raw scores."""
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
