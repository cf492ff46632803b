"""The built-in weak learner: one stump or tree after another, on the same binned rows.

`TreeLearner` is what the algorithms call. A round can start in three ways:

    fit                         from new weights and targets, which are summed afresh
    scale_weights, then grow    from the last tree's weights, each times a factor for its leaf and class
    shift_targets, then grow    from the last stump's targets, each less its leaf's vote

The last two carry the root's histogram over from the round before, as `reweight` explains.

An algorithm that grows a small tree for each class can ask for `SideBySide`, which gives each thread whole trees.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from stumpwise.data.sampling import Sample
from stumpwise.runtime.intrinsics import atomic_add, call_stage
from stumpwise.runtime.jit import inline, kernel, stage_address
from stumpwise.runtime.struct import Struct
from stumpwise.runtime.thread_pool import FAILED, ThreadPool, run_stages
from stumpwise.runtime.types import Array
from stumpwise.tree import grower, partition, reweight, structs
from stumpwise.tree.binning import BinnedMatrix
from stumpwise.tree.forest import GrownTree
from stumpwise.tree.grower import AFRESH, GO_ON
from stumpwise.tree.monotone import LeafOrder
from stumpwise.tree.reweight import number_rows
from stumpwise.tree.rows import CpuRows, TreeRows
from stumpwise.tree.structs import CLASSES, JOB, NODE, PAIRS, SPEC, TARGETS, WORK, GrowingTree, Queues
from stumpwise.tree.unseen_rows import all_leaves

UNLIMITED = 1 << 30  # as a depth or a number of leaves
CRITERIA = {
    "gini": structs.GINI,
    "entropy": structs.ENTROPY,
    "log_loss": structs.ENTROPY,
    "error": structs.ERROR,
    "normaliser": structs.NORMALISER,
    "squared_error": structs.SQUARED,
}

_BATCH_BYTES = 1 << 19  # of histograms that are searched together: about what the cores' own caches hold
_HELD_BYTES = 1 << 26  # of histograms that are kept for nodes that wait to be split
_BLOCK_ROWS = 2048  # the fewest that are summed as one block
_SHARED_ROWS = 30_000  # a node with fewer is split faster than its rows move between cores
_MOST_SHIFTS = 64  # rounds in a row for which a histogram of residuals is carried
_GROUP_CELLS = 1 << 25  # of work, in the trees that grow side by side in one call, since Ctrl-C waits for it

# Places in TreeGroup.state: the next tree to take, the number of trees, and the first seed.
# All threads write the first, so it is a cache line away from the others.
_NEXT, _COUNT, _SEED = 0, 8, 9


@dataclass(frozen=True)
class TreeShape:
    """How a tree is split, and the limits on its size."""

    criterion: str  # a key of CRITERIA
    max_depth: int
    max_leaves: int | None = None
    min_leaf: int = 1  # rows
    min_split: int = 2  # rows
    min_share: float = 0.0  # of the total weight, in each leaf
    max_features: int | None = None  # columns to draw for each node


class TreeLearner:
    """Grows one tree after another on the same rows."""

    def __init__(
        self,
        binned: BinnedMatrix,
        labels: Array | None,
        n_classes: int,
        shape: TreeShape,
        threads: ThreadPool,
        centre: float = 0.0,
        rows: Callable[..., TreeRows] = CpuRows,
    ) -> None:
        """`labels` holds class numbers, or a boolean matrix of many labels, or is None for regression.

        Targets are summed about `centre`, so that a large offset costs no precision. `rows` makes the `TreeRows`.
        """
        if labels is None:
            self._form, self._channels = TARGETS, 2
        elif labels.ndim == 2:
            self._form, self._channels = PAIRS, 2 * n_classes
        else:
            self._form, self._channels = CLASSES, max(2, n_classes)
        self._centre = centre
        self._changed = -1  # the rows that correct a carried histogram, or -1 if the next one is made afresh
        self._shifts = 0  # calls of `shift_targets` since the targets were last centred
        self._sample: Sample | None = None
        self._binned, self._shape, self.threads = binned, shape, threads
        directions = binned.table.columns["direction"]
        self._order = LeafOrder(directions) if directions.any() else None
        self._choose_columns(binned, shape)
        self.n_seeds = int(self._form == TARGETS or self._n_drawn > 0)
        self._tree, self._queues = self._allocate(binned, shape, threads.size)
        self._rows = rows(binned, np.empty(0) if labels is None else labels, self._tree, self._queues, threads)

    def _choose_columns(self, binned: BinnedMatrix, shape: TreeShape) -> None:
        """For `max_features`, decide how many columns each node draws, and whether to sum only those."""
        self._n_drawn, self._by_column, self._usable = 0, False, np.empty(0, np.int64)
        if shape.max_features:
            self._usable = np.flatnonzero(np.diff(binned.table.columns["first"]) > 1)  # those that are not constant
            self._n_drawn = shape.max_features if shape.max_features < len(self._usable) else 0
            # Summing only the drawn columns forgoes subtraction and carrying, which spare most rows. So it pays only if
            # the share of columns drawn is below about the share of rows that those would leave to sum.
            rows_summed = 0.05 if shape.max_depth == 1 and self._form != TARGETS else 0.3
            self._by_column = 0 < self._n_drawn < rows_summed * binned.cells_per_row and len(binned.table.codes) > 0

    def _allocate(self, binned: BinnedMatrix, shape: TreeShape, n_threads: int) -> tuple[GrowingTree, Queues]:
        """Make the arrays in which every tree grows."""
        table, spec = binned.table, self._make_spec(binned, shape, n_threads)
        width = int(spec[0]["width"])
        size = _histogram_bytes(binned, width)
        leaves = min(2 ** min(shape.max_depth, 31), shape.max_leaves or UNLIMITED, table.n_rows + 1)

        # Split enough nodes at once to share among threads, but few enough for their histograms to stay in the cache.
        together = max(2, min(4, _HELD_BYTES // (4 * size)), _BATCH_BYTES // (2 * size))
        chosen = 1 if shape.max_leaves else max(1, min(leaves // 2, 64, together))
        # Beside the root's, there are slots for those nodes' children and for some nodes that wait.
        slots = 2 * chosen + min(leaves, 64, max(2, _HELD_BYTES // size)) if shape.max_depth > 1 else 0
        queues = Queues(
            batch=np.zeros(2 * chosen + 1, np.int64),
            jobs=np.zeros(2 * chosen, JOB),
            pending=np.zeros(leaves, np.int64),
            chosen=np.zeros(chosen, np.int64),
            free=np.zeros(slots, np.int64),
            usable=self._usable,
        )

        categories = table.bins["low"][table.columns["categorical"][table.bins["column"]]]
        set_bytes = int(np.fmax.reduce(categories, initial=-1)) // 8 + 1
        n = min(2 * leaves + 2 * chosen, 1024)  # a larger tree is given more room as it grows
        nodes, work, sets = np.zeros(n, NODE), np.zeros(n, WORK), np.zeros((n, set_bytes), np.uint8)
        return GrowingTree(spec, nodes, work, np.zeros((n, width)), sets, np.zeros(n, np.int64)), queues

    def _make_spec(self, binned: BinnedMatrix, shape: TreeShape, n_threads: int) -> Array:
        n_rows, counted = binned.table.n_rows, shape.min_leaf > 1
        if self._form == TARGETS:
            width = 4 if counted or binned.widest else 2
        else:
            width = self._channels + 1 if counted else self._channels
        spec = np.zeros(1, SPEC)
        spec["form"], spec["criterion"], spec["exact"] = self._form, CRITERIA[shape.criterion], binned.exact
        spec["channels"], spec["width"], spec["subtract"] = self._channels, width, not self._by_column
        spec["min_leaf"], spec["min_split"] = shape.min_leaf, max(shape.min_split, 2 * shape.min_leaf)
        spec["max_depth"], spec["max_leaves"], spec["n_columns"] = shape.max_depth, shape.max_leaves or 0, self._n_drawn
        spec["min_share"], spec["block_rows"] = shape.min_share, max(_BLOCK_ROWS, 16 * width)
        spec["shared_rows"] = _SHARED_ROWS if n_threads > 1 else n_rows + 1
        # Subtraction reads a whole histogram, which can cost more than adding up a small node's rows.
        spec["hold_rows"] = min(_histogram_bytes(binned, width) / 16 / max(binned.cells_per_row, 1e-9), n_rows)
        return spec

    def side_by_side(self, n_trees: int) -> "SideBySide | None":
        """A quicker way to grow that many regression trees in each round, if they are small enough for it."""
        binned, tree, threads = self._binned, self._tree, self.threads
        n_rows, leaves = binned.table.n_rows, len(self._queues.pending)
        tree_cells = n_rows * (binned.cells_per_row + 1) + leaves * len(binned.table.bins)
        size = min(n_trees, int(_GROUP_CELLS // tree_cells))
        # Compiled code cannot enlarge a tree, so the largest must fit from the start.
        roomy = 2 * leaves + 2 * len(self._queues.chosen) <= len(tree.nodes)
        if size < max(2, threads.size) or not roomy or not isinstance(self._rows, CpuRows):
            return None

        def make_rows() -> CpuRows:
            return CpuRows(binned, np.empty(0), *self._allocate(binned, self._shape, 1), ThreadPool(1))

        return SideBySide(make_rows, binned, size, threads)

    def fit(self, weights: Array, targets: Array | None, sample: Sample | None, seeds: Sequence[int]) -> GrownTree:
        """Grow a tree on new weights and targets, and on a sample of the rows if one is given."""
        if self._centre and targets is not None:
            targets = targets - self._centre
        self.set_weights(weights, targets, sample)
        return self.grow(seeds)

    def set_weights(self, weights: Array, targets: Array | None = None, sample: Sample | None = None) -> None:
        """Take new weights and centred targets, ready for the next `grow`. Both may be overwritten."""
        self._rows.set_rows(weights, targets, sample)
        self._changed, self._sample = -1, sample

    def scale_weights(self, factors: Array) -> None:
        """Multiply each row's weight by factors[its leaf, its channel], ready for the next `grow`."""
        searched = len(self._leaves) > 1  # or there may be no histogram to carry
        self._changed = self._rows.scale(self._leaves, factors, searched and not self._by_column)

    @property
    def can_shift(self) -> bool:
        """Whether `shift_targets` may be used."""
        return self._shape.max_depth == 1 and isinstance(self._rows, CpuRows) and not self._by_column

    def shift_targets(self, values: Array) -> None:
        """Lower each row's target by values[its leaf], in place, ready for the next `grow`.

        The larger side's value goes into the centre, so only the other rows are read, and the histogram is carried.
        """
        assert isinstance(self._rows, CpuRows)
        work, worker = self._tree.work, self._rows.workers[0]
        self._shifts += 1
        # Targets far from zero would cost precision, and the bounds of an exact search loosen with every round.
        fresh = self._shifts < _MOST_SHIFTS and work[0]["mean"] ** 2 < work[0]["variance"]
        if fresh and len(values) == 2 and not work["listed"][1:3].all():
            # The stump listed only its smaller side. Leaves 0 and 1 are nodes 1 and 2.
            small, large = (1, 0) if work[2]["listed"] else (0, 1)
            self._changed = reweight.shift_side(worker, 1 + small, 1 + large, values[small] - values[large])
            self._centre -= values[large]
            return
        worker.rows.targets -= (values - self._centre).take(self._rows.leaves(self._leaves))
        self._centre, self._shifts = 0.0, 0
        self.set_weights(worker.rows.weights, worker.rows.targets)

    def grow(self, seeds: Sequence[int]) -> GrownTree:
        """Grow a tree on the weights and targets as they now are. The first seed, if any, draws its columns."""
        fresh, seed = True, seeds[0] if seeds else 0
        # A large tree takes several calls, between which Ctrl-C can be heard and the arrays enlarged.
        while not (count := self._rows.grow(fresh, self._changed, seed)):
            fresh = False
            self._make_room()
        tree, found = self._tree, None
        if self._sample:  # first, since it may rewrite the nodes' counts
            found = all_leaves(self._binned, tree.nodes[:count], tree.sets, self.threads, self._sample.share)
        row_leaves = self._rows.leaves if found is None else lambda _: found
        if self._form == TARGETS:
            grown = GrownTree.of_targets(
                tree.nodes[:count], tree.work, tree.sets, tree.leaves, self._centre, row_leaves
            )
        else:
            sums, classes = tree.sums[:count, : self._channels], self._form == CLASSES
            grown = GrownTree.of_weights(tree.nodes[:count], sums, tree.sets, tree.leaves, classes, row_leaves)
        self._leaves, grown.order = grown.leaf_nodes, self._order
        return grown

    def _make_room(self) -> None:
        if self._tree.spec[0]["n_nodes"] + 2 * len(self._queues.chosen) > len(self._tree.nodes):
            self._tree.enlarge()


