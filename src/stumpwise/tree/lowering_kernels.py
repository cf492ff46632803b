"""Writing a term's table as a balanced tree."""

import numpy as np

from stumpwise.runtime.jit import inner, kernel
from stumpwise.runtime.types import Array, Record

# The cells top:bottom, start:stop of a table. A box is cut along `axis` before the bin `cut`; a leaf's axis is -1.
BOX = np.dtype([(name, "i8") for name in ("top", "bottom", "start", "stop", "axis", "cut", "left")])


@inner
def _choose_cut(box: Record, values: Array) -> None:
    """Of the places where the values change, the nearest to the middle; along the first axis if there is one."""
    box.axis, nearest = -1, 1 << 40
    for a in range(box.top + 1, box.bottom):
        distance = abs(2 * a - box.top - box.bottom)
        for b in range(box.start, box.stop):
            for k in range(values.shape[2]):
                if distance < nearest and values[a, b, k] != values[a - 1, b, k]:
                    box.axis, box.cut, nearest = 0, a, distance
    if box.axis == 0:
        return
    for b in range(box.start + 1, box.stop):
        distance = abs(2 * b - box.start - box.stop)
        for k in range(values.shape[2]):
            if distance < nearest and values[box.top, b, k] != values[box.top, b - 1, k]:
                box.axis, box.cut, nearest = 1, b, distance


@kernel
def split_table(values: Array, rows: Array, weights: Array, boxes: Array, sums: Array) -> int:
    """Halve the table until each box has one value. Returns the number of boxes, with parents before children.

    `sums` starts as zeros, and gets each box's rows, weight, and weighted sum of each score.
    """
    boxes[0].top, boxes[0].bottom, boxes[0].start, boxes[0].stop = 0, values.shape[0], 0, values.shape[1]
    at, count = 0, 1
    while at < count:
        box = boxes[at]
        for a in range(box.top, box.bottom):
            for b in range(box.start, box.stop):
                sums[at, 0] += rows[a, b]
                sums[at, 1] += weights[a, b]
                for k in range(values.shape[2]):
                    sums[at, 2 + k] += weights[a, b] * values[a, b, k]
        _choose_cut(box, values)
        if box.axis >= 0:
            box.left, left, right = count, boxes[count], boxes[count + 1]
            left.top, left.bottom, left.start, left.stop = box.top, box.bottom, box.start, box.stop
            right.top, right.bottom, right.start, right.stop = box.top, box.bottom, box.start, box.stop
            if box.axis == 0:
                left.bottom, right.top = box.cut, box.cut
            else:
                left.stop, right.start = box.cut, box.cut
            count += 2
        at += 1
    return count
