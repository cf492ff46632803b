"""The records and structs of arrays that the kernels work on.

These words are used throughout the package:

    bin        a range of one column's values, or one category; a column's missing values have a bin too
    code       the number of a value's bin within its column
    channel    one of the sums that a tree is fitted to, such as the weight of one class
    cell       one bin's sums over a node's rows: `width` numbers, of which the first are the channels
    histogram  a cell for every bin of every column, and then one cell that stays empty
    slot       the place of a node's histogram in `SplitSearch.cells`
    step       a candidate split: the left side of the step before it, plus one more cell
    ragged     said of a bin that holds several distinct values, so that the best split may lie inside it
    panel      a group of columns whose histograms are filled together
    batch      the nodes whose splits are sought together
    stage      a kernel that each worker runs on its own share of the columns, nodes or rows

Kernels never allocate, so every array that a tree needs is made once, in `learner` and `rows`, and reached from here.
"""

from dataclasses import dataclass, make_dataclass
from typing import Any

import numpy as np

from stumpwise.data.matrix import RawMatrix
from stumpwise.runtime.jit import inline
from stumpwise.runtime.struct import Struct
from stumpwise.runtime.types import Array

# The form of a problem: what a row adds to a histogram's cell.
CLASSES = 0  # its weight, in its class's channel
PAIRS = 1  # one weight for each label, in that label's negative or positive channel
TARGETS = 2  # w and w*y; in wide cells also w*|y|, which bounds the gain inside a bin, and a count

# The criteria, whose formulas are in `gains`.
GINI, ENTROPY, ERROR, NORMALISER, SQUARED = range(5)

# Shares of a node's weight below this are rounding noise, and gains closer than this are tied.
TINY = 1e-12

# Flags of a step in the split search.
CONTINUES = 1  # add the step's cell to the running sums, rather than start them from it
RAGGED = 2  # the cell holds several distinct values, so a better split may lie inside it

# An entry of Bins.members is a row's number, with its top bit set if the next entry has a greater value.
LAST_OF_VALUE = 1 << 31
ROW = LAST_OF_VALUE - 1

# Bins.member_start holds the place of a sorted list, or UNLISTED, or UNSORTED minus the place of an unsorted list.
UNLISTED, UNSORTED = -1, -2

SPARE_ROWS = 8  # after a panel's last row, so that eight bytes can be read at any row


def _record(**fields: str) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


# A node, as the finished model keeps it.
NODE = _record(
    column="i4",  # -1 in a leaf
    left="i4",  # counted from the tree's root; the right child follows it
    threshold="f8",  # values up to this go left
    category_set="i4",  # -1 unless the split is on a set of categories
    missing_left="?",
    output="i4",  # the first score that a leaf adds to
    rows="f8",  # training rows that reached the node, times any `subsample`
    weight="f8",  # their boosting weight
    gain="f8",  # weight times the fall in impurity
)

# What a node needs only while its tree grows.
WORK = _record(
    start="i8",  # its rows are order[start:stop]
    stop="i8",
    listed="?",  # false where they are not written out: a root with every row, or a stump's larger side
    derived="?",  # its histogram is its parent's less its sibling's
    label="i4",  # what WeightedRows.label holds for its rows
    depth="i4",
    path="i8",  # the turns that lead to it from the root, which name it however the nodes are numbered
    light="i4",  # in a shard of the rows: 1 if the left child is to count as the smaller, 0 if the right
    slot="i4",  # of its histogram, or -1 if it has none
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
    bins="i8",  # how many, not counting the bin of missing values, which comes last
    missing="i8",  # rows with a missing value
    categorical="?",
    halved="?",  # its categories 2k and 2k + 1 are one, whose rows were divided at random
    direction="i1",  # 1 if a tree's votes may only rise with it, -1 if they may only fall, or else 0
    ragged="?",  # the exact search must look inside some of its bins
    common="i8",  # the code of its commonest value, whose cell is found by subtraction when rows are kept as lists
    step="i8",  # its first step in the split search
)

BIN = _record(
    low="f8",  # the least and greatest of its training values
    high="f8",
    edge="f8",  # the threshold between it and the next bin; infinite for a column's last
    rows="i4",
    column="i4",
)

# The settings of a tree, and then the counters that change while it grows.
SPEC = _record(
    form="i8",
    criterion="i8",
    channels="i8",  # of a cell, not counting its row count
    width="i8",  # of a cell; where min_leaf > 1 its last entry counts rows
    min_leaf="i8",  # rows
    min_split="i8",  # rows
    min_share="f8",  # of the root's weight, in a leaf
    min_weight="f8",  # that share of this tree's root
    max_depth="i8",
    max_leaves="i8",  # 0 for no limit
    exact="?",  # splits may fall between any two values, and not only between bins
    shard="?",  # these are only some of the rows, so a node may have none
    subtract="?",  # a histogram may be found as its parent's less its sibling's
    hold_rows="i8",  # a node with fewer rows is not worth keeping a histogram for
    n_columns="i8",  # to draw for each node; 0 for all
    block_rows="i8",  # rows are summed in blocks of this many, or a million equal weights would all round one way
    shared_rows="i8",  # all workers share the passes over a node of this many rows
    alone="?",  # the first thread does every worker's share
    seed="i8",
    finished="?",
    n_nodes="i8",
    n_batch="i8",  # this and the rest count the entries of `Queues`
    n_jobs="i8",
    n_pending="i8",
    n_chosen="i8",
    n_free="i8",
)

# A summary of one worker's gains for one node, so that other threads need not fetch them all from that worker's cache.
PEAK = _record(
    edge="f8",  # its best gain at an edge, or on a set of categories
    bound="f8",  # its greatest bound
    first="i4",  # no step outside first:stop has a gain or bound that comes up to `edge`
    stop="i4",
    inside="f8",  # its best gain inside a bin, which may be another worker's
)

