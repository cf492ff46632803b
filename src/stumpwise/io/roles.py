"""Which columns only identify rows, and what a target asks for."""

import re
from collections.abc import Iterable
from itertools import islice

import numpy as np
import polars as pl

from stumpwise.data.categories import MOST_CATEGORIES
from stumpwise.data.splitter import joined_keys
from stumpwise.io.cells import made_up_name
from stumpwise.io.convert import Converter, kind_of
from stumpwise.models.tasks import CLASSIFICATION, REGRESSION, Task
from stumpwise.runtime.types import Array

MOST_NUMBERED_CLASSES = 30  # beyond this, the other columns must show that whole numbers are classes
_MOST_DOUBTED = 1000  # more whole numbers than this are amounts, unless the other columns show otherwise
_FEWEST_COUNTED = 20  # rows; a textbook's table may well measure 1, 2, 3...
_FEWEST_NAMED = 10  # in fewer rows, ordinary categories are often all different
_ROWS_OF_A_CASE = 5  # on average; with more, text is taken for ordinary categories without a remark
_MOSTLY = 0.85
_LEAST_SERIAL = 1000
_YEARS = (1500, 2100)
_LARGEST_GROUP = 0.1  # of the rows; beyond it, a value stands for "unknown" or is a category
_MOST_COMPARED = 50  # columns
_LEAST_WITHIN = 0.01  # of a column's variance, that is taken to lie within classes
_TELLING = 3.0  # times the spread that chance gives the means of a column by class

_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid)|id[\W_].*|(row|record|case|serial)[\W_]?(id|no|num|number)?|index|idx|no\.?|nr\.?|#)"
    r"|.*[a-z](Id|ID)|Unnamed: 0|编号|序号"
)


def _is_whole(values: pl.Series) -> bool:
    return values.dtype.is_float() and bool((values == values.floor()).all())


def mostly_differ(values: pl.Series) -> bool:
    """As the values of an identifier do, though tickets and the like repeat now and then."""
    return len(values) > 1 and values.n_unique() >= (len(values) if len(values) < 100 else 2 * len(values) / 3)


def _in_order(numbers: Array) -> bool:
    """Whether they rise or fall, but for a few that are out of place."""
    steps = np.diff(numbers)
    return bool(max((steps >= 0).mean(), (steps <= 0).mean()) >= _MOSTLY)


def _goes_in_steps(numbers: Array, step: float | None = None) -> bool:
    """Whether many lie one step apart, while hardly any repeat. By default the step is their usual one.

    Numbers that were observed repeat at least half as often as they lie side by side. Those that were given out do
    not, however they were shuffled or sampled afterwards.
    """
    gaps = np.diff(np.sort(numbers))
    return bool((gaps == (step or np.median(gaps))).sum() + 1 >= _FEWEST_COUNTED + 5 * (gaps == 0).sum())


def _whole_numbers(column: pl.Series) -> Array | None:
    """If there are enough, and they could number rows."""
    numbers = column.drop_nulls().to_numpy() if column.dtype.is_float() else np.empty(0)
    start = numbers[:_FEWEST_COUNTED]  # which rules most columns out at little cost
    if len(numbers) < _FEWEST_COUNTED or (start % 1).any() or 2 * len(set(start)) < len(start):
        return None
    return None if numbers.min() < 0 or (numbers != np.floor(numbers)).any() else numbers


def counts_rows(column: pl.Series) -> bool:
    """Whether it numbers the rows as they lie, or as they lay before they were shuffled or sampled."""
    numbers = _whole_numbers(column)
    if numbers is None or len(numbers) < len(column) / 2:
        return False
    # In files that were joined, the count starts again.
    runs = (np.abs(np.diff(numbers)) == 1).mean() >= _MOSTLY and mostly_differ(column)
    # Every tenth row gives 1, 11, 21..., whereas a measurement in tens is 10, 20, 30...
    if not (runs or _goes_in_steps(numbers, None if numbers.min() == 1 else 1)):
        return False
    # Out of order, 18 to 90 or 400 to 700 restates no row's place, nor is it a serial number.
    starts_late = np.ptp(numbers) / 10 < numbers.min() < _LEAST_SERIAL
    return not column.is_between(*_YEARS).all() and (_in_order(numbers) or not starts_late)


def is_serial(column: pl.Series) -> bool:
    """Long numbers that mostly rise, as they were given out. Had the rows been sorted by them, they would all rise."""
    numbers = _whole_numbers(column)
    if numbers is None or numbers.min() < 10 * _LEAST_SERIAL or not mostly_differ(column):
        return False
    return _in_order(numbers) and not (column.is_sorted() or column.is_sorted(descending=True))


def is_identifier(column: pl.Series, first_in_header: bool) -> bool:
    """Whether its values mostly differ, and they are text or its title says so."""
    is_text = not column.dtype.is_float()
    # pandas and R put row numbers under an empty header cell.
    if is_named_identifier(column.name) or (first_in_header and column.name == made_up_name(0)):
        return (is_text or _is_whole(column)) and mostly_differ(column.drop_nulls())
    # Empty cells count as one value, since they may tell much where the codes tell nothing.
    return is_text and len(column) >= _FEWEST_NAMED and (mostly_differ(column) or column.n_unique() > MOST_CATEGORIES)


def may_name_cases(column: pl.Series) -> bool:
    """Whether rows that share a value may well be of one person or case."""
    is_text, distinct = not column.dtype.is_float(), column.n_unique()
    if is_named_identifier(column.name):
        return distinct >= _FEWEST_COUNTED and (is_text or _is_whole(column))
    return is_text and distinct >= max(_FEWEST_COUNTED, column.count() / _ROWS_OF_A_CASE)


def may_count_rows(column: pl.Series) -> bool:
    numbers = _whole_numbers(column)
    return numbers is not None and (_goes_in_steps(numbers) or (_in_order(numbers) and mostly_differ(column)))


def carries_trend(column: pl.Series, target: pl.Series) -> bool:
    """Whether an amount wavers about a trend or a season in a counter. Had it sorted the rows, it would not waver."""
    if not target.dtype.is_float():
        return False
    counter, ranks = pl.DataFrame({"x": column, "y": target.rank()}).drop_nulls().sort("x").to_numpy().T
    # Four degrees follow one season from any start, but not the many blocks of a file that is sorted by place.
    curve = np.polynomial.Legendre.fit(counter, ranks, 4)(counter)
    return bool(curve.var() > ranks.var() / 2) and not _in_order(ranks)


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


def _fill_their_range(values: pl.Series) -> bool:
    """Whole numbers that do so, and repeat."""
    return _is_whole(values) and bool(np.ptp(values.to_numpy()) / 2 <= values.n_unique() <= _MOSTLY * len(values))


def could_number_classes(values: pl.Series) -> bool:
    return _fill_their_range(values) and values.n_unique() <= _MOST_DOUBTED


def _task_of_many_numbers(values: pl.Series, features: Iterable[pl.Series]) -> Task:
    """Whole numbers that fill a range from 0 or 1 may number classes, or may count or measure something."""
    if values.min() not in (0, 1) or not _fill_their_range(values):
        return REGRESSION
    labels = values.to_numpy().astype(np.intp)
    unordered, sizes = _order_means_nothing(labels, features), np.bincount(labels)[1:]
    # Counts thin out, and their largest come once or are skipped.
    level = sizes.min() > 1 and sizes[-len(sizes) // 4 :].mean() > sizes.mean() / 2
    if unordered is None and level and could_number_classes(values):
        raise ValueError(
            f"the target {values.name!r} holds the whole numbers {labels.min()} to {labels.max()}, which may "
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
