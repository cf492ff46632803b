"""Where results go."""

import contextlib
import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import click

from stumpwise.core.files import atomic_write

Place = str | os.PathLike[str] | None  # None is an option that was not given, and "-" a standard stream


def _same_file(first: Path, second: Path) -> bool:
    return first.samefile(second) if first.exists() and second.exists() else first.resolve() == second.resolve()


def check_outputs(outputs: Iterable[Place], inputs: Iterable[Place]) -> None:
    """Refuse, before any work, an output that would replace an input or another output, or cannot be written."""
    taken = [(Path("/dev/stdin" if place == "-" else place), "an input") for place in inputs if place]
    for path in (Path(place) for place in outputs if place not in (None, "-")):
        if path.is_dir():
            raise ValueError(f"cannot write {path}: it is a folder")
        if path.exists() and not path.is_file():  # a pipe or a device holds nothing to lose
            continue
        for other, role in taken:
            if _same_file(path, other):
                raise ValueError(f"will not write {path}: it is also {role}; choose another name")
        folder = path.resolve().parent
        if not os.access(folder, os.W_OK) or not folder.is_dir():
            problem = "is not writable" if folder.is_dir() else "does not exist"
            raise ValueError(f"cannot write {path}: its folder {problem}")
        taken.append((path, "another output"))


@contextlib.contextmanager
def output_stream(place: Place) -> Iterator[BinaryIO]:
    """Standard output for None or "-"; otherwise a file that appears only once it is whole."""
    if place is None or place == "-":
        sys.stdout.flush()
        yield sys.stdout.buffer
    else:
        with atomic_write(place) as stream:
            yield stream


def is_page(place: str) -> bool:
    return place.lower().endswith((".html", ".htm"))


def write_text(place: Place, text: str) -> None:
    with output_stream(place) as stream:
        stream.write(text.encode())


def print_json(result: object) -> None:
    click.echo(json.dumps(result, indent=2, allow_nan=False))
