"""A model reduced to what every export needs: inputs, labels, and trees whose votes add up the same in any order."""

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
from stumpwise.tree.predictor import StepFunctions, can_fold, summable
from stumpwise.tree.structs import NODE

# MERGED export.folding: Any number of stumps as one search tree for each column and score.


Node = tuple[int, int, float, float]  # column, left child, threshold, value
_NOTHING: list[Node] = [(-1, 0, 0.0, 0.0)]


def folded(forest: Forest, link: Link, n_features: int) -> tuple[Forest, Link]:
    steps, trees, outputs = StepFunctions(forest, link, n_features), [], []
    for k, column in enumerate(steps.used.columns.tolist()):
        start, missing = steps.starts[k], steps.starts[k + 1] - 1
        table, edges = steps.table[start:missing], steps.thresholds[start:missing]
        if steps.categorical[k]:
            edges = np.append(np.arange(len(table) - 1) + 0.5, np.inf)
        wide = np.append(True, edges[1:] > edges[:-1])
        for score in np.flatnonzero(steps.table[start : missing + 1].any(axis=0)).tolist():
            trees.append(_search_tree(column, edges[wide], table[wide, score], steps.table[missing, score]))
            outputs.append(score)
    return _forest(trees or [_NOTHING], outputs or [0]), replace(link, base=steps.base)


def _search_tree(column: int, edges: Array, values: Array, missing: float) -> list[Node]:
    """values[k] holds up to edges[k]. Missing values go right, at a first test that every number passes."""
    last = np.append(values[:-1] != values[1:], True)
    edges, values = edges[last], values[last]
    nodes: list[Node] = [(column, 1, np.inf, 0.0), *_NOTHING, (-1, 0, 0.0, missing)]
    waiting = [(1, 0, len(values) - 1)]
    for place, low, high in waiting:
        if low == high:
            nodes[place] = (-1, 0, 0.0, values[low])
            continue
        middle = (low + high) // 2
        nodes[place] = (column, len(nodes), edges[middle], 0.0)
        waiting += [(len(nodes), low, middle), (len(nodes) + 1, middle + 1, high)]
        nodes += 2 * _NOTHING
    return nodes


def _forest(trees: list[list[Node]], outputs: list[int]) -> Forest:
    sizes = list(map(len, trees))
    nodes = np.zeros(sum(sizes), NODE)
    nodes["column"], nodes["left"], nodes["threshold"], values = np.concatenate(trees).T
    nodes["category_set"], nodes["output"] = -1, np.repeat(outputs, sizes)
    return Forest(nodes, np.empty((0, 0), np.uint8), np.empty((len(nodes), 0)), values[:, None], np.cumsum([0, *sizes]))


# MERGED export.portable: A model reduced to what every export needs: inputs, labels, and trees whose votes add up the
# same in any order.


EXACT = 2**53  # a double holds every whole number up to it


@dataclass(frozen=True)
class Input:
    """A column as an export takes it: a number, or a category that is given as a number, a truth value or text."""

    name: str
    kind: Literal["number", "numbered", "truth", "text"]
    codes: dict[str | float, int]  # of its categories
    markers: tuple[float, ...] = ()  # numbers that stand for missing
    blank: int | None = None  # the code of a missing category, if it has one

    @property
    def gaps(self) -> dict[str | float, int]:
        """The texts that stand for a missing category, with its code."""
        words = (BLANK_CATEGORY, *MISSING) if self.kind == "text" else ()
        return {} if self.blank is None else {word: self.blank for word in words if word not in self.codes}

    @classmethod
    def of(cls, schema: Schema, j: int) -> Self:
        name, values = schema.name(j), schema.categories.get(j)
        if values is None:
            # Every target has its own types for time. The new name keeps a raw date from being misread as a number.
            return (
                cls(f"{name}_seconds", "number", {}) if j in schema.times else cls(name, "number", {}, schema.markers)
            )
        blank = schema.matchers[j].blank
        known = {value: code for code, value in enumerate(values) if code != blank}
        if all(not isinstance(value, str) and abs(value) <= EXACT for value in known):
            kind: Literal["numbered", "truth"] = "truth" if bool in map(type, known) else "numbered"
            return cls(name, kind, {float(value): code for value, code in known.items()}, blank=blank)
        codes: dict[str | float, int] = {
            key: code for key, code in schema.codes[j].items() if isinstance(key, str) and code != blank
        }
        if len(set(codes.values())) < len(known):
            raise ValueError(f"column {name!r} has a number and a text that are spelled alike as different categories")
        return cls(name, "text", codes, blank=blank)


