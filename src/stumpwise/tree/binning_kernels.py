"""Cutting columns into bins, and writing the matrix as bin codes."""

import math
from dataclasses import dataclass

import numpy as np

from stumpwise.core.matrix import Raw
from stumpwise.runtime.intrinsics import prefetch
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.struct import Struct
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.layout import CONTINUES, LAST_OF_VALUE, RAGGED, ROW, SPARE_ROWS, Bins, Panels
from stumpwise.tree.values import copy_stretch, midpoint, sort_items, sort_key, value_at

TILE = 256  # rows handled together, so that a row-major matrix is read from the cache
GUIDE = 1024
GRID = np.dtype([("low", "f8"), ("scale", "f8"), ("span", "i8")])  # span: the most bins that one cell touches


@dataclass
class Coder(Struct):
    """What turns values into bin codes. Few rows are not worth guides, which are then empty."""

    columns: Array
    edges: Array
    grids: Array
    guides: Array


@kernel
def copy_columns(raw: Raw, rows: Array, columns: Array, out: Array) -> None:
    for start in range(0, len(rows), TILE):
        tile = rows[start : start + TILE]
        for k in range(len(columns)):
            target = out[k, start:]
            for i in range(len(tile)):
                target[i] = value_at(raw, tile[i], columns[k])


@inline
def _count_below(values: Array, value: float, or_equal: bool) -> int:
    low, high = 0, len(values)
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < value or (or_equal and values[middle] == value):
            low = middle + 1
        else:
            high = middle
    return low


