"""Any number of stumps as one search tree for each column and score."""

from dataclasses import replace

import numpy as np

from stumpwise.core.model import Link
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest
from stumpwise.tree.layout import NODE
from stumpwise.tree.predictor import StepFunctions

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
