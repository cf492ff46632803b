"""Running whole fits side by side: folds, bags, and calibration's models.

A small tree gains little from a second thread, since its stages are over before their data could move between cores.
Whole fits share nothing but the GIL, which their kernels release. So they are `Jobs`, which any thread may take up.

A thread that waits for a result does that job itself if nobody has begun it, and otherwise any other that is waiting.
So with one thread a job is just a call that is put off, and none is run whose result is not wanted. A job's result
never depends on who runs it.
"""

import contextvars
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future
from functools import partial
from typing import Any, Self, TypeVar

from stumpwise.runtime.jit import cancellation
from stumpwise.runtime.thread_pool import Task, ThreadPool

Result = TypeVar("Result")
Item = TypeVar("Item")


class Jobs:
    """Up to `size` threads, the caller's among them. On leaving its `with` block, unfinished jobs are cancelled."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._helpers: list[threading.Thread] = []
        self._waiting: dict[Future[Any], Callable[[], Any]] = {}  # oldest first
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._n_idle = 0  # threads that have nothing to do

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
        for thread in self._helpers:
            thread.join()

    def submit(self, job: Callable[[], Result]) -> Callable[[], Result]:
        """Offer a job to the other threads. Returns a function that gives its result, or raises its error."""
        future: Future[Result] = Future()
        with self._changed:
            self._waiting[future] = job
            self._changed.notify_all()
            if len(self._helpers) + 1 < self.size and len(self._waiting) > self._n_idle:
                context = contextvars.copy_context()  # NumPy keeps its handling of errors there
                self._helpers.append(threading.Thread(target=context.run, args=(self._help,), name="stumpwise"))
                self._helpers[-1].start()
        return partial(self._result, future)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Call the function on each item. The first is always the caller's own."""
        first, *others = items
        results = [self.submit(partial(function, item)) for item in others]
        return [function(first), *(result() for result in results)]

    def pool(self, size: int) -> ThreadPool:
        """A pool whose Python tasks are jobs, and so go to whichever of these threads are free."""
        return _JobPool(self, size)

    def crowd_out(self, n_threads: int) -> bool:
        """Whether the other jobs leave the caller no room for so many threads of its own."""
        others = len(self._helpers) - self._n_idle + len(self._waiting)
        return self.size > 1 and others > 0 and others + n_threads > self.size

    def _help(self) -> None:
        cancellation.set(self._closed)
        while self._do_one(None):
            pass

    def _result(self, future: Future[Result]) -> Result:
        while self._do_one(future):
            pass
        if not future.done():
            raise CancelledError
        return future.result()

    def _do_one(self, wanted: Future[Any] | None) -> bool:
        """Do the wanted job, or else the oldest. Returns False instead once the wanted one is done, or all are over."""
        with self._changed:
            while not (over := self._closed.is_set() or (wanted and wanted.done())) and not self._waiting:
                self._n_idle += 1
                self._changed.wait(0.1)  # on Windows, a wait without end would not hear Ctrl-C
                self._n_idle -= 1
            if over:
                return False
            future = wanted if wanted in self._waiting else next(iter(self._waiting))
            job = self._waiting.pop(future)
        try:
            future.set_result(job())
        except Exception as error:  # Ctrl-C is not the job's own, and passes
            future.set_exception(error)
        with self._changed:
            self._changed.notify_all()
        return True


class _JobPool(ThreadPool):
    def __init__(self, jobs: Jobs, size: int) -> None:
        super().__init__(size)
        self._jobs = jobs

    def run(self, task: Task) -> None:
        self._jobs.map(task, range(self.size))
