"""A model as an ONNX graph around one TreeEnsemble operator, in double precision throughout.

    inputs -> category codes -> one matrix -> TreeEnsemble -> raw scores -> label and probabilities

If every column is a plain number, the one input is the matrix `X`; otherwise each column is an input of its own. The
file must run in ONNX Runtime 1.21 and later, and several functions here steer around faults of particular releases.
Each says which.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stumpwise.data import calendar
from stumpwise.export.portable import Input, Portable
from stumpwise.models.model import MOST_LOG, Link
from stumpwise.models.temperature import LEAST_LOGIT_SHARE
from stumpwise.runtime.types import Array

try:
    from onnx import TensorProto, helper, numpy_helper
except ImportError as error:
    raise ImportError('exporting to ONNX needs the extra "onnx": pip install ".[onnx]" in a clone') from error

_ML, _OPSETS = "ai.onnx.ml", {"": 21, "ai.onnx.ml": 5}
_MOST_COPIES = 20_000  # of nodes that onnxruntime 1.21 and 1.22 would make on loading, and compare in quadratic time
_AT_MOST, _MEMBER = 0, 6  # TreeEnsemble's modes of a split
_MOST_NODES = 40_000_000  # a file holds 2 GB, and a node takes about 20 bytes
_SECOND_AXIS = np.array([1])


class _Graph:
    """Operators, added in order. The user names the inputs, so any other name that clashes gets a trailing _."""

    def __init__(self, inputs: dict[str, Any]) -> None:
        self._inputs = [helper.make_tensor_value_info(name, *form) for name, form in inputs.items()]
        self._taken = set(inputs)
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._outputs: list[Any] = []

    def _name(self, wanted: str) -> str:
        while wanted in self._taken:
            wanted += "_"
        self._taken.add(wanted)
        return wanted

    def _operand(self, operand: Any) -> str:
        if isinstance(operand, str):
            return operand
        name = self._name(f"constant{len(self._constants)}")
        self._constants.append(numpy_helper.from_array(np.asarray(operand), name))
        return name

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """Add an operator, and return the name of its result. An operand that is not a name becomes a constant."""
        name = self._name(f"{operator}{len(self._nodes)}")
        for key, value in attributes.items():
            attributes[key] = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        self._nodes.append(helper.make_node(operator, list(map(self._operand, operands)), [name], **attributes))
        return name

    # onnxruntime drops an Add of a single constant that is 0 when rounded to float32, and a Mul by one that is 1.
    # These two use forms that it keeps.

    def plus(self, values: str, constant: Array | float) -> str:
        return self("Sum", values, constant)

    def times(self, values: str, positive: float) -> str:
        return self("Neg", self("Mul", values, -positive))

    def output(self, wanted: str, dtype: Any, *width: int) -> None:
        """Make the latest operator's result an output of the graph. It is renamed, so no other operator may read it."""
        name = self._nodes[-1].output[0] = self._name(wanted)
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._outputs.append(helper.make_tensor_value_info(name, kind, ["rows", *width]))

    def serialise(self, ir_version: int, metadata: dict[str, str]) -> bytes:
        graph = helper.make_graph(self._nodes, "stumpwise", self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid(*entry) for entry in _OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=ir_version, producer_name="stumpwise")
        helper.set_model_props(model, metadata)
        return model.SerializeToString()


def to_onnx(model: Portable) -> bytes:
    graph, matrix, features = _read_inputs(model)
    link, trees = model.link, _tree_attributes(model, features)
    if link.combine == "median":
        scores = _median(graph, model, matrix, trees)
    else:
        scores = _sum_trees(graph, matrix, trees)
        if link.base.any():
            scores = graph.plus(scores, link.base)
    if link.combine == "vote":
        scores = _count_wins(graph, scores, link)
    if not link.task.has_classes:
        if link.algorithm.log_link:
            scores = graph("Exp", graph("Clip", scores, -MOST_LOG, MOST_LOG))
        elif link.nonnegative:
            scores = graph("Max", scores, 0.0)
        graph("Squeeze", scores, _SECOND_AXIS)
        graph.output("prediction", float)
    else:
        _classify(graph, scores, link, model.labels)
    metadata = {"columns": json.dumps(model.schema.names), "classes": json.dumps(model.labels)}
    return graph.serialise(_ir_version(model), metadata)


