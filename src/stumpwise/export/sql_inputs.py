"""SQL that reads a table's cells: `ColumnReader` for numbers and categories, and `WordReader` for free text.

A CSV file may have been loaded as all text, or with the types that the database guessed, so the query looks at each
cell's type. Where a cell's meaning is in doubt, the query fails with a message instead of guessing:

    the model's column    the table's cell                             is read as
    numbers               text such as 12, " -3.5" or 1e6              that number, with training's decimal mark
                          a number with training's unit, as 74 bhp     that number
                          nothing, ?, NA or a word given to --missing  missing
                          other text, such as $1,000 or 5%             an error
    categories            text                                         the category of that text, whatever the collation
                          a number or a truth value                    the category of that value; an error if several
                                                                       have it, as 007 and 7 do
                          a date or a time                             the category written likewise, or else an error
    free text             text                                         the words that the model would find

The query cannot undo what a loader has already changed, as when MySQL turns an empty cell into 0.
"""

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
from stumpwise.export.portable import EXACT_INTEGERS, Input, Portable, TextRules
from stumpwise.export.sql_dialects import DuckDb, MySql, PostgreSql, SqlDialect, Sqlite

# The texts that stand for a missing value in a column of numbers, in lower case.
_MISSING_NUMBERS = sorted({word.lower() for word in NO_VALUE} | {"-nan"})
# What loaders take for a truth value.
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "on"), 1.0) | dict.fromkeys(("false", "f", "no", "n", "off"), 0.0)


def _retyped_value(category: str) -> float | None:
    """What a category becomes in a column of numbers or of truth values."""
    try:
        number = float(category)
    except ValueError:
        return _TRUTHS.get(category.strip().lower())
    return None if math.isnan(number) else number


class ColumnReader:
    """SQL expressions for one column of the table `t`."""

    def __init__(self, column: Input, rules: TextRules, sql: SqlDialect) -> None:
        self._column, self._rules, self._sql = column, rules, sql
        # Qualified, since SQLite takes a lone quoted name that matches no column for a string.
        self._raw = f"t.{sql.name(column.name)}"
        self._text = sql.as_text(self._raw)

    def read(self) -> str:
        """A double or a category's code, with NULL for missing."""
        column = self._column
        if column.kind == "string":
            words = map(str, (*column.missing_texts, *self._rules.missing))
            absent = f"{self._raw} IS NULL OR {self._among(f'TRIM({self._text})', words)}"
            return self._or_missing_code(self._text_code(), absent)
        value = self._number()
        for marker in column.markers:
            value = f"NULLIF({value}, {self._sql.number(marker)})"
        if column.kind == "number":
            return value
        return self._or_missing_code(self._match(value, column.codes), f"({value}) IS NULL")

    def _or_missing_code(self, code: str, absent: str) -> str:
        if self._column.missing_code is None:
            return code
        return f"CASE WHEN {absent} THEN {self._column.missing_code} ELSE {code} END"

    def _match(self, subject: str, results: Mapping[str | float, int | str], otherwise: str = "NULL") -> str:
        cases = " ".join(f"WHEN {self._sql.literal(key)} THEN {result}" for key, result in results.items())
        return f"CASE {subject} {cases} ELSE {otherwise} END" if cases else otherwise

    def _among(self, subject: str, words: Iterable[str]) -> str:
        return f"{subject} IN ({', '.join(map(self._sql.literal, words))})"

    def _failure(self, problem: str) -> str:
        return self._sql.failure(f"stumpwise: {self._column.name} {problem}: ", self._text)

    def _number(self) -> str:
        """The cell as a double, whether it is held as a number or as text. The cases are tried in order."""
        sql, text, failure = self._sql, f"TRIM({self._text})", self._failure("is not a number")
        cases = {
            f"NOT ({sql.is_text(self._raw)})": sql.as_number(self._raw, failure),
            f"{self._raw} IS NULL OR {self._among(f'LOWER({text})', _MISSING_NUMBERS)}": "NULL",
        }
        if self._rules.missing:
            cases[self._among(text, self._rules.missing)] = "NULL"
        if self._column.kind == "truth":
            cases |= {f"LOWER({text}) = 'true'": "1", f"LOWER({text}) = 'false'": "0"}
        if self._rules.unit not in ("", "%", "％"):  # 12% is 0.12, so a percent sign cannot simply be dropped
            text = self._without_unit(text)
            cases[self._among(f"LOWER({text})", _MISSING_NUMBERS)] = "NULL"
        if self._rules.decimal == ",":
            cases[f"{text} LIKE '%.___'"] = self._failure("may have a thousands mark")
            text = f"REPLACE({text}, ',', '.')"
        lines = "".join(f"\n    WHEN {test} THEN {result}" for test, result in cases.items())
        return f"CASE{lines}\n    ELSE {sql.parsed(text, failure)} END"

    def _without_unit(self, text: str) -> str:
        """The text without the model's unit, before or after it, singular or plural. Any other stays, and so fails."""
        unit, literal = self._rules.unit, self._sql.literal
        stem = re.sub(r"(?<=[a-z]{2})s$", "", unit)
        words = [f"{stem}s", stem] if re.search("[a-z]{2}$", stem) else [unit]
        forms = {f"{unit}%": unit} | {f"%{word}": word for word in words}
        cases = [
            f"WHEN {text} LIKE {literal(pattern)} THEN TRIM(REPLACE({text}, {literal(word)}, ''))"
            for pattern, word in forms.items()
        ]
        return f"CASE {' '.join(cases)} ELSE {text} END"

    def _text_code(self) -> str:
        """The code of a category that is text, or NULL for an unseen one."""
        codes = {str(key): code for key, code in self._column.codes.items()}
        text, spellings = self._text, dict(self._column.codes)
        tidy = {key.replace("\xa0", " ").strip(): code for key, code in codes.items()}
        # Tidy the cell as the model does, unless that would merge two categories.
        if self._rules.tidied and len(set(tidy.values())) == len(set(codes.values())):
            codes, spellings = tidy, {}
            text = self._sql.stripped(f"REPLACE({text}, {self._sql.literal(chr(0xA0))}, ' ')")
            for key, code in codes.items():
                # The query does not normalise accents or line ends, so it lists their other usual forms.
                spellings[key] = code
                spellings.setdefault(unicodedata.normalize("NFD", key), code)
                spellings.setdefault(key.replace("\n", "\r\n"), code)
        as_text = self._match(text, spellings)
        if not any(_retyped_value(key) is not None or re.match(r"\s*\d", key) for key in codes):
            return as_text  # no loader would take these categories for anything but text
        return f"CASE WHEN {self._sql.is_text(self._raw)} THEN {as_text}\n    ELSE {self._retyped_code(codes)} END"

    def _retyped_code(self, codes: dict[str, int]) -> str:
        """For a column that a loader took for numbers, truth values or times, and so lost its spellings."""
        failure = self._failure("must be loaded as text")
        alike = defaultdict[float | None, set[int]](set)  # the codes of the categories that turn into each value
        by_text: dict[str | float, int | str] = {}
        for key, code in codes.items():
            value = _retyped_value(key)
            alike[value].add(code)
            if value is None or abs(value) >= EXACT_INTEGERS:
                by_text[key] = code
        by_value: dict[str | float, int | str] = {
            value: min(found) if len(found) == 1 and abs(value) < EXACT_INTEGERS else failure
            for value, found in alike.items()
            if value is not None
        }
        number = self._sql.as_number(self._raw, failure)
        # A value that matches nothing is an unseen category only if it is known what every category turns into.
        unmatched = f"CASE WHEN {number} IS NOT NULL THEN {failure} END" if None in alike else "NULL"
        return self._match(self._text, by_text, self._match(number, by_value, unmatched))


