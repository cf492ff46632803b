"""The GPU's kernels.

A node's rows are a stretch of `order`. Most kernels give each block a tile, (job, start, stop), of one such stretch.
A row has a value in each of a few slots. Slot k adds to channel k * span + labels[row, k].

No result depends on the order in which threads run: floats are added in a fixed pattern, and atomics add integers.
"""

import math

from numba import cuda, float64, int64

from stumpwise.algorithms import weight_kernels as host
from stumpwise.backends.cuda.device import THREADS, DeviceArray
from stumpwise.tree.reweight import FLOOR

WINDOW = 6144  # histogram entries in a block's 48 KiB of shared memory

_newton = cuda.jit(device=True)(host.newton)


@cuda.jit
def encode(X: DeviceArray, first: DeviceArray, counts: DeviceArray, edges: DeviceArray, codes: DeviceArray) -> None:
    for cell in range(cuda.grid(1), X.size, cuda.gridsize(1)):
        row, j = cell // X.shape[1], cell % X.shape[1]
        value, low, high = X[row, j], 0, counts[j] - 1
        while low < high:
            middle = (low + high) >> 1
            if edges[first[j] + middle] < value:
                low = middle + 1
            else:
                high = middle
        codes[row, j] = counts[j] if math.isnan(value) else low


@cuda.jit
def mark_sides(
    tiles: DeviceArray, order: DeviceArray, codes: DeviceArray, columns: DeviceArray, sides: DeviceArray,
    goes_left: DeviceArray, spare: DeviceArray,
) -> None:  # fmt: skip
    """Note which rows go left, and copy them to `spare`."""
    tile = tiles[cuda.blockIdx.x]
    for at in range(tile[1] + cuda.threadIdx.x, tile[2], cuda.blockDim.x):
        spare[at] = order[at]
        goes_left[at] = sides[tile[0], codes[order[at], columns[tile[0]]]]


@cuda.jit
def sum_sides(
    tiles: DeviceArray, order: DeviceArray, goes_left: DeviceArray, values: DeviceArray, labels: DeviceArray,
    span: int, out: DeviceArray,
) -> None:  # fmt: skip
    """Write out[tile, side, moment]. Moment 0 counts rows, and the others sum the channels."""
    sums = cuda.shared.array((2, THREADS), float64)
    tile, channel, thread = tiles[cuda.blockIdx.x], cuda.blockIdx.y - 1, cuda.threadIdx.x
    left, right, k, label = 0.0, 0.0, channel // span, channel % span
    for at in range(tile[1] + thread, tile[2], cuda.blockDim.x):
        value = 1.0
        if channel >= 0:
            value = values[order[at], k] if labels[order[at], k] == label else 0.0
        if goes_left[at]:
            left += value
        else:
            right += value
    sums[0, thread], sums[1, thread], half = left, right, cuda.blockDim.x >> 1
    while half:
        cuda.syncthreads()
        if thread < half:
            sums[0, thread] += sums[0, thread + half]
            sums[1, thread] += sums[1, thread + half]
        half >>= 1
    if thread == 0:
        out[cuda.blockIdx.x, 0, channel + 1], out[cuda.blockIdx.x, 1, channel + 1] = sums[0, 0], sums[1, 0]


@cuda.jit
def partition(
    tiles: DeviceArray, ranges: DeviceArray, spare: DeviceArray, goes_left: DeviceArray, lefts: DeviceArray, low: int,
    order: DeviceArray,
) -> None:  # fmt: skip
    """Put each job's left rows before its right ones, keeping their order. `lefts` is goes_left[low:] accumulated."""
    tile = tiles[cuda.blockIdx.x]
    start, stop = ranges[tile[0], 0], ranges[tile[0], 1]
    earlier = lefts[start - low] - (1 if goes_left[start] else 0)
    for at in range(tile[1] + cuda.threadIdx.x, tile[2], cuda.blockDim.x):
        if goes_left[at]:
            order[start + lefts[at - low] - earlier - 1] = spare[at]
        else:
            order[at + lefts[stop - 1 - low] - lefts[at - low]] = spare[at]


@cuda.jit(device=True)
def _add_row(
    window: DeviceArray, low: int, codes: DeviceArray, origins: DeviceArray, columns: DeviceArray, width: int,
    channel: int, amount: int,
) -> None:  # fmt: skip
    for j in range(columns[0], columns[1]):
        at = origins[j] + int64(codes[j]) * width + channel - low
        if 0 <= at < WINDOW:
            cuda.atomic.add(window, at, amount)


@cuda.jit
def histogram(
    tiles: DeviceArray, order: DeviceArray, codes: DeviceArray, origins: DeviceArray, windows: DeviceArray,
    values: DeviceArray, labels: DeviceArray, span: int, slots: int, scales: DeviceArray, counted: bool,
    out: DeviceArray,
) -> None:  # fmt: skip
    """Add values times scales[job, channel], as integers, to out[job]; or to out[0] if that is all there is.

    A block makes one window of the histogram, which holds the range of columns windows[blockIdx.y].
    """
    window = cuda.shared.array(WINDOW, int64)
    tile, columns, low = tiles[cuda.blockIdx.x], windows[cuda.blockIdx.y], cuda.blockIdx.y * WINDOW
    job, width, size = tile[0], scales.shape[1], min(WINDOW, out.shape[1] - low)
    for at in range(cuda.threadIdx.x, size, cuda.blockDim.x):
        window[at] = 0
    cuda.syncthreads()
    for at in range(tile[1] + cuda.threadIdx.x, tile[2], cuda.blockDim.x):
        row = int64(order[at])
        # Many rows share a weight. Were they all rounded the same way, their errors would add up, not cancel.
        dither = ((row * 40503) & 0xFFFF) / 65536
        for k in range(slots):
            channel = k * span + int64(labels[row, k])
            amount = int64(math.floor(values[row, k] * scales[job, channel] + dither))
            if amount:
                _add_row(window, low, codes[row], origins, columns, width, channel, amount)
        if counted:
            _add_row(window, low, codes[row], origins, columns, width, width - 1, int64(1))
    cuda.syncthreads()
    for at in range(cuda.threadIdx.x, size, cuda.blockDim.x):
        if window[at]:
            cuda.atomic.add(out, (job % out.shape[0], low + at), window[at])


@cuda.jit
def reweight(
    tiles: DeviceArray, order: DeviceArray, labels: DeviceArray, span: int, factors: DeviceArray, values: DeviceArray
) -> None:
    tile = tiles[cuda.blockIdx.x]
    for at in range(tile[1] + cuda.threadIdx.x, tile[2], cuda.blockDim.x):
        row = order[at]
        for k in range(values.shape[1]):
            values[row, k] = max(values[row, k] * factors[tile[0], k * span + int64(labels[row, k])], FLOOR)


@cuda.jit
def write_jobs(tiles: DeviceArray, order: DeviceArray, out: DeviceArray) -> None:
    tile = tiles[cuda.blockIdx.x]
    for at in range(tile[1] + cuda.threadIdx.x, tile[2], cuda.blockDim.x):
        out[order[at]] = tile[0]


@cuda.jit
def newton(
    p: DeviceArray, q: DeviceArray, labels: DeviceArray, start: DeviceArray, weights: DeviceArray,
    responses: DeviceArray,
) -> None:  # fmt: skip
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
