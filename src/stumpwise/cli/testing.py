"""The rows of `--test`, and which of them the model may have been trained on."""

from typing import NamedTuple

import numpy as np
import polars as pl

from stumpwise.cli.inputs import FileRows, read_all
from stumpwise.cli.outcome import Test
from stumpwise.cli.request import Request
from stumpwise.core.duplicates import never_alike
from stumpwise.core.hashing import row_hashes
from stumpwise.core.model import Model
from stumpwise.io.cells import as_text
from stumpwise.runtime.types import Array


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


def seen_in(training: FileRows, test: FileRows) -> Array:
    """For each test row: 0 if it is new, 1 if a training row has all its values, and 2 if its target too."""
    new, old = row_hashes(test.X), row_hashes(training.X)
    return 1 * np.isin(new, old) + np.isin(new ^ _target_hashes(test), old ^ _target_hashes(training))


def _target_hashes(rows: FileRows) -> Array:
    return row_hashes(rows.y.reshape(len(rows.y), -1).astype(np.float64))


class Scored(NamedTuple):
    test: Test | None
    other_test: Test | None = None
    n_left_out: int = 0


def scored_rows(request: Request, model: Model, rows: FileRows, seen: Array, grouped: Array | None = None) -> Scored:
    """The arrays are from `seen_in` and `in_groups`.

    Rows that repeat training rows are left out only if none has another target, and independent rows could not be
    alike. Otherwise nothing says that they are the same cases, so there is a score with them and one without.
    """
    seen, retested = seen > 0, (seen == 1).any()
    left_out = seen & (seen.any() and not retested and never_alike(rows.X))
    if grouped is not None:
        left_out |= grouped
    if left_out.all():
        return Scored(None, None, len(left_out))
    rows, new = rows._replace(kept=None), ~(seen | left_out)
    test, other = Test(model, rows.take(~left_out) if left_out.any() else rows, f"of {request.test}"), None
    if repeats := (seen & ~left_out).sum():
        supposing = f"if the {repeats:,} with all the values of a training row are duplicates"
        other = Test(model, rows.take(new), supposing)
    return Scored(test, other, int(left_out.sum()))
