"""Reading and writing OpenCV's cascade XML.

The present layout lists all <features> once, and then <stages> of <weakClassifiers>. Each of those is a tree, whose
<internalNodes> has four numbers for each split: its left child, its right child, its feature's number and its
threshold. A child above 0 is a later split, and any other is minus the number of one of the tree's <leafValues>.

The older layout, opencv-haar-classifier, has each split's feature and leaves inside it. It is read but not written.

Kernels check no index, so everything that is read is checked here.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, ParseError, SubElement, indent

import numpy as np
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from stumpwise.runtime.files import atomic_write
from stumpwise.vision.cascade import Cascade, Frame, Stage
from stumpwise.vision.features import FEATURE, SPLIT, Window

MOST_BYTES = 32_000_000  # twelve times OpenCV's largest
MOST_SPLITS = 1024  # in one tree
_LARGEST = 1e30  # sums of such numbers are still finite in 32 bits
_WIDEST_FRAME = 10  # windows

_ParsedFeature = tuple[list[list[float]], list[float]]
_ParsedTree = list[tuple[_ParsedFeature, tuple[float, ...]]]  # for each split, its feature and the fields of SPLIT


# Reading


def load_cascade(path: str | os.PathLike[str]) -> Cascade:
    """Read a cascade of upright Haar features from OpenCV's XML.

    Parameters
    ----------
    path : str or path-like
        A file in OpenCV's present layout, or in that of its first version.

    Returns
    -------
    Cascade
        Ready for `detect`, or for `train_cascade` to add stages to.

    Raises
    ------
    ValueError
        If the file is damaged or of another kind, such as tilted Haar features, LBP or HOG.

    Examples
    --------
    >>> import numpy as np
    >>> from stumpwise.vision import load_cascade, save_cascade, train_classifier
    >>> bars, noise = np.random.default_rng(0).integers(0, 128, (2, 200, 8, 8))
    >>> bars[:, 3:5] += 127
    >>> save_cascade(train_classifier(bars, noise, n_stumps=5), "bars.xml")
    >>> load_cascade("bars.xml").predict([bars[0], noise[0]])
    array([ True, False])
    """
    with Path(path).open("rb") as stream:
        text = stream.read(MOST_BYTES + 1)
    try:
        return parse_cascade(text)
    except ValueError as error:
        raise ValueError(f"cannot load the cascade {path}: {error}") from None


def parse_cascade(text: bytes) -> Cascade:
    if len(text) > MOST_BYTES:
        raise ValueError(f"it is larger than the limit of {MOST_BYTES // 10**6} MB")
    try:
        storage = fromstring(text, forbid_dtd=True)
    except DefusedXmlException:
        raise ValueError("it declares a document type or entities, which are refused as unsafe") from None
    except (ParseError, LookupError, ValueError) as error:  # the last two are for its encoding
        raise ValueError(f"it is not XML ({error})") from None
    if storage.tag != "opencv_storage" or not len(storage):
        raise ValueError("it is XML, but not a cascade of OpenCV's")
    root = storage[0]
    return _read_old_layout(root) if root.find("size") is not None else _read_present_layout(root)


def _child(parent: Element, tag: str) -> Element:
    child = parent.find(tag)
    if child is None or not (len(child) or (child.text or "").strip()):
        raise ValueError(f"a <{tag}> is missing or empty")
    return child


def _items(parent: Element, tag: str) -> Element:
    if not len(child := _child(parent, tag)):
        raise ValueError(f"a <{tag}> lists nothing")
    return child


def _numbers(element: Element, count: int | None = None) -> list[float]:
    try:
        numbers = list(map(float, (element.text or "").split()))
    except ValueError:
        raise ValueError(f"a <{element.tag[:40]}> holds something other than numbers") from None
    if count is not None and len(numbers) != count:
        raise ValueError(f"a <{element.tag[:40]}> holds {len(numbers)} numbers where {count} belong")
    if not all(abs(number) <= _LARGEST for number in numbers):
        raise ValueError(f"a <{element.tag[:40]}> holds NaN or a number beyond {_LARGEST:g}")
    return numbers


def _number(parent: Element, tag: str) -> float:
    return _numbers(_child(parent, tag), 1)[0]


def _whole_number(number: float, low: int, high: int, what: str) -> int:
    if not (number.is_integer() and low <= number <= high):
        raise ValueError(f"{what} is {number:g}, but must be a whole number from {low} to {high}")
    return int(number)


def _window(width: float, height: float) -> Window:
    return Window(*(_whole_number(side, 0, 2**31, "a side of the window") for side in (width, height))).checked()


def _read_feature(element: Element, window: Window) -> _ParsedFeature:
    if element.find("tilted") is not None and _number(element, "tilted"):
        raise ValueError("it has tilted Haar features, and only upright ones are supported")
    rectangles = [_numbers(item, 5) for item in _items(element, "rects")]
    if len(rectangles) > 3:
        raise ValueError(f"a feature has {len(rectangles)} rectangles, and the most is 3")
    for left, top, width, height, _ in rectangles:
        room_across = window.width - _whole_number(left, 0, window.width, "a rectangle's left")
        _whole_number(width, 0, room_across, "a rectangle's width")
        room_down = window.height - _whole_number(top, 0, window.height, "a rectangle's top")
        _whole_number(height, 0, room_down, "a rectangle's height")
    rectangles += [[0] * 5] * (3 - len(rectangles))
    return [numbers[:4] for numbers in rectangles], [numbers[4] for numbers in rectangles]


def _split(place: int, size: int, threshold: float, *sides: tuple[float | None, float]) -> tuple[float, ...]:
    """The fields of SPLIT, in a tree of `size` splits. Each side is a child's place and 0, or None and a leaf's vote.

    A child must come after its parent, since the kernel computes a tree's splits from the last to the first.
    """
    if size > MOST_SPLITS:
        raise ValueError(f"a tree has {size:,} splits, and the limit is {MOST_SPLITS:,}")
    children = [
        0 if child is None else _whole_number(child, place + 1, size - 1, "a split's child") for child, _ in sides
    ]
    return place, threshold, *children, *(vote for _, vote in sides)


def _stage(trees: list[_ParsedTree], threshold: float) -> Stage:
    features, splits = zip(*(split for tree in trees for split in tree), strict=True)
    return Stage(np.array(list(features), FEATURE), np.array(list(splits), SPLIT), threshold)


def _read_present_layout(root: Element) -> Cascade:
    for tag, supported in (("stageType", "BOOST"), ("featureType", "HAAR")):
        if (kind := (_child(root, tag).text or "").strip().strip('"')) != supported:
            raise ValueError(f"its {tag} is {kind[:40]!r}, and only {supported} is supported")
    window = _window(_number(root, "width"), _number(root, "height"))
    features = [_read_feature(item, window) for item in _items(root, "features")]
    stages = []
    for stage in _items(root, "stages"):
        trees = [_read_tree(item, features) for item in _items(stage, "weakClassifiers")]
        stages.append(_stage(trees, _number(stage, "stageThreshold")))
    return Cascade(window, tuple(stages), _read_frame(root))


def _read_frame(root: Element) -> Frame | None:
    """<frame> is our own entry. OpenCV passes over it, and so reports the windows themselves."""
    if root.find("frame") is None:
        return None
    frame = Frame(*_numbers(_child(root, "frame"), 4))
    if min(frame.width, frame.height) <= 0 or max(map(abs, frame)) > _WIDEST_FRAME:
        raise ValueError(f"its <frame> needs a width and a height above 0, and no number beyond {_WIDEST_FRAME}")
    return frame


def _read_tree(element: Element, features: list[_ParsedFeature]) -> _ParsedTree:
    numbers = _numbers(_child(element, "internalNodes"))
    size, over = divmod(len(numbers), 4)
    if over or not size:
        raise ValueError(f"an <internalNodes> holds {len(numbers)} numbers, but each split takes 4")
    votes = _numbers(_child(element, "leafValues"), size + 1)

    def side(child: float) -> tuple[float | None, float]:
        if child > 0:
            return child, 0.0
        return None, votes[_whole_number(-child, 0, size, "a leaf")]

    tree = []
    for place in range(size):
        left, right, number, threshold = numbers[4 * place : 4 * place + 4]
        feature = features[_whole_number(number, 0, len(features) - 1, "a split's feature")]
        tree.append((feature, _split(place, size, threshold, side(left), side(right))))
    return tree


def _read_old_layout(root: Element) -> Cascade:
    window, stages = _window(*_numbers(_child(root, "size"), 2)), []
    for number, stage in enumerate(_items(root, "stages")):
        if _number(stage, "parent") != number - 1 or _number(stage, "next") != -1:
            raise ValueError("its stages branch like a tree, and only a chain of stages is supported")
        trees = [_read_old_tree(item, window) for item in _items(stage, "trees")]
        stages.append(_stage(trees, _number(stage, "stage_threshold")))
    return Cascade(window, tuple(stages))


def _read_old_tree(element: Element, window: Window) -> _ParsedTree:
    def side(node: Element, name: str) -> tuple[float | None, float]:
        is_leaf = node.find(f"{name}_node") is None
        return (None, _number(node, f"{name}_val")) if is_leaf else (_number(node, f"{name}_node"), 0.0)

    if not len(element):
        raise ValueError("a tree has no splits")
    return [
        (
            _read_feature(_child(node, "feature"), window),
            _split(place, len(element), _number(node, "threshold"), side(node, "left"), side(node, "right")),
        )
        for place, node in enumerate(element)
    ]


# Writing


def save_cascade(cascade: Cascade, path: str | os.PathLike[str]) -> None:
    """Write a cascade as XML that `cv2.CascadeClassifier` loads.

    Parameters
    ----------
    cascade : Cascade
        With at least one stage.
    path : str or path-like
        The file to write.

    Examples
    --------
    >>> import numpy as np
    >>> from stumpwise.vision import save_cascade, train_classifier
    >>> bars, noise = np.random.default_rng(0).integers(0, 128, (2, 200, 8, 8))
    >>> bars[:, 3:5] += 127
    >>> save_cascade(train_classifier(bars, noise, n_stumps=5), "bars.xml")
    """
    if not cascade.stages:
        raise ValueError("a cascade with no stages cannot be saved")
    storage = Element("opencv_storage")
    root = SubElement(storage, "cascade", type_id="opencv-cascade-classifier")
    for tag, value in {"stageType": "BOOST", "featureType": "HAAR", **cascade.window._asdict()}.items():
        _add_element(root, tag, value)
    _add_element(_add_element(root, "stageParams"), "maxWeakCount", max(len(stage.splits) for stage in cascade.stages))
    _add_element(_add_element(root, "featureParams"), "maxCatCount", 0)
    if cascade.frame:
        _add_element(root, "frame", *cascade.frame)
    _add_element(root, "stageNum", len(cascade.stages))
    stages, features = _add_element(root, "stages"), _add_element(root, "features")
    for stage in cascade.stages:
        trees, item = list(_tree_entries(stage, len(features))), _add_element(stages, "_")
        _add_element(item, "maxWeakCount", len(trees))
        _add_element(item, "stageThreshold", float(np.float32(stage.threshold)))
        listed = _add_element(item, "weakClassifiers")
        for nodes, votes in trees:
            tree = _add_element(listed, "_")
            _add_element(tree, "internalNodes", *nodes)
            _add_element(tree, "leafValues", *votes)
        for feature in stage.features:
            rectangles = _add_element(_add_element(features, "_"), "rects")
            for k in range(3 if feature["weights"][2] else 2):
                _add_element(rectangles, "_", *feature["rectangles"][k].tolist(), float(feature["weights"][k]))
    indent(storage)
    with atomic_write(path) as stream:
        stream.write(b'<?xml version="1.0"?>\n')
        ElementTree(storage).write(stream)
        stream.write(b"\n")


def _add_element(parent: Element, tag: str, *values: object) -> Element:
    """Nine significant digits give a 32-bit float back exactly."""
    element = SubElement(parent, tag)
    element.text = " ".join(f"{value:.8e}" if isinstance(value, float) else str(value) for value in values)
    return element


def _tree_entries(stage: Stage, first_feature: int) -> Iterator[tuple[list[float], list[float]]]:
    """Each tree's internal nodes and leaf values. A leaf is written as minus its number."""
    nodes: list[float] = []
    votes: list[float] = []
    for number, (place, threshold, left, right, *own_votes) in enumerate(stage.splits.tolist()):
        if number and not place:  # the root of the next tree
            yield nodes, votes
            nodes, votes = [], []
        for child, vote in zip((left, right), own_votes, strict=True):
            if child:
                nodes.append(child)
            else:
                nodes.append(-len(votes))
                votes.append(vote)
        nodes += [first_feature + number, threshold]
    yield nodes, votes
