"""Growing a tree on rows in memory, in one call."""

from dataclasses import dataclass

from stumpwise.data.sampling import uniform
from stumpwise.runtime.intrinsics import call_stage
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.struct import Struct
from stumpwise.runtime.thread_pool import FAILED, GROWING, run_stages
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.partition import SPLIT_LARGE, rows_to_split
from stumpwise.tree.splitting import choose
from stumpwise.tree.structs import PAIRS, TARGETS, TINY, Growing, Queues, Rows, Worker

# MERGED tree.growth: The order in which nodes are searched and split, and which of them keep a histogram. Nothing here
# sees a row.


@inline
def _make_leaf(node: Record) -> None:
    node.column, node.left, node.category_set, node.output = -1, 0, -1, 0
    node.threshold, node.gain, node.missing_left = 0.0, 0.0, False


@inner
def _can_split(spec: Record, node: Record, work: Record, sums: Array) -> bool:
    if work.depth >= spec.max_depth or node.rows < spec.min_split or work.stop - work.start < 2:
        return False
    if node.weight < 2 * spec.min_weight:
        return False
    if spec.form == TARGETS:
        return work.variance > max((1e-15 * work.mean) ** 2, 1e-280)
    majority = 0.0
    for c in range(spec.channels):
        if spec.form != PAIRS:
            majority = max(majority, sums[c])
        elif c & 1:
            majority += max(sums[c - 1], sums[c])
    return node.weight - majority > TINY * node.weight


@inline
def _add_job(spec: Record, jobs: Array, node: int, start: int, stop: int) -> Record:
    job = jobs[spec.n_jobs]
    job.node, job.start, job.stop, job.sibling, job.carried = node, start, stop, -1, False
    spec.n_jobs += 1
    return job


@inline
def _release(spec: Record, free: Array, work: Record) -> None:
    if work.slot > 0:  # slot 0 is the root's, and outlives the tree
        free[spec.n_free], work.slot = work.slot, -1
        spec.n_free += 1


@inline
def _claim(spec: Record, free: Array, work: Record) -> None:
    spec.n_free -= 1
    work.slot = free[spec.n_free]


@inner
def plant(tree: Growing, queues: Queues, changed: int) -> None:
    """Start a tree from its summed root. Its histogram is carried over if `changed` counts the rows that changed."""
    spec, root, work = tree.spec[0], tree.nodes[0], tree.work[0]
    _make_leaf(root)
    work.depth, work.slot, work.label, work.path, work.reference = 0, 0, 0, 1, root.weight
    spec.min_weight = spec.min_share * root.weight * (1 - TINY)
    spec.n_nodes, spec.n_jobs, spec.n_pending, spec.n_free = 1, 0, 0, len(queues.free)
    for k in range(len(queues.free)):
        queues.free[k] = len(queues.free) - k
    _add_job(spec, queues.jobs, 0, 0, changed if changed >= 0 else work.stop).carried = changed >= 0
    queues.batch[0], spec.n_batch = 0, _can_split(spec, root, work, tree.sums[0])


@inline
def _best_pending(tree: Growing, pending: Array) -> int:
    best = 0
    for k in range(1, len(pending)):
        lead = tree.nodes[pending[k]].gain - tree.nodes[pending[best]].gain
        margin = 1e-10 * tree.nodes[pending[best]].gain
        if lead > margin or (lead >= -margin and pending[k] < pending[best]):
            best = k
    return best


@inner
def select_splits(tree: Growing, queues: Queues) -> int:
    """Queue the batch's splits, take the next ones to make, and number their children. Return how many."""
    spec, most = tree.spec[0], len(queues.chosen)
    for b in range(spec.n_batch):
        index = queues.batch[b]
        node, work = tree.nodes[index], tree.work[index]
        if node.column >= 0:
            queues.pending[spec.n_pending] = index
            spec.n_pending += 1
        if node.column < 0 or work.stop - work.start < spec.hold_rows or work.depth + 1 == spec.max_depth:
            _release(spec, queues.free, work)
    for b in range(spec.n_batch):
        if spec.n_free < 2 * most:  # the children to come must have room
            _release(spec, queues.free, tree.work[queues.batch[b]])
    spec.n_batch, spec.n_chosen = 0, min(most, spec.n_pending)
    if spec.max_leaves and spec.n_nodes + 1 >= 2 * spec.max_leaves:
        for k in range(spec.n_pending):
            _make_leaf(tree.nodes[queues.pending[k]])
        spec.n_pending = spec.n_chosen = 0
    for k in range(spec.n_chosen):
        at = _best_pending(tree, queues.pending[: spec.n_pending]) if spec.max_leaves else spec.n_pending - 1
        index = queues.chosen[k] = queues.pending[at]
        spec.n_pending -= 1
        queues.pending[at], tree.nodes[index].left = queues.pending[spec.n_pending], spec.n_nodes
        for child in range(spec.n_nodes, spec.n_nodes + 2):
            _make_leaf(tree.nodes[child])
            work = tree.work[child]
            work.depth, work.slot, work.derived = tree.work[index].depth + 1, -1, False
            work.path = 3 * tree.work[index].path + child - spec.n_nodes
        spec.n_nodes += 2
    return spec.n_chosen


