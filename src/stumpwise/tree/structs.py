"""The records and structs of arrays that kernels work on."""

from dataclasses import dataclass, make_dataclass
from typing import Any

import numpy as np

from stumpwise.data.matrix import Raw
from stumpwise.runtime.intrinsics import leading_zeros, mask_between, prefetch, trailing_zeros
from stumpwise.runtime.jit import inline, inner
from stumpwise.runtime.struct import Struct
from stumpwise.runtime.types import Array

# MERGED tree.structs: The records and structs of arrays that kernels work on.


# What a row adds to a histogram cell.
CLASSES = 0  # its weight, in its class's channel
PAIRS = 1  # one weight for each label, in that label's negative or positive channel
TARGETS = 2  # w and w*y; in wide cells also w*|y|, which bounds the gain inside a bin, and a count

GINI, ENTROPY, ERROR, NORMALISER, SQUARED = range(5)

# Shares of a node's weight below this are rounding noise, and gains closer than this are tied.
TINY = 1e-12

# Flags of a step in the split search.
CONTINUES = 1  # add the step's cell to the running sums, rather than start them from it
RAGGED = 2  # the cell holds several distinct values, so a better split may lie inside it

LAST_OF_VALUE = 1 << 31  # on a row in a sorted list: the next row has a greater value
ROW = LAST_OF_VALUE - 1
SPARE_ROWS = 8  # after a panel's last, so that eight bytes can be read at any row
UNLISTED, UNSORTED = -1, -2  # in Bins.member_start: no list; or, less its place, a list that is yet to be sorted


def _record(**fields: str) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


NODE = _record(
    column="i4",  # -1 in a leaf
    left="i4",  # counted from the tree's root; the right child follows it
    threshold="f8",  # values up to this go left
    category_set="i4",  # -1 unless the split is on a set of categories
    missing_left="?",
    output="i4",  # the first score that a leaf adds to
    rows="f8",  # training rows that reached the node
    weight="f8",  # their boosting weight
    gain="f8",  # weight times the fall in impurity
)

# What a node needs only while its tree grows.
WORK = _record(
    start="i8",  # its rows are order[start:stop]
    stop="i8",
    listed="?",  # false where they are not written out: a root with every row, or a stump's larger side
    derived="?",  # its histogram is its parent's less its sibling's
    label="i4",  # what Rows.label holds for its rows
    depth="i4",
    path="i8",  # names the node however the tree is numbered
    light="i4",  # in a shard of the rows: 1 if the left child is to count as the smaller, 0 if the right
    slot="i4",  # its histogram
    cut="i4",  # the last bin with rows that go left
    inside="?",  # the threshold lies inside that bin
    reference="f8",  # the weight that its histogram's rounding errors are proportional to
    mean="f8",  # of regression targets, as are the rest
    variance="f8",
    spread="f8",  # the sum of squares that the variance's rounding errors are proportional to
    reach="f8",  # at least the greatest distance from the mean
)

COLUMN = _record(
    first="i8",  # its first bin among all columns' bins
    bins="i8",  # not counting the bin of missing values, which comes last
    missing="i8",  # rows with a missing value
    categorical="?",
    halved="?",  # its categories 2k and 2k + 1 are one, whose rows were divided at random
    ragged="?",  # an exact search must look inside some of its bins
    common="i8",  # the bin that is found by subtraction when rows are kept as lists
    step="i8",  # its first step in the split search
)

BIN = _record(low="f8", high="f8", edge="f8", rows="i4", column="i4")

