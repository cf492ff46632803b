"""`stumpwise cascade train`, `detect` and `evaluate`: the command line of `stumpwise.vision`."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stumpwise.cli.console import FAILED, check_outputs, note, output_stream, print_json
from stumpwise.cli.options import json_option, model_argument, options

if TYPE_CHECKING:
    from stumpwise.runtime.types import Array
    from stumpwise.vision import Box, Cascade
    from stumpwise.vision.cascade_training import StageProgress


_EXAMPLES = """\b
Examples:
  stumpwise cascade train faces/ backgrounds/ --model cascade.xml
  stumpwise cascade train faces/ backgrounds/ --model cascade.xml --n-stages 20 --resume
  stumpwise cascade train boxes.csv backgrounds/ --model cascade.xml --where split=train
  stumpwise cascade detect cascade.xml party.jpg --draw marked.jpg
  stumpwise cascade evaluate cascade.xml boxes.csv --where split=test
"""
_COUNT, _RATE = click.IntRange(1), click.FloatRange(0, 1, min_open=True)
_jobs_option = click.option("--n-jobs", type=_COUNT, metavar="N", help="Threads; by default one for each core.")


@click.group(epilog=_EXAMPLES, context_settings={"show_default": True})
def cascade() -> None:
    """Train and run a Viola-Jones detector of faces or other objects."""


def _parse_size(text: str) -> tuple[int, int]:
    sides = text.lower().split("x")
    if len(sides) > 2 or not all(side.isdecimal() for side in sides):
        raise ValueError(f"{text!r} is not a size such as 24 or 60x20")
    return int(sides[0]), int(sides[-1])


def _parse_condition(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"{text!r} is not a column and a value, such as split=train")
    return name, value


_where_option = click.option(
    "--where",
    type=_parse_condition,
    multiple=True,
    metavar="COLUMN=VALUE",
    help="Use only these rows of a table of boxes.",
)


_detection_options = options(
    click.option("--scale-factor", type=float, default=1.1, help="The ratio of each size that is tried to the last."),
    click.option(
        "--min-neighbors", type=click.IntRange(0), default=3, help="Other windows that must agree with a box."
    ),
    click.option("--min-size", type=_COUNT, metavar="PIXELS", help="The least width of a box."),
    click.option("--max-size", type=_COUNT, metavar="PIXELS", help="The greatest width of a box."),
    _jobs_option,
)


def _read_boxes(path: str, where: Sequence[tuple[str, str]]) -> "dict[Path, Array]":
    from stumpwise.vision import read_boxes

    if len(dict(where)) < len(where):
        raise click.UsageError("--where takes one value for each column")
    return read_boxes(path, dict(where))


@cascade.command(epilog=_EXAMPLES)
@click.argument("positives")
@click.argument("backgrounds", required=False)
@click.option("--model", "model_path", required=True, metavar="FILE", help="OpenCV XML, written after every stage.")
@click.option("--negatives", metavar="FOLDER", help="Cropped pictures of things that only look like the object.")
@click.option("--frame", metavar="BOXES", help="At the end, learn to draw boxes as this file marks them.")
@_where_option
@click.option("--resume", is_flag=True, help="Add to the stages that the model file has, if it exists.")
@click.option("--overwrite", is_flag=True, help="Start afresh although the model file exists.")
@click.option(
    "--window", type=_parse_size, metavar="WxH", help="By default the positives' shape, shrunk to about 24x24."
)
@click.option("--n-stages", type=_COUNT, default=15, help="Stages in all.")
@click.option("--detection-rate", type=_RATE, default=0.995, help="Share of positives that each stage must keep.")
@click.option("--false-alarm-rate", type=_RATE, default=0.5, help="Share of negatives that each stage may pass.")
@click.option("--max-stumps", type=_COUNT, default=400, help="The most in one stage.")
@click.option("--n-positives", type=_COUNT, default=5000, help="Varied copies of the positives, for each stage.")
@click.option("--n-negatives", type=_COUNT, default=5000, help="Windows mined from the backgrounds, for each stage.")
@click.option("--max-features", type=_COUNT, default=20_000, help="Haar features drawn for each stage.")
@click.option("--jitter", type=click.FloatRange(0, 2), default=1.0, help="How much the copies vary.")
@click.option("--mirror/--no-mirror", default=True, help="Flip positives, and flip and turn backgrounds.")
@click.option("--random-state", type=click.IntRange(0), default=0, help="The seed.")
@_jobs_option
def train(
    positives: str,
    backgrounds: str | None,
    negatives: str | None,
    frame: str | None,
    where: Sequence[tuple[str, str]],
    model_path: str,
    resume: bool,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Train on POSITIVES: a folder of pictures cropped to the object, or a file of boxes in whole pictures.

    The file is a table with the columns image, left, top, width and height, or OpenCV's annotation file. BACKGROUNDS is
    a folder of pictures with no object in them, which cropped positives need and boxes gain from.
    """
    from stumpwise.vision import fit_frame, save_cascade, train_cascade
    from stumpwise.vision.images import list_images, marked_pictures

    start = _cascade_to_resume(model_path, resume, overwrite)
    if not Path(positives).exists():
        raise ValueError(f"{positives} is not a folder or a file")
    objects = list_images(positives) if Path(positives).is_dir() else _read_boxes(positives, where)
    if where and not (frame or isinstance(objects, dict)):
        raise click.UsageError("--where chooses rows of a table of boxes, and none was given")
    scenes = list_images(backgrounds) if backgrounds else []
    look_alikes = list_images(negatives) if negatives else []
    # The boxes of --frame are used last, but checked now, so that a fault in them does not wait for the training.
    framing = {path: boxes for path, _, boxes in marked_pictures(_read_boxes(frame, where))} if frame else {}
    check_outputs([model_path], [positives, *objects, *scenes, *look_alikes, *framing, frame])

    n_objects = {path: len(objects[path]) if isinstance(objects, dict) else 1 for path in objects}
    with_objects = {path.resolve() for path, count in n_objects.items() if count}
    if both := with_objects & {path.resolve() for path in scenes + look_alikes}:
        raise ValueError(f"{min(both)} is among the positives, and also among the backgrounds or negatives")
    within = f" in {len(objects):,} pictures" if isinstance(objects, dict) else ""
    resumed = f", going on from {len(start.stages)} stages" if start else ""
    note(f"{sum(n_objects.values()):,} positives{within} and {len(scenes):,} backgrounds{resumed}")

    with _status_line() as show:

        def report(progress: "StageProgress") -> None:
            if progress.cascade:  # a stage is finished, and the model file is all that --resume needs
                save_cascade(progress.cascade, model_path)
            show(_progress_text(progress, settings["n_stages"]), progress.cascade is not None)

        done = train_cascade(
            objects, scenes or None, negatives=look_alikes or None, start=start, progress=report, **settings
        )
    click.echo(f"{model_path}: {len(done.stages)} stages, {done.n_features:,} features, a {done.window} window")
    if framing:
        done = fit_frame(done, framing, n_jobs=settings["n_jobs"])
        save_cascade(done, model_path)
        assert done.frame
        click.echo(
            f"Its boxes are {done.frame.width:.2f} times as wide as the window, and {done.frame.height:.2f} as high"
        )