# The words of a text column, found just as `data.bag_of_words` finds them.
#
# No database shares Python's idea of a letter or of lower case, so the query lists both itself. It fails on the few
# texts that it cannot read as the model does: those with a combining mark, where the database cannot normalise it, and
# those with a capital sigma inside a word, if the model's words have a sigma.

_REPLACES_PER_STEP = 8  # calls of REPLACE in one step; SQLite's parser can have as few as 100 places on its stack
# No word holds an angle bracket, so the query may use them as marks. Here they squeeze a run of spaces into one.
_SQUEEZE = [("<", "."), (">", "."), *((space, "<>") for space in SPACES), ("><", ""), ("<>", " ")]


def _characters() -> Iterator[str]:
    return map(chr, range(sys.maxunicode + 1))


def _ranges(characters: Collection[str]) -> str:
    """The characters as the inside of a pattern's brackets, such as a-z_."""
    codes = np.sort([ord(character) for character in characters])
    runs = np.split(codes, np.flatnonzero(np.diff(codes) > 1) + 1)
    return "".join(f"{chr(run[0])}-{chr(run[-1])}" if len(run) > 1 else chr(run[0]) for run in runs)


@functools.cache
def _letters() -> str:
    return _ranges("".join(LETTERS.findall("".join(_characters()))))


@functools.cache
def _capitals() -> dict[str, str]:
    """Each capital letter with its lower case, apart from ASCII's, which are all that LOWER can be trusted with."""
    return {one: one.lower() for one in _characters() if one.lower() != one and not one.isascii()}


@functools.cache
def _composable() -> str:
    """The characters that Unicode's form NFC may replace, or join to an earlier one."""
    found = set[str]()
    for one in (one for one in _characters() if not unicodedata.is_normalized("NFD", one)):
        found.update(unicodedata.normalize("NFD", one)[1:] if unicodedata.is_normalized("NFC", one) else one)
    return _ranges(found)