SPEC = _record(
    form="i8",
    criterion="i8",
    channels="i8",  # of a cell, not counting its row count
    width="i8",  # of a cell; where min_leaf > 1 its last entry counts rows
    min_leaf="i8",
    min_split="i8",
    min_share="f8",  # of the root's weight, in a leaf
    min_weight="f8",
    max_depth="i8",
    max_leaves="i8",  # 0 for no limit
    exact="?",
    shard="?",  # these are only some of the rows, so a node may have none
    subtract="?",  # a histogram may be found as its parent's less its sibling's
    hold_rows="i8",  # a node with fewer rows is not worth keeping a histogram for
    n_columns="i8",  # to draw for each node; 0 for all
    block_rows="i8",  # summed by themselves, or a million equal weights would round one way
    shared_rows="i8",  # all workers share the passes over a node of this many rows
    alone="?",  # the first thread does every worker's share
    seed="i8",
    finished="?",
    n_nodes="i8",
    n_batch="i8",
    n_jobs="i8",
    n_pending="i8",
    n_chosen="i8",
    n_free="i8",
)

# What one worker found for one node. It spares the others a look at gains that are in that worker's cache.
PEAK = _record(
    edge="f8",  # its best gain at an edge, or on a set of categories
    bound="f8",  # its greatest bound
    first="i4",  # no step outside first:stop has a gain or bound that comes up to `edge`
    stop="i4",
    inside="f8",  # its best gain inside a bin, which may be another worker's
)

# A histogram to make from the picked rows start:stop.
JOB = _record(node="i8", start="i8", stop="i8", sibling="i8", parent_slot="i8", carried="?")


Values = make_dataclass("Values", Raw._fields, bases=(Struct,))  # the same, for as long as a fit lasts


@dataclass
class Bins(Struct):
    """The matrix by column."""

    columns: Array  # COLUMN, with one more to close the last
    bins: Array  # BIN
    steps: Array  # the cells that the split search adds up, in order
    flags: Array
    codes: Array  # (columns, rows padded to 64); empty for sparse input, which lists every bin but zero's
    members: Array  # bins' rows, sorted by value when first needed
    member_start: Array  # for each bin its place in members; then the first free place
    n_rows: int


@dataclass
class Panels(Struct):
    """The matrix by row, in groups of columns whose histograms fit the fastest cache."""

    first: Array  # each panel's first column
    codes: Array  # (panels, rows, columns); empty when rows are kept as lists
    indptr: Array  # (panels, rows + 1)
    cells: Array  # each row's bins, other than the common ones


@dataclass
class Rows(Struct):
    """The rows' weights and their places in the tree."""

    weights: Array  # (rows, 1 or channels); the true weight is this times its channel's scale
    scale: Array
    channel: Array
    targets: Array
    copies: Array  # times each row was drawn; empty means once
    order: Array
    label: Array


@dataclass
class Picked(Struct):
    """Rows on their way into a histogram, packed together so that each panel reads them in sequence."""

    rows: Array
    values: Array
    channel: Array
    copies: Array


@dataclass
class Growing(Struct):
    """The tree so far."""

    spec: Array  # one SPEC
    nodes: Array
    work: Array
    sums: Array  # (nodes, width)
    sets: Array  # (nodes, bytes): a bit for each category that goes left
    leaves: Array  # of the finished tree

    def enlarge(self) -> None:
        for name in ("nodes", "work", "sums", "sets", "leaves"):
            old = getattr(self, name)
            setattr(self, name, np.concatenate([old, np.zeros_like(old)], dtype=old.dtype))


@dataclass
class Queues(Struct):
    """Which nodes are at which stage."""

    batch: Array  # being searched
    jobs: Array
    pending: Array  # with a split found but not made
    chosen: Array  # being split
    free: Array  # histogram slots
    usable: Array  # the columns to draw from


@dataclass
class Search(Struct):
    """The split search's results for each node of a batch."""

    cells: Array  # (slots, bins * width): the histograms
    batch: Array
    allowed: Array  # (batch, columns); empty when every column is
    gains: Array  # (batch, steps)
    bounds: Array  # the most that a split inside the step's bin could gain; once opened, what it does gain
    places: Array  # where in the bin, or in which order of categories, that split lies
    peaks: Array  # PEAK, for each worker and node