def _ir_version(model: Portable) -> int:
    """10, or 11 so that onnxruntime 1.21 and 1.22 refuse a model that they would run out of time or memory loading.

    They copy the subtree under a split on a set for each member of the set.
    """
    nodes, children = model.forest.nodes, model.children()
    if nodes["category_set"].max() < 0:
        return 10
    sizes, copies = np.ones(len(nodes), int), 0  # each subtree's size with its copies, found from the leaves up
    for index in np.flatnonzero(nodes["column"] >= 0)[::-1]:
        node, left = nodes[index], children[index]
        members = len(model.members(node)) if node["category_set"] >= 0 else 1
        more = max(members - 1, 0) * (1 + sizes[left + node["missing_left"]])
        sizes[index] += sizes[left] + sizes[left + 1] + more
        copies += more * model.forest.values.shape[1]
        if copies > _MOST_COPIES:
            return 11
    return 10


def _read_inputs(model: Portable) -> tuple[_Graph, str, Array]:
    """The graph so far, the matrix that the trees read, and each node's column in it."""
    schema, column = model.schema, model.forest.nodes["column"]
    # Whether a search took some numbers for categories must not change what the file is given.
    if schema.categories.keys() <= schema.numbered and not (schema.times or schema.words):
        graph = _Graph({"X": (TensorProto.DOUBLE, ["rows", schema.n_columns])})
        if not schema.numbered:
            return graph, _markers_to_nan(graph, "X", schema.markers), np.maximum(column, 0)
        inputs = {j: replace(Input.of(schema, j), name=graph("Gather", "X", j, axis=1)) for j in model.inputs or [0]}
    else:
        inputs = {j: Input.of(schema, j) for j in range(schema.n_columns) if j not in schema.words}
        kinds = {
            one.name: TensorProto.STRING if one.kind == "string" else TensorProto.DOUBLE for one in inputs.values()
        }
        if "" in kinds or not 0 < len(kinds) == len(inputs):
            raise ValueError("it needs columns whose names are distinct and not empty, and one that is not free text")
        graph = _Graph({name: (kind, ["rows"]) for name, kind in kinds.items()})
    used = list(model.inputs) or [min(inputs)]
    parts = [graph("Unsqueeze", _encode(graph, inputs[j]), _SECOND_AXIS) for j in used]
    for j, own in model.calendar.items():
        parts += _calendar(graph, parts[used.index(j)], list(own.values()))
        used += own
    features = np.searchsorted(used, column)
    # onnxruntime merges a split on a set with such a child on the same feature if their subtrees look alike, without
    # comparing which scores the leaves add to. So such a child reads a second copy of the column.
    second = _reads_second_copy(model)
    copied = np.unique(features[second])
    features[second] = len(used) + np.searchsorted(copied, features[second])
    return graph, graph("Concat", *parts, *(parts[k] for k in copied), axis=1), features


def _calendar(graph: _Graph, seconds: str, parts: list[str]) -> list[str]:
    """These parts of a column of dates."""
    values = {"seconds": seconds}
    for name, (factors, constant, divisor) in calendar.steps_to(parts).items():
        products = [graph("Mul", values[earlier], float(factor)) for earlier, factor in factors.items()]
        values[name] = graph("Floor", graph("Div", graph("Sum", *products, float(constant)), float(divisor)))
    return [values[part] for part in parts]


def _reads_second_copy(model: Portable) -> Array:
    """Which nodes read the second copy of their column: every other one, down a chain of tests on one column's sets."""
    nodes, second = model.forest.nodes, np.zeros(len(model.forest.nodes), bool)
    splits = np.flatnonzero(nodes["category_set"] >= 0)
    others = model.children()[splits] + ~nodes["missing_left"][splits]
    alike = nodes["column"][splits] == nodes["column"][others]
    for parent, child in zip(splits[alike], others[alike], strict=True):
        second[child] = not second[parent]
    return second


def _markers_to_nan(graph: _Graph, numbers: str, markers: Sequence[float]) -> str:
    """The numbers, with NaN for any that stands for a missing value."""
    for marker in markers:
        numbers = graph("Where", graph("Equal", numbers, marker), np.nan, numbers)
    return numbers


def _encode(graph: _Graph, column: Input) -> str:
    """A column as doubles. Codes count from 1 here, since onnxruntime tests sets of 1 to 30 as a bit mask."""
    if column.kind == "number":
        return _markers_to_nan(graph, column.name, column.markers)
    codes: dict[Any, Any] = column.codes | column.missing_texts
    if not codes:
        codes = {np.inf: -1}  # the operator needs a key
    if column.missing_code is not None and column.kind != "string":
        codes[np.nan] = column.missing_code
    return graph(
        "LabelEncoder",
        column.name,
        domain=_ML,
        keys_tensor=np.array(list(codes), object if column.kind == "string" else float),
        values_tensor=np.array(list(codes.values())) + 1.0,
        default_tensor=np.array([np.nan]),
    )