# A histogram to make.
JOB = _record(
    node="i8",
    start="i8",  # it sums the picked rows start:stop
    stop="i8",
    sibling="i8",  # the node whose histogram is then found by subtraction from the one in `parent_slot`, or -1
    parent_slot="i8",
    carried="?",  # the rows are corrections to the last round's histogram, as `reweight` explains
)


# The fields of a `RawMatrix` as a struct, so that a `Worker` can hold them.
RawStruct = make_dataclass("RawStruct", RawMatrix._fields, bases=(Struct,))


@dataclass
class Bins(Struct):
    """The matrix by column."""

    columns: Array  # COLUMN, with one more to close the last
    bins: Array  # BIN
    steps: Array  # the cells that the split search adds up, in order
    flags: Array  # of each step: CONTINUES and RAGGED
    codes: Array  # (columns, rows padded to 64); empty for sparse input, which lists every bin but zero's
    members: Array  # bins' rows, sorted by value when first needed
    member_start: Array  # for each bin its place in members; then the first free place
    n_rows: int


@dataclass
class Panels(Struct):
    """The matrix by row, in groups of columns whose histograms fit the fastest cache."""

    first: Array  # each panel's first column
    codes: Array  # (panels, rows, columns); empty when rows are kept as lists
    indptr: Array  # (panels, rows + 1): where each row's list starts in `cells`; empty when rows are kept as codes
    cells: Array  # each row's bins, other than the common ones


@dataclass
class WeightedRows(Struct):
    """The rows' weights and their places in the tree."""

    weights: Array  # (rows, 1 or channels); the true weight is this times its channel's scale
    scale: Array  # of each channel
    channel: Array  # each row's class; empty for many labels and for regression
    targets: Array  # empty except for regression
    draws: Array  # how many times each row was drawn; empty means once
    order: Array  # row numbers, with each node's together and ascending
    label: Array  # marks each row's node, for the exact search; empty if that needs no marks


@dataclass
class PickedRows(Struct):
    """Rows on their way into a histogram, packed together so that each panel reads them in sequence.

    A regression's row packs only w and w y, even for a wide cell, if the other two follow: |w y| and a count of 1. That
    saves a tenth on tall tables. They do not follow for rows that are drawn, or that correct a carried histogram.
    """

    rows: Array
    values: Array  # what each row adds to its cell
    channel: Array
    draws: Array


@dataclass
class GrowingTree(Struct):
    """The tree so far."""

    spec: Array  # one SPEC
    nodes: Array  # NODE
    work: Array  # WORK
    sums: Array  # (nodes, width)
    sets: Array  # (nodes, bytes): a bit for each category that goes left
    leaves: Array  # of the finished tree

    def enlarge(self) -> None:
        """Double the room for nodes."""
        for name in ("nodes", "work", "sums", "sets", "leaves"):
            old = getattr(self, name)
            setattr(self, name, np.concatenate([old, np.zeros_like(old)], dtype=old.dtype))


@dataclass
class Queues(Struct):
    """Which nodes are at which stage."""

    batch: Array  # being searched
    jobs: Array  # JOB: the histograms that the batch needs
    pending: Array  # with a split found but not made
    chosen: Array  # being split
    free: Array  # histogram slots
    usable: Array  # the columns to draw from


@dataclass
class SplitSearch(Struct):
    """The split search's results for each node of a batch."""

    cells: Array  # (slots, bins * width): the histograms
    batch: Array  # the same array as Queues.batch
    allowed: Array  # (batch, columns); empty when every column is
    gains: Array  # (batch, steps)
    bounds: Array  # the most that a split inside the step's bin could gain; once opened, what it does gain
    places: Array  # where in the bin, or in which order of categories, that split lies
    peaks: Array  # PEAK, for each worker and node


@dataclass
class Scratch(Struct):
    """One thread's working space."""

    reals: Array  # `gains` works in the first REALS rows, and its callers keep gains and bounds in the next two
    left: Array  # each channel's running sums, and room for one more
    keys: Array  # for `sort_items`
    items: Array  # rows 0 to 3 are for `sort_items`, row 4 counts up from zero, and 5 and 6 are for categories
    cells: Array  # for the values inside one bin, or for one column's categories
    flags: Array  # of the steps inside a bin, and in its second half those of categories
    spill: int  # where its own stretch of Bins.members starts, for sorted lists that are not kept
    grid: Array  # a panel's histogram, with the same room for every column
    sides: Array  # for the split being made, the side that each bin code goes to
    codes: Array  # of one sparse column


@dataclass
class Team(Struct):
    """What it takes to share a pass over one node's rows."""

    task_queue: Array
    workers: Array  # the address of each `Worker`
    program: Array  # the pass's address and argument
    partial: Array  # (workers, blocks, sums): what each block of rows came to
    space: Scratch  # the first worker's


@dataclass
class Worker(Struct):
    """All that one thread's share of a stage needs."""

    table: Bins
    raw: Any  # RawStruct
    panels: Panels
    rows: WeightedRows
    picked: PickedRows
    tree: GrowingTree
    queues: Queues
    search: SplitSearch
    team: Team
    space: Scratch
    origins: Array  # where each column starts in a histogram
    factors: Array  # by which a carried histogram is scaled, repeated to make long vector loops
    categorical: Array  # its categorical columns
    number: int  # of this worker
    count: int  # of all workers
    first_panel: int  # its panels are first_panel:last_panel
    last_panel: int
    first: int  # and their columns are first:last
    last: int


@inline
def in_set(bits: Array, code: int) -> bool:
    """Whether a category is in a set, which has a bit for each."""
    return (bits[code >> 3] >> (code & 7)) & 1 == 1
