"""What each column adds to each prediction: exact SHAP values."""

import functools

import numpy as np

from stumpwise.core.matrix import Matrix, frozen, raw_view
from stumpwise.core.model import Model
from stumpwise.inspection import formatting, shapley_kernels, structure
from stumpwise.runtime.thread_pool import ThreadPool, thread_count
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest
from stumpwise.tree.predictor import Predictor, used_columns

_TILE = 512
_TILE_CELLS = 1 << 20  # in one thread's work space
_THREAD_WORK = 1 << 19  # rows times nodes that make a thread worth starting
_CALL_WORK = 1 << 27  # and that one kernel call gets, so that Ctrl-C is prompt
_NOT_A_SUM = {
    "median": "AdaBoost.R2 predicts a median of its trees, not a sum, so columns' shares cannot add up to it. "
    "Pass to='votes' to explain the trees' weighted mean, or fit with algorithm='squared'",
    "vote": "one-vs-one counts wins, which is not a sum of trees, so columns' shares cannot add up to it. "
    "Pass to='votes' to explain each pair's score, or fit with multi_class='ovr'",
}


@functools.cache
def _quadrature(most: int) -> Array:
    """For each count up to `most`, so many Gauss-Legendre points on (0, 1) and their weights."""
    quadrature = np.zeros((most + 1, 2, most))
    for count in range(1, most + 1):
        points, weights = np.polynomial.legendre.leggauss(count)
        quadrature[count, :, :count] = (points + 1) / 2, weights / 2
    return frozen(quadrature)


