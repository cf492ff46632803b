"""A table's cells as the model's numbers and codes. A cell whose meaning is in doubt ends the query."""

import functools
import math
import re
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

import numpy as np

from stumpwise.data.bag_of_words import LETTERS, NUMERALS, SPACES
from stumpwise.data.cells import MISSING, NO_VALUE
from stumpwise.export.portable import EXACT, Input, Portable, Reading
from stumpwise.export.sql_dialects import DuckDb, MySql, PostgreSql, SqlDialect, Sqlite

# MERGED export.sql_inputs: A table's cells as the model's numbers and codes. A cell whose meaning is in doubt ends the
# query.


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


# MERGED export.sql_words: The words of a text column in SQL, found just as `data.bag_of_words` finds them.
#
# No database shares Python's idea of a letter or of lower case, so the query spells out both.


_NESTED = 8  # calls of REPLACE in one step; SQLite's parser can have as few as 100 places on its stack
# No word holds an angle bracket, so the query may use them as marks. Here they squeeze a run of spaces into one.
_SQUEEZE = [("<", "."), (">", "."), *((space, "<>") for space in SPACES), ("><", ""), ("<>", " ")]


def _characters() -> Iterator[str]:
    return map(chr, range(sys.maxunicode + 1))


def _ranges(characters: Collection[str]) -> str:
    """As they stand between the brackets of a pattern."""
    codes = np.sort([ord(character) for character in characters])
    runs = np.split(codes, np.flatnonzero(np.diff(codes) > 1) + 1)
    return "".join(f"{chr(run[0])}-{chr(run[-1])}" if len(run) > 1 else chr(run[0]) for run in runs)


@functools.cache
def _letters() -> str:
    return _ranges("".join(LETTERS.findall("".join(_characters()))))


@functools.cache
def _capitals() -> dict[str, str]:
    """Beyond ASCII, which is all that LOWER can be trusted with."""
    return {one: one.lower() for one in _characters() if one.lower() != one and not one.isascii()}


@functools.cache
def _composable() -> str:
    """The characters that Unicode's form NFC may replace, or join to an earlier one."""
    found = set[str]()
    for one in (one for one in _characters() if not unicodedata.is_normalized("NFD", one)):
        found.update(unicodedata.normalize("NFD", one)[1:] if unicodedata.is_normalized("NFC", one) else one)
    return _ranges(found)


class _Finder:
    """Puts each run of letters between angle brackets, once, after which a word is a plain substring."""

    composer: str | None = None  # the database's function for NFC, if it has one
    replacer = "REGEXP_REPLACE({}, {}, '<\\1>', 'g')"
    matcher = "REGEXP_MATCHES({}, {})"
    joiner = "' ' || {} || ' '"

    def __init__(self, sql: SqlDialect) -> None:
        self.sql = sql

    def matches(self, text: str, pattern: str) -> str:
        return self.matcher.format(text, self.sql.literal(pattern))

    def holds_any(self, text: str, ranges: str) -> str:
        return self.matches(text, f"[{ranges}]")

    def contains(self, text: str, part: str) -> str:
        return f"INSTR({text}, {self.sql.literal(part)}) > 0"

    def prepare(self, text: str) -> dict[str, str]:
        """The columns that the next two methods read."""
        return {text: self.replacer.format(f"LOWER({text})", self.sql.literal(f"([{_letters()}]+)"))}

    def has_word(self, text: str, word: str) -> str:
        return self.contains(text, LETTERS.sub(r"<\g<0>>", word))

    def has_numeral(self, text: str, length: int) -> str:
        return self.matches(text, f"<[0-9]{{{length}}}>")


class _DuckDbFinder(_Finder):
    composer = "NFC_NORMALIZE({})"


class _PostgreSqlFinder(_Finder):
    composer = "NORMALIZE({})"
    replacer = "REGEXP_REPLACE({}, {}, E'<\\\\1>', 'g')"
    matcher = "{} ~ {}"

    def contains(self, text: str, part: str) -> str:
        return f"STRPOS({text}, {self.sql.literal(part)}) > 0"


class _MySqlFinder(_Finder):
    replacer = "REGEXP_REPLACE({}, {}, '<$1>')"
    matcher = "{} REGEXP {}"
    joiner = "CONCAT(' ', {}, ' ')"


