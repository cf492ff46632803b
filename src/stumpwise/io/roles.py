"""Which columns only identify rows, and what a target asks for."""

import re
from collections.abc import Iterable
from itertools import islice

import numpy as np
import polars as pl

from stumpwise.core.copies import joined_keys
from stumpwise.core.tasks import CLASSIFICATION, REGRESSION, Task
from stumpwise.io.convert import Converter
from stumpwise.io.kinds import kind_of
from stumpwise.io.names import made_up_name
from stumpwise.io.schema import Kind
from stumpwise.runtime.types import Array

MOST_NUMBERED_CLASSES = 30  # beyond this, the other columns must show that whole numbers are classes
FEWEST_IDENTIFIERS = 10  # in fewer rows, ordinary categories are often all different
_FEWEST_TO_ALLOW_REPEATS = 100
_FEWEST_COUNTED = 20  # rows; a textbook's table may well measure 1, 2, 3...
_SPARSEST_COUNTER = 3  # numbers in its range for each row, if it is a sample of the rows or is shuffled
_MOSTLY = 0.85
_LEAST_SERIAL = 10_000
_LARGEST_GROUP = 0.1  # of the rows; beyond it, a value stands for "unknown" or is a category
_MOST_COMPARED = 50  # columns
_TELLING = 3.0  # times the spread that chance gives the means of a column by class

_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid)|id[\W_].*|(row|record|case|serial)[\W_]?(id|no|num|number)?|index|idx|no\.?|nr\.?|#)"
    r"|.*[a-z](Id|ID)|Unnamed: 0|编号|序号"
)


def _is_whole(values: pl.Series) -> bool:
    return bool((values == values.floor()).all())


def _counts_rows(values: pl.Series) -> bool:
    """Whole numbers that all differ, though they lie so close that measurements would repeat."""
    start = values.head(_FEWEST_COUNTED).to_numpy()
    if len(start) < _FEWEST_COUNTED or (start % 1).any() or len(set(start)) < len(start):
        return False
    numbers = values.to_numpy()
    close = np.ptp(numbers) < _SPARSEST_COUNTER * len(numbers) or (np.diff(numbers) == 1).mean() >= _MOSTLY
    return bool(close) and _is_whole(values) and values.n_unique() == len(values)


def _is_serial(values: pl.Series) -> bool:
    """Long numbers that mostly rise, as they were given out. Had the rows been sorted by them, they would all rise."""
    numbers = values.to_numpy()
    if len(numbers) < _FEWEST_TO_ALLOW_REPEATS or numbers.min() < _LEAST_SERIAL:
        return False
    return bool(_MOSTLY <= (np.diff(numbers) >= 0).mean() < 1)


def is_identifier(column: pl.Series, kind: Kind | None, first: bool, header: bool) -> bool:
    """`first` says that it is the file's first column, and `header` that the file has one."""
    if kind not in ("category", "number"):
        return False
    # pandas and R put row numbers under an empty header cell.
    named = (first and header and column.name == made_up_name(0)) or is_named_identifier(column.name)
    values = column.drop_nulls()
    if kind == "number" and not (named or (first and not header and _is_serial(values))):
        return len(values) == len(column) and _counts_rows(values)
    # Ticket numbers and the like repeat now and then. Trees would learn such a column by heart.
    fewest_distinct = len(values) if len(values) < _FEWEST_TO_ALLOW_REPEATS else 2 * len(values) / 3
    if len(values) < (2 if named else FEWEST_IDENTIFIERS) or values.n_unique() < fewest_distinct:
        return False
    return kind == "category" or _is_whole(values)


def is_named_identifier(name: str) -> bool:
    return _ID_NAME.fullmatch(name) is not None


def linked_rows(identifiers: Iterable[pl.Series]) -> tuple[Array | None, list[str]]:
    """A number for each row, shared by rows that share an identifier; and the identifiers that link any rows."""
    groups, names = None, []
    for column in identifiers:
        largest, own = max(2, _LARGEST_GROUP * len(column)), column.rank("dense").fill_null(0).to_numpy()
        sizes = np.bincount(own)[own]
        alone = (own == 0) | (sizes == 1) | (sizes > largest)
        if alone.all():
            continue
        own = np.where(alone, len(own) + 1 + np.arange(len(own)), own)
        linked = own if groups is None else joined_keys(groups, own)
        # First names and surnames together would link nearly everyone.
        if np.bincount(linked).max() <= largest:
            groups = linked
            names.append(column.name)
    return groups, names


def _order_means_nothing(labels: Array, features: Iterable[pl.Series]) -> bool | None:
    """Whether rows of neighbouring labels differ as much as those of any two. None if no column tells labels apart."""
    steps, spreads = [], []
    for column in islice((column for column in features if column.dtype.is_float()), _MOST_COMPARED):
        values = column.to_numpy()
        known = np.isfinite(values)
        sizes = np.bincount(labels[known])
        if (sizes > 0).sum() < MOST_NUMBERED_CLASSES / 2 or not values[known].std():
            continue
        standard = (values[known] - values[known].mean()) / values[known].std()
        means = np.bincount(labels[known], standard)[sizes > 0] / sizes[sizes > 0]
        sizes = sizes[sizes > 0]
        if (spread := sizes * means**2).mean() > _TELLING:
            spreads.append(spread)
            steps.append(np.diff(means) ** 2 / (1 / sizes[1:] + 1 / sizes[:-1]))
    if not spreads:
        return None
    # Chance gives either a median of 0.45. Means would follow one jump, such as from none to some.
    return bool(np.median(np.concatenate(steps)) - 0.45 > (np.median(np.concatenate(spreads)) - 0.45) / 2)


def _task_of_many_numbers(values: pl.Series, features: Iterable[pl.Series]) -> Task:
    """Whole numbers that fill a range from 0 or 1 may number classes, or may count or measure something."""
    numbers, distinct = values.to_numpy(), values.n_unique()
    if numbers.min() not in (0, 1) or distinct < _MOSTLY * numbers.max() or distinct > len(numbers) / 3:
        return REGRESSION
    labels = numbers.astype(np.intp)
    unordered = _order_means_nothing(labels, features)
    sizes = np.bincount(labels)
    if unordered is None and sizes[-len(sizes) // 4 :].mean() > sizes.mean() / 2:  # counts would thin out
        raise ValueError(
            f"the target {values.name!r} holds the whole numbers {numbers.min():g} to {numbers.max():g}, which may "
            "number classes or measure something; give --task classification or --task regression"
        )
    return CLASSIFICATION if unordered else REGRESSION


def task_of(column: pl.Series, rows: pl.Series, converter: Converter, features: Iterable[pl.Series] = ()) -> Task:
    if kind_of(column, converter) != "number":
        return CLASSIFICATION
    target = converter.target(column, REGRESSION, rows, literal=False)
    values = target.drop_nulls()
    distinct = values.n_unique()
    if distinct <= 2:
        return CLASSIFICATION
    if not _is_whole(values):
        return REGRESSION
    if distinct > MOST_NUMBERED_CLASSES and not target.has_nulls():
        return _task_of_many_numbers(values, features)
    return CLASSIFICATION if distinct <= min(MOST_NUMBERED_CLASSES, max(3, len(values) // 2)) else REGRESSION
