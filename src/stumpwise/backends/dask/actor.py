"""A worker's part in a fit: the ordinary training, on its own shard, pausing wherever a total needs the others'."""

import threading
import time
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from stumpwise.backends.cpu_shard import QuantisedShard
from stumpwise.backends.dask.sketch import Encoded, FitPlan
from stumpwise.boosting.problem import Problem
from stumpwise.boosting.training import train
from stumpwise.core.allreduce import AllReduce
from stumpwise.core.checks import Mention, ParameterError
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Model
from stumpwise.core.splitter import Splitter
from stumpwise.core.targets import in_range

_SNAPSHOT_SECONDS = 0.25


class Message(NamedTuple):
    kind: str  # "sum" or "max" of `value` over all workers; "done" with the model; "failed" with the error
    value: Any
    progress: tuple[int, int] | None = None
    snapshot: Model | None = None  # to resume from


class _Dismissed(Exception):
    pass


class _Channel(AllReduce):
    """Only the first worker's link reports on the model, which is the same everywhere."""

    def __init__(self, first: bool) -> None:
        self.outbox: SimpleQueue[Message] = SimpleQueue()
        self.inbox: SimpleQueue[Any] = SimpleQueue()
        self.first, self._due, self._news = first, 0.0, dict[str, Any]()

    def progress(self, done: int, total: int) -> None:
        self._news["progress"] = done, total

    def checkpoint(self, make: Callable[[], Model]) -> None:
        if self.first and (started := time.monotonic()) >= self._due:
            self._news["snapshot"] = make()
            self._due = started + max(_SNAPSHOT_SECONDS, 50 * (time.monotonic() - started))

    def tell(self, kind: str, value: Any) -> None:
        message, self._news = Message(kind, value, **self._news), {}
        self.outbox.put(message)

    def _ask(self, kind: str, own: Any) -> Any:
        self.tell(kind, own)
        if (total := self.inbox.get()) is None:
            raise _Dismissed
        return np.array(total)[()]  # what comes off the wire may be read-only

    def sum(self, own: Any) -> Any:
        return self._ask("sum", own)

    def max(self, own: Any) -> Any:
        return self._ask("max", own)


def _data(parts: Sequence[Encoded], plan: FitPlan, channel: _Channel) -> Dataset:
    codes, y, weights, _ = zip(*parts, strict=True)
    X = QuantisedShard(list(codes), plan.agreed, int(channel.sum(sum(map(len, y)))), channel)
    return Dataset(X, np.concatenate(y), in_range(np.concatenate(weights), channel))


def _work(channel: _Channel, parts: list[Any], plan: FitPlan, previous: Model | None) -> None:
    try:
        data, held = (_data([part[side] for part in parts], plan, channel) for side in range(2))
        splitter = Splitter.of(np.concatenate([part[0].keys for part in parts]), data.y) if plan.keyed else None
        parts.clear()
        validation = held if channel.sum(len(held.y)) else None
        if plan.settings.early_stopping and validation is None:
            raise ParameterError(
                Mention("validation_fraction", float(plan.settings.validation_fraction)), " holds out no rows"
            )
        problem = Problem(plan.schema, plan.classes, data, validation=validation, known_splitter=splitter)
        model = train(
            plan.settings, problem, previous=previous, progress=channel.progress, checkpoint=channel.checkpoint
        )
        channel.tell("done", model if channel.first else None)
    except _Dismissed:
        pass
    except Exception as error:
        channel.tell("failed", error)


class Actor:
    """A Dask actor."""

    def __init__(self, parts: list[Any], plan: FitPlan, previous: Model | None, first: bool) -> None:
        self._channel = _Channel(first)
        threading.Thread(target=_work, args=(self._channel, list(parts), plan, previous), daemon=True).start()

    def step(self, total: Any) -> Message:
        """Go on with the total that was asked for, if one was, until the next is needed."""
        if total is not None:
            self._channel.inbox.put(total)
        return self._channel.outbox.get()

    def dismiss(self) -> None:
        self._channel.inbox.put(None)

    __del__ = dismiss  # Dask drops the actor if the driver dies
