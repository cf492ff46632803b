"""Growing a tree on rows in memory, in one call."""

from dataclasses import dataclass

from stumpwise.runtime.intrinsics import call_stage
from stumpwise.runtime.jit import inline, kernel
from stumpwise.runtime.struct import Struct
from stumpwise.runtime.task_queue import FAILED, GROWING, run_stages
from stumpwise.runtime.types import Array, Record
from stumpwise.tree import growth
from stumpwise.tree.layout import Rows, Worker
from stumpwise.tree.partition import SPLIT_LARGE, rows_to_split
from stumpwise.tree.splitting import choose

AFRESH, GO_ON = -1, -2  # as tasks; any other counts the rows that changed since a carried histogram was made
_THREAD_ROWS = 500  # fewer rows than this are split faster than they move between cores
_CALL_WORK = 1 << 26  # cells; Ctrl-C waits for the call to end


@dataclass
class Plan(Struct):
    """The stages to run, as rows of an address and an argument. Those that the data needs none of are empty."""

    worker: Worker  # the first
    at_edges: Array
    inside: Array
    sets: Array
    split: Array
    row_cells: int


@inline
def _reset_labels(rows: Rows, root: Record) -> None:
    for row in range(len(rows.label)):
        rows.label[row] = -1 if root.listed else 0
    if len(rows.label) and root.listed:
        for k in range(root.stop):
            rows.label[rows.order[k]] = 0


@kernel
def grow(plan: Plan, task: int) -> None:
    """Start a tree or go on with it. Unless it is then finished, it needs another call, and perhaps more room."""
    worker, task_queue, workers = plan.worker, plan.worker.team.task_queue, plan.worker.team.workers
    tree, queues, spec, spent = worker.tree, worker.queues, worker.tree.spec[0], 0
    together = not spec.alone
    task_queue[GROWING], spec.finished = together, False
    if task != GO_ON:
        _reset_labels(worker.rows, tree.work[0])
        growth.plant(tree, queues, task)
    while spent < _CALL_WORK and spec.n_nodes + 2 * len(queues.chosen) <= len(tree.nodes):
        if spec.n_batch:
            growth.allow_columns(tree, queues, spec.seed, worker.search.allowed)
            run_stages(task_queue, workers, plan.at_edges, together)
            run_stages(task_queue, workers[: len(workers) * len(plan.inside)], plan.inside, together)
            choose(worker.table, tree, worker.search)
            run_stages(task_queue, workers[: len(plan.sets)], plan.sets, False)
        if task_queue[FAILED]:
            raise IndexError("a stage of tree growth failed")
        if not growth.select_splits(tree, queues):
            growth.list_leaves(tree)
            spec.finished = True
            break
        large, small = rows_to_split(tree, queues, True), rows_to_split(tree, queues, False)
        if large:
            task_queue[FAILED] |= call_stage(plan.split[0, 0], workers[0], SPLIT_LARGE)
        run_stages(task_queue, workers, plan.split, together and spec.n_chosen > 1 and small > _THREAD_ROWS)
        spent += (large + small) * plan.row_cells // 2 + growth.queue_children(
            tree, queues
        ) * worker.search.cells.shape[1]
    task_queue[GROWING] = 0
