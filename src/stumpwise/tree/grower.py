"""Growing one tree, and the order in which its nodes are searched and split.

`grow` repeats these steps in compiled code, from a batch that holds only the root, until no node is left to split:

    search the batch    fill its histograms and find each node's best split (`histogram`, `splitting`)
    select_splits       add those nodes to the pending ones, and choose which to split next
    split them          send their rows to their children (`partition`)
    queue_children      make the children that can be split the next batch, and plan their histograms

With a limit on leaves, the pending node with the greatest gain is split next, one at a time. Otherwise the order does
not change the tree. The latest nodes are then taken first, several at once, so that few histograms are waiting and the
threads have enough to share.

Histograms live in a fixed pool of slots. A node keeps its histogram while it is pending, so that its larger child's can
be found by subtraction. If the node is small or the pool runs low, it gives the slot up, and both children are summed
from their rows.

Only `grow` touches rows. `backends.shards` calls the other steps to grow the same tree on rows that are elsewhere.
"""

from dataclasses import dataclass

from stumpwise.data.sampling import uniform
from stumpwise.runtime.intrinsics import call_stage
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.struct import Struct
from stumpwise.runtime.thread_pool import FAILED, GROWING, run_stages
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.partition import SPLIT_LARGE, rows_to_split
from stumpwise.tree.splitting import choose
from stumpwise.tree.structs import PAIRS, TARGETS, TINY, GrowingTree, Queues, WeightedRows, Worker

AFRESH, GO_ON = -1, -2  # tasks of `grow`; any other counts the rows that correct a carried histogram
_THREAD_ROWS = 500  # fewer rows than this are split faster than they move between cores
_CALL_WORK = 1 << 26  # cells that one call may add up or search, since Ctrl-C waits for the call to end


@dataclass
class GrowthPlan(Struct):
    """The stages to run, as rows of a kernel's address and its argument. Any that is not needed is empty."""

    worker: Worker  # the first
    at_edges: Array  # fill the histograms, and search between bins and among categories
    inside: Array  # search inside bins
    sets: Array  # write the sets of categories that were chosen
    split: Array
    row_cells: int  # about how many numbers one row adds to a histogram


@kernel
def grow(plan: GrowthPlan, task: int) -> None:
    """Start a tree, or with GO_ON continue it.

    Unless `spec.finished` is then set, it needs another call, and perhaps more room for nodes.
    """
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
            n_searching = len(workers) if len(plan.inside) else 0
            run_stages(task_queue, workers[:n_searching], plan.inside, together)
            choose(worker.table, tree, worker.search)
            n_writing = 1 if len(plan.sets) else 0
            run_stages(task_queue, workers[:n_writing], plan.sets, False)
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
        n_batch = queue_children(tree, queues)
        # At most about half of the rows go into the next histograms, and each node's is then searched.
        spent += (large + small) * plan.row_cells // 2 + n_batch * worker.search.cells.shape[1]
    task_queue[GROWING] = 0


@inner
def plant(tree: GrowingTree, queues: Queues, changed: int) -> None:
    """Start a tree from its summed root.

    `changed` is the number of picked rows that correct a carried histogram, or -1 if the histogram is to be made
    afresh.
    """
    spec, root, work = tree.spec[0], tree.nodes[0], tree.work[0]
    _make_leaf(root)
    work.depth, work.slot, work.label, work.path, work.reference = 0, 0, 0, 1, root.weight
    spec.min_weight = spec.min_share * root.weight * (1 - TINY)
    spec.n_nodes, spec.n_jobs, spec.n_pending, spec.n_free = 1, 0, 0, len(queues.free)
    for k in range(len(queues.free)):
        queues.free[k] = len(queues.free) - k
    carried = changed >= 0
    job = _add_job(spec, queues.jobs, 0, 0, changed if carried else work.stop)
    job.carried = carried
    queues.batch[0] = 0
    spec.n_batch = 1 if _can_split(spec, root, work, tree.sums[0]) else 0


@inner
def select_splits(tree: GrowingTree, queues: Queues) -> int:
    """Add the batch to the pending splits, choose the next to make, and number their children. Return how many."""
    spec, most = tree.spec[0], len(queues.chosen)
    for b in range(spec.n_batch):
        index = queues.batch[b]
        node, work = tree.nodes[index], tree.work[index]
        if node.column >= 0:
            queues.pending[spec.n_pending] = index
            spec.n_pending += 1
        # A histogram is worth keeping only if a child's will be derived from it, and that beats summing the child.
        if node.column < 0 or work.stop - work.start < spec.hold_rows or work.depth + 1 == spec.max_depth:
            _release_slot(spec, queues.free, work)
    for b in range(spec.n_batch):
        if spec.n_free < 2 * most:  # the children to come must have room
            _release_slot(spec, queues.free, tree.work[queues.batch[b]])
    spec.n_batch, spec.n_chosen = 0, min(most, spec.n_pending)
    if spec.max_leaves and spec.n_nodes + 1 >= 2 * spec.max_leaves:  # a tree of n leaves has 2n - 1 nodes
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


