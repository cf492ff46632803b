"""SHAP values as an array that also knows what its rows and columns are called."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stumpwise.core.model import Model
from stumpwise.inspection import formatting, ids
from stumpwise.inspection.tables import MOST_COLUMNS, MOST_ROWS, Cells, Data, Tabular
from stumpwise.runtime.types import Array

if TYPE_CHECKING:
    import pandas as pd


class _Names(NamedTuple):
    model: Model
    rows: "pd.Index | None"


class Contributions(np.ndarray, Tabular):
    """An array of SHAP values, which shows as a table in a notebook and converts to a data frame.

    The table has the columns of X and then 'base'. With several scores, each row has a line for each 'score'. Slices
    and the results of arithmetic are plain arrays.

    See Also
    --------
    stumpwise.AdaBoostClassifier.contributions : Makes one.

    Examples
    --------
    >>> from stumpwise import AdaBoostClassifier
    >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
    >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
    >>> model.contributions(X).to_polars().columns
    ['x0', 'base']
    """

    def __array_finalize__(self, source: object) -> None:
        self._names: _Names | None = None  # a view or a copy may be in any order

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        return array[()] if return_scalar else array

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def _repr_html_(self) -> str | None:
        return super()._repr_html_() if self._names else None

    def _table(self, n_rows: int | None = None) -> tuple[ids.Ids, list[str], Array]:
        """For the first rows: the columns that name the lines, the other columns' names, and their values."""
        if self._names is None:
            raise ValueError("only the array that contributions returned has names for its rows and columns")
        model, index = self._names
        values, scores = np.atleast_3d(self[:n_rows]), formatting.score_names(model)
        names = [model.schema.name(j) for j in range(model.schema.n_columns)]
        names.append(formatting.unlike("base", names))
        keys = ids.index_ids(None if index is None else index[:n_rows])
        if len(scores) > 1:
            positions = np.arange(len(values)).repeat(len(scores))
            keys = ids.taken(keys, positions) or {"row": positions}
            keys[formatting.unlike("score", keys)] = np.array(scores * len(values), object)
        return ids.renamed(keys, names), names, values.transpose(0, 2, 1).reshape(-1, len(names))

    def _parts(self) -> list[Cells]:
        keys, names, values = self._table(MOST_ROWS)
        keys = keys or {"": np.arange(len(values))}
        shape = self.size // len(names), len(keys) + len(names)
        values = values[:MOST_ROWS, :MOST_COLUMNS]
        largest = float(np.abs(values).max(initial=0))
        columns = [ids.spelled(key[:MOST_ROWS]) for key in keys.values()]
        columns += [formatting.points(column, largest) for column in values.T]
        return [Cells([[*keys, *names], *zip(*columns, strict=True)], "<" * len(keys) + ">", shape)]

    def _data(self) -> Data:
        keys, names, values = self._table()
        return {**keys, **dict(zip(names, values.T, strict=True))}

    def to_pandas(self) -> "pd.DataFrame":
        """Convert to a pandas data frame with the index of X, and with several scores a level for those.

        Returns
        -------
        pandas.DataFrame
            A new table.
        """
        frame = super().to_pandas()
        keys = list(frame.columns[: -self.shape[1]])
        return frame.set_index(keys) if keys else frame


def named(values: Array, model: Model, index: "pd.Index | None") -> Contributions:
    table = values.view(Contributions)
    table._names = _Names(model, index)
    return table