@inline
def _queue_children(spec: Record, tree: Growing, queues: Queues, index: int) -> None:
    parent, left = tree.work[index], tree.nodes[index].left
    small, large = (left + 1, left) if tree.work[left].derived else (left, left + 1)
    first, second = tree.work[small], tree.work[large]
    search_first = _can_split(spec, tree.nodes[small], first, tree.sums[small])
    search_second = _can_split(spec, tree.nodes[large], second, tree.sums[large])
    subtract = search_second and second.derived
    if search_first or subtract:
        _claim(spec, queues.free, first)
        job = _add_job(spec, queues.jobs, small, first.start, first.stop)
        if subtract:
            job.sibling, job.parent_slot = large, parent.slot
    if search_second:
        _claim(spec, queues.free, second)
        if not subtract:
            _add_job(spec, queues.jobs, large, second.start, second.stop)
    for child, wanted in ((small, search_first), (large, search_second)):
        queues.batch[spec.n_batch] = child
        spec.n_batch += wanted


@inner
def queue_children(tree: Growing, queues: Queues) -> int:
    """Make a batch of the new children that can be split, and plan their histograms. Return its size."""
    spec = tree.spec[0]
    spec.n_jobs, spec.n_nodes = 0, spec.n_nodes - 2 * spec.n_chosen
    for k in range(spec.n_chosen):
        node = tree.nodes[queues.chosen[k]]
        if node.column < 0:  # the split came to nothing, so later children close the gap
            _make_leaf(node)
            continue
        if node.left != spec.n_nodes:
            for side in range(2):
                old, new = node.left + side, spec.n_nodes + side
                tree.nodes[new], tree.work[new] = tree.nodes[old], tree.work[old]
                for c in range(spec.width):
                    tree.sums[new, c] = tree.sums[old, c]
        node.left, spec.n_nodes = spec.n_nodes, spec.n_nodes + 2
        if spec.n_nodes + 1 != 2 * spec.max_leaves:
            _queue_children(spec, tree, queues, queues.chosen[k])
    # These slots are read by the jobs just planned, and not claimed again until those are done.
    for k in range(spec.n_chosen):
        _release(spec, queues.free, tree.work[queues.chosen[k]])
    for k in range(spec.n_jobs):
        index = queues.jobs[k].node
        if not _can_split(spec, tree.nodes[index], tree.work[index], tree.sums[index]):
            slot = tree.work[index].slot
            _release(spec, queues.free, tree.work[index])
            tree.work[index].slot = slot
    return spec.n_batch


@inner
def allow_columns(tree: Growing, queues: Queues, seed: int, allowed: Array) -> None:
    """Draw some of the usable columns for each node of the batch (Knuth's selection sampling), if that is asked for."""
    spec, usable = tree.spec[0], queues.usable
    if not spec.n_columns:
        return
    for b in range(spec.n_batch):
        left, work = spec.n_columns, tree.work[queues.batch[b]]
        for k in range(len(usable)):
            allowed[b, usable[k]] = uniform(seed, work.path, k) * (len(usable) - k) < left
            left -= allowed[b, usable[k]]


@inner
def list_leaves(tree: Growing) -> None:
    count = 0
    for index in range(tree.spec[0].n_nodes):
        tree.leaves[count] = index
        count += tree.nodes[index].column < 0


# MERGED tree.grower: Growing a tree on rows in memory, in one call.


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
        plant(tree, queues, task)
    while spent < _CALL_WORK and spec.n_nodes + 2 * len(queues.chosen) <= len(tree.nodes):
        if spec.n_batch:
            allow_columns(tree, queues, spec.seed, worker.search.allowed)
            run_stages(task_queue, workers, plan.at_edges, together)
            run_stages(task_queue, workers[: len(workers) * len(plan.inside)], plan.inside, together)
            choose(worker.table, tree, worker.search)
            run_stages(task_queue, workers[: len(plan.sets)], plan.sets, False)
        if task_queue[FAILED]:
            raise IndexError("a stage of tree growth failed")
        if not select_splits(tree, queues):
            list_leaves(tree)
            spec.finished = True
            break
        large, small = rows_to_split(tree, queues, True), rows_to_split(tree, queues, False)
        if large:
            task_queue[FAILED] |= call_stage(plan.split[0, 0], workers[0], SPLIT_LARGE)
        run_stages(task_queue, workers, plan.split, together and spec.n_chosen > 1 and small > _THREAD_ROWS)
        spent += (large + small) * plan.row_cells // 2 + queue_children(tree, queues) * worker.search.cells.shape[1]
    task_queue[GROWING] = 0
