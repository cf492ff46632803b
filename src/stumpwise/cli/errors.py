"""How a command ends when it cannot finish: one line on standard error, and an exit code."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from typing import Any

import click

FAILED, INTERRUPTED, PIPE_CLOSED = 1, 130, 141  # click itself exits with 2 on a wrong command line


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
    """Commands report bad input by raising ValueError or OSError, and a missing extra by raising ImportError."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Run as a process of its own."""
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that drafts of files are removed
        gc.set_threshold(200_000)  # collecting among the libraries' many objects would take a fifth of start-up
        atexit.register(gc.freeze)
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
