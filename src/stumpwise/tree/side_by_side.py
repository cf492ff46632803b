"""A round's trees for many classes, each grown by one thread. A small tree is too quick to share among threads."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stumpwise.core.sampling import Sample
from stumpwise.runtime.intrinsics import atomic_add, call_stage
from stumpwise.runtime.jit import inline, kernel, stage_address
from stumpwise.runtime.struct import Struct
from stumpwise.runtime.task_queue import FAILED, run_stages
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.tree import grower, partition
from stumpwise.tree.grower import AFRESH, GO_ON
from stumpwise.tree.grown import GrownTree
from stumpwise.tree.predictor_kernels import descend_rows
from stumpwise.tree.reweight import number_rows
from stumpwise.tree.rows import CpuRows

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
