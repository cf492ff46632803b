"""The GPU's kernels: binning, histograms, reweighting and prediction.

Rows are never partitioned. A row's node is looked up from its key, which is its bin code in one column until a tree has
a second level, and then its node's number. A row has a value in each of a few slots: one for classes, one for each of
many labels, and three for regression. Slot k adds to channel k * span + labels[k, row].

A job is the rows of one node, or those whose weights changed. They are first packed into a list, so that whole warps
work on them. Each of the threads that list rows is a lane. It owns the rows and the places lane, lane + lanes, ..., so
listing takes no atomics and no barriers. A lane's part of a job is at the places from ends[job, lane] up to
ends[job + 1, lane].

No result depends on the order in which threads run. Floats are added in a fixed pattern, and histograms, which need
atomics, are summed in 64-bit fixed point:

    cell = (sum of floor(value * scale + dither)) / scale

The scale is a power of two that brings the node's whole sum near 2^61, and the dither, in [0, 1), is a hash of the row.
"""

import math

import cupy
from numba import config, cuda, float64, int64, uint32

from stumpwise.algorithms import weight_kernels as host
from stumpwise.backends.cuda.device import THREADS, DeviceArray, launch_over
from stumpwise.runtime.types import Array
from stumpwise.tree.reweight import FLOOR

WINDOW = 6144  # the histogram entries that fit a block's 48 KiB of shared memory
_HALVES = 2 * WINDOW  # each entry is two 32-bit halves
_LOW = 0xFFFFFFFF


# With more registers, fewer threads than `device.capacity` would run at once. The simulator has no such option.
_lean_kernel = cuda.jit if config.ENABLE_CUDASIM else cuda.jit(max_registers=64)
_newton = cuda.jit(device=True)(host.newton)


@cuda.jit
def encode(
    X: DeviceArray, start: int, first: DeviceArray, counts: DeviceArray, edges: DeviceArray, bits: int,
    codes: DeviceArray, words: DeviceArray,
) -> None:  # fmt: skip
    """Write the rows from `start` on as codes[column, row], and packed into words[row, word], `bits` to a code."""
    n_rows, per_word = X.shape[0], 64 // bits
    for task in range(cuda.grid(1), n_rows * words.shape[1], cuda.gridsize(1)):
        row, w, word = task % n_rows, task // n_rows, int64(0)
        for j in range(w * per_word, min((w + 1) * per_word, X.shape[1])):
            value, low, high = X[row, j], 0, counts[j] - 1
            while low < high:
                middle = (low + high) >> 1
                if edges[first[j] + middle] < value:
                    low = middle + 1
                else:
                    high = middle
            code = int64(counts[j] if math.isnan(value) else low)
            codes[j, start + row] = code
            word |= code << (bits * (j - w * per_word))
        words[start + row, w] = word


@cuda.jit
def route(
    keys: DeviceArray, moves: DeviceArray, sides: DeviceArray, codes: DeviceArray, nodes: DeviceArray
) -> None:  # fmt: skip
    """Write each row's node. moves[key] is a node and -1; or a left child, its row of `sides` and its column."""
    for row in range(cuda.grid(1), len(keys), cuda.gridsize(1)):
        node, split = moves[keys[row], 0], moves[keys[row], 1]
        if split >= 0 and not sides[split, codes[moves[keys[row], 2], row]]:
            node += 1
        nodes[row] = node


@_lean_kernel
def list_rows(
    keys: DeviceArray, jobs: DeviceArray, scale: DeviceArray, values: DeviceArray, labels: DeviceArray, span: int,
    rows: DeviceArray, amounts: DeviceArray, kinds: DeviceArray, ends: DeviceArray,
) -> None:  # fmt: skip
    """List each row under jobs[its key], with its labels, and its values times their channels' scale."""
    lane, lanes = cuda.grid(1), cuda.gridsize(1)
    at = ends[0, lane] = lane
    for job in range(len(ends) - 1):
        for row in range(lane, len(keys), lanes):
            if jobs[keys[row]] != job:
                continue
            for k in range(len(values)):
                label = kinds[k, at] = labels[k, row]
                amounts[k, at] = values[k, row] * scale[k * span + int64(label)]
            rows[at] = row
            at += lanes
        ends[job + 1, lane] = at


