"""Handing compiled stages to other threads without the GIL. Waking a thread takes longer than many a stage runs.

Threads share a board of integers. A lane's share of a stage goes to whoever claims it first, so a thread that is
asleep or has lost its core holds nobody up.
"""

import math

from stumpwise.kernels.jit import inline, inner, kernel
from stumpwise.kernels.layout import Array
from stumpwise.kernels.machine import atomic_add, atomic_load, atomic_swap, call_stage

# Places on the board. Those that different threads write are a cache line apart.
POSTED = 0  # Python tasks
TURN = 1  # stages
GROWING = 2  # while a tree grows, more stages will come, and a thread that fell asleep could not be woken for them
PROGRAM = 3  # how many stages are to be run in a row, then each one's address and argument
FINISHED, DONE, FAILED, RESTING = 16, 32, 33, 48
LANES, LINE = 64, 16  # then for each lane: whether it is claimed, and the address of its bundle

_PATIENCE = 100_000  # turns of about five nanoseconds
_GRACE = 500


@inline
def _pause(idle: float) -> float:
    return math.sqrt(idle + 1)  # slow and narrow: it leaves the core to a sibling thread


@inner
def _claim_and_run(board: Array, lane: int) -> None:
    at = LANES + lane * LINE
    if atomic_swap(board, at, 1):
        return
    for k in range(board[PROGRAM]):
        if call_stage(board[PROGRAM + 1 + 2 * k], board[at + 1], board[PROGRAM + 2 + 2 * k]):
            board[FAILED] = 1
    atomic_add(board, DONE, 1)


@inner
def run_stages(board: Array, lanes: Array, program: Array, together: bool) -> None:
    """Run the program's rows, each an address and an argument, on every lane; on other threads too if `together`."""
    board[PROGRAM], board[DONE], idle = len(program), 0, 2.0
    for k in range(len(program)):
        board[PROGRAM + 1 + 2 * k], board[PROGRAM + 2 + 2 * k] = program[k, 0], program[k, 1]
    for lane in range(len(lanes)):
        board[LANES + lane * LINE + 1] = lanes[lane]
        atomic_swap(board, LANES + lane * LINE, 0)
    if together:
        atomic_add(board, TURN, 1)
    for lane in range(len(lanes)):
        _claim_and_run(board, lane)
    while atomic_load(board, DONE) < len(lanes):
        idle = _pause(idle)
    board[FAILED] |= idle < 0  # never; but an unused pause would be optimised away


@kernel
def serve(board: Array, lane: int, served: int) -> float:
    """Report a Python task done, then run stages until the next is posted or patience runs out."""
    idle, turn, waited = 2.0, -1, 0
    atomic_add(board, FINISHED, 1)
    while waited < _PATIENCE and atomic_load(board, POSTED) <= served:
        idle, waited = _pause(idle), waited + 1 - atomic_load(board, GROWING)
        if atomic_load(board, TURN) != turn:
            turn, waited = atomic_load(board, TURN), 0
            _claim_and_run(board, lane)
    if waited == _PATIENCE:
        atomic_swap(board, RESTING, 1)
    for _ in range(_GRACE):  # let the poster leave the GIL before asking for it
        idle = _pause(idle)
    return idle


@kernel
def await_tasks(board: Array, wanted: int) -> float:
    """Spin for a short while, or until that many Python tasks are done."""
    idle = 2.0
    for _ in range(_PATIENCE):
        if atomic_load(board, FINISHED) >= wanted:
            break
        idle = _pause(idle)
    return idle
