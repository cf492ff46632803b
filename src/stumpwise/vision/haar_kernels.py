"""Haar features and cascades, on eight windows at a time.

Windows that are neighbours in a sheet have their corners side by side in memory, whether they are separate patches
or overlap in a picture. So one vector load fetches a corner for eight of them.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.struct import Struct
from stumpwise.runtime.types import Array
from stumpwise.runtime.vectors import WIDTH, box_sums, load, mask_less, plus, spread, store, times, where_less

TILE = 256  # groups of eight windows that go through the stages together
_SAMPLE = 512  # patches that place a feature's bins
_REACH = 2.5  # standard deviations that the bins cover, each side of the mean

SPLIT = np.dtype(
    [
        ("place", "i4"),  # in its tree, whose root is 0
        ("threshold", "f4"),  # lower values go left
        ("left", "i4"),  # a later place in the tree, or 0 for a leaf
        ("right", "i4"),
        ("left_vote", "f4"),
        ("right_vote", "f4"),
    ]
)


@dataclass
class Sheet(Struct):
    """Rows of windows. A window is a position in these flat arrays, and its corners lie at fixed offsets from it."""

    sums: Array  # the integral image
    squares: Array  # that of the squared pixels
    norms: Array  # what a window's features are multiplied by; 0 if it is too flat to be looked at
    inside: Array  # the corners of the rectangle whose variance is taken
    area: int  # of that rectangle
    row_step: int


@dataclass
class Stages(Struct):
    """A cascade, laid out for one kind of sheet."""

    corners: Array  # (splits, 12): offsets, four for each rectangle
    weights: Array  # (splits, 3)
    splits: Array  # SPLIT
    starts: Array  # each stage's first split, then the number of splits
    thresholds: Array


@kernel
def normalise(sheet: Sheet, n_rows: int, length: int, most: float) -> None:
    """Set norms to 1 / (area * standard deviation), or to 0 unless 1 / deviation is below `most`."""
    area = np.float64(sheet.area)
    for row in range(n_rows):
        at = row * sheet.row_step
        a, b, c, d = at + sheet.inside[0], at + sheet.inside[1], at + sheet.inside[2], at + sheet.inside[3]
        sa, sb, sc, sd = sheet.sums[a:], sheet.sums[b:], sheet.sums[c:], sheet.sums[d:]
        qa, qb, qc, qd = sheet.squares[a:], sheet.squares[b:], sheet.squares[c:], sheet.squares[d:]
        out = sheet.norms[at:]
        for i in range(length):
            total = np.float64(np.int32(sa[i] - sb[i] - sc[i] + sd[i]))
            squared = np.float64(np.uint32(qa[i] - qb[i] - qc[i] + qd[i]))
            norm = np.float32(1 / math.sqrt(max(area * squared - total * total, 1.0)))
            out[i] = norm if area * norm < most else np.float32(0)
        for i in range(length, (length + WIDTH - 1) // WIDTH * WIDTH):
            out[i] = 0


@inline
def _feature(corners: Array, weights: Array, j: int) -> Any:
    """Feature j as a tuple, which stays in registers while a loop writes to memory."""
    c, w = corners[j], weights[j]
    return (c[0], c[1], c[2], c[3]), (c[4], c[5], c[6], c[7]), (c[8], c[9], c[10], c[11]), w[0], w[1], w[2]


@inline
def _values(sheet: Sheet, at: int, feature: Any, three: bool) -> Any:
    first = times(box_sums(sheet.sums, at, feature[0]), spread(feature[3]))
    total = plus(first, times(box_sums(sheet.sums, at, feature[1]), spread(feature[4])))
    if three:
        total = plus(total, times(box_sums(sheet.sums, at, feature[2]), spread(feature[5])))
    return times(total, load(sheet.norms, at))


@inner
def _write_values(sheet: Sheet, corners: Array, weights: Array, j: int, out: Array) -> None:
    feature = _feature(corners, weights, j)
    for group in range(len(out) // WIDTH):
        store(out, group * WIDTH, _values(sheet, group * WIDTH, feature, feature[5] != 0))


@kernel
def write_values(sheet: Sheet, corners: Array, weights: Array, out: Array, space: Array) -> None:
    """Each feature on each patch. `space` is as long as a row of `out`, rounded up to whole vectors."""
    for j in range(len(out)):
        _write_values(sheet, corners, weights, j, space)
        row = out[j]
        for i in range(len(row)):
            row[i] = space[i]


@kernel
def write_codes(
    sheet: Sheet, corners: Array, weights: Array, n: int, codes: Array, edges: Array, counts: Array, space: Array
) -> None:
    """Cut each feature on n patches into even bins, with their upper edges and rough counts. No value is kept."""
    step, n_bins = max(1, n // _SAMPLE), edges.shape[1]
    taken, last = (n + step - 1) // step, np.float32(n_bins - 1)
    for j in range(len(codes)):
        _write_values(sheet, corners, weights, j, space)
        total = squared = 0.0
        for i in range(taken):
            value = np.float64(space[np.uint64(i * step)])
            total, squared = total + value, squared + value * value
        reach = _REACH * math.sqrt(max(squared / taken - (total / taken) ** 2, 1e-12))
        low, scale, out = np.float32(total / taken - reach), np.float32(n_bins / (2 * reach)), codes[j]
        for i in range(len(space)):
            place = (space[i] - low) * scale
            place = place if place > 0 else np.float32(0)
            out[i] = np.int32(place if place < last else last)
        for k in range(n_bins):
            edges[j, k], counts[j, k] = low + (k + 1) / np.float64(scale), 0
        for i in range(taken):
            counts[j, out[np.uint64(i * step)]] += step


@inline
def _vote(sheet: Sheet, rules: Stages, j: int, groups: Array, votes: Array, three: bool, tree: bool) -> None:
    """Add a root's vote to votes[0], or write a lower split's to votes[its place]."""
    feature, split, room = _feature(rules.corners, rules.weights, j), rules.splits[j], votes.shape[1]
    threshold, left, right = spread(split.threshold), spread(split.left_vote), spread(split.right_vote)
    for k in range(len(groups)):
        if tree and split.left:
            left = load(votes, split.left * room + k * WIDTH)
        if tree and split.right:
            right = load(votes, split.right * room + k * WIDTH)
        vote = where_less(_values(sheet, groups[k], feature, three), threshold, left, right)
        if tree and split.place:
            store(votes, split.place * room + k * WIDTH, vote)
        else:
            store(votes, k * WIDTH, plus(load(votes, k * WIDTH), vote))


@inner
def _sum_stage(sheet: Sheet, rules: Stages, stage: int, groups: Array, votes: Array) -> None:
    for k in range(len(groups)):
        store(votes, k * WIDTH, spread(0.0))
    for j in range(rules.starts[stage + 1] - 1, rules.starts[stage] - 1, -1):  # children before their parents
        split = rules.splits[j]
        if split.place or split.left or split.right:
            _vote(sheet, rules, j, groups, votes, rules.weights[j, 2] != 0, True)
        elif rules.weights[j, 2] != 0:
            _vote(sheet, rules, j, groups, votes, True, False)
        else:
            _vote(sheet, rules, j, groups, votes, False, False)


@inline
def _skip(rejected: int, skipping: int) -> int:
    """A bit for each window that follows one which was looked at and rejected. The ninth is the next group's first."""
    for bit in range(WIDTH):
        skipping |= (rejected & ~skipping & (1 << bit)) << 1
    return skipping


