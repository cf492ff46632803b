"""Short waits without the GIL. Waking a sleeping thread takes longer than many a kernel runs."""

import math

from stumpwise.kernels.jit import kernel
from stumpwise.kernels.layout import Array
from stumpwise.kernels.machine import atomic_add, atomic_load

POSTED, FINISHED = 0, 16  # on separate cache lines
_PATIENCE = 100_000  # turns of about five nanoseconds
_GRACE = 500


@kernel
def wait_for(counters: Array, which: int, wanted: int) -> float:
    """Spin for a short while, or until a counter reaches `wanted`. A worker's wait also reports its task done."""
    idle = 2.0
    if which == POSTED:
        atomic_add(counters, FINISHED, 1)
    for _ in range(_PATIENCE):
        if atomic_load(counters, which) >= wanted:
            break
        idle = math.sqrt(idle + 1)  # slow and narrow: it leaves the core to a sibling thread
    for _ in range(_GRACE if which == POSTED else 0):  # let the poster leave the GIL before asking for it
        idle = math.sqrt(idle + 1)
    return idle
