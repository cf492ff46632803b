"""The bins that a user asks for: the parameters `special_codes` and `bins`, read against a table's columns."""

import datetime
import difflib
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from stumpwise.additive import bin_labels
from stumpwise.algorithms.settings import column_position
from stumpwise.data.categories import BLANK_CATEGORY
from stumpwise.data.schema import Schema
from stumpwise.models.terms import MOST_SPECIAL_CODES, Axis, SpecialCodes
from stumpwise.parameters import Check, Mention, ParameterError, is_listed
from stumpwise.runtime.types import Array

_SPECIAL, _BINS = Mention("special_codes"), Mention("bins")
_TIMES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)


def _groups(entries: Any) -> list[list[Any]]:
    """A list in which an entry that stands alone is a group of one."""
    return [list(entry) if is_listed(entry) else [entry] for entry in entries]


def _is_code(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and abs(float(value)) < 1e300


def _are_codes(given: Any) -> bool:
    lists = given.values() if isinstance(given, Mapping) else [given]
    return all(is_listed(own) and all(group and all(map(_is_code, group)) for group in _groups(own)) for own in lists)


CODES = Check(_are_codes, "a list of finite numbers, or a dict of such lists by column", dict)
BINS = Check(
    lambda given: isinstance(given, Mapping) and all(map(is_listed, given.values())), "a dict of lists by column", dict
)


def special_by_column(given: Any, schema: Schema) -> dict[int, SpecialCodes]:
    """`special_codes` by the columns' positions. A plain list is for every column of numbers."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        given = {j: given for j in range(schema.n_columns) if schema.kind(j) == "number"}
    found = {}
    for column, entries in given.items():
        j, groups = column_position(column, schema, "special_codes"), _groups(entries)
        codes = [float(code) for group in groups for code in group]
        if schema.kind(j) != "number":
            advice = "; give each code a group of its own in the bins" if schema.kind(j) == "category" else ""
            raise ParameterError(
                _SPECIAL, f" is for numbers, and {schema.title(j)!r} is a {schema.kind(j)} column{advice}"
            )
        if len(set(codes)) < len(codes) or len(codes) > MOST_SPECIAL_CODES:
            problem = f"over {MOST_SPECIAL_CODES} codes" if len(set(codes)) == len(codes) else "one code twice"
            raise ParameterError(_SPECIAL, f" has {problem} for {schema.title(j)!r}")
        for code in set(codes) & set(schema.markers):
            raise ParameterError(_SPECIAL, f": {bin_labels.numeral(code)} already stands for a missing value")
        if codes:
            found[j] = tuple(tuple(map(float, group)) for group in groups)
    return found


def given_axes(bins: Any, special: Mapping[int, SpecialCodes], schema: Schema) -> dict[int, Axis]:
    """The axes that `bins` describes, by the columns' positions."""
    axes = {}
    for column, entries in (bins or {}).items():
        j = column_position(column, schema, "bins")
        try:
            if schema.kind(j) == "category":
                axes[j] = Axis(j, groups=_category_groups(_groups(entries), schema, j))
            else:
                axes[j] = Axis(j, _edges(entries, schema.kind(j)), special=special.get(j, ()))
        except ValueError as error:
            raise ParameterError(_BINS, f" for {schema.title(j)!r}: {error}") from None
    return axes


def plain_bins(bins: Any) -> Any:
    """`bins` as a model's file can hold them."""
    return bins and {column: _plain_entries(entries) for column, entries in bins.items()}


def _plain_entries(entries: Any) -> list[Any]:
    """With times as a card writes them, and without infinite edges, which say nothing."""
    finite = (entry for entry in entries if not (isinstance(entry, float | np.floating) and math.isinf(entry)))
    return [bin_labels.format_time(entry) if isinstance(entry, _TIMES) else entry for entry in finite]


def _edges(entries: Any, kind: str) -> Array:
    """An edge is the last value of the bin below it, unless it is text such as "< 25"."""
    edges = []
    for entry in _plain_entries(entries):
        if is_listed(entry):
            raise ValueError(f"it is a {kind} column and takes edges. For groups, declare it as categories")
        text = str(entry).strip().replace(">=", "<").replace(">", "<=")  # which cut at the same place
        found = bin_labels.parse_range(text if text.startswith("<") else f"<= {text}")
        if found.kinds != {kind}:
            raise ValueError(f"it is a {kind} column, and the edge {text} is not a {kind}")
        edges.append(found.high)
    if (np.diff(edges) <= 0).any():
        raise ValueError("the edges must ascend")
    return np.array(edges, np.float64)


def _category_groups(groups: list[list[Any]], schema: Schema, j: int) -> Array:
    """Each category's bin. Those that no group lists share one more, and missing values have their own."""
    categories = schema.categories[j]
    places = np.full(len(categories), len(groups))
    if BLANK_CATEGORY in categories:
        places[categories.index(BLANK_CATEGORY)] += 1
    for place, group in enumerate(groups):
        for value, code in zip(group, schema.matchers[j](group).tolist(), strict=False):
            if math.isnan(code):
                close = difflib.get_close_matches(str(value), list(map(str, categories)), n=1)
                advice = f"did you mean {close[0]!r}?" if close else "add it to the card's file instead"
                if value is None or value != value:
                    advice = "missing values get a line of their own"
                raise ValueError(f"the training rows have no category {value!r}; {advice}")
            if places[int(code)] < place:
                raise ValueError(f"{value!r} is in two groups")
            places[int(code)] = place
    _, firsts, places = np.unique(places, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[places] if j in schema.ordered else places  # ordered ones stay in their order
