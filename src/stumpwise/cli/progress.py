"""Progress of a long fit, on standard error, and what to do when it is cut short."""

import contextlib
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


def _status(done: int, total: int, seconds: float, in_percent: bool, limit: float | None) -> str:
    text = f"{done / total:.0%}" if in_percent else f"{done:,} of {total:,}"
    text += f" after {seconds:.0f} s"
    if not 0 < done < total:
        return text
    left = seconds * (total - done) / done
    return f"{text}, about {_roughly(min(left, limit - seconds) if limit else left)} left"


@contextlib.contextmanager
def showing_progress(
    title: str, verbose: bool | None, in_percent: bool = False, limit: float | None = None
) -> Iterator[Callable[[int, int], None] | None]:
    """A bar on a terminal, and an occasional line in a log. `verbose` is True to start at once, False for nothing.

    `limit` is the most seconds that the work will take.
    """
    started, terminal = time.monotonic(), sys.stderr.isatty()
    due = started + (0 if verbose else PATIENCE)
    bar: Callable[[float, str], None] | None = None

    def report(done: int, total: int) -> None:
        nonlocal due, bar
        if (now := time.monotonic()) < due:
            return
        due = now + (0.1 if terminal else _LOG_EVERY if done else PATIENCE)
        text = _status(done, total, now - started, in_percent, limit)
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
