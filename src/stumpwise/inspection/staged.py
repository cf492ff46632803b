"""A finished model's error after each round."""

from collections.abc import Iterator, Sequence

import numpy as np

from stumpwise.boosting.evaluator import mean_error
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import Link, Round, WeakLearner
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import RunningScores

_MEDIAN_CELLS = 1 << 22  # of rounds times rows, held at once for AdaBoost.R2's median


def _parts(link: Link, n_rounds: int, data: Dataset) -> Iterator[Dataset]:
    size = max(1, _MEDIAN_CELLS // max(1, n_rounds))
    if link.combine != "median" or len(data.y) <= size:
        yield data
        return
    for start in range(0, len(data.y), size):
        yield data.take(np.arange(start, min(start + size, len(data.y))))


def staged_errors(
    link: Link, rounds: Sequence[Round], data: Dataset, start: Sequence[WeakLearner] = ()
) -> tuple[Array, Array]:
    """After each round, the weighted error (for regression, the mean squared error) and the count of rows wrong."""
    errors, wrong = np.zeros(len(rounds)), np.zeros(len(rounds), np.int64)
    for part in _parts(link, len(rounds), data):
        scores, share = RunningScores(link, part.X, start=start), part.weights.sum() / data.weights.sum()
        for number, step in enumerate(rounds):
            scores.add_round(step)
            errors[number] += share * mean_error(link, scores.current(), part)
            if link.task.has_classes:
                misses = link.choices(scores.current()) != part.y
                wrong[number] += np.count_nonzero(misses.any(axis=1) if misses.ndim == 2 else misses)
    return errors, wrong
