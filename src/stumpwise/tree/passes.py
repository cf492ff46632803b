"""Passes over one node's rows. A large node's are shared among the workers, and a small one's are made by one.

Rows keep their order and are summed in fixed blocks, so it does not matter to any bit who does which part.
"""

import numpy as np

from stumpwise.runtime.intrinsics import call_stage, prefetch
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.task_queue import FAILED, run_stages
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.layout import TARGETS, Picked, Rows, Worker
from stumpwise.tree.values import value_at

DIVIDE, DIVIDE_ALL, PLACE, PICK, LABEL = range(5)
COMPARE = 2  # a bin's side, where the threshold lies inside it
TARGET_SUMS = 7  # that a block of targets has
_AHEAD = 128  # rows; enough to hide a trip to memory


@inline
def _pick_targets(rows: Rows, picked: Picked, own: Array, at: int, origin: float, out: Array) -> None:
    """Sums are about `origin`, one of the targets, which keeps a small variance accurate."""
    values, weights, targets = picked.values[at:], rows.weights.reshape(-1), rows.targets
    low = high = origin
    weight = first = second = size = 0.0
    count = 0.0 if len(rows.copies) else len(own)
    for k in range(len(own)):
        later = own[np.uint64(min(k + _AHEAD, len(own) - 1))]
        prefetch(weights, later)
        prefetch(targets, later)
        w, y = weights[own[k]], targets[own[k]]
        values[k, 0], values[k, 1] = w, w * y
        if values.shape[1] > 2:
            values[k, 2], values[k, 3], size = w * abs(y), 1.0, size + w * abs(y)
        weight, low, high = weight + w, y if y < low else low, y if y > high else high
        first, second = first + w * (y - origin), second + w * (y - origin) ** 2
    for k in range(len(own) if len(rows.copies) else 0):
        count += rows.copies[own[k]]
        if values.shape[1] > 2:
            values[k, 3] = rows.copies[own[k]]
    out[0], out[1], out[2], out[3], out[4], out[5], out[6] = count, weight, first, second, size, low, high


@inline
def _pick_weights(rows: Rows, picked: Picked, spec: Record, own: Array, at: int, out: Array) -> None:
    values, channel, weights, sums = picked.values[at:], picked.channel[at:], rows.weights.reshape(-1), out[1:]
    for c in range(spec.channels):
        sums[c] = 0.0
    if len(rows.channel) and spec.channels == 2:
        negative = positive = 0.0  # in registers: through memory, each addition would wait for the last
        flat = values.reshape(-1)
        for k in range(len(own)):
            later = own[np.uint64(min(k + _AHEAD, len(own) - 1))]
            prefetch(weights, later)
            prefetch(rows.channel, later)
            label = rows.channel[own[k]]
            weight = weights[own[k]] * rows.scale[label]
            flat[k], channel[k] = weight, label
            share = weight * np.float64(label)
            negative, positive = negative + (weight - share), positive + share
        sums[0], sums[1] = negative, positive
    elif len(rows.channel):
        for k in range(len(own)):
            label = rows.channel[own[k]]
            values[k, 0], channel[k] = weights[own[k]] * rows.scale[label], label
            sums[label] += values[k, 0]
    else:
        for k in range(len(own)):
            for c in range(spec.channels):
                values[k, c] = rows.weights[own[k], c] * rows.scale[c]
                sums[c] += values[k, c]
    out[0] = 0.0 if len(rows.copies) else len(own)
    if len(rows.copies):
        for k in range(len(own)):
            out[0] += rows.copies[own[k]]
            if spec.min_leaf > 1:
                picked.copies[at + k] = rows.copies[own[k]]


@inline
def _origin(rows: Rows, work: Record) -> float:
    return rows.targets[rows.order[work.start] if work.listed else 0] if work.stop > work.start else 0.0


