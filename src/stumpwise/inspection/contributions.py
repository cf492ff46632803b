"""What each column adds to each prediction: exact SHAP values, by quadrature, in one pass over each tree.

Let v(S) be a tree's expected vote for a row when only the columns in S are known. At a split on any other column the
row goes both ways, in proportion to the training rows that did. Those are counts and not weights, as in LightGBM's
`pred_contrib`. Among d columns, the SHAP value of column j is

    φ_j = Σ over the sets S without j of  |S|! (d - 1 - |S|)! / d!  ×  (v(S + j) - v(S)).

That weight is a beta integral, of t^|S| (1 - t)^(d - 1 - |S|) over t from 0 to 1, and its integrand is the chance of
drawing S if each column is known with probability t. So the sum over sets becomes one integral:

    φ_j = ∫ (how fast the expected vote grows with column j's probability, when every column's is t) dt.

The integrand is a polynomial of degree below the most columns on one path, m. Gauss-Legendre quadrature with
ceil(m / 2) points therefore gives it exactly.

It remains to find the integrand at those points. Take a split that sends a share r of its training rows left, below
earlier tests on the same column that a share z pass. For a row that passes those too, let its "lean" be 1 - r if it
goes left and -r if it goes right; for any other row, 0. With F = z (1 - t) + t, the row goes left with probability

    r + lean × t / F.

Since t / F has the derivative z / F², the split adds to its column's integrand

    lean × z / F²  ×  the probability of reaching the split  ×  (the left side's expected vote - the right side's).

The probability is found on the way down the tree and the expected votes on the way up, as in Linear TreeSHAP (Yu et al.
2022), so a tree costs its splits times its depth. All of these are probabilities or means, so deep trees lose no
precision.
"""

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stumpwise.data.matrix import Matrix, RawMatrix, raw_view, read_only_view
from stumpwise.inspection import formatting
from stumpwise.inspection.formatting import MOST_COLUMNS, MOST_ROWS, TableData, Tabular, TextTable
from stumpwise.models.model import Model
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.thread_pool import ThreadPool, thread_count
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.forest import Forest, SplitsAtDepth, row_shares, splits_by_depth
from stumpwise.tree.predictor import Predictor, used_columns
from stumpwise.tree.predictor_kernels import UsedColumns, goes_right, load_tile

if TYPE_CHECKING:
    import pandas as pd


_TILE = 512  # the most rows that walk a tree together
_TILE_CELLS = 1 << 20  # in one thread's work space, which makes the tile smaller for deep trees or many scores
_THREAD_WORK = 1 << 19  # rows times nodes that make a thread worth starting
_CALL_WORK = 1 << 27  # rows times nodes in one call of the kernel, so that Ctrl-C is prompt
_NOT_A_SUM = {
    "median": "AdaBoost.R2 predicts a median of its trees, not a sum, so columns' shares cannot add up to it. "
    "Pass to='votes' to explain the trees' weighted mean, or fit with algorithm='squared'",
    "vote": "one-vs-one counts wins, which is not a sum of trees, so columns' shares cannot add up to it. "
    "Pass to='votes' to explain each pair's score, or fit with multi_class='ovr'",
}


def explanation_scale(model: Model) -> str:
    """The `to` in which `why`, the command line and the report all explain this model."""
    return "log_odds" if formatting.reads_as_curves(model) and model.link.task.has_classes else "votes"


