"""Finding the columns of a training file that only identify rows, and the groups of rows that they link.

An identifier teaches a model nothing, and in a file that was sorted by its target a row counter gives the target away.
So `fit` leaves these out, unless they are given to --keep:

- A named identifier, such as PassengerId, or text that seldom recurs (`is_identifier`).
- A row counter (`counts_rows`), unless it is the --order or a regression target follows it (`carries_trend`).
- A serial number in the first column of a file without a header (`is_serial`).

Nothing tells days 1 to 365 from row numbers if the target is a class, nor rows numbered 10, 20, 30 from depths. The
first are left out, and the second stay. Doubtful columns that stay get a remark (`may_count_rows`, `may_name_cases`).

Rows that share an identifier are a group (`linked_rows`), which stays on one side of every split.
"""

import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from stumpwise.data.categories import MOST_CATEGORIES
from stumpwise.data.splitter import joined_keys
from stumpwise.io.cells import holds_whole_numbers, made_up_name
from stumpwise.runtime.types import Array

_FEWEST_COUNTED = 20  # rows; a textbook's table may well measure 1, 2, 3...
_FEWEST_NAMED = 10  # in fewer rows, ordinary categories are often all different
_ROWS_OF_A_CASE = 5  # on average; with more, text is taken for ordinary categories without a remark
_MOSTLY = 0.85  # the share of the steps from row to row that must follow a rule
_LEAST_SERIAL = 1000  # shuffled numbers that start from here may have been given out; lower ones may be ages or scores
_YEARS = (1500, 2100)
_LARGEST_GROUP = 0.1  # of the rows; beyond it, a value stands for "unknown" or is a category

_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid)|id[\W_].*|(row|record|case|serial)[\W_]?(id|no|num|number)?|index|idx|no\.?|nr\.?|#)"
    r"|.*[a-z](Id|ID)|Unnamed: 0|编号|序号"
)


def is_identifier(column: pl.Series, first_in_header: bool) -> bool:
    """Whether its values mostly differ, and they are text, or whole numbers under a name such as id."""
    is_text = not column.dtype.is_float()
    # pandas and R put row numbers under an empty header cell.
    if is_named_identifier(column.name) or (first_in_header and column.name == made_up_name(0)):
        return (is_text or holds_whole_numbers(column)) and _mostly_differ(column.drop_nulls())
    # Empty cells count as one value, since they may tell much where the codes tell nothing.
    return is_text and len(column) >= _FEWEST_NAMED and (_mostly_differ(column) or column.n_unique() > MOST_CATEGORIES)


def is_named_identifier(name: str) -> bool:
    return _ID_NAME.fullmatch(name) is not None


def counts_rows(column: pl.Series) -> bool:
    """Whether it numbers the rows as they lie, or as they lay before they were shuffled, sampled or joined to others.

    A counter goes up by one, or evenly from 1, and hardly repeats. It takes 20 rows to tell, and more for a sample. A
    column that holds only years is no counter.
    """
    numbers = _as_row_numbers(column)
    if numbers is None or len(numbers) < len(column) / 2:
        return False
    # In files that were joined, the count starts again.
    runs = (np.abs(np.diff(numbers)) == 1).mean() >= _MOSTLY and _mostly_differ(column)
    # Every tenth row gives 1, 11, 21..., whereas a measurement in tens is 10, 20, 30...
    if not (runs or _goes_in_steps(numbers, None if numbers.min() == 1 else 1)):
        return False
    # Out of order, 18 to 90 or 400 to 700 restates no row's place, nor is it a serial number.
    starts_late = np.ptp(numbers) / 10 < numbers.min() < _LEAST_SERIAL
    return not column.is_between(*_YEARS).all() and (_in_order(numbers) or not starts_late)


def is_serial(column: pl.Series) -> bool:
    """Long numbers that mostly rise, as they were given out. Had the rows been sorted by them, they would all rise."""
    numbers = _as_row_numbers(column)
    if numbers is None or numbers.min() < 10 * _LEAST_SERIAL or not _mostly_differ(column):
        return False
    return _in_order(numbers) and not (column.is_sorted() or column.is_sorted(descending=True))


