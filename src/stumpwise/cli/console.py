"""How a command meets its terminal and its files: errors and exit codes, safe outputs, and progress.

Results go to standard output. Progress, warnings and errors go to standard error, so that results can be piped.
"""

import atexit
import contextlib
import gc
import io
import json
import math
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import click

from stumpwise.runtime.files import atomic_write

FAILED, INTERRUPTED, PIPE_CLOSED = 1, 130, 141  # exit codes; click itself exits with 2 on a wrong command line

# Seconds between the reports of progress.
_FIRST_REPORT = 1.0  # a quicker fit shows none
_BAR_EVERY = 0.1
_LOG_EVERY = 5.0

FileName = str | os.PathLike[str] | None  # None is an option that was not given, and "-" a standard stream


# Errors and exit codes


def note(message: str) -> None:
    """Tell the user something that is not part of the result."""
    click.echo(message, err=True)


def _one_line(error: BaseException | str) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return f"out of memory. {error}".strip()
    return " ".join(str(error).splitlines())


class Program(click.Group):
    """The top command, which turns a failure into one line on standard error and an exit code.

    Commands report bad input by raising ValueError or OSError, and a missing extra by raising ImportError.
    """

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Run as a process of its own. Only this entry changes settings of the whole process."""
        # SIGTERM becomes an exception, so that half-written files are removed on the way out. The exit code is 143.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        gc.set_threshold(200_000)  # collecting among the libraries' many objects would take a fifth of start-up
        atexit.register(gc.freeze)  # nor are they worth collecting at exit
        # On Windows click stands in for the shell, but expands quoted patterns too, such as `--target 'tag_*'`.
        return self.main(*arguments, windows_expand_args=sys.argv[1:2] != ["fit"], **keywords)

    def invoke(self, ctx: click.Context) -> object:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal that lacks a character must not cost the result
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: note(f"Warning: {_one_line(message)}")
                result = super().invoke(ctx)
            sys.stdout.flush()  # so that a full disk or a closed pipe is met here
            return result
        except KeyboardInterrupt:
            note("Interrupted.")
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python flushes again as it exits
            ctx.exit(PIPE_CLOSED)
        except (ValueError, OSError, ImportError, MemoryError) as error:
            note(f"Error: {_one_line(error)}")
            ctx.exit(FAILED)


# Where results go


def _same_file(first: Path, second: Path) -> bool:
    return first.samefile(second) if first.exists() and second.exists() else first.resolve() == second.resolve()


def check_outputs(outputs: Iterable[FileName], inputs: Iterable[FileName]) -> None:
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
def output_stream(place: FileName) -> Iterator[BinaryIO]:
    """Open standard output for None or "-"; otherwise a file that appears only once it is whole."""
    if place is None or place == "-":
        sys.stdout.flush()
        yield sys.stdout.buffer
    else:
        with atomic_write(place) as stream:
            yield stream


def is_html(place: str) -> bool:
    return place.lower().endswith((".html", ".htm"))


def write_text(place: FileName, text: str) -> None:
    with output_stream(place) as stream:
        stream.write(text.encode())


def print_json(result: object) -> None:
    click.echo(json.dumps(result, indent=2, allow_nan=False))


# Progress of a long fit, and what to do when it is cut short


def _start_bar(stack: contextlib.ExitStack, title: str) -> Callable[[float, str], None]:
    """Show a bar until `stack` closes. Return a function that sets its share and its text."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns = "{task.description}", BarColumn(), "{task.fields[text]}"
    bar = stack.enter_context(Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False))
    task = bar.add_task(title, total=1, text="")
    return lambda share, text: bar.update(task, completed=share, text=text)


def _rough_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.0f} h"


class _ProgressEstimate:
    """How far the work has got, and how long the rest will take.

    The pace is measured from the first step, since compiling and binning come before that and only once.
    """

    def __init__(self, in_percent: bool, limit: float | None) -> None:
        self._in_percent, self._limit = in_percent, limit or math.inf
        self._first: tuple[int, float] | None = None  # the steps done and the seconds gone, at the first step

    def seconds_left(self, done: int, total: int, seconds: float) -> float | None:
        """None until there are two steps to measure between, and at the end."""
        if not 0 < done < total:
            return None
        if self._first is None:
            self._first = done, seconds
        first_done, first_seconds = self._first
        if done <= first_done:
            return None
        return min((seconds - first_seconds) * (total - done) / (done - first_done), self._limit - seconds)

    def text(self, done: int, total: int, seconds: float, left: float | None) -> str:
        text = f"{done / total:.0%}" if self._in_percent else f"{done:,} of {total:,}"
        text += f" after {seconds:.0f} s"
        if left is not None:
            text += f", about {_rough_duration(left)} left"
        return text


@contextlib.contextmanager
def showing_progress(
    title: str, verbose: bool | None, in_percent: bool = False, limit: float | None = None
) -> Iterator[Callable[[int, int], None] | None]:
    """Give a callback `report(done, total)`, which draws a bar on a terminal and writes an occasional line to a log.

    `verbose` is True to start at once, and False for no callback. `limit` is the most seconds that the work will take.
    """
    started, terminal = time.monotonic(), sys.stderr.isatty()
    due = started + (0 if verbose else _FIRST_REPORT)
    estimate = _ProgressEstimate(in_percent, limit)
    bar: Callable[[float, str], None] | None = None

    def report(done: int, total: int) -> None:
        nonlocal due, bar
        now = time.monotonic()
        left = estimate.seconds_left(done, total, now - started)
        if now < due:
            return
        text = estimate.text(done, total, now - started, left)
        if terminal:
            due = now + _BAR_EVERY
            bar = bar or _start_bar(stack, title)
            bar(done / total, text)
        else:
            # A line that has no estimate yet is soon followed by one that has.
            due = now + (_FIRST_REPORT if left is None else _LOG_EVERY)
            note(f"{title}: {text}")

    with contextlib.ExitStack() as stack:
        yield None if verbose is False else report


def wants_to_keep(model: str) -> bool:
    """Ask after Ctrl-C whether to keep the model that these words describe.

    A script is not asked, since it could not tell the result from that of a whole fit.
    """
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    try:
        return click.confirm(f"\nStopped. Keep {model}?", default=True, err=True)
    except click.Abort:  # Ctrl-C again
        return False