def _leaf_order(model: Portable) -> Array:
    """The leaves, ending with those that are a root's child beside a split. No split's number is as high as theirs.

    onnxruntime 1.21 to 1.23 take a root for a leaf if its children have the same number, though one is a split's.
    """
    is_leaf, roots = model.forest.nodes["column"] < 0, model.forest.starts[:-1]
    pairs = model.children()[roots[~is_leaf[roots]], None] + np.arange(2)
    last = np.zeros(len(is_leaf), bool)
    last[pairs[is_leaf[pairs].sum(axis=1) == 1]] = True
    return np.append(np.flatnonzero(is_leaf & ~last), np.flatnonzero(is_leaf & last))


def _tree_attributes(model: Portable, features: Array) -> dict[str, Any]:
    """TreeEnsemble's attributes.

    It numbers splits and leaves apart, and a flag beside each child's number says which it is. Its leaves hold one
    value, so the whole forest is repeated for each value in one of ours. For a median, each tree gets an output of its
    own.
    """
    forest, nodes, width = model.forest, model.forest.nodes, model.forest.values.shape[1]
    if len(nodes) * width > _MOST_NODES:
        raise ValueError(f"it would take {len(nodes) * width:,} nodes, and the limit is {_MOST_NODES:,}")
    is_leaf, sizes = nodes["column"] < 0, np.diff(forest.starts)
    is_split, median = ~is_leaf, model.link.combine == "median"
    is_split[forest.starts[:-1]] = True  # a tree of one leaf becomes a split between that leaf and a copy
    splits, leaves = np.flatnonzero(is_split), _leaf_order(model)
    number = is_split.cumsum() - 1  # each node's, among the splits or among the leaves
    number[leaves] = np.arange(len(leaves))
    leaves = np.append(leaves, forest.starts[:-1][sizes == 1])
    own, copies = nodes[splits], np.arange(width)[:, None]
    alone = is_leaf[splits]  # the splits that stand for a tree of one leaf
    on_set = own["category_set"] >= 0
    swapped = on_set & own["missing_left"]  # a set lists the categories that do not go with missing values
    left = model.children()[splits]

    def repeated(values: Array, step: Any = 0) -> Array:
        """Once for each copy of the forest, and greater by `step` in each."""
        return (values + copies * step).ravel()

    attributes: dict[str, Any] = {}
    for branch, side in (("true", swapped), ("false", ~swapped)):
        child = np.where(alone, splits, left + side)
        numbers = number[child]
        if branch == "false":
            numbers[alone] = is_leaf.sum() + np.arange(alone.sum())
        steps = np.where(is_leaf[child], len(leaves), len(splits))
        attributes[f"nodes_{branch}nodeids"] = repeated(numbers, steps).tolist()
        attributes[f"nodes_{branch}leafs"] = repeated(is_leaf[child]).tolist()
    if on_set.any():
        # The sets lie end to end, each closed by NaN. An empty one is not allowed, so it gets 0, which is no code.
        members = [code + 1 for node in own[on_set] for code in (*(model.members(node) or [-1]), np.nan)]
        attributes["membership_values"] = np.tile(members, width)
    targets = np.repeat(np.arange(len(forest)), sizes) if median else nodes["output"]
    return attributes | {
        "n_targets": len(forest) if median else len(model.link.base),
        "tree_roots": repeated(np.searchsorted(splits, forest.starts[:-1]), len(splits)).tolist(),
        "nodes_featureids": repeated(features[splits]).tolist(),
        "nodes_modes": repeated(np.where(on_set, _MEMBER, _AT_MOST)).astype(np.uint8),
        # A threshold between codes moves up by 1, as the codes have.
        "nodes_splits": repeated(own["threshold"] + np.isin(own["column"], list(model.schema.categories))),
        "nodes_missing_value_tracks_true": repeated(own["missing_left"] & ~on_set).tolist(),
        "leaf_targetids": repeated(targets[leaves], 1).tolist(),
        "leaf_weights": forest.values[leaves].T.ravel(),
    }


def _sum_trees(graph: _Graph, matrix: str, trees: dict[str, Any]) -> str:
    """onnxruntime 1.21 and 1.22 misread sets unless some split is on a threshold, so one is added that adds zero."""
    if (trees["nodes_modes"] == _MEMBER).all():
        leaf = len(trees["leaf_weights"])
        stump: dict[str, list[float]] = {
            "tree_roots": [len(trees["nodes_modes"])],
            "nodes_modes": [_AT_MOST],
            "nodes_truenodeids": [leaf],
            "nodes_falsenodeids": [leaf + 1],
            **{f"nodes_{name}": [1] for name in ("trueleafs", "falseleafs")},
            **{f"nodes_{name}": [0] for name in ("featureids", "splits", "missing_value_tracks_true")},
            **{f"leaf_{name}": [0, 0] for name in ("targetids", "weights")},
        }
        trees = trees | {name: _extended(trees[name], more) for name, more in stump.items()}
    return graph("TreeEnsemble", matrix, domain=_ML, **trees)


