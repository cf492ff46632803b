"""The partitions of a Dask collection: matching X with y, placing them on workers, and predicting for them."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stumpwise.data.dataset import class_numbers, find_classes
from stumpwise.data.schema import Schema, warn_of_mostly_missing
from stumpwise.data.splitter import row_hashes
from stumpwise.data.table_adapters import labels_in_order
from stumpwise.models import tasks
from stumpwise.models.model import Model
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import Predictor

_PAIRED_COLUMNS = 4  # the numeric columns that `pairing` hashes to tell rows apart


class Part(NamedTuple):
    """One partition, as the user's collections hold it."""

    X: Any
    y: Any
    weights: Any


def partitions(X: Any, y: Any, sample_weight: Any = None) -> list[Any]:
    """A delayed `Part` for each partition of X."""
    import dask

    if hasattr(X, "chunks") and X.ndim != 2:
        raise ValueError(f"X must have two dimensions, rows and columns, but has {X.ndim}")
    columns = [_blocks(X, "X", X), _blocks(y, "y", X)]
    columns.append([None] * len(columns[0]) if sample_weight is None else _blocks(sample_weight, "sample_weight", X))
    if len(set(map(len, columns))) > 1:
        raise ValueError(f"X has {len(columns[0])} partitions, and y and sample_weight must have the same ones")
    return [dask.delayed(_checked_part)(*pieces) for pieces in zip(*columns, strict=True)]


def _blocks(collection: Any, name: str, X: Any) -> list[Any]:
    """A collection's delayed partitions, each with all its columns, and for an array with the rows of X's.

    The graphs are not optimised. Optimised apart, X and y would each get their own copy of a shared step, and a shuffle
    would differ in each.
    """
    import dask

    if not dask.is_dask_collection(collection):
        raise ValueError(f"X is a Dask collection, so {name} must be one too, with the same partitions")
    if not hasattr(collection, "chunks"):
        return collection.to_delayed(optimize_graph=False)
    chunks: dict[int, Any] = {1: -1} if collection.ndim == 2 else {}
    if hasattr(X, "chunks") and collection.shape[0] == X.shape[0]:
        chunks[0] = X.chunks[0]
    return collection.rechunk(chunks).to_delayed(optimize_graph=False).ravel().tolist()


def _checked_part(X: Any, y: Any, weights: Any) -> Part:
    for name, other in (("y", y), ("sample_weight", weights)):
        indexed = hasattr(X, "iloc") and hasattr(other, "iloc")
        if indexed and not X.index.equals(other.index) and X.index.sort_values().equals(other.index.sort_values()):
            raise ValueError(f"a partition of {name} has the rows of X in another order; take both from one data frame")
    return Part(X, y, weights)


def broadcast(value: Any) -> Any:
    """A value that many tasks take, as one node of the graph. Dask does not look inside it for collections."""
    from dask import delayed

    return delayed(value, traverse=False)


def pairing(X: Array, schema: Schema, y: Array) -> Array:
    """Two checksums that the rows' order does not change: one of the rows alone, and one of rows with their targets.

    A fit computes each partition twice. If the second sum differs and the first does not, the targets were shuffled
    apart from their rows, as happens to arrays that were each made from one lazy data frame.
    """
    rows = row_hashes(X[:, np.flatnonzero(~schema.categorical[: schema.n_columns])[:_PAIRED_COLUMNS]]).view(np.uint64)
    if y.ndim == 1 and y.dtype.kind not in "fiub":
        classes = find_classes(y)
        y = np.array([zlib.crc32(str(label).encode()) for label in classes.tolist()])[class_numbers(y, classes)]
    targets = row_hashes(y.reshape(len(y), -1).astype(np.float64)).view(np.uint64)
    return np.array([rows.sum(), rows @ targets])  # whole numbers wrap round, so in any order these sums are exact


def check_pairing(first: Array, second: Array) -> None:
    """Compare the table's `pairing` from the two times that it was computed."""
    same_rows, same_targets = first == second
    if same_rows and not same_targets:
        raise ValueError(
            "X and y do not come out in the same order each time that they are computed, so rows would get other "
            "rows' answers. Give both as columns of one Dask data frame, or persist it before taking arrays from it"
        )


