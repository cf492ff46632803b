"""Prediction for rows on the GPU."""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from stumpwise.backends.cuda import kernels
from stumpwise.backends.cuda.device import DeviceArray, launch_over, stretches, upload
from stumpwise.models.model import Model
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest
from stumpwise.tree.predictor import summable

_LINKS = ("column", "left", "category_set", "missing_left", "output")


def scorer(nodes: Array, sets: Array, roots: Array, values: Array, base: Array) -> Callable[[DeviceArray], DeviceArray]:
    """A function from a matrix to scores[output, row]: `base` plus the values of the leaves that the row ends in."""
    members = np.unpackbits(sets, axis=1, bitorder="little") if sets.size else np.zeros((1, 1), np.uint8)
    links = np.column_stack([nodes[name] for name in _LINKS])
    start, *trees = upload(base[:, None], roots, links, nodes["threshold"], members, values)

    def score(X: DeviceArray) -> DeviceArray:
        scores = cupy.zeros((len(base), len(X))) + start
        launch_over(kernels.add_trees, len(X), X, *trees, scores)
        return scores

    return score


def _weighted_median(values: DeviceArray, weights: Array) -> DeviceArray:
    """The lower one, of each column."""
    order = values.argsort(axis=0)
    place = (cupy.asarray(weights).take(order).cumsum(axis=0) < float(weights.sum() / 2)).sum(axis=0, keepdims=True)
    return cupy.take_along_axis(values, cupy.take_along_axis(order, place, 0), 0)


def device_scores(model: Model, X: Any) -> DeviceArray:
    """Scores by row, or the weighted median. A slice of X's rows is a matrix on the GPU."""
    link, forest, weights = summable(model)
    base, median = link.base, link.combine == "median"
    assert isinstance(forest, Forest)
    nodes, out = forest.nodes.copy(), cupy.empty((X.shape[0], len(base)))
    if median:  # each tree has a score of its own
        nodes["output"], base = np.repeat(np.arange(len(forest)), np.diff(forest.starts)), np.zeros(len(forest))
    score = scorer(nodes, forest.sets, forest.starts[:-1], forest.values, base)
    for part in stretches(X.shape[0], max(X.shape[1], len(base))):
        out[part] = (_weighted_median(score(X[part]), weights) if median else score(X[part])).T
    return out


def raw_scores(model: Model, X: DeviceArray) -> Array:
    """What `Predictor.raw_scores` would say of the same matrix on the host."""
    return model.link.by_class(device_scores(model, X).get())