def _extended(values: list[Any] | Array, more: list[float]) -> list[Any] | Array:
    """A list becomes an attribute of integers, and an array a tensor of its type."""
    return values + more if isinstance(values, list) else np.append(values, np.array(more, values.dtype))


def _median(graph: _Graph, model: Portable, matrix: str, trees: dict[str, Any]) -> str:
    """The trees' weighted median, for AdaBoost.R2.

    Sorting is slow. So each leaf holds the rank of its value, which has two digits in a radix near the square root of
    the number of values. A histogram of the trees' weights by high digit gives the median's high digit, as the count of
    cells whose running sum falls short of half. A second gives the low digit, with ranks outside that high digit
    clipped to its two ends.
    """
    values, ranks = np.unique(trees["leaf_weights"], return_inverse=True)
    radix = 2 ** math.ceil(math.log2(len(values)) / 2)
    tree_ranks = _sum_trees(graph, matrix, trees | {"leaf_weights": ranks.astype(float)})
    weights = graph("Expand", model.weights, graph("Shape", tree_ranks))
    empty = graph("Expand", 0.0, graph("Concat", graph("Shape", tree_ranks, end=1), [radix + 1], axis=0))

    def median_of(digits: str) -> str:
        cells = graph("Cast", digits, to=TensorProto.INT64)
        running = graph("CumSum", graph("ScatterElements", empty, cells, weights, axis=1, reduction="add"), 1)
        short = graph("Cast", graph("Less", running, model.weights.sum() / 2), to=TensorProto.DOUBLE)
        return graph("ReduceSum", short, _SECOND_AXIS)

    high = graph("Mul", median_of(graph("Mul", tree_ranks, 1 / radix)), float(radix))
    low = median_of(graph("Clip", graph("Sub", tree_ranks, high), 0.0, float(radix)))
    return graph("Gather", values, graph("Cast", graph("Add", high, low), to=TensorProto.INT64))


def _count_wins(graph: _Graph, scores: str, link: Link) -> str:
    """One-vs-one's score for each class: its wins plus m / (3 (|m| + 1)), where m sums its margins."""
    count = len(link.classes)
    if count**3 // 2 > _MOST_NODES:
        raise ValueError(f"one-vs-one on {count} classes would make too large a file")
    first, second = np.array(list(link.pairs())).T
    signs = np.eye(count)[second] - np.eye(count)[first]  # by pair and class
    won = graph("Cast", graph("Greater", scores, 0.0), to=TensorProto.DOUBLE)
    # Each class starts with a win in every pair that it is first in. A score above 0 moves that win to the second.
    wins = graph("Add", graph("MatMul", won, signs), np.arange(count - 1.0, -1, -1))
    margins = graph("MatMul", scores, signs)
    return graph("Add", wins, graph("Div", margins, graph("Mul", graph("Add", graph("Abs", margins), 1.0), 3.0)))


def _classify(graph: _Graph, raw_scores: str, link: Link, labels: Sequence[Any]) -> None:
    """Add the outputs `label` and `probabilities`."""
    count, many_labels = len(labels), link.task.many_labels
    by_sign = many_labels or count == 2
    if by_sign:
        choices = graph("Cast", graph("Greater", raw_scores, link.cut), to=TensorProto.INT64)
    if many_labels:
        graph.output("label", np.int64, count)
    else:
        if by_sign:
            choices = graph("Squeeze", choices, _SECOND_AXIS)
        else:
            choices = graph("ArgMax", raw_scores, axis=1, keepdims=0)
        names = np.array(labels, object if isinstance(labels[0], str) else None)
        graph("Gather", names, choices)
        graph.output("label", names.dtype)
    logits = graph.times(raw_scores, float(link.temperature))
    if link.offset:  # it may bring a row to even odds, but not past them
        both = graph.plus(logits, float(link.offset)), graph("Mul", logits, LEAST_LOGIT_SHARE)
        logits = graph("Where", graph("Greater", logits, 0.0), graph("Max", *both), graph("Min", *both))
    if by_sign and not many_labels:
        logits = graph("Concat", graph("Neg", logits), logits, axis=1)
    graph("Sigmoid" if by_sign else "Softmax", logits)
    graph.output("probabilities", float, count)