@_lean_kernel
def reweight(
    keys: DeviceArray, leaves: DeviceArray, ratios: DeviceArray, scale: DeviceArray, values: DeviceArray,
    labels: DeviceArray, span: int, rows: DeviceArray, amounts: DeviceArray, kinds: DeviceArray, ends: DeviceArray,
) -> None:  # fmt: skip
    """Multiply values by ratios[leaves[key], channel], and list the changes as one job. Leaf -1 is left unread."""
    lane, lanes = cuda.grid(1), cuda.gridsize(1)
    at = ends[0, lane] = lane
    for row in range(lane, len(keys), lanes):
        leaf, changed = leaves[keys[row]], False
        if leaf < 0:
            continue
        for k in range(len(values)):
            label = kinds[k, at] = labels[k, row]
            channel, change = k * span + int64(label), 0.0
            ratio = ratios[leaf, channel]
            if ratio != 1:
                value, changed = values[k, row], True
                values[k, row] = max(value * ratio, FLOOR)
                change = value * scale[channel] * (ratio - 1)
            amounts[k, at] = change
        if changed:
            rows[at] = row
            at += lanes
    ends[1, lane] = at


@cuda.jit
def sum_listed(amounts: DeviceArray, kinds: DeviceArray, span: int, ends: DeviceArray, out: DeviceArray) -> None:
    """Write out[job, moment, (sum, sum of magnitudes), block]. Moment 0 counts rows, and the others are channels.

    The sums of magnitudes bound any cell of the job's histogram, and so give its fixed-point scale.
    """
    sums = cuda.shared.array((2, THREADS), float64)
    channel, job, thread, lanes = cuda.blockIdx.x - 1, cuda.blockIdx.z, cuda.threadIdx.x, ends.shape[1]
    total, size, k, label = 0.0, 0.0, channel // span, channel % span
    for lane in range(cuda.blockIdx.y * cuda.blockDim.x + thread, lanes, cuda.gridDim.y * cuda.blockDim.x):
        if channel < 0:
            total += (ends[job + 1, lane] - ends[job, lane]) // lanes
            continue
        for at in range(ends[job, lane], ends[job + 1, lane], lanes):
            if kinds[k, at] == label:
                total, size = total + amounts[k, at], size + abs(amounts[k, at])
    # Add the block's threads in pairs, always in the same pattern.
    sums[0, thread], sums[1, thread], half = total, size, cuda.blockDim.x >> 1
    while half:
        cuda.syncthreads()
        if thread < half:
            sums[0, thread] += sums[0, thread + half]
            sums[1, thread] += sums[1, thread + half]
        half >>= 1
    if thread == 0:
        out[job, channel + 1, 0, cuda.blockIdx.y], out[job, channel + 1, 1, cuda.blockIdx.y] = sums[0, 0], sums[1, 0]