class _SqliteFinder(_Finder):
    """It has no regular expressions, so GLOB looks at each word's neighbours. That is slow, and comes last."""

    matcher = "{} GLOB {}"

    def holds_any(self, text: str, ranges: str) -> str:
        return self.matches(text, f"*[{ranges}]*")

    def prepare(self, text: str) -> dict[str, str]:
        every = self.sql.literal(f"[^{_letters()}]")
        edge = f"CASE WHEN {self.holds_any(text, '^ -~')} THEN {every} ELSE '[^0-9_a-z]' END"
        return {text: f"LOWER({text})", f"{text}_edge": edge}

    def _stands_alone(self, text: str, pattern: str) -> str:
        return f"{text} GLOB '*' || {text}_edge || {self.sql.literal(pattern)} || {text}_edge || '*'"

    def has_word(self, text: str, word: str) -> str:
        if not LETTERS.match(word):
            return self.contains(text, word)
        return f"{self.contains(text, word)} AND {self._stands_alone(text, word)}"

    def has_numeral(self, text: str, length: int) -> str:
        digits = "[0-9]" * length
        return f"{self.matches(text, f'*{digits}*')} AND {self._stands_alone(text, digits)}"


_FINDERS: dict[type[SqlDialect], Callable[[SqlDialect], _Finder]] = {
    Sqlite: _SqliteFinder,
    DuckDb: _DuckDbFinder,
    PostgreSql: _PostgreSqlFinder,
    MySql: _MySqlFinder,
}


class Words:
    """SQL expressions for one text column of the table `t`."""

    def __init__(self, model: Portable, j: int, sql: SqlDialect) -> None:
        self._title, self._reading, self._sql = model.schema.name(j), model.readings[j], sql
        if type(sql) not in _FINDERS:
            raise ValueError(
                f"it reads the words of column {self._title!r}, which each database finds in its own way; "
                "give the dialect: sqlite, duckdb, postgresql or mysql"
            )
        self._finder, self._words, self.name = _FINDERS[type(sql)](sql), model.words[j], f"text{j}"

    def read(self) -> str:
        """The cell between spaces. NA and the like hold no word."""
        sql, raw = self._sql, f"t.{self._sql.name(self._title)}"
        text = sql.as_text(raw)
        cases = f"WHEN {raw} IS NULL THEN ''"
        if self._reading.tidied:
            text = self._replaced(text, [("\xa0", " ")])
            gaps = ", ".join(map(sql.literal, (*MISSING, *self._reading.missing)))
            cases += f" WHEN {sql.stripped(text)} IN ({gaps}) THEN ''"
            if self._finder.composer:
                text = self._finder.composer.format(text)
            else:
                problem = f"has a combining character, which {sql.title} cannot join to its letter"
                cases += f"\n    WHEN {self._finder.holds_any(text, _composable())} THEN {self._failure(problem, text)}"
        return f"CASE {cases}\n    ELSE {self._finder.joiner.format(text)} END"

    def steps(self) -> Iterator[dict[str, str]]:
        """The columns of the steps that make the text ready for `features`."""
        used = set("".join(self._words.values()))
        # One capital turns into two characters, the second of which ends its word.
        capitals = {big: small for big, small in _capitals().items() if small in used or len(small) > 1}
        capitals.pop("Σ", None)
        changes = [*_SQUEEZE, (" Σ", " σ"), *capitals.items()]
        for at in range(0, len(changes), _NESTED):
            yield {self.name: self._replaced(self.name, changes[at : at + _NESTED])}
        if used & set("σς"):
            failure = self._failure("has a capital sigma inside a word, which has two lower cases", self.name)
            yield {self.name: f"CASE WHEN {self._finder.contains(self.name, 'Σ')} THEN {failure} ELSE {self.name} END"}
        yield self._finder.prepare(self.name)

    def features(self) -> dict[str, str]:
        return {
            f"x{feature}": f"CASE WHEN {self._test(word)} THEN 1 ELSE 0 END" for feature, word in self._words.items()
        }

    def _test(self, word: str) -> str:
        if word in NUMERALS:
            return self._finder.has_numeral(self.name, NUMERALS.index(word) + 1)
        return self._finder.has_word(self.name, word)

    def _replaced(self, text: str, changes: list[tuple[str, str]]) -> str:
        for old, new in changes:
            text = f"REPLACE({text}, {self._sql.literal(old)}, {self._sql.literal(new)})"
        return text

    def _failure(self, problem: str, text: str) -> str:
        return self._sql.as_text(self._sql.failure(f"stumpwise: {self._title} {problem}: ", text))
