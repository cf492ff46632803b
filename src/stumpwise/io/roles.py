"""Which columns only identify rows, and what a target asks for."""

import re

import polars as pl

from stumpwise.core.tasks import CLASSIFICATION, REGRESSION, Task
from stumpwise.io.convert import Converter
from stumpwise.io.kinds import kind_of
from stumpwise.io.schema import Kind

MOST_NUMBERED_CLASSES = 30
FEWEST_IDENTIFIERS = 10  # in fewer rows, ordinary categories are often all different
_FEWEST_TO_ALLOW_REPEATS = 100

_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid)|id[\W_].*|(row|record|case|serial)[\W_]?(id|no|num|number)?|index|idx|no\.?|nr\.?|#)"
    r"|.*[a-z](Id|ID)|Unnamed: 0|编号|序号"
)


def is_identifier(column: pl.Series, kind: Kind | None, unnamed_first: bool) -> bool:
    """`unnamed_first` marks a first column under an empty header cell, where pandas and R put row numbers."""
    named = unnamed_first or _ID_NAME.fullmatch(column.name) is not None
    if not (kind == "category" or (kind == "number" and named)):
        return False
    values = column.drop_nulls()
    # Ticket numbers and the like repeat now and then. Trees would learn such a column by heart.
    fewest_distinct = len(values) if len(values) < _FEWEST_TO_ALLOW_REPEATS else 2 * len(values) / 3
    if len(values) < (2 if named else FEWEST_IDENTIFIERS) or values.n_unique() < fewest_distinct:
        return False
    return kind == "category" or bool((values == values.floor()).all())


def task_of(column: pl.Series, rows: pl.Series, converter: Converter) -> Task:
    if kind_of(column, converter) != "number":
        return CLASSIFICATION
    values = converter.target(column, REGRESSION, rows, literal=False).drop_nulls()
    distinct = values.n_unique()
    few = distinct <= min(MOST_NUMBERED_CLASSES, max(3, len(values) // 2))
    return CLASSIFICATION if distinct <= 2 or (few and (values == values.floor()).all()) else REGRESSION
