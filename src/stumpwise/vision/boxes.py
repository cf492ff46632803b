"""Pictures with marked boxes, and the geometry of boxes: arrays with a row of left, top, width and height for each."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from stumpwise.runtime.types import Array
from stumpwise.vision.images import read_image

Marked: TypeAlias = Mapping[str, ArrayLike] | Mapping[Path, ArrayLike]  # each picture's boxes, by its path
NO_BOXES = np.empty((0, 4))


def marked_pictures(marked: Marked) -> Iterator[tuple[str, Array, Array]]:
    """Each picture's path, pixels and checked boxes."""
    if not isinstance(marked, Mapping):
        raise TypeError(f"the boxes must be a dict by picture, as read_boxes returns, not {type(marked).__name__}")
    for path, given in marked.items():
        image, boxes = read_image(path), np.asarray(given, float) if np.size(given) else NO_BOXES
        if boxes.shape[1:] != (4,) or not np.isfinite(boxes).all() or (boxes[:, 2:] <= 0).any():
            raise ValueError(f"the boxes of {path} must be rows of a left, a top, a width and a height above 0")
        height, width = image.shape
        inside = _shared_areas(boxes, np.array([[0, 0, width, height]]))[:, 0]
        if len(outside := boxes[2 * inside < boxes[:, 2:].prod(axis=1)]):
            box = " ".join(f"{number:g}" for number in outside[0])
            raise ValueError(f"the box {box} lies mostly outside {path}, which is {width} x {height} pixels")
        yield os.fspath(path), image, boxes


def _shared_areas(first: Array, second: Array) -> Array:
    starts = np.maximum(first[:, None, :2], second[:, :2])
    ends = np.minimum(first[:, None, :2] + first[:, None, 2:], second[:, :2] + second[:, 2:])
    return (ends - starts).clip(0).prod(axis=2)


def overlaps(first: Array, second: Array) -> Array:
    """The intersection over the union (IoU), with a row for each of the first and a column for each of the second."""
    shared = _shared_areas(first, second)
    return shared / (first[:, None, 2:].prod(axis=2) + second[:, 2:].prod(axis=1) - shared)


def match(found: Array, wanted: Array, iou: float) -> tuple[Array, Array]:
    """The found boxes that hit, and what they hit. Each in turn takes the free box that it overlaps most."""
    table, pairs = overlaps(found, wanted), []
    for k, row in enumerate(table):
        if row.max(initial=0) >= iou:
            pairs.append((k, row.argmax()))
            table[:, pairs[-1][1]] = 0
    hitting, hit = np.array(pairs, np.intp).reshape(-1, 2).T
    return found[hitting], wanted[hit]


def turned(image: Array, boxes: Array, turn: int) -> tuple[Array, Array]:
    """A picture and its boxes in one of their eight orientations."""
    if turn >= 4:
        image, boxes = image.T, boxes[:, [1, 0, 3, 2]]
    for _ in range(turn % 4):
        left, top, width, height = boxes.T
        image, boxes = np.rot90(image), np.column_stack([top, image.shape[1] - left - width, height, width])
    return image, boxes
