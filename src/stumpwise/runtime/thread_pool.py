"""Running kernels on several cores.

A `ThreadPool` takes work in two ways:

- Python tasks, by `run` or `over`. Each thread calls the task, which calls a kernel, which releases the GIL.
- Compiled stages, by `run_stages` from inside a kernel. Waking a thread takes longer than many a stage of a small tree
  runs. So between Python tasks the threads spin in `serve`, without the GIL, and watch a shared array of integers: the
  task queue.

A worker's share of a stage goes to whoever claims it first, and the thread that posts the stage tries to claim them
all. So a thread that is asleep, or has lost its core, holds nobody up. Spinning threads offer their core to others
about every ten microseconds, and go to sleep after half a millisecond unless a tree is growing.

The shares are fixed by the workers' numbers and not by who runs them, so timing never changes a result.
"""

import functools
import math
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from statistics import median
from typing import Self

import numpy as np

from stumpwise.runtime.intrinsics import atomic_add, atomic_load, atomic_swap, call_stage, yield_core
from stumpwise.runtime.jit import INTERPRETED, inline, inner, kernel
from stumpwise.runtime.types import Array

# Places in the task queue. Those that different threads write are at least a cache line apart.
POSTED = 0  # counts the Python tasks
TURN = 1  # counts the programs of stages
GROWING = 2  # while a tree grows, more stages will come, and a thread that fell asleep could not be woken for them
PROGRAM = 3  # how many stages are to be run in a row, then each one's address and argument
FINISHED = 16  # counts the Python tasks that the other threads have done
DONE = 32  # the workers whose share of this program is done
FAILED = 33  # whether a stage raised an error
RESTING = 48  # whether a thread may have gone to sleep
WORKERS, LINE = 64, 16  # then a line for each worker: whether it is claimed, and the address of its struct

# Waiting is counted in spins, of about five nanoseconds each.
_PATIENCE = 100_000  # before a thread goes to sleep
_SPIN = 2048  # between offers of the core, since the thread that is waited for may need it
_GRACE = 500  # between seeing a Python task and asking for the GIL

_WORTH_SHARING = 150_000  # nanoseconds that a Python task must take to be quicker on several threads

Task = Callable[[int], object]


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


@functools.cache
def _cores() -> int:
    from joblib import cpu_count  # knows about affinity and container quotas; small jobs never pay for its import

    return cpu_count()


class ThreadPool:
    """Threads that run one task side by side, each as a numbered worker.

    A thread pool lasts for one call into the library, so concurrent calls and forked children never share one.
    """

    def __init__(self, size: int, crowd_out: Callable[[int], bool] | None = None) -> None:
        """`crowd_out` says whether other work now leaves no room for so many threads. The caller then does it all."""
        self.size, self._crowd_out = size, crowd_out
        self.task_queue = np.zeros(WORKERS + size * LINE, np.int64)
        # Every share starts as claimed, so that no thread runs one before there is a program.
        self.task_queue[WORKERS::LINE] = self.task_queue[RESTING] = 1
        self._posted = 0
        self._inboxes: list[SimpleQueue[Task | None]] = []
        self._results: SimpleQueue[BaseException | None] = SimpleQueue()
        self._helpers: list[threading.Thread] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._post(None)
        for thread in self._helpers:
            thread.join()

    def run(self, task: Task) -> None:
        """Call task(worker) for every worker."""
        if self.size == 1 or self.crowded():
            for worker in range(self.size):
                task(worker)
            return
        self._post(task)
        task(0)
        await_tasks(self.task_queue, self._posted * (self.size - 1))
        for error in [self._results.get() for _ in self._helpers]:
            if error is not None:
                raise error

    def crowded(self) -> bool:
        return self._crowd_out is not None and self._crowd_out(self.size)

    def worth(self, nanoseconds: float) -> bool:
        """Whether a task that long is quicker shared."""
        return self.size > 1 and nanoseconds >= _WORTH_SHARING and not self.crowded()

    def over(self, count: int, task: Callable[[int, int], object], nanoseconds: float = 1.0) -> None:
        """Call task(start, stop) for each worker's part of range(count).

        `nanoseconds` is about what one item costs. If the whole is too short to share, one call takes it all.
        """
        self.over_parts(count, lambda _, start, stop: task(start, stop), nanoseconds)

    def over_parts(self, count: int, task: Callable[[int, int, int], object], nanoseconds: float = 1.0) -> None:
        """The same, for a task that is first told the worker's number."""
        if not self.worth(count * nanoseconds):
            task(0, 0, count)
        else:
            self.run(lambda worker: task(worker, *self.share(count, worker)))

    def wake(self) -> None:
        """Have the threads watch the task queue, for compiled stages are about to be put on it."""
        if self.size > 1 and self.task_queue[RESTING] and not self.crowded():
            self._post(_wake_only)

    def share(self, count: int, worker: int) -> tuple[int, int]:
        """A worker's part of range(count)."""
        return count * worker // self.size, count * (worker + 1) // self.size

    def _start(self) -> None:
        for worker in range(1, self.size):
            self._inboxes.append(SimpleQueue())
            self._helpers.append(threading.Thread(target=self._serve, args=(worker,), name="stumpwise", daemon=True))
            self._helpers[-1].start()

    def _post(self, task: Task | None) -> None:
        """Give every other thread a task, or with None tell it to end. The threads are started for the first task."""
        if task and not self._helpers:
            self._start()
        for inbox in self._inboxes:
            inbox.put(task)
        self._posted += 1
        self.task_queue[POSTED], self.task_queue[RESTING] = self._posted, 0

    def _serve(self, worker: int) -> None:
        """The life of one thread: do a Python task, spin for stages, and then sleep until the next task."""
        served = 0
        while (task := self._inboxes[worker - 1].get()) is not None:
            try:
                if task is not _wake_only:
                    task(worker)
                    self._results.put(None)
            except BaseException as error:
                self._results.put(error)
            served += 1
            serve(self.task_queue, worker, served)