@dataclass(frozen=True)
class Reading:
    """How the model reads a column's cells where they are text."""

    missing: tuple[str, ...]  # the words given to --missing
    decimal: str | None
    tidied: bool  # whether spaces around a category, and the like, are ignored
    unit: str

    @classmethod
    def of(cls, schema: Schema, j: int) -> Self:
        file = schema.file or FileFormat()
        tidied = bool(schema.file) or not schema.exact
        return cls(file.missing, schema.notations.get(j, file.decimal), tidied, schema.units.get(j, ""))


@dataclass(frozen=True)
class Portable:
    """Splits on a column of categories are either on sets, or on thresholds between their codes."""

    schema: Schema
    link: Link
    forest: Forest
    weights: Array  # of the trees, if they are combined by their median
    inputs: dict[int, Input]  # the columns that the trees read
    labels: Sequence[str] | Sequence[int] | Sequence[float] | Sequence[bool]
    readings: dict[int, Reading]  # of the inputs and the text columns
    words: dict[int, dict[int, str]]  # by text column, the features that the trees read and their words

    @classmethod
    def of(cls, model: Model) -> Self:
        (link, forest, weights), schema = summable(model), model.schema
        if not isinstance(forest, Forest):
            raise ValueError("it boosts a learner of your own, and only the built-in trees can be exported")
        if can_fold(forest, link, schema):
            forest, link = folded(forest, link, schema.n_features)
        inputs, words = {}, dict[int, dict[int, str]]()
        for feature in np.unique(forest.nodes["column"]).tolist():
            if feature >= schema.n_columns:
                j, word = schema.word_features[feature - schema.n_columns]
                words.setdefault(j, {})[feature] = word
            elif feature >= 0:
                inputs[feature] = Input.of(schema, feature)
        for j, column in inputs.items():
            if j in schema.times and column.name in (schema.names or ()):
                raise ValueError(f"column {schema.name(j)!r} would be read as {column.name!r}, which is another's name")
        readings = {j: Reading.of(schema, j) for j in (*inputs, *words)}
        return cls(schema, link, forest, weights, inputs, _labels(model), readings, words)

    def members(self, node: Array) -> list[int]:
        """The codes that a split on a set sends the other way from missing values."""
        goes_left = np.unpackbits(self.forest.sets[node["category_set"]], bitorder="little")
        count = len(self.schema.categories[int(node["column"])])
        return np.flatnonzero(goes_left[:count] != node["missing_left"]).tolist()

    def children(self) -> Array:
        """Each split's left child, counted from the first tree's root."""
        return self.forest.nodes["left"] + np.repeat(self.forest.starts[:-1], np.diff(self.forest.starts))


def _labels(model: Model) -> Sequence[str] | Sequence[int] | Sequence[float] | Sequence[bool]:
    if model.schema.labels:
        return model.schema.labels
    classes = model.link.classes
    values = [value.item() if isinstance(value, np.generic) else value for value in classes.tolist()]
    types = set(map(type, values))
    if classes.dtype.kind not in "Mm" and types in ({int}, {float}, {bool}) and max(map(abs, values)) < 2**63:
        return values
    return [value.decode("latin-1") if isinstance(value, bytes) else str(value) for value in classes]


def without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError(f"{text!r} holds a NUL character, where the target would take it to end")
    return text
