"""Noticing a column that tells a model nothing any more, because it has become blank or its categories are new."""

import inspect
import traceback
import warnings
from itertools import takewhile
from typing import TYPE_CHECKING

import numpy as np

from stumpwise.core.matrix import Matrix, is_sparse
from stumpwise.core.names import some
from stumpwise.runtime.types import Array

if TYPE_CHECKING:
    from stumpwise.core.schema import Schema

FEWEST_ROWS = 10
# Steps of the golden ratio spread over the rows evenly, and fall in step with no pattern in them.
_SPREAD = np.arange(500) * 0.6180339887498949 % 1
_GLANCE = 12  # rows; most tables have no gap in them, and cost nothing more


def _sample(X: Matrix, count: int) -> Matrix:
    return X if X.shape[0] <= count else X[(_SPREAD[:count] * X.shape[0]).astype(np.intp)]


def gap_shares(schema: "Schema", X: Matrix) -> Array:
    """For each column, the share of an encoded table's rows that have no value, known category or known word."""
    X = _sample(X, len(_SPREAD))
    if not is_sparse(X):
        return np.isnan(X).mean(axis=0)
    shares = np.bincount(X.indices[np.isnan(X.data)], minlength=schema.n_columns) / X.shape[0]
    start = schema.n_columns
    for j, words in sorted(schema.words.items()):
        shares[j] = np.mean(np.diff(X[:, start : start + len(words)].indptr) == 0)
        start += len(words)
    return shares


def lost_columns(schema: "Schema", X: Matrix) -> list[int]:
    """The columns in which most rows of an encoded table have a gap, far more than training gave cause to expect."""
    n_rows = X.shape[0]
    if schema.usual_gaps is None or n_rows < FEWEST_ROWS:
        return []
    if not schema.words and not np.isnan(X.data if is_sparse(X) else _sample(X, _GLANCE)).any():
        return []
    shares = gap_shares(schema, X)
    chance = 1.5 / np.sqrt(min(n_rows, len(_SPREAD)))  # three standard errors, at their greatest
    lost = []
    for j in np.flatnonzero(shares > 0.5).tolist():
        usual = schema.usual_gaps.get(j, 0.0)
        if usual <= 0.5 and shares[j] - usual > max(chance, (1 - usual) / 2):
            lost.append(j)
    return lost


def describe_lost(schema: "Schema", lost: list[int]) -> str:
    titles = some([schema.title(j) for j in lost])
    subject = f"column {titles} is" if len(lost) == 1 else f"columns {titles} are"
    unseen = " or unseen in training" if any(schema.kind(j) in ("category", "text") for j in lost) else ""
    return f"{subject} blank{unseen} in most rows, so the answers may be poor"


def warn_of_lost_columns(schema: "Schema", X: Matrix) -> None:
    """The warning points at the caller's line, through however many of our functions it came."""
    if lost := lost_columns(schema, X):
        modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe())]
        ours = list(takewhile(lambda name: name.startswith("stumpwise."), modules))
        warnings.warn(describe_lost(schema, lost), stacklevel=len(ours) + 1)
