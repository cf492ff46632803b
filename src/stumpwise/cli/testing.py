"""The rows of `--test`, less those that the model was trained on."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from stumpwise.boosting.problem import Problem
from stumpwise.cli.inputs import FileRows, read_all
from stumpwise.cli.outcome import Test
from stumpwise.cli.request import Request
from stumpwise.core.dataset import Dataset
from stumpwise.core.hashing import row_hashes
from stumpwise.core.model import Model
from stumpwise.core.stacking import stacked
from stumpwise.io.cells import as_text
from stumpwise.runtime.types import Array

_BEYOND_CHANCE = 3.0  # standard errors
_MOSTLY = 2.0  # times as many matches as chance gives, so that most of them are copies


def read_test(request: Request, model: Model, group_names: pl.Series | None = None) -> FileRows | None:
    """Given the training rows' `group_names`, the test's are kept too."""
    if not request.test:
        return None
    return read_all(
        model,
        request.test,
        reading=request.reading,
        labelled=True,
        drop_unlabelled=request.choices.drop_unlabelled,
        drop_unknown=request.drop_unknown or bool(request.choices.classes),
        keep=[] if group_names is None else [group_names.name],
        keep_option="--group",
    )


def in_groups(group_names: pl.Series, test: FileRows) -> Array:
    """Which test rows belong to a group that training saw."""
    assert test.kept is not None
    return as_text(test.kept.to_series()).is_in(group_names.unique().implode()).fill_null(False).to_numpy()


def _hashes(rows: FileRows) -> Array:
    """Of each row with its answer."""
    answers = rows.y.reshape(len(rows.y), -1).astype(np.float64)
    return row_hashes(np.column_stack([row_hashes(rows.X) % 2**52, answers]))


def seen_in(model: Model, training: FileRows, test: FileRows) -> Array:
    """Which test rows are training rows. In a table of few distinct rows, a match is chance and is scored."""
    known, repeats = np.unique(_hashes(training), return_counts=True)
    matched = np.isin(_hashes(test), known)
    if not matched.any():
        return matched
    # A new row matches a training row about as often as a training row matches another.
    n_rows, share = len(training.y), matched.mean()
    chance = (repeats[repeats > 1].sum() + 1) / (n_rows + 2)
    doubt = _BEYOND_CHANCE * np.sqrt(chance * (1 - chance) * (1 / n_rows + 1 / len(matched)))
    if share > chance + doubt and (share == 1 or share > _MOSTLY * chance):
        return matched
    y = np.concatenate([training.y, test.y[matched]])
    both = Dataset(stacked([training.X, test.X[matched]]), y, np.ones(len(y)))
    keys = Problem(model.schema, model.link.classes, both).keys()
    matched[matched] = np.isin(keys[n_rows:], keys[:n_rows])
    return matched


def unseen_test(request: Request, model: Model, rows: FileRows, seen: Sequence[Array]) -> tuple[Test | None, int]:
    """`seen` has a mask of the rows for each part of the training data. Also return how many are left out."""
    known, rows = np.logical_or.reduce(seen), rows._replace(kept=None)
    if known.all():
        return None, len(known)
    return Test(model, rows.take(~known) if known.any() else rows, f"of {request.test}"), int(known.sum())
