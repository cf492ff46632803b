"""The entries of the model file that hold arrays, trees and terms.

Each has a `write_` function and a `read_` function. A reader trusts nothing: it checks every length against what the
file really holds before it makes anything of that size, so loading takes memory in proportion to the file. A `name`
argument is the entry's, for messages.
"""

from typing import Any

import numpy as np
import pybase64

from stumpwise.data.categories import MOST_CATEGORIES
from stumpwise.data.schema import Schema
from stumpwise.export.validation import require
from stumpwise.models.model import Link
from stumpwise.models.terms import MOST_SPECIAL_CODES, Axis, Points, PointScale, Term
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest
from stumpwise.tree.structs import NODE

# Arrays: a JSON list when short enough to read, and packed bytes when long.

LONGEST_LIST = 1000
_TYPES = ("uint8", "int16", "int32", "float32", "float64")  # narrowest first; all are exact as float64
_INFINITIES = {np.inf: "inf", -np.inf: "-inf"}


def write_array(array: Array) -> Any:
    """A list, or a long array as base64 of the narrowest type that holds its values exactly."""
    values = np.ravel(array.view(np.uint8) if array.dtype == bool else array)
    if len(values) <= LONGEST_LIST:
        listed = values.tolist()
        return [_INFINITIES.get(value, value) for value in listed] if np.isinf(values).any() else listed
    # The first few values rule most types out cheaply.
    name = next(name for name in _TYPES if _holds(name, values[:64]) and _holds(name, values))
    return {"type": name, "base64": _write_base64(values.astype(_little_endian(name), copy=False))}


def _write_base64(array: Array) -> str:
    return pybase64.b64encode_as_string(np.ravel(array).data)


def _little_endian(name: str) -> np.dtype:
    return np.dtype(name).newbyteorder("<")


def _holds(name: str, values: Array) -> bool:
    """Whether the type of this name holds all the values, to the bit."""
    if name in ("float64", values.dtype.name):
        return True
    bits = f"u{values.itemsize}"  # so that -0.0 is not 0
    with np.errstate(over="ignore", invalid="ignore"):
        return np.array_equal(values.astype(name).astype(values.dtype).view(bits), values.view(bits))


def _read_array(entry: Any, name: str, count: int | None = None, infinite: bool = False) -> Array:
    """Values in the type that the file has them in, `count` of them if that is given."""
    if isinstance(entry, dict):
        require(entry["type"] in _TYPES, f"{name} is packed in an unknown type")
        values = np.frombuffer(_read_base64(entry["base64"], name), _little_endian(entry["type"]))
    else:
        require(isinstance(entry, list), f"{name} is not a list")
        if str in (types := set(map(type, entry))):
            entry = [float(value) if value in _INFINITIES.values() else value for value in entry]
            types = set(map(type, entry))
        require(types <= {int, float}, f"{name} holds something that is not a number")
        values = np.array(entry, np.float64)
    require(count in (None, len(values)), f"{name} has {len(values)} values instead of {count}")
    if values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):  # damaged bytes can be a signalling NaN
            require((~np.isnan(values) if infinite else np.isfinite(values)).all(), f"{name} holds NaN or infinity")
    return values


def read_numbers(entry: Any, name: str, count: int | None = None, infinite: bool = False) -> Array:
    return _read_array(entry, name, count, infinite).astype(np.float64)


def _read_narrow_integers(
    entry: Any, name: str, count: int | None = None, low: int = 0, high: int = 2**31 - 1
) -> Array:
    """Integers from `low` to `high`, left in a narrow type if the file has them in one."""
    values = _read_array(entry, name, count)
    whole = values.dtype.kind != "f" or (values == np.floor(values)).all()
    require(
        whole and (not len(values) or low <= values.min().item() <= values.max().item() <= high),
        f"{name} holds a number that is not a whole one from {low} to {high}",
    )
    return values.astype(np.int64) if values.dtype.kind == "f" else values


