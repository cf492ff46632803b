"""The splits on categories that scikit-learn's trees have from 1.10, as sets of a schema's codes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stumpwise.core.columns import is_missing
from stumpwise.core.schema import Schema, learn_schema
from stumpwise.estimators.sklearn_trees import with_nodes
from stumpwise.runtime.types import Array


def _seen(tree: Any) -> dict[int, list[Any]]:
    """Each categorical column's values, in the order of the tree's own codes. Every tree numbers only those it saw."""
    if getattr(tree, "is_categorical_", None) is None:
        return {}
    try:
        listed = tree._categorical_encoder.categories_  # nothing public has them
    except AttributeError:
        raise ValueError("this version of scikit-learn keeps a tree's categories where we cannot read them") from None
    columns = np.flatnonzero(tree.is_categorical_).tolist()
    return {
        j: [value for value in values.tolist() if value == value] for j, values in zip(columns, listed, strict=True)
    }


class Categories:
    """The categories of all of an ensemble's trees."""

    def __init__(self, trees: Sequence[Any], schema: Schema) -> None:
        seen, categories = list(map(_seen, trees)), {}
        self._codes: dict[int, dict[Any, int]] = {}
        for j in seen[0]:
            values = list(dict.fromkeys(value for own in seen for value in own[j]))
            if any(map(is_missing, values)):
                raise ValueError(f"column {schema.name(j)!r} has None as a category, and to stumpwise it is missing")
            learned, codes = learn_schema(np.array(values, object)[:, None], categorical=[0])
            if len(learned.categories[0]) < len(values):
                raise ValueError(f"column {schema.name(j)!r} has categories that stumpwise takes for the same one")
            categories[j] = learned.categories[0]
            self._codes[j] = dict(zip(values, codes[:, 0].astype(int).tolist(), strict=True))
        self.schema = replace(schema, categories=categories)

    def sets(self, tree: Any, splits: Array) -> Array:
        """For each of these splits, a bit for each category that goes left. Those it never saw go with the missing."""
        if not len(splits):
            return np.empty((0, 0), np.uint8)
        theirs, seen = tree.tree_, _seen(tree)
        goes_left = np.empty((len(splits), max(map(len, self._codes.values()))), bool)
        goes_left[:] = theirs.missing_go_to_left[splits, None]
        for row, split in zip(goes_left, splits, strict=True):
            j = int(theirs.feature[split])
            row[[self._codes[j][value] for value in seen[j]]] = _sent_left(theirs, split, len(seen[j]))
        return np.packbits(goes_left, axis=1, bitorder="little")


def _sent_left(theirs: Any, split: int, count: int) -> Array:
    """Asked of a stump made of the split, since some kinds of split list their categories and others hash them."""
    state = theirs.__getstate__()
    chosen = [split, -1, -1]  # the last node is always a leaf
    nodes = state["nodes"][chosen]
    nodes["left_child"][0], nodes["right_child"][0] = 1, 2
    codes = np.broadcast_to(np.arange(count, dtype=np.float32)[:, None], (count, theirs.n_features))
    return with_nodes(theirs, nodes, state["values"][chosen], depth=1).apply(codes) == 1
