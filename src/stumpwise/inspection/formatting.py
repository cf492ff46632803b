"""How results read: numbers and tables as text, the names of a model's columns and classes, and tables in notebooks.

Nearly every result of this package is a `Tabular`, which gives it an HTML table, `to_pandas` and `to_polars`.
"""

import datetime
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from html import escape
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from rich.cells import cell_len

from stumpwise.additive.bin_labels import range_labels
from stumpwise.data import calendar
from stumpwise.data.schema import Schema
from stumpwise.data.table_adapters import is_frame
from stumpwise.models.model import Model
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest
from stumpwise.tree.term_trees import whole_forest

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl


# By their lengths in seconds.
TIME_UNITS = {1e-9: "ns", 1e-6: "µs", 1e-3: "ms", 1: "s", 60: "min", 3600: "h", 86400: "d"}


_DIGITS = 7  # all that a float32 has, so its rounding noise stays out of sight
_LAST_SECOND = 2e11  # a date or a duration beyond this is shown as a number


# Text and numbers.


def printable(value: Any) -> str:
    """A user's name or label, quoted where it would be invisible or would control a terminal."""
    text = str(value)
    return text if text.isprintable() and text.strip() else repr(text)


def join_names(names: Sequence[str], most: int | None = None) -> str:
    """The names with commas between, cut after `most` if that leaves out more than one."""
    if most is None or len(names) <= most + 1:
        return ", ".join(names)
    return f"{', '.join(names[:most])} and {len(names) - most:,} more"


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def clip_lines(text: str, most_lines: int, most_letters: int) -> str:
    lines = text.split("\n")
    if len(lines) > most_lines:
        lines[most_lines:] = [f"… and {count_of(len(lines) - most_lines, 'more line')}"]
    return "\n".join(shorten(line, most_letters) for line in lines)


def unique_heading(heading: str, taken: Collection[str]) -> str:
    """The heading, with underscores before it until it is none of those taken."""
    return unique_heading(f"_{heading}", taken) if heading in taken else heading


def count_of(count: int, noun: str) -> str:
    """Such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def align_table(rows: Iterable[Sequence[str]], align: str) -> str:
    """A table of text. `align` has < or > for each column, and its last serves for the rest."""
    rows = list(rows)
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, k: int) -> str:
        padding = " " * (widths[k] - cell_len(cell))  # as a terminal counts it, where a Chinese letter takes two places
        return cell + padding if align[min(k, len(align) - 1)] == "<" else padding + cell

    return "\n".join("  ".join(map(padded, row, range(len(row)))).rstrip() for row in rows)


def format_number(value: float, digits: int = _DIGITS) -> str:
    """A number of up to ten digits in full. A longer one is rounded to `digits`, but never to less than one decimal."""
    text = f"{value:.15g}"
    significant = text.partition("e")[0].replace(".", "").strip("-0")
    if len(significant) <= 10:
        return text
    to_first_decimal = math.floor(math.log10(abs(value) or 1)) + 2
    return f"{value:.{min(17, max(digits, to_first_decimal))}g}"


def format_signed(value: float, digits: int) -> str:
    """To so many digits, but with thousands in full, which people read more easily than an exponent."""
    return f"{value:+z,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:+z.{digits}g}"


def format_points(values: Iterable[float], largest: float) -> list[str]:
    """Signed numbers for adding up, with the decimals that give `largest` five digits."""
    decimals = max(0, 4 - math.floor(math.log10(largest or 1)))
    return [format(value, f"+z.{decimals}f" if decimals < 12 else "+z.6e") for value in values]


def format_amount(value: float, kind: str, digits: int = _DIGITS) -> str:
    """A number, or the date (in UTC), part of a date or duration that it stands for."""
    if kind in calendar.PARTS:
        return calendar.name_of(kind, value)
    if kind == "datetime" and abs(value) < _LAST_SECOND:
        return str(np.datetime_as_string(np.datetime64(round(value * 1e6), "us"), "auto")).replace("T", " ")
    if kind == "duration" and abs(value) < _LAST_SECOND:
        return f"{'-' if value < 0 else ''}{datetime.timedelta(seconds=abs(float(value)))}"
    return format_number(value, digits)


def _short_threshold(threshold: float) -> float:
    """The short number that a threshold stands for, if it was moved from there to where float32's rounding changes."""
    if 1e-30 < abs(threshold) < 1e30 and np.float32(np.nextafter(threshold, np.inf)) > np.float32(threshold):
        short = float(f"{threshold:.6g}")
        if abs(short - threshold) <= abs(threshold) * 2.0**-22:
            return short
    return float(f"{threshold:.15g}")