def _histogram_bytes(binned: BinnedMatrix, width: int) -> int:
    return 8 * width * (len(binned.table.bins) + 1)


# A round's trees for many classes, each grown by one thread


@dataclass
class TreeGroup(Struct):
    """Trees that grow side by side. Most arrays have a row for each tree: what it is fitted to, or what was found."""

    state: Array
    rows: Array  # the sample
    seen: Array  # its size, or 0 for all the rows
    weights: Array
    targets: Array
    row_leaves: Array  # each row's leaf, if the tree saw them all
    counts: Array  # of nodes
    nodes: Array
    work: Array
    sets: Array
    leaves: Array


@dataclass
class ThreadGrower(Struct):
    """One thread's own grower."""

    group: TreeGroup
    plan: grower.GrowthPlan
    stages: Array  # to sum the root and to grow: an address and a struct each


class SideBySide:
    """Grows regression trees on the same rows, `size` at a time, each on one thread.

    A small tree is too quick to share among threads, and Python's work for it would outweigh the tree. The trees are
    the same as if they were grown one after another.
    """

    def __init__(self, make_rows: Callable[[], CpuRows], binned: BinnedMatrix, size: int, threads: ThreadPool) -> None:
        """`make_rows` gives rows with one worker, whose tree has all the room that it can need."""
        self._binned, self._threads, self.size, n_rows = binned, threads, size, binned.table.n_rows
        self._samples: list[Sample | None] = [None] * size
        own_rows = [make_rows() for _ in range(threads.size)]
        tree = own_rows[0].workers[0].tree
        weights, targets = np.empty((2, size, n_rows))
        self._group = TreeGroup(
            np.zeros(_SEED + 1, np.int64),
            np.empty((size, n_rows), np.uint32),
            np.zeros(size, np.int64),
            weights,
            targets,
            np.empty((size, n_rows), np.int32),
            np.empty(size, np.int64),
            *(np.empty((size, *like.shape), like.dtype) for like in (tree.nodes, tree.work, tree.sets, tree.leaves)),
        )
        self._growers = [self._thread_grower(rows, number, n_rows) for number, rows in enumerate(own_rows)]
        self._addresses = np.array([thread.address for thread in self._growers])
        self._program = np.array([[stage_address(_grow_some, self._growers[0]._numba_type_), 0]])

    def _thread_grower(self, rows: CpuRows, number: int, n_rows: int) -> ThreadGrower:
        plan, worker = rows.plan, rows.plan.worker
        rows.set_rows(np.ones(n_rows), np.zeros(n_rows), None)
        rows.make_labels()
        worker.space.spill = number * rows.widest  # the threads share the bins' sorted lists
        stages = [
            (stage_address(stage, own._numba_type_), own.address)
            for stage, own in ((partition.route, worker), (grower.grow, plan))
        ]
        return ThreadGrower(self._group, plan, np.array(stages))

    def set_problem(self, k: int, weights: Array, targets: Array, sample: Sample | None) -> Array:
        """Copy what the k-th tree is to be fitted to, and return the copy of the targets."""
        group = self._group
        group.weights[k], group.targets[k], group.seen[k], self._samples[k] = weights, targets, 0, sample
        if sample:
            group.seen[k], group.rows[k, : len(sample.rows)] = len(sample.rows), sample.rows
        return group.targets[k]

    def grow(self, count: int, seed: int) -> list[GrownTree]:
        """Fit the first `count` problems. The seeds count up from `seed`."""
        found = self._group
        found.state[_NEXT], found.state[_COUNT], found.state[_SEED] = 0, count, seed
        self._threads.wake()
        _grow_all(self._threads.task_queue, self._addresses, self._program, not self._threads.crowded())
        return [self._grown(k, n_nodes) for k, n_nodes in enumerate(found.counts[:count].tolist())]

    def _grown(self, k: int, n_nodes: int) -> GrownTree:
        found = self._group
        nodes, sets = found.nodes[k, :n_nodes], found.sets[k]
        if sample := self._samples[k]:
            row_leaves = all_leaves(self._binned, nodes, sets, self._threads, sample.share)
        else:
            row_leaves = found.row_leaves[k].copy()
        return GrownTree.of_targets(nodes, found.work[k], sets, found.leaves[k], 0.0, lambda _: row_leaves)


