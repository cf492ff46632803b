from pathlib import Path

import pytest

from stumpwise.vision import read_boxes

EXPECTED = {"a.png": [[10, 20, 30, 40], [1, 2, 3, 4]], "in/b 2.png": [[5, 6, 7, 8]], "c.png": []}
TABLE = "image,left,top,width,height\na.png,10,20,30,40\nin/b 2.png,5,6,7,8\na.png,1,2,3,4\nc.png,,,,\n"
OPENCV = "a.png 2 10 20 30 40   1 2 3 4\nin/b 2.png 1 5 6 7 8\nc.png 0\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "in").mkdir()
    for name in EXPECTED:
        (tmp_path / name).touch()

    def run(text, encoding="utf-8", **where):
        (tmp_path / "boxes").write_bytes(text.encode(encoding))
        marked = read_boxes(tmp_path / "boxes", where)
        return {path.relative_to(tmp_path).as_posix(): boxes.tolist() for path, boxes in marked.items()}

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE + "a.png,1,2,3,4\n,,,,\n",
        TABLE.replace(",", ";").replace("40", "40,0").replace("\n", "\r\n").replace("/", "\\"),
        "My boxes\n\n" + TABLE.replace("image,left,top,width,height", "File, X, Y, W, H"),
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,99,99,cat,10,20,40,60\na.png,99,99,cat,1,2,4,6\n"
        "in/b 2.png,99,99,cat,5,6,12,14\nc.png,99,99,,,,,\n",
        OPENCV,
        "\n" + OPENCV.replace("\n", " \r\n\r\n").replace("/", "\\").replace("png ", "png\t"),
    ],
)
def test_every_form_gives_the_same_boxes(read, text, encoding):
    assert read(text, encoding) == EXPECTED


def test_rows_are_chosen_by_their_values(read):
    text = "image,x,y,w,h,Class,fold\na.png,1,2,3,4,cat,1\na.png,5,6,7,8,dog,1\nc.png,1,2,3,4,dog,2\n"
    assert read(text, **{"class": "dog", "fold": 1}) == {"a.png": [[5, 6, 7, 8]]}
    for where, message in [({}, "--where class=cat"), ({"fold": "3"}, "no row whose fold"), ({"a": "b"}, "no column")]:
        with pytest.raises(ValueError, match=message):
            read(text, **where)
    with pytest.raises(ValueError, match="no columns to choose"):
        read(OPENCV, fold="1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("top", "up"), "needs the columns .* but has .*'up'"),
        (TABLE.replace("5,6", "5,"), "row 3: a box needs four numbers"),
        (TABLE.replace("7,8", "0.7,0.8"), "row 3: .* more than one pixel"),
        (TABLE.replace("7,8", "7,tall"), "row 3, column 'height': 'tall' is not a number"),
        (TABLE.replace("c.png", "d.png"), "row 5: there is no picture .*d.png"),
        (TABLE.replace("in/b 2.png", ""), "row 3: there is no picture"),
        (TABLE.partition("\n")[0], "no boxes|no rows"),
        (OPENCV.replace("png 1", "png 2"), "line 2 is not a picture, a count"),
        (OPENCV.replace("c.png 0", "c.png"), "line 3 is not"),
        (OPENCV.replace("7 8", "7 -8"), "line 2: a box needs"),
        ("", "empty"),
    ],
)
def test_a_bad_file_is_named_with_the_place(read, text, message):
    with pytest.raises(ValueError, match=f"boxes: .*({message})"):
        read(text)


def test_the_photos_boxes(data_file):
    marked = read_boxes(path := data_file("faces/photos/boxes.csv"), {"split": "train"})
    assert sum(map(len, marked.values())) == 18
    assert marked[Path(path.parent, "2008_001009.jpg")].tolist() == [[145, 79, 76, 76], [125, 214, 90, 91]]