def threshold_sides(thresholds: Sequence[float], kind: str) -> list[tuple[str, str]]:
    """The two sides of each of a column's thresholds, such as ("≤ 2.5", "> 2.5").

    A long threshold is rounded to seven digits, or as many more as it takes to tell it from the others.
    """
    if kind in calendar.PARTS:
        ranges = (calendar.describe_ranges(kind, [threshold]) for threshold in thresholds)
        return [(f"is {lower}", f"is {upper}") for lower, upper in ranges]
    tidy = list(map(_short_threshold, thresholds))
    for digits in range(_DIGITS, 16):
        texts = [format_amount(value, kind, digits) for value in tidy]
        if len(set(texts)) == len(set(tidy)):
            break
    # Halfway between 0.29 and 0.33 is a hair under 0.31, so 0.31 itself is on the upper side.
    return [
        (f"< {text}", f"≥ {text}") if value < short and text == f"{short:.15g}" else (f"≤ {text}", f"> {text}")
        for value, short, text in zip(thresholds, tidy, texts, strict=True)
    ]


def bin_ranges(thresholds: Sequence[float], kind: str) -> list[str]:
    """The bins between a column's thresholds, such as "> 2.5 and ≤ 5.5" or "Monday to Friday"."""
    if kind in calendar.PARTS:
        return calendar.describe_ranges(kind, thresholds)
    return range_labels(threshold_sides(thresholds, kind), kind)


# A model's columns and classes.


def source_columns(schema: Schema) -> Array:
    """For each feature, the column that it is or is derived from."""
    return np.array([*range(schema.n_columns), *(j for j, _ in schema.derived)])


def feature_name(schema: Schema, j: int) -> str:
    column, word = schema.source(j)
    name = printable(schema.name(column))
    if schema.kind(j) == "word":
        return f'{name} has "{word}"'
    name += calendar.suffix(schema.kind(j))
    return f"{name} of the date" if j != column and name in (schema.names or ()) else name  # as terms are keyed by it


def format_cell(schema: Schema, j: int, value: float) -> str:
    """An encoded value as it was in the table."""
    if schema.kind(j) == "word":
        return "yes" if value else "no"
    if math.isnan(value):
        return "missing or new" if j in schema.categories else "missing"
    return (
        printable(schema.categories[j][int(value)]) if j in schema.categories else format_amount(value, schema.kind(j))
    )


def class_names(model: Model) -> list[str]:
    """The classes, or the names of many labels, as the training file spelled them if there was one."""
    if not model.link.task.many_labels:
        respelled = model.schema.file.class_spellings if model.schema.file else {}
        return [printable(respelled.get(str(label), label)) for label in model.link.classes.tolist()]
    names = model.schema.target_names
    return [printable(names[k]) if k < len(names) else f"label_{k + 1}" for k in range(len(model.link.classes))]


def score_names(model: Model) -> list[str]:
    """What each of the model's scores speaks for when it is high."""
    link, names = model.link, class_names(model)
    if not link.task.has_classes:
        return ["prediction"]
    if link.combine == "vote":
        return [f"{names[second]} against {names[first]}" for first, second in link.pairs()]
    return names[-1:] if len(link.base) == 1 else names


def reads_as_curves(model: Model) -> bool:
    """Whether a model is explained by its columns' curves, in log odds, rather than by its learners and their votes.

    Whoever chose the learners gets those. Terms are curves already, and a search's hundreds of trees say nothing.
    """
    return (bool(model.terms) or model.method != "boosting") and model.link.combine == "sum"


def check_built_in(model: Model, wanted: str) -> None:
    """Refuse what is `wanted` if the model boosts a learner of the user's own, and say what to use instead."""
    if not isinstance(model.learners, Forest):
        raise ValueError(
            f"only the built-in trees have {wanted}, and this model's learner is "
            f"{type(model.learners[0].estimator).__name__}. Its trace and hardest rows are available, and "
            "so is sklearn.inspection.permutation_importance"
        )


def forest_of(model: Model, wanted: str) -> Forest:
    """The model's terms and trees as one forest."""
    check_built_in(model, wanted)
    return whole_forest(model)


# The names that users give their rows.

Ids = Mapping[str, Array]  # columns that identify rows, by name


def custom_index(X: Any) -> "pd.Index | None":
    """A pandas frame's index, unless it is the default one, which only counts the rows."""
    if not hasattr(X, "iloc"):
        return None
    import pandas as pd

    return None if X.index.name is None and X.index.equals(pd.RangeIndex(len(X))) else X.index


def index_ids(index: "pd.Index | None") -> Ids:
    """A column for each level."""
    if index is None:
        return {}
    unnamed = ["index"] if index.nlevels == 1 else [f"level_{k}" for k in range(index.nlevels)]
    names = [default if name is None else str(name) for name, default in zip(index.names, unnamed, strict=True)]
    return {name: index.get_level_values(k).to_numpy() for k, name in enumerate(names)}


def _as_objects(column: Any) -> Array:
    """By way of a list, since NumPy would round long whole numbers to floats in a series with missing values."""
    return np.array(column.to_list() if hasattr(column, "to_list") else column, object)


def read_ids(given: Any, n_rows: int) -> Ids:
    """The rows' ids, from one column or from a data frame or dict of several."""
    if is_frame(given):
        given = {name: given[name] for name in getattr(given, "column_names", given.columns)}
    if not isinstance(given, Mapping):
        given = {getattr(given, "name", None) or "id": given}
    ids = {str(name): _as_objects(column) for name, column in given.items()}
    for name, values in ids.items():
        if values.shape != (n_rows,):
            raise ValueError(
                f"ids must have a value for each of the {n_rows:,} rows, but {name!r} has shape {values.shape}"
            )
    return ids