def place(sizes: Sequence[int], holders: Sequence[Sequence[str]]) -> dict[str, list[int]]:
    """The partitions that each worker is to train on.

    A size is a partition's number of rows to train on, or -1 if it has no rows at all. `holders` has the workers that
    hold it now. Every round waits for the busiest worker, and a partition's codes are small, so they move if that evens
    the load.
    """
    homes: dict[str, list[int]] = {}
    for number, size in enumerate(sizes):
        if size > 0:
            homes.setdefault(min(holders[number]), []).append(number)
    if not homes:
        raise ValueError("no rows are left to train on")
    loads = {home: sum(sizes[number] for number in own) for home, own in homes.items()}
    while True:
        busiest, idlest = max(loads, key=loads.__getitem__), min(loads, key=loads.__getitem__)
        difference = loads[busiest] - loads[idlest]
        # The best partition to move has half that many rows. One with all that many would not narrow the difference.
        moved = min(homes[busiest], key=lambda number: abs(2 * sizes[number] - difference))
        if sizes[moved] >= difference:
            break
        homes[busiest].remove(moved)
        homes[idlest].append(moved)
        loads[busiest] -= sizes[moved]
        loads[idlest] += sizes[moved]
    for number, size in enumerate(sizes):
        if size == 0:  # all held out: it joins a worker that has rows to train on
            homes[min(set(holders[number]) & set(homes) or homes)].append(number)
    return homes


# Predicting and scoring, a partition at a time


def predict_lazily(model: Model, X: Any, finish: Callable[[Array], Array] | None = None) -> Any:
    """A Dask array of `finish` applied to the rows' raw scores, or else of their predictions."""
    import dask.array

    if hasattr(X, "chunks"):
        model.schema.positions(X.shape, None)
        blocks, sizes = X.rechunk({1: -1}).to_delayed().ravel(), X.chunks[0]
    else:
        blocks, sizes = X.to_delayed(), (np.nan,) * X.npartitions
    predict = _PartitionPredictor(model, finish)
    empty, shared = predict.empty(), broadcast(predict)
    parts = zip(blocks, sizes, strict=True)
    return dask.array.concatenate(
        [dask.array.from_delayed(shared(block), (size, *empty.shape[1:]), meta=empty) for block, size in parts]
    )


def score_lazily(model: Model, parts: Sequence[Any]) -> float:
    """Accuracy or R², on delayed `Part`s. Only a few numbers come back from each."""
    import dask

    shared = broadcast(model)
    computed = dask.compute(*(dask.delayed(_totals)(shared, part) for part in parts))
    found = [totals for totals in computed if totals]
    if not found:
        raise ValueError("X is empty, or every sample_weight is zero")
    return tasks.score_from_totals(model.link.classes, found)


@dataclass(frozen=True)
class _PartitionPredictor:
    """Predicts for one partition, on one thread, since Dask runs several tasks at once."""

    model: Model
    finish: Callable[[Array], Array] | None

    def empty(self) -> Array:
        """A result for no rows, which tells Dask its type and shape."""
        link = self.model.link
        return (self.finish or link.predictions)(link.by_class(link.base[None].copy()))[:0]

    def __call__(self, X: Any) -> Array:
        if not X.shape[0]:
            return self.empty()
        link, predictor, matrix = self.model.link, Predictor(self.model), self.model.schema.encode(X)
        warn_of_mostly_missing(self.model.schema, matrix)
        if self.finish:
            return self.finish(predictor.raw_scores(matrix, n_jobs=1))
        return link.task.predictions(predictor.choices(matrix, n_jobs=1), link.classes)


def _totals(model: Model, part: Part) -> tasks.ScoreTotals | None:
    """The sums of one partition that a score needs, or None if it has no weight."""
    if not part.X.shape[0] or (part.weights is not None and not np.any(part.weights)):
        return None
    y = labels_in_order(part.y, model.schema.labels)
    return tasks.score_totals(
        model.link.classes,
        Predictor(model).choices(model.schema.encode(part.X), 1),
        y,
        part.weights,
        model.schema.target_unit,
    )
