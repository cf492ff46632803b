"""Haar features (Viola and Jones 2001), and the kernels that compute them and run a cascade on them.

A Haar feature compares the brightness of neighbouring rectangles in a window, such as the eyes and the cheeks:

    feature = (w1 S(r1) + w2 S(r2) + w3 S(r3)) / (A σ)

S(r) is the sum of the pixels in the rectangle r, and w its weight. A and σ are the area and the pixels' standard
deviation of the window less its one-pixel border. The weights cancel on a flat patch and σ divides out the contrast, so
the lighting changes no feature.

The integral image I(x, y) is the sum of all pixels above y and left of x. With it, a rectangle of any size costs four
look-ups:

    S(r) = I(left, top) - I(right, top) - I(left, bottom) + I(right, bottom)

A second integral image, of the squared pixels, gives A σ = sqrt(A Σp² - (Σp)²) in the same way. Both are kept in 32
bits and may wrap around, since the differences are still exact.

The kernels work on eight windows at a time. The integral images are laid out so that neighbouring windows have their
corners side by side in memory, whether they are separate patches (`Patches`) or overlap in a picture (`detection`). One
vector load then fetches a corner for all eight.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stumpwise.runtime.intrinsics import (
    WIDTH,
    box_sums,
    broadcast_float,
    load,
    mask_less,
    plus,
    store,
    times,
    where_less,
)
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.struct import Struct
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array

# A rectangle is left, top, width and height. A feature with two has a third of no size and no weight.
FEATURE = np.dtype([("rectangles", "i4", (3, 4)), ("weights", "f4", 3)])
# A test of one feature. A stump has one split, and the small trees of some of OpenCV's cascades have several.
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

LEAST_SIDE, MOST_SIDE = 3, 256  # a window's sum of squared pixels must fit in 32 bits
LEAST_CONTRAST = 10  # OpenCV looks only at windows whose pixels have a greater standard deviation
TILE = 256  # groups of eight windows that go through the stages together
_BLOCK_CELLS = 1 << 24  # values that a thread computes in one call, which Ctrl-C must wait for
_BIN_SAMPLE = 512  # about so many patches place a feature's bins
_BIN_REACH = 2.5  # standard deviations that the bins cover, each side of the mean

# Viola and Jones's five shapes, measured in cells. The first rectangle is the whole, and the weights cancel it out: so
# edge_x is -(left + right) + 2 right, which is the right half less the left.
_NO_RECTANGLE = (0, 0, 0, 0)
SHAPES = {
    "edge_x": ([(0, 0, 2, 1), (1, 0, 1, 1), _NO_RECTANGLE], (-1, 2, 0)),
    "edge_y": ([(0, 0, 1, 2), (0, 1, 1, 1), _NO_RECTANGLE], (-1, 2, 0)),
    "line_x": ([(0, 0, 3, 1), (1, 0, 1, 1), _NO_RECTANGLE], (-1, 3, 0)),
    "line_y": ([(0, 0, 1, 3), (0, 1, 1, 1), _NO_RECTANGLE], (-1, 3, 0)),
    "diagonal": ([(0, 0, 2, 2), (0, 0, 1, 1), (1, 1, 1, 1)], (-1, 2, 2)),
}
_UNIT_FEATURES = np.array(list(SHAPES.values()), FEATURE)


def check_counts(**counts: object) -> None:
    for name, count in counts.items():
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"{name} must be a whole number from 1 up, not {count!r}")


def check_max_features(max_features: int | None) -> None:
    if max_features is not None:
        check_counts(max_features=max_features)


class Window(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width} x {self.height}"

    @classmethod
    def of(cls, patches: Array) -> "Window":
        return cls(patches.shape[-1], patches.shape[-2]).checked()

    def checked(self) -> "Window":
        if not LEAST_SIDE <= min(self) <= max(self) <= MOST_SIDE:
            raise ValueError(f"a window's sides must be from {LEAST_SIDE} to {MOST_SIDE} pixels, not {self}")
        return self


class Catalogue:
    """Every shape at every size and place in a window, by number.

    A window of 24 x 24 has 162,336 features, and a large one has too many to list. So only the blocks are listed, one
    for each shape and size of cell. Within a block, features are numbered by their places, row by row.
    """

    def __init__(self, window: Window) -> None:
        self._shape, heights, widths = np.indices((len(_UNIT_FEATURES), window.height, window.width)).reshape(3, -1)
        self._cell = np.column_stack([widths, heights]) + 1
        extents = _UNIT_FEATURES["rectangles"][self._shape, 0, 2:] * self._cell  # the whole feature's width and height
        self._places = np.maximum(np.array(window) - extents + 1, 0)  # how many there are, across and down
        self._starts = np.append(0, self._places.prod(axis=1).cumsum())  # each block's first number

    def __len__(self) -> int:
        return int(self._starts[-1])

    def draw(self, most: int | None, random: np.random.Generator) -> Array:
        """The numbers of all features, or of `most` of them."""
        if most is None or most >= len(self):
            return np.arange(len(self))
        return np.sort(random.choice(len(self), most, replace=False))

    def features(self, numbers: Array) -> Array:
        """The features of these numbers, as an array of FEATURE."""
        block = self._blocks(numbers)
        top, left = np.divmod(numbers - self._starts[block], self._places[block, 0])
        features = _UNIT_FEATURES[self._shape[block]]
        features["rectangles"] *= np.tile(self._cell[block], 2)[:, None]
        used = features["weights"] != 0  # an unused third rectangle stays all zeros
        features["rectangles"][..., :2] += np.stack([left, top], axis=1)[:, None] * used[..., None]
        return features

    def shapes(self, numbers: Array) -> Array:
        """The name of each feature's shape."""
        return np.array(list(SHAPES))[self._shape[self._blocks(numbers)]]

    def _blocks(self, numbers: Array) -> Array:
        return np.searchsorted(self._starts, numbers, "right") - 1


