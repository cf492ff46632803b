"""One fit on a Dask cluster: the driver's part, and then the workers'.

The driver has the partitions sketched and encoded (see `sketch`), evens them out among the workers, and starts an actor
on each. An actor runs the ordinary `train` on its own rows, in a thread. Whenever that needs a total over all rows, the
thread pauses, and the actor returns its part to the driver. The driver adds the parts, and sends the sum back with its
next call. So the algorithms do not know that they are distributed.

Every worker builds the same model, and the first sends the driver a snapshot of it now and then. If a worker dies, the
partitions are encoded again on those that remain, the weights are rebuilt from the snapshot's rounds, and training goes
on to the same model. That needs data that can be computed again, which scattered data cannot be.
"""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from stumpwise.algorithms.settings import Settings
from stumpwise.backends.dask.partitions import broadcast, check_pairing, place
from stumpwise.backends.dask.sketch import Encoded, FitPlan, agree, encode_part, merge, sketch_partition
from stumpwise.backends.shards import QuantisedShard
from stumpwise.boosting.problem import Problem
from stumpwise.boosting.train import Checkpoint, Progress, train
from stumpwise.data.dataset import Dataset, weights_in_safe_range
from stumpwise.data.matrix import AllReduce
from stumpwise.data.sampling import SEED_LIMIT
from stumpwise.data.splitter import Splitter
from stumpwise.models.model import Model
from stumpwise.parameters import Mention, ParameterError, conflict
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest
from stumpwise.tree.term_trees import whole_forest

WORKER_WAIT = 60.0  # seconds to wait for any worker to come back
_RESTARTS = 5  # in a row, with no round gained, before the fit gives up
_MERGED = 8  # sketches that one task merges
_SNAPSHOT_SECONDS = 0.25  # the least time between snapshots


@dataclass
class Traffic:
    """The exchanges between the driver and one worker, which the benchmarks count."""

    trips: int = 0
    bytes: int = 0


def train_on_cluster(
    settings: Settings,
    parts: Sequence[Any],
    *,
    validation: Sequence[Any] = (),
    previous: Model | None = None,
    progress: Progress | None = None,
    checkpoint: Checkpoint | None = None,
    traffic: Traffic | None = None,
) -> Model:
    """Train on delayed `Part`s, on the current Dask client's cluster."""
    from distributed import default_client

    settings.check_backend("dask", "a Dask collection")
    if settings.device != "cpu":
        raise conflict(Mention("device", settings.device), "a Dask collection", "workers train on their CPUs")
    try:
        client = default_client()
    except ValueError:
        raise ValueError("X is a Dask collection, but there is no cluster: start a distributed.Client first") from None
    # Every worker, and every restart, must draw alike, so the seed is fixed here. R2 weighs rows instead of drawing
    # them.
    random = settings.random()
    settings = replace(
        settings,
        random_state=random.randint(SEED_LIMIT) if settings.random_state is None else settings.random_state,
        resample=False,
    )
    driver = _Driver(client, parts, validation, previous, progress, checkpoint, traffic or Traffic())
    return driver.run(driver.agree(settings))


def await_workers(client: Any) -> None:
    try:
        client.wait_for_workers(1, timeout=WORKER_WAIT)
    except TimeoutError:
        raise ConnectionError(f"the Dask cluster has had no workers for {WORKER_WAIT:g} seconds") from None


class _WorkerLost(Exception):
    """A worker left, and its shard with it."""


class WorkerMessage(NamedTuple):
    kind: str  # "sum" or "max" of `value` over all workers; "done" with the model; "failed" with the error
    value: Any
    progress: tuple[int, int] | None = None
    snapshot: Model | None = None  # to resume from


