"""Running kernels on several cores."""

import functools
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Self

import numpy as np

from stumpwise.runtime import task_queue
from stumpwise.runtime.jit import INTERPRETED

Task = Callable[[int], object]

_WORTH_SHARING = 150_000  # nanoseconds


@functools.cache
def _cores() -> int:
    from joblib import cpu_count  # knows about affinity and container quotas; small jobs never pay for its import

    return cpu_count()


def thread_count(n_jobs: int | None, most: int) -> int:
    """The threads that `n_jobs` stands for, on work that can keep `most` busy.

    There are never more than cores, since threads that share one only wait for each other.
    """
    if most <= 1 or n_jobs == 1 or INTERPRETED:
        return 1
    if n_jobs is None:
        limit = os.environ.get("OMP_NUM_THREADS", "")  # how joblib shares the cores among its workers
        n_jobs = int(limit) if limit.isdecimal() else _cores()
    elif n_jobs < 0:
        n_jobs += _cores() + 1
    return max(1, min(n_jobs, most, _cores()))


def _watch(worker: int) -> None:
    """The task that only wakes a thread."""


class ThreadPool:
    """Threads that run one task side by side, each as a numbered worker.

    A thread pool lasts for one call into the library, so concurrent calls and forked children never share one.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.task_queue = np.zeros(task_queue.WORKERS + size * task_queue.LINE, np.int64)
        self.task_queue[task_queue.WORKERS :: task_queue.LINE] = self.task_queue[task_queue.RESTING] = 1
        self._posted = 0
        self._inboxes: list[SimpleQueue[Task | None]] = []
        self._results: SimpleQueue[BaseException | None] = SimpleQueue()
        self._helpers: list[threading.Thread] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._post(None)
        for thread in self._helpers:
            thread.join()

    def run(self, task: Task) -> None:
        """Call task(worker) for every worker."""
        if self.size == 1:
            task(0)
            return
        self._post(task)
        task(0)
        task_queue.await_tasks(self.task_queue, self._posted * (self.size - 1))
        for error in [self._results.get() for _ in self._helpers]:
            if error is not None:
                raise error

    def worth(self, nanoseconds: float) -> bool:
        """Whether a task that long is quicker shared."""
        return self.size > 1 and nanoseconds >= _WORTH_SHARING

    def over(self, count: int, task: Callable[[int, int], object], nanoseconds: float = 1.0) -> None:
        """Call task(start, stop) for parts of range(count); or for it all, if items of that cost are too few."""
        if not self.worth(count * nanoseconds):
            task(0, count)
        else:
            self.run(lambda worker: task(*self.share(count, worker)))

    def wake(self) -> None:
        """Have the threads watch the task queue, for compiled stages are about to be put on it."""
        if self.size > 1 and self.task_queue[task_queue.RESTING]:
            self._post(_watch)

    def share(self, count: int, worker: int) -> tuple[int, int]:
        """A worker's part of range(count)."""
        return count * worker // self.size, count * (worker + 1) // self.size

    def _start(self) -> None:
        for worker in range(1, self.size):
            self._inboxes.append(SimpleQueue())
            self._helpers.append(threading.Thread(target=self._serve, args=(worker,), name="stumpwise", daemon=True))
            self._helpers[-1].start()

    def _post(self, task: Task | None) -> None:
        if task and not self._helpers:
            self._start()
        for inbox in self._inboxes:
            inbox.put(task)
        self._posted += 1
        self.task_queue[task_queue.POSTED], self.task_queue[task_queue.RESTING] = self._posted, 0

    def _serve(self, worker: int) -> None:
        served = 0
        while (task := self._inboxes[worker - 1].get()) is not None:
            try:
                if task is not _watch:
                    task(worker)
                    self._results.put(None)
            except BaseException as error:
                self._results.put(error)
            served += 1
            task_queue.serve(self.task_queue, worker, served)