def contributions(
    model: Model, X: Matrix, to: str = "decision", *, players: Array | None = None, n_jobs: int | None = None
) -> Array:
    """The SHAP values of encoded rows, shaped (rows, columns + 1[, scores]). The last column is the base value.

    They add up to `decision_function` or the regressor's prediction, or its logarithm under a log link; with
    to="log_odds", to the logits behind `predict_proba`; and with to="votes", to the plain sum of the learners' votes.
    Only the last serves for the two models that are not sums: it explains the weighted mean of AdaBoost.R2's trees, and
    under one-vs-one the score of each pair of classes, in the order (0, 1), (0, 2), …, positive for the later class.

    `players` has each feature's column of the result. By default, calendars and words go with their own columns.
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
        # Both are read off the decisions at scores of (0, 0, …) and (1, 0, …). SHAP values are linear in the leaves.
        offset, unit = link.decision(np.eye(2, len(base), -1), total).reshape(2, -1)
        across = (unit - offset)[1] if len(base) > 1 else 0.0  # what one class's score adds to another's decision
        scale, centred = unit[0] - offset[0] - across, across != 0
        values, base = values * scale, base * scale + offset
    if players is None:
        players = formatting.source_columns(model.schema)
    out = _forest_shap_values(forest, values, base, X, players, n_jobs)
    if to == "log_odds":
        out *= link.temperature
    if to == "log_odds" and link.offset:
        # The base value takes the offset, which is smaller for the rows that it would carry past even odds.
        out[:, -1] = link.logits(Predictor(model).raw_scores(X, n_jobs)) - out[:, :-1].sum(axis=1)
    if to == "decision" and link.nonnegative:  # likewise it takes what lifts a row's sum to 0
        out[:, -1] -= np.minimum(out.sum(axis=1), 0)
    if centred:
        out -= out.mean(axis=2, keepdims=True)
    return out[:, :, 0] if len(base) == 1 and len(link.classes) != 1 else out


class _ContributionNames(NamedTuple):
    model: Model
    rows: "pd.Index | None"


class Contributions(np.ndarray, Tabular):
    """An array of SHAP values, which shows as a table in a notebook and converts to a data frame.

    The table has the columns of X and then 'base'. With several scores, each row has a line for each 'score'. Slices
    and the results of arithmetic are plain arrays.

    See Also
    --------
    stumpwise.AdaBoostClassifier.contributions : Makes one.

    Examples
    --------
    >>> from stumpwise import AdaBoostClassifier
    >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
    >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
    >>> model.contributions(X).to_polars().columns
    ['x0', 'base']
    """

    def __array_finalize__(self, source: object) -> None:
        self._names: _ContributionNames | None = None  # a view or a copy may be in any order

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        return array[()] if return_scalar else array

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def _repr_html_(self) -> str | None:
        return super()._repr_html_() if self._names else None

    def _table(self, n_rows: int | None = None) -> tuple[formatting.Ids, list[str], Array]:
        """For the first rows: the columns that name the lines, the other columns' names, and their values."""
        if self._names is None:
            raise ValueError("only the array that contributions returned has names for its rows and columns")
        model, index = self._names
        values, scores = np.atleast_3d(self[:n_rows]), formatting.score_names(model)
        names = [model.schema.name(j) for j in range(model.schema.n_columns)]
        names.append(formatting.unique_heading("base", names))
        keys = formatting.index_ids(None if index is None else index[:n_rows])
        if len(scores) > 1:
            positions = np.arange(len(values)).repeat(len(scores))
            keys = formatting.take_ids(keys, positions) or {"row": positions}
            keys[formatting.unique_heading("score", keys)] = np.array(scores * len(values), object)
        return formatting.rename_ids(keys, names), names, values.transpose(0, 2, 1).reshape(-1, len(names))

    def _parts(self) -> list[TextTable]:
        keys, names, values = self._table(MOST_ROWS)
        keys = keys or {"": np.arange(len(values))}
        shape = self.size // len(names), len(keys) + len(names)
        values = values[:MOST_ROWS, :MOST_COLUMNS]
        largest = float(np.abs(values).max(initial=0))
        columns = [formatting.format_ids(key[:MOST_ROWS]) for key in keys.values()]
        columns += [formatting.format_points(column, largest) for column in values.T]
        return [TextTable([[*keys, *names], *zip(*columns, strict=True)], "<" * len(keys) + ">", shape)]

    def _data(self) -> TableData:
        keys, names, values = self._table()
        return {**keys, **dict(zip(names, values.T, strict=True))}

    def to_pandas(self) -> "pd.DataFrame":
        """Convert to a pandas data frame with the index of X, and with several scores a level for those.

        Returns
        -------
        pandas.DataFrame
            A new table.
        """
        frame = super().to_pandas()
        keys = list(frame.columns[: -self.shape[1]])
        return frame.set_index(keys) if keys else frame


def as_contributions(values: Array, model: Model, index: "pd.Index | None") -> Contributions:
    """The result of `contributions`, as an array that knows its rows' index and its columns' names."""
    table = values.view(Contributions)
    table._names = _ContributionNames(model, index)
    return table


# Preparing the kernel's arguments, and sharing the rows among threads.