def carries_trend(column: pl.Series, target: pl.Series) -> bool:
    """Whether a regression target wavers about a trend or a season in a counter, which is then a measure of time.

    A smooth curve in the counter must explain over half the variance of the target's ranks. If the rows had merely been
    sorted by the target, it would not waver.
    """
    if not target.dtype.is_float():
        return False
    counter, ranks = pl.DataFrame({"x": column, "y": target.rank()}).drop_nulls().sort("x").to_numpy().T
    # Four degrees follow one season from any start, but not the many blocks of a file that is sorted by place.
    curve = np.polynomial.Legendre.fit(counter, ranks, 4)(counter)
    return bool(curve.var() > ranks.var() / 2) and not _in_order(ranks)


def may_name_cases(column: pl.Series) -> bool:
    """Whether rows that share a value may well be of one person or case."""
    is_text, distinct = not column.dtype.is_float(), column.n_unique()
    if is_named_identifier(column.name):
        return distinct >= _FEWEST_COUNTED and (is_text or holds_whole_numbers(column))
    return is_text and distinct >= max(_FEWEST_COUNTED, column.count() / _ROWS_OF_A_CASE)


def may_count_rows(column: pl.Series) -> bool:
    """Whether its whole numbers go in even steps of any size, or follow the order of the rows."""
    numbers = _as_row_numbers(column)
    return numbers is not None and (_goes_in_steps(numbers) or (_in_order(numbers) and _mostly_differ(column)))


def _mostly_differ(values: pl.Series) -> bool:
    """Whether all differ. From 100 values up two thirds is enough, since tickets and the like repeat now and then."""
    needed = len(values) if len(values) < 100 else 2 * len(values) / 3
    return len(values) > 1 and values.n_unique() >= needed


def _in_order(numbers: Array) -> bool:
    """Whether they rise or fall, but for a few that are out of place."""
    steps = np.diff(numbers)
    return bool(max((steps >= 0).mean(), (steps <= 0).mean()) >= _MOSTLY)


def _goes_in_steps(numbers: Array, step: float | None = None) -> bool:
    """Whether many lie one step apart, while hardly any repeat. By default the step is their usual one.

    Numbers that were observed repeat at least half as often as they lie side by side. Those that were given out do
    not, however they were shuffled or sampled afterwards.
    """
    steps = np.diff(np.sort(numbers))
    return bool((steps == (step or np.median(steps))).sum() + 1 >= _FEWEST_COUNTED + 5 * (steps == 0).sum())


def _as_row_numbers(column: pl.Series) -> Array | None:
    """The column's values, if there are enough and they could number rows: whole, not negative and seldom repeated."""
    numbers = column.drop_nulls().to_numpy() if column.dtype.is_float() else np.empty(0)
    start = numbers[:_FEWEST_COUNTED]  # which rules most columns out at little cost
    if len(numbers) < _FEWEST_COUNTED or (start % 1).any() or 2 * len(set(start)) < len(start):
        return None
    if numbers.min() < 0 or (numbers != np.floor(numbers)).any():
        return None
    return numbers


# Groups of rows


def linked_rows(identifiers: Iterable[pl.Series], stated: pl.Series | None = None) -> tuple[Array | None, list[str]]:
    """A number for each row, shared by rows that share an identifier; and the identifiers that link any rows.

    The groups of a `stated` column hold however large they are.
    """
    groups, names = None, []
    if stated is not None:
        groups, names = _group_numbers(stated, len(stated)), [stated.name]
    for column in identifiers:
        if column.name in names:
            continue
        largest = max(2, _LARGEST_GROUP * len(column))
        own = _group_numbers(column, largest)
        if np.bincount(own).max() == 1:
            continue
        linked = own if groups is None else joined_keys(groups, own)
        # First names and surnames together would link nearly everyone.
        if np.bincount(linked).max() <= largest:
            groups = linked
            names.append(column.name)
    return groups, names


def _group_numbers(column: pl.Series, largest: float) -> Array:
    """A number for each value. An empty cell, or a value that over `largest` rows hold, links nothing."""
    own = column.rank("dense").fill_null(0).to_numpy()
    sizes = np.bincount(own)[own]
    alone = (own == 0) | (sizes == 1) | (sizes > largest)
    return np.where(alone, len(own) + 1 + np.arange(len(own)), own)
