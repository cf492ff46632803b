"""Growing a tree on rows in memory, in one call."""

from dataclasses import dataclass

from stumpwise.kernels import growth
from stumpwise.kernels.bundle import Bundle
from stumpwise.kernels.crew import FAILED, GROWING, run_stages
from stumpwise.kernels.jit import kernel
from stumpwise.kernels.layout import Array, Lane
from stumpwise.kernels.partition import rows_to_split
from stumpwise.kernels.search import choose

_THREAD_ROWS = 500  # fewer rows than this are split faster than they move between cores
_CALL_WORK = 1 << 26  # cells; Ctrl-C waits for the call to end


@dataclass
class Plan(Bundle):
    """The stages to run, as rows of an address and an argument. Those that the data needs none of are empty."""

    lane: Lane  # the first
    lanes: Array  # the addresses of them all
    board: Array
    at_edges: Array
    inside: Array
    sets: Array
    split: Array
    row_cells: int


@kernel
def grow(plan: Plan, fresh: bool, changed: int, seed: int) -> int:
    """Start a tree or go on with it. Return its number of nodes, or 0 if it needs another call, perhaps more room."""
    lane, board, lanes = plan.lane, plan.board, plan.lanes
    tree, queues, spec, spent = lane.tree, lane.queues, lane.tree.spec[0], 0
    board[GROWING], count = 1, 0
    if fresh:
        growth.plant(tree, queues, changed)
    while spent < _CALL_WORK and spec.n_nodes + 2 * len(queues.chosen) <= len(tree.nodes):
        if spec.n_batch:
            growth.allow_columns(tree, queues, seed, lane.search.allowed)
            run_stages(board, lanes, plan.at_edges, True)
            run_stages(board, lanes[: len(lanes) * len(plan.inside)], plan.inside, True)
            choose(lane.table, tree, lane.search)
            run_stages(board, lanes[: len(plan.sets)], plan.sets, False)
        if board[FAILED]:
            raise IndexError("a stage of tree growth failed")
        if not growth.select_splits(tree, queues):
            growth.list_leaves(tree)
            count = spec.n_nodes
            break
        rows = rows_to_split(tree, queues)
        run_stages(board, lanes, plan.split, spec.n_chosen > 1 and rows > _THREAD_ROWS)
        spent += rows * plan.row_cells // 2 + growth.queue_children(tree, queues) * lane.search.cells.shape[1]
    board[GROWING] = 0
    return count
