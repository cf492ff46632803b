"""Shrinking and integrating a picture, and merging the boxes found in it."""

import numpy as np

from stumpwise.runtime.jit import inline, kernel
from stumpwise.runtime.types import Array

_SLACK = 0.2  # of their size, by which two boxes' edges may differ: OpenCV's value


@inline
def _tap(position: int, source: int, target: int) -> tuple[int, int]:
    """The source pixel at or before a target pixel's centre, and the next one's share in 256ths."""
    centre = max((position + 0.5) / (target / source) - 0.5, 0.0)
    before = min(int(centre), source - 1)
    return before, int(np.rint((centre - before) * 256)) if before < source - 1 else 0


@kernel
def shrink(image: Array, height: int, width: int, top: int, left: int, out: Array, space: Array) -> None:
    """Part of the image at a smaller size, by bilinear interpolation in the fixed point that OpenCV uses."""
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
    """Integral images, modulo 2**32, below their first rows of zeros.

    Unless `odd` is 0, even columns come first and odd ones start there, so that every second window is a neighbour.
    """
    for y in range(len(pixels)):
        row, above, below, above_squared, below_squared = pixels[y], sums[y], sums[y + 1], squares[y], squares[y + 1]
        total = squared = below[0] = below_squared[0] = 0
        for x in range(len(row)):
            at = np.uint64(((x + 1) >> 1) + (0 if x & 1 else odd) if odd else x + 1)
            value = row[x]
            total, squared = total + value, squared + value * value
            below[at], below_squared[at] = above[at] + total, above_squared[at] + squared


@inline
def _root(parents: Array, i: int) -> int:
    while parents[i] != i:
        parents[i] = parents[parents[i]]
        i = parents[i]
    return i


@kernel
def link_boxes(boxes: Array, parents: Array) -> None:
    """Name each box's group by its first member. Boxes are left, top, width and height, in order of left."""
    for i in range(len(boxes)):
        parents[i] = i
    for i in range(len(boxes)):
        left, top, width, height = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        for j in range(i + 1, len(boxes)):
            across, down = boxes[j, 0] - left, boxes[j, 1] - top
            if across > _SLACK * (width + height) * 0.5:
                break
            apart = max(max(across, abs(down)), abs(across + boxes[j, 2] - width), abs(down + boxes[j, 3] - height))
            if apart <= _SLACK * (min(width, boxes[j, 2]) + min(height, boxes[j, 3])) * 0.5:
                a, b = _root(parents, i), _root(parents, j)
                parents[max(a, b)] = min(a, b)
    for i in range(len(boxes)):
        parents[i] = parents[parents[i]]


@kernel
def mark_nested(boxes: Array, sizes: Array, nested: Array) -> None:
    """Mark boxes that lie within another, if that one merges more windows or they merge fewer than three."""
    for j in range(len(boxes)):
        across, down = int(np.rint(boxes[j, 2] * _SLACK)), int(np.rint(boxes[j, 3] * _SLACK))
        left, right = boxes[j, 0] - across, boxes[j, 0] + boxes[j, 2] + across
        top, bottom = boxes[j, 1] - down, boxes[j, 1] + boxes[j, 3] + down
        for i in range(len(boxes)):
            x, y = boxes[i, 0], boxes[i, 1]
            if i != j and x >= left and x + boxes[i, 2] <= right and y >= top and y + boxes[i, 3] <= bottom:
                nested[i] |= sizes[j] > max(3, sizes[i]) or sizes[i] < 3
