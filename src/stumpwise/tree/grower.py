"""Growing a tree on rows in memory, in one call."""

from dataclasses import dataclass

from stumpwise.runtime.jit import kernel
from stumpwise.runtime.struct import Struct
from stumpwise.runtime.task_queue import FAILED, GROWING, run_stages
from stumpwise.runtime.types import Array
from stumpwise.tree import growth
from stumpwise.tree.layout import Worker
from stumpwise.tree.partition import rows_to_split
from stumpwise.tree.splitting import choose

_THREAD_ROWS = 500  # fewer rows than this are split faster than they move between cores
_CALL_WORK = 1 << 26  # cells; Ctrl-C waits for the call to end


@dataclass
class Plan(Struct):
    """The stages to run, as rows of an address and an argument. Those that the data needs none of are empty."""

    worker: Worker  # the first
    workers: Array  # the addresses of them all
    task_queue: Array
    at_edges: Array
    inside: Array
    sets: Array
    split: Array
    row_cells: int


@kernel
def grow(plan: Plan, fresh: bool, changed: int, seed: int) -> int:
    """Start a tree or go on with it. Return its number of nodes, or 0 if it needs another call, perhaps more room."""
    worker, task_queue, workers = plan.worker, plan.task_queue, plan.workers
    tree, queues, spec, spent = worker.tree, worker.queues, worker.tree.spec[0], 0
    task_queue[GROWING], count = 1, 0
    if fresh:
        growth.plant(tree, queues, changed)
    while spent < _CALL_WORK and spec.n_nodes + 2 * len(queues.chosen) <= len(tree.nodes):
        if spec.n_batch:
            growth.allow_columns(tree, queues, seed, worker.search.allowed)
            run_stages(task_queue, workers, plan.at_edges, True)
            run_stages(task_queue, workers[: len(workers) * len(plan.inside)], plan.inside, True)
            choose(worker.table, tree, worker.search)
            run_stages(task_queue, workers[: len(plan.sets)], plan.sets, False)
        if task_queue[FAILED]:
            raise IndexError("a stage of tree growth failed")
        if not growth.select_splits(tree, queues):
            growth.list_leaves(tree)
            count = spec.n_nodes
            break
        rows = rows_to_split(tree, queues)
        run_stages(task_queue, workers, plan.split, spec.n_chosen > 1 and rows > _THREAD_ROWS)
        spent += rows * plan.row_cells // 2 + growth.queue_children(tree, queues) * worker.search.cells.shape[1]
    task_queue[GROWING] = 0
    return count
