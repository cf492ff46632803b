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

_TILE = 256
_TILE_CELLS = 1 << 20  # of totals, which a tile has for each column and score
_THREAD_WORK = 1 << 19  # rows times nodes that make a thread worth starting
_CALL_WORK = 1 << 23  # and that one kernel call gets, so that Ctrl-C is prompt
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


def _shapley_values(forest: Forest, values: Array, base: Array, X: Matrix, players: Array, n_jobs: int | None) -> Array:
    """For trees with these leaf `values`. Feature j's share goes to column players[j] of the result."""
    by_depth, used, n_scores = structure.levels(forest), used_columns(forest.nodes["column"], len(players)), len(base)
    depth, n_rows = len(by_depth), X.shape[0]
    out = np.zeros((n_rows, players.max() + 2, n_scores))
    means = values * structure.row_shares(forest, by_depth)[:, None]
    single = values.shape[1] < n_scores
    out[:, -1] = base + (np.bincount(forest.nodes["output"], means[:, 0], n_scores) if single else means.sum(axis=0))
    active, slots = np.unique(players[used.columns], return_inverse=True)
    places = (active[:, None] * n_scores + np.arange(n_scores)).ravel()
    targets = slots * n_scores + np.arange(n_scores)[:, None]
    quadrature = _quadrature((min(depth, len(used.columns)) + 1) // 2)
    size = min(n_rows, _TILE, max(8, _TILE_CELLS // (len(places) + len(slots) + 1)))

    def new_workspace() -> shapley_kernels.PathSpace:
        path = np.zeros(depth + 1, shapley_kernels.STEP)
        path["share"] = 1
        tile, passed, products, totals = (
            np.ones((n, size)) for n in (len(slots), depth + 1, len(quadrature), len(places))
        )
        return shapley_kernels.PathSpace(tile, path, passed, products, totals)

    trees = [frozen(part) for part in (forest.nodes, forest.sets, forest.starts, np.ascontiguousarray(values))]
    raw, flat = raw_view(X), out.reshape(n_rows, -1)
    with ThreadPool(thread_count(n_jobs, min(n_rows, n_rows * len(forest.nodes) // _THREAD_WORK))) as threads:
        workspaces = [new_workspace() for _ in range(threads.size)]
        step = threads.size * max(min(size, 32), _CALL_WORK // len(forest.nodes) // size * size)
        for start in range(0, n_rows, step):

            def task(worker: int, start: int = start) -> None:
                low, high = (start + end for end in threads.share(min(step, n_rows - start), worker))
                shapley_kernels.shapley_values(
                    raw, used, *trees, targets, quadrature, workspaces[worker], places, low, high, flat
                )

            threads.run(task)
    return out


def contributions(
    model: Model, X: Matrix, to: str = "decision", *, by_word: bool = False, n_jobs: int | None = None
) -> Array:
    """(rows, columns + 1[, scores]) for encoded rows, the last column being the base value.

    They add up to `decision_function` or the regressor's prediction; with to="log_odds", to the logits behind
    `predict_proba`; and with to="votes", to the plain sum of the learners' votes (for AdaBoost.R2, their weighted
    mean). With `by_word`, each word of a text has its own column.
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
    players = np.arange(model.schema.n_features) if by_word else formatting.source_columns(model.schema)
    out = _shapley_values(forest, values, base, X, players, n_jobs)
    if to == "log_odds":
        out *= link.temperature
    if to == "log_odds" and link.offset:
        # The base value takes the offset, which is smaller for the rows that it would carry past even odds.
        out[:, -1] = link.logits(Predictor(model).raw_scores(X, n_jobs)) - out[:, :-1].sum(axis=1)
    if centred:
        out -= out.mean(axis=2, keepdims=True)
    return out[:, :, 0] if len(base) == 1 and len(link.classes) != 1 else out