def _plans(forest: Forest, by_depth: list[structure.SplitsAtDepth]) -> Array:
    """What each tree needs. A path has no more columns than the tree has, nor than its depth."""
    roots, columns, outputs = forest.starts[:-1], forest.nodes["column"], forest.nodes["output"]
    trees, depths = np.repeat(np.arange(len(forest)), np.diff(forest.starts)), np.zeros(len(forest), np.int64)
    for depth, level in enumerate(by_depth, 1):
        depths[trees[level.parents]] = depth
    splits, span = columns >= 0, columns.max() + 2
    n_columns = np.bincount(np.unique(trees[splits] * span + columns[splits]) // span, minlength=len(forest))
    plans = np.zeros(len(forest), shapley_kernels.PLAN)
    plans["root"], plans["n_points"] = roots, (np.minimum(depths, n_columns) + 1) // 2
    plans["first_score"] = np.minimum.reduceat(np.where(splits, outputs.max(), outputs), roots)
    last = np.maximum.reduceat(np.where(splits, 0, outputs), roots)
    plans["n_scores"] = last - plans["first_score"] + forest.values.shape[1]
    return plans[depths > 0]


def _workspace(plans: Array, depth: int, n_used: int, n_totals: int, n_rows: int) -> shapley_kernels.PathSpace:
    n_steps, n_points, n_scores = depth + 2, plans["n_points"].max(initial=1), plans["n_scores"].max(initial=1)
    cells = n_used + n_totals + n_steps * (2 + n_points + 2 * n_scores * n_points)
    size = min(n_rows, _TILE, max(8, _TILE_CELLS // cells))
    path = np.zeros(n_steps, shapley_kernels.STEP)
    path["left_share"] = path["passing"] = 1
    return shapley_kernels.PathSpace(
        tile=np.empty((n_used, size)),
        path=path,
        sides=np.zeros((n_steps, size)),
        leans=np.empty((n_steps, size)),
        reaches=np.ones((n_steps, n_points, size)),
        votes=np.empty((n_steps, 2, n_scores, n_points, size)),
        voting=np.zeros((n_steps, 2, n_scores), bool),
        totals=np.empty((n_totals, size)),
    )


def _shapley_values(forest: Forest, values: Array, base: Array, X: Matrix, players: Array, n_jobs: int | None) -> Array:
    """For trees with these leaf `values`. Feature j's share goes to column players[j] of the result."""
    by_depth, used, n_scores = structure.levels(forest), used_columns(forest.nodes["column"], len(players)), len(base)
    plans, n_rows = _plans(forest, by_depth), X.shape[0]
    out = np.zeros((n_rows, players.max() + 2, n_scores))
    means = values * structure.row_shares(forest, by_depth)[:, None]
    single = values.shape[1] < n_scores
    out[:, -1] = base + (np.bincount(forest.nodes["output"], means[:, 0], n_scores) if single else means.sum(axis=0))
    active, slots = np.unique(players[used.columns], return_inverse=True)
    places = (active[:, None] * n_scores + np.arange(n_scores)).ravel()
    arrays = (frozen(part) for part in (plans, forest.nodes, forest.sets, np.ascontiguousarray(values)))
    trees = shapley_kernels.Trees._make([*arrays, _quadrature(int(plans["n_points"].max(initial=0))), slots * n_scores])
    raw, flat = raw_view(X), out.reshape(n_rows, -1)
    with ThreadPool(thread_count(n_jobs, min(n_rows, n_rows * len(forest.nodes) // _THREAD_WORK))) as threads:
        each = min(-(-n_rows // threads.size), max(32, _CALL_WORK // len(forest.nodes)))  # rows in one call
        workspaces = [_workspace(plans, len(by_depth), len(slots), len(places), each) for _ in range(threads.size)]
        step = threads.size * each
        for start in range(0, n_rows, step):

            def task(worker: int, start: int = start) -> None:
                low, high = (start + end for end in threads.share(min(step, n_rows - start), worker))
                shapley_kernels.shapley_values(raw, used, trees, workspaces[worker], places, low, high, flat)

            threads.run(task)
    return out


def unit_of(model: Model) -> str:
    """The `to` that explanations of this model speak in."""
    return "log_odds" if formatting.reads_as_curves(model) and model.link.task.has_classes else "votes"


def contributions(
    model: Model, X: Matrix, to: str = "decision", *, players: Array | None = None, n_jobs: int | None = None
) -> Array:
    """(rows, columns + 1[, scores]) for encoded rows, the last column being the base value.

    They add up to `decision_function` or the regressor's prediction; with to="log_odds", to the logits behind
    `predict_proba`; and with to="votes", to the plain sum of the learners' votes (for AdaBoost.R2, their weighted
    mean). `players` has each feature's column of the result; by default, a text's words share its column.
    """
    forest, link, total = formatting.forest_of(model, "exact contributions"), model.link, model.weights.sum()
    if to not in ("decision", "log_odds", "votes"):
        raise ValueError(f"to must be 'decision', 'log_odds' or 'votes', not {to!r}")
    if to == "log_odds" and not link.task.has_classes:
        raise ValueError(
            "a regressor has no log odds: its contributions are in the units of its target. Leave `to` out"
        )
    if to != "votes" and link.combine != "sum":
        raise ValueError(_NOT_A_SUM[link.combine])
    values, base, centred = forest.values, link.base, False
    if link.combine == "median":
        values = values * np.repeat(model.weights / total, np.diff(forest.starts))[:, None]
    if to == "decision" and link.task.has_classes:
        # The decision is an offset plus a multiple of the scores, which LogitBoost also centres across classes.
        offset, unit = link.decision(np.eye(2, len(base), -1), total).reshape(2, -1)
        across = (unit - offset)[1] if len(base) > 1 else 0.0
        scale, centred = unit[0] - offset[0] - across, across != 0
        values, base = values * scale, base * scale + offset
    players = formatting.source_columns(model.schema) if players is None else players
    out = _shapley_values(forest, values, base, X, players, n_jobs)
    if to == "log_odds":
        out *= link.temperature
    if to == "log_odds" and link.offset:
        # The base value takes the offset, which is smaller for the rows that it would carry past even odds.
        out[:, -1] = link.logits(Predictor(model).raw_scores(X, n_jobs)) - out[:, :-1].sum(axis=1)
    if centred:
        out -= out.mean(axis=2, keepdims=True)
    return out[:, :, 0] if len(base) == 1 and len(link.classes) != 1 else out
