import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from slow_vision import clouds, finds_the_scene, marked_scenes, scene, smiley

from stumpwise import vision
from stumpwise.cli import main
from stumpwise.cli.cascade import train as train_command
from stumpwise.vision.cascade_training import CascadeSettings

TRAIN = (
    "train faces others --model new.xml --n-stages 3 --n-positives 300 --n-negatives 300 --max-features 600 "
    "--false-alarm-rate 0.08 --jitter 0.7 --n-jobs 1"
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, trained):
    monkeypatch.chdir(tmp_path)
    for name, pictures in {"faces": [smiley(12, k) for k in range(30)], "others": map(clouds, range(6))}.items():
        Path(name).mkdir()
        for number, picture in enumerate(pictures):
            Image.fromarray(picture).save(f"{name}/{number:02}.png")
    Image.fromarray(scene()).save("scene.png")
    Image.new("L", (40, 40)).save("blank.png")
    vision.save_cascade(trained, "model.xml")


def run(line, *more):
    return CliRunner().invoke(main, ["cascade", *line.split(), *more], catch_exceptions=False)


def test_training_reports_stages_and_writes_the_librarys_model():
    result = run(TRAIN)
    assert result.exit_code == 0 and "new.xml: 3 stages" in result.stdout
    assert [line[:9] for line in result.stderr.splitlines()[1:]] == ["Stage 1/3", "Stage 2/3", "Stage 3/3"]
    assert Path("new.xml").read_bytes() == Path("model.xml").read_bytes()


def test_the_options_defaults_are_the_librarys():
    defaults = {option.name: option.default for option in train_command.params}
    for name, value in vars(CascadeSettings()).items():
        assert value is None or defaults[name] == value


def test_an_interrupted_run_resumes_to_the_same_model(monkeypatch):
    def save_and_stop(cascade, path, save=vision.save_cascade):
        save(cascade, path)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(vision, "save_cascade", save_and_stop)
        assert run(TRAIN).exit_code == 130
    assert "add --resume" in run(TRAIN).stderr
    assert len(vision.load_cascade("new.xml").stages) == 1
    assert "Stage 1/3" not in run(TRAIN, "--resume").stderr
    assert Path("new.xml").read_bytes() == Path("model.xml").read_bytes()
    run(TRAIN, "--overwrite", "--n-stages", "1", "--window", "10x8", "--negatives", "others")
    assert vision.load_cascade("new.xml").window == (10, 8)


@pytest.mark.parametrize("place", ["faces", "others"])
def test_a_damaged_picture_stops_training_before_any_stage(place):
    Path(place, "hurt.jpg").write_bytes(b"not a picture")
    result = run(TRAIN, "--n-negatives", "1")
    assert result.exit_code == 1 and "hurt.jpg" in result.stderr and not Path("new.xml").exists()


def test_csv_and_json_hold_the_same_boxes():
    header, *rows = csv.reader(run("detect model.xml scene.png blank.png").stdout.splitlines())
    assert header == ["image", "left", "top", "width", "height", "windows"]
    boxes = [list(map(int, row[1:])) for row in rows]
    assert finds_the_scene(boxes) and {row[0] for row in rows} == {"scene.png"}
    assert json.loads(run("detect model.xml scene.png blank.png --json").stdout) == [
        {"image": "scene.png", "boxes": [dict(zip(header[1:], box, strict=True)) for box in boxes]},
        {"image": "blank.png", "boxes": []},
    ]
    assert run("detect model.xml blank.png").stdout == ",".join(header) + "\n"


def test_a_name_stays_text_in_a_spreadsheet():
    Path("scene.png").rename("=1+1.png")
    assert run("detect model.xml =1+1.png").stdout.splitlines()[1].startswith("'=1+1.png,")


def test_drawing_marks_the_upright_picture():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(scene())).save("turned.png", exif=exif)
    box = json.loads(run("detect model.xml turned.png --json --draw marked.png").stdout)[0]["boxes"][0]
    with Image.open("marked.png") as marked:
        assert marked.size == (160, 120) and not marked.getexif()
        assert marked.getpixel((box["left"], box["top"])) == (0, 255, 0)
    Path("out").mkdir()
    run("detect model.xml scene.png blank.png --draw out")
    assert sorted(path.name for path in Path("out").iterdir()) == ["blank.png", "scene.png"]