# Integral images


@dataclass
class IntegralImages(Struct):
    """The integral images under rows of windows.

    A window is a position in these flat arrays, and its corner points lie at fixed offsets from that position.
    """

    sums: Array  # the integral image
    squares: Array  # that of the squared pixels
    norms: Array  # 1 / (A σ) for each window; 0 if it is too flat to be looked at
    inside: Array  # the offsets of the corners of the rectangle whose variance is taken
    area: int  # A, of that rectangle
    row_step: int  # from a window to the one in the next row


def corner_points(rectangles: Array, window: Window) -> Array:
    """Each rectangle's four corners, numbered row by row among the window's (height + 1) x (width + 1)."""
    left, top, width, height = np.moveaxis(rectangles, -1, 0)
    first, down = top * (window.width + 1) + left, height * (window.width + 1)
    return np.stack([first, first + width, first + down, first + down + width], axis=-1)


def empty_integrals(window: Window, offsets: Array, length: int, row_step: int, n_norms: int) -> IntegralImages:
    """Integral images of zeros, whose windows have their corner points at these offsets."""
    inside = np.array([1, 1, window.width - 2, window.height - 2])  # OpenCV leaves the border out of the variance
    sums, squares = np.zeros((2, length), np.int32)
    norms, corners = np.zeros(n_norms, np.float32), offsets[corner_points(inside, window)]
    return IntegralImages(sums, squares, norms, corners, int(inside[2] * inside[3]), row_step)


