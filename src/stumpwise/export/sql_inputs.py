"""A table's cells as the model's numbers and codes. A cell whose meaning is in doubt ends the query."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping

from stumpwise.core.spelling import NO_VALUE
from stumpwise.export.portable import EXACT, Input, Reading
from stumpwise.export.sql_dialects import SqlDialect

# Among numbers, in any case.
_GAPS = sorted({word.lower() for word in NO_VALUE} | {"-nan"})
# What loaders take for a truth value.
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "on"), 1.0) | dict.fromkeys(("false", "f", "no", "n", "off"), 0.0)


def _value(category: str) -> float | None:
    """What a category becomes in a column of numbers or of truth values."""
    try:
        number = float(category)
    except ValueError:
        return _TRUTHS.get(category.strip().lower())
    return None if math.isnan(number) else number


class Cell:
    """SQL expressions for one column of the table `t`."""

    def __init__(self, column: Input, reading: Reading, sql: SqlDialect) -> None:
        self._column, self._reading, self._sql = column, reading, sql
        # Qualified, since SQLite takes a lone quoted name that matches no column for a string.
        self._raw = f"t.{sql.name(column.name)}"
        self._text = sql.as_text(self._raw)

    def read(self) -> str:
        """A double or a category's code, with NULL for missing."""
        column = self._column
        if column.kind == "text":
            words = map(str, (*column.gaps, *self._reading.missing))
            absent = f"{self._raw} IS NULL OR {self._among(f'TRIM({self._text})', words)}"
            return self._or_blank(self._text_code(), absent)
        value = self._number()
        for marker in column.markers:
            value = f"NULLIF({value}, {self._sql.number(marker)})"
        if column.kind == "number":
            return value
        return self._or_blank(self._match(value, column.codes), f"({value}) IS NULL")

    def _or_blank(self, code: str, absent: str) -> str:
        return code if self._column.blank is None else f"CASE WHEN {absent} THEN {self._column.blank} ELSE {code} END"

    def _match(self, subject: str, results: Mapping[str | float, int | str], otherwise: str = "NULL") -> str:
        cases = " ".join(f"WHEN {self._sql.literal(key)} THEN {result}" for key, result in results.items())
        return f"CASE {subject} {cases} ELSE {otherwise} END" if cases else otherwise

    def _among(self, subject: str, words: Iterable[str]) -> str:
        return f"{subject} IN ({', '.join(map(self._sql.literal, words))})"

    def _failure(self, problem: str) -> str:
        return self._sql.failure(f"stumpwise: {self._column.name} {problem}: ", self._text)

    def _number(self) -> str:
        sql, text, failure = self._sql, f"TRIM({self._text})", self._failure("is not a number")
        cases = {
            f"NOT ({sql.is_text(self._raw)})": sql.as_number(self._raw, failure),
            f"{self._raw} IS NULL OR {self._among(f'LOWER({text})', _GAPS)}": "NULL",
        }
        if self._reading.missing:
            cases[self._among(text, self._reading.missing)] = "NULL"
        if self._column.kind == "truth":
            cases |= {f"LOWER({text}) = 'true'": "1", f"LOWER({text}) = 'false'": "0"}
        if self._reading.unit not in ("", "%", "％"):  # which changes the value
            text = self._without_unit(text)
            cases[self._among(f"LOWER({text})", _GAPS)] = "NULL"
        if self._reading.decimal == ",":
            cases[f"{text} LIKE '%.___'"] = self._failure("may have a thousands mark")
            text = f"REPLACE({text}, ',', '.')"
        lines = "".join(f"\n    WHEN {test} THEN {result}" for test, result in cases.items())
        return f"CASE{lines}\n    ELSE {sql.parsed(text, failure)} END"

    def _without_unit(self, text: str) -> str:
        """Any other unit stays, and so fails."""
        unit, literal = self._reading.unit, self._sql.literal
        stem = re.sub(r"(?<=[a-z]{2})s$", "", unit)
        words = [f"{stem}s", stem] if re.search("[a-z]{2}$", stem) else [unit]
        forms = {f"{unit}%": unit} | {f"%{word}": word for word in words}
        cases = [
            f"WHEN {text} LIKE {literal(pattern)} THEN TRIM(REPLACE({text}, {literal(word)}, ''))"
            for pattern, word in forms.items()
        ]
        return f"CASE {' '.join(cases)} ELSE {text} END"

    def _text_code(self) -> str:
        codes = {str(key): code for key, code in self._column.codes.items()}
        text, spellings = self._text, dict(self._column.codes)
        tidy = {key.replace("\xa0", " ").strip(): code for key, code in codes.items()}
        if self._reading.tidied and len(set(tidy.values())) == len(set(codes.values())):
            codes, spellings = tidy, {}
            text = self._sql.stripped(f"REPLACE({text}, {self._sql.literal(chr(0xA0))}, ' ')")
            for key, code in codes.items():
                spellings[key] = code
                spellings.setdefault(unicodedata.normalize("NFD", key), code)
                spellings.setdefault(key.replace("\n", "\r\n"), code)
        as_text = self._match(text, spellings)
        if not any(_value(key) is not None or re.match(r"\s*\d", key) for key in codes):
            return as_text
        return f"CASE WHEN {self._sql.is_text(self._raw)} THEN {as_text}\n    ELSE {self._retyped_code(codes)} END"

    def _retyped_code(self, codes: dict[str, int]) -> str:
        """For a column that a loader took for numbers, truth values or times, and so lost its spellings."""
        failure, alike = self._failure("must be loaded as text"), defaultdict[float | None, set[int]](set)
        by_text: dict[str | float, int | str] = {}
        for key, code in codes.items():
            value = _value(key)
            alike[value].add(code)
            if value is None or abs(value) >= EXACT:
                by_text[key] = code
        by_value: dict[str | float, int | str] = {
            value: min(found) if len(found) == 1 and abs(value) < EXACT else failure
            for value, found in alike.items()
            if value is not None
        }
        number = self._sql.as_number(self._raw, failure)
        # A value that matches nothing is an unseen category only if it is known what every category turns into.
        unmatched = f"CASE WHEN {number} IS NOT NULL THEN {failure} END" if None in alike else "NULL"
        return self._match(self._text, by_text, self._match(number, by_value, unmatched))