class _WordFinder:
    """How one database tests a text for words.

    This one puts each run of letters between angle brackets, once, after which a word is a plain substring.
    """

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
        """The columns that `has_word` and `has_numeral` read."""
        return {text: self.replacer.format(f"LOWER({text})", self.sql.literal(f"([{_letters()}]+)"))}

    def has_word(self, text: str, word: str) -> str:
        return self.contains(text, LETTERS.sub(r"<\g<0>>", word))

    def has_numeral(self, text: str, length: int) -> str:
        return self.matches(text, f"<[0-9]{{{length}}}>")


class _DuckDbFinder(_WordFinder):
    composer = "NFC_NORMALIZE({})"


class _PostgreSqlFinder(_WordFinder):
    composer = "NORMALIZE({})"
    replacer = "REGEXP_REPLACE({}, {}, E'<\\\\1>', 'g')"
    matcher = "{} ~ {}"

    def contains(self, text: str, part: str) -> str:
        return f"STRPOS({text}, {self.sql.literal(part)}) > 0"


class _MySqlFinder(_WordFinder):
    replacer = "REGEXP_REPLACE({}, {}, '<$1>')"
    matcher = "{} REGEXP {}"
    joiner = "CONCAT(' ', {}, ' ')"


class _SqliteFinder(_WordFinder):
    """SQLite has no regular expressions, so GLOB looks at each word's neighbours. That is slow, and is tested last."""

    matcher = "{} GLOB {}"

    def holds_any(self, text: str, ranges: str) -> str:
        return self.matches(text, f"*[{ranges}]*")

    def prepare(self, text: str) -> dict[str, str]:
        every = self.sql.literal(f"[^{_letters()}]")
        # The pattern for what may stand beside a word. A text that is all ASCII can do with a short one.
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


_FINDERS: dict[type[SqlDialect], Callable[[SqlDialect], _WordFinder]] = {
    Sqlite: _SqliteFinder,
    DuckDb: _DuckDbFinder,
    PostgreSql: _PostgreSqlFinder,
    MySql: _MySqlFinder,
}


class WordReader:
    """SQL expressions for one text column of the table `t`."""

    def __init__(self, model: Portable, j: int, sql: SqlDialect) -> None:
        self._title, self._rules, self._sql = model.schema.name(j), model.text_rules[j], sql
        if type(sql) not in _FINDERS:
            raise ValueError(
                f"it reads the words of column {self._title!r}, which each database finds in its own way; "
                "give the dialect: sqlite, duckdb, postgresql or mysql"
            )
        self._finder, self._words, self.name = _FINDERS[type(sql)](sql), model.words[j], f"text{j}"

    def read(self) -> str:
        """The cell with a space at each end, so that every word has neighbours. NA and the like hold no word."""
        sql, raw = self._sql, f"t.{self._sql.name(self._title)}"
        text = sql.as_text(raw)
        cases = f"WHEN {raw} IS NULL THEN ''"
        if self._rules.tidied:
            text = self._replace_all(text, [("\xa0", " ")])
            missing = ", ".join(map(sql.literal, (*MISSING, *self._rules.missing)))
            cases += f" WHEN {sql.stripped(text)} IN ({missing}) THEN ''"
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
        capitals.pop("Σ", None)  # its lower case is σ or ς, and is certain only at the start of a word
        changes = [*_SQUEEZE, (" Σ", " σ"), *capitals.items()]
        for at in range(0, len(changes), _REPLACES_PER_STEP):
            yield {self.name: self._replace_all(self.name, changes[at : at + _REPLACES_PER_STEP])}
        if used & set("σς"):
            failure = self._failure("has a capital sigma inside a word, which has two lower cases", self.name)
            yield {self.name: f"CASE WHEN {self._finder.contains(self.name, 'Σ')} THEN {failure} ELSE {self.name} END"}
        yield self._finder.prepare(self.name)

    def features(self) -> dict[str, str]:
        """A column of 0 and 1 for each word that the trees read."""
        return {
            f"x{feature}": f"CASE WHEN {self._test(word)} THEN 1 ELSE 0 END" for feature, word in self._words.items()
        }

    def _test(self, word: str) -> str:
        if word in NUMERALS:
            return self._finder.has_numeral(self.name, NUMERALS.index(word) + 1)
        return self._finder.has_word(self.name, word)

    def _replace_all(self, text: str, changes: list[tuple[str, str]]) -> str:
        for old, new in changes:
            text = f"REPLACE({text}, {self._sql.literal(old)}, {self._sql.literal(new)})"
        return text

    def _failure(self, problem: str, text: str) -> str:
        return self._sql.as_text(self._sql.failure(f"stumpwise: {self._title} {problem}: ", text))
