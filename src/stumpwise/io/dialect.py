"""How the lines of a text table divide into cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from stumpwise.io.cells import is_number
from stumpwise.io.names import fold
from stumpwise.io.options import Hints

# On a tie the earlier wins: a comma on every line of a semicolon file is a decimal comma.
_SEPARATORS = "\t;|,"
SPACES = " "


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoted: bool = True

    def split(self, lines: Iterable[str], strict: bool = True) -> Iterator[list[str]]:
        csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))
        if self.separator == SPACES:
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        elif self.quoted:
            padding = re.compile(rf'(?<!")" +(?={re.escape(self.separator)}|\r?$)')
            lines = (padding.sub('"', line) if '" ' in line else line for line in lines)
        quote = '"' if self.quoted else None
        return csv.reader(lines, delimiter=self.separator, quotechar=quote, skipinitialspace=True, strict=strict)


def find_dialect(lines: list[str], separator: str | None, hints: Hints) -> Dialect:
    if separator is None:
        declared = re.fullmatch(r"sep=([ -~\t])\s*", lines[0]) if lines else None
        separator = declared[1] if declared else _find_separator(lines, hints)
    return Dialect(separator, separator != "\t" or _quotes_enclose_cells(lines))


def _quotes_enclose_cells(lines: list[str]) -> bool:
    """Many tab-separated files have no quoting, so that a cell may simply begin with a quotation mark."""
    try:
        list(Dialect("\t").split([*lines, '"\n'] if "".join(lines).count('"') % 2 else lines))
    except csv.Error:
        return False
    return True


def _rows(lines: list[str], separator: str) -> list[list[str]]:
    return [row for row in Dialect(separator).split(lines, strict=False) if any(row)]


def _agreement(rows: list[list[str]]) -> float:
    """The share of rows with the usual number of cells; zero unless most rows divide at all."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.values()) / len(rows) if widths and 2 * widths.total() >= len(rows) else 0


def _find_separator(lines: list[str], hints: Hints) -> str:
    lines = [line for line in lines[:200] if not line.startswith("#")] or lines
    if hints.one_text_column and lines and fold(lines[0].strip().strip('"')) in hints.names:
        return ","
    scores = {mark: _agreement(_rows(lines, mark)) for mark in _SEPARATORS if any(mark in line for line in lines)}
    best = max(scores, key=scores.__getitem__, default=",")
    score = scores.get(best, 0)
    if hints.one_text_column or score == 1 and best != ",":
        return best
    spaced = _rows(lines, SPACES)
    if score == 0:
        return SPACES if _agreement(spaced) >= 0.5 else best
    # Decimal commas between spaces, or columns lined up with any number of tabs.
    only_numbers = 2 * sum(all(map(is_number, row)) for row in spaced) > len(spaced)
    if best == "," and _agreement(spaced) > score and all(is_number(c) for row in spaced for c in row if "," in c):
        return SPACES
    better = _agreement(spaced) > score or (best == "," and _agreement(spaced) == score)
    return SPACES if only_numbers and better and best in ",\t" and not _has_empty_cells(lines, best) else best


def _has_empty_cells(lines: list[str], separator: str) -> bool:
    rows = _rows(lines, separator)
    return any("" in row and len(row) == len(rows[0]) for row in rows[1:])
