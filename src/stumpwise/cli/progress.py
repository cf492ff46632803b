"""Progress of a long fit, on standard error."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from stumpwise.cli.errors import note

PATIENCE = 1.0  # seconds before anything is shown
_LOG_EVERY = 5.0


def _bar(stack: contextlib.ExitStack, title: str) -> Callable[[int, int], None]:
    from rich.console import Console
    from rich.progress import Progress

    bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True, redirect_stdout=False))
    task = bar.add_task(title)
    return lambda done, total: bar.update(task, completed=done, total=total)


@contextlib.contextmanager
def showing_progress(title: str, verbose: bool | None) -> Iterator[Callable[[int, int], None] | None]:
    """A bar on a terminal, and an occasional line in a log. `verbose` is True to start at once, False for nothing."""
    started, terminal = time.monotonic(), sys.stderr.isatty()
    due = started + (0 if verbose else PATIENCE)
    bar: Callable[[int, int], None] | None = None

    def report(done: int, total: int) -> None:
        nonlocal due, bar
        if (now := time.monotonic()) < due:
            return
        due = now + (0.1 if terminal else _LOG_EVERY)
        if terminal:
            bar = bar or _bar(stack, title)
            bar(done, total)
        else:
            note(f"{title}: {done:,} of {total:,} after {now - started:.0f} s")

    with contextlib.ExitStack() as stack:
        yield None if verbose is False else report