class Patches:
    """The integral images of patches of one size, on which any feature costs a few additions.

    They are stored as an array of shape (height + 1, width + 1, patches), so the patches form one row of windows.
    """

    def __init__(self, patches: Array, skip_flat: bool = False) -> None:
        """`patches` is bytes, of shape (count, height, width). With `skip_flat`, no cascade accepts a flat one."""
        (self.count, height, width), self.window = patches.shape, Window.of(patches)
        self.padded = -(-max(self.count, 1) // (8 * WIDTH)) * 8 * WIDTH  # rounded up, as the engine pads its columns
        self.offsets = np.arange((height + 1) * (width + 1)) * self.padded
        self.integrals = empty_integrals(
            self.window, self.offsets, len(self.offsets) * self.padded, self.padded, self.padded
        )
        for power, flat in enumerate((self.integrals.sums, self.integrals.squares), 1):
            integral = flat.reshape(height + 1, width + 1, -1)
            integral[1:, 1:, : self.count] = patches.transpose(1, 2, 0)
            integral **= power
            for lines in (integral, integral.swapaxes(0, 1)):  # running sums down, and then across
                for before, line in zip(lines, lines[1:], strict=False):  # many times faster than cumsum
                    line += before
        normalise(self.integrals, 1, self.count, 1 / LEAST_CONTRAST if skip_flat else math.inf)

    def locate(self, features: Array) -> tuple[Array, Array]:
        """Features as kernels take them: their corners' offsets and their weights."""
        corners = self.offsets[corner_points(features["rectangles"], self.window)]
        return corners.reshape(-1, 12), features["weights"].copy()

    def values(self, features: Array, out: Array | None = None) -> Array:
        """A row for each feature and a column for each patch."""
        out = np.empty((len(features), self.count), np.float32) if out is None else out
        write_values(self.integrals, *self.locate(features), out, np.empty(self.padded, np.float32))
        return out

    def in_blocks(self, n_features: int, threads: ThreadPool, task: Callable[[slice], object]) -> None:
        """Call `task`, on the pool's threads, for slices that cover the features."""
        step = threads.size * max(1, _BLOCK_CELLS // self.padded)
        for start in range(0, n_features, step):

            def share(worker: int, start: int = start) -> None:
                first, stop = threads.share(min(step, n_features - start), worker)
                task(slice(start + first, start + stop))

            threads.run(share)


# Kernels: the values of features


@kernel
def normalise(integrals: IntegralImages, n_rows: int, length: int, most: float) -> None:
    """Set the norms of `n_rows` rows of `length` windows to 1 / (A σ), or to 0 unless 1 / σ is below `most`."""
    area = np.float64(integrals.area)
    for row in range(n_rows):
        at = row * integrals.row_step
        a, b, c, d = (
            at + integrals.inside[0],
            at + integrals.inside[1],
            at + integrals.inside[2],
            at + integrals.inside[3],
        )
        sa, sb, sc, sd = integrals.sums[a:], integrals.sums[b:], integrals.sums[c:], integrals.sums[d:]
        qa, qb, qc, qd = integrals.squares[a:], integrals.squares[b:], integrals.squares[c:], integrals.squares[d:]
        out = integrals.norms[at:]
        for i in range(length):
            # Casting back to 32 bits undoes any wrapping of the integral images.
            total = np.float64(np.int32(sa[i] - sb[i] - sc[i] + sd[i]))
            squared = np.float64(np.uint32(qa[i] - qb[i] - qc[i] + qd[i]))
            norm = np.float32(1 / math.sqrt(max(area * squared - total * total, 1.0)))
            out[i] = norm if area * norm < most else np.float32(0)
        for i in range(length, (length + WIDTH - 1) // WIDTH * WIDTH):  # past the row's end, nothing may pass
            out[i] = 0


@inline
def _load_feature(corners: Array, weights: Array, j: int) -> Any:
    """Feature j as a tuple, which stays in registers while a loop writes to memory."""
    c, w = corners[j], weights[j]
    return (c[0], c[1], c[2], c[3]), (c[4], c[5], c[6], c[7]), (c[8], c[9], c[10], c[11]), w[0], w[1], w[2]


@inline
def _feature_values(integrals: IntegralImages, at: int, feature: Any, three: bool) -> Any:
    """The feature on the eight windows from position `at`. `three` says whether it has a third rectangle."""
    first = times(box_sums(integrals.sums, at, feature[0]), broadcast_float(feature[3]))
    total = plus(first, times(box_sums(integrals.sums, at, feature[1]), broadcast_float(feature[4])))
    if three:
        total = plus(total, times(box_sums(integrals.sums, at, feature[2]), broadcast_float(feature[5])))
    return times(total, load(integrals.norms, at))


@inner
def _write_values(integrals: IntegralImages, corners: Array, weights: Array, j: int, out: Array) -> None:
    feature = _load_feature(corners, weights, j)
    for group in range(len(out) // WIDTH):
        store(out, group * WIDTH, _feature_values(integrals, group * WIDTH, feature, feature[5] != 0))


@kernel
def write_values(integrals: IntegralImages, corners: Array, weights: Array, out: Array, space: Array) -> None:
    """Each feature on each patch. `space` is as long as a row of `out`, rounded up to whole vectors."""
    for j in range(len(out)):
        _write_values(integrals, corners, weights, j, space)
        row = out[j]
        for i in range(len(row)):
            row[i] = space[i]


@kernel
def write_codes(
    integrals: IntegralImages,
    corners: Array,
    weights: Array,
    n: int,
    codes: Array,
    edges: Array,
    counts: Array,
    space: Array,
) -> None:
    """Bin each feature on n patches for the tree engine: write its codes, its bins' upper edges and their rough counts.

    The bins are of equal width around the mean of a sample, and the two at the ends take all that lies beyond. That
    needs no sorting, and one feature's values at a time, in `space`, so the matrix of values never exists.
    """
    step, n_bins = max(1, n // _BIN_SAMPLE), edges.shape[1]
    taken, last = (n + step - 1) // step, np.float32(n_bins - 1)
    for j in range(len(codes)):
        _write_values(integrals, corners, weights, j, space)
        total = squared = 0.0
        for i in range(taken):
            value = np.float64(space[np.uint64(i * step)])
            total, squared = total + value, squared + value * value
        reach = _BIN_REACH * math.sqrt(max(squared / taken - (total / taken) ** 2, 1e-12))
        low, scale, out = np.float32(total / taken - reach), np.float32(n_bins / (2 * reach)), codes[j]
        for i in range(len(space)):
            place = (space[i] - low) * scale
            place = place if place > 0 else np.float32(0)
            out[i] = np.int32(place if place < last else last)
        for k in range(n_bins):
            edges[j, k], counts[j, k] = low + (k + 1) / np.float64(scale), 0
        for i in range(taken):  # each sampled patch stands for `step` of them
            counts[j, out[np.uint64(i * step)]] += step


# Kernels: running a cascade


@dataclass
class FlatCascade(Struct):
    """All the splits of a cascade in flat arrays, with their corners placed for one layout of `IntegralImages`."""

    corners: Array  # (splits, 12): offsets, four for each rectangle
    weights: Array  # (splits, 3)
    splits: Array  # SPLIT
    starts: Array  # each stage's first split, then the number of splits
    thresholds: Array  # one for each stage


@inline
def _vote(
    integrals: IntegralImages, cascade: FlatCascade, j: int, groups: Array, votes: Array, three: bool, tree: bool
) -> None:
    """Apply split j to each group of windows. A root adds its vote to the stage's sums, which are in votes[0].

    In a `tree`, a lower split writes its vote to votes[its place], where its parent takes it in place of a leaf's. So
    every split is computed for every window, and no window takes a branch of its own.
    """
    feature, split, room = _load_feature(cascade.corners, cascade.weights, j), cascade.splits[j], votes.shape[1]
    threshold, left, right = (
        broadcast_float(split.threshold),
        broadcast_float(split.left_vote),
        broadcast_float(split.right_vote),
    )
    for k in range(len(groups)):
        if tree and split.left:
            left = load(votes, split.left * room + k * WIDTH)
        if tree and split.right:
            right = load(votes, split.right * room + k * WIDTH)
        vote = where_less(_feature_values(integrals, groups[k], feature, three), threshold, left, right)
        if tree and split.place:
            store(votes, split.place * room + k * WIDTH, vote)
        else:
            store(votes, k * WIDTH, plus(load(votes, k * WIDTH), vote))


@inner
def _sum_stage(integrals: IntegralImages, cascade: FlatCascade, stage: int, groups: Array, votes: Array) -> None:
    """Write the stage's sum of votes for each group of windows to votes[0]."""
    for k in range(len(groups)):
        store(votes, k * WIDTH, broadcast_float(0.0))
    for j in range(cascade.starts[stage + 1] - 1, cascade.starts[stage] - 1, -1):  # children before their parents
        split = cascade.splits[j]
        # `_vote` is inlined, so constant flags give each kind of stump a loop with no tests in it.
        if split.place or split.left or split.right:
            _vote(integrals, cascade, j, groups, votes, cascade.weights[j, 2] != 0, True)
        elif cascade.weights[j, 2] != 0:
            _vote(integrals, cascade, j, groups, votes, True, False)
        else:
            _vote(integrals, cascade, j, groups, votes, False, False)


@inline
def _windows_to_skip(rejected: int, skipping: int) -> int:
    """A bit for each window that follows one which was looked at and rejected.

    `skipping` comes with its first bit set if the group before asks for that, and returns a ninth for the next group.
    """
    for bit in range(WIDTH):
        skipping |= (rejected & ~skipping & (1 << bit)) << 1
    return skipping


@kernel
def scan_windows(
    integrals: IntegralImages, cascade: FlatCascade, n_rows: int, length: int, skips: bool, space: Array,
    votes: Array, found: Array, totals: Array,
) -> int:  # fmt: skip
    """List the windows that pass every stage, and the last stage's sum for each. Return how many they are.

    Windows go in groups of eight, each with a mask of those that have passed so far. A tile of groups goes through
    one stage at a time. Groups with no window left are dropped after each stage, so the later stages cost little.

    With `skips`, the window after one that fails the first stage is rejected too, since OpenCV does not look at it.
    `space` and `votes` are working memory, and the results go to `found` and `totals`.
    """
    per_row, groups, masks, count, skipping = (length + WIDTH - 1) // WIDTH, space[0], space[1], 0, 0
    n_stages = len(cascade.thresholds)
    for first in range(0, n_rows * per_row, TILE):
        alive = min(TILE, n_rows * per_row - first)
        for k in range(alive):
            row = (first + k) // per_row
            groups[k] = row * integrals.row_step + (first + k - row * per_row) * WIDTH
            masks[k] = mask_less(broadcast_float(0.0), load(integrals.norms, groups[k]))  # flat windows are out
        for stage in range(n_stages):
            _sum_stage(integrals, cascade, stage, groups[:alive], votes)
            kept = 0
            for k in range(alive):
                sums = load(votes, k * WIDTH)
                rejected = masks[k] & mask_less(sums, broadcast_float(cascade.thresholds[stage]))
                if skips and not stage:
                    # A skip carries over from the group before, but not from the end of the row above.
                    skipping = _windows_to_skip(rejected, skipping >> WIDTH if groups[k] % integrals.row_step else 0)
                    rejected |= skipping
                mask = masks[k] & ~rejected
                # Move the groups that remain to the front without a branch: an empty one is overwritten by the next.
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
