"""Running a cascade over a picture at many sizes, a strip at a time so that memory stays small."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from stumpwise.runtime.thread_pool import ThreadPool, thread_count
from stumpwise.runtime.types import Array
from stumpwise.runtime.vectors import WIDTH
from stumpwise.vision import haar_kernels, picture_kernels
from stumpwise.vision.cascade import Cascade, Workspace, kernel_stages
from stumpwise.vision.features import LEAST_CONTRAST, Window, make_sheet

_STRIP_ROWS = 192  # even, so that every strip starts on a row of windows
_THREAD_PIXELS = 10_000  # the least that is worth starting a thread for
Kept = TypeVar("Kept")


class Level(NamedTuple):
    """The picture, shrunk until objects of one size fit the window."""

    scale: np.float32  # OpenCV's precision, which settles how sizes round
    height: int
    width: int
    step: int  # between windows

    def cut(self, image: Array, top: int, left: int, out: Array) -> Array:
        space = np.empty((3, image.shape[1] + 1), np.uint32)
        picture_kernels.shrink(image, self.height, self.width, top, left, out, space)
        return out


class Strip(NamedTuple):
    number: int
    level: Level
    top: int
    n_rows: int  # of windows
    length: int  # of each row


def pyramid(shape: tuple[int, ...], window: Window, factor: float, first: float = 1.0) -> Iterator[Level]:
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
        tops, length = level.height - window.height + 1, (level.width - window.width) // level.step + 1
        for top in range(0, tops, _STRIP_ROWS):
            strips.append(Strip(len(strips), level, top, -(-min(_STRIP_ROWS, tops - top) // level.step), length))
    return strips


class _Layout:
    """Where windows that are `step` apart have their corners, in an integral image wide enough for all strips."""

    def __init__(self, cascade: Cascade, strips: Sequence[Strip], step: int) -> None:
        self.window, self.step, self.n_rows = cascade.window, step, max(strip.n_rows for strip in strips)
        plane = (max(strip.level.width for strip in strips) // step + 2 * WIDTH) // WIDTH * WIDTH  # a load may overhang
        self.stride, self.odd = step * plane + WIDTH * (plane % 64 == 0), (step - 1) * plane  # rows share no cache set
        y, x = np.indices((self.window.height + 1, self.window.width + 1)).reshape(2, -1)
        self.offsets = y * self.stride + x // step + x % step * plane
        self.stages = kernel_stages(cascade, self.offsets)

    def new_sheet(self) -> haar_kernels.Sheet:
        length = self.n_rows * self.step * self.stride
        whole = length + (self.window.height + 1) * self.stride
        return make_sheet(self.window, self.offsets, whole, self.step * self.stride, length)

    def fill(self, sheet: haar_kernels.Sheet, image: Array, strip: Strip) -> None:
        shape = (strip.n_rows - 1) * self.step + self.window.height, strip.level.width
        pixels = strip.level.cut(image, strip.top, 0, np.empty(shape, np.uint8))
        sums, squares = sheet.sums.reshape(-1, self.stride), sheet.squares.reshape(-1, self.stride)
        picture_kernels.integrate(pixels, self.odd, sums, squares)
        haar_kernels.normalise(sheet, strip.n_rows, strip.length, 1 / LEAST_CONTRAST)


class Hits(NamedTuple):
    """The windows of one strip that passed."""

    strip: Strip
    positions: Array  # in the sheet
    row_step: int

    def corners(self, which: Array | slice = slice(None)) -> tuple[Array, Array]:
        """Their tops and lefts, in the level's pixels."""
        rows, columns = np.divmod(self.positions[which], self.row_step)
        return self.strip.top + rows * self.strip.level.step, columns * self.strip.level.step

    def boxes(self, window: Window) -> Array:
        """Rows of left, top, width and height, in the picture's pixels."""
        boxes = np.empty((len(self.positions), 4), np.float32)
        boxes[:, 1], boxes[:, 0], boxes[:, 2:] = *self.corners(), window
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
    """What `keep` makes of each strip that has hits, in order. It is called on the pool's threads."""
    steps = {strip.level.step for strip in strips}
    layouts = {step: _Layout(cascade, [strip for strip in strips if strip.level.step == step], step) for step in steps}
    pending, kept = deque([*strips, *[None] * threads.size]), {}

    def work(worker: int) -> None:
        space = Workspace(cascade, max((strip.n_rows * strip.length for strip in strips), default=0))
        sheets = {step: layout.new_sheet() for step, layout in layouts.items()}
        try:
            while strip := pending.popleft():
                layout, sheet = layouts[strip.level.step], sheets[strip.level.step]
                layout.fill(sheet, image, strip)
                positions, _ = space.scan(sheet, layout.stages, strip.n_rows, strip.length, skips)
                if len(positions):
                    kept[strip.number] = keep(Hits(strip, positions, sheet.row_step))
        except BaseException:
            pending.extendleft([None] * threads.size)  # the other threads stop too
            raise

    threads.run(work)
    return [kept[number] for number in sorted(kept)]
