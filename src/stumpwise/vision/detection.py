"""Finding objects in a picture."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stumpwise.runtime.types import Array
from stumpwise.vision import picture_kernels
from stumpwise.vision.cascade import Cascade, Frame
from stumpwise.vision.images import Picture, read_image
from stumpwise.vision.scanning import Hits, Level, cut_strips, pyramid, scan, threads_for

LEAST_SCALE_FACTOR, MOST_SCALE_FACTOR = 1.001, 100
MOST_HITS = 500_000  # windows in one picture; a face gives some tens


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

    def _levels(self, height: int, width: int) -> list[Level]:
        window, least, most = self.cascade.window, self.min_size or 0, self.max_size or np.inf
        fitting = {
            level: round(size * self._frame.width)
            for level in pyramid((height, width), window, self.scale_factor)
            if (size := round(window.width * level.scale)) <= width and round(window.height * level.scale) <= height
        }
        wanted = [level for level, size in fitting.items() if least <= size <= most]
        if wanted or not fitting or least > width:
            return wanted
        return [min(fitting, key=lambda level: abs(fitting[level] - least))]  # the range lies between two sizes

    def detect(self, image: Picture, name: str = "the picture") -> list[Box]:
        grey, window, counts = read_image(image), self.cascade.window, []

        def to_boxes(hits: Hits) -> Array:
            counts.append(len(hits.positions))
            if sum(counts) > MOST_HITS:
                advice = "train more stages, or raise min_size"
                raise ValueError(f"the cascade accepts more than {MOST_HITS:,} windows of {name}: {advice}")
            return hits.boxes(window)

        strips = cut_strips(self._levels(*grey.shape), window)
        with threads_for(grey, self.n_jobs) as threads:
            boxes = np.concatenate(
                [np.empty((0, 4), np.int64), *scan(self.cascade, grey, strips, threads, True, to_boxes)]
            )
        boxes, sizes = (
            merge(boxes, self.min_neighbors) if self.min_neighbors else (boxes, np.ones(len(boxes), np.int64))
        )
        boxes = _framed(boxes, self._frame, grey.shape[::-1])
        return [Box(*row) for row in np.column_stack([boxes, sizes])[np.argsort(-sizes, kind="stable")].tolist()]


def _framed(windows: Array, frame: Frame, picture: tuple[int, ...]) -> Array:
    """The boxes, cut off at the picture's edges, which even a window may pass by rounding."""
    starts = windows[:, :2] + windows[:, 2:] * frame[:2]
    starts, ends = (
        np.rint(at).astype(np.int64).clip(0, picture) for at in (starts, starts + windows[:, 2:] * frame[2:])
    )
    return np.hstack([starts, ends - starts])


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


def merge(boxes: Array, min_neighbors: int) -> tuple[Array, Array]:
    """The mean and size of each group of like boxes, by OpenCV's rules."""
    boxes, groups = boxes[np.argsort(boxes[:, 0], kind="stable")], np.empty(len(boxes), np.int64)
    picture_kernels.link_boxes(boxes, groups)
    sums, sizes = np.zeros_like(boxes), np.bincount(groups, minlength=len(boxes))
    np.add.at(sums, groups, boxes)
    sums, sizes = sums[sizes > min_neighbors], sizes[sizes > min_neighbors]
    means = np.rint(sums.astype(np.float32) * (1 / sizes.astype(np.float32))[:, None]).astype(np.int64)
    nested = np.zeros(len(means), bool)
    picture_kernels.mark_nested(means, sizes, nested)
    return means[~nested], sizes[~nested]