@kernel
def _grow_all(task_queue: Array, addresses: Array, program: Array, together: bool) -> None:
    """Run `_grow_some` for every thread."""
    run_stages(task_queue, addresses, program, together)
    if task_queue[FAILED]:
        raise IndexError("a stage of tree growth failed")


@kernel
def _grow_some(thread: ThreadGrower, _: int) -> None:
    """Take the next tree, for as long as there is one."""
    state, stages, spec = thread.group.state, thread.stages, thread.plan.worker.tree.spec[0]
    while True:
        k = atomic_add(state, _NEXT, 1)
        if k >= state[_COUNT]:
            return
        _load_problem(thread, k)
        failed, task, spec.finished = call_stage(stages[0, 0], stages[0, 1], 0), AFRESH, False
        while not (failed or spec.finished):
            failed, task = call_stage(stages[1, 0], stages[1, 1], task), GO_ON
        if failed:
            raise IndexError("a stage of tree growth failed")
        _store_tree(thread, k)


@inline
def _load_problem(thread: ThreadGrower, k: int) -> None:
    """Copy tree k's weights, targets, sample and seed into the thread's grower."""
    group, worker = thread.group, thread.plan.worker
    rows, root, seen = worker.rows, worker.tree.work[0], group.seen[k]
    weights, given, targets = rows.weights.reshape(-1), group.weights[k], group.targets[k]
    for row in range(len(weights)):
        weights[row], rows.targets[row] = given[row], targets[row]
    root.start, root.stop, root.listed = 0, seen or len(weights), seen > 0
    for i in range(seen):
        rows.order[i] = group.rows[k, i]
    worker.tree.spec[0].seed = group.state[_SEED] + k


@inline
def _store_tree(thread: ThreadGrower, k: int) -> None:
    """Copy the finished tree out as tree k, with every row's leaf if it saw them all."""
    group, worker = thread.group, thread.plan.worker
    tree, count = worker.tree, worker.tree.spec[0].n_nodes
    group.counts[k] = count
    for index in range(count):
        group.nodes[k, index], group.work[k, index] = tree.nodes[index], tree.work[index]
        group.leaves[k, index] = tree.leaves[index]
        for byte in range(tree.sets.shape[1]):
            group.sets[k, index, byte] = tree.sets[index, byte]
    if not group.seen[k]:
        out = group.row_leaves[k]
        number_rows(worker.rows.order, tree.work, tree.leaves[: (count + 1) // 2], 0, len(out), out)
