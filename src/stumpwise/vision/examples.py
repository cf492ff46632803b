"""What a stage trains on: jittered copies of the positives, and windows of the backgrounds that still get through.

The detector meets an object a little off centre, between two sizes and in other light, so the positives are copied with
random changes of those kinds. Negatives are mined: the cascade so far is run over pictures with no object in them, or
away from the marked ones, and its false alarms are the next stage's negatives.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from scipy.ndimage import gaussian_filter

from stumpwise.runtime.types import Array
from stumpwise.vision.cascade import Cascade
from stumpwise.vision.detection import Hits, Level, cut_strips, pyramid, scan, threads_for
from stumpwise.vision.features import Window, check_counts
from stumpwise.vision.images import (
    NO_BOXES,
    Marked,
    Picture,
    Pictures,
    as_patches,
    list_pictures,
    marked_pictures,
    overlaps,
    read_image,
    reorient,
)

Seed = int | np.random.Generator | None
Scene = tuple[Picture, Array]  # a picture to mine, and the boxes in it to keep away from

_USUAL_SIDE = 24
_SIZE_SAMPLE = 200  # the most pictures that are read to find their median size

# The most that a copy differs by, at strength 1.
_TURN = np.radians(15)
_ZOOM = 0.15
_SHIFT = 0.075  # of the window
_LIGHT = 0.6  # the log of one edge's brightness over the middle's
_SHARPNESS = 1.5  # the share of fine detail that is added; the detector's shrinking leaves more than Pillow's does
_NOISE = 0.2  # of the patch's standard deviation

_NEAR = 0.3  # a window that overlaps a marked box by this share of their union is no negative
_SCALE_FACTOR = 1.2  # between the levels that are mined
_SOURCES = 250  # backgrounds that one stage's negatives are spread over, if there are so many
_PASSES = 24  # each of a background's eight orientations, on three grids
_MOST_WINDOWS = 2e9  # looked at for one stage: about a minute of one core


# The positives, at the window's size: cropped pictures, or boxes cut from whole ones


class Crops(NamedTuple):
    """Patches, each with `margin` pixels of its real surroundings for a turned or shifted copy to show."""

    with_margins: Array
    margin: int = 0

    @property
    def patches(self) -> Array:
        _, height, width = self.with_margins.shape
        return self.with_margins[:, self.margin : height - self.margin, self.margin : width - self.margin]


def _usual_window(sizes: Sequence[Sequence[float]] | Array) -> tuple[int, int]:
    """The median width and height, shrunk to the area of 24 x 24 pixels if it is larger."""
    size = np.median(sizes, axis=0)
    width, height = np.rint(size * min(1, _USUAL_SIDE / np.sqrt(size.prod()))).astype(int).tolist()
    return width, height


def read_patches(source: Pictures, what: str, window: tuple[int, int] | None) -> Array:
    """Patches from a folder, or from a sequence of pictures, resized to the window."""
    sources = list_pictures(source, what)
    sample = sources[:: math.ceil(len(sources) / _SIZE_SAMPLE)]
    window = window or _usual_window([read_image(item).shape[::-1] for item in sample])
    size = Window(*window).checked()
    return np.array([Image.fromarray(read_image(item)).resize(size, Image.Resampling.BILINEAR) for item in sources])


def cut_boxes(marked: Marked, window: tuple[int, int] | None) -> tuple[Crops, list[Scene]]:
    """The marked objects, and each picture with its boxes."""
    # Read twice and not kept, since the pictures may not fit in memory together.
    scenes: list[Scene] = [(path, boxes) for path, _, boxes in marked_pictures(marked)]
    if not any(len(boxes) for _, boxes in scenes):
        raise ValueError("no picture has a box, so there are no positives")
    window = window or _usual_window(np.concatenate([boxes[:, 2:] for _, boxes in scenes]))
    size = Window(*window).checked()
    margin, with_margins = max(size) // 2, []
    for path, boxes in scenes:
        image = read_image(path)
        with_margins += [_cut(image, box, size, margin) for box in boxes]
    return Crops(np.array(with_margins), margin), scenes


def _cut(image: Array, box: Array, window: Window, margin: int) -> Image.Image:
    """Cut a box out with a margin, at the window's size.

    The part has the box's middle and area but the window's shape, since the detector never stretches a picture.
    """
    size = np.add(window, 2 * margin)
    extent = size * np.sqrt(box[2:].prod() / np.prod(window))
    corner = box[:2] + box[2:] / 2 - extent / 2
    start = np.floor(corner).astype(int)
    columns, rows = (np.arange(start[k], np.ceil(corner[k] + extent[k]) + 1, dtype=int) for k in (0, 1))
    part = image.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip")  # beyond the edge, the edge
    left, top = corner - start
    right, bottom = corner - start + extent
    return Image.fromarray(part).resize(Window(*size.tolist()), Image.Resampling.BILINEAR, (left, top, right, bottom))


# Jittered copies


def jitter(
    patches: ArrayLike, count: int, *, strength: float = 1.0, mirror: bool = True, random_state: Seed = 0
) -> Array:
    """Make varied copies of patches: a little turned, zoomed, shifted, sharpened, relit and noisy.

    Parameters
    ----------
    patches : array-like of shape (n_patches, height, width)
        Grey patches. Each is copied about equally often.
    count : int
        The number of copies in all.
    strength : float, default=1.0
        From 0 to 2. At 1, copies are turned by up to 15°, zoomed by 15% and shifted by 7.5%.
    mirror : bool, default=True
        Flip about half of them from left to right.
    random_state : int, Generator or None, default=0
        Seeds the draws.

    Returns
    -------
    ndarray of shape (count, height, width)
        Bytes.

    Examples
    --------
    >>> import numpy as np
    >>> from stumpwise.vision import jitter
    >>> jitter([np.eye(12) * 255], 100).shape
    (100, 12, 12)
    """
    return jitter_crops(Crops(as_patches(patches)), count, strength, mirror, np.random.default_rng(random_state))


def jitter_crops(crops: Crops, count: int, strength: float, mirror: bool, random: np.random.Generator) -> Array:
    """As `jitter`, but a copy that is turned or shifted shows the real surroundings that the crops have."""
    check_counts(count=count, **{"the number of patches": len(crops.with_margins)})
    if not 0 <= strength <= 2:
        raise ValueError(f"the strength of jitter must be from 0 to 2, not {strength}")
    copies = crops._replace(
        with_margins=crops.with_margins[np.resize(random.permutation(len(crops.with_margins)), count)]
    )
    if mirror:
        flipped = random.random(count) < 0.5
        copies.with_margins[flipped] = copies.with_margins[flipped, :, ::-1]
    if not strength:
        return np.ascontiguousarray(copies.patches)
    draws = strength * random.uniform(-1, 1, (9, count))
    turn, zoom, stretch, shift_x, shift_y, light_x, light_y, sharpness, noise = draws
    zooms = np.exp(_ZOOM * np.stack([zoom + stretch / 2, zoom - stretch / 2], axis=1))  # across and down
    moved = _move(copies, _TURN * turn, zooms, _SHIFT * np.stack([shift_x, shift_y], axis=1)).astype(np.float32)
    # Sharpen by adding the difference from a blurred copy. A negative amount blurs, which is the rarer case.
    moved += (moved - gaussian_filter(moved, (0, 1, 1))) * (_SHARPNESS * (sharpness + strength / 2))[:, None, None]
    # Light from one side: the log of the brightness slopes across the patch, and half as much down it.
    down, across = np.meshgrid(*(np.linspace(-_LIGHT, _LIGHT, side) for side in moved.shape[1:]), indexing="ij")
    moved *= np.exp(np.multiply.outer(light_x, across) + np.multiply.outer(light_y, down / 2))
    moved += random.standard_normal(moved.shape, np.float32) * (_NOISE * noise * moved.std((1, 2)))[:, None, None]
    # A patch that has become too bright is dimmed as a whole. Clipping it would change its features.
    moved *= 255 / np.maximum(moved.max((1, 2), keepdims=True), 255)
    return np.rint(moved.clip(0)).astype(np.uint8)


def _move(crops: Crops, angles: Array, zooms: Array, shifts: Array) -> Array:
    """Turn and zoom each patch about its middle, and shift it by a share of the window.

    Pillow takes the map from a pixel of the result to its source, which is `linear @ pixel + origin`.
    """
    window = Window.of(crops.patches)
    margin, middle = max(window), np.array(window) / 2
    cos, sin = np.cos(angles), np.sin(angles)
    linear = np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2) * zooms[:, None]
    origins = margin + middle + shifts * window - linear @ middle
    lacking = margin - crops.margin  # where the real surroundings end, their edge is repeated
    padded = np.pad(crops.with_margins, ((0, 0), (lacking, lacking), (lacking, lacking)), "edge")
    maps = np.concatenate([linear, origins[..., None]], axis=2).reshape(-1, 6).tolist()
    return np.array(
        [
            Image.fromarray(patch).transform(window, Image.Transform.AFFINE, own, Image.Resampling.BICUBIC)
            for patch, own in zip(padded, maps, strict=True)
        ]
    )


# Mining negatives


def mine_negatives(
    cascade: Cascade,
    backgrounds: Pictures,
    count: int,
    *,
    mirror: bool = True,
    random_state: Seed = 0,
    n_jobs: int | None = None,
) -> Array:
    """Collect a cascade's false alarms, to train on.

    Parameters
    ----------
    cascade : Cascade
        The detector so far.
    backgrounds : path of a folder, or sequence of pictures
        Pictures with no object in them.
    count : int
        The most patches to collect.
    mirror : bool, default=True
        Also search the pictures flipped and turned on their sides.
    random_state : int, Generator or None, default=0
        Seeds the draws.
    n_jobs : int, default=None
        Threads; by default, one for each core.

    Returns
    -------
    ndarray of shape (n_found, height, width)
        Distinct windows that the cascade accepts; fewer than `count` if the backgrounds run out.

    Examples
    --------
    >>> import numpy as np
    >>> from stumpwise.vision import mine_negatives, train_classifier
    >>> bars, noise = np.random.default_rng(0).integers(0, 128, (2, 200, 8, 8))
    >>> bars[:, 3:5] += 127
    >>> cascade = train_classifier(bars, noise, n_stumps=5)
    >>> stripes = np.vstack(bars[:10])
    >>> mine_negatives(cascade, [np.hstack([stripes, stripes])], 5).shape
    (5, 8, 8)
    """
    check_counts(count=count)
    return mine(cascade, empty_scenes(backgrounds), count, mirror, np.random.default_rng(random_state), n_jobs)[0]


def empty_scenes(backgrounds: Pictures) -> list[Scene]:
    return [(picture, NO_BOXES) for picture in list_pictures(backgrounds, "backgrounds")]


def mine(
    cascade: Cascade,
    scenes: Sequence[Scene],
    count: int,
    mirror: bool,
    random: np.random.Generator,
    n_jobs: int | None,
) -> tuple[Array, float]:
    """Up to `count` distinct false alarms, and the share of all the windows looked at that were false alarms.

    The pictures are visited in random order, each for a quota, so that no single one supplies all the negatives. If a
    pass over them gives too few, the next takes them in another orientation and with twice the quota.
    """
    patches: dict[bytes, Array] = {}  # by their pixels, which drops duplicates
    quota = -(-count // min(len(scenes), _SOURCES))  # rounded up
    accepted = seen = 0
    order, turns = random.permutation(len(scenes)), random.integers(8, size=len(scenes))
    for visit in range(_PASSES * len(order)):
        passes, which = visit // len(order), order[visit % len(order)]
        picture, boxes = scenes[which]
        image, boxes = reorient(read_image(picture), boxes, (turns[which] + passes) % 8 if mirror else 0)
        # If even shares do not suffice, the backgrounds that fool the cascade most give more.
        most = min(quota << passes, count - len(patches))
        found, hits, windows = _sample_hits(cascade, read_image(image), boxes, most, random, n_jobs)
        patches.update((patch.tobytes(), patch) for patch in found)
        accepted, seen = accepted + hits, seen + windows
        if len(patches) == count or seen > _MOST_WINDOWS:
            break
    return np.array(list(patches.values()), np.uint8).reshape(-1, *cascade.window[::-1]), accepted / max(seen, 1)


def _sample_hits(
    cascade: Cascade, image: Array, boxes: Array, most: int, random: np.random.Generator, n_jobs: int | None
) -> tuple[list[Array], int, int]:
    """Up to `most` false alarms, each as likely as any other; how many there were; and out of how many windows."""
    window, seed = cascade.window, int(random.integers(2**63))
    # The pyramid starts at a random scale, so that each visit to a picture meets other windows.
    room = min(_SCALE_FACTOR, image.shape[0] / window.height, image.shape[1] / window.width)
    first_scale = max(room, 1) ** random.random()
    strips = cut_strips(list(pyramid(image.shape, window, _SCALE_FACTOR, first_scale)), window)

    def keep(hits: Hits) -> tuple[int, Level, Array, Array]:
        if len(boxes):
            hits = hits._replace(positions=hits.positions[overlaps(hits.boxes(window), boxes).max(axis=1) < _NEAR])
        count = len(hits.positions)
        # A strip has a generator of its own, so that the draw does not depend on which thread comes first.
        chosen = np.random.default_rng([seed, hits.strip.number]).choice(count, min(most, count), replace=False)
        return count, hits.strip.level, *hits.corners(chosen)

    with threads_for(image, n_jobs) as threads:
        found = scan(cascade, image, strips, threads, skips=False, keep=keep)
    # Each strip has kept up to `most` in random order. Drawing their shares like this makes one uniform sample of all.
    counts = np.array([count for count, *_ in found], np.int64)
    shares = random.multivariate_hypergeometric(counts, min(most, counts.sum()))
    patches = [
        level.cut(image, top, left, np.empty(window[::-1], np.uint8))
        for share, (_, level, tops, lefts) in zip(shares, found, strict=True)
        for top, left in zip(tops[:share], lefts[:share], strict=True)
    ]
    return patches, int(counts.sum()), sum(strip.n_rows * strip.length for strip in strips)
