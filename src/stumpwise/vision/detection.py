"""Finding objects in a picture, by sliding a cascade's window over it at many sizes (Viola and Jones 2001).

1. The window has one size, so the picture is shrunk instead. Level k of its pyramid is smaller by

       scale = scale_factor^k,  for k = 0, 1, 2... until the window no longer fits.

2. The cascade is run on every second window of a level, across and down, or on every one from a scale of 2. A window
   that passes at (x, y) is the box scale * (x, y, width, height) in the picture.
3. An object passes in many overlapping windows, and a false alarm usually in few. Two boxes are linked if each of their
   four edges differs by at most

       0.2 * (the smaller width + the smaller height) / 2.

   Each connected group of more than `min_neighbors` boxes gives their mean, unless that lies inside a surer one.

Shrinking, scanning and merging follow the rules of OpenCV's `detectMultiScale`, down to its rounding, so that both find
the same boxes. A level is scanned in strips, which keeps memory small and gives the threads their work.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image, ImageDraw

from stumpwise.runtime.intrinsics import WIDTH
from stumpwise.runtime.jit import inline, kernel
from stumpwise.runtime.thread_pool import ThreadPool, thread_count
from stumpwise.runtime.types import Array
from stumpwise.vision.cascade import Cascade, Frame, ScanBuffers, flatten_cascade
from stumpwise.vision.features import LEAST_CONTRAST, IntegralImages, Window, empty_integrals, normalise
from stumpwise.vision.images import FORMATS, Picture, read_image

LEAST_SCALE_FACTOR, MOST_SCALE_FACTOR = 1.001, 100
MOST_HITS = 500_000  # windows in one picture; a face gives some tens
_SLACK = 0.2  # of their size, by which two boxes' edges may differ: OpenCV's value
_STRIP_ROWS = 192  # even, so that every strip starts on a row of windows
_THREAD_PIXELS = 10_000  # the least that is worth starting a thread for

Kept = TypeVar("Kept")


class Box(NamedTuple):
    """Where an object was found, in pixels of the upright picture.

    It is the mean of the overlapping windows that the cascade accepted there.

    Parameters
    ----------
    left, top : int
        Its corner, counted from the picture's top left.
    width, height : int
        Its size.
    windows : int
        How many were merged into it: the more, the surer.

    See Also
    --------
    detect : Finds them.

    Examples
    --------
    >>> from stumpwise.vision import Box
    >>> box = Box(left=40, top=10, width=24, height=24, windows=7)
    >>> box.left + box.width, box.top + box.height
    (64, 34)
    """

    left: int
    top: int
    width: int
    height: int
    windows: int


def detect(
    cascade: Cascade,
    image: Picture,
    *,
    scale_factor: float = 1.1,
    min_neighbors: int = 3,
    min_size: int | None = None,
    max_size: int | None = None,
    n_jobs: int | None = None,
) -> list[Box]:
    """Find the objects in a picture.

    Shrinking, scanning and merging follow the rules of OpenCV's `detectMultiScale`.

    Parameters
    ----------
    cascade : Cascade
        The detector.
    image : path, Pillow image or array-like
        The picture. An array is grey, RGB or RGBA.
    scale_factor : float, default=1.1
        The ratio of each size that is tried to the last, from the window's own size up.
    min_neighbors : int, default=3
        The other windows that must agree with a box. Raise it for fewer false alarms; 0 lists every window.
    min_size, max_size : int, default=None
        The least and the greatest width of a box, in pixels.
    n_jobs : int, default=None
        Threads; by default, one for each core.

    Returns
    -------
    list of Box
        The surest first.

    Examples
    --------
    >>> import numpy as np
    >>> from stumpwise.vision import detect, train_classifier
    >>> bars, noise = np.random.default_rng(0).integers(0, 128, (2, 200, 8, 8))
    >>> bars[:, 3:5] += 127
    >>> cascade = train_classifier(bars, noise, n_stumps=5)
    >>> picture = np.full((40, 40), 64)
    >>> picture[20:28, 10:18] = bars[0]
    >>> box = detect(cascade, picture)[0]
    >>> box.left <= 14 < box.left + box.width and box.top <= 24 < box.top + box.height
    True
    """
    return Detector(cascade, scale_factor, min_neighbors, min_size, max_size, n_jobs).detect(image)


@dataclass(frozen=True)
class Detector:
    """A cascade and the settings of `detect`. Making one checks them."""

    cascade: Cascade
    scale_factor: float = 1.1
    min_neighbors: int = 3
    min_size: int | None = None
    max_size: int | None = None
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        if not LEAST_SCALE_FACTOR <= self.scale_factor <= MOST_SCALE_FACTOR:
            limits = f"from {LEAST_SCALE_FACTOR} to {MOST_SCALE_FACTOR}"
            raise ValueError(f"scale_factor must be {limits}, not {self.scale_factor}")
        if self.min_neighbors < 0:
            raise ValueError(f"min_neighbors must be 0 or more, not {self.min_neighbors}")
        least = max(self.min_size or 0, round(self.cascade.window.width * self._frame.width))
        if self.max_size is not None and self.max_size < least:
            raise ValueError(f"max_size={self.max_size} is below {least}, the least that min_size and the window allow")

    @property
    def _frame(self) -> Frame:
        return self.cascade.frame or Frame()

    def _levels(self, height: int, width: int) -> list["Level"]:
        """The levels of the pyramid whose boxes are from `min_size` to `max_size` wide."""
        window, least, most = self.cascade.window, self.min_size or 0, self.max_size or np.inf
        box_widths = {}
        for level in pyramid((height, width), window, self.scale_factor):
            window_width, window_height = round(window.width * level.scale), round(window.height * level.scale)
            if window_width <= width and window_height <= height:
                box_widths[level] = round(window_width * self._frame.width)
        wanted = [level for level, size in box_widths.items() if least <= size <= most]
        if wanted or not box_widths or least > width:
            return wanted
        # The range lies between two levels, so take the one that is nearest to its start.
        return [min(box_widths, key=lambda level: abs(box_widths[level] - least))]

    def detect(self, image: Picture, name: str = "the picture") -> list[Box]:
        """The boxes, the surest first. `name` is what an error calls the picture."""
        grey, window, counts = read_image(image), self.cascade.window, []

        def to_boxes(hits: Hits) -> Array:
            counts.append(len(hits.positions))
            if sum(counts) > MOST_HITS:
                advice = "train more stages, or raise min_size"
                raise ValueError(f"the cascade accepts more than {MOST_HITS:,} windows of {name}: {advice}")
            return hits.boxes(window)

        strips = cut_strips(self._levels(*grey.shape), window)
        with threads_for(grey, self.n_jobs) as threads:
            by_strip = scan(self.cascade, grey, strips, threads, skips=True, keep=to_boxes)
        boxes = np.concatenate([np.empty((0, 4), np.int64), *by_strip])
        if self.min_neighbors:
            boxes, sizes = merge(boxes, self.min_neighbors)
        else:
            sizes = np.ones(len(boxes), np.int64)
        boxes = _apply_frame(boxes, self._frame, grey.shape[::-1])
        surest_first = np.argsort(-sizes, kind="stable")
        return [Box(*row) for row in np.column_stack([boxes, sizes])[surest_first].tolist()]


def _apply_frame(windows: Array, frame: Frame, picture: tuple[int, ...]) -> Array:
    """The boxes that `frame` puts in these windows, within a `picture` of this width and height.

    They are cut off at its edges, which even a window may pass by rounding.
    """
    starts = windows[:, :2] + windows[:, 2:] * frame[:2]
    ends = starts + windows[:, 2:] * frame[2:]
    starts, ends = (np.rint(at).astype(np.int64).clip(0, picture) for at in (starts, ends))
    return np.hstack([starts, ends - starts])


# Scanning a pyramid, strip by strip


class Level(NamedTuple):
    """The picture, shrunk until objects of one size fit the window."""

    scale: np.float32  # OpenCV's precision, which settles how sizes round
    height: int
    width: int
    step: int  # pixels between windows

    def cut(self, image: Array, top: int, left: int, out: Array) -> Array:
        """Fill `out` with the level's pixels from this corner on. The whole level is never held."""
        space = np.empty((3, image.shape[1] + 1), np.uint32)
        shrink(image, self.height, self.width, top, left, out, space)
        return out


