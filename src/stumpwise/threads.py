"""Running kernels on several cores."""

import functools
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Self

import numpy as np

from stumpwise.kernels.waiting import FINISHED, POSTED, wait_for

Task = Callable[[int], object]


@functools.cache
def _cores() -> int:
    from joblib import cpu_count  # knows about affinity and container quotas; small jobs never pay for its import

    return cpu_count()


def thread_count(n_jobs: int | None, most: int) -> int:
    """The threads that `n_jobs` stands for, on work that can keep `most` busy."""
    if most <= 1:
        return 1
    if n_jobs is None:
        limit = os.environ.get("OMP_NUM_THREADS", "")  # how joblib shares the cores among its workers
        n_jobs = min(_cores(), int(limit)) if limit.isdecimal() else _cores()
    elif n_jobs < 0:
        n_jobs += _cores() + 1
    return max(1, min(n_jobs, most))


class Team:
    """Threads that run one task side by side, each as a numbered lane.

    A team lasts for one call into the library, so concurrent calls and forked children never share one.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._counters = np.zeros(2 * FINISHED, np.int64)
        self._posted = 0
        self._inboxes: list[SimpleQueue[Task | None]] = []
        self._results: SimpleQueue[BaseException | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._post(None)
        for thread in self._threads:
            thread.join()

    def run(self, task: Task, worthwhile: bool = True) -> None:
        """Call task(lane) for every lane: in this thread alone, unless threads are worthwhile."""
        if self.size == 1 or not worthwhile:
            for lane in range(self.size):
                task(lane)
            return
        if not self._threads:
            self._start()
        self._post(task)
        task(0)
        wait_for(self._counters, FINISHED, self._posted * (self.size - 1))
        for error in [self._results.get() for _ in self._threads]:
            if error is not None:
                raise error

    def share(self, count: int, lane: int) -> tuple[int, int]:
        """A lane's part of range(count)."""
        return count * lane // self.size, count * (lane + 1) // self.size

    def _start(self) -> None:
        for lane in range(1, self.size):
            self._inboxes.append(SimpleQueue())
            self._threads.append(threading.Thread(target=self._serve, args=(lane,), name="stumpwise", daemon=True))
            self._threads[-1].start()

    def _post(self, task: Task | None) -> None:
        for inbox in self._inboxes:
            inbox.put(task)
        self._posted += 1
        self._counters[POSTED] = self._posted

    def _serve(self, lane: int) -> None:
        served = 0
        while (task := self._inboxes[lane - 1].get()) is not None:
            try:
                task(lane)
                self._results.put(None)
            except BaseException as error:
                self._results.put(error)
            served += 1
            wait_for(self._counters, POSTED, served + 1)
