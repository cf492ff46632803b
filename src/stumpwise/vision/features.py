"""Haar features: weighted sums of rectangles, over the standard deviation of the window that holds them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stumpwise.runtime.intrinsics import WIDTH, box_sums, load, mask_less, plus, spread, store, times, where_less
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.struct import Struct
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array

# MERGED vision.haar_kernels: Haar features and cascades, on eight windows at a time.
#
# Windows that are neighbours in a sheet have their corners side by side in memory, whether they are separate patches or
# overlap in a picture. So one vector load fetches a corner for eight of them.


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


# MERGED vision.features: Haar features: weighted sums of rectangles, over the standard deviation of the window that
# holds them.


# A rectangle is left, top, width and height. A feature with two has a third of no size and no weight.
FEATURE = np.dtype([("rectangles", "i4", (3, 4)), ("weights", "f4", 3)])
LEAST_SIDE, MOST_SIDE = 3, 256  # a window's sum of squared pixels must fit in 32 bits
LEAST_CONTRAST = 10  # OpenCV looks only at windows whose pixels have a greater standard deviation
_BLOCK_CELLS = 1 << 24  # computed in one call; Ctrl-C waits for it

# Viola and Jones's five shapes, measured in cells. The first rectangle is the whole, and the weights cancel it out.
_NONE = (0, 0, 0, 0)
SHAPES = {
    "edge_x": ([(0, 0, 2, 1), (1, 0, 1, 1), _NONE], (-1, 2, 0)),
    "edge_y": ([(0, 0, 1, 2), (0, 1, 1, 1), _NONE], (-1, 2, 0)),
    "line_x": ([(0, 0, 3, 1), (1, 0, 1, 1), _NONE], (-1, 3, 0)),
    "line_y": ([(0, 0, 1, 3), (0, 1, 1, 1), _NONE], (-1, 3, 0)),
    "diagonal": ([(0, 0, 2, 2), (0, 0, 1, 1), (1, 1, 1, 1)], (-1, 2, 2)),
}
_SHAPES = np.array(list(SHAPES.values()), FEATURE)


def check_counts(**counts: object) -> None:
    for name, count in counts.items():
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"{name} must be a whole number from 1 up, not {count!r}")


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
    """Every shape at every size and place in a window, by number. A large window has too many to list."""

    def __init__(self, window: Window) -> None:
        sizes = np.indices((len(_SHAPES), window.height, window.width)).reshape(3, -1)
        self._shape, self._cell = sizes[0], sizes[:0:-1].T + 1
        self._places = np.maximum(np.array(window) - _SHAPES["rectangles"][self._shape, 0, 2:] * self._cell + 1, 0)
        self._starts = np.append(0, self._places.prod(axis=1).cumsum())

    def __len__(self) -> int:
        return int(self._starts[-1])

    def draw(self, most: int | None, random: np.random.Generator) -> Array:
        """The numbers of all features, or of `most` of them."""
        if most is None or most >= len(self):
            return np.arange(len(self))
        return np.sort(random.choice(len(self), most, replace=False))

    def features(self, numbers: Array) -> Array:
        size = np.searchsorted(self._starts, numbers, "right") - 1
        top, left = np.divmod(numbers - self._starts[size], self._places[size, 0])
        features = _SHAPES[self._shape[size]]
        features["rectangles"] *= np.tile(self._cell[size], 2)[:, None]
        features["rectangles"][..., :2] += (
            np.stack([left, top], axis=1)[:, None] * (features["weights"] != 0)[..., None]
        )
        return features

    def shapes(self, numbers: Array) -> Array:
        return np.array(list(SHAPES))[self._shape[np.searchsorted(self._starts, numbers, "right") - 1]]


def corner_points(rectangles: Array, window: Window) -> Array:
    """Each rectangle's four corners, numbered row by row among the window's (height + 1) x (width + 1)."""
    left, top, width, height = np.moveaxis(rectangles, -1, 0)
    first, down = top * (window.width + 1) + left, height * (window.width + 1)
    return np.stack([first, first + width, first + down, first + down + width], axis=-1)


def make_sheet(window: Window, offsets: Array, length: int, row_step: int, n_norms: int) -> Sheet:
    """An empty sheet whose windows have their corner points at these offsets."""
    inside = np.array([1, 1, window.width - 2, window.height - 2])  # OpenCV leaves the border out of the variance
    sums, squares = np.zeros((2, length), np.int32)
    norms, corners = np.zeros(n_norms, np.float32), offsets[corner_points(inside, window)]
    return Sheet(sums, squares, norms, corners, int(inside[2] * inside[3]), row_step)


class Patches:
    """The integral images of patches of one size, on which any feature costs a few additions."""

    def __init__(self, patches: Array, skip_flat: bool = False) -> None:
        """`patches` is bytes, of shape (count, height, width)."""
        (self.count, height, width), self.window = patches.shape, Window.of(patches)
        self.padded = -(-max(self.count, 1) // (8 * WIDTH)) * 8 * WIDTH  # as the engine pads its columns
        self.offsets = np.arange((height + 1) * (width + 1)) * self.padded
        self.sheet = make_sheet(self.window, self.offsets, len(self.offsets) * self.padded, self.padded, self.padded)
        for power, flat in enumerate((self.sheet.sums, self.sheet.squares), 1):
            integral = flat.reshape(height + 1, width + 1, -1)
            integral[1:, 1:, : self.count] = patches.transpose(1, 2, 0)
            integral **= power
            for lines in (integral, integral.swapaxes(0, 1)):
                for before, line in zip(lines, lines[1:], strict=False):  # many times faster than cumsum
                    line += before
        normalise(self.sheet, 1, self.count, 1 / LEAST_CONTRAST if skip_flat else math.inf)

    def locate(self, features: Array) -> tuple[Array, Array]:
        """Features as kernels take them: their corners' offsets and their weights."""
        corners = self.offsets[corner_points(features["rectangles"], self.window)]
        return corners.reshape(-1, 12), features["weights"].copy()

    def values(self, features: Array, out: Array | None = None) -> Array:
        """A row for each feature and a column for each patch."""
        out = np.empty((len(features), self.count), np.float32) if out is None else out
        write_values(self.sheet, *self.locate(features), out, np.empty(self.padded, np.float32))
        return out

    def in_blocks(self, n_features: int, threads: ThreadPool, task: Callable[[slice], object]) -> None:
        """Call `task`, on the pool's threads, for slices that cover the features."""
        step = threads.size * max(1, _BLOCK_CELLS // self.padded)
        for start in range(0, n_features, step):

            def share(worker: int, start: int = start) -> None:
                task(slice(*(start + end for end in threads.share(min(step, n_features - start), worker))))

            threads.run(share)
