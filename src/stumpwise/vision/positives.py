"""The objects to train on, at the window's size: cropped pictures, or boxes cut from whole ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from stumpwise.runtime.types import Array
from stumpwise.vision.boxes import Marked, marked_pictures
from stumpwise.vision.features import Window
from stumpwise.vision.images import Picture, Pictures, list_pictures, read_image

_USUAL_SIDE = 24


class Crops(NamedTuple):
    """Patches, each with `margin` pixels of its real surroundings for a turned or shifted copy to show."""

    wide: Array
    margin: int = 0

    @property
    def patches(self) -> Array:
        _, height, width = self.wide.shape
        return self.wide[:, self.margin : height - self.margin, self.margin : width - self.margin]


def _usual_window(sizes: Sequence[Sequence[float]] | Array) -> tuple[int, int]:
    """The median width and height, shrunk to the area of 24 x 24 pixels if it is larger."""
    size = np.median(sizes, axis=0)
    width, height = np.rint(size * min(1, _USUAL_SIDE / np.sqrt(size.prod()))).astype(int).tolist()
    return width, height


def read_patches(source: Pictures, what: str, window: tuple[int, int] | None) -> Array:
    """Patches from a folder, or from a sequence of pictures, resized to the window."""
    sources = list_pictures(source, what)
    sample = sources[:: -(-len(sources) // 200)]
    size = Window(*window or _usual_window([read_image(item).shape[::-1] for item in sample])).checked()
    return np.array([Image.fromarray(read_image(item)).resize(size, Image.Resampling.BILINEAR) for item in sources])


def cut_boxes(marked: Marked, window: tuple[int, int] | None) -> tuple[Crops, list[tuple[Picture, Array]]]:
    """The marked objects, and each picture with its boxes."""
    # Read twice and not kept, since the pictures may not fit in memory together.
    scenes: list[tuple[Picture, Array]] = [(path, boxes) for path, _, boxes in marked_pictures(marked)]
    if not any(len(boxes) for _, boxes in scenes):
        raise ValueError("no picture has a box, so there are no positives")
    size = Window(*window or _usual_window(np.concatenate([boxes[:, 2:] for _, boxes in scenes]))).checked()
    margin, wide = max(size) // 2, []
    for path, boxes in scenes:
        image = read_image(path)
        wide += [_cut(image, box, size, margin) for box in boxes]
    return Crops(np.array(wide), margin), scenes


def _cut(image: Array, box: Array, window: Window, margin: int) -> Image.Image:
    """With the box's middle and area, and the window's shape, since the detector never stretches a picture."""
    size = np.add(window, 2 * margin)
    extent = size * np.sqrt(box[2:].prod() / np.prod(window))
    corner = box[:2] + box[2:] / 2 - extent / 2
    start = np.floor(corner).astype(int)
    columns, rows = (np.arange(start[k], np.ceil(corner[k] + extent[k]) + 1, dtype=int) for k in (0, 1))
    part = image.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip")  # beyond the edge, the edge
    left, top = corner - start
    right, bottom = corner - start + extent
    return Image.fromarray(part).resize(Window(*size.tolist()), Image.Resampling.BILINEAR, (left, top, right, bottom))
