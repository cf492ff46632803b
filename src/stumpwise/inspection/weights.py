"""The rows' weights after each round, replayed when they are asked for."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from stumpwise.algorithms.settings import Settings
from stumpwise.core.dataset import Dataset
from stumpwise.core.model import History
from stumpwise.inspection.replay import starting_state
from stumpwise.runtime.types import Array


class Weights(Sequence[Array]):
    """The rows' shares of the weight: item 0 at the start, and item t after round t.

    Where a row has a weight for each class or label, an item has a column for each. Indexing replays the rounds up to
    that item, so iterate to get them all in one pass.
    """

    def __init__(self, settings: Settings, run: History, data: Dataset, rows: Array, n_rows: int) -> None:
        self._settings, self._run, self._data, self._rows, self._n_rows = settings, run, data, rows, n_rows

    def __len__(self) -> int:
        return len(self._run.rounds) + 1

    def __iter__(self) -> Iterator[Array]:
        state = starting_state(self._settings, self._run, self._data)
        for step in [None, *self._run.rounds]:
            if step:
                state.replay(step)
            own = state.weights()
            everyone = np.zeros((self._n_rows, *own.shape[1:]))
            everyone[self._rows] = own
            yield everyone

    def __getitem__(self, index: int | slice) -> Array:  # type: ignore[override]  # a slice is stacked into one array
        wanted = range(len(self))[index]
        if isinstance(wanted, int):
            return next(islice(self, wanted, None))
        found = [weights for number, weights in enumerate(self) if number in wanted]
        return np.array(found[:: 1 if wanted.step > 0 else -1])

    def __repr__(self) -> str:
        return f"<the weights of {self._n_rows:,} rows, at the start and after each of {len(self) - 1:,} rounds>"
