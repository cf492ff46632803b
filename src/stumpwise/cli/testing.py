"""The rows of `--test`, and which of them the model may have been trained on."""

from typing import NamedTuple

import numpy as np
import polars as pl

from stumpwise.cli.inputs import FileRows, read_all
from stumpwise.cli.outcome import Test
from stumpwise.cli.request import Request
from stumpwise.core.duplicates import never_alike
from stumpwise.core.hashing import row_hashes
from stumpwise.core.matrix import Matrix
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


def seen_in(training: Matrix, test: FileRows) -> Array:
    """Which test rows have all the values of a training row."""
    return np.isin(row_hashes(test.X), row_hashes(training))


class Scored(NamedTuple):
    test: Test | None
    other_test: Test | None = None
    n_left_out: int = 0


def scored_rows(request: Request, model: Model, rows: FileRows, seen: Array, grouped: Array | None = None) -> Scored:
    """The masks are from `seen_in` and `in_groups`.

    A row that repeats a training row is left out only if independent rows could not be alike. Otherwise nothing says
    whether it is the same case, so there is a score with such rows and one without.
    """
    left_out = seen & (seen.any() and never_alike(rows.X))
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