TREE_PLAN = np.dtype(
    [
        ("root", "i8"),  # of a tree
        ("n_points", "i8"),  # of the quadrature that is exact for it
        ("first_score", "i8"),  # and the range of scores that its leaves add to
        ("n_scores", "i8"),
    ]
)
PATH_STEP = np.dtype(
    [
        ("node", "i8"),  # a split, counted from the forest's first node
        ("place", "i8"),  # of the column that it tests, among the used columns
        ("side", "i8"),  # that the walk has taken from it: 0 for left, 1 for right, and -1 for neither yet
        ("left_share", "f8"),  # r
        ("passing", "f8"),  # z
    ]
)


class ShapTrees(NamedTuple):
    """The forest as the kernel reads it."""

    plans: Array  # TREE_PLAN, for each tree that has a split
    nodes: Array
    sets: Array
    values: Array
    rules: Array  # rules[n] holds n quadrature points and their weights
    targets: Array  # for each used column, its first row of the totals


class PathSpace(NamedTuple):
    """One thread's work space. The last axis of the floats is for a tile's rows."""

    tile: Array  # the used columns' values
    path: Array  # PATH_STEP, by depth; step 0 is above the root, and every row goes left there
    sides: Array  # by depth: where the row goes, or -1 if it failed an earlier test on the column
    leans: Array  # by depth
    reaches: Array  # by depth and point: the probability of getting there; all ones at depth 0 and 1
    votes: Array  # by depth, side of the parent, score and point: the expected vote from there on
    voting: Array  # by depth, side and score: whether any leaf below adds to that score
    totals: Array  # by player and score


@functools.cache
def _quadrature(most: int) -> Array:
    """For each count up to `most`, so many Gauss-Legendre points on (0, 1) and their weights."""
    quadrature = np.zeros((most + 1, 2, most))
    for count in range(1, most + 1):
        points, weights = np.polynomial.legendre.leggauss(count)
        quadrature[count, :, :count] = (points + 1) / 2, weights / 2
    return read_only_view(quadrature)


