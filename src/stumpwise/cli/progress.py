"""Progress of a long fit, on standard error, and what to do when it is cut short."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator

import click

from stumpwise.cli.errors import note

PATIENCE = 1.0  # seconds before anything is shown
_LOG_EVERY = 5.0


def _bar(stack: contextlib.ExitStack, title: str) -> Callable[[float, str], None]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns = "{task.description}", BarColumn(), "{task.fields[text]}"
    bar = stack.enter_context(Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False))
    task = bar.add_task(title, total=1, text="")
    return lambda share, text: bar.update(task, completed=share, text=text)


def _roughly(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.0f} h"


class _Status:
    """The pace is measured from the first step, since compiling and binning come before that and only once."""

    def __init__(self, in_percent: bool, limit: float | None) -> None:
        self._in_percent, self._limit = in_percent, limit or math.inf
        self._first: tuple[int, float] | None = None

    def seconds_left(self, done: int, total: int, seconds: float) -> float | None:
        if not 0 < done < total:
            return None
        first, then = self._first = self._first or (done, seconds)
        return min((seconds - then) * (total - done) / (done - first), self._limit - seconds) if done > first else None

    def text(self, done: int, total: int, seconds: float, left: float | None) -> str:
        text = f"{done / total:.0%}" if self._in_percent else f"{done:,} of {total:,}"
        return f"{text} after {seconds:.0f} s" + ("" if left is None else f", about {_roughly(left)} left")


@contextlib.contextmanager
def showing_progress(
    title: str, verbose: bool | None, in_percent: bool = False, limit: float | None = None
) -> Iterator[Callable[[int, int], None] | None]:
    """A bar on a terminal, and an occasional line in a log. `verbose` is True to start at once, False for nothing.

    `limit` is the most seconds that the work will take.
    """
    started, terminal = time.monotonic(), sys.stderr.isatty()
    due = started + (0 if verbose else PATIENCE)
    status = _Status(in_percent, limit)
    bar: Callable[[float, str], None] | None = None

    def report(done: int, total: int) -> None:
        nonlocal due, bar
        now = time.monotonic()
        left = status.seconds_left(done, total, now - started)
        if now < due:
            return
        due = now + (0.1 if terminal else PATIENCE if left is None else _LOG_EVERY)
        text = status.text(done, total, now - started, left)
        if terminal:
            bar = bar or _bar(stack, title)
            bar(done / total, text)
        else:
            note(f"{title}: {text}")

    with contextlib.ExitStack() as stack:
        yield None if verbose is False else report


def wants_to_keep(model: str) -> bool:
    """Ask after Ctrl-C. A script is not asked: it could not tell the result from that of a whole fit."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    try:
        return click.confirm(f"\nStopped. Keep {model}?", default=True, err=True)
    except click.Abort:  # Ctrl-C again
        return False
