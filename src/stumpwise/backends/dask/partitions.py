"""A table's partitions, each with its own rows' targets and weights."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stumpwise.data.columns import labels_in_order
from stumpwise.data.dataset import class_numbers, find_classes
from stumpwise.data.schema import warn_of_lost_columns
from stumpwise.data.splitter import row_hashes
from stumpwise.models import tasks
from stumpwise.models.model import Model
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import Predictor

# MERGED backends.dask.partitions: A table's partitions, each with its own rows' targets and weights.


_PAIRED_COLUMNS = 4


class Part(NamedTuple):
    """One partition, as the user's collections hold it."""

    X: Any
    y: Any
    weights: Any


def _checked_part(X: Any, y: Any, weights: Any) -> Part:
    for name, other in (("y", y), ("sample_weight", weights)):
        indexed = hasattr(X, "iloc") and hasattr(other, "iloc")
        if indexed and not X.index.equals(other.index) and X.index.sort_values().equals(other.index.sort_values()):
            raise ValueError(f"a partition of {name} has the rows of X in another order; take both from one data frame")
    return Part(X, y, weights)


def _blocks(collection: Any, name: str, X: Any) -> list[Any]:
    """Optimised apart, X and y would each get their own copy of a shared step, and a shuffle would differ in each."""
    import dask

    if not dask.is_dask_collection(collection):
        raise ValueError(f"X is a Dask collection, so {name} must be one too, with the same partitions")
    if not hasattr(collection, "chunks"):
        return collection.to_delayed(optimize_graph=False)
    chunks: dict[int, Any] = {1: -1} if collection.ndim == 2 else {}
    if hasattr(X, "chunks") and collection.shape[0] == X.shape[0]:
        chunks[0] = X.chunks[0]
    return collection.rechunk(chunks).to_delayed(optimize_graph=False).ravel().tolist()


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


def pairing(X: Array, categorical: Array, y: Array) -> Array:
    """Two sums that the rows' order does not change: one of the rows alone, and one of the rows with their answers.

    A fit computes each partition twice. If the second sum differs and the first does not, the answers were shuffled
    apart from their rows, as happens to arrays that were each made from one lazy data frame.
    """
    rows = row_hashes(X[:, np.flatnonzero(~categorical)[:_PAIRED_COLUMNS]]).view(np.uint64)
    if y.ndim == 1 and y.dtype.kind not in "fiub":
        classes = find_classes(y)
        y = np.array([zlib.crc32(str(label).encode()) for label in classes.tolist()])[class_numbers(y, classes)]
    answers = row_hashes(y.reshape(len(y), -1).astype(np.float64)).view(np.uint64)
    return np.array([rows.sum(), rows @ answers])  # whole numbers wrap round, so in any order these sums are exact


def check_pairing(first: Array, second: Array) -> None:
    same_rows, same_answers = first == second
    if same_rows and not same_answers:
        raise ValueError(
            "X and y do not come out in the same order each time that they are computed, so rows would get other "
            "rows' answers. Give both as columns of one Dask data frame, or persist it before taking arrays from it"
        )


def place(sizes: Sequence[int], holders: Sequence[Sequence[str]]) -> dict[str, list[int]]:
    """The partitions that each worker is to train on. A size is the rows to train on, or -1 if there are none at all.

    Every round waits for the busiest worker, and a partition's codes are small. So they move if that evens the load.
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
        gap = loads[busiest] - loads[idlest]
        moved = min(homes[busiest], key=lambda number: abs(2 * sizes[number] - gap))
        if sizes[moved] >= gap:
            break
        homes[busiest].remove(moved)
        homes[idlest].append(moved)
        loads[busiest] -= sizes[moved]
        loads[idlest] += sizes[moved]
    for number, size in enumerate(sizes):
        if size == 0:  # all held out: it joins a worker that has rows to train on
            homes[min(set(holders[number]) & set(homes) or homes)].append(number)
    return homes


# MERGED backends.dask.lazy: Answers for a Dask collection, a partition at a time.


@dataclass(frozen=True)
class _Answerer:
    model: Model
    finish: Callable[[Array], Array] | None

    def empty(self) -> Array:
        link = self.model.link
        return (self.finish or link.answers)(link.by_class(link.base[None].copy()))[:0]

    def __call__(self, X: Any) -> Array:
        if not X.shape[0]:
            return self.empty()
        link, predictor, matrix = self.model.link, Predictor(self.model), self.model.schema.encode(X)
        warn_of_lost_columns(self.model.schema, matrix)
        if self.finish:
            return self.finish(predictor.raw_scores(matrix, n_jobs=1))
        return link.task.answers(predictor.choices(matrix, n_jobs=1), link.classes)


def _totals(model: Model, part: Part) -> tasks.Totals | None:
    if not part.X.shape[0] or (part.weights is not None and not np.any(part.weights)):
        return None
    y = labels_in_order(part.y, model.schema.labels)
    return tasks.totals(
        model.link.classes,
        Predictor(model).choices(model.schema.encode(part.X), 1),
        y,
        part.weights,
        model.schema.target_unit,
    )


def score_lazily(model: Model, parts: Sequence[Any]) -> float:
    """Accuracy or R², on delayed `Part`s. Only a few numbers come back from each."""
    import dask

    shared = dask.delayed(model, traverse=False)
    found = [totals for totals in dask.compute(*(dask.delayed(_totals)(shared, part) for part in parts)) if totals]
    if not found:
        raise ValueError("X is empty, or every sample_weight is zero")
    return tasks.score(model.link.classes, found)


def answer_lazily(model: Model, X: Any, finish: Callable[[Array], Array] | None = None) -> Any:
    """A Dask array of `finish` applied to the rows' raw scores, or else of their predictions."""
    import dask.array
    from dask import delayed

    if hasattr(X, "chunks"):
        model.schema.positions(X.shape, None)
        blocks, sizes = X.rechunk({1: -1}).to_delayed().ravel(), X.chunks[0]
    else:
        blocks, sizes = X.to_delayed(), (np.nan,) * X.npartitions
    answerer = _Answerer(model, finish)
    empty, shared = answerer.empty(), delayed(answerer, traverse=False)
    parts = zip(blocks, sizes, strict=True)
    return dask.array.concatenate(
        [dask.array.from_delayed(shared(block), (size, *empty.shape[1:]), meta=empty) for block, size in parts]
    )