def _tree_plans(forest: Forest, by_depth: list[SplitsAtDepth]) -> Array:
    """A TREE_PLAN for each tree that has a split. A path has no more columns than the tree has, nor than its depth."""
    roots, columns, outputs = forest.starts[:-1], forest.nodes["column"], forest.nodes["output"]
    trees = np.repeat(np.arange(len(forest)), np.diff(forest.starts))  # each node's
    depths = np.zeros(len(forest), np.int64)
    for depth, level in enumerate(by_depth, 1):
        depths[trees[level.parents]] = depth
    # Count each tree's distinct columns, with a tree and a column packed into one number.
    splits, span = columns >= 0, columns.max() + 2
    n_columns = np.bincount(np.unique(trees[splits] * span + columns[splits]) // span, minlength=len(forest))
    plans = np.zeros(len(forest), TREE_PLAN)
    plans["root"], plans["n_points"] = roots, (np.minimum(depths, n_columns) + 1) // 2
    plans["first_score"] = np.minimum.reduceat(np.where(splits, outputs.max(), outputs), roots)
    last = np.maximum.reduceat(np.where(splits, 0, outputs), roots)
    plans["n_scores"] = last - plans["first_score"] + forest.values.shape[1]
    return plans[depths > 0]


def _workspace(plans: Array, depth: int, n_used: int, n_totals: int, n_rows: int) -> PathSpace:
    n_steps, n_points, n_scores = depth + 2, plans["n_points"].max(initial=1), plans["n_scores"].max(initial=1)
    cells = n_used + n_totals + n_steps * (2 + n_points + 2 * n_scores * n_points)
    size = min(n_rows, _TILE, max(8, _TILE_CELLS // cells))
    path = np.zeros(n_steps, PATH_STEP)
    path["left_share"] = path["passing"] = 1
    return PathSpace(
        tile=np.empty((n_used, size)),
        path=path,
        sides=np.zeros((n_steps, size)),
        leans=np.empty((n_steps, size)),
        reaches=np.ones((n_steps, n_points, size)),
        votes=np.empty((n_steps, 2, n_scores, n_points, size)),
        voting=np.zeros((n_steps, 2, n_scores), bool),
        totals=np.empty((n_totals, size)),
    )


def _forest_shap_values(
    forest: Forest, values: Array, base: Array, X: Matrix, players: Array, n_jobs: int | None
) -> Array:
    """The SHAP values of trees with these leaf `values`. Feature j's share goes to column players[j] of the result."""
    by_depth, used = splits_by_depth(forest), used_columns(forest.nodes["column"], len(players))
    plans, n_rows, n_scores = _tree_plans(forest, by_depth), X.shape[0], len(base)
    out = np.zeros((n_rows, players.max() + 2, n_scores))

    # The base value is the expected score when no column is known.
    means = values * row_shares(forest, by_depth)[:, None]
    if values.shape[1] < n_scores:  # each leaf adds to one score
        out[:, -1] = base + np.bincount(forest.nodes["output"], means[:, 0], n_scores)
    else:
        out[:, -1] = base + means.sum(axis=0)

    # The kernel keeps totals only for the players that some split uses. `places` has where they go in a row of `out`.
    active, slots = np.unique(players[used.columns], return_inverse=True)
    places = (active[:, None] * n_scores + np.arange(n_scores)).ravel()
    trees = ShapTrees(
        plans=read_only_view(plans),
        nodes=read_only_view(forest.nodes),
        sets=read_only_view(forest.sets),
        values=read_only_view(np.ascontiguousarray(values)),
        rules=_quadrature(int(plans["n_points"].max(initial=0))),
        targets=slots * n_scores,
    )
    raw, flat = raw_view(X), out.reshape(n_rows, -1)
    with ThreadPool(thread_count(n_jobs, min(n_rows, n_rows * len(forest.nodes) // _THREAD_WORK))) as threads:
        each = min(-(-n_rows // threads.size), max(32, _CALL_WORK // len(forest.nodes)))  # rows in one call
        workspaces = [_workspace(plans, len(by_depth), len(slots), len(places), each) for _ in range(threads.size)]
        step = threads.size * each
        for start in range(0, n_rows, step):

            def task(worker: int, start: int = start) -> None:
                low, high = threads.share(min(step, n_rows - start), worker)
                _shap_kernel(raw, used, trees, workspaces[worker], places, start + low, start + high, flat)

            threads.run(task)
    return out


# The kernel. A tile of rows walks each tree together, depth first, so that every loop over rows is a vector loop.


@inline
def _taken_share(step: Record) -> float:
    """The share of a split's training rows that took the side that the walk has taken."""
    return 1 - step.left_share if step.side else step.left_share


@inner
def _enter_split(trees: ShapTrees, used: UsedColumns, root: int, walk: PathSpace, depth: int, count: int) -> None:
    """Find the rows' sides and leans at the split that the walk has reached."""
    path, step, earlier = walk.path, walk.path[depth], 0
    node = trees.nodes[step.node]
    left, right = trees.nodes[root + node.left], trees.nodes[root + node.left + 1]
    step.place, step.side, step.left_share = used.place[node.column], -1, left.rows / (left.rows + right.rows)
    # The nearest earlier test on this column sums up all of them. Without one, step 0 serves, which every row passes.
    for above in range(1, depth):
        if path[above].place == step.place:
            earlier = above
    step.passing = path[earlier].passing * _taken_share(path[earlier])
    values, before, sides, leans = walk.tile[step.place], walk.sides[earlier], walk.sides[depth], walk.leans[depth]
    threshold, members, missing_right, sets = node.threshold, node.category_set, not node.missing_left, trees.sets
    taken, right_share = np.float64(path[earlier].side), 1 - step.left_share
    # The loop is written twice so that the one for thresholds has no look-up in a set, and can be vectorised.
    if members >= 0:
        for i in range(count):
            side = 1.0 if goes_right(values[i], 0.0, members, missing_right, sets) else 0.0
            sides[i] = side if before[i] == taken else -1.0
            leans[i] = right_share - side if sides[i] >= 0 else 0.0
        return
    for i in range(count):
        side, passed = 1.0 if goes_right(values[i], threshold, -1, missing_right, sets) else 0.0, before[i] == taken
        sides[i] = side if passed else -1.0
        leans[i] = right_share - side if passed else 0.0


@inner
def _descend(points: Array, walk: PathSpace, depth: int, count: int) -> None:
    """Find the probabilities of reaching the child that the walk takes."""
    step, leans = walk.path[depth], walk.leans[depth]
    share = _taken_share(step)
    for q in range(len(points)):
        t, here, below = points[q], walk.reaches[depth, q], walk.reaches[depth + 1, q]
        known = (1 - 2 * step.side) * t / (step.passing * (1 - t) + t)  # t / F, negated for the right side
        for i in range(count):
            below[i] = here[i] * (share + known * leans[i])


@inline
def _vote_factor(trees: ShapTrees, child: int, score: int, voting: bool) -> float:
    """A child's expected vote is this factor times its row of `votes`, or times 1 if it has no row there.

    So a leaf's factor is its value, and a split's is 1, or 0 if no leaf below it adds to this score.
    """
    if trees.nodes[child].column >= 0:
        return 1.0 if voting else 0.0
    place = score - trees.nodes[child].output
    return trees.values[child, place] if 0 <= place < trees.values.shape[1] else 0.0


@inner
def _ascend(trees: ShapTrees, plan: Record, walk: PathSpace, depth: int, count: int) -> None:
    """Credit a split's column, and find its expected votes from its children's."""
    step, own, leans, ones = walk.path[depth], walk.path[depth - 1].side, walk.leans[depth], walk.reaches[0, 0]
    child, share, rule = plan.root + trees.nodes[step.node].left, step.left_share, trees.rules[plan.n_points]
    for k in range(plan.n_scores):
        left_varies = trees.nodes[child].column >= 0 and walk.voting[depth + 1, 0, k]
        right_varies = trees.nodes[child + 1].column >= 0 and walk.voting[depth + 1, 1, k]
        left_factor = _vote_factor(trees, child, plan.first_score + k, left_varies)
        right_factor = _vote_factor(trees, child + 1, plan.first_score + k, right_varies)
        walk.voting[depth, own, k] = left_factor != 0 or right_factor != 0
        if not walk.voting[depth, own, k]:
            continue  # where each leaf votes for one of many classes, most subtrees say nothing of most scores
        totals = walk.totals[trees.targets[step.place] + plan.first_score + k]
        for q in range(plan.n_points):
            t, reaches, votes = rule[0, q], walk.reaches[depth, q], walk.votes[depth, own, k, q]
            left = walk.votes[depth + 1, 0, k, q] if left_varies else ones
            right = walk.votes[depth + 1, 1, k, q] if right_varies else ones
            inverse = 1 / (step.passing * (1 - t) + t)
            # These are t / F, and the quadrature's weight times z / F².
            known, weight = t * inverse, rule[1, q] * step.passing * inverse * inverse
            for i in range(count):
                lean, vote = leans[i], right_factor * right[i]
                difference = left_factor * left[i] - vote
                totals[i] += weight * lean * reaches[i] * difference
                votes[i] = vote + (share + known * lean) * difference


@inner
def _add_tree(trees: ShapTrees, used: UsedColumns, plan: Record, walk: PathSpace, count: int) -> None:
    """Walk one tree depth first, with `walk.path` as the stack, and add its SHAP values to `walk.totals`."""
    depth, arrived, points = 1, True, trees.rules[plan.n_points, 0][: plan.n_points]
    walk.path[depth].node = plan.root
    while depth:
        step = walk.path[depth]
        if arrived:
            _enter_split(trees, used, plan.root, walk, depth, count)
            arrived = False
        if step.side == 1:  # both sides are done
            _ascend(trees, plan, walk, depth, count)
            depth -= 1
            continue
        step.side += 1
        child = plan.root + trees.nodes[step.node].left + step.side
        if trees.nodes[child].column >= 0:
            _descend(points, walk, depth, count)
            depth, arrived = depth + 1, True
            walk.path[depth].node = child


@kernel
def _shap_kernel(
    raw: RawMatrix,
    used: UsedColumns,
    trees: ShapTrees,
    walk: PathSpace,
    places: Array,
    start: int,
    stop: int,
    out: Array,
) -> None:
    """Find the values of rows `start` to `stop`, and write row k of the totals to out[row, places[k]]."""
    size = walk.tile.shape[1]
    for first in range(start, stop, size):
        count = min(size, stop - first)
        load_tile(raw, used, first, count, walk.tile)
        for k in range(len(places)):
            for i in range(count):
                walk.totals[k, i] = 0.0
        for t in range(len(trees.plans)):
            _add_tree(trees, used, trees.plans[t], walk, count)
        for i in range(count):
            for k in range(len(places)):
                out[first + i, places[k]] = walk.totals[k, i]
