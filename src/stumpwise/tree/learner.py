"""The built-in learner: stumps and trees."""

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
from stumpwise.tree.binning import Binned
from stumpwise.tree.forest import GrownTree
from stumpwise.tree.grower import AFRESH, GO_ON
from stumpwise.tree.predictor_kernels import descend_rows
from stumpwise.tree.reweight import number_rows
from stumpwise.tree.rows import CpuRows, TreeRows
from stumpwise.tree.structs import CLASSES, JOB, NODE, PAIRS, SPEC, TARGETS, WORK, Growing, Queues

# MERGED tree.side_by_side: A round's trees for many classes, each grown by one thread. A small tree is too quick to
# share among threads.


_NEXT, _COUNT, _SEED, _SEEN = 0, 8, 9, 10  # places in Problems.state


@dataclass
class Problems(Struct):
    """A row for each tree of a group: what it is fitted to, and then what was found."""

    state: Array
    rows: Array  # those that the trees see, then the others
    weights: Array
    targets: Array
    row_leaves: Array
    counts: Array
    nodes: Array
    work: Array
    sets: Array
    leaves: Array


@dataclass
class Lone(Struct):
    """One thread's own grower."""

    problems: Problems
    plan: grower.Plan
    stages: Array  # to sum the root and to grow: an address and a struct each
    space: Array


@inline
def _load(lone: Lone, k: int) -> None:
    problems, worker = lone.problems, lone.plan.worker
    rows, root, seen = worker.rows, worker.tree.work[0], problems.state[_SEEN]
    weights, given, targets = rows.weights.reshape(-1), problems.weights[k], problems.targets[k]
    for row in range(len(weights)):
        weights[row], rows.targets[row] = given[row], targets[row]
    root.start, root.stop, root.listed = 0, seen, seen < len(weights)
    if root.listed:
        for i in range(seen):
            rows.order[i] = problems.rows[i]
    worker.tree.spec[0].seed = problems.state[_SEED] + k


