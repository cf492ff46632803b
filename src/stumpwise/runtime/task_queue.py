"""Handing compiled stages to other threads without the GIL. Waking a thread takes longer than many a stage runs.

Threads share a task queue of integers. A worker's share of a stage goes to whoever claims it first, so a thread that is
asleep or has lost its core holds nobody up.
"""

import math

from stumpwise.runtime.intrinsics import atomic_add, atomic_load, atomic_swap, call_stage, yield_core
from stumpwise.runtime.jit import inline, inner, kernel
from stumpwise.runtime.types import Array

# Places on the task queue. Those that different threads write are a cache line apart.
POSTED = 0  # Python tasks
TURN = 1  # stages
GROWING = 2  # while a tree grows, more stages will come, and a thread that fell asleep could not be woken for them
PROGRAM = 3  # how many stages are to be run in a row, then each one's address and argument
FINISHED, DONE, FAILED, RESTING = 16, 32, 33, 48
WORKERS, LINE = 64, 16  # then for each worker: whether it is claimed, and the address of its struct

_PATIENCE = 100_000  # turns of about five nanoseconds
_SPIN = 2048  # turns between offers of the core: the thread that is waited for may need it
_GRACE = 500


@inline
def _pause(idle: float, spins: int) -> float:
    if spins % _SPIN == _SPIN - 1:
        yield_core()
    return math.sqrt(idle + 1)  # slow and narrow: it leaves the core to a sibling thread


@inner
def _claim_and_run(task_queue: Array, worker: int) -> None:
    at = WORKERS + worker * LINE
    if atomic_swap(task_queue, at, 1):
        return
    for k in range(task_queue[PROGRAM]):
        if call_stage(task_queue[PROGRAM + 1 + 2 * k], task_queue[at + 1], task_queue[PROGRAM + 2 + 2 * k]):
            task_queue[FAILED] = 1
    atomic_add(task_queue, DONE, 1)


@inner
def run_stages(task_queue: Array, workers: Array, program: Array, together: bool) -> None:
    """Run the program's rows, each an address and an argument, on every worker; on other threads too if `together`."""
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
        waited += 1 - atomic_load(task_queue, GROWING)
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
