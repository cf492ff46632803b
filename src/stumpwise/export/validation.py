"""Checks on a model that is read from a file, or is about to be written to one.

Kernels index without checking, so nothing from a file reaches them that has not passed these. The lengths and ranges of
single arrays are checked as they are read, in `model_entries`. Each message completes "cannot load the model PATH: ".
"""

import math
from typing import get_args

import numpy as np

from stumpwise.additive.card import Card
from stumpwise.data.calendar import PARTS
from stumpwise.data.categories import MOST_CATEGORIES
from stumpwise.data.schema import FileFormat, Kind, Schema
from stumpwise.models.model import STOP_REASONS, Link, Method, Model
from stumpwise.tree.forest import Forest

MOST_COLUMNS = 1 << 26
_NOTATIONS = {"number": (".", ","), "datetime": ("dmy", "mdy")}
_LARGEST = 1e150  # of any weight or value, so that no sum or product of two overflows


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _distinct(values: tuple[object, ...], *types: type) -> bool:
    """Whether the values all differ, and each is of exactly one of these types."""
    return set(map(type, values)) <= set(types) and len(set(values)) == len(values)


def check_schema(schema: Schema) -> None:
    require(
        type(schema.n_columns) is int and 0 < schema.n_columns <= MOST_COLUMNS,
        f"its number of columns is not between 1 and {MOST_COLUMNS:,}",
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
    for j, parts in schema.calendar.items():
        known = _distinct(parts, str) and set(parts) <= PARTS.keys()
        require(known and schema.times.get(j) == "datetime", "its calendar is damaged")
    _check_text_rules(schema)
    if schema.file:
        _check_file(schema.file, schema.n_columns)


def _check_text_rules(schema: Schema) -> None:
    """The schema's optional entries, which say how cells are read."""
    columns = range(schema.n_columns)
    if (keys := schema.keys) is not None:
        require(
            schema.names is None and len(keys) == len(columns) and _distinct(keys, int, str), "its keys are damaged"
        )
    require(_distinct(schema.labels, str), "its names of labels are damaged")
    for j, notation in schema.notations.items():
        require(j in columns and notation in _NOTATIONS.get(schema.kind(j), ()), "its notations are damaged")
    for j, spellings in schema.spellings.items():
        require(j in schema.categories and _distinct(spellings, str), "its spellings are damaged")
    for j, unit in schema.units.items():
        require(j in columns and schema.kind(j) == "number" and type(unit) is str, "its units are damaged")
    require(type(schema.target_unit) is str, "its target's unit is damaged")
    for name, own in (("ordered", schema.ordered), ("numbered", schema.numbered)):
        require(_distinct(tuple(own), int) and own <= schema.categories.keys(), f"its {name} columns are damaged")
    require(type(schema.exact) is bool, "its entry exact is not true or false")
    for j, share in (schema.usual_gaps or {}).items():
        require(j in columns and type(share) in (int, float) and 0 <= share <= 1, "its usual gaps are damaged")


def _check_file(file: FileFormat, n_columns: int) -> None:
    texts = [*file.targets, *file.file_columns, *file.literal_values, *file.missing, *file.class_spellings.values()]
    texts += [mark for mark in (file.separator, file.decimal, file.date_order, file.exposure) if mark is not None]
    dense = file.first_index is None
    require(
        set(map(type, texts)) <= {str}
        and (dense or type(file.first_index) is int)
        and len(file.kinds) == (n_columns if dense else 0)
        and set(file.kinds) <= set(get_args(Kind)),
        "its description of its training file is damaged",
    )


def check_link(link: Link) -> None:
    task, count = link.task, len(link.classes)
    require(task.stated in link.algorithm.tasks, f"its algorithm {link.algorithm.name!r} does not fit its task")
    require(link.multi_class in ("native", *task.reductions(count)), "its multi_class does not fit its task")
    require(
        (count > 0) == task.has_classes and bool((link.classes[:-1] < link.classes[1:]).all()),
        "its classes are damaged",
    )
    require(len(link.base) == task.count_scores(count, link.multi_class), "its scores do not fit its classes")
    two_classes = task.one_class_each and count == 2
    require(abs(link.offset) < _LARGEST and (two_classes or not link.offset), "its offset is out of range")
    require(link.threshold is None or (two_classes and 0 < link.threshold < 1), "its threshold is out of range")
    require(1 <= link.power <= 2 if link.algorithm.log_link else not link.power, "its power is out of range")
    require(link.nonnegative is False or (link.nonnegative is True and not task.has_classes), "its floor is damaged")
    require(0 < link.temperature < _LARGEST, "its temperature is out of range")
    require(np.abs(link.base).max() < _LARGEST, "its base is out of range")


def check_model(model: Model) -> None:
    """Check that the model's parts fit each other. The schema and the link have been checked already."""
    link, forest = model.link, model.learners
    assert isinstance(forest, Forest)
    if len(forest):
        _check_trees(model, forest)
    if model.terms or not len(forest):
        _check_terms(model, forest)
    if link.task.one_class_each and len(link.classes) == 1:
        silent = not model.terms and max(forest.values.max(initial=0), link.base.max()) <= 0
        require(silent, "it votes for a class that it does not have")
    labels = len(link.classes) if link.task.many_labels else 0
    require(len(model.schema.labels) in (0, labels), "its names of labels do not fit its classes")
    require(model.stop_reason in STOP_REASONS, "its reason for stopping is unknown")
    require(isinstance(model.parameters, dict), "its parameters are damaged")
    require(model.method in get_args(Method), "its method is unknown")
    require(model.method in ("boosting", "search") or not len(forest), "it has trees, which its method does not grow")
    require(len(model.costs) in (0, len(link.classes)) and min(model.costs, default=1) > 0, "its costs are damaged")
    require((model.method == "card") == bool(model.card), "its method does not fit its card")
    if model.card:
        counted = all(len(term.axes) == 1 and term.positives is not None for term in model.terms)
        require(counted and len(link.classes) == 2, "its card is damaged")
        threshold = Card.of(model).threshold
        require(math.isclose(link.threshold or 0, threshold or 0), "its card's cut-off does not fit its threshold")


def _check_terms(model: Model, forest: Forest) -> None:
    link = model.link
    adds_up = link.combine == "sum" and link.multi_class == "native" and not link.task.many_labels
    is_constant = not (model.terms or len(forest))
    takes_terms = "additive_share" in link.algorithm.parameters or is_constant
    require(adds_up and takes_terms and forest.values.shape[1] == 1, "its terms do not fit its algorithm")
    for term in model.terms:
        require(np.abs(term.values).max() < _LARGEST, "a term's value is out of range")
        require(0 <= term.weights.min() <= term.weights.max() < _LARGEST, "a term's weight is out of range")


def _check_trees(model: Model, forest: Forest) -> None:
    _check_children(forest)
    nodes = forest.nodes
    for values in (nodes["rows"], nodes["weight"], model.weights):
        require(values.min() > 0 and values.max() < _LARGEST, "a weight or a count of rows is out of range")
    require(nodes["gain"].min() >= 0, "a split's gain is negative")
    require(-_LARGEST < forest.values.min() <= forest.values.max() < _LARGEST, "a leaf's value is out of range")
    require(model.rounds[0] == 0 and np.isin(np.diff(model.rounds), (0, 1)).all(), "its rounds are out of order")


def _check_children(forest: Forest) -> None:
    """Every node but a root is the child of exactly one earlier node of its own tree."""
    nodes = forest.nodes
    splits = np.flatnonzero(nodes["column"] >= 0)
    counts = np.diff(np.searchsorted(splits, forest.starts))  # of the splits in each tree
    left, ends = forest.starts[:-1].repeat(counts) + nodes["left"][splits], forest.starts[1:].repeat(counts)
    require(((left > splits) & (left + 1 < ends)).all(), "a node's children lie outside its tree")
    parents = np.bincount(np.concatenate([left, left + 1, forest.starts[:-1]]), minlength=len(nodes))
    require((parents == 1).all(), "its nodes do not form trees")