@inline
def _store(lone: Lone, k: int) -> None:
    problems, worker = lone.problems, lone.plan.worker
    tree, count, unseen = worker.tree, worker.tree.spec[0].n_nodes, problems.rows[problems.state[_SEEN] :]
    problems.counts[k] = count
    for index in range(count):
        problems.nodes[k, index], problems.work[k, index] = tree.nodes[index], tree.work[index]
        problems.leaves[k, index] = tree.leaves[index]
        for byte in range(tree.sets.shape[1]):
            problems.sets[k, index, byte] = tree.sets[index, byte]
    out = problems.row_leaves[k]
    number_rows(worker.rows.order, tree.work, tree.leaves[: (count + 1) // 2], 0, len(out), out)
    if len(unseen):
        own = lone.space[: len(unseen)]
        for i in range(len(own)):
            own[i] = unseen[i]
        descend_rows(worker.raw, tree.nodes[:count], tree.sets, own, out, lone.space[len(own) :])


@kernel
def _grow_some(lone: Lone, _: int) -> None:
    """Take the next tree, for as long as there is one."""
    state, stages, spec = lone.problems.state, lone.stages, lone.plan.worker.tree.spec[0]
    while True:
        k = atomic_add(state, _NEXT, 1)
        if k >= state[_COUNT]:
            return
        _load(lone, k)
        failed, task, spec.finished = call_stage(stages[0, 0], stages[0, 1], 0), AFRESH, False
        while not (failed or spec.finished):
            failed, task = call_stage(stages[1, 0], stages[1, 1], task), GO_ON
        if failed:
            raise IndexError("a stage of tree growth failed")
        _store(lone, k)


@kernel
def _grow_all(task_queue: Array, addresses: Array, program: Array) -> None:
    run_stages(task_queue, addresses, program, True)
    if task_queue[FAILED]:
        raise IndexError("a stage of tree growth failed")


class SideBySide:
    """Regression trees on the same rows, `size` at a time. They are the same as if grown one after another."""

    def __init__(self, make_rows: Callable[[], CpuRows], n_rows: int, size: int, threads: ThreadPool) -> None:
        """`make_rows` gives rows with one worker, whose tree has all the room that it can need."""
        self._threads, self.size, growers = threads, size, [make_rows() for _ in range(threads.size)]
        tree = growers[0].workers[0].tree
        weights, targets = np.empty((2, size, n_rows))
        self._problems = Problems(
            np.zeros(_SEEN + 1, np.int64),
            np.empty(n_rows, np.uint32),
            weights,
            targets,
            np.empty((size, n_rows), np.int32),
            np.empty(size, np.int64),
            *(np.empty((size, *like.shape), like.dtype) for like in (tree.nodes, tree.work, tree.sets, tree.leaves)),
        )
        self.weights, self.targets = self._problems.weights, self._problems.targets
        self._lones = [self._lone(rows, number, n_rows) for number, rows in enumerate(growers)]
        self._addresses = np.array([lone.address for lone in self._lones])
        self._program = np.array([[stage_address(_grow_some, self._lones[0]._numba_type_), 0]])

    def _lone(self, rows: CpuRows, number: int, n_rows: int) -> Lone:
        plan, worker = rows.plan, rows.plan.worker
        rows.set_rows(np.ones(n_rows), np.zeros(n_rows), None)
        rows.make_labels()
        worker.space.spill = number * rows.widest
        stages = [
            (stage_address(stage, own._numba_type_), own.address)
            for stage, own in ((partition.route, worker), (grower.grow, plan))
        ]
        return Lone(
            self._problems, plan, np.array(stages), np.empty(2 * n_rows + 3 * len(worker.tree.nodes), np.uint32)
        )

    def use_rows(self, sample: Sample | None) -> None:
        rows = self._problems.rows
        self._problems.state[_SEEN] = seen = len(rows if sample is None else sample.rows)
        if sample is not None:
            unseen = np.ones(len(rows), bool)
            unseen[sample.rows] = False
            rows[:seen], rows[seen:] = sample.rows, unseen.nonzero()[0]

    def grow(self, count: int, seed: int) -> list[GrownTree]:
        """Fit the first `count` rows of `weights` and `targets`. The seeds count up from `seed`."""
        found = self._problems
        found.state[_NEXT], found.state[_COUNT], found.state[_SEED] = 0, count, seed
        self._threads.wake()
        _grow_all(self._threads.task_queue, self._addresses, self._program)
        return [self._grown(k, n_nodes) for k, n_nodes in enumerate(found.counts[:count].tolist())]

    def _grown(self, k: int, n_nodes: int) -> GrownTree:
        found = self._problems
        nodes, row_leaves = found.nodes[k, :n_nodes], found.row_leaves[k].copy()
        return GrownTree.of_targets(nodes, found.work[k], found.sets[k], found.leaves[k], 0.0, lambda _: row_leaves)


# MERGED tree.learner: The built-in learner: stumps and trees.


UNLIMITED = 1 << 30
CRITERIA = {
    "gini": structs.GINI,
    "entropy": structs.ENTROPY,
    "log_loss": structs.ENTROPY,
    "error": structs.ERROR,
    "normaliser": structs.NORMALISER,
    "squared_error": structs.SQUARED,
}
_BATCH_BYTES = 1 << 19  # of histograms searched together: about what the cores' own caches hold
_MOST_SHIFTS = 64
_BLOCK_ROWS = 2048
_SHARED_ROWS = 30_000  # fewer are routed faster than they move between cores
_GROUP_CELLS = 1 << 25  # in trees that grow side by side in one call, which Ctrl-C waits for
_HELD_BYTES = 1 << 26  # of histograms kept for nodes that wait to be split


@dataclass(frozen=True)
class TreeShape:
    criterion: str
    max_depth: int
    max_leaves: int | None = None
    min_leaf: int = 1
    min_split: int = 2
    min_share: float = 0.0
    max_features: int | None = None


class TreeLearner:
    """Grows one tree after another on the same rows."""

    def __init__(
        self,
        binned: Binned,
        labels: Array | None,
        n_classes: int,
        shape: TreeShape,
        threads: ThreadPool,
        centre: float = 0.0,
        rows: Callable[..., TreeRows] = CpuRows,
    ) -> None:
        """Targets are summed about `centre`, so that a large offset costs no precision."""
        self._form = TARGETS if labels is None else PAIRS if labels.ndim == 2 else CLASSES
        self._channels = {TARGETS: 2, PAIRS: 2 * n_classes, CLASSES: max(2, n_classes)}[self._form]
        self._centre, self._changed, self._shifts = centre, -1, 0
        self._binned, self._shape, self.threads = binned, shape, threads
        self._choose_columns(binned, shape)
        self.n_seeds = int(self._form == TARGETS or self._wanted > 0)
        self._tree, self._queues = self._allocate(binned, shape, threads.size)
        self._rows = rows(binned, np.empty(0) if labels is None else labels, self._tree, self._queues, threads)

    def _choose_columns(self, binned: Binned, shape: TreeShape) -> None:
        self._wanted, self._by_column, self._usable = 0, False, np.empty(0, np.int64)
        if shape.max_features:
            self._usable = np.flatnonzero(np.diff(binned.table.columns["first"]) > 1)
            self._wanted = shape.max_features if shape.max_features < len(self._usable) else 0
            # Summing only the drawn columns forgoes subtraction and carrying, which spare most rows.
            spared = 0.05 if shape.max_depth == 1 and self._form != TARGETS else 0.3
            self._by_column = 0 < self._wanted < spared * binned.cells_per_row and len(binned.table.codes) > 0

    def _allocate(self, binned: Binned, shape: TreeShape, n_threads: int) -> tuple[Growing, Queues]:
        table, counted = binned.table, shape.min_leaf > 1
        width = self._channels + counted if self._form != TARGETS else 4 if counted or binned.widest else 2
        spec = np.zeros(1, SPEC)
        spec["form"], spec["criterion"], spec["exact"] = self._form, CRITERIA[shape.criterion], binned.exact
        spec["channels"], spec["width"], spec["subtract"] = self._channels, width, not self._by_column
        spec["min_leaf"], spec["min_split"] = shape.min_leaf, max(shape.min_split, 2 * shape.min_leaf)
        spec["max_depth"], spec["max_leaves"], spec["n_columns"] = shape.max_depth, shape.max_leaves or 0, self._wanted
        spec["min_share"], spec["block_rows"] = shape.min_share, max(_BLOCK_ROWS, 16 * width)
        spec["shared_rows"] = _SHARED_ROWS if n_threads > 1 else table.n_rows + 1
        size = 8 * width * (len(table.bins) + 1)
        spec["hold_rows"] = min(size / 16 / max(binned.cells_per_row, 1e-9), table.n_rows)
        leaves = min(2 ** min(shape.max_depth, 31), shape.max_leaves or UNLIMITED, table.n_rows + 1)
        # Enough nodes to share among threads.
        together = max(2, min(4, _HELD_BYTES // (4 * size)), _BATCH_BYTES // (2 * size))
        chosen = 1 if shape.max_leaves else max(1, min(leaves // 2, 64, together))
        slots = 2 * chosen + min(leaves, 64, max(2, _HELD_BYTES // size)) if shape.max_depth > 1 else 0
        lengths = (2 * chosen + 1, leaves, chosen, slots)
        batch, pending, choice, free = (np.zeros(length, np.int64) for length in lengths)
        most_code = table.bins["low"][table.columns["categorical"][table.bins["column"]]]
        set_bytes = int(np.fmax.reduce(most_code, initial=-1)) // 8 + 1
        n = min(2 * leaves + 2 * chosen, 1024)
        nodes, work, sets = np.zeros(n, NODE), np.zeros(n, WORK), np.zeros((n, set_bytes), np.uint8)
        tree = Growing(spec, nodes, work, np.zeros((n, width)), sets, np.zeros(n, np.int64))
        return tree, Queues(batch, np.zeros(2 * chosen, JOB), pending, choice, free, self._usable)

    def side_by_side(self, n_trees: int) -> SideBySide | None:
        """A quicker way to grow that many regression trees in each round, if they are small enough for it."""
        binned, tree, threads = self._binned, self._tree, self.threads
        n_rows, leaves = binned.table.n_rows, len(self._queues.pending)
        size = min(
            n_trees, int(_GROUP_CELLS // (n_rows * (binned.cells_per_row + 1) + leaves * len(binned.table.bins)))
        )
        roomy = 2 * leaves + 2 * len(self._queues.chosen) <= len(tree.nodes)
        if size < max(2, threads.size) or not roomy or not isinstance(self._rows, CpuRows):
            return None

        def make_rows() -> CpuRows:
            return CpuRows(binned, np.empty(0), *self._allocate(binned, self._shape, 1), ThreadPool(1))

        return SideBySide(make_rows, n_rows, size, threads)

    def fit(self, weights: Array, targets: Array | None, sample: Sample | None, seeds: Sequence[int]) -> GrownTree:
        self.set_weights(weights, targets - self._centre if self._centre and targets is not None else targets, sample)
        return self.grow(seeds)

    def set_weights(self, weights: Array, targets: Array | None = None, sample: Sample | None = None) -> None:
        self._rows.set_rows(weights, targets, sample)
        self._changed = -1

    def scale_weights(self, factors: Array) -> None:
        """Multiply each row's weight by factors[its leaf, its channel], ready for the next `grow`."""
        searched = len(self._leaves) > 1  # or there may be no histogram to carry
        self._changed = self._rows.scale(self._leaves, factors, searched and not self._by_column)

    @property
    def can_shift(self) -> bool:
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
            small = int(work[2]["listed"])
            self._changed = reweight.shift_side(worker, 1 + small, 2 - small, values[small] - values[1 - small])
            self._centre -= values[1 - small]
            return
        worker.rows.targets -= (values - self._centre).take(self._rows.leaves(self._leaves))
        self._centre, self._shifts = 0.0, 0
        self.set_weights(worker.rows.weights, worker.rows.targets)

    def grow(self, seeds: Sequence[int]) -> GrownTree:
        fresh, seed = True, seeds[0] if seeds else 0
        while not (count := self._rows.grow(fresh, self._changed, seed)):
            fresh = False
            self._make_room()
        tree, row_leaves = self._tree, self._rows.leaves
        if self._form == TARGETS:
            grown = GrownTree.of_targets(
                tree.nodes[:count], tree.work, tree.sets, tree.leaves, self._centre, row_leaves
            )
        else:
            sums, classes = tree.sums[:count, : self._channels], self._form == CLASSES
            grown = GrownTree.of_weights(tree.nodes[:count], sums, tree.sets, tree.leaves, classes, row_leaves)
        self._leaves = grown.leaf_nodes
        return grown

    def _make_room(self) -> None:
        if self._tree.spec[0]["n_nodes"] + 2 * len(self._queues.chosen) > len(self._tree.nodes):
            self._tree.enlarge()