@cuda.jit(device=True)
def _add_codes(
    cells: DeviceArray, size: int, start: int, stride: int, width: int, word: int, bits: int, amount: int
) -> None:
    """Add to the cell of each code in a word, where that is in the window.

    Shared memory adds only 32 bits at once: 64 would be a compare-and-swap loop. So a cell is two halves, and whichever
    thread overflows the lower carries into the upper.
    """
    lower, upper = amount & _LOW, amount >> 32
    for j in range(64 // bits):
        code = (word >> (j * bits)) & ((1 << bits) - 1)
        at = uint32((start + j * stride + code * width) & _LOW)  # 64-bit arithmetic is several instructions a step
        if at < uint32(size):
            before = cuda.atomic.add(cells, at, uint32(lower))
            cuda.atomic.add(cells, at + uint32(WINDOW), uint32((upper + ((int64(before) + lower) >> 32)) & _LOW))


@cuda.jit(device=True)
def _add_word(
    cells: DeviceArray, size: int, start: int, stride: int, width: int, word: int, bits: int, amount: int
) -> None:
    """Call `_add_codes` with `bits` as a constant, so that its loop is unrolled."""
    if bits == 8:
        _add_codes(cells, size, start, stride, width, word, 8, amount)
    else:
        _add_codes(cells, size, start, stride, width, word, 16, amount)


@_lean_kernel
def histogram(
    rows: DeviceArray, amounts: DeviceArray, kinds: DeviceArray, span: int, ends: DeviceArray, words: DeviceArray,
    bits: int, windows: DeviceArray, scales: DeviceArray, slots: int, counted: int, out: DeviceArray,
) -> None:  # fmt: skip
    """Add each job's listed amounts times scales[job, channel], as integers, to out[job].

    The columns of a word are laid out `stride` entries apart, and a block makes one window of that. A window is given
    as its start, size, word and stride, and then where those columns start in `out`. Neighbouring blocks make the
    windows of the same rows, so that they find them in the cache.
    """
    cells = cuda.shared.array(_HALVES, uint32)
    window, job, thread, lanes = windows[cuda.blockIdx.x], cuda.blockIdx.z, cuda.threadIdx.x, ends.shape[1]
    low, size, w, stride, width = window[0], window[1], window[2], window[3], scales.shape[1]
    for at in range(thread, size, cuda.blockDim.x):
        cells[at] = cells[WINDOW + at] = 0
    cuda.syncthreads()
    for lane in range(cuda.blockIdx.y * cuda.blockDim.x + thread, lanes, cuda.gridDim.y * cuda.blockDim.x):
        at, stop = ends[job, lane], ends[job + 1, lane]
        while at < stop:  # a range would divide to count its steps
            row = int64(rows[at])
            word = words[row, w]
            # Many rows share a weight. Were they all rounded the same way, their errors would add up, not cancel.
            dither = ((row * 40503) & 0xFFFF) / 65536
            for k in range(slots):
                channel = k * span + int64(kinds[k, at])
                amount = int64(math.floor(amounts[k, at] * scales[job, channel] + dither))
                if amount:
                    _add_word(cells, size, channel - low, stride, width, word, bits, amount)
            if counted:
                _add_word(cells, size, width - 1 - low, stride, width, word, bits, int64(1))
            at += lanes
    cuda.syncthreads()
    # Join each cell's halves, and add the block's window to the job's histogram.
    for at in range(thread, size, cuda.blockDim.x):
        total = (int64(cells[WINDOW + at]) << 32) | int64(cells[at])
        if total:
            cuda.atomic.add(out, (job, window[4 + (low + at) // stride] + (low + at) % stride), total)


@cuda.jit
def newton(
    p: DeviceArray, q: DeviceArray, labels: DeviceArray, start: DeviceArray, weights: DeviceArray,
    responses: DeviceArray,
) -> None:  # fmt: skip
    """LogitBoost's weights and working responses, by the CPU's own formula."""
    for row in range(cuda.grid(1), len(p), cuda.gridsize(1)):
        _newton(p[row], q[row], labels[row], start[row], row, weights, responses)


@cuda.jit
def add_trees(
    X: DeviceArray, roots: DeviceArray, links: DeviceArray, thresholds: DeviceArray, sets: DeviceArray,
    values: DeviceArray, scores: DeviceArray,
) -> None:  # fmt: skip
    """Add each tree's leaf values to scores[output, row].

    A node's links are its column, left child, set of categories, whether missing values go left, and first output.
    """
    for row in range(cuda.grid(1), X.shape[0], cuda.gridsize(1)):
        for t in range(len(roots)):
            node = roots[t]
            while links[node, 0] >= 0:
                value, members, left = X[row, links[node, 0]], links[node, 2], links[node, 3] != 0
                if members < 0 and not math.isnan(value):
                    left = value <= thresholds[node]
                elif members >= 0 and 0 <= value < sets.shape[1]:
                    left = sets[members, int64(value)] != 0
                node = roots[t] + links[node, 1] + (0 if left else 1)
            for c in range(values.shape[1]):
                scores[links[node, 4] + c, row] += values[node, c]


# The functions of `algorithms.weight_kernels` that LogitBoost and squared loss call, for rows on the GPU


def add_values(values: Array, leaves: DeviceArray, out: DeviceArray) -> None:
    out += cupy.asarray(values).take(leaves)


def log_partition(scores: DeviceArray, most: DeviceArray, total: DeviceArray) -> None:
    most[:] = scores.max(axis=0)
    total[:] = cupy.exp(scores - most).sum(axis=0)


def logit_problem(scores: DeviceArray, most: DeviceArray, total: DeviceArray, *rows: DeviceArray) -> None:
    if len(total):
        p = cupy.exp(scores - most) / total
        q = 1 - p
    else:
        odds = cupy.exp(cupy.minimum(2 * scores, 700.0))
        q = 1 / (1 + odds)
        p = odds * q
    launch_over(newton, len(scores), p, q, *rows)


def tweedie_problem(power: float, base: float, scores: DeviceArray, y: DeviceArray, *rows: DeviceArray) -> None:
    (start, weights, responses), limit = rows, host.MOST_LOG_RATIO
    scores = cupy.minimum(cupy.maximum(scores - base, -limit), limit)
    weights[:] = start * cupy.exp((2 - power) * scores)
    responses[:] = y * math.exp(-base) * cupy.exp(-scores) - 1