def take_ids(ids: Ids, rows: Array) -> dict[str, Array]:
    return {name: values[rows] for name, values in ids.items()}


def rename_ids(ids: Ids, headings: Collection[str]) -> dict[str, Array]:
    """The ids, under names that differ from a table's other headings."""
    apart: dict[str, Array] = {}
    for name, values in ids.items():
        apart[unique_heading(name, [*headings, *apart])] = values
    return apart


def format_ids(values: Array) -> list[str]:
    if values.dtype.kind == "M":
        values = np.datetime_as_string(values, "auto")
    return ["" if value is None else printable(value) for value in values]


# How a result shows in a notebook, and becomes a data frame.

TableData = Mapping[str, Array | Sequence[object]]  # a table's values, by column

MOST_ROWS, MOST_COLUMNS = 60, 30  # that a notebook shows of one table
_MOST_PARTS, _CELL_LINES, _LINE_LETTERS = 12, 16, 200
# MathJax, which would typeset the text between two dollar signs, skips these classes.
_OPENING = '<div class="tex2jax_ignore mathjax_ignore">'


class TextTable(NamedTuple):
    """A table as text. Only its first lines and columns need be there."""

    lines: Sequence[Sequence[str]]  # the headings come first
    align: str  # < or > for each column; the last serves for the rest
    shape: tuple[int, int] | None = None  # of the whole, if `lines` holds less


class Tabular(ABC):
    """A result that shows as tables in a notebook, and converts to a data frame."""

    @abstractmethod
    def _parts(self) -> Iterable[str | TextTable]:
        """Paragraphs and tables, in order."""

    @abstractmethod
    def _data(self) -> TableData:
        """The values for a data frame."""

    def to_pandas(self) -> "pd.DataFrame":
        """Convert to a pandas data frame, with every row and unrounded numbers.

        Returns
        -------
        pandas.DataFrame
            A new table.
        """
        import pandas as pd

        return pd.DataFrame(self._data()).infer_objects()

    def to_polars(self) -> "pl.DataFrame":
        """Convert to a polars data frame, with every row and unrounded numbers.

        Returns
        -------
        polars.DataFrame
            A new table.
        """
        import polars as pl

        return pl.DataFrame({name: _for_polars(values) for name, values in self._data().items()}, strict=False)

    def _repr_html_(self) -> str | None:
        parts = list(islice(self._parts(), _MOST_PARTS + 1))
        if len(parts) > _MOST_PARTS:
            parts[-1] = "… and more. to_pandas() and to_polars() have it all."
        shown = [_html_paragraph(part) if isinstance(part, str) else _html_table(part) for part in parts]
        return "\n".join([_OPENING, *shown, "</div>"])


def _for_polars(values: Array | Sequence[object]) -> Array | Sequence[object]:
    """polars finds the type of a list's objects, but not of an array's."""
    return values.tolist() if isinstance(values, np.ndarray) and values.dtype == object else values


def _html_paragraph(text: str) -> str:
    return f"<p>{escape(shorten(text, 5 * _LINE_LETTERS))}</p>"


def _html_row(tag: str, cells: Sequence[str], align: str) -> str:
    written = []
    for k, cell in enumerate(cells[:MOST_COLUMNS]):
        side = "left" if align[min(k, len(align) - 1)] == "<" else "right"
        text = escape(clip_lines(cell, _CELL_LINES, _LINE_LETTERS))
        font = ";font-family:monospace" if "\n" in cell else ""  # a tree or a term, which is laid out with spaces
        written.append(f'<{tag} style="text-align:{side};white-space:pre-wrap{font}">{text}</{tag}>')
    return f"<tr>{''.join(written)}</tr>"


def _html_table(cells: TextTable) -> str:
    headings, *lines = cells.lines
    n_rows, n_columns = cells.shape or (len(lines), len(headings))
    body = "\n".join(_html_row("td", line, cells.align) for line in lines[:MOST_ROWS])
    table = (
        f'<table class="dataframe"><thead>{_html_row("th", headings, cells.align)}</thead><tbody>{body}</tbody></table>'
    )
    sizes = {"rows": (MOST_ROWS, n_rows), "columns": (MOST_COLUMNS, n_columns)}
    cut = [f"{most} of {size:,} {noun}" for noun, (most, size) in sizes.items() if size > most]
    note = _html_paragraph(f"The first {' and '.join(cut)}. to_pandas() and to_polars() have them all.") if cut else ""
    return f'<div style="max-height:32em;overflow:auto">{table}</div>{note}'


def stack_tables(key: str, tables: Mapping[str, TableData]) -> TableData:
    """Tables one under another, each with its name in a first column. They keep the columns that they share."""
    names = [name for name, table in tables.items() for _ in next(iter(table.values()))]
    stack: dict[str, Sequence[object]] = {key: names}
    for column in next(iter(tables.values()), {}):
        if all(column in table for table in tables.values()):
            stack[column] = [cell for table in tables.values() for cell in table[column]]
    return stack