def test_other_pictures_are_searched_after_a_bad_one():
    result = run("detect model.xml absent.png model.xml scene.png")
    assert result.exit_code == 1 and "scene.png," in result.stdout
    first, second = result.stderr.splitlines()
    assert "absent.png: No such file" in first and "cannot read model.xml" in second


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("detect scene.png scene.png", "cannot load the cascade scene.png"),
        ("detect model.xml scene.png --draw scene.png", "also an input"),
        ("detect model.xml scene.png --draw .", "also an input"),
        ("detect model.xml faces/00.png others/00.png --draw .", "another output"),
        ("detect model.xml scene.png blank.png --draw one.png", "must name a folder"),
        ("detect model.xml scene.png --draw marked.txt", "suffix"),
        ("detect model.xml scene.png blank.png --scale-factor 1", "scale_factor"),
        ("train faces others --model faces/00.png --overwrite", "also an input"),
        ("train faces . --model new.xml", "among the positives, and also"),
        ("train faces scene.png --model new.xml", "not a folder"),
        ("train faces others --model absent/new.xml", "does not exist"),
        ("train faces others --model faces", "must name a file"),
    ],
)
def test_mistakes_get_one_line_and_change_no_file(line, message):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*.*")}

    before, result = files(), run(line)
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)
    assert message in result.stderr and files() == before


def in_new_process(before="", after=""):
    command = "main(['cascade', 'detect', 'model.xml', 'scene.png'], standalone_mode=False)"
    code = f"import sys\n{before}\nfrom stumpwise.cli import main\n{command}\n{after}"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_detection_does_not_import_scikit_learn():
    lines = in_new_process(after="print('sklearn' in sys.modules)").stdout.splitlines()
    assert lines[1].startswith("scene.png,") and lines[-1] == "False"


def test_a_missing_extra_is_named():
    assert 'pip install ".[vision]"' in in_new_process(before="sys.modules['PIL'] = None").stderr


def write_boxes(change=(0, 0, 0, 0)):
    rows = [
        [path, *(box + box[2] * np.array(change)), "test" if "5" in path.name else "train"]
        for path, boxes in marked_scenes(Path()).items()
        for box in boxes
    ]
    with Path("boxes.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([["image", "left", "top", "width", "height", "split"], *rows])


def test_training_on_boxes_and_evaluating_on_others():
    write_boxes()
    result = run(TRAIN.replace("faces others", "boxes.csv --where split=train --window 12"))
    assert result.exit_code == 0 and "10 positives in 5 pictures" in result.stderr
    report = json.loads(run("evaluate new.xml boxes.csv --where split=test --json").stdout)
    alarms = len(vision.detect(vision.load_cascade("new.xml"), "scene 5.png")) - 2
    assert report == {"pictures": 1, "iou": 0.5, "objects": 2, "hits": 2, "false_alarms": alarms}


def test_evaluating_on_opencvs_annotations():
    Path("info.dat").write_text("scene.png 2 20 30 24 24 0 90 20 20\nblank.png 1 0 0 24 24\n")
    alarms = len(vision.detect(vision.load_cascade("model.xml"), "scene.png")) - 1
    lines = run("evaluate model.xml info.dat").stdout.splitlines()
    assert lines[:2] == ["Pictures: 2", "Hits at IoU 0.5: 1 of 3 (recall 33.3%)"]
    assert lines[2].startswith(f"False alarms: {alarms} ")
    Path("info.dat").write_text("blank.png 0")
    assert run("evaluate model.xml info.dat").stdout.endswith("0 of 0\nFalse alarms: 0\n")


def test_a_finished_cascade_is_framed():
    write_boxes((-0.4, -0.4, 0.8, 0.8))
    evaluating = "evaluate model.xml boxes.csv --where split=test"
    assert "0 of 2" in run(evaluating).stdout
    result = run(TRAIN.replace("new.xml", "model.xml --resume --frame boxes.csv --where split=train"))
    assert "times as wide" in result.stdout and "Stage" not in result.stderr
    assert "2 of 2" in run(evaluating).stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train faces --model new.xml", "need backgrounds"),
        ("train faces others --model new.xml --where a=b", "none was given"),
        ("train faces others --model new.xml --frame nothing.csv", "nothing.csv"),
        ("train boxes.csv . --model new.xml", "also among the backgrounds"),
        ("train boxes.csv --model boxes.csv --overwrite", "boxes.csv"),
        ("evaluate model.xml boxes.csv --where split", "such as split=train"),
        ("evaluate model.xml boxes.csv --where split=a --where split=test", "one value for each"),
        ("evaluate model.xml scene.png", "scene.png"),
    ],
)
def test_mistakes_with_boxes(line, message):
    write_boxes()
    result = run(line)
    assert result.exit_code and message in result.stderr and "Stage" not in result.stderr
