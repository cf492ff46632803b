"""Which columns only identify rows, and what a target asks for."""

import math
import re
from collections.abc import Iterable
from itertools import islice

import numpy as np
import polars as pl

from stumpwise.core.splitter import joined_keys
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
_MOST_REPEATED = 0.02  # of the rows, in such a counter
_MOSTLY = 0.85
_LEAST_SERIAL = 10_000
_LARGEST_GROUP = 0.1  # of the rows; beyond it, a value stands for "unknown" or is a category
_YEARS = (1500, 2100)
_TREND = 0.7  # rank correlation with the target
_MOST_COMPARED = 50  # columns
_LEAST_WITHIN = 0.01  # of a column's variance, that is taken to lie within classes
_TELLING = 3.0  # times the spread that chance gives the means of a column by class

_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid)|id[\W_].*|(row|record|case|serial)[\W_]?(id|no|num|number)?|index|idx|no\.?|nr\.?|#)"
    r"|.*[a-z](Id|ID)|Unnamed: 0|编号|序号"
)
_MEASURE_NAME = re.compile(
    r"(.*[\W_])?(year|quarter|month|week|day|hour|minute|second|time|date|age|dose|dosage|temp|temperature)s?([\W_].*)?",
    re.IGNORECASE,
)


def _is_whole(values: pl.Series) -> bool:
    return bool((values == values.floor()).all())


def _counts_rows(values: pl.Series) -> bool:
    """Whole numbers that go in even steps, or that hardly repeat though they lie so close that measurements would."""
    start = values.head(_FEWEST_COUNTED).to_numpy()
    if len(start) < _FEWEST_COUNTED or (start % 1).any() or len(set(start)) < len(start) / 2:
        return False
    numbers, step = values.to_numpy(), math.gcd(*map(int, np.diff(start)))
    if (np.abs(np.diff(numbers)) == step).mean() >= _MOSTLY:
        fewest_distinct = 2 * len(numbers) / 3
    elif np.ptp(numbers) < _SPARSEST_COUNTER * step * len(numbers):
        fewest_distinct = (1 - _MOST_REPEATED) * len(numbers)
    else:
        return False
    return _is_whole(values) and values.n_unique() >= fewest_distinct


def _is_measure(values: pl.Series) -> bool:
    """Whether its name or its range says so."""
    return bool(_MEASURE_NAME.fullmatch(values.name) or values.is_between(*_YEARS).all())


def carries_trend(column: pl.Series, target: pl.Series) -> bool:
    """Whether an amount drifts with a counter, as with time or a dose. Had it sorted the rows, it would not waver."""
    if not (column.dtype.is_float() and target.dtype.is_float()):
        return False
    ranks = pl.DataFrame({"counter": column, "target": target.rank()}).drop_nulls().sort("counter")
    trend = ranks.select(pl.corr("counter", "target")).item()
    return bool(abs(trend) >= _TREND and (trend * np.diff(ranks["target"].to_numpy()) >= 0).mean() < _MOSTLY)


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
    named = is_titled_identifier(column.name, first and header)
    values = column.drop_nulls()
    if kind == "number" and not (named or (first and not header and _is_serial(values))):
        return len(values) >= _MOSTLY * len(column) and _counts_rows(values) and not _is_measure(values)
    # Ticket numbers and the like repeat now and then. Trees would learn such a column by heart.
    fewest_distinct = len(values) if len(values) < _FEWEST_TO_ALLOW_REPEATS else 2 * len(values) / 3
    if len(values) < (2 if named else FEWEST_IDENTIFIERS) or values.n_unique() < fewest_distinct:
        return False
    return kind == "category" or _is_whole(values)


def is_titled_identifier(name: str, first_in_header: bool) -> bool:
    # pandas and R put row numbers under an empty header cell.
    return (first_in_header and name == made_up_name(0)) or is_named_identifier(name)


def is_named_identifier(name: str) -> bool:
    return _ID_NAME.fullmatch(name) is not None


def _numbered(column: pl.Series, largest: float) -> Array:
    """A number for each value. An empty cell, or a value that over `largest` rows hold, links nothing."""
    own = column.rank("dense").fill_null(0).to_numpy()
    sizes = np.bincount(own)[own]
    return np.where((own == 0) | (sizes == 1) | (sizes > largest), len(own) + 1 + np.arange(len(own)), own)


def linked_rows(identifiers: Iterable[pl.Series], stated: pl.Series | None = None) -> tuple[Array | None, list[str]]:
    """A number for each row, shared by rows that share an identifier; and the identifiers that link any rows.

    The groups of a `stated` column hold however large they are.
    """
    groups, names = (None, []) if stated is None else (_numbered(stated, len(stated)), [stated.name])
    for column in (column for column in identifiers if column.name not in names):
        largest = max(2, _LARGEST_GROUP * len(column))
        if np.bincount(own := _numbered(column, largest)).max() == 1:
            continue
        linked = own if groups is None else joined_keys(groups, own)
        # First names and surnames together would link nearly everyone.
        if np.bincount(linked).max() <= largest:
            groups = linked
            names.append(column.name)
    return groups, names


def _as_numbers(column: pl.Series) -> Array:
    """Each category gets a number at random, so that labels with like categories have like means."""
    if column.dtype.is_float():
        return column.to_numpy()
    codes = column.cast(pl.String).rank("dense").fill_null(0).to_numpy()
    return np.random.default_rng(0).normal(size=codes.max() + 1)[codes]


def _order_means_nothing(labels: Array, features: Iterable[pl.Series]) -> bool | None:
    """Whether rows of neighbouring labels differ as much as those of any two. None if no column tells labels apart."""
    steps, spreads = [], []
    compared = (column for column in features if column.dtype.is_float() or column.dtype == pl.Categorical)
    for values in map(_as_numbers, islice(compared, _MOST_COMPARED)):
        known = np.isfinite(values)
        sizes = np.bincount(labels[known])
        if not MOST_NUMBERED_CLASSES / 2 <= (sizes > 0).sum() <= known.sum() / 2 or not values[known].std():
            continue
        standard = (values[known] - values[known].mean()) / values[known].std()
        means = np.bincount(labels[known], standard)[sizes > 0] / sizes[sizes > 0]
        sizes = sizes[sizes > 0]
        within = max(1 - sizes @ means**2 / sizes.sum(), _LEAST_WITHIN) * sizes.sum() / (sizes.sum() - len(sizes))
        means /= np.sqrt(within)
        if (spread := sizes * means**2).mean() > _TELLING:
            spreads.append(spread)
            steps.append(np.diff(means) ** 2 / (1 / sizes[1:] + 1 / sizes[:-1]))
    if not spreads:
        return None
    # Chance gives either a median of 0.45. Means would follow one jump, such as from none to some.
    return bool(np.median(np.concatenate(steps)) - 0.45 > (np.median(np.concatenate(spreads)) - 0.45) / 2)


def could_number_classes(values: pl.Series) -> bool:
    """Whole numbers that fill their range, and repeat."""
    numbers = values.to_numpy()
    if np.ptp(numbers) >= len(numbers) or not _is_whole(values):
        return False
    return bool(_MOSTLY * len(numbers) >= values.n_unique() >= np.ptp(numbers) / 2)


def _task_of_many_numbers(values: pl.Series, features: Iterable[pl.Series]) -> Task:
    """Whole numbers that fill a range from 0 or 1 may number classes, or may count or measure something."""
    numbers, distinct = values.to_numpy(), values.n_unique()
    if numbers.min() not in (0, 1) or distinct < _MOSTLY * numbers.max() or distinct > len(numbers) / 2:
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
