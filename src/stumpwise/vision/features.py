"""Haar features: weighted sums of rectangles, over the standard deviation of the window that holds them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.runtime.types import Array
from stumpwise.runtime.vectors import WIDTH
from stumpwise.vision import haar_kernels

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


def make_sheet(window: Window, offsets: Array, length: int, row_step: int, n_norms: int) -> haar_kernels.Sheet:
    """An empty sheet whose windows have their corner points at these offsets."""
    inside = np.array([1, 1, window.width - 2, window.height - 2])  # OpenCV leaves the border out of the variance
    sums, squares = np.zeros((2, length), np.int32)
    norms, corners = np.zeros(n_norms, np.float32), offsets[corner_points(inside, window)]
    return haar_kernels.Sheet(sums, squares, norms, corners, int(inside[2] * inside[3]), row_step)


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
        haar_kernels.normalise(self.sheet, 1, self.count, 1 / LEAST_CONTRAST if skip_flat else math.inf)

    def locate(self, features: Array) -> tuple[Array, Array]:
        """Features as kernels take them: their corners' offsets and their weights."""
        corners = self.offsets[corner_points(features["rectangles"], self.window)]
        return corners.reshape(-1, 12), features["weights"].copy()

    def values(self, features: Array, out: Array | None = None) -> Array:
        """A row for each feature and a column for each patch."""
        out = np.empty((len(features), self.count), np.float32) if out is None else out
        haar_kernels.write_values(self.sheet, *self.locate(features), out, np.empty(self.padded, np.float32))
        return out

    def in_blocks(self, n_features: int, threads: ThreadPool, task: Callable[[slice], object]) -> None:
        """Call `task`, on the pool's threads, for slices that cover the features."""
        step = threads.size * max(1, _BLOCK_CELLS // self.padded)
        for start in range(0, n_features, step):

            def share(worker: int, start: int = start) -> None:
                task(slice(*(start + end for end in threads.share(min(step, n_features - start), worker))))

            threads.run(share)
