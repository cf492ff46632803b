"""Boosting as a picture: rows on a plane, their weights, and the regions that the ensemble gives to each class."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from typing import NamedTuple

import numpy as np

from stumpwise.data.matrix import Matrix, is_sparse
from stumpwise.data.table_adapters import read_columns
from stumpwise.inspection import formatting
from stumpwise.inspection.charts import SHORTEST_AXIS, drawable
from stumpwise.inspection.importance import importance
from stumpwise.inspection.labelled_rows import LabelledRows
from stumpwise.inspection.trace import Trace, Traces
from stumpwise.models.model import Model
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest
from stumpwise.tree.predictor import Predictor
from stumpwise.tree.term_trees import whole_forest


class PlotAxis(NamedTuple):
    name: str
    kind: str
    values: Array  # each row's
    edges: Array  # of the regions' cells, from one end of the picture to the other


class Plane(NamedTuple):
    """The two columns that the rows are drawn by, and a grid on which to find the model's predictions."""

    x: PlotAxis
    y: PlotAxis  # without a name if there is only one column
    grid: Matrix | None  # a row for each cell, along x first; None unless these columns are all that the model reads


class Snapshot(NamedTuple):
    """The rows' weights and mistakes, and the decision regions, after one round."""

    weights: Array  # as multiples of the mean
    wrong: Array
    regions: Array | None  # each cell's class, (y, x)


def check_regions(model: Model) -> None:
    """Refuse a model whose decision regions cannot be drawn round by round."""
    schema = model.schema
    if not model.link.task.one_class_each or schema.n_columns > 2 or schema.categories or schema.words:
        raise ValueError(
            "decision regions need a classifier with one label for each row, on one or two columns of numbers"
        )
    if not model.n_rounds:
        raise ValueError("it is a sum of terms, and has no rounds. Read it with terms and plot_terms")


def plane(sample: LabelledRows, cells: int) -> Plane | None:
    """The plane to draw these rows on. None if a row has no single class, or there is no column of numbers."""
    if not sample.model.link.task.one_class_each:
        return None
    columns, whole = _columns_to_draw(sample)
    if not columns:
        return None
    axes = [_axis(sample, j, values, cells) for j, values in columns.items()]
    middles = np.meshgrid(*((axis.edges[1:] + axis.edges[:-1]) / 2 for axis in axes))
    grid = _like_the_table(sample, np.column_stack([part.ravel() for part in middles])) if whole else None
    flat = PlotAxis("", "number", np.zeros(len(sample.y)), np.array([-1.0, 1.0]))
    return Plane(axes[0], axes[1] if len(axes) > 1 else flat, grid)


def snapshots(sample: LabelledRows, replayed: Trace | Traces, where: Plane | None) -> Iterator[Snapshot]:
    """A snapshot for each round. Two-class problems that were boosted apart share no weights, so theirs are all 1."""
    link = replace(sample.model.link, threshold=None)  # as in the trace: it suits only the finished model
    predictor, n_rows = Predictor(sample.model), len(sample.y)
    weights = iter(replayed.weights) if isinstance(replayed, Trace) else repeat(np.full(n_rows, 1 / n_rows))
    next(weights)  # those before the first round
    cells = predictor.staged(where.grid) if where and where.grid is not None else None
    for raw_scores, shares in zip(predictor.staged(sample.X), weights, strict=False):
        wrong = (link.choices(raw_scores) != sample.y).reshape(n_rows, -1).any(axis=1)
        if not link.task.has_classes:  # a regressor's rows are neither right nor wrong
            wrong[:] = False
        regions = link.choices(next(cells)).reshape(len(where.y.edges) - 1, -1) if where and cells else None
        yield Snapshot(n_rows * shares.reshape(n_rows, -1).sum(axis=1), wrong, regions)


def _columns_to_draw(sample: LabelledRows) -> tuple[dict[int, Array], bool]:
    """The two most important columns of numbers, by position; and whether the table has no other columns."""
    model, schema = sample.model, sample.model.schema
    if isinstance(model.learners, Forest):
        ordered = np.argsort(-importance(model).shares, kind="stable").tolist()
        chosen = [j for j in ordered if schema.kind(j) not in ("category", "text")][:20]
        matrix = sample.X[:, chosen].toarray() if is_sparse(sample.X) else sample.X[:, chosen]
        found = dict(zip(chosen, matrix.T.astype(np.float64), strict=True))
        # A column of few values comes last, since its rows would hide each other.
        spread_out = sorted(found, key=lambda j: len(np.unique(found[j])) < 5)
        found = {j: found[j] for j in spread_out[:2]}
    elif len(sample.X.shape) == 2 and schema.n_columns <= 2 and not is_sparse(sample.X.X):
        columns = read_columns(sample.X.X)
        found = {j: columns.numbers(j) for j in range(schema.n_columns) if columns.kind(j) == "number"}
    else:
        found = {}
    found = {j: found[j] for j in sorted(found) if drawable(found[j]).any()}
    return found, len(found) == schema.n_columns


def _axis(sample: LabelledRows, j: int, values: Array, cells: int) -> PlotAxis:
    """One side of the picture, with a margin around the rows, in at most so many cells."""
    shown = values[drawable(values)]
    low, high = shown.min(), shown.max()
    room, schema = max((high - low) / 14 or abs(low) / 2 or 1.0, SHORTEST_AXIS), sample.model.schema
    edges = np.linspace(low - room, high + room, cells + 1)
    if isinstance(sample.model.learners, Forest):
        forest = whole_forest(sample.model)
        # Trees change their prediction only at their thresholds, so cells between those are exact.
        cuts = np.unique(forest.nodes["threshold"][forest.nodes["column"] == j])
        cuts = cuts[(cuts > edges[0]) & (cuts < edges[-1])]
        if len(cuts) < cells:
            edges = np.concatenate([edges[:1], cuts, edges[-1:]])
    return PlotAxis(formatting.feature_name(schema, j), schema.kind(j), values, edges)


def _like_the_table(sample: LabelledRows, grid: Array) -> Matrix:
    """A learner of the user's own gets the kind of table that it was fitted on."""
    if isinstance(sample.model.learners, Forest):
        return grid
    if names := sample.model.schema.names:
        import narwhals

        grid = narwhals.from_numpy(grid, names, backend=narwhals.get_native_namespace(sample.X.X)).to_native()
    return type(sample.X)(grid)