@dataclass
class Scratch(Struct):
    """One thread's working space."""

    reals: Array
    left: Array  # each channel's running sums, and room for one more
    keys: Array
    items: Array
    cells: Array
    flags: Array
    spill: int  # its own stretch of Bins.members
    grid: Array  # a panel's histogram, with the same room for every column
    sides: Array
    codes: Array  # of one sparse column


@dataclass
class Team(Struct):
    """What it takes to share a pass over one node's rows."""

    task_queue: Array
    workers: Array  # their addresses
    program: Array  # the pass's address and argument
    partial: Array  # (workers, blocks, sums): what each block of rows came to
    space: Scratch  # the first worker's


@dataclass
class Worker(Struct):
    """All that one thread's share of a stage needs."""

    table: Bins
    raw: Any
    panels: Panels
    rows: Rows
    picked: Picked
    tree: Growing
    queues: Queues
    search: Search
    team: Team
    space: Scratch
    origins: Array  # where each column starts in a histogram
    factors: Array  # by which a carried histogram is scaled, repeated to make long vector loops
    categorical: Array  # among its columns
    number: int
    count: int
    first_panel: int
    last_panel: int
    first: int  # column
    last: int


# MERGED tree.feature_values: Reading and ordering the matrix's own values.


_SHORT = 24  # insertion sort wins below this
_DIGIT_BITS = 11
_SINGLE = 1 << 29  # a float32's last bit, among a double's
_LEAST_SINGLE = 1e-30
SORT_SPACE = (1 << _DIGIT_BITS) + 2  # the least length of the work arrays


@inline
def value_at(raw: Raw, row: int, column: int) -> float:
    at = row * raw.row_step + column * raw.column_step
    if len(raw.indptr):
        at, stop = raw.indptr[row], raw.indptr[row + 1]
        high = stop
        while at < high:
            middle = (at + high) >> 1
            if raw.indices[middle] < column:
                at = middle + 1
            else:
                high = middle
        if at == stop or raw.indices[at] != column:
            return 0.0
    return np.float64(raw.singles[np.uint64(at)]) if len(raw.singles) else raw.doubles[np.uint64(at)]


@inline
def prefetch_value(raw: Raw, row: int, column: int) -> None:
    at = row * raw.row_step + column * raw.column_step
    if len(raw.singles):
        prefetch(raw.singles, at)
    else:
        prefetch(raw.doubles, at)


@inline
def _copy_strided(source: Array, at: int, step: int, ahead: int, out: Array) -> None:
    for i in range(len(out)):
        out[i] = source[np.uint64(at + i * step)]
    for i in range(len(out) if ahead else 0):
        prefetch(source, at + ahead + i * step)


@inline
def copy_stretch(raw: Raw, start: int, column: int, prefetching: bool, out: Array) -> None:
    """Of a dense column. The processor cannot foresee the next stretch of a row-major matrix, so it can be told."""
    at, ahead = (
        start * raw.row_step + column * raw.column_step,
        len(out) * raw.row_step * (prefetching and raw.row_step > 1),
    )
    if len(raw.singles):
        _copy_strided(raw.singles, at, raw.row_step, ahead, out)
    else:
        _copy_strided(raw.doubles, at, raw.row_step, ahead, out)


@inline
def _end_of_rounding(value: float) -> float:
    """The greatest double that rounds to a float32 of at most `value`, which is normal in both."""
    bits, half = np.float64(value).view(np.int64), _SINGLE >> 1
    below = (bits if value > 0 else bits + (_SINGLE - 1)) & -_SINGLE
    short = half - ((below & _SINGLE) != 0)  # halfway, it rounds to the even neighbour
    return np.int64(below + short if value > 0 else below - short).view(np.float64)


@inline
def _is_short(single: float) -> bool:
    """Whether a float32 stands for a decimal of at most five digits."""
    scale = 10.0 ** (4 - np.floor(np.log10(max(abs(single), _LEAST_SINGLE))))
    return np.float64(np.float32(np.rint(single * scale) / scale)) == single


