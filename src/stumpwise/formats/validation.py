"""Checks on a loaded model. Kernels index without checking, so nothing reaches them that has not passed these."""

import numpy as np

from stumpwise.features import MOST_CATEGORIES, Schema
from stumpwise.model import ALGORITHMS, STOP_REASONS, Forest, Head, Model

MOST_COLUMNS = 1 << 30


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def check_model(model: Model) -> None:
    _check_schema(model.schema)
    _check_head(model.head)
    assert isinstance(model.members, Forest)
    _check_links(model.members)
    _check_splits(model.members, model.schema)
    _check_leaves(model.members, model.head)
    require(
        len(model.members) == len(model.rounds) == len(model.weights) == len(model.errors),
        "its trees' lists differ in length",
    )
    require(model.rounds[0] == 0 and np.isin(np.diff(model.rounds), (0, 1)).all(), "its rounds are out of order")
    require(model.weights.min() > 0 and np.isfinite(model.weights.sum()), "a tree's weight is out of range")
    require(model.stop_reason in STOP_REASONS, "its reason for stopping is unknown")
    require(isinstance(model.parameters, dict) and isinstance(model.notes, dict), "its parameters are damaged")


def _distinct(values: tuple[object, ...], *types: type) -> bool:
    return set(map(type, values)) <= set(types) and len(set(values)) == len(values)


def _check_schema(schema: Schema) -> None:
    require(
        type(schema.n_columns) is int and 0 < schema.n_columns <= MOST_COLUMNS, "its number of columns is out of range"
    )
    names = schema.names
    require(names is None or (len(names) == schema.n_columns and _distinct(names, str)), "its column names are damaged")
    special = [*schema.categories, *schema.times, *schema.words]
    require(
        _distinct(tuple(special), int) and all(0 <= j < schema.n_columns for j in special),
        "its kinds of columns are damaged",
    )
    require(set(schema.times.values()) <= {"datetime", "duration"}, "it has an unknown kind of time")
    for values in schema.categories.values():
        require(
            len(values) <= MOST_CATEGORIES and _distinct(values, str, int, float, bool), "its categories are damaged"
        )
    require(all(_distinct(words, str) for words in schema.words.values()), "its words are damaged")


def _check_head(head: Head) -> None:
    regression, count = head.task == "regression", len(head.classes)
    require(head.task in ("classification", "multilabel", "regression"), f"its task {head.task!r} is unknown")
    require(
        head.algorithm in ALGORITHMS["regression" if regression else "classification"],
        f"its algorithm {head.algorithm!r} is unknown",
    )
    reducible = {"multilabel": ("ovr",), "classification": ("ovr", "ovo") if count > 2 else ()}.get(head.task, ())
    require(head.multi_class in ("native", *reducible), "its multi_class does not fit its task")
    require(
        (count == 0) == regression and bool((head.classes[:-1] < head.classes[1:]).all()), "its classes are damaged"
    )
    require(
        len(head.base) == Head.count_scores(head.task, head.multi_class, count), "its scores do not fit its classes"
    )
    require(head.temperature > 0, "its temperature is not positive")


def _check_links(forest: Forest) -> None:
    """Every node but a root is the child of exactly one earlier node of its own tree."""
    sizes, nodes = np.diff(forest.starts), forest.nodes
    require(len(sizes) and sizes.min() > 0 and sizes.sum() == len(nodes), "its trees' sizes do not add up to its nodes")
    splits = np.flatnonzero(nodes["column"] >= 0)
    tree = np.searchsorted(forest.starts, splits, "right") - 1
    left = forest.starts[tree] + nodes["left"][splits]
    require(((left > splits) & (left + 1 < forest.starts[tree + 1])).all(), "a node's children lie outside its tree")
    parents = np.bincount(np.concatenate([left, left + 1, forest.starts[:-1]]), minlength=len(nodes))
    require((parents == 1).all(), "its nodes do not form trees")
    require(
        min(nodes["rows"].min(), nodes["weight"].min()) > 0 and nodes["gain"].min() >= 0,
        "a node's weight is out of range",
    )


def _check_splits(forest: Forest, schema: Schema) -> None:
    column, sets = forest.nodes["column"], forest.nodes["category_set"]
    require(column.min() >= -1 and column.max() < schema.n_features, "a node splits on a column that does not exist")
    require(sets.min() >= -1 and sets.max() < len(forest.sets), "a node uses a category set that does not exist")
    require(((sets >= 0) == np.isin(column, list(schema.categories))).all(), "a split does not fit its column's kind")


def _check_leaves(forest: Forest, head: Head) -> None:
    width, output = forest.values.shape[1], forest.nodes["output"]
    require(width in (1, len(head.base)), "its leaves do not fit its scores")
    require(
        output.min() >= 0 and int(output.max()) + width <= len(head.base), "a leaf adds to a score that does not exist"
    )
    require(np.abs(forest.values).max() < 1e290, "a leaf's value is out of range")
    require(forest.stats.shape[1] in (0, 1, 2, len(head.classes)), "its statistics do not fit its classes")