class _Driver:
    """The client's side of one fit."""

    def __init__(
        self, client: Any, parts: Sequence[Any], validation: Sequence[Any], previous: Model | None,
        progress: Progress | None, checkpoint: Checkpoint | None, traffic: Traffic,
    ) -> None:  # fmt: skip
        self._client, self._parts, self._validation, self._previous = client, parts, validation, previous
        self._progress, self._checkpoint, self._traffic = progress, checkpoint, traffic
        self._done = 0  # the most rounds that have been reported

    def _wait_for(self, futures: list[Any]) -> None:
        """Wait for tasks, but not for ever on a cluster with nobody to run them."""
        from distributed import wait

        while not all(future.done() for future in futures):
            try:
                wait(futures, timeout=1)
            except TimeoutError:
                await_workers(self._client)
        for future in futures:
            if future.status == "error":
                future.result()

    def _gather(self, tasks: list[Any]) -> list[Any]:
        futures = self._client.compute(tasks)
        self._wait_for(futures)
        return self._client.gather(futures)

    def agree(self, settings: Settings) -> FitPlan:
        """Sketch the partitions, and make the plan that every worker will follow."""
        from dask import delayed

        shared = broadcast(settings)
        found = [delayed(sketch_partition)(part, shared, k) for k, part in enumerate(self._parts)]
        while len(found) > 1:
            found = [delayed(merge)(*found[k : k + _MERGED]) for k in range(0, len(found), _MERGED)]
        earlier = (self._previous.schema, self._previous.link.classes) if self._previous else None
        plan = agree(self._gather(found)[0], settings, earlier, settings.random().randint(SEED_LIMIT))
        if self._previous and isinstance(self._previous.learners, Forest):
            # Workers keep only bin codes, so they can replay the earlier trees only if every threshold is a bin's edge.
            forest = whole_forest(self._previous)
            numeric = forest.nodes[(forest.nodes["column"] >= 0) & (forest.nodes["category_set"] < 0)]
            if not set(numeric[["column", "threshold"]].tolist()) <= set(plan.layout.bins[["column", "edge"]].tolist()):
                raise ValueError("on a cluster, a model can be continued only on the partitions that it began on")
        return plan

    def _start_actors(self, plan: FitPlan) -> list[Any]:
        """Encode the partitions, even them out, and start an actor on each worker that has rows."""
        from dask import delayed

        held = plan.settings.validation_fraction if plan.settings.early_stopping and not self._validation else 0.0
        shared = broadcast(plan)
        shares = [held] * len(self._parts) + [1.0] * len(self._validation)
        tasks = zip([*self._parts, *self._validation], shares, strict=True)
        encoded = self._client.compute(
            [delayed(encode_part)(part, shared, k, share) for k, (part, share) in enumerate(tasks)]
        )
        self._wait_for(encoded)
        places = self._client.who_has(encoded)
        if not all(places.get(future.key) for future in encoded):
            raise _WorkerLost
        sizes, pairings = zip(*self._gather([delayed(_size_and_pairing)(future) for future in encoded]), strict=True)
        check_pairing(plan.pairing, np.sum(pairings[: len(self._parts)], axis=0))
        homes = place(sizes, [places[future.key] for future in encoded])
        actors = [
            self._client.submit(
                TrainingActor,
                [encoded[number] for number in homes[home]],
                plan,
                self._previous,
                k == 0,
                actor=True,
                workers=[home],
                allow_other_workers=True,
                pure=False,
            )
            for k, home in enumerate(homes)
        ]
        self._wait_for(actors)
        return self._client.gather(actors)

    def _reply(self, actor: Any, pending: Any) -> WorkerMessage:
        """Wait for an actor's message, for as long as its worker is in the cluster."""
        while True:
            try:
                return pending.result(timeout=2)
            except TimeoutError:
                if actor._address not in self._client.nthreads():
                    raise _WorkerLost from None
            except (OSError, RuntimeError, ValueError, KeyError) as error:  # errors in training come back as messages
                raise _WorkerLost from error

    def _relay(self, actors: list[Any]) -> Model:
        """Combine the workers' parts of each total and send it back, until they have the model."""
        total = None
        while True:
            try:
                pending = [actor.step(total) for actor in actors]
            except (ValueError, RuntimeError) as error:  # Dask already knows that the actor is gone
                raise _WorkerLost from error
            messages = [self._reply(*pair) for pair in zip(actors, pending, strict=True)]
            for message in messages:
                if message.kind == "failed":
                    raise message.value
            self._take_news(messages[0])
            if messages[0].kind == "done":
                return messages[0].value
            combine: Callable[[Any, Any], Any] = np.add if messages[0].kind == "sum" else np.maximum
            total = functools.reduce(combine, (message.value for message in messages))
            self._traffic.trips += 1
            self._traffic.bytes += 2 * np.asarray(total).nbytes

    def _take_news(self, message: WorkerMessage) -> None:
        if snapshot := message.snapshot:
            self._previous = snapshot
            if self._checkpoint:
                self._checkpoint(lambda: snapshot)
        if message.progress:
            self._done = max(self._done, message.progress[0])
            if self._progress:
                self._progress(*message.progress)

    def run(self, plan: FitPlan) -> Model:
        """Train, and start again from the latest snapshot whenever a worker is lost."""
        failures = 0
        while failures <= _RESTARTS:
            before, actors = self._done, []
            try:
                actors = self._start_actors(plan)
                return self._relay(actors)
            except _WorkerLost:
                failures = 1 if self._done > before else failures + 1
            finally:
                for actor in actors:  # a traceback would keep them, and their rows, alive
                    with contextlib.suppress(ValueError, RuntimeError):  # it is gone already
                        actor.dismiss()
            await_workers(self._client)
        raise ConnectionError(f"Dask workers were lost {failures} times in a row; they may be short of memory")


