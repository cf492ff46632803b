"""STUMPWISE_FUZZ_CASCADES=100000 NUMBA_BOUNDSCHECK=1 makes the last test a long one."""

import os
import random
import re

import numpy as np
import pytest
from slow_vision import clouds, random_cascade

from stumpwise.vision import detect, load_cascade, save_cascade
from stumpwise.vision.opencv import parse_cascade

OLD = b"""<opencv_storage><old type_id="opencv-haar-classifier"><size>9 7</size><stages><_><trees><_>
<_><feature><rects><_>0 0 4 6 -1.</_><_>2 0 2 6 2.</_></rects><tilted>0</tilted></feature>
<threshold>0.01</threshold><left_val>-1.</left_val><right_node>1</right_node></_>
<_><feature><rects><_>1 1 8 6 -1.</_><_>1 4 8 3 2.</_></rects><tilted>0</tilted></feature>
<threshold>0.</threshold><left_val>-.5</left_val><right_val>1.</right_val></_>
</_></trees><stage_threshold>0.5</stage_threshold><parent>-1</parent><next>-1</next></_></stages></old></opencv_storage>"""


@pytest.fixture
def text(tmp_path):
    save_cascade(random_cascade(1, n_stages=2), tmp_path / "a.xml")
    return (tmp_path / "a.xml").read_bytes()


def test_a_file_holds_the_cascade_exactly(text):
    saved, loaded = random_cascade(1, n_stages=2), parse_cascade(text)
    assert loaded.window == saved.window
    for first, second in zip(saved.stages, loaded.stages, strict=True):
        assert first.features.tobytes() + first.splits.tobytes() == second.features.tobytes() + second.splits.tobytes()
        assert np.float32(first.threshold) == np.float32(second.threshold)


@pytest.mark.parametrize("old", [False, True])
def test_trees_mean_the_same_to_opencv(cv2, text, tmp_path, old):
    (path := tmp_path / "b.xml").write_bytes(b'<?xml version="1.0"?>\n' + OLD if old else text)
    picture = clouds(0, 41, 50)
    expected = cv2.CascadeClassifier(str(path)).detectMultiScale(picture, 3, 0, maxSize=(9, 7)).tolist()
    assert sorted(list(box[:4]) for box in detect(load_cascade(path), picture, min_neighbors=0, max_size=9)) == sorted(
        expected
    )


def test_every_stock_cascade_loads_unless_it_is_tilted(stock):
    for path in stock("eye").parent.glob("haarcascade_*.xml"):
        if "<tilted>1" in path.read_text(errors="replace"):
            with pytest.raises(ValueError, match=f"{path.name}: it has tilted Haar features"):
                load_cascade(path)
        else:
            assert len(load_cascade(path).stages) >= 16


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        ("HAAR", "LBP", "featureType is 'LBP'"),
        ("HAAR", "HOG", "featureType is 'HOG'"),
        ("</rects>", "</rects><tilted>1</tilted>", "tilted"),
        ("<width>9", "<width>4", "a rectangle's"),
        ("<width>9", "<width>900", "sides must be from 3 to 256"),
        ("0 -1 0 ", "0 -1 99 ", "a split's feature is 99"),
        ("0 -1 0 ", "0 -2 0 ", "a leaf is 2"),
        ("0 -1 0 ", "1 -1 0 ", "a split's child is 1"),
        ("0 -1 0 ", "0 -1 ", "each split takes 4"),
        ("<stageThreshold>[^<]*", "<stageThreshold>nan", "NaN"),
        ("(?s)<stages>.*</stages>", "", "<stages> is missing"),
        ("opencv_storage", "html", "not a cascade"),
        ("</cascade>", "", "not XML"),
        ('"1.0"', '"1.0" encoding="none"', "not XML"),
        ("<opencv_storage>", '<!DOCTYPE a [<!ENTITY b "c">]><opencv_storage>', "unsafe"),
        ("<stages>", "<stages>" + " " * 32_000_000, "limit of 32 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_run_is_refused_by_name(text, tmp_path, pattern, replacement, message):
    (tmp_path / "b.xml").write_text(re.sub(pattern, replacement, text.decode()))
    with pytest.raises(ValueError, match=f"b.xml: .*{message}"):
        load_cascade(tmp_path / "b.xml")


def test_branching_stages_are_refused():
    with pytest.raises(ValueError, match="branch like a tree"):
        parse_cascade(OLD.replace(b"<next>-1", b"<next>2"))


NUMBERS = [
    *map(str, range(-3, 11)),
    "256",
    "257",
    "2147483648",
    "-1e30",
    "1e30",
    "1e39",
    "1e-45",
    "nan",
    "0.5",
    "",
    "x",
]


def damaged(text, chance):
    for _ in range(chance.choice([1, 1, 2, 4])):
        kind, at = chance.random(), chance.randrange(len(text) + 1)
        pattern = rb"-?[\d.][\d.e+-]*" if kind < 0.6 else rb"(?s)<(\w+)>.*?</\1>"
        found = re.compile(pattern).search(text, at)
        if found and kind < 0.6:
            text = text[: found.start()] + chance.choice(NUMBERS).encode() + text[found.end() :]
        elif found and kind < 0.9:
            tag = found[1]
            new = chance.choice(
                [b"", found[0] * 2, b"<%s/>" % tag, b"<%s>1</%s>" % (tag, tag), b"<_>%s</_>" % found[0]]
            )
            text = text[: found.start()] + new + text[found.end() :]
        else:
            text = text[:at] + chance.randbytes(chance.randrange(3)) + text[at + chance.choice([0, 1, 30, 10**6]) :]
    return text


def assert_within_bounds(cascade):
    """What the kernels rely on. They check it themselves only under NUMBA_BOUNDSCHECK=1."""
    for stage in cascade.stages:
        boxes, splits = stage.features["rectangles"], stage.splits
        assert (boxes >= 0).all() and (boxes[..., :2] + boxes[..., 2:] <= cascade.window).all()
        for number, (place, _, left, right, *_) in enumerate(splits.tolist()):
            for child in filter(None, (left, right)):
                assert child > place and splits["place"][number - place + child] == child


@pytest.mark.filterwarnings("error")
def test_damaged_files_are_refused_or_run(text):
    count, loaded, picture = int(os.environ.get("STUMPWISE_FUZZ_CASCADES", "1000")), 0, clouds(0, 18, 23)
    for seed in range(count):
        try:
            cascade = parse_cascade(damaged(text if seed % 3 else OLD, random.Random(seed)))
        except ValueError as error:
            assert "\n" not in str(error) and len(str(error)) < 200
            continue
        assert_within_bounds(cascade)
        detect(cascade, picture, scale_factor=2, min_neighbors=1)
        loaded += 1
    print(f"{loaded} of {count} damaged cascades loaded and ran")
    assert 0.1 * count < loaded < 0.9 * count
