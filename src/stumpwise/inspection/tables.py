"""How a result shows in a notebook, and becomes a data frame."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stumpwise.inspection import formatting
from stumpwise.runtime.types import Array

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

Data = Mapping[str, Array | Sequence[object]]  # a table's values, by column

MOST_ROWS, MOST_COLUMNS = 60, 30  # that a notebook shows of one table
_MOST_PARTS, _CELL_LINES, _LINE_LETTERS = 12, 16, 200
# MathJax, which would typeset the text between two dollar signs, skips these classes.
_OPENING = '<div class="tex2jax_ignore mathjax_ignore">'


class Cells(NamedTuple):
    """A table as text. Only its first lines and columns need be there."""

    lines: Sequence[Sequence[str]]  # the headings come first
    align: str  # as for `formatting.aligned`
    shape: tuple[int, int] | None = None  # of the whole, if `lines` holds less


class Tabular(ABC):
    """A result that says what to show and what it holds."""

    @abstractmethod
    def _parts(self) -> Iterable[str | Cells]:
        """Paragraphs and tables, in order."""

    @abstractmethod
    def _data(self) -> Data: ...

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

        return pl.DataFrame({name: _unboxed(values) for name, values in self._data().items()}, strict=False)

    def _repr_html_(self) -> str | None:
        parts = list(islice(self._parts(), _MOST_PARTS + 1))
        if len(parts) > _MOST_PARTS:
            parts[-1] = "… and more. to_pandas() and to_polars() have it all."
        shown = [_paragraph(part) if isinstance(part, str) else _table(part) for part in parts]
        return "\n".join([_OPENING, *shown, "</div>"])


def _unboxed(values: Array | Sequence[object]) -> Array | Sequence[object]:
    """polars finds the type of a list's objects, but not of an array's."""
    return values.tolist() if isinstance(values, np.ndarray) and values.dtype == object else values


def _paragraph(text: str) -> str:
    return f"<p>{escape(formatting.shortened(text, 5 * _LINE_LETTERS))}</p>"


def _line(tag: str, cells: Sequence[str], align: str) -> str:
    written = []
    for k, cell in enumerate(cells[:MOST_COLUMNS]):
        side = "left" if align[min(k, len(align) - 1)] == "<" else "right"
        text = escape(formatting.clipped(cell, _CELL_LINES, _LINE_LETTERS))
        font = ";font-family:monospace" if "\n" in cell else ""  # a tree or a term, which is laid out with spaces
        written.append(f'<{tag} style="text-align:{side};white-space:pre-wrap{font}">{text}</{tag}>')
    return f"<tr>{''.join(written)}</tr>"


def _table(cells: Cells) -> str:
    headings, *lines = cells.lines
    n_rows, n_columns = cells.shape or (len(lines), len(headings))
    body = "\n".join(_line("td", line, cells.align) for line in lines[:MOST_ROWS])
    table = f'<table class="dataframe"><thead>{_line("th", headings, cells.align)}</thead><tbody>{body}</tbody></table>'
    sizes = {"rows": (MOST_ROWS, n_rows), "columns": (MOST_COLUMNS, n_columns)}
    cut = [f"{most} of {size:,} {noun}" for noun, (most, size) in sizes.items() if size > most]
    note = _paragraph(f"The first {' and '.join(cut)}. to_pandas() and to_polars() have them all.") if cut else ""
    return f'<div style="max-height:32em;overflow:auto">{table}</div>{note}'


def stacked(key: str, tables: Mapping[str, Data]) -> Data:
    """Tables one under another, each with its name in a first column. They keep the columns that they share."""
    names = [name for name, table in tables.items() for _ in next(iter(table.values()))]
    shared = [column for column in next(iter(tables.values()), {}) if all(column in t for t in tables.values())]
    return {key: names} | {column: [cell for t in tables.values() for cell in t[column]] for column in shared}