class Strip(NamedTuple):
    """Some rows of a level's windows, which one thread scans at a time."""

    number: int  # among the strips of all levels
    level: Level
    top: int  # in the level's pixels
    n_rows: int  # of windows
    length: int  # windows in each row


def pyramid(shape: tuple[int, ...], window: Window, factor: float, first: float = 1.0) -> Iterator[Level]:
    """The levels of a picture of this shape, from the scale `first`, for as long as the window fits."""
    while True:
        scale = np.float32(first)
        height, width = (round(side / scale) for side in shape)
        if height < window.height or width < window.width:
            return
        yield Level(scale, height, width, 1 if scale >= 2 else 2)
        first *= factor


def cut_strips(levels: Sequence[Level], window: Window) -> list[Strip]:
    strips: list[Strip] = []
    for level in levels:
        n_tops = level.height - window.height + 1  # the rows of pixels where a window could start
        length = (level.width - window.width) // level.step + 1
        for top in range(0, n_tops, _STRIP_ROWS):
            n_rows = math.ceil(min(_STRIP_ROWS, n_tops - top) / level.step)
            strips.append(Strip(len(strips), level, top, n_rows, length))
    return strips


class _StripLayout:
    """Where windows that are `step` apart have their corners, in an integral image wide enough for all strips.

    The kernels need neighbouring windows side by side. So with a step of 2, each row of the integral image is stored
    as two planes: its even columns, and then its odd ones.
    """

    def __init__(self, cascade: Cascade, strips: Sequence[Strip], step: int) -> None:
        self.window, self.step, self.n_rows = cascade.window, step, max(strip.n_rows for strip in strips)
        # A plane is a whole number of vectors, with room for a load that overhangs the last window.
        plane = (max(strip.level.width for strip in strips) // step + 2 * WIDTH) // WIDTH * WIDTH
        self.odd = (step - 1) * plane  # where the odd columns start, or 0 if they are not kept apart
        self.stride = step * plane
        if plane % 64 == 0:  # rows that far apart would compete for the same few sets of the cache
            self.stride += WIDTH
        y, x = np.indices((self.window.height + 1, self.window.width + 1)).reshape(2, -1)
        self.offsets = y * self.stride + x // step + x % step * plane
        self.stages = flatten_cascade(cascade, self.offsets)

    def new_integrals(self) -> IntegralImages:
        length = self.n_rows * self.step * self.stride
        whole = length + (self.window.height + 1) * self.stride
        return empty_integrals(self.window, self.offsets, whole, self.step * self.stride, length)

    def fill(self, integrals: IntegralImages, image: Array, strip: Strip) -> None:
        """Shrink the picture's part under the strip, integrate it, and find each window's norm."""
        shape = (strip.n_rows - 1) * self.step + self.window.height, strip.level.width
        pixels = strip.level.cut(image, strip.top, 0, np.empty(shape, np.uint8))
        sums, squares = integrals.sums.reshape(-1, self.stride), integrals.squares.reshape(-1, self.stride)
        integrate(pixels, self.odd, sums, squares)
        normalise(integrals, strip.n_rows, strip.length, 1 / LEAST_CONTRAST)


class Hits(NamedTuple):
    """The windows of one strip that passed."""

    strip: Strip
    positions: Array  # in the integral images
    row_step: int

    def corners(self, which: Array | slice = slice(None)) -> tuple[Array, Array]:
        """Their tops and lefts, in the level's pixels."""
        rows, columns = np.divmod(self.positions[which], self.row_step)
        return self.strip.top + rows * self.strip.level.step, columns * self.strip.level.step

    def boxes(self, window: Window) -> Array:
        """Rows of left, top, width and height, in the picture's pixels."""
        boxes = np.empty((len(self.positions), 4), np.float32)
        tops, lefts = self.corners()
        boxes[:, 0], boxes[:, 1], boxes[:, 2:] = lefts, tops, window
        return np.rint(boxes * self.strip.level.scale).astype(np.int64)


def threads_for(image: Array, n_jobs: int | None) -> ThreadPool:
    return ThreadPool(thread_count(n_jobs, image.size // _THREAD_PIXELS))


def scan(
    cascade: Cascade,
    image: Array,
    strips: Sequence[Strip],
    threads: ThreadPool,
    skips: bool,
    keep: Callable[[Hits], Kept],
) -> list[Kept]:
    """Run the cascade over the strips, and return what `keep` makes of each one that has hits, in order.

    `keep` is called on the pool's threads, and must copy what it wants of the positions. `skips` is for `scan_windows`.
    """
    steps = {strip.level.step for strip in strips}
    layouts = {
        step: _StripLayout(cascade, [strip for strip in strips if strip.level.step == step], step) for step in steps
    }
    # Each thread takes strips until it meets a None. Results go by number, so no thread's pace changes their order.
    pending, kept = deque([*strips, *[None] * threads.size]), {}

    def work(worker: int) -> None:
        buffers = ScanBuffers(cascade, max((strip.n_rows * strip.length for strip in strips), default=0))
        by_step = {step: layout.new_integrals() for step, layout in layouts.items()}
        try:
            while strip := pending.popleft():
                layout, integrals = layouts[strip.level.step], by_step[strip.level.step]
                layout.fill(integrals, image, strip)
                positions, _ = buffers.scan(integrals, layout.stages, strip.n_rows, strip.length, skips)
                if len(positions):
                    kept[strip.number] = keep(Hits(strip, positions, integrals.row_step))
        except BaseException:
            pending.extendleft([None] * threads.size)  # the other threads stop too
            raise

    threads.run(work)
    return [kept[number] for number in sorted(kept)]


@inline
def _tap(position: int, source: int, target: int) -> tuple[int, int]:
    """The source pixel at or before a target pixel's centre, and the next one's share in 256ths."""
    centre = max((position + 0.5) / (target / source) - 0.5, 0.0)
    before = min(int(centre), source - 1)
    return before, int(np.rint((centre - before) * 256)) if before < source - 1 else 0


@kernel
def shrink(image: Array, height: int, width: int, top: int, left: int, out: Array, space: Array) -> None:
    """Fill `out` from (top, left) of the image as it would be at this height and width.

    This is bilinear interpolation in OpenCV's fixed point. Two source rows are blended, and then two columns of that
    blend, each with shares in 256ths. So a result is rounded and divided by 256 * 256.
    """
    columns, shares, blend, n = space[0], space[1], space[2], out.shape[1]
    start = _tap(left, image.shape[1], width)[0]
    for x in range(n):
        before, shares[x] = _tap(left + x, image.shape[1], width)
        columns[x] = before - start
    span = min(np.int64(columns[n - 1]) + 2, image.shape[1] - start)
    for y in range(len(out)):
        before, share = _tap(top + y, image.shape[0], height)
        upper, lower, row = image[before, start:], image[before + (share > 0), start:], out[y]
        for x in range(span):
            blend[x] = upper[x] * (256 - share) + lower[x] * share
        after = blend[1:]
        for x in range(n):
            row[x] = (blend[columns[x]] * (256 - shares[x]) + after[columns[x]] * shares[x] + 32768) >> 16


@kernel
def integrate(pixels: Array, odd: int, sums: Array, squares: Array) -> None:
    """Write the integral images of the pixels and of their squares, modulo 2**32, below their first rows of zeros.

    Unless `odd` is 0, even columns come first and odd ones start there, so that every second window is a neighbour.
    """
    for y in range(len(pixels)):
        row, above, below, above_squared, below_squared = pixels[y], sums[y], sums[y + 1], squares[y], squares[y + 1]
        total = squared = below[0] = below_squared[0] = 0
        for x in range(len(row)):
            # Pixel x completes column x + 1, which is an odd one if x is even.
            at = np.uint64(((x + 1) >> 1) + (0 if x & 1 else odd) if odd else x + 1)
            value = row[x]
            total, squared = total + value, squared + value * value
            below[at], below_squared[at] = above[at] + total, above_squared[at] + squared


# Merging the windows that passed


def merge(boxes: Array, min_neighbors: int) -> tuple[Array, Array]:
    """The mean box of each group of like boxes that is kept, and the number of boxes in it."""
    boxes, groups = boxes[np.argsort(boxes[:, 0], kind="stable")], np.empty(len(boxes), np.int64)
    link_boxes(boxes, groups)
    sums, sizes = np.zeros_like(boxes), np.bincount(groups, minlength=len(boxes))
    np.add.at(sums, groups, boxes)
    sums, sizes = sums[sizes > min_neighbors], sizes[sizes > min_neighbors]
    # In 32 bits and by the reciprocal, to round as OpenCV does.
    means = np.rint(sums.astype(np.float32) * (1 / sizes.astype(np.float32))[:, None]).astype(np.int64)
    nested = np.zeros(len(means), bool)
    mark_nested(means, sizes, nested)
    return means[~nested], sizes[~nested]


@inline
def _root(parents: Array, i: int) -> int:
    while parents[i] != i:
        parents[i] = parents[parents[i]]
        i = parents[i]
    return i


@kernel
def link_boxes(boxes: Array, parents: Array) -> None:
    """Find the connected groups by union-find, and leave in `parents` the first member of each box's group.

    Boxes are left, top, width and height, in order of left.
    """
    for i in range(len(boxes)):
        parents[i] = i
    for i in range(len(boxes)):
        left, top, width, height = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        for j in range(i + 1, len(boxes)):
            across, down = boxes[j, 0] - left, boxes[j, 1] - top
            if across > _SLACK * (width + height) * 0.5:  # and every later box is further to the right
                break
            apart = max(max(across, abs(down)), abs(across + boxes[j, 2] - width), abs(down + boxes[j, 3] - height))
            if apart <= _SLACK * (min(width, boxes[j, 2]) + min(height, boxes[j, 3])) * 0.5:
                a, b = _root(parents, i), _root(parents, j)
                parents[max(a, b)] = min(a, b)
    for i in range(len(boxes)):  # a parent comes before its children, so it already points to the root
        parents[i] = parents[parents[i]]


@kernel
def mark_nested(boxes: Array, sizes: Array, nested: Array) -> None:
    """Mark each box that lies within another, give or take the slack, and is the less sure of the two.

    That is so if the outer box merges more windows than it and more than three, or if it merges fewer than three.
    """
    for j in range(len(boxes)):
        across, down = int(np.rint(boxes[j, 2] * _SLACK)), int(np.rint(boxes[j, 3] * _SLACK))
        left, right = boxes[j, 0] - across, boxes[j, 0] + boxes[j, 2] + across
        top, bottom = boxes[j, 1] - down, boxes[j, 1] + boxes[j, 3] + down
        for i in range(len(boxes)):
            x, y = boxes[i, 0], boxes[i, 1]
            if i != j and x >= left and x + boxes[i, 2] <= right and y >= top and y + boxes[i, 3] <= bottom:
                nested[i] |= sizes[j] > max(3, sizes[i]) or sizes[i] < 3


# Drawing boxes


def format_of(path: Path) -> str:
    """Pillow's name for the format that a file's suffix asks for."""
    name = Image.registered_extensions().get(path.suffix.lower(), "")
    if name not in FORMATS:
        raise ValueError(f"cannot write {path}: its suffix must be a picture's, such as .png or .jpg")
    return name


def draw_boxes(picture: Image.Image, boxes: Iterable[Box]) -> Image.Image:
    """A colour copy, with lines that are as plain on a large picture as on a small one."""
    marked, line = picture.convert("RGB"), max(2, max(picture.size) // 400)
    pen = ImageDraw.Draw(marked)
    for left, top, width, height, _ in boxes:
        pen.rectangle((left, top, left + width - 1, top + height - 1), outline="lime", width=line)
    return marked
