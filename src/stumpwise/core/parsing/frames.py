"""The columns of text in a data frame or an array, read as the same cells in a file would be."""

from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property
from numbers import Real

import numpy as np
import polars as pl

from stumpwise.core.columns import Columns, Distinct, is_missing
from stumpwise.core.parsing.cells import as_text, strings, without
from stumpwise.core.parsing.dates import parse_dates, proven_order
from stumpwise.core.parsing.kinds import TextKind, kind_of_text
from stumpwise.core.parsing.numbers import Notation, decimal_mark, numerals_of, parse_numbers, usual_unit, without_unit
from stumpwise.core.spelling import NO_VALUE, spell
from stumpwise.runtime.types import Array

_SAMPLE = 200  # values of each column that are asked for the table's decimal mark


class StringColumn:
    """One column, by its distinct values. `fix` is what an error tells the user to do about a cell."""

    def __init__(self, title: str, distinct: Distinct, fix: str) -> None:
        self._title, self._fix = title, fix
        self._values, self._places = distinct
        self._all_text = set(map(type, self._values)) == {str}
        self._spelled = self._values
        if not self._all_text:
            self._spelled = ["" if is_missing(value) else spell(value) for value in self._values]
        self._text = as_text(strings([*self._spelled, ""]).alias(title))  # the last is for the place -1

    @cached_property
    def _typed(self) -> dict[int, float]:
        """The cells that are numbers already. No decimal mark applies to them."""
        cells = () if self._all_text else enumerate(self._values)
        return {k: float(value) for k, value in cells if isinstance(value, Real | Decimal)}

    def sample(self) -> list[str]:
        return [spell(value).strip() for value in self._values[:_SAMPLE] if isinstance(value, str | bytes)]

    def kind(self, decimal: str | None) -> TextKind:
        return kind_of_text(self._text, lambda: self._text.gather(self._places), _notation(decimal, stated=False))

    def date_order(self) -> str | None:
        return proven_order(self._text)

    def unit(self) -> str:
        return usual_unit(without(self._text, NO_VALUE))

    def numbers(self, decimal: str | None, unit: str, stated: bool) -> tuple[Array, str | None]:
        """Each row's number, and the decimal mark that they were read by. The first two are `stated` by a model."""
        text, foreign = without_unit(without(self._text, NO_VALUE), unit, learning=not stated)
        self._refuse(foreign, f"is not in the column's unit, {unit!r}; {self._fix}")
        if self._typed:
            text = text.clone().scatter(list(self._typed), None)
        values, doubtful, mark = parse_numbers(text, _notation(decimal, stated))
        problem = "is not a number with a decimal comma" if mark == "," else "is not a number"
        self._refuse(values.is_null() & text.is_not_null(), f"{problem}; {self._fix}")
        self._refuse(doubtful, "may have a decimal mark or a thousands mark; convert the column to numbers")
        numbers = values.to_numpy(writable=True)
        numbers[list(self._typed)] = list(self._typed.values())
        return numbers[self._places], mark

    def seconds(self, order: str | None) -> Array:
        """Each row's date, in seconds since 1970 UTC."""
        text = without(self._text, NO_VALUE)
        times, doubtful = parse_dates(text, order)
        problem = {None: "is not a date", "dmy": "is not a date with the day first"}.get(
            order, "is not a date with the month first"
        )
        self._refuse(times.is_null() & text.is_not_null(), f"{problem}; {self._fix}")
        self._refuse(doubtful, "may have the day or the month first; convert the column to dates")
        return (times.dt.timestamp("us").cast(pl.Float64).to_numpy() / 1e6)[self._places]

    def _refuse(self, wrong: pl.Series | None, problem: str) -> None:
        if wrong is None or not wrong.any():
            return
        rows = np.flatnonzero(wrong.fill_null(False).to_numpy()[self._places])
        cell = self._spelled[self._places[rows[0]]]
        shown = cell if len(cell) <= 40 else cell[:40] + "..."
        more = f" (and {len(rows) - 1:,} more)" if len(rows) > 1 else ""
        raise ValueError(f"column {self._title!r}, position {rows[0]}: {shown!r}{more} {problem}")


def _notation(decimal: str | None, stated: bool) -> Notation:
    return Notation(decimal, stated and decimal is not None, points_are_safe=decimal != ",")


def table_decimal(columns: Columns, texts: Iterable[StringColumn]) -> str | None:
    """The decimal mark that a table's numbers prove, where its text has commas that raise the question."""
    cells = numerals_of(column.sample() for column in texts)
    if not any("," in cell for cell in cells):
        return None
    if mark := decimal_mark(cells):
        return mark
    typed = (columns.numbers(j)[:_SAMPLE] for j in range(columns.shape[1]) if columns.kind(j) == "number")
    return decimal_mark([spell(value) for values in typed for value in values.tolist()])