def _size_and_pairing(encoded: tuple[Encoded, Encoded, Array] | None) -> tuple[int, Array]:
    """A partition's rows to train on, or -1 if it has no rows at all; and its pairing."""
    if encoded is None:
        return -1, np.zeros(2, np.uint64)
    training, held, pairing = encoded
    return len(training.y) if len(training.y) + len(held.y) else -1, pairing


# The workers' part


class TrainingActor:
    """A Dask actor that trains on one worker's rows, in a thread, from one total to the next."""

    def __init__(self, parts: list[Any], plan: FitPlan, previous: Model | None, first: bool) -> None:
        self._channel = _Channel(first)
        threading.Thread(target=_train_on_shard, args=(self._channel, list(parts), plan, previous), daemon=True).start()

    def step(self, total: Any) -> WorkerMessage:
        """Go on with the total that was asked for, if one was, until the next is needed."""
        if total is not None:
            self._channel.inbox.put(total)
        return self._channel.outbox.get()

    def dismiss(self) -> None:
        self._channel.inbox.put(None)

    __del__ = dismiss  # Dask drops the actor if the driver dies


class _Dismissed(Exception):
    """The driver has given up this attempt, so the worker's thread should end."""

    pass


class _Channel(AllReduce):
    """The link between a worker's training thread and its actor.

    The model is the same everywhere, so only the first worker's channel sends snapshots of it.
    """

    def __init__(self, first: bool) -> None:
        self.outbox: SimpleQueue[WorkerMessage] = SimpleQueue()
        self.inbox: SimpleQueue[Any] = SimpleQueue()
        self.first, self._due, self._news = first, 0.0, dict[str, Any]()

    def progress(self, done: int, total: int) -> None:
        self._news["progress"] = done, total

    def checkpoint(self, make: Callable[[], Model]) -> None:
        started = time.monotonic()
        if self.first and started >= self._due:
            self._news["snapshot"] = make()
            # A snapshot takes longer as the model grows. Space them so that they take about a fiftieth of the time.
            self._due = started + max(_SNAPSHOT_SECONDS, 50 * (time.monotonic() - started))

    def tell(self, kind: str, value: Any) -> None:
        """Send a message, with any progress or snapshot since the last."""
        message, self._news = WorkerMessage(kind, value, **self._news), {}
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


def _train_on_shard(channel: _Channel, parts: list[Any], plan: FitPlan, previous: Model | None) -> None:
    """The training thread. Each of `parts` is what `encode_part` returned."""
    try:
        data, held = (_shard_dataset([part[side] for part in parts], plan, channel) for side in range(2))
        splitter = Splitter.of(np.concatenate([part[0].keys for part in parts]), data.y) if plan.keyed else None
        parts.clear()  # the shards have their own copy of the codes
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


def _shard_dataset(parts: Sequence[Encoded], plan: FitPlan, channel: _Channel) -> Dataset:
    codes, y, weights, _ = zip(*parts, strict=True)
    X = QuantisedShard(list(codes), plan.layout, int(channel.sum(sum(map(len, y)))), channel)
    return Dataset(X, np.concatenate(y), weights_in_safe_range(np.concatenate(weights), channel))