@inline
def _pick_blocks(worker: Worker, work: Record, part: int, parts: int, partial: Array) -> None:
    rows, picked, spec = worker.rows, worker.picked, worker.tree.spec[0]
    count = -((work.start - work.stop) // spec.block_rows)
    for block in range(count * part // parts, count * (part + 1) // parts):
        start = work.start + block * spec.block_rows
        own, listed = picked.rows[start : min(work.stop, start + spec.block_rows)], rows.order[start:]
        for k in range(len(own)):
            own[k] = listed[k] if work.listed else start + k
        if spec.form == TARGETS:
            _pick_targets(rows, picked, own, start, _origin(rows, work), partial[block])
        else:
            _pick_weights(rows, picked, spec, own, start, partial[block])


@inline
def _divide(worker: Worker, codes: Array, sides: Array, node: Record, start: int, stop: int, listed: bool) -> int:
    """Write the rows that go left to picked.rows[start:], and the others backwards from `stop`. Count the first."""
    own, out, j, threshold = worker.rows.order[start:stop], worker.picked.rows[start:stop], node.column, node.threshold
    n_left, last = np.uint64(0), np.uint64(len(own) - 1)
    for k in range(len(own)):
        row = own[k] if listed else np.uint32(start + k)
        side = np.uint64(sides[codes[row]])
        if side == COMPARE:
            side = np.uint64(value_at(worker.raw, row, j) <= threshold)
        out[n_left] = out[last + n_left] = row
        n_left, last = n_left + side, last - np.uint64(1)
    return np.int64(n_left)  # type: ignore[return-value]


@inline
def _place(divided: Array, n_left: int, lefts: Array, rights: Array) -> None:
    for k in range(n_left):
        lefts[k] = divided[k]
    for k in range(len(divided) - n_left):
        rights[k] = divided[np.uint64(len(divided) - 1 - k)]


@inline
def _count_left(partial: Array, parts: int) -> int:
    count = 0
    for part in range(parts):
        count += int(partial[part, 0])
    return count


@kernel
def do_part(worker: Worker, task: int) -> None:
    """This worker's part of a pass. `task` is as `_run` packs it."""
    tree, rows, team = worker.tree, worker.rows, worker.team
    index, kind, shared = task >> 4, task >> 1 & 7, task & 1
    part, parts = (worker.number, worker.count) if shared else (0, 1)
    node, work, partial = tree.nodes[index], tree.work[index], team.partial[0 if shared else worker.number]
    if kind == PICK:
        _pick_blocks(worker, work, part, parts, partial)
        return
    count = work.stop - work.start if kind == LABEL else tree.work[node.left + 1].stop - work.start
    start, stop = work.start + count * part // parts, work.start + count * (part + 1) // parts
    if kind == LABEL:
        own, label = rows.order[start:stop], work.label
        for k in range(len(own)):
            rows.label[own[k]] = label
    elif kind == PLACE:
        before = _count_left(partial, part)
        lefts, rights = rows.order[work.start + before :], rows.order[start - before + _count_left(partial, parts) :]
        _place(worker.picked.rows[start:stop], np.int64(partial[part, 0]), lefts, rights)
    else:
        space = team.space if shared else worker.space
        codes = worker.table.codes[node.column] if len(worker.table.codes) else space.codes
        if kind == DIVIDE:  # twice, so that the compiler knows which
            partial[part, 0] = _divide(worker, codes, space.sides, node, start, stop, True)
        else:
            partial[part, 0] = _divide(worker, codes, space.sides, node, start, stop, False)


@inner
def _run(worker: Worker, kind: int, index: int, shared: bool) -> None:
    """Only the first worker, outside any stage, may share a pass."""
    team, task = worker.team, index << 4 | kind << 1 | shared
    if shared:
        team.program[0, 1] = task
        run_stages(team.task_queue, team.workers, team.program, True)
    elif call_stage(team.program[0, 0], team.workers[worker.number], task):
        team.task_queue[FAILED] = 1


@inline
def divide(worker: Worker, index: int, count: int, listed: bool, shared: bool) -> int:
    """Move those of a node's first `count` rows that go left to the front. Return how many they are."""
    tree = worker.tree
    tree.work[tree.nodes[index].left + 1].stop = tree.work[index].start + count
    _run(worker, DIVIDE if listed else DIVIDE_ALL, index, shared)
    _run(worker, PLACE, index, shared)
    return _count_left(worker.team.partial[worker.number], worker.count if shared else 1)


@inline
def write_label(worker: Worker, index: int, shared: bool) -> None:
    _run(worker, LABEL, index, shared)


@inline
def _describe_targets(total: Array, origin: float, node: Record, work: Record, sums: Array) -> None:
    count, weight, first, second, size, low, high = total[0], total[1], total[2], total[3], total[4], total[5], total[6]
    shift = first / weight if count else 0.0
    work.mean, work.variance = origin + shift, max(second / weight - shift * shift, 0.0) if count else 0.0
    work.reach, node.weight = max(high - work.mean, work.mean - low), weight
    sums[0], sums[1], work.spread = weight, weight * work.mean, second
    if len(sums) > 2:
        sums[2], sums[3] = size, count


@inner
def pick(worker: Worker, index: int, shared: bool) -> None:
    """Sum a node's rows, and pack them ready for its histogram."""
    tree, partial = worker.tree, worker.team.partial[worker.number]
    spec, node, work, sums, total = tree.spec[0], tree.nodes[index], tree.work[index], tree.sums[index], partial[0]
    for c in range(len(total)):
        total[c] = 0.0  # for a node without rows
    _run(worker, PICK, index, shared and work.stop - work.start > 4 * spec.block_rows)
    for block in range(1, -((work.start - work.stop) // spec.block_rows)):
        for c in range(5 if spec.form == TARGETS else spec.channels + 1):
            total[c] += partial[block, c]
        if spec.form == TARGETS:
            total[5], total[6] = min(total[5], partial[block, 5]), max(total[6], partial[block, 6])
    node.rows = total[0]
    if spec.form == TARGETS:
        _describe_targets(total, _origin(worker.rows, work), node, work, sums)
    else:
        node.weight, sums[spec.width - 1] = 0.0, node.rows
        for c in range(spec.channels):
            sums[c] = total[c + 1]
            node.weight += sums[c]
    work.reference = node.weight
