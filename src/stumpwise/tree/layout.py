"""The records and structs of arrays that kernels work on."""

from dataclasses import dataclass, make_dataclass
from typing import Any

import numpy as np

from stumpwise.core.matrix import Raw
from stumpwise.runtime.struct import Struct
from stumpwise.runtime.types import Array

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
