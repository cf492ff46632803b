"""A model reduced to what every export needs: its inputs, its labels, and one forest.

A writer never meets an algorithm, an additive term or a round. Terms have become trees, summed stumps have become one
search tree for each column and score, and a classifier's votes have been rounded so that they add up exactly in any
order. So an export that computes in double precision gives the model's label for every row, ties and any threshold
included. It has four things to do:

1. Read each of `inputs` as a double: a number, or a category's code. Missing values and unseen categories are NaN,
   unless the column has a category for missing values (`Input.missing_code`). Find the features in `calendar` from
   their columns' seconds, by `data.calendar.steps_to`.
2. Walk each tree of `forest`. NaN goes left if the node's `missing_left` is set, and a number if it is at most the
   `threshold`. A split with a `category_set` sends its `members` the other way from NaN.
3. Combine the leaves' values as `link.combine` says: add them to `link.base`; or do so and count each class's wins,
   for one-vs-one; or take their median under `weights`, for AdaBoost.R2.
4. Turn those raw scores into a label and probabilities, by `link.cut`, `link.temperature` and `link.offset`; or
   into an amount, by `link.algorithm.log_link` and `link.nonnegative`.

docs/model-format.md has the formulas for the last two steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from stumpwise.data.categories import BLANK_CATEGORY
from stumpwise.data.cells import MISSING
from stumpwise.data.schema import FileFormat, Schema
from stumpwise.models.model import Link, Model
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest
from stumpwise.tree.predictor import StepFunctions, can_fold, summable_ensemble
from stumpwise.tree.structs import NODE

EXACT_INTEGERS = 2**53  # a double holds every whole number up to it

Labels = Sequence[str] | Sequence[int] | Sequence[float] | Sequence[bool]


@dataclass(frozen=True)
class Input:
    """A column as an export takes it.

    Its `kind` is "number" for numbers and times. For categories it says how they are given: as numbers ("numbered"), as
    truth values ("truth") or as a "string". Categories that mix text with numbers, or that a double cannot hold, are
    strings.
    """

    name: str
    kind: Literal["number", "numbered", "truth", "string"]
    codes: dict[str | float, int]  # of its categories
    markers: tuple[float, ...] = ()  # numbers that stand for a missing value
    missing_code: int | None = None  # of the category that missing values belong to, if the column has one

    @property
    def missing_texts(self) -> dict[str | float, int]:
        """The texts, such as "NA", that stand for the category of missing values, each with its code."""
        if self.missing_code is None or self.kind != "string":
            return {}
        return {word: self.missing_code for word in (BLANK_CATEGORY, *MISSING) if word not in self.codes}

    @classmethod
    def of(cls, schema: Schema, j: int) -> Self:
        name, values = schema.name(j), schema.categories.get(j)
        if values is None:
            if j in schema.times:
                # Every target has its own types for time. The new name keeps a raw date from being misread as a number.
                return cls(f"{name}_seconds", "number", {})
            return cls(name, "number", {}, schema.markers)
        missing_code = schema.matchers[j].blank
        known = {value: code for code, value in enumerate(values) if code != missing_code}
        if all(not isinstance(value, str) and abs(value) <= EXACT_INTEGERS for value in known):
            kind: Literal["numbered", "truth"] = "truth" if bool in map(type, known) else "numbered"
            return cls(name, kind, {float(value): code for value, code in known.items()}, missing_code=missing_code)
        codes: dict[str | float, int] = {
            key: code for key, code in schema.codes[j].items() if isinstance(key, str) and code != missing_code
        }
        if len(set(codes.values())) < len(known):  # such as 1 and "1", which a model of format 1 can have
            raise ValueError(f"column {name!r} has a number and a text that are spelled alike as different categories")
        return cls(name, "string", codes, missing_code=missing_code)


@dataclass(frozen=True)
class TextRules:
    """How the model reads a column's cells where they are text. Only SQL follows these rules."""

    missing: tuple[str, ...]  # the words given to --missing
    decimal: str | None  # the decimal mark, if it is known
    tidied: bool  # whether spaces around a category, and the like, are ignored
    unit: str  # that its numbers may carry, such as "kW"

    @classmethod
    def of(cls, schema: Schema, j: int) -> Self:
        file = schema.file or FileFormat()
        tidied = bool(schema.file) or not schema.exact
        return cls(file.missing, schema.notations.get(j, file.decimal), tidied, schema.units.get(j, ""))


