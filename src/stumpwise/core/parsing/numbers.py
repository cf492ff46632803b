"""Numbers as people write them: decimal commas, thousands marks, currencies and percentages."""

from typing import NamedTuple

import polars as pl

from stumpwise.core.parsing.cells import strings

_GROUPED = {
    ".": r"^[-+]?[1-9]\d{0,2}((,\d{3})+|(,\d{2})+,\d{3})(\.\d*)?$",
    ",": r"^[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?$",
}
_SPACED = r"^[-+]?[1-9]\d{0,2}([ '’]\d{3})+([.,]\d*)?$"


class Notation(NamedTuple):
    """What is known of a table's numbers."""

    decimal: str | None
    stated: bool  # by the user, so that no cell can overrule it
    points_are_safe: bool


class Numbers(NamedTuple):
    values: pl.Series  # null where a cell is no number
    doubtful: pl.Series | None  # the cells that could be read in two ways, if any
    mark: str | None  # the decimal mark that they were read by, if it is known


def _bare(text: pl.Series) -> pl.Series:
    """Without currency signs and spaced thousands, and with the minus sign in front."""
    text = text.str.normalize("NFKC").str.replace("−", "-", literal=True).str.replace(r"\s?[$€£¥%]\s?", "")
    text = text.str.replace(r"^\(([\d.,' ]+)\)$", "-$1").str.replace(r"^([\d.,' ]+)-$", "-$1")
    return text.str.replace_all(r"[ '’]", "").zip_with(text.str.contains(_SPACED).fill_null(False), text)


def _with_mark(bare: pl.Series, mark: str) -> pl.Series:
    other = "," if mark == "." else "."
    allowed = ~bare.str.contains(other, literal=True) | bare.str.contains(_GROUPED[mark])
    plain = bare.str.replace_all(other, "", literal=True).str.replace(mark, ".", literal=True)
    return plain.cast(pl.Float64, strict=False).set(~allowed.fill_null(False), None)


def _better_mark(point: pl.Series, comma: pl.Series) -> str | None:
    if point.null_count() == comma.null_count():
        return None
    return "." if point.null_count() < comma.null_count() else ","


def decimal_mark(cells: list[str]) -> str | None:
    """The decimal mark that these numbers prove, if they prove one: 1,5 does and 1,500 does not."""
    bare = _bare(strings(cells))
    return _better_mark(_with_mark(bare, "."), _with_mark(bare, ","))


def parse_numbers(text: pl.Series, notation: Notation) -> Numbers:
    """The cells as floats.

    The column's own evidence about the decimal mark comes before the rest of the table's, unless most of its cells
    would then change their value on the word of a few.
    """
    plain = text.cast(pl.Float64, strict=False)
    if notation.points_are_safe and plain.null_count() == text.null_count():
        return Numbers(plain, None, "." if text.str.contains(".", literal=True).any() else notation.decimal)
    bare = _bare(text)
    point, comma = _with_mark(bare, "."), _with_mark(bare, ",")
    mark = notation.decimal if notation.stated else _better_mark(point, comma) or notation.decimal
    values = comma if mark == "," else point
    percent = text.str.ends_with("%").fill_null(False)
    doubtful = (point != comma).fill_null(False)
    overruled = notation.decimal not in (None, mark) and 2 * doubtful.sum() > text.count()
    return Numbers((values / 100).zip_with(percent, values), doubtful if overruled or not mark else None, mark)
