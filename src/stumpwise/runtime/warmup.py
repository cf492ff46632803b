"""Compiling kernels before they are called, on several cores. Numba's compiler keeps one core busy in each process.

A kernel's types are known only when it is called. So one process runs a module's `warm_up()`, a few tiny fits, as plain
Python. That compiles nothing, and reports which kernels were called with which types. This process and some helper
processes then share those kernels out, and leave them in the disk cache. A kernel that they miss is compiled when it is
called, as usual.
"""

import contextlib
import hashlib
import importlib
import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from types import FunctionType, ModuleType
from typing import IO, Any, NamedTuple

import numba
from numba.core.registry import cpu_target

from stumpwise.runtime import cache, interpreter, jit, thread_pool
from stumpwise.runtime.thread_pool import thread_count

_MOST_PROCESSES = 6  # the largest kernel is a sixth of the work, and each process takes 200 MB


@contextlib.contextmanager
def warming_up(module: str, n_jobs: int | None) -> Iterator[Callable[[], None]]:
    """Start to compile the kernels that the named module's `warm_up()` calls, if other cores may share the work.

    Gives a function that finishes the work. After it, or after the block, the other processes have ended. Whatever goes
    wrong in them, kernels are still compiled as they are called.
    """
    marker = None if jit.INTERPRETED else _marker_file(module)
    count = thread_count(n_jobs, _MOST_PROCESSES) if marker and not marker.exists() else 1
    helpers = None
    with contextlib.ExitStack() as exits:
        if count > 1:
            with contextlib.suppress(OSError):
                helpers = _Helpers(module, count - 1, exits)

        def finish() -> None:
            with exits, contextlib.suppress(OSError):
                if marker and helpers and helpers.finish():
                    marker.touch()

        yield finish


def _marker_file(module: str) -> Path | None:
    """The file that says that the warm-up is done for these sources, this Numba and this processor.

    It is None if there is no writable cache, without which the processes could not share their work.
    """
    if not (folder := cache.writable_folder(thread_pool.serve)):
        return None
    origins = sorted({repr(kernel._cache._impl.origin) for kernel in jit.kernels if cache.writable_folder(kernel)})
    facts = origins, numba.__version__, sys.version, cpu_target.target_context.codegen().magic_tuple()
    return folder / f"{module}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:16]}"


class CompileJob(NamedTuple):
    """A kernel with all its signatures, since two processes must not write one kernel's index at once."""

    module: str
    name: str
    signatures: list[tuple[Any, ...]]

    def run(self) -> None:
        importlib.import_module(self.module)
        [kernel] = [one for one in jit.kernels if (one.__module__, one.__name__) == (self.module, self.name)]
        for signature in self.signatures:
            kernel.compile(signature)


class _Helpers:
    """The other processes, each served by a thread that waits on its pipes."""

    def __init__(self, module: str, n_helpers: int, exits: contextlib.ExitStack) -> None:
        self._jobs = deque[CompileJob]()
        threads = exits.enter_context(ThreadPoolExecutor(1 + n_helpers))  # first, so that it is left last
        _, report = exits.enter_context(_process(f"report_calls({module!r})", NUMBA_DISABLE_JIT="1"))
        self._reported = threads.submit(lambda: self._jobs.extend(pickle.load(report)))
        processes = [exits.enter_context(_process("take_jobs()")) for _ in range(n_helpers)]
        self._helping = [threads.submit(self._keep_busy, *pipes) for pipes in processes]

    def _keep_busy(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        def hand_over(job: CompileJob) -> None:
            requests.write(pickle.dumps(job))
            requests.flush()
            if not replies.readline():
                raise ChildProcessError

        self._reported.result()
        _work(self._jobs, hand_over)

    def finish(self) -> bool:
        """Take a share of the jobs, and wait for the rest. Return whether there was a report."""
        if self._reported.exception():
            return False
        _work(self._jobs, CompileJob.run)
        wait(self._helping)
        return True


def _work(jobs: deque[CompileJob], run: Callable[[CompileJob], object]) -> None:
    """Run jobs until none is left or one fails."""
    with contextlib.suppress(Exception):  # a kernel that is left out is compiled, or fails, when it is called
        while True:
            run(jobs.popleft())


@contextlib.contextmanager
def _process(call: str, **variables: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The input and output of a new Python that runs one of this module's functions, on this copy of the package."""
    command = [sys.executable, "-P", "-c", f"import {__name__} as warmup; warmup.{call}"]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"} | variables
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=variables)
    assert process.stdin and process.stdout
    try:
        yield process.stdin, process.stdout
    finally:
        process.kill()
        process.wait()
        process.stdout.close()
        with contextlib.suppress(OSError):  # part of a job may be waiting to be written
            process.stdin.close()


# What the other processes run


def report_calls(module: str) -> None:
    """Run in the interpreting process: write the jobs to standard output.

    The longest jobs come first, so that all processes finish together.
    """
    with interpreter.noting_calls() as calls:
        importlib.import_module(module).warm_up()
    kernels = sorted(calls, key=_code_size, reverse=True)
    pickle.dump(
        [CompileJob(kernel.__module__, kernel.__name__, calls[kernel]) for kernel in kernels], sys.stdout.buffer
    )


def take_jobs() -> None:
    """Run in a helper process: compile each job that arrives, and reply with an empty line.

    It ends when its input does, so also when the process that started it is killed.
    """
    cpu_target.target_context.refresh()  # which imports the compiler, while the warm-up runs
    with contextlib.suppress(EOFError):
        while True:
            pickle.load(sys.stdin.buffer).run()
            print(flush=True)


def _code_size(kernel: FunctionType) -> int:
    """The bytecode of a kernel and its helpers, as a guess at the time that it takes to compile."""
    return sum(len(function.__code__.co_code) for function in _reachable(kernel, set()))


def _reachable(function: FunctionType, found: set[FunctionType]) -> set[FunctionType]:
    """The function and those that it names, however indirectly."""
    found.add(function)
    names = function.__code__.co_names
    modules = [value for name in names if isinstance(value := function.__globals__.get(name), ModuleType)]
    for scope in (function.__globals__, *map(vars, modules)):
        for value in map(scope.get, names):
            if isinstance(value, FunctionType) and value not in found and value.__module__.startswith("stumpwise"):
                _reachable(value, found)
    return found