@inner
def queue_children(tree: GrowingTree, queues: Queues) -> int:
    """Make a batch of the new children that can be split, and plan their histograms. Return its size."""
    spec = tree.spec[0]
    spec.n_jobs, spec.n_nodes = 0, spec.n_nodes - 2 * spec.n_chosen
    for k in range(spec.n_chosen):
        node = tree.nodes[queues.chosen[k]]
        if node.column < 0:  # the split came to nothing, so later children move up into its children's places
            _make_leaf(node)
            continue
        if node.left != spec.n_nodes:
            for side in range(2):
                old, new = node.left + side, spec.n_nodes + side
                tree.nodes[new], tree.work[new] = tree.nodes[old], tree.work[old]
                for c in range(spec.width):
                    tree.sums[new, c] = tree.sums[old, c]
        node.left, spec.n_nodes = spec.n_nodes, spec.n_nodes + 2
        if spec.n_nodes + 1 != 2 * spec.max_leaves:  # or else the tree has all its leaves
            _queue_pair(spec, tree, queues, queues.chosen[k])
    # These slots are read by the jobs just planned, and not claimed again until those are done.
    for k in range(spec.n_chosen):
        _release_slot(spec, queues.free, tree.work[queues.chosen[k]])
    # A child that cannot be split is summed only to derive its sibling. Free its slot, but leave the number for its
    # job.
    for k in range(spec.n_jobs):
        index = queues.jobs[k].node
        if not _can_split(spec, tree.nodes[index], tree.work[index], tree.sums[index]):
            slot = tree.work[index].slot
            _release_slot(spec, queues.free, tree.work[index])
            tree.work[index].slot = slot
    return spec.n_batch


@inner
def allow_columns(tree: GrowingTree, queues: Queues, seed: int, allowed: Array) -> None:
    """For `max_features`, draw some of the usable columns for each node of the batch (Knuth's selection sampling).

    The draws hash the seed and the node's path, so they do not depend on the order in which nodes are searched.
    """
    spec, usable = tree.spec[0], queues.usable
    if not spec.n_columns:
        return
    for b in range(spec.n_batch):
        needed, work = spec.n_columns, tree.work[queues.batch[b]]
        for k in range(len(usable)):
            allowed[b, usable[k]] = uniform(seed, work.path, k) * (len(usable) - k) < needed
            needed -= allowed[b, usable[k]]


@inner
def list_leaves(tree: GrowingTree) -> None:
    """Write the numbers of the finished tree's leaves to `tree.leaves`, in order."""
    count = 0
    for index in range(tree.spec[0].n_nodes):
        if tree.nodes[index].column < 0:
            tree.leaves[count] = index
            count += 1


@inline
def _queue_pair(spec: Record, tree: GrowingTree, queues: Queues, index: int) -> None:
    """Add a node's children to the batch if they can be split, with the jobs that make their histograms."""
    parent, left = tree.work[index], tree.nodes[index].left
    small, large = (left + 1, left) if tree.work[left].derived else (left, left + 1)
    first, second = tree.work[small], tree.work[large]
    search_first = _can_split(spec, tree.nodes[small], first, tree.sums[small])
    search_second = _can_split(spec, tree.nodes[large], second, tree.sums[large])
    subtract = search_second and second.derived
    if search_first or subtract:
        _claim_slot(spec, queues.free, first)
        job = _add_job(spec, queues.jobs, small, first.start, first.stop)
        if subtract:
            job.sibling, job.parent_slot = large, parent.slot
    if search_second:
        _claim_slot(spec, queues.free, second)
        if not subtract:
            _add_job(spec, queues.jobs, large, second.start, second.stop)
    for child, wanted in ((small, search_first), (large, search_second)):
        if wanted:
            queues.batch[spec.n_batch] = child
            spec.n_batch += 1


@inner
def _can_split(spec: Record, node: Record, work: Record, sums: Array) -> bool:
    """Whether the tree's limits allow a node to be split, and it is impure by more than rounding noise."""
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
def _best_pending(tree: GrowingTree, pending: Array) -> int:
    """The position of the pending node with the greatest gain. Of those that tie, the oldest wins."""
    best = 0
    for k in range(1, len(pending)):
        lead = tree.nodes[pending[k]].gain - tree.nodes[pending[best]].gain
        margin = 1e-10 * tree.nodes[pending[best]].gain
        if lead > margin or (lead >= -margin and pending[k] < pending[best]):
            best = k
    return best


@inline
def _add_job(spec: Record, jobs: Array, node: int, start: int, stop: int) -> Record:
    job = jobs[spec.n_jobs]
    job.node, job.start, job.stop, job.sibling, job.carried = node, start, stop, -1, False
    spec.n_jobs += 1
    return job


@inline
def _claim_slot(spec: Record, free: Array, work: Record) -> None:
    spec.n_free -= 1
    work.slot = free[spec.n_free]


@inline
def _release_slot(spec: Record, free: Array, work: Record) -> None:
    if work.slot > 0:  # slot 0 is the root's, and outlives the tree
        free[spec.n_free], work.slot = work.slot, -1
        spec.n_free += 1


@inline
def _make_leaf(node: Record) -> None:
    node.column, node.left, node.category_set, node.output = -1, 0, -1, 0
    node.threshold, node.gain, node.missing_left = 0.0, 0.0, False


@inline
def _reset_labels(rows: WeightedRows, root: Record) -> None:
    """Label the root's rows 0, and any rows outside its sample -1."""
    for row in range(len(rows.label)):
        rows.label[row] = -1 if root.listed else 0
    if len(rows.label) and root.listed:
        for k in range(root.stop):
            rows.label[rows.order[k]] = 0
