"""Finding objects in a picture."""

from typing import Any, NamedTuple

import numpy as np

from stumpwise.kernels import pictures
from stumpwise.kernels.layout import Array
from stumpwise.threads import Team, thread_count
from stumpwise.vision.cascade import Cascade
from stumpwise.vision.images import read_image
from stumpwise.vision.scanning import Hits, cut_strips, pyramid, scan

LEAST_SCALE_FACTOR, MOST_SCALE_FACTOR = 1.001, 100
MOST_HITS = 500_000  # windows in one picture; a face gives some tens
_LANE_PIXELS = 10_000  # the least that is worth starting a thread for


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    windows: int  # how many were merged into it: the more, the surer


def detect(
    cascade: Cascade,
    image: Any,
    *,
    scale_factor: float = 1.1,
    min_neighbors: int = 3,
    min_size: int = 0,
    max_size: int | None = None,
    n_jobs: int | None = None,
) -> list[Box]:
    """The objects in a picture, which is a path, a Pillow image or an array. The surest comes first.

    Sizes from the window's up are tried, each `scale_factor` times the last, if their width is from `min_size` to
    `max_size`. A box needs a window and `min_neighbors` more that agree with it; with 0, no windows are merged.
    """
    if not LEAST_SCALE_FACTOR <= scale_factor <= MOST_SCALE_FACTOR:
        raise ValueError(f"scale_factor must be from {LEAST_SCALE_FACTOR} to {MOST_SCALE_FACTOR}, not {scale_factor}")
    if min_neighbors < 0:
        raise ValueError(f"min_neighbors must be 0 or more, not {min_neighbors}")
    least = max(min_size, cascade.window.width)
    if max_size is not None and max_size < least:
        raise ValueError(f"max_size={max_size} is below {least}, the least width that min_size and the window allow")
    grey, window, counts = read_image(image), cascade.window, []
    levels = [
        level
        for level in pyramid(grey.shape, window, scale_factor)
        if least <= round(window.width * level.scale) <= min(max_size or grey.shape[1], grey.shape[1])
        and round(window.height * level.scale) <= grey.shape[0]
    ]

    def to_boxes(hits: Hits) -> Array:
        counts.append(len(hits.positions))
        if sum(counts) > MOST_HITS:
            raise ValueError(f"the cascade accepts more than {MOST_HITS:,} windows: train more stages or raise min_size")
        boxes = np.empty((len(hits.positions), 4), np.float32)
        boxes[:, 1], boxes[:, 0], boxes[:, 2:] = *hits.corners(), window
        return np.rint(boxes * hits.strip.level.scale).astype(np.int64)

    strips = cut_strips(levels, window)
    with Team(thread_count(n_jobs, min(len(strips), grey.size // _LANE_PIXELS))) as team:
        boxes = np.concatenate([np.empty((0, 4), np.int64), *scan(cascade, grey, strips, team, True, to_boxes)])
    boxes, sizes = merge(boxes, min_neighbors) if min_neighbors else (boxes, np.ones(len(boxes), np.int64))
    boxes[:, 2:] = np.minimum(boxes[:, 2:], grey.shape[::-1] - boxes[:, :2])  # rounding may reach past the edge
    return [Box(*row) for row in np.column_stack([boxes, sizes])[np.argsort(-sizes, kind="stable")].tolist()]


def merge(boxes: Array, min_neighbors: int) -> tuple[Array, Array]:
    """The mean and size of each group of like boxes, by OpenCV's rules."""
    boxes, groups = boxes[np.argsort(boxes[:, 0], kind="stable")], np.empty(len(boxes), np.int64)
    pictures.link_boxes(boxes, groups)
    sums, sizes = np.zeros_like(boxes), np.bincount(groups, minlength=len(boxes))
    np.add.at(sums, groups, boxes)
    sums, sizes = sums[sizes > min_neighbors], sizes[sizes > min_neighbors]
    means = np.rint(sums.astype(np.float32) * (1 / sizes.astype(np.float32))[:, None]).astype(np.int64)
    nested = np.zeros(len(means), bool)
    pictures.mark_nested(means, sizes, nested)
    return means[~nested], sizes[~nested]
