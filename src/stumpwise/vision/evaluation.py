"""Comparing a detector's boxes with those that people marked: to count its hits, or to learn how they draw a box."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stumpwise.runtime.types import Array
from stumpwise.vision.cascade import Cascade, Frame
from stumpwise.vision.detection import Detector
from stumpwise.vision.images import NO_BOXES, Marked, marked_pictures, match

# For `fit_frame`. A window of half the marked box's side has an IoU of 0.25, and must still be matched to it.
_LOOSE_IOU = 0.2
_FEWEST_HITS = 3


class Evaluation(NamedTuple):
    """How a detector fared on marked pictures.

    Each object can be hit once. Any further box on it is a false alarm.

    Parameters
    ----------
    objects : int
        The marked boxes.
    hits : int
        Those that were found.
    false_alarms : int
        Found boxes that hit none.

    See Also
    --------
    evaluate : Counts them.

    Examples
    --------
    >>> from stumpwise.vision import Evaluation
    >>> result = Evaluation(objects=25, hits=20, false_alarms=5)
    >>> result.hits / result.objects
    0.8
    """

    objects: int
    hits: int
    false_alarms: int


def evaluate(cascade: Cascade, marked: Marked, *, iou: float = 0.5, **settings: Any) -> Evaluation:
    """Count a detector's hits and false alarms on marked pictures.

    The surest box chooses first, and takes the free marked box that it overlaps most.

    Parameters
    ----------
    cascade : Cascade
        The detector.
    marked : dict
        Each picture's boxes by its path, as `read_boxes` returns them.
    iou : float, default=0.5
        The least overlap that is a hit: the two boxes' intersection over their union.
    **settings : dict
        Those of `detect`.

    Returns
    -------
    Evaluation
        The counts, over all the pictures.

    Examples
    --------
    >>> import numpy as np
    >>> from PIL import Image
    >>> from stumpwise.vision import evaluate, train_classifier
    >>> bars, noise = np.random.default_rng(0).integers(0, 128, (2, 200, 8, 8), np.uint8)
    >>> bars[:, 3:5] += 127
    >>> Image.fromarray(bars[0]).save("bar.png")
    >>> evaluate(train_classifier(bars, noise, n_stumps=5), {"bar.png": [(0, 0, 8, 8)]}, min_neighbors=0)
    Evaluation(objects=1, hits=1, false_alarms=0)
    """
    if not 0 < iou <= 1:
        raise ValueError(f"iou must be above 0 and at most 1, not {iou}")
    objects = hits = boxes = 0
    for found, wanted in _found_and_marked(Detector(cascade, **settings), marked):
        objects += len(wanted)
        hits += len(match(found, wanted, iou)[0])
        boxes += len(found)
    return Evaluation(objects, hits, boxes - hits)


def fit_frame(cascade: Cascade, marked: Marked, **settings: Any) -> Cascade:
    """Make a detector draw its boxes as people marked theirs, if it was trained on tighter or looser crops.

    It finds the same objects. Its boxes are moved and resized by the median difference from the marked ones.

    Parameters
    ----------
    cascade : Cascade
        The detector.
    marked : dict
        Each picture's boxes by its path, as `read_boxes` returns them. A dozen objects are enough.
    **settings : dict
        Those of `detect`.

    Returns
    -------
    Cascade
        A copy with its `frame` set.

    Examples
    --------
    >>> import numpy as np
    >>> from PIL import Image
    >>> from stumpwise.vision import fit_frame, train_classifier
    >>> bars, noise = np.random.default_rng(0).integers(0, 128, (2, 200, 8, 8), np.uint8)
    >>> bars[:, 3:5] += 127
    >>> for k in range(3):
    ...     Image.fromarray(bars[k]).save(f"{k}.png")
    >>> middles = {f"{k}.png": [(0, 2, 8, 4)] for k in range(3)}
    >>> fit_frame(train_classifier(bars, noise, n_stumps=5), middles, min_neighbors=0).frame
    Frame(left=0.0, top=0.25, width=1.0, height=0.5)
    """
    detector = Detector(replace(cascade, frame=None), **settings)
    pairs = [match(found, wanted, _LOOSE_IOU) for found, wanted in _found_and_marked(detector, marked)]
    found = np.concatenate([NO_BOXES, *(pair[0] for pair in pairs)])
    wanted = np.concatenate([NO_BOXES, *(pair[1] for pair in pairs)])
    if len(found) < _FEWEST_HITS:
        raise ValueError(f"the cascade finds {len(found)} of the marked objects, and a frame needs {_FEWEST_HITS}")
    # Both are in widths and heights of the found window, and the middles are measured from its top left.
    sizes = np.median(wanted[:, 2:] / found[:, 2:], axis=0)
    middles = np.median((wanted[:, :2] + wanted[:, 2:] / 2 - found[:, :2]) / found[:, 2:], axis=0)
    return replace(cascade, frame=Frame(*np.concatenate([middles - sizes / 2, sizes]).round(4).tolist()))


def _found_and_marked(detector: Detector, marked: Marked) -> Iterator[tuple[Array, Array]]:
    """For each picture, the boxes that the detector finds, the surest first, and those that are marked."""
    for name, image, wanted in marked_pictures(marked):
        yield np.array([box[:4] for box in detector.detect(image, name)], float).reshape(-1, 4), wanted