@kernel
def scan(
    sheet: Sheet, rules: Stages, n_rows: int, length: int, skips: bool, space: Array, votes: Array, found: Array,
    totals: Array,
) -> int:  # fmt: skip
    """List the windows that pass every stage, and the last stage's sum for each. Return how many they are.

    With `skips`, the window after one that fails the first stage is passed over, as in OpenCV.
    """
    per_row, groups, masks, count, skipping = (length + WIDTH - 1) // WIDTH, space[0], space[1], 0, 0
    n_stages = len(rules.thresholds)
    for first in range(0, n_rows * per_row, TILE):
        alive = min(TILE, n_rows * per_row - first)
        for k in range(alive):
            row = (first + k) // per_row
            groups[k] = row * sheet.row_step + (first + k - row * per_row) * WIDTH
            masks[k] = mask_less(spread(0.0), load(sheet.norms, groups[k]))
        for stage in range(n_stages):
            _sum_stage(sheet, rules, stage, groups[:alive], votes)
            kept = 0
            for k in range(alive):
                sums = load(votes, k * WIDTH)
                rejected = masks[k] & mask_less(sums, spread(rules.thresholds[stage]))
                if skips and not stage:
                    skipping = _skip(rejected, skipping >> WIDTH if groups[k] % sheet.row_step else 0)
                    rejected |= skipping
                mask = masks[k] & ~rejected
                groups[kept], masks[kept] = groups[k], mask
                store(votes, kept * WIDTH, sums)
                kept += mask != 0
            alive = kept
            if not alive:
                break
        for k in range(alive):
            for bit in range(WIDTH):
                if masks[k] >> bit & 1:
                    found[count], totals[count] = groups[k] + bit, votes[0, k * WIDTH + bit]
                    count += 1
    return count
