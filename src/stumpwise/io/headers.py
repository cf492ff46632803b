"""Headers that are not simply one row of names above the data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from stumpwise.io.cells import NO_VALUE, ROW, is_number, is_number_or_date, spell
from stumpwise.io.names import fold, made_up_name
from stumpwise.io.options import Hints
from stumpwise.io.raw import RawTable

Rows = list[list[str]]
_PADDING = " \t\ufeff"  # files that were joined end to end keep their byte-order marks


def lacks_row_names(first: list[str], below: Rows) -> bool:
    """Whether the first row is a header as R writes it: one cell short, with none above the rows' names or classes."""
    if not below or any(len(row) != len(first) + 1 for row in below):
        return False
    if not all(first) or any(map(is_number_or_date, first)) or not any(row[-1] for row in below):
        return False
    names = [row[0] for row in below]
    fractions = any(is_number(name) and not name.isdecimal() for name in names) and not names[0].isdecimal()
    if not all(names) or fractions:
        return False
    # If they repeat, the name could as well be missing at the other end.
    return len(set(names)) == len(names) or _class_likeness(names) > _class_likeness([row[-1] for row in below])


def _class_likeness(cells: list[str]) -> tuple[bool, bool, int]:
    """Words come before whole numbers, those before fractions, and few values before many."""
    distinct = set(cells).difference(NO_VALUE)
    return not any(map(is_number_or_date, distinct)), all(map(str.isdecimal, distinct)), -len(distinct)


def without_copies(first: list[str], body: Rows) -> Rows:
    """The rows, less the few that repeat the first: they must not make a header pass for data."""
    others = [row for row in body if [row[0].strip(_PADDING), *row[1:]] != first]
    return others if 10 * len(others) >= 9 * len(body) else body


def is_second_header(row: list[str], body: Rows) -> bool:
    """Whether the row holds more names, or units: words that do not recur below, several of them above numbers."""
    if len(body) < 2:
        return False
    above_numbers, gap_above_words = [], False
    for cell, column in zip(row, zip(*body, strict=True), strict=True):
        if cell and (cell in column or cell in NO_VALUE or cell[0] in "<>≤≥" or cell[0].isdigit() or is_number(cell)):
            return False
        present = [other for other in column if other not in NO_VALUE]
        numeric = bool(present) and all(map(is_number, present))
        if cell and numeric:
            above_numbers.append(cell)
        gap_above_words |= not cell and not numeric and len(present) == len(column)
    # One word in every column of numbers may be a row of "unknown", unless a gap shows that the row is no data.
    return len(set(above_numbers)) >= 2 or (len(above_numbers) >= 2 and gap_above_words)


def merged_header(upper: list[str], lower: list[str], hints: Hints) -> list[str]:
    """One name for each column from two rows, which may be codes and names, names and units, or groups and parts."""

    def merit(row: list[str]) -> tuple[int, int, int]:
        words = {fold(cell) for cell in row} - {""}
        return len(words & hints.names), len(words), sum(map(len, words))

    best, other = sorted((lower, upper), key=merit, reverse=True)
    names = [one if one.strip() else two for one, two in zip(best, other, strict=True)]
    filled = [fold(name) for name in names if name.strip()]
    if len(set(filled)) == len(filled) and not (best is upper and _has_groups(upper, lower)):
        return names
    joined, group = [], ""
    for heading, part in zip(upper, lower, strict=True):
        group = heading.strip() or group  # a merged cell fills only its first column
        joined.append(f"{group} {part}")
    return joined


def _has_groups(upper: list[str], lower: list[str]) -> bool:
    return any(part.strip() and not group.strip() for group, part in zip(upper[1:], lower[1:], strict=True))


def refusing_repeats(table: RawTable) -> RawTable:
    """The same table, but reading it fails where the header comes again, as it does in files that were joined."""
    if not table.header or len(table.names) < 2:
        return table
    return replace(table, frames=lambda numbers: _checked(table.frames(numbers), table.names))


def _checked(frames: Iterator[pl.DataFrame], names: Sequence[str]) -> Iterator[pl.DataFrame]:
    own = [name for j, name in enumerate(names) if name != made_up_name(j)]
    # Where any of these columns was parsed as numbers, the header cannot be among the rows.
    words = [name for name in own if not is_number(name)]
    for frame in frames:
        types = frame.schema
        if words and all(types[name] == pl.String for name in words):
            suspects = frame[words[-1]].str.strip_chars(_PADDING) == words[-1]
            for row in frame.filter(suspects).iter_rows(named=True) if suspects.any() else ():
                if all(fold(spell(row[name]).strip(_PADDING)) == fold(name) for name in own):
                    raise ValueError(
                        f"row {row[ROW]} repeats the header, so a second table starts there; "
                        "remove that row and any title above it, or give each table a file"
                    )
        yield frame
