"""Files that mark where the objects are in pictures.

These two say the same, as a table and as OpenCV's annotation file:

    image,left,top,width,height          photos/a.jpg 2 194 90 37 37 158 114 37 37
    photos/a.jpg,194,90,37,37            photos/empty.jpg 0
    photos/a.jpg,158,114,37,37
    photos/empty.jpg,,,,

A table may be in any format that `stumpwise.io` reads. Boxes are in pixels of the upright picture.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import polars as pl

from stumpwise.data.parsing import Notation, as_text
from stumpwise.io.cells import ROW, as_numbers, listing, normalised_name
from stumpwise.io.open_file import errors_naming_file, open_table, plain_file, utf8_file
from stumpwise.io.options import Hints, ReadOptions
from stumpwise.io.raw_table import RawTable, blank_rows
from stumpwise.runtime.types import Array

_PICTURE_COLUMNS = ("image", "file", "filename", "path")
_CLASS_COLUMNS = ("class", "label")
# Corners come first: beside them, width and height are the picture's.
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_BOX_COLUMNS = (_CORNERS, ("left", "top", "width", "height"), ("x", "y", "width", "height"), ("x", "y", "w", "h"))
_OPENCV_LINE = re.compile(r'"?(?P<name>.+?\.[A-Za-z]\w*)"?\s+(?P<count>\d+)(?P<numbers>(\s+-?\d+(\.\d*)?)*)')

_Entry = tuple[str, str, list[float]]  # where it is in the file, a picture's name, and four numbers for each box


def read_boxes(path: str | os.PathLike[str], where: Mapping[str, str] | None = None) -> dict[Path, Array]:
    """Read a file that marks where the objects are in some pictures.

    Parameters
    ----------
    path : str or path-like
        A table with a row for each box, or OpenCV's annotation file. The table has a column ``image``, ``file``,
        ``filename`` or ``path``, and ``left, top, width, height``, ``x, y, w, h`` or ``xmin, ymin, xmax, ymax``.
        Pictures are named from the file's own folder. A row with an empty box lists a picture with no object.
    where : dict, default=None
        Keep only a table's rows that have these values, such as ``{"split": "test"}``.

    Returns
    -------
    dict
        For each picture's path, an array with a row of left, top, width and height for each box, in pixels.

    Examples
    --------
    >>> from pathlib import Path
    >>> from PIL import Image
    >>> from stumpwise.vision import read_boxes
    >>> Image.new("L", (80, 60)).save("room.png")
    >>> _ = Path("info.dat").write_text("room.png 1 10 20 24 24")
    >>> read_boxes("info.dat")[Path("room.png")].tolist()
    [[10.0, 20.0, 24.0, 24.0]]
    """
    lines = _opencv_lines(path)
    # The reader of tables names the file in its own errors.
    entries = _table_entries(path, where or {}) if lines is None else []
    with errors_naming_file(Path(path)):
        if lines is not None:
            if where:
                raise ValueError("is OpenCV's annotation file, which has no columns to choose rows by")
            entries = list(_opencv_entries(lines))
        return _by_picture(entries, Path(path).parent)


def _opencv_lines(path: str | os.PathLike[str]) -> list[str] | None:
    """The file's lines if the first that is not empty is in OpenCV's format, or else None."""
    with suppress(ValueError, OSError), ExitStack() as stack:  # the reader of tables says what is wrong with it
        text = utf8_file(plain_file(Path(path), stack), None, stack)[0].read_text("utf-8")
        lines = [line.strip() for line in text.split("\n")]
        if _OPENCV_LINE.fullmatch(next(filter(None, lines), "")):
            return lines
    return None


def _opencv_entries(lines: list[str]) -> Iterator[_Entry]:
    for number, line in enumerate(lines, 1):
        if not line:
            continue
        match = _OPENCV_LINE.fullmatch(line)
        if not match or len(numbers := match["numbers"].split()) != 4 * int(match["count"]):
            raise ValueError(
                f"line {number} is not a picture, a count of boxes, and then the left, top, width and height of each"
            )
        yield f"line {number}", match["name"], list(map(float, numbers))


def _table_entries(path: str | os.PathLike[str], where: Mapping[str, str]) -> list[_Entry]:
    hints = Hints(names=frozenset(_PICTURE_COLUMNS).union(*_BOX_COLUMNS))
    with open_table(Path(path), ReadOptions(), hints) as table:
        if not isinstance(table, RawTable) or not (frames := list(table.frames(()))):
            raise ValueError("holds no boxes")
        frame = pl.concat(frames).rename({name: normalised_name(name) for name in table.names})
        picture = next((name for name in _PICTURE_COLUMNS if name in frame.columns), None)
        sides = next((names for names in _BOX_COLUMNS if set(names) <= set(frame.columns)), None)
        if picture is None or sides is None:
            raise ValueError(
                "needs the columns image, left, top, width and height (or xmin, ymin, xmax and ymax), "
                f"but has {listing(table.names)}"
            )
        frame = _select_rows(frame.filter(~blank_rows(frame)), where)
        notation = Notation(table.decimal, stated=False, points_are_safe=table.decimal != ",")
        boxes = np.column_stack([as_numbers(frame[name], frame[ROW], notation, "give pixels") for name in sides])
    if sides == _CORNERS:
        boxes[:, 2:] -= boxes[:, :2]
    return [
        (f"row {row}", name or "", [] if np.isnan(box).all() else box.tolist())
        for row, name, box in zip(frame[ROW], as_text(frame[picture]), boxes, strict=True)
    ]


def _select_rows(frame: pl.DataFrame, where: Mapping[str, str]) -> pl.DataFrame:
    """The rows that `where` asks for, which must all be of one kind of object."""
    for name, value in where.items():
        if normalised_name(name) not in frame.columns:
            raise ValueError(f"has no column {name!r} to choose rows by")
        wanted = as_text(frame[normalised_name(name)]) == str(value)
        if not wanted.any():
            raise ValueError(f"has no row whose {name} is {value!r}")
        frame = frame.filter(wanted)
    for name in set(_CLASS_COLUMNS) & set(frame.columns):
        kinds = as_text(frame[name]).drop_nulls().unique().sort().to_list()
        if len(kinds) > 1:
            raise ValueError(
                f"marks {listing(kinds)}, but a cascade finds one kind of object; "
                f"choose it, as with --where {name}={kinds[0]}, or remove the column {name!r}"
            )
    return frame


def _by_picture(entries: list[_Entry], folder: Path) -> dict[Path, Array]:
    found = defaultdict[Path, list[Array]](list)
    for place, name, numbers in entries:
        picture, boxes = folder / name.replace("\\", "/"), np.reshape(numbers, (-1, 4))
        if not picture.is_file():
            raise ValueError(f"{place}: there is no picture {str(picture)!r}; names start from this file's folder")
        if np.isnan(boxes).any() or (boxes[:, 2:] <= 1).any():
            raise ValueError(f"{place}: a box needs four numbers, and a width and a height of more than one pixel")
        found[picture].append(boxes)
    if not found:
        raise ValueError("holds no boxes")
    # A row that is there twice marks one object, which could not be hit twice.
    return {picture: _without_duplicates(np.concatenate(boxes)) for picture, boxes in found.items()}


def _without_duplicates(boxes: Array) -> Array:
    """The first of each, in their order."""
    return boxes[np.sort(np.unique(boxes, axis=0, return_index=True)[1])]
