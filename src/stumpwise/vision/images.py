"""Pictures from files and arrays, as upright grey bytes, and the geometry of the boxes that are marked in them.

Boxes are arrays with a row of left, top, width and height for each, in pixels of the upright picture.
"""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps, UnidentifiedImageError

from stumpwise.data.matrix import read_only_view
from stumpwise.runtime.types import Array
from stumpwise.vision.features import Window

Picture: TypeAlias = str | os.PathLike[str] | Image.Image | ArrayLike
Pictures: TypeAlias = str | os.PathLike[str] | Sequence[Picture] | Array  # a path is that of a folder
Marked: TypeAlias = Mapping[str, ArrayLike] | Mapping[Path, ArrayLike]  # each picture's boxes, by its path

MOST_PIXELS, MOST_PICTURE_SIDE = 175_000_000, 65_535  # just below where Pillow itself refuses
# Not all that Pillow opens: some of its readers start other programs.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "AVIF", "BMP", "GIF", "PPM")
_LIMIT = f"the limit is {MOST_PIXELS // 10**6} megapixels, and {MOST_PICTURE_SIDE:,} pixels a side"
NO_BOXES = np.empty((0, 4))


# Reading pictures


def read_image(source: Picture) -> Array:
    """Read a picture as the detector sees it: upright, on white, and grey.

    Parameters
    ----------
    source : path, Pillow image or array-like
        An array is grey, RGB or RGBA. Levels other than whole numbers from 0 to 255 are stretched to that range.

    Returns
    -------
    ndarray of shape (height, width)
        Read-only bytes.

    Examples
    --------
    >>> from stumpwise.vision import read_image
    >>> read_image([[0.0, 0.2, 1.0]])
    array([[  0,  51, 255]], dtype=uint8)
    """
    if isinstance(source, str | os.PathLike):
        image: Image.Image | Array = open_image(source)
    elif isinstance(source, Image.Image):
        _check_size(*source.size)
        image = _as_shown(source)
    else:
        image = _from_array(np.asarray(source))
    return read_only_view(np.ascontiguousarray(image.convert("L") if isinstance(image, Image.Image) else image))


def open_image(path: str | os.PathLike[str], decode: bool = True) -> Image.Image:
    """The picture in a file as it is shown, or its first frame if it has several.

    Its size is checked from the header, before any pixel is decoded. Without `decode`, that check is all.
    """
    with Path(path).open("rb") as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # about large pictures and odd metadata
        try:
            image = Image.open(stream, formats=FORMATS)
            _check_size(*image.size)
            if not decode:
                return image
            image.load()
            return _as_shown(image)
        except UnidentifiedImageError:
            reason = f"it is damaged, or not a picture in one of the formats {', '.join(FORMATS)}"
        except Image.DecompressionBombError:
            reason = f"it has too many pixels; {_LIMIT}"
        except Exception as error:  # Pillow's decoders raise many kinds
            reason = str(error) or type(error).__name__
    raise ValueError(f"cannot read {path}: {reason}")


def _check_size(width: int, height: int) -> None:
    if width * height > MOST_PIXELS or max(width, height) > MOST_PICTURE_SIDE:
        raise ValueError(f"it is {width:,} x {height:,} pixels; {_LIMIT}")


def to_bytes(pictures: Array) -> Array:
    """A stack of pictures with whole levels from 0 to 255.

    Each one that has any other levels is stretched to that range, which no Haar feature notices.
    """
    if pictures.dtype == np.uint8 or not pictures.size:
        return pictures.astype(np.uint8, copy=False)
    if pictures.dtype.kind not in "biuf":
        raise ValueError(f"pixels must be numbers, not {pictures.dtype}")
    if pictures.dtype == bool:
        return pictures * np.uint8(255)
    axes = tuple(range(1, pictures.ndim))
    low, high = (end(pictures, axes, keepdims=True).astype(np.float64) for end in (np.min, np.max))
    if not (np.isfinite(low) & np.isfinite(high)).all():
        raise ValueError("some pixels are NaN or infinity")
    unchanged = (low >= 0) & (high <= 255) & (pictures == pictures.round()).all(axes, keepdims=True)
    levels = pictures - np.where(unchanged, 0, low)
    levels /= np.where(unchanged | (high == low), 1, (high - low) / 255)
    return np.rint(levels, out=levels).astype(np.uint8)


