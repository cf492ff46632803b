"""The boosting loop."""

from collections.abc import Callable, Sequence

from stumpwise.algorithms.base import Booster
from stumpwise.core.model import Round

# Sees each round as it is added, and may give a reason to stop.
Callback = Callable[[Round], str | None]


def boost(booster: Booster, rounds: list[Round], limit: int, attempts: int, callbacks: Sequence[Callback]) -> str:
    """Append to `rounds` until there are `limit` of them or a reason to stop, and return that reason.

    A round whose rows or columns are drawn at random gets several attempts, so that one bad draw does not end it all.
    """
    while len(rounds) < limit:
        for attempt in range(attempts):
            booster.find(len(rounds), attempt)
            latest = booster.weigh(rounds)
            if latest.learners:
                break
        else:
            return "no_better_than_chance"
        rounds.append(latest)
        stop = latest.stop
        for callback in callbacks:
            reason = callback(latest)
            stop = stop or reason
        if stop:
            return stop
        if len(rounds) < limit:
            booster.reweight()
    return "n_estimators"