def _cascade_to_resume(model_path: str, resume: bool, overwrite: bool) -> "Cascade | None":
    """The cascade to go on with, if any. An existing file is only replaced with --resume or --overwrite."""
    from stumpwise.vision import load_cascade

    if resume and overwrite:
        raise click.UsageError("--resume and --overwrite cannot be used together")
    exists = Path(model_path).exists()
    if model_path == "-" or (exists and not Path(model_path).is_file()):
        raise ValueError(f"--model must name a file, and {model_path} is not one")
    if exists and not (resume or overwrite):
        raise ValueError(f"{model_path} exists: add --resume to go on from its stages, or --overwrite to start afresh")
    return load_cascade(model_path) if exists and resume else None


def _progress_text(progress: "StageProgress", n_stages: int) -> str:
    return (
        f"Stage {progress.stage}/{n_stages}: {progress.stumps} stumps keep {progress.detection_rate:.1%} of positives "
        f"and {progress.false_alarm_rate:.1%} of {progress.n_negatives:,} negatives, "
        f"mined from 1 window in {1 / progress.acceptance:,.0f}"
    )


@contextlib.contextmanager
def _status_line() -> Iterator[Callable[[str, bool], None]]:
    """Give a function `show(line, lasting)` that writes to standard error.

    A line that is not lasting appears only on a terminal, and only until the next one.
    """
    from rich.console import Console

    console = Console(stderr=True, highlight=False, soft_wrap=True)
    with console.status("Mining negatives") as status:

        def show(line: str, lasting: bool) -> None:
            status.update("Mining negatives" if lasting else line)
            if lasting:
                console.print(line)

        yield show


