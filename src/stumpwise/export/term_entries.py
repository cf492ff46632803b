"""The entries of the model file that hold the terms. They are plain lists, so that a person can read them."""

from typing import Any

import numpy as np

from stumpwise.core.model import Link
from stumpwise.core.points import Points, PointScale
from stumpwise.core.schema import Schema
from stumpwise.core.terms import Axis, Term
from stumpwise.export.arrays import read_integers, read_numbers
from stumpwise.export.validation import require
from stumpwise.runtime.types import Array


def write_term(term: Term) -> dict[str, Any]:
    arrays = {"values": term.values, "spread": term.spread, "rows": term.rows, "positives": term.positives}
    if not np.array_equal(term.weights, term.rows):
        arrays["weights"] = term.weights
    axes = [{"feature": axis.feature} | _lists({"edges": axis.edges, "groups": axis.groups}) for axis in term.axes]
    return {"axes": axes} | _lists(arrays)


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
    return Axis(feature, edges)


def write_card(card: Points) -> dict[str, Any]:
    return {"scale": card.scale.plain(), "bad": card.bad, "by_name": card.by_name}


def read_card(entry: dict[str, Any]) -> Points:
    require(type(entry["bad"]) is int and entry["bad"] in (0, 1), "its card's bad class is damaged")
    return Points(PointScale(**entry["scale"]), entry["bad"], bool(entry["by_name"]))
