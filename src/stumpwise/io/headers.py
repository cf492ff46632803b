"""Where the table starts among the first rows of a text file or sheet, and what its columns are called.

`find_layout` passes over titles, and decides whether the next row is a header. It also knows a header that is one cell
short, as R writes it, and one of two rows. Without a header, the names are column_1, column_2 and so on.

Throughout, `width` is the usual number of cells in a row, and `used` the most that any row fills.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, pairwise, takewhile

import polars as pl

from stumpwise.data.cells import NO_VALUE, is_number, spell
from stumpwise.data.parsing import decimal_mark, numerals_of
from stumpwise.io.cells import ROW, header_names, is_number_or_date, made_up_name, normalised_name
from stumpwise.io.options import Hints, ReadOptions
from stumpwise.io.raw_table import RawTable

TextRows = list[list[str]]
_PADDING = " \t\ufeff"  # files that were joined end to end keep their byte-order marks


SAMPLE_CELLS = 5_000  # a header is judged against about so many cells below it, and at least ten rows


@dataclass(frozen=True)
class Layout:
    """What the first rows show of a table."""

    names: list[str]
    header: bool
    skipped: int  # title lines
    start: int  # the place of the first row of data, counting blank rows too
    sample: TextRows  # the first rows of data
    decimal: str | None  # the decimal mark, if the user stated it or the sample proves it


def find_layout(rows: TextRows, options: ReadOptions, hints: Hints) -> Layout:
    """Find the header and the first row of data among the first `rows` of a file."""
    written = rows  # names are taken from these, since a name may be spelled like a missing value
    rows = [["?" if cell in hints.missing else cell for cell in map(str.strip, row)] for row in written]
    if not any(map(any, rows)):
        raise ValueError("the file is empty")
    top = _top_of_table(rows, hints)
    first, names = rows[top], written[top]
    below = [row for row in rows[top + 1 :] if any(row)][: max(10, SAMPLE_CELLS // len(first))]
    header = options.header
    if header is not False and _is_one_name_short(first, _without_repeats_of(first, below)):
        first, names, header = ["", *first], ["", *names], True
    width = len(first)
    body = [_padded(row, width) for row in below]
    if header is None:
        header = _is_header(first, _without_repeats_of(first, body), hints)
    sample = body if header else [first, *body]
    if not header:
        above = _data_above(rows[:top], sample, hints)
        top, sample = top - len(above), [*filter(any, above), *sample]
    elif below and below[0] is rows[top + 1] and _is_second_header(body[0], body[1:]):
        names = _merge_headers(names, _padded(written[top + 1], width), hints)
        top, sample = top + 1, body[1:]
    return Layout(
        names=header_names(names) if header else [made_up_name(j) for j in range(width)],
        header=header,
        skipped=sum(map(any, rows[:top])),
        start=top + 1 if header else top,
        sample=sample,
        decimal=options.decimal or decimal_mark(numerals_of(zip(*sample, strict=True))),
    )


def _padded(row: list[str], width: int) -> list[str]:
    return (row + [""] * width)[:width]


def _n_filled(row: list[str]) -> int:
    return sum(map(bool, row))


# Titles above the table


def _top_of_table(rows: TextRows, hints: Hints) -> int:
    """The first row that is not a title. A row that could be data is never passed over."""
    filled = [j for j, row in enumerate(rows) if any(row)]
    width = Counter(len(rows[j]) for j in reversed(filled)).most_common(1)[0][0]
    used = max(_n_filled(row) for row in rows)
    header = _header_below_titles(rows, filled, width, used, hints)
    for j in filled[:-1]:
        # A blank line soon after a row sets it apart from the table, and makes a title likelier.
        set_apart = any(not any(row) for row in rows[j + 1 : min(j + 10, filled[-1])])
        if j >= header and not _is_title(rows[j], width, used, set_apart, hints):
            return j
    return filled[-1]


def _header_below_titles(rows: TextRows, filled: list[int], width: int, used: int, hints: Hints) -> int:
    """Where a header starts that has only thinly filled rows above it, whatever those hold. Otherwise 0.

    A thin row fills at most two cells, or three if there are five columns or more, or up to half of the columns.
    """
    top = next((j for j in filled if _n_filled(rows[j]) > max(2, min(3, used - 2), used / 2)), 0)
    one_short = len(rows[top]) == width - 1  # the first column may have no name
    names = _padded(["", *rows[top]] if one_short else rows[top], width)
    body = [_padded(rows[j], width) for j in filled if j > top][: max(10, SAMPLE_CELLS // width)]
    # A first row of words may be data, unless a column of few values shows that it does not belong.
    categories = any(_has_few_values(column) for column in zip(*body, strict=True) if all(column))
    if not (top and body and _is_header(names, body, replace(hints, header=categories))):
        return 0
    wanted = [len(hints.names.intersection(map(normalised_name, row))) for row in rows[: top + 1]]
    if max(wanted) > wanted[top]:  # a thin row has more of the expected names
        return 0
    # Where names repeat or are missing, the row above may be headings that complete them.
    may_be_headings = any(rows[top - 1]) and len(rows[top - 1]) == len(rows[top]) == width
    return top - 1 if may_be_headings and len(set(names) - {""}) < used else top


def _is_title(row: list[str], width: int, used: int, set_apart: bool, hints: Hints) -> bool:
    """Whether a row is a comment, a lone phrase or a short caption. One that starts with a value never is."""
    lead = next(cell for cell in row if cell)
    if is_number(lead) or lead in NO_VALUE or any(normalised_name(cell) in hints.names for cell in row):
        return False
    if len(row) != width and lead.startswith(("#", "%", "//")):
        return True
    if _n_filled(row) == 1:
        fewest_used = 2 if set_apart else 3
        return len(row) < width or (bool(row[0]) and used >= fewest_used)
    if len(row) < width and len(row) <= 3 and " " in lead and not any(map(is_number, row[1:-1])):
        return set_apart or 2 * len(row) <= width  # a title with a comma in it
    return _n_filled(row) == 2 and used > 2 and (set_apart or 2 * len(row) < width)  # "Exported on", a date


def _data_above(rows: TextRows, sample: TextRows, hints: Hints) -> TextRows:
    """With no header, the last of the rows that were taken for titles may be data with few of its cells filled."""
    columns = list(zip(*sample, strict=True))
    above = list(takewhile(lambda row: len(row) == len(columns), reversed(rows)))[::-1]
    for row, below in pairwise([*above, sample[0]]):
        new = [(cell, column) for cell, column in zip(row, columns, strict=True) if cell and cell not in column]
        words = [column for cell, column in new if not is_number_or_date(cell)]
        # A new word marks a title, unless every row needs a prediction and it could be an unseen category.
        may_be_unseen = hints.every_row and (any(below) or _n_filled(row) > 1)
        if any(map(_holds_numbers, words)) or (words and not may_be_unseen):
            return []
    return above if hints.every_row else list(dropwhile(lambda row: not any(row), above))


# Whether the first row is a header


def _is_header(first: list[str], body: TextRows, hints: Hints) -> bool:
    """Whether the first row holds names.

    It does if it has a name that the caller expects, or more words above columns of numbers than it has numbers. It
    does not if one of its words recurs below. A row of other words is a header unless the hints say otherwise.
    """
    columns = list(zip(*body, strict=True)) if body else [()] * len(first)
    pairs = [(cell, column) for cell, column in zip(first, columns, strict=True) if cell not in NO_VALUE]
    words = [(cell, column) for cell, column in pairs if not is_number_or_date(cell)]
    numbers = [cell for cell, _ in pairs if is_number_or_date(cell)]
    if any(normalised_name(cell) in hints.names and cell not in column for cell, column in words):
        return True
    above_numbers = sum(_holds_numbers(column) for _, column in words)
    if above_numbers > len(numbers):
        return True
    if any(cell in column for cell, column in words):
        return False
    if not numbers:
        return hints.header and bool(words)
    # Years, wavelengths and pandas' 0, 1, 2 are names too. They rise, and their neighbours are out of place.
    if len(first) >= 3 and first == [str(j) for j in range(len(first))]:
        return len(first) >= 5 or not all(cell.isdecimal() for row in body for cell in row)
    out_of_place = above_numbers > 0 or any(_has_few_values(column) for _, column in words)
    return out_of_place and _rise_evenly(numbers)


def _without_repeats_of(first: list[str], body: TextRows) -> TextRows:
    """The rows, less the few that repeat the first: they must not make a header pass for data."""
    others = [row for row in body if [row[0].strip(_PADDING), *row[1:]] != first]
    return others if 10 * len(others) >= 9 * len(body) else body


def _has_few_values(column: tuple[str, ...]) -> bool:
    return len(column) >= 4 * len(set(column)) > 0


def _holds_numbers(column: tuple[str, ...]) -> bool:
    present = [cell for cell in column if cell not in NO_VALUE]
    return 2 * sum(map(is_number_or_date, present)) > len(present)


def _rise_evenly(cells: list[str]) -> bool:
    if not all(cell.replace(".", "", 1).isdecimal() for cell in cells):
        return False
    steps = {round(float(b) - float(a), 6) for a, b in pairwise(cells)}
    return steps == {1} or (len(cells) >= 3 and len(steps) == 1 and min(steps) > 0) or cells == ["0"]


# Headers that are one cell short, or two rows tall


def _is_one_name_short(first: list[str], below: TextRows) -> bool:
    """Whether the first row is a header as R writes it: one cell short, with no name above the first column.

    That column must hold row names, which all differ, or else look more like classes than the last column does. If not,
    the name could as well be missing at the other end, and the file is refused as ragged.
    """
    if not below or any(len(row) != len(first) + 1 for row in below):
        return False
    if not all(first) or any(map(is_number_or_date, first)) or not any(row[-1] for row in below):
        return False
    names = [row[0] for row in below]
    fractions = any(is_number(name) and not name.isdecimal() for name in names) and not names[0].isdecimal()
    if not all(names) or fractions:
        return False
    return len(set(names)) == len(names) or _class_likeness(names) > _class_likeness([row[-1] for row in below])


def _class_likeness(cells: list[str]) -> tuple[bool, bool, int]:
    """Words come before whole numbers, those before fractions, and few values before many."""
    distinct = set(cells).difference(NO_VALUE)
    return not any(map(is_number_or_date, distinct)), all(map(str.isdecimal, distinct)), -len(distinct)


def _is_second_header(row: list[str], body: TextRows) -> bool:
    """Whether the row holds more names, or units: words that do not recur below, several of them above numbers."""
    if len(body) < 2:
        return False
    above_numbers, empty_above_words = [], False
    for cell, column in zip(row, zip(*body, strict=True), strict=True):
        if cell and (cell in column or cell in NO_VALUE or cell[0] in "<>≤≥" or cell[0].isdigit() or is_number(cell)):
            return False
        present = [other for other in column if other not in NO_VALUE]
        numeric = bool(present) and all(map(is_number, present))
        if cell and numeric:
            above_numbers.append(cell)
        if not cell and not numeric and len(present) == len(column):
            empty_above_words = True
    # One word in every column of numbers may be a row of "unknown", unless an empty cell shows that it is no data.
    return len(set(above_numbers)) >= 2 or (len(above_numbers) >= 2 and empty_above_words)


def _merge_headers(upper: list[str], lower: list[str], hints: Hints) -> list[str]:
    """One name for each column from two rows, which may be codes and names, names and units, or groups and parts.

    The names come from the row that has the target or the model's columns, or else from the fuller row. Where names
    repeat, or the upper row is group headings, both rows are joined, as in "heat max".
    """

    def merit(row: list[str]) -> tuple[int, int, int]:
        words = {normalised_name(cell) for cell in row} - {""}
        return len(words & hints.names), len(words), sum(map(len, words))

    best, other = sorted((lower, upper), key=merit, reverse=True)
    names = [one if one.strip() else two for one, two in zip(best, other, strict=True)]
    filled = [normalised_name(name) for name in names if name.strip()]
    if len(set(filled)) == len(filled) and not (best is upper and _has_groups(upper, lower)):
        return names
    joined, group = [], ""
    for heading, part in zip(upper, lower, strict=True):
        group = heading.strip() or group  # a merged cell fills only its first column
        joined.append(f"{group} {part}")
    return joined


def _has_groups(upper: list[str], lower: list[str]) -> bool:
    return any(part.strip() and not group.strip() for group, part in zip(upper[1:], lower[1:], strict=True))


# A header that comes again


def refuse_repeated_header(table: RawTable) -> RawTable:
    """The same table, but reading it fails where the header comes again, as it does in files that were joined."""
    if not table.header or len(table.names) < 2:
        return table
    return replace(table, frames=lambda numbers: _check_for_header(table.frames(numbers), table.names))


def _check_for_header(frames: Iterator[pl.DataFrame], names: Sequence[str]) -> Iterator[pl.DataFrame]:
    own = [name for j, name in enumerate(names) if name != made_up_name(j)]
    # Where any of these columns was parsed as numbers, the header cannot be among the rows.
    words = [name for name in own if not is_number(name)]
    for frame in frames:
        types = frame.schema
        if words and all(types[name] == pl.String for name in words):
            suspects = frame[words[-1]].str.strip_chars(_PADDING) == words[-1]
            if suspects.any():
                for row in frame.filter(suspects).iter_rows(named=True):
                    if all(normalised_name(spell(row[name]).strip(_PADDING)) == normalised_name(name) for name in own):
                        raise ValueError(
                            f"row {row[ROW]} repeats the header, so a second table starts there; "
                            "remove that row and any title above it, or give each table a file"
                        )
        yield frame
