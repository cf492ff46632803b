"""From a file's raw columns to typed ones. Training and prediction both go through here, so they cannot disagree.

`kind_of` decides what a column of a training file holds, and `Converter.feature` converts a column of a known kind.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from stumpwise.data.parsing import Notation, as_text, is_declared, kind_of_text, parse_clocks, proven_order, usual_unit
from stumpwise.data.schema import Kind
from stumpwise.io.cells import as_dates, as_numbers, as_truth, as_values
from stumpwise.io.options import FileSchema, ReadOptions
from stumpwise.io.raw_table import MISSING_WORDS, RawTable, missing_label_spellings, missing_spellings
from stumpwise.models.tasks import Task


@dataclass
class Converter:
    """Converts the columns of one file, and remembers the conventions that the file has shown so far."""

    decimal: str | None
    separator: str | None
    date_order: str | None = None
    usual_date_order: str | None = None  # the training file's, for a file that shows none
    decimal_stated: bool = False
    literal: tuple[str, ...] = ()  # usual spellings of a missing value that are categories here
    fix: str = "correct the cell, or give its text to --missing"  # the advice in an error about a cell
    model: FileSchema | None = None  # whose units the file must keep to
    found_units: dict[str, str] = field(default_factory=dict)  # by column, where there is no model

    @classmethod
    def of(cls, table: RawTable, options: ReadOptions) -> Self:
        """For a training file."""
        decimal = options.decimal or table.decimal
        literal = MISSING_WORDS if table.typed else ()
        return cls(decimal, table.separator, options.date_order, decimal_stated=bool(options.decimal), literal=literal)

    @classmethod
    def following(cls, schema: FileSchema, table: RawTable, options: ReadOptions) -> Self:
        """For a file that a model reads, which follows the training file in whatever it does not show itself.

        The decimal mark carries over only between files with the same separator, or from a data frame.
        """
        own = cls.of(table, options)
        own.literal = schema.literal_values
        from_a_frame = not schema.file_columns
        usual = schema.decimal if from_a_frame or table.separator == schema.separator else None
        return replace(own, decimal=own.decimal or usual, usual_date_order=schema.date_order, model=schema)

    @property
    def points_are_safe(self) -> bool:
        """Whether 1.234 is surely a little over one. Semicolons come from places where it may be a thousand."""
        return self.decimal == "." or (self.decimal is None and self.separator != ";")

    @property
    def notation(self) -> Notation:
        return Notation(self.decimal, self.decimal_stated, self.points_are_safe)

    def learn_date_order(self, column: pl.Series) -> None:
        """The first column that shows whether days or months come first settles it for the whole file."""
        if self.date_order is None and (column.dtype == pl.String or is_declared(column)):
            self.date_order = proven_order(as_text(column))

    def _numbers(self, column: pl.Series, rows: pl.Series, fix: str, unit: str | None) -> pl.Series:
        """Without a `unit`, the column shows its own."""
        if unit is not None or not (column.dtype == pl.String or is_declared(column)):
            return as_numbers(column, rows, self.notation, fix, unit or "")
        if own := usual_unit(as_values(column)):
            self.found_units[column.name] = own
        return as_numbers(column, rows, self.notation, fix, own, learning=True)

    def _seconds(self, column: pl.Series, rows: pl.Series) -> pl.Series:
        """Durations, which text holds as times of day or as seconds."""
        if column.dtype == pl.Duration or column.dtype.is_numeric():
            return self._numbers(column, rows, self.fix, "")
        clocks = parse_clocks(text := as_values(column))
        return clocks.fill_null(self._numbers(text.set(clocks.is_not_null(), None), rows, self.fix, ""))

    def feature(self, column: pl.Series, kind: Kind, rows: pl.Series) -> pl.Series:
        """The column in the polars type of its kind. `rows` numbers its cells, for errors."""
        if kind == "number":
            unit = self.model.units.get(column.name, "") if self.model else None
            return self._numbers(column, rows, self.fix, unit)
        if kind == "boolean":
            return as_truth(column, rows, f"is not true or false; {self.fix}")
        if kind == "duration":
            return (self._seconds(column, rows) * 1e6).round().cast(pl.Int64).cast(pl.Duration("us"))
        if kind == "datetime":
            self.learn_date_order(column)
            return as_dates(column, rows, self.date_order or self.usual_date_order, self.fix)
        if kind == "category":  # declared, so that the model's schema does not judge the column again
            text = as_text(column, missing_spellings(column, self.literal))
            if isinstance(column.dtype, pl.Enum):
                levels = as_text(column.dtype.categories, [""]).drop_nulls().unique(maintain_order=True)
                return text.cast(pl.Enum(levels))
            return text.cast(pl.Categorical)
        return as_text(column)

    def target(self, column: pl.Series, task: Task, rows: pl.Series, literal: bool) -> pl.Series:
        """Floats for regression, and otherwise labels as text."""
        if not task.has_classes:
            fix = "correct the cell, or give --task classification"
            return self._numbers(column, rows, fix, self.model.target_unit if self.model else None)
        return as_text(column, missing_label_spellings(column, literal))


def kind_of(column: pl.Series, converter: Converter) -> Kind:
    """What a column holds: as its type says, or else as its text shows."""
    if column.null_count() == len(column):
        return "empty"
    if column.dtype.is_numeric():
        return "number"
    if column.dtype == pl.Duration:
        return "duration"
    if column.dtype in (pl.Date, pl.Datetime):
        return "datetime"
    if is_declared(column):
        return "category"
    return kind_of_text(as_text(column.unique()), lambda: as_text(column), converter.notation)