@inner
def midpoint(low: float, high: float) -> float:
    """A threshold that `low` passes and `high` does not, even for adjacent or infinite floats.

    New values often lie just halfway, as 1.2 does between 1.1 and 1.3. So the threshold is put where rounding to
    float32 changes, as in effect scikit-learn's is, and a value goes one way in either precision. It stays halfway
    where both precisions hold that exactly, and between float32 values that are no short decimals.
    """
    middle = low / 2 + high / 2
    if (
        abs(middle) > _LEAST_SINGLE
        and max(abs(low), abs(high)) < 1 / _LEAST_SINGLE
        and np.rint(4 * middle) != 4 * middle
    ):
        below, above = np.float64(np.float32(low)), np.float64(np.float32(high))
        if below != low or above != high or (_is_short(low) and _is_short(high)):
            theirs = below / 2 + above / 2
            near = abs(theirs - middle) <= abs(middle) * 2.0**-23
            moved = _end_of_rounding(theirs if near else np.float64(np.float32(middle)))
            middle = moved if low <= moved < high else middle
    return middle if low <= middle < high else low


@inline
def in_set(bits: Array, code: int) -> bool:
    return (bits[code >> 3] >> (code & 7)) & 1 == 1


@inline
def sort_key(value: float) -> int:
    """An unsigned integer that sorts as the value does, with both zeros equal and NaN last."""
    bits = np.float64(value + 0.0).view(np.int64) if value == value else np.int64(0x7FFFFFFFFFFFFFFF)
    return np.uint64(bits ^ ((bits >> 63) | np.int64(-0x8000000000000000)))  # type: ignore[return-value]


@inner
def sort_items(keys: Array, items: Array, count: int) -> None:
    """Stable sort of items[0, :count] by keys[0]. keys[1] and items[1:4] are work space.

    A bin's values are spread almost evenly, so one pass that deals them by leading bits nearly sorts them.
    """
    key, item, dealt_key, dealt_item, ends, stack = keys[0], items[0], keys[1], items[1], items[2], items[3]
    stack[0], stack[1] = 0, count
    top = 2 if count > _SHORT else 0
    while top:
        top -= 2
        start, stop = np.int64(stack[top]), np.int64(stack[top + 1])
        low = high = key[start]
        for k in range(start, stop):
            low, high = min(low, key[k]), max(high, key[k])
        if low == high:
            continue
        bits = min(_DIGIT_BITS, 64 - leading_zeros(stop - start))
        shift = np.uint64(max(0, 64 - leading_zeros(high - low) - bits))
        digits = np.int64((high - low) >> shift) + 1
        for digit in range(digits):
            ends[digit] = 0
        for k in range(start, stop):
            ends[(key[k] - low) >> shift] += 1
        at = start
        for digit in range(digits):
            size = np.int64(ends[digit])
            if size > _SHORT:
                stack[top], stack[top + 1] = at, at + size
                top += 2
            ends[digit] = at
            at += size
        for k in range(start, stop):
            place = ends[(key[k] - low) >> shift]
            ends[(key[k] - low) >> shift] = place + 1
            dealt_key[place], dealt_item[place] = key[k], item[k]
        for k in range(start, stop):
            key[k], item[k] = dealt_key[k], dealt_item[k]
    for k in range(1, count):
        moving_key, moving_item, gap = key[k], item[k], k
        while gap > 0 and key[gap - 1] > moving_key:
            key[gap], item[gap] = key[gap - 1], item[gap - 1]
            gap -= 1
        key[gap], item[gap] = moving_key, moving_item


@inner
def select_rows(codes: Array, n_rows: int, low: int, high: int, also: int, out: Array) -> int:
    """List the rows whose code is in low..high or equals `also`, testing 64 at a time."""
    count = 0
    for start in range(0, n_rows, 64):
        mask = mask_between(codes, start, low, high) | mask_between(codes, start, also, also)
        if n_rows - start < 64:
            mask &= (1 << (n_rows - start)) - 1
        while mask:
            out[np.uint64(count)] = start + trailing_zeros(mask)
            count += 1
            mask &= mask - 1
    return count