def _wake_only(worker: int) -> None:
    """The task that only wakes a thread."""


# The task queue, as kernels use it


@inner
def run_stages(task_queue: Array, workers: Array, program: Array, together: bool) -> None:
    """Run a program of stages for every worker, and wait for them all.

    Each row of `program` is a kernel's address and its argument, and `workers` holds the addresses of their structs.
    The other threads are told only if `together`. An error sets task_queue[FAILED], which the caller must check.
    """
    task_queue[PROGRAM], task_queue[DONE] = len(program), 0
    for k in range(len(program)):
        task_queue[PROGRAM + 1 + 2 * k], task_queue[PROGRAM + 2 + 2 * k] = program[k, 0], program[k, 1]
    for worker in range(len(workers)):
        task_queue[WORKERS + worker * LINE + 1] = workers[worker]
        atomic_swap(task_queue, WORKERS + worker * LINE, 0)
    if together:
        atomic_add(task_queue, TURN, 1)
    for worker in range(len(workers)):
        _claim_and_run(task_queue, worker)
    idle, spins = 2.0, 0
    while atomic_load(task_queue, DONE) < len(workers):
        idle = _pause(idle, spins)
        spins += 1
    task_queue[FAILED] |= idle < 0  # never; but an unused pause would be optimised away


@kernel
def serve(task_queue: Array, worker: int, served: int) -> float:
    """Report a Python task done, then run stages until the next is posted or patience runs out."""
    idle, turn, waited, spins = 2.0, -1, 0, 0
    atomic_add(task_queue, FINISHED, 1)
    while waited < _PATIENCE and atomic_load(task_queue, POSTED) <= served:
        idle = _pause(idle, spins)
        spins += 1
        waited += 1 - atomic_load(task_queue, GROWING)  # patience does not run out while a tree grows
        if atomic_load(task_queue, TURN) != turn:
            turn, waited, spins = atomic_load(task_queue, TURN), 0, 0
            _claim_and_run(task_queue, worker)
    if waited == _PATIENCE:
        atomic_swap(task_queue, RESTING, 1)
    for spins in range(_GRACE):  # let the poster leave the GIL before asking for it
        idle = _pause(idle, spins)
    return idle


@kernel
def await_tasks(task_queue: Array, wanted: int) -> float:
    """Spin for a short while, or until that many Python tasks are done."""
    idle = 2.0
    for spins in range(_PATIENCE):
        if atomic_load(task_queue, FINISHED) >= wanted:
            break
        idle = _pause(idle, spins)
    return idle


@inner
def _claim_and_run(task_queue: Array, worker: int) -> None:
    """Run one worker's share of the program, unless another thread has claimed it."""
    at = WORKERS + worker * LINE
    if atomic_swap(task_queue, at, 1):
        return
    for k in range(task_queue[PROGRAM]):
        if call_stage(task_queue[PROGRAM + 1 + 2 * k], task_queue[at + 1], task_queue[PROGRAM + 2 + 2 * k]):
            task_queue[FAILED] = 1
    atomic_add(task_queue, DONE, 1)


@inline
def _pause(idle: float, spins: int) -> float:
    """One spin of a wait. The caller must use the result, or the compiler would drop the work."""
    if spins % _SPIN == _SPIN - 1:
        yield_core()
    return math.sqrt(idle + 1)  # slow, but uses little of the core, which leaves the rest to a sibling thread


# Choosing between one thread and all


_TRIAL = 5  # repeats that are timed in each way
_PERIOD = 100  # repeats from one trial to the next
_LONG = 0.01  # seconds; a task that takes this long is worth sharing, and needs no trial
# Sharing must take at most this share of the time alone, as it also slows what follows, whose data is on other cores.
_GAIN = 0.9


class Pacer:
    """Finds out, while a short task is repeated, whether it is quicker on one thread.

    That depends on how far apart the cores are and on who else is using them, which only a clock can tell. In each
    period it times a few repeats in the current way and a few in the other, and keeps the quicker.
    """

    def __init__(self) -> None:
        self.alone = self._trying = False
        self._seconds: list[float] = []

    def record(self, seconds: float) -> None:
        """Note how long the task just took, and decide `alone` for the next time."""
        times = self._seconds
        times.append(seconds)
        if len(times) == _TRIAL and (self.alone or median(times) < _LONG):
            self.alone, self._trying = not self.alone, True
        elif len(times) == 2 * _TRIAL and self._trying:
            before, tried = median(times[:_TRIAL]), median(times[_TRIAL:])
            alone, shared = (tried, before) if self.alone else (before, tried)
            self.alone, self._trying = shared > _GAIN * alone, False
        elif len(times) == _PERIOD:
            times.clear()