def read_integers(entry: Any, name: str, count: int | None = None, low: int = 0, high: int = 2**31 - 1) -> Array:
    """Integers from `low` to `high`, as int64."""
    return _read_narrow_integers(entry, name, count, low, high).astype(np.int64)


def _read_base64(text: Any, name: str) -> bytearray:
    try:
        return pybase64.b64decode_as_bytearray(text, validate=True)
    except (ValueError, TypeError):
        raise ValueError(f"{name} is not valid base64") from None


# Trees: an array for each field, with a value for each node, split or leaf that has the field.

_BLOCK = 1 << 16  # cells of statistics at a time, so that their places stay in the cache


def write_forest(forest: Forest) -> dict[str, Any]:
    nodes = forest.nodes
    column = nodes["column"].copy()
    splits, leaves = nodes.take(np.flatnonzero(column >= 0)), np.flatnonzero(column < 0)
    sets = splits["category_set"]
    return {
        "nodes": {"column": write_array(column)} | {name: write_array(nodes[name]) for name in ("rows", "weight")},
        "splits": {name: write_array(splits[name]) for name in ("left", "threshold", "missing_left", "gain")},
        "category_sets": {"bytes": forest.sets.shape[1], "base64": _write_base64(forest.sets[sets[sets >= 0]])},
        "leaves": {
            "width": forest.values.shape[1],
            "output": write_array(nodes["output"][leaves]),
            "values": write_array(forest.values.take(leaves, axis=0)),
        },
        "statistics": _write_statistics(forest.stats),
    }


def _write_statistics(stats: Array) -> dict[str, Any]:
    """Most cells are 0, so only the others are listed: their `values`, and the `gaps` between their places."""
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
    """The trees of a document. Whether their nodes form trees is left to `validation`."""
    sizes = read_integers(document["trees"]["sizes"], "trees.sizes", low=1)
    column = _read_narrow_integers(
        document["nodes"]["column"], "nodes.column", int(sizes.sum()), -1, schema.n_features - 1
    )
    # The file does not number the sets: each split on a column of categories has the next.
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
        nodes[name] = _read_array(document["nodes"][name], f"nodes.{name}", count)
    nodes["left"][splits] = _read_narrow_integers(entry["left"], "splits.left", len(splits))
    nodes["threshold"][splits] = _read_array(entry["threshold"], "splits.threshold", len(splits), infinite=True)
    nodes["missing_left"][splits] = _read_narrow_integers(
        entry["missing_left"], "splits.missing_left", len(splits), high=1
    )
    nodes["gain"][splits] = _read_array(entry["gain"], "splits.gain", len(splits))
    return nodes


def _read_width(entry: dict[str, Any], *allowed: int) -> int:
    require(type(entry["width"]) is int and entry["width"] in allowed, "a width does not fit its classes")
    return entry["width"]


def _read_leaves(entry: dict[str, Any], nodes: Array, leaves: Array, n_scores: int) -> Array:
    width = _read_width(entry, 1, n_scores)
    nodes["output"][leaves] = _read_narrow_integers(
        entry["output"], "leaves.output", len(leaves), high=n_scores - width
    )
    listed = _read_array(entry["values"], "leaves.values", len(leaves) * width)
    values = np.zeros((len(nodes), width))
    values[leaves] = listed.reshape(-1, width)
    return values


def _read_sets(entry: dict[str, Any], count: int) -> Array:
    size, bits = entry["bytes"], _read_base64(entry["base64"], "category_sets")
    smallest = 1 if count else 0
    require(
        type(size) is int and smallest <= size <= MOST_CATEGORIES // 8 + 1 and len(bits) == count * size,
        "its category sets do not fit its splits",
    )
    return np.frombuffer(bits, np.uint8).reshape(count, size)


