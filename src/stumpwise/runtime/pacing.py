"""Finding out, while a short task is repeated, whether it is quicker on one thread.

That depends on how far apart the cores are and on who else is using them, which only a clock can tell.
"""

from statistics import median

_TRIAL = 5  # repeats that are timed in each way
_PERIOD = 100  # from one trial to the next
_LONG = 0.01  # seconds; a task that takes this long is worth sharing
_GAIN = 0.9  # of the time alone. Sharing also slows what follows, whose data has moved to other cores


class Pacer:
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