@inner
def _cut(values: Array, limit: int, exact: bool, bins: Array, room: int) -> int:
    """Cut sorted values into at most `limit` bins, never between equal values; or one each, if `room` allows."""
    n, distinct = len(values), 1
    for k in range(1, n):
        distinct += values[k] != values[k - 1]
    start = count = 0
    limit = room if distinct <= room else limit
    while start < n:
        size = -((start - n) // (limit - count))
        if distinct <= limit:
            size = 1
        elif exact:
            # Equal steps in arcsine: a bin's bound is loosest in the tails, so bins there are narrow.
            angle = math.acos(1 - 2 * start / n)
            size = max(1, int(n * (1 - math.cos(angle + (math.pi - angle) / (limit - count))) / 2 + 0.5) - start)
        last = values[min(n, start + size) - 1]
        stop = start + _count_below(values[start:], last, True)
        if count + 1 < limit and stop - start > size:
            run = start + _count_below(values[start:], last, False)
            if run > start and stop - run > size:  # a frequent value gets a bin of its own
                stop = run
        bins[count].low, bins[count].high, bins[count].rows = values[start], values[stop - 1], stop - start
        start, count = stop, count + 1
    return count


@inline
def _close(column: Record, bins: Array, count: int, missing: int) -> None:
    column.bins, column.missing, column.common = count, missing, 0
    for k in range(count):
        bins[k].edge = midpoint(bins[k].high, bins[k + 1].low) if k + 1 < count else np.inf
        if bins[k].rows > bins[column.common].rows:
            column.common = k


@kernel
def cut_columns(
    values: Array, which: Array, limit: int, rooms: Array, exact: bool, columns: Array, bins: Array
) -> None:
    """Bin the columns `which`, given as sorted rows of `values`."""
    for k in range(len(which)):
        column = columns[which[k]]
        present = _count_below(values[k], np.inf, True)
        count = _cut(values[k, :present], limit, exact, bins[column.first :], rooms[which[k]])
        _close(column, bins[column.first :], count, values.shape[1] - present)


@kernel
def sort_sparse(indptr: Array, values: Array, rows: Array, keys: Array, items: Array, old: Array) -> None:
    """Sort each column of a CSC matrix by value, in place."""
    for j in range(len(indptr) - 1):
        start, count = indptr[j], indptr[j + 1] - indptr[j]
        for k in range(count):
            keys[0, k], items[0, k] = sort_key(values[start + k]), k
            old[0, k], old[1, k] = values[start + k], rows[start + k]
        sort_items(keys, items, count)
        for k in range(count):
            last = k + 1 == count or keys[0, k] != keys[0, k + 1]
            values[start + k] = old[0, items[0, k]]
            rows[start + k] = np.int64(old[1, items[0, k]]) + (LAST_OF_VALUE if last else 0)


@kernel
def cut_sparse(
    indptr: Array, values: Array, n_rows: int, limits: Array, exact: bool, columns: Array, bins: Array
) -> None:
    """Bin sorted CSC columns. Zero gets a bin of its own, the common one, whose rows are never listed."""
    for j in range(len(indptr) - 1):
        stored, own = values[indptr[j] : indptr[j + 1]], bins[columns[j].first :]
        present, negative = _count_below(stored, np.inf, True), _count_below(stored, 0.0, False)
        if len(stored) == n_rows:
            _close(columns[j], own, _cut(stored[:present], limits[j], exact, own, 0), n_rows - present)
            continue
        below = max(1, (limits[j] - 2) * negative // max(1, present)) if negative else 0
        zero = _cut(stored[:negative], negative if columns[j].categorical else below, exact, own, 0)
        own[zero].low, own[zero].high, own[zero].rows = 0.0, 0.0, n_rows - len(stored)
        count = zero + 1 + _cut(stored[negative:present], max(1, limits[j] - 1 - zero), exact, own[zero + 1 :], 0)
        _close(columns[j], own, count, len(stored) - present)
        columns[j].common = zero


@inline
def _grid_cell(value: float, low: float, scale: float) -> int:
    """Never falls as the value rises. NaN is in cell 0."""
    place = (value - low) * scale
    place = place if place > 0 else 0.0
    return np.int32(place if place < GUIDE - 1 else GUIDE - 1)  # type: ignore[return-value]


@inline
def _write_guide(edges: Array, guide: Array, grid: Record) -> None:
    """Lay an even grid over a column, and note for each cell where the search for a value's bin need start."""
    trim = (len(edges) - 1) // 50  # a long tail is left to the end cells
    width = max(edges[max(len(edges) - 2 - trim, 0)] - edges[trim], 1e-300)
    grid.low, grid.scale, grid.span, below = edges[trim] - width / 4, GUIDE / (1.5 * width), 1, 0
    for cell in range(GUIDE):
        guide[cell] = below
        while below < len(edges) - 1 and _grid_cell(edges[below], grid.low, grid.scale) <= cell:
            below += 1
        grid.span = max(grid.span, below + 1 - guide[cell])
    for cell in range(GUIDE):
        guide[cell] = min(guide[cell], len(edges) - grid.span)


@kernel
def encode(raw: Raw, coder: Coder, codes: Array, start: int, stop: int, space: Array) -> None:
    """Write the bin codes of rows start:stop, and count each column's missing values into space[2].

    With no rows, write the guides instead.
    """
    values, places, missing, columns = space[0].view(np.float64), space[1], space[2], coder.columns
    if start == stop == 0:
        for j in range(len(coder.grids)):
            edges = coder.edges[columns[j].first :][: max(1, columns[j].bins)]
            _write_guide(edges, coder.guides[j], coder.grids[j])
    for first_row in range(start, stop, TILE):
        count = min(TILE, stop - first_row)
        for j in range(len(columns) - 1):
            own, length, out = coder.edges[columns[j].first :], columns[j].bins, codes[j, first_row:]
            copy_stretch(raw, first_row, j, j % 8 == 0, values[:count])
            if len(coder.grids):
                guide, grid = coder.guides[j], coder.grids[j]
                low, scale, length = grid.low, grid.scale, grid.span
                for i in range(count):
                    places[i] = _grid_cell(values[i], low, scale)
                for i in range(count):
                    places[i] = guide[np.uint64(places[i])]
            else:
                for i in range(count):
                    places[i] = 0
            while length > 2:  # one level of every row's binary search at a time, so that the searches overlap
                half = length >> 1
                middle = own[half - 1 :]
                for i in range(count):
                    places[i] += half * (middle[np.uint64(places[i])] < values[i])
                length -= half
            absent, missing_code = 0, columns[j].bins
            for i in range(count):
                out[i] = places[i] + (own[np.uint64(places[i])] < values[i])
            for i in range(count):
                absent += values[i] != values[i]
            for i in range(count if absent else 0):
                out[i] = out[i] if values[i] == values[i] else missing_code
            missing[j] += absent


@kernel
def write_steps(columns: Array, bins: Array, exact: bool, steps: Array, flags: Array) -> int:
    """Lay out the split search as runs of cells whose running sums are the left sides of all splits.

    A column with missing values has a second run that starts from them. A categorical one has a single step, to
    hold its result. Returns the number of steps.
    """
    at, empty = 0, len(bins)
    for j in range(len(columns) - 1):
        column = columns[j]
        column.step, column.ragged = at, False
        if column.categorical:
            steps[at], flags[at] = empty, 0
            at += 1
            continue
        for run in range(2 if column.missing else 1):
            begun = 0
            for cell in range(column.first, column.first + column.bins):
                ragged = exact and bins[cell].low != bins[cell].high
                column.ragged |= ragged
                if not begun and (run or ragged):  # a bin's bound needs the step before it
                    steps[at], flags[at] = column.first + column.bins if run else empty, 0
                    at, begun = at + 1, CONTINUES
                steps[at], flags[at] = cell, begun | (RAGGED if ragged else 0)
                at, begun = at + 1, CONTINUES
    columns[len(columns) - 1].step = at
    return at


@kernel
def fill_panels(codes: Array, panels: Panels, first_panel: int, last_panel: int) -> None:
    n_rows = panels.codes.shape[1] - SPARE_ROWS
    for p in range(first_panel, last_panel):
        for start in range(0, n_rows, 8 * TILE):
            for j in range(panels.first[p], panels.first[p + 1]):
                source, out = codes[j, start:], panels.codes[p, start:, j - panels.first[p]]
                for i in range(min(8 * TILE, n_rows - start)):
                    out[i] = source[i]


@kernel
def list_rows(table: Bins, first_column: int, last_column: int, cursor: Array, cells: Array) -> None:
    """Append each row's uncommon bins at its cursor. With no `cells`, only count them."""
    for j in range(first_column, last_column):
        first, common = table.columns[j].first, table.columns[j].common
        if len(table.codes):
            codes = table.codes[j]
            for row in range(table.n_rows):
                if codes[row] != common:
                    if len(cells):
                        cells[cursor[row]] = first + codes[row]
                    cursor[row] += 1
            continue
        for cell in range(first, table.columns[j + 1].first):
            if cell != first + common:
                for k in range(table.member_start[cell], table.member_start[cell] + table.bins[cell].rows):
                    row = table.members[k] & ROW
                    if len(cells):
                        cells[cursor[row]] = cell
                    cursor[row] += 1


@kernel
def list_by_bin(codes: Array, cursors: Array, members: Array) -> None:
    for row in range(len(codes)):
        at = np.uint64(cursors[codes[row]])
        prefetch(members, at + np.uint64(16))
        members[at], cursors[codes[row]] = row, at + np.uint64(1)