def _read_statistics(entry: dict[str, Any], n_nodes: int, n_classes: int) -> Array:
    # A node holds nothing, its targets' variance, or each class's share of the weight.
    widths = (0, 1, 2, n_classes) if n_classes else (0, 1)
    width = _read_width(entry, *widths)
    gaps = _read_narrow_integers(entry["gaps"], "statistics.gaps")
    values = _read_array(entry["values"], "statistics.values", len(gaps))
    require(values.min(initial=0) >= 0 and (width == 1 or values.max(initial=0) < 2), "a statistic is out of range")
    stats, last = np.zeros((n_nodes, width), np.float32 if width > 1 else np.float64), 0
    for start in range(0, len(gaps), _BLOCK):
        places = gaps[start : start + _BLOCK].cumsum(dtype=np.int64)
        require(last + places[-1] < stats.size, "its statistics do not fit its nodes")
        stats.ravel()[last:][places] = values[start : start + _BLOCK]
        last += places[-1]
    return stats


# Terms and scorecards: always plain lists, so that a person can read them.


def write_term(term: Term) -> dict[str, Any]:
    arrays = {"values": term.values, "spread": term.spread, "rows": term.rows, "positives": term.positives}
    if not np.array_equal(term.weights, term.rows):
        arrays["weights"] = term.weights
    return {"axes": list(map(_write_axis, term.axes))} | _lists(arrays)


def _write_axis(axis: Axis) -> dict[str, Any]:
    entry = {"feature": axis.feature} | _lists({"edges": axis.edges, "groups": axis.groups})
    return entry | ({"special": axis.special} if axis.special else {})


def _lists(arrays: dict[str, Array | None]) -> dict[str, Any]:
    return {name: array.ravel().tolist() for name, array in arrays.items() if array is not None}


def read_term(entry: dict[str, Any], schema: Schema, link: Link) -> Term:
    require(len(entry["axes"]) in (1, 2), "a term has neither one column nor two")
    axes = tuple(_read_axis(axis, schema) for axis in entry["axes"])
    require(len({axis.feature for axis in axes}) == len(axes), "a term pairs a column with itself")
    shape = tuple(axis.size for axis in axes)

    def table(name: str, *more: int) -> Array:
        return read_numbers(entry[name], f"terms.{name}", int(np.prod([*shape, *more]))).reshape(*shape, *more)

    values, spread = table("values", len(link.base)), table("spread", len(link.base))
    weights = table("weights" if "weights" in entry else "rows")
    rows = read_integers(entry["rows"], "terms.rows", weights.size, high=2**53).reshape(shape)
    return Term(axes, values, spread, rows, weights, table("positives") if "positives" in entry else None)


def _read_axis(entry: dict[str, Any], schema: Schema) -> Axis:
    feature = entry["feature"]
    require(type(feature) is int and 0 <= feature < schema.n_features, "a term is of a column that it does not have")
    if feature in schema.categories:
        count = len(schema.categories[feature])
        groups = read_integers(entry["groups"], "terms.groups", high=max(count - 1, 0))
        require(len(groups) <= count, "a term has more categories than its column")
        return Axis(feature, groups=groups)
    edges = read_numbers(entry["edges"], "terms.edges")
    require((edges[:-1] <= edges[1:]).all(), "a term's edges are out of order")
    special = tuple(tuple(read_numbers(codes, "terms.special").tolist()) for codes in entry.get("special", ()))
    codes = [code for own in special for code in own]
    distinct = all(special) and len(set(codes)) == len(codes) <= MOST_SPECIAL_CODES
    require(distinct and (not codes or schema.kind(feature) == "number"), "a term's special codes are damaged")
    return Axis(feature, edges, special=special)


def write_card(card: Points) -> dict[str, Any]:
    cutoff = {} if card.cutoff is None else {"cutoff": card.cutoff}
    return {"scale": card.scale.plain(), "bad": card.bad, "by_name": card.by_name} | cutoff


def read_card(entry: dict[str, Any]) -> Points:
    require(type(entry["bad"]) is int and entry["bad"] in (0, 1), "its card's bad class is damaged")
    require(type(entry.get("cutoff", 0)) is int, "its card's cut-off is damaged")
    return Points(PointScale(**entry["scale"]), entry["bad"], bool(entry["by_name"]), entry.get("cutoff"))