@cascade.command(epilog=_EXAMPLES)
@model_argument
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True)
@json_option
@click.option("--draw", metavar="PATH", help="Write the marked picture to this file, or each one into this folder.")
@_detection_options
def detect(model_path: str, images: Sequence[str], as_json: bool, draw: str | None, **settings: Any) -> None:
    """Print a box for each object in each IMAGE, as CSV, the surest first.

    A picture that cannot be read is named, the others are still searched, and the exit code is 1.
    """
    from stumpwise.vision import load_cascade
    from stumpwise.vision.detection import Detector, draw_boxes, format_of
    from stumpwise.vision.images import open_image

    marked = _drawing_paths(images, draw)
    check_outputs(marked.values(), [model_path, *images] if marked else [])
    formats = {name: format_of(path) for name, path in marked.items()}
    detector, found, failed = Detector(load_cascade(model_path), **settings), [], False
    for name in images:
        try:
            picture = open_image(name)
            boxes = detector.detect(picture, name)
        except (ValueError, OSError) as error:
            note(f"Error: {name}: {error.strerror}" if isinstance(error, OSError) else f"Error: {error}")
            failed = True
            continue
        # A file's name need not be valid UTF-8, but the output must be.
        found.append((os.fsencode(name).decode(errors="replace"), boxes))
        if marked:
            with output_stream(marked[name]) as stream:
                draw_boxes(picture, boxes).save(stream, formats[name], quality=90)
    if found:
        _print_boxes(found, as_json)
    if failed:
        raise click.exceptions.Exit(FAILED)


def _drawing_paths(images: Sequence[str], draw: str | None) -> dict[str, Path]:
    """Where --draw puts each picture with its boxes."""
    if draw is None:
        return {}
    if Path(draw).is_dir():
        return {name: Path(draw, Path(name).name) for name in images}
    if len(images) > 1 or draw.endswith(("/", os.sep)):
        raise ValueError(f"--draw must name a folder that exists, or one file for one picture; {draw} is neither")
    return {images[0]: Path(draw)}


def _print_boxes(found: "list[tuple[str, list[Box]]]", as_json: bool) -> None:
    if as_json:
        print_json([{"image": name, "boxes": [box._asdict() for box in boxes]} for name, boxes in found])
        return
    import polars as pl

    from stumpwise.io.delimited import write_csv
    from stumpwise.vision import Box

    rows = [(name, *box) for name, boxes in found for box in boxes]
    with output_stream(None) as stream:
        write_csv([pl.DataFrame(rows, ["image", *Box._fields], orient="row")], stream)


@cascade.command(epilog=_EXAMPLES)
@model_argument
@click.argument("boxes")
@_where_option
@click.option("--iou", type=_RATE, default=0.5, help="The least overlap that is a hit: intersection over union.")
@json_option
@_detection_options
def evaluate(model_path: str, boxes: str, where: Sequence[tuple[str, str]], as_json: bool, **settings: Any) -> None:
    """Count hits and false alarms on the pictures that BOXES marks: a table of boxes, or OpenCV's annotation file."""
    from stumpwise import vision

    model, marked = vision.load_cascade(model_path), _read_boxes(boxes, where)
    result = vision.evaluate(model, marked, **settings)
    if as_json:
        print_json({"pictures": len(marked), "iou": settings["iou"], **result._asdict()})
        return
    found = result.hits + result.false_alarms
    recall = f" (recall {result.hits / result.objects:.1%})" if result.objects else ""
    precision = f" (precision {result.hits / found:.1%})" if found else ""
    click.echo(f"Pictures: {len(marked):,}")
    click.echo(f"Hits at IoU {settings['iou']:g}: {result.hits:,} of {result.objects:,}{recall}")
    click.echo(f"False alarms: {result.false_alarms:,}{precision}")
