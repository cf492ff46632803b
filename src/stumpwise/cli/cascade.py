"""stumpwise cascade"""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stumpwise.cli.errors import FAILED, note
from stumpwise.cli.options import json_option, model_argument
from stumpwise.cli.outputs import check_outputs, output_stream, print_json

if TYPE_CHECKING:
    from stumpwise.vision import Box
    from stumpwise.vision.training import StageProgress

_EXAMPLES = """\b
Examples:
  stumpwise cascade train faces/ backgrounds/ --model cascade.xml
  stumpwise cascade train faces/ backgrounds/ --model cascade.xml --n-stages 20 --resume
  stumpwise cascade detect cascade.xml party.jpg --draw marked.jpg
"""
_COUNT, _RATE = click.IntRange(1), click.FloatRange(0, 1, min_open=True)
_jobs_option = click.option("--n-jobs", type=_COUNT, metavar="N", help="Threads; by default one for each core.")


@click.group(epilog=_EXAMPLES, context_settings={"show_default": True})
def cascade() -> None:
    """Train and run a Viola-Jones detector of faces or other objects."""


def _size(text: str) -> tuple[int, int]:
    sides = text.lower().split("x")
    if len(sides) > 2 or not all(side.isdecimal() for side in sides):
        raise ValueError(f"{text!r} is not a size such as 24 or 60x20")
    return int(sides[0]), int(sides[-1])


@cascade.command(epilog=_EXAMPLES)
@click.argument("positives")
@click.argument("backgrounds")
@click.option("--model", "model_path", required=True, metavar="FILE", help="OpenCV XML, written after every stage.")
@click.option("--negatives", metavar="FOLDER", help="Cropped pictures of things that only look like the object.")
@click.option("--resume", is_flag=True, help="Add to the stages that the model file has, if it exists.")
@click.option("--overwrite", is_flag=True, help="Start afresh although the model file exists.")
@click.option("--window", type=_size, metavar="WxH", help="By default the positives' shape, shrunk to about 24x24.")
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
    backgrounds: str,
    negatives: str | None,
    model_path: str,
    resume: bool,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Train on two folders of pictures: POSITIVES, cropped to the object, and BACKGROUNDS, which have none in them."""
    from stumpwise.vision import load_cascade, save_cascade, train_cascade
    from stumpwise.vision.images import list_images

    if resume and overwrite:
        raise click.UsageError("--resume and --overwrite cannot be used together")
    if model_path == "-" or (Path(model_path).exists() and not Path(model_path).is_file()):
        raise ValueError(f"--model must name a file, and {model_path} is not one")
    objects, others = list_images(positives), list_images(backgrounds)
    alike = list_images(negatives) if negatives else []
    check_outputs([model_path], [*objects, *others, *alike])
    if shared := {path.resolve() for path in objects} & {path.resolve() for path in others + alike}:
        raise ValueError(f"{min(shared)} is among the positives, and also among the backgrounds or negatives")
    exists = Path(model_path).exists()
    if exists and not (resume or overwrite):
        raise ValueError(f"{model_path} exists: add --resume to go on from its stages, or --overwrite to start afresh")
    start = load_cascade(model_path) if exists and resume else None
    resumed = f", going on from {len(start.stages)} stages" if start else ""
    note(f"{len(objects):,} positives and {len(others):,} backgrounds{resumed}")
    with _status() as show:

        def report(progress: "StageProgress") -> None:
            if progress.cascade:
                save_cascade(progress.cascade, model_path)
            show(_describe(progress, settings["n_stages"]), progress.cascade is not None)

        done = train_cascade(objects, others, negatives=alike or None, start=start, progress=report, **settings)
    click.echo(f"{model_path}: {len(done.stages)} stages, {done.n_features:,} features, a {done.window} window")


def _describe(progress: "StageProgress", n_stages: int) -> str:
    return (
        f"Stage {progress.stage}/{n_stages}: {progress.stumps} stumps keep {progress.detection_rate:.1%} of positives "
        f"and {progress.false_alarm_rate:.1%} of {progress.n_negatives:,} negatives, "
        f"mined from 1 window in {1 / progress.acceptance:,.0f}"
    )


@contextlib.contextmanager
def _status() -> Iterator[Callable[[str, bool], None]]:
    """Shows a line on standard error for good, or on a terminal alone until the next comes."""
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
@click.option("--scale-factor", type=float, default=1.1, help="The ratio of each size that is tried to the last.")
@click.option("--min-neighbors", type=click.IntRange(0), default=3, help="Other windows that must agree with a box.")
@click.option("--min-size", type=_COUNT, metavar="PIXELS", help="The least width of a box.")
@click.option("--max-size", type=_COUNT, metavar="PIXELS", help="The greatest width of a box.")
@_jobs_option
def detect(model_path: str, images: Sequence[str], as_json: bool, draw: str | None, **settings: Any) -> None:
    """Print a box for each object in each IMAGE, as CSV, the surest first.

    A picture that cannot be read is named, the others are still searched, and the exit code is 1.
    """
    from stumpwise.vision import load_cascade
    from stumpwise.vision.detection import Detector
    from stumpwise.vision.drawing import draw_boxes, format_of
    from stumpwise.vision.images import open_image

    marked = _marked_paths(images, draw)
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
        found.append((os.fsencode(name).decode(errors="replace"), boxes))
        if marked:
            with output_stream(marked[name]) as stream:
                draw_boxes(picture, boxes).save(stream, formats[name], quality=90)
    if found:
        _print(found, as_json)
    if failed:
        raise click.exceptions.Exit(FAILED)


def _marked_paths(images: Sequence[str], draw: str | None) -> dict[str, Path]:
    if draw is None:
        return {}
    if Path(draw).is_dir():
        return {name: Path(draw, Path(name).name) for name in images}
    if len(images) > 1 or draw.endswith(("/", os.sep)):
        raise ValueError(f"--draw must name a folder that exists, or one file for one picture; {draw} is neither")
    return {images[0]: Path(draw)}


def _print(found: "list[tuple[str, list[Box]]]", as_json: bool) -> None:
    if as_json:
        print_json([{"image": name, "boxes": [box._asdict() for box in boxes]} for name, boxes in found])
        return
    import polars as pl

    from stumpwise.io.writing import write_csv
    from stumpwise.vision import Box

    rows = [(name, *box) for name, boxes in found for box in boxes]
    with output_stream(None) as stream:
        write_csv([pl.DataFrame(rows, ["image", *Box._fields], orient="row")], stream)
