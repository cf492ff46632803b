"""How text spells a cell: missing values, truth values and numbers. It needs no polars, unlike `parsing`."""

import re

BLANK = ["", "?"]  # missing even where a table has nulls of its own, and NA is therefore a word
MISSING = [*BLANK, "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"]
# In a column of words these can be real values; among numbers or dates they cannot.
NO_VALUE = [*MISSING, "na", "NAN", "None", "NaT"]
# In lower case. Only true and false make a column boolean, but later files and many labels may use any of these.
YES = ["1", "1.0", "+1", "true", "t", "yes", "y"]
NO = ["0", "0.0", "-1", "false", "f", "no", "n"]

_NUMBER = re.compile(r"[-+−(]?[$€£¥]?(\d[\d.,\xa0\u202f]*(?<!,)|[.,]\d+)([eE][-+]?\d+)?\s?[%)€]?")


def is_number(cell: str) -> bool:
    """Whether it looks like a number in some notation. `parsing.parse_numbers` decides which number."""
    return _NUMBER.fullmatch(cell) is not None


def repeats_like_categories(n_distinct: int, n_cells: int) -> bool:
    """Whether the values recur too often to be free text, however long they are."""
    return n_distinct < min(n_cells / 2, 200)


def spell(value: object) -> str:
    """A typed cell as a text file would hold it, so that the code 7 is "7" in every format."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if value is None else str(value)
