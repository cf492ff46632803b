"""The entries of the model file that hold the trees."""

import base64
from typing import Any

import numpy as np

from stumpwise.core.categories import MOST_CATEGORIES
from stumpwise.core.model import Link
from stumpwise.core.schema import Schema
from stumpwise.export.arrays import read_bytes, read_integers, read_numbers, write_array
from stumpwise.export.validation import require
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest
from stumpwise.tree.layout import NODE


def write_forest(forest: Forest) -> dict[str, Any]:
    nodes, leaves = forest.nodes, forest.nodes["column"] < 0
    sets, places = nodes["category_set"], np.flatnonzero(forest.stats != 0)
    return {
        "nodes": {name: write_array(nodes[name]) for name in ("column", "rows", "weight")},
        "splits": {name: write_array(nodes[name][~leaves]) for name in ("left", "threshold", "missing_left", "gain")},
        "category_sets": {
            "bytes": forest.sets.shape[1],
            "base64": base64.b64encode(forest.sets[sets[sets >= 0]].tobytes()).decode(),
        },
        "leaves": {
            "width": forest.values.shape[1],
            "output": write_array(nodes["output"][leaves]),
            "values": write_array(forest.values[leaves]),
        },
        "statistics": {
            "width": forest.stats.shape[1],
            "gaps": write_array(np.diff(places, prepend=0)),
            "values": write_array(forest.stats.ravel()[places]),
        },
    }


def read_forest(document: dict[str, Any], schema: Schema, link: Link) -> Forest:
    """Every size is checked against what the file really holds before anything of that size is made."""
    sizes = read_integers(document["trees"]["sizes"], "trees.sizes", low=1)
    nodes = _read_nodes(document, int(sizes.sum()), schema)
    on_sets = np.isin(nodes["column"], list(schema.categories))
    nodes["category_set"] = np.where(on_sets, on_sets.cumsum() - 1, -1)
    return Forest(
        nodes,
        _read_sets(document["category_sets"], int(on_sets.sum())),
        _read_statistics(document["statistics"], len(nodes), len(link.classes)),
        _read_leaves(document["leaves"], nodes, len(link.base)),
        np.append(0, sizes.cumsum()),
    )


def _read_nodes(document: dict[str, Any], count: int, schema: Schema) -> Array:
    column = read_integers(document["nodes"]["column"], "nodes.column", count, -1, schema.n_features - 1)
    nodes, entry, splits = np.zeros(count, NODE), document["splits"], np.flatnonzero(column >= 0)
    require(0 <= 2 * len(splits) < count, "its nodes do not form trees")
    nodes["column"] = column
    for name in ("rows", "weight"):
        nodes[name] = read_numbers(document["nodes"][name], f"nodes.{name}", count)
    nodes["left"][splits] = read_integers(entry["left"], "splits.left", len(splits))
    nodes["threshold"][splits] = read_numbers(entry["threshold"], "splits.threshold", len(splits), infinite=True)
    nodes["missing_left"][splits] = read_integers(entry["missing_left"], "splits.missing_left", len(splits), high=1)
    nodes["gain"][splits] = read_numbers(entry["gain"], "splits.gain", len(splits))
    return nodes


def _width(entry: dict[str, Any], *allowed: int) -> int:
    require(type(entry["width"]) is int and entry["width"] in allowed, "a width does not fit its classes")
    return entry["width"]


def _read_leaves(entry: dict[str, Any], nodes: Array, n_scores: int) -> Array:
    width, leaves = _width(entry, 1, n_scores), np.flatnonzero(nodes["column"] < 0)
    nodes["output"][leaves] = read_integers(entry["output"], "leaves.output", len(leaves), high=n_scores - width)
    listed = read_numbers(entry["values"], "leaves.values", len(leaves) * width)
    values = np.zeros((len(nodes), width))
    values[leaves] = listed.reshape(-1, width)
    return values


def _read_sets(entry: dict[str, Any], count: int) -> Array:
    size, bits = entry["bytes"], read_bytes(entry["base64"], "category_sets")
    require(
        type(size) is int and (count > 0) <= size <= MOST_CATEGORIES // 8 + 1 and len(bits) == count * size,
        "its category sets do not fit its splits",
    )
    return np.frombuffer(bytearray(bits), np.uint8).reshape(count, size)


def _read_statistics(entry: dict[str, Any], n_nodes: int, n_classes: int) -> Array:
    width = _width(entry, 0, 1, *((2, n_classes) if n_classes else ()))
    places = read_integers(entry["gaps"], "statistics.gaps").cumsum()
    values = read_numbers(entry["values"], "statistics.values", len(places))
    require(places.max(initial=-1) < n_nodes * width, "its statistics do not fit its nodes")
    require(values.min(initial=0) >= 0 and (width == 1 or values.max(initial=0) < 2), "a statistic is out of range")
    stats = np.zeros((n_nodes, width), np.float32 if width > 1 else np.float64)
    stats.ravel()[places] = values
    return stats