@dataclass(frozen=True)
class Portable:
    """What a writer is given. Splits on a column of categories are on sets, or on thresholds between their codes."""

    schema: Schema
    link: Link
    forest: Forest
    weights: Array  # of the trees, if they are combined by their median
    inputs: dict[int, Input]  # the columns that the trees read, themselves or by their calendar
    labels: Labels  # the classes, or the names of many labels; empty for regression
    text_rules: dict[int, TextRules]  # of the inputs and the text columns
    words: dict[int, dict[int, str]]  # by text column, the features that the trees read and their words
    calendar: dict[int, dict[int, str]]  # likewise by column of dates, with their parts

    @property
    def features(self) -> list[int]:
        """The features that are read from `inputs`, ascending: the columns themselves, and then their calendars'."""
        return [*self.inputs, *(feature for parts in self.calendar.values() for feature in parts)]

    @classmethod
    def of(cls, model: Model) -> Self:
        (link, forest, weights), schema = summable_ensemble(model), model.schema
        if not isinstance(forest, Forest):  # such an estimator has no `export`, unless it is called through the class
            raise ValueError("it boosts a learner of your own, and only the built-in trees can be exported")
        if can_fold(forest, link, schema):
            forest, link = _fold_stumps(forest, link, schema.n_features)
        used = np.unique(forest.nodes["column"][forest.nodes["column"] >= 0])
        words, calendar = dict[int, dict[int, str]](), dict[int, dict[int, str]]()
        for feature in used[used >= schema.n_columns].tolist():
            j, name = schema.source(feature)
            (words if j in schema.words else calendar).setdefault(j, {})[feature] = name
        inputs = {j: Input.of(schema, j) for j in sorted({*used[used < schema.n_columns].tolist(), *calendar})}
        for j, column in inputs.items():
            if j in schema.times and column.name in (schema.names or ()):
                raise ValueError(f"column {schema.name(j)!r} would be read as {column.name!r}, which is another's name")
        text_rules = {j: TextRules.of(schema, j) for j in (*inputs, *words)}
        return cls(schema, link, forest, weights, inputs, _labels(model), text_rules, words, calendar)

    def members(self, node: Array) -> list[int]:
        """The codes that a split on a set sends the other way from missing values."""
        goes_left = np.unpackbits(self.forest.sets[node["category_set"]], bitorder="little")
        count = len(self.schema.categories[int(node["column"])])
        return np.flatnonzero(goes_left[:count] != node["missing_left"]).tolist()

    def children(self) -> Array:
        """Each split's left child, counted from the first tree's root."""
        return self.forest.nodes["left"] + np.repeat(self.forest.starts[:-1], np.diff(self.forest.starts))


def _labels(model: Model) -> Labels:
    """The classes as plain values of one type. Any that a target could not hold as they are become text."""
    if model.schema.labels:
        return model.schema.labels
    classes = model.link.classes
    values = [value.item() if isinstance(value, np.generic) else value for value in classes.tolist()]
    types = set(map(type, values))
    if classes.dtype.kind not in "Mm" and types in ({int}, {float}, {bool}) and max(map(abs, values)) < 2**63:
        return values
    return [value.decode("latin-1") if isinstance(value, bytes) else str(value) for value in classes]


def without_nul(text: str) -> str:
    """The text as it is, unless it has a character that ends a string in C and in SQL."""
    if "\0" in text:
        raise ValueError(f"{text!r} holds a NUL character, where the target would take it to end")
    return text


# Folding stumps into search trees.

_NodeFields = tuple[int, int, float, float]  # column, left child, threshold, value
_ZERO_LEAF: _NodeFields = (-1, 0, 0.0, 0.0)


def _fold_stumps(forest: Forest, link: Link, n_features: int) -> tuple[Forest, Link]:
    """Any number of summed stumps as one search tree for each column and score, so that more rounds cost little."""
    steps, trees, outputs = StepFunctions(forest, link, n_features), [], []
    for k, column in enumerate(steps.used.columns.tolist()):
        start, missing = steps.starts[k], steps.starts[k + 1] - 1  # a column's last row is for missing values
        table, edges = steps.table[start:missing], steps.thresholds[start:missing]
        if steps.categorical[k]:
            edges = np.append(np.arange(len(table) - 1) + 0.5, np.inf)
        wide = np.append(True, edges[1:] > edges[:-1])  # a repeated threshold leaves steps that no value falls in
        for score in np.flatnonzero(steps.table[start : missing + 1].any(axis=0)).tolist():
            trees.append(_search_tree(column, edges[wide], table[wide, score], steps.table[missing, score]))
            outputs.append(score)
    if not trees:  # the model is a constant, but every writer expects a tree
        trees, outputs = [[_ZERO_LEAF]], [0]
    return _forest(trees, outputs), replace(link, base=steps.base)


def _search_tree(column: int, edges: Array, values: Array, missing: float) -> list[_NodeFields]:
    """A balanced tree for the step function in which values[k] holds up to edges[k].

    Missing values go right at the root, whose test every number passes.
    """
    last_of_run = np.append(values[:-1] != values[1:], True)
    edges, values = edges[last_of_run], values[last_of_run]
    nodes: list[_NodeFields] = [(column, 1, np.inf, 0.0), _ZERO_LEAF, (-1, 0, 0.0, missing)]
    queue = [(1, 0, len(values) - 1)]  # nodes to fill in, each with its first and last step; it grows as it is read
    for place, low, high in queue:
        if low == high:
            nodes[place] = (-1, 0, 0.0, values[low])
            continue
        middle = (low + high) // 2
        nodes[place] = (column, len(nodes), edges[middle], 0.0)
        queue += [(len(nodes), low, middle), (len(nodes) + 1, middle + 1, high)]
        nodes += [_ZERO_LEAF, _ZERO_LEAF]
    return nodes


def _forest(trees: list[list[_NodeFields]], outputs: list[int]) -> Forest:
    sizes = list(map(len, trees))
    nodes = np.zeros(sum(sizes), NODE)
    nodes["column"], nodes["left"], nodes["threshold"], values = np.concatenate(trees).T
    nodes["category_set"], nodes["output"] = -1, np.repeat(outputs, sizes)
    return Forest(nodes, np.empty((0, 0), np.uint8), np.empty((len(nodes), 0)), values[:, None], np.cumsum([0, *sizes]))
