"""One measure of progress for stages whose lengths are not known beforehand."""

import math
from collections.abc import Callable
from itertools import count

from stumpwise.boosting.trainer import Progress

STEPS = 10_000


class Meter:
    """It never goes back, and reaches its end only when the last stage does."""

    def __init__(self, progress: Progress | None) -> None:
        self._progress, self._done = progress, 0.0
        self._move(0.0)

    def _move(self, done: float) -> None:
        self._done = done
        if self._progress:
            self._progress(math.ceil(STEPS * done), STEPS)

    def stage(self, share: float, usual: float) -> Callable[[], None]:
        """What to call at each step of a stage that takes about `usual` steps, and about `share` of what is left."""
        start, steps = self._done, count(1)

        def tick() -> None:
            odds = share / (1 - share) * next(steps) / usual
            self._move(start + (1 - start) * odds / (1 + odds))

        return tick

    def last_stage(self) -> Progress:
        start = self._done
        return lambda done, total: self._move(1 - (1 - start) * (1 - done / total))