def _as_shown(image: Image.Image) -> Image.Image:
    """The picture as it is shown: upright, on white, in mode L or RGB."""
    if image.getexif():
        image = ImageOps.exif_transpose(image)
    if image.mode in ("I", "F") or image.mode.startswith("I;"):  # Pillow's own conversion clips these
        return Image.fromarray(to_bytes(np.asarray(image)[None])[0])
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _from_array(array: Array) -> Image.Image | Array:
    if array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)) or not array.size:
        raise ValueError(f"a picture's shape must be (height, width) or (height, width, 3 or 4), not {array.shape}")
    _check_size(array.shape[1], array.shape[0])
    array = to_bytes(array[None])[0]
    if array.ndim == 3 and array.shape[2] > 1:  # RGB or RGBA
        return _as_shown(Image.fromarray(array))
    return array.reshape(array.shape[:2])


def as_patches(patches: ArrayLike, window: Window | None = None) -> Array:
    """The user's patches as bytes, checked to have the size of any `window`."""
    array = np.asarray(patches)
    if array.ndim != 3:
        raise ValueError(f"patches must be grey and of shape (count, height, width), not {array.shape}")
    own = Window.of(array)
    if window and own != window:
        raise ValueError(f"the patches are {own} pixels, but the window is {window}")
    return to_bytes(array)


def list_images(folder: str | os.PathLike[str]) -> list[Path]:
    """The pictures in a folder and the folders within it, known by their suffixes. Hidden ones are left out."""
    suffixes = {suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS}
    if not Path(folder).is_dir():
        raise ValueError(f"{folder} is not a folder")
    paths = [
        path
        for path in sorted(Path(folder).rglob("*"))
        if path.suffix.lower() in suffixes
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
    if not paths:
        raise ValueError(f"{folder} holds no pictures in the formats {', '.join(FORMATS)}")
    return paths


def list_pictures(source: Pictures, what: str) -> Sequence[Picture]:
    """The pictures of a folder or a sequence, with every file's header checked. `what` names them in an error."""
    sources = list_images(source) if isinstance(source, str | os.PathLike) else list(source)
    if not sources:
        raise ValueError(f"there are no {what}")
    for path in (item for item in sources if isinstance(item, str | os.PathLike)):
        open_image(path, decode=False)  # or a bad file might first be met many stages in
    return sources


# Marked boxes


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
        outside = boxes[2 * inside < boxes[:, 2:].prod(axis=1)]
        if len(outside):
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
    """The found boxes that hit a wanted one, and the ones that they hit.

    Each in turn takes the free box that it overlaps most, so the surest should come first.
    """
    table, pairs = overlaps(found, wanted), []
    for k, row in enumerate(table):
        if row.max(initial=0) >= iou:
            best = row.argmax()
            pairs.append((k, best))
            table[:, best] = 0  # no later box can take it
    hitting, hit = np.array(pairs, np.intp).reshape(-1, 2).T
    return found[hitting], wanted[hit]


def reorient(image: Array, boxes: Array, turn: int) -> tuple[Array, Array]:
    """A picture and its boxes in one of their eight orientations: `turn` quarter turns, and from 4 mirrored."""
    if turn >= 4:
        image, boxes = image.T, boxes[:, [1, 0, 3, 2]]
    for _ in range(turn % 4):
        left, top, width, height = boxes.T
        image, boxes = np.rot90(image), np.column_stack([top, image.shape[1] - left - width, height, width])
    return image, boxes
