"""Adding rows into histograms."""

import numpy as np

from stumpwise.kernels.jit import inline, inner, kernel
from stumpwise.kernels.layout import TARGETS, Array, Growing, Panels, Picked, Record, Search
from stumpwise.kernels.machine import add_four, add_two, prefetch

_AHEAD = 16  # rows; enough to hide a trip to memory


@inline
def _add_values(cells: Array, at: int, values: Array, start: int, count: int) -> None:
    if count == 1:
        cells[np.uint64(at)] += values[np.uint64(start)]
    elif count == 2:
        add_two(cells, at, values, start)
    elif count == 4:
        add_four(cells, at, values, start)
    else:
        for k in range(count >> 2):
            add_four(cells, at + 4 * k, values, start + 4 * k)
        if count & 2:
            add_two(cells, at + count - 2, values, start + count - 2)


@inner
def _add_rows(
    cells: Array, width: int, origins: Array, panels: Panels, p: int, rows: Array, values: Array, count: int,
    channel: Array,
) -> None:  # fmt: skip
    """Add `count` values of each row to its cell in every column of panel p, starting at its channel if it has one."""
    n, shifted = len(rows), len(channel) > 0
    if len(panels.indptr):
        indptr = panels.indptr[p]
        for k in range(n):
            shift, own = channel[k] if shifted else 0, panels.cells[indptr[rows[k]] : indptr[rows[k] + 1]]
            for e in range(len(own)):
                _add_values(cells, own[e] * width + shift, values, k * count, count)
        return
    codes = panels.codes[p]
    for k in range(n):
        prefetch(codes, rows[min(k + _AHEAD, n - 1)] * codes.shape[1])
        own = codes[rows[k]]
        if count == 1:
            shift, value = channel[k] if shifted else 0, values[k]
            for j in range(len(origins)):
                cells[np.uint64(origins[j] + own[j] * width + shift)] += value
        else:
            for j in range(len(origins)):
                _add_values(cells, origins[j] + own[j] * width, values, k * count, count)


@inline
def _start(cells: Array, job: Record, factors: Array) -> None:
    """Clear the cells, or scale them by channel when the histogram is carried over from the last round."""
    if not job.carried:
        for k in range(len(cells)):
            cells[k] = 0.0
        return
    for start in range(0, len(cells), len(factors)):  # the factors are repeated, to make long vector loops
        part = cells[start : start + len(factors)]
        for k in range(len(part)):
            part[k] *= factors[k]


@inline
def _fill_common(cells: Array, width: int, columns: Array, total: Array) -> None:
    """Give each column's common bin whatever the other bins leave of the total."""
    for j in range(len(columns) - 1):
        first, stop, common = columns[j].first, columns[j + 1].first, columns[j].first + columns[j].common
        for c in range(width):
            cells[np.uint64(common * width + c)] = others = 0.0
            for cell in range(first, stop):
                others += cells[np.uint64(cell * width + c)]
            cells[np.uint64(common * width + c)] = total[c] - others


@kernel
def fill(
    columns: Array, origins: Array, panels: Panels, picked: Picked, tree: Growing, jobs: Array, slots: Array,
    factors: Array, first_panel: int, last_panel: int,
) -> None:  # fmt: skip
    """Do every job for some panels. One thread adds all of a cell's rows, so threads never change a sum."""
    spec, count = tree.spec[0], picked.values.shape[1]
    width, values = spec.width, picked.values.reshape(-1)
    for index in range(spec.n_jobs):
        job = jobs[index]
        cells, rows = slots[tree.work[job.node].slot], picked.rows[job.start : job.stop]
        for p in range(first_panel, last_panel):
            first, last = panels.first[p], panels.first[p + 1]
            low, high = columns[first].first * width, columns[last].first * width
            _start(cells[low:high], job, factors)
            own, channel = origins[first:last], picked.channel[job.start : job.stop]
            _add_rows(cells, width, own, panels, p, rows, values[job.start * count :], count, channel)
            if spec.min_leaf > 1 and spec.form != TARGETS and not job.carried:
                _add_rows(cells[width - 1 :], width, own, panels, p, rows, picked.copies[job.start :], 1, channel[:0])
            if len(panels.indptr):
                _fill_common(cells, width, columns[first : last + 1], tree.sums[job.node])
            if job.sibling >= 0:
                whole, part = slots[job.parent_slot, low:high], cells[low:high]
                rest = slots[tree.work[job.sibling].slot, low:high]
                for k in range(len(rest)):
                    rest[k] = whole[k] - part[k]


@kernel
def fill_allowed(
    columns: Array, codes: Array, picked: Picked, tree: Growing, search: Search, first: int, last: int
) -> None:
    """Make each node's histograms for its allowed columns alone, among columns first:last."""
    spec, count = tree.spec[0], picked.values.shape[1]
    width, values, shifted = spec.width, picked.values.reshape(-1), len(picked.channel) > 0
    for b in range(spec.n_batch):
        work = tree.work[search.batch[b]]
        rows, channel = picked.rows[work.start : work.stop], picked.channel[work.start :]
        own, copies = values[work.start * count :], picked.copies[work.start :]
        for j in range(first, last):
            if not search.allowed[b, j]:
                continue
            cells, code = search.cells[work.slot, columns[j].first * width : columns[j + 1].first * width], codes[j]
            for k in range(len(cells)):
                cells[k] = 0.0
            for k in range(len(rows)):
                _add_values(cells, code[rows[k]] * width + (channel[k] if shifted else 0), own, k * count, count)
            if spec.min_leaf > 1 and spec.form != TARGETS:
                for k in range(len(rows)):
                    cells[code[rows[k]] * width + width - 1] += copies[k]
