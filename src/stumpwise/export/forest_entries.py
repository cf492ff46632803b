"""The entries of the model file that hold the trees."""

from typing import Any

import numpy as np

from stumpwise.core.categories import MOST_CATEGORIES
from stumpwise.core.model import Link
from stumpwise.core.schema import Schema
from stumpwise.export.arrays import read_bytes, read_integers, read_stored, read_whole, write_array, write_bytes
from stumpwise.export.validation import require
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest
from stumpwise.tree.layout import NODE

_BLOCK = 1 << 16  # cells of statistics at a time, so that their places stay in the cache


def write_forest(forest: Forest) -> dict[str, Any]:
    nodes = forest.nodes
    column = nodes["column"].copy()
    splits, leaves = nodes.take(np.flatnonzero(column >= 0)), np.flatnonzero(column < 0)
    sets = splits["category_set"]
    return {
        "nodes": {"column": write_array(column)} | {name: write_array(nodes[name]) for name in ("rows", "weight")},
        "splits": {name: write_array(splits[name]) for name in ("left", "threshold", "missing_left", "gain")},
        "category_sets": {"bytes": forest.sets.shape[1], "base64": write_bytes(forest.sets[sets[sets >= 0]])},
        "leaves": {
            "width": forest.values.shape[1],
            "output": write_array(nodes["output"][leaves]),
            "values": write_array(forest.values.take(leaves, axis=0)),
        },
        "statistics": _write_statistics(forest.stats),
    }


def _write_statistics(stats: Array) -> dict[str, Any]:
    cells, last = stats.ravel(), 0
    gaps, values = [np.empty(0, np.uint8)], [cells[:0]]
    for start in range(0, len(cells), _BLOCK):
        block = cells[start : start + _BLOCK]
        if len(places := np.flatnonzero(block != 0)):
            steps, last = np.diff(places, prepend=last - start), start + places[-1]
            gaps.append(steps.astype(np.min_scalar_type(steps.max())))
            values.append(block.take(places))
    return {
        "width": stats.shape[1],
        "gaps": write_array(np.concatenate(gaps)),
        "values": write_array(np.concatenate(values)),
    }


def read_forest(document: dict[str, Any], schema: Schema, link: Link) -> Forest:
    """Every size is checked against what the file really holds before anything of that size is made."""
    sizes = read_integers(document["trees"]["sizes"], "trees.sizes", low=1)
    column = read_whole(document["nodes"]["column"], "nodes.column", int(sizes.sum()), -1, schema.n_features - 1)
    nodes, on_sets = _read_nodes(document, column), np.flatnonzero(np.isin(column, list(schema.categories)))
    nodes["category_set"][on_sets] = np.arange(len(on_sets))
    return Forest(
        nodes,
        _read_sets(document["category_sets"], len(on_sets)),
        _read_statistics(document["statistics"], len(nodes), len(link.classes)),
        _read_leaves(document["leaves"], nodes, np.flatnonzero(column < 0), len(link.base)),
        np.append(0, sizes.cumsum()),
    )


def _read_nodes(document: dict[str, Any], column: Array) -> Array:
    count, entry, splits = len(column), document["splits"], np.flatnonzero(column >= 0)
    require(2 * len(splits) < max(count, 1), "its nodes do not form trees")
    nodes = np.zeros(count, NODE)
    nodes["column"], nodes["category_set"] = column, -1
    for name in ("rows", "weight"):
        nodes[name] = read_stored(document["nodes"][name], f"nodes.{name}", count)
    nodes["left"][splits] = read_whole(entry["left"], "splits.left", len(splits))
    nodes["threshold"][splits] = read_stored(entry["threshold"], "splits.threshold", len(splits), infinite=True)
    nodes["missing_left"][splits] = read_whole(entry["missing_left"], "splits.missing_left", len(splits), high=1)
    nodes["gain"][splits] = read_stored(entry["gain"], "splits.gain", len(splits))
    return nodes


def _width(entry: dict[str, Any], *allowed: int) -> int:
    require(type(entry["width"]) is int and entry["width"] in allowed, "a width does not fit its classes")
    return entry["width"]


def _read_leaves(entry: dict[str, Any], nodes: Array, leaves: Array, n_scores: int) -> Array:
    width = _width(entry, 1, n_scores)
    nodes["output"][leaves] = read_whole(entry["output"], "leaves.output", len(leaves), high=n_scores - width)
    listed = read_stored(entry["values"], "leaves.values", len(leaves) * width)
    values = np.zeros((len(nodes), width))
    values[leaves] = listed.reshape(-1, width)
    return values


def _read_sets(entry: dict[str, Any], count: int) -> Array:
    size, bits = entry["bytes"], read_bytes(entry["base64"], "category_sets")
    require(
        type(size) is int and (count > 0) <= size <= MOST_CATEGORIES // 8 + 1 and len(bits) == count * size,
        "its category sets do not fit its splits",
    )
    return np.frombuffer(bits, np.uint8).reshape(count, size)


def _read_statistics(entry: dict[str, Any], n_nodes: int, n_classes: int) -> Array:
    width = _width(entry, 0, 1, *((2, n_classes) if n_classes else ()))
    gaps = read_whole(entry["gaps"], "statistics.gaps")
    values = read_stored(entry["values"], "statistics.values", len(gaps))
    require(values.min(initial=0) >= 0 and (width == 1 or values.max(initial=0) < 2), "a statistic is out of range")
    stats, last = np.zeros((n_nodes, width), np.float32 if width > 1 else np.float64), 0
    for start in range(0, len(gaps), _BLOCK):
        places = gaps[start : start + _BLOCK].cumsum(dtype=np.int64)
        require(last + places[-1] < stats.size, "its statistics do not fit its nodes")
        stats.ravel()[last:][places] = values[start : start + _BLOCK]
        last += places[-1]
    return stats
