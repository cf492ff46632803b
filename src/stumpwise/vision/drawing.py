"""Pictures with their boxes marked."""

from collections.abc import Iterable
from pathlib import Path

from PIL import Image, ImageDraw

from stumpwise.vision.detection import Box
from stumpwise.vision.images import FORMATS


def format_of(path: Path) -> str:
    name = Image.registered_extensions().get(path.suffix.lower(), "")
    if name not in FORMATS:
        raise ValueError(f"cannot write {path}: its suffix must be a picture's, such as .png or .jpg")
    return name


def draw_boxes(picture: Image.Image, boxes: Iterable[Box]) -> Image.Image:
    """A colour copy, with lines that are as plain on a large picture as on a small one."""
    marked, line = picture.convert("RGB"), max(2, max(picture.size) // 400)
    pen = ImageDraw.Draw(marked)
    for left, top, width, height, _ in boxes:
        pen.rectangle((left, top, left + width - 1, top + height - 1), outline="lime", width=line)
    return marked
