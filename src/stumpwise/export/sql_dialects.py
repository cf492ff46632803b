"""What differs between databases: how they write names, text and numbers, read a cell, and are made to fail.

To add a database, subclass `SqlDialect` and list it in `DIALECTS`. For models that read free text it also needs a word
finder, in `sql_inputs`.
"""

import math
import re
import sys
from fractions import Fraction

from stumpwise.export.portable import without_nul

_SPACES = " \t\n\r\u3000"
_NUMERAL = "^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?$"


def _with_exponent(text: str) -> str:
    """Without one, DuckDB and MySQL would read a decimal."""
    return text if "e" in text else f"{text}e0"


class SqlDialect:
    """The default dialect, which SQLite and DuckDB both run.

    Arguments called `cell`, `text` or `otherwise` are SQL expressions. The last serves where there is no number.
    """

    title = "SQLite and DuckDB"
    most_columns = 2000  # in one SELECT
    quote = '"'
    row = ""  # before each row of VALUES

    def name(self, name: str) -> str:
        if not name:
            raise ValueError("a table or a column has an empty name")
        return self.quote + without_nul(name).replace(self.quote, 2 * self.quote) + self.quote

    def folded_name(self, name: str) -> bytes:
        """A key that is equal for names that the database cannot tell apart."""
        return name.encode().lower()

    def literal(self, value: str | float) -> str:
        if isinstance(value, str):
            return self._string(without_nul(value))
        return self.number(value) if isinstance(value, float) else str(value).upper()

    def _string(self, value: str) -> str:
        return "'" + value.replace("'", "''") + "'"

    def number(self, value: float) -> str:
        """A double, written so that SQLite reads it exactly although its parser does not round correctly."""
        value = float(value)
        if math.isinf(value):
            return "9e999" if value > 0 else "-9e999"
        if 0 < abs(value) < 1e-80 or abs(value) > 1e80:  # where its powers of ten are least exact
            step = 2.0**200 if abs(value) > 1 else 2.0**-200
            return f"({self.number(value / step)} * {self.number(step)})"
        # The shortest decimal will do only if it lies so near the double that a slightly wrong parser still finds it.
        if value and abs(Fraction(repr(value)) - Fraction(value)) > math.ulp(value) / 8:
            return _with_exponent(f"{value:.18g}")
        return _with_exponent(repr(value))

    def exp(self, power: str) -> str:
        return f"EXP({power})"

    def step(self, name: str, select: str) -> str:
        """A step that is worked out once, rather than again wherever its columns are used."""
        return f"{name} AS MATERIALIZED (\n{select}\n)"

    def is_text(self, cell: str) -> str:
        return f"LOWER(SUBSTR(TYPEOF({cell}), 1, 4)) IN ('text', 'blob', 'varc', 'enum', 'uuid')"

    def as_text(self, cell: str) -> str:
        """Text that equals only itself, whatever the column's collation."""
        return f'(CAST({cell} AS TEXT) COLLATE "binary")'

    def stripped(self, text: str) -> str:
        return f"TRIM({text}, {self.literal(_SPACES)})"

    def as_number(self, cell: str, otherwise: str) -> str:
        """A cell that is not text as a double, with NULL for NaN. A truth value is 1 or 0, and a time fails."""
        return f"CASE WHEN CAST({cell} AS DOUBLE) <= 9e999 THEN CAST({cell} AS DOUBLE) END"

    def parsed(self, text: str, otherwise: str) -> str:
        """The double that the text spells, if it spells one."""
        # SQLite casts any text, but compares it as a number only if the whole of it is one.
        whole = f"CASE WHEN CAST({text} AS DOUBLE) = {text} THEN CAST({text} AS DOUBLE) ELSE {otherwise} END"
        return f"CASE WHEN LTRIM({text}, '0123456789+-.eE') = '' THEN {whole} ELSE {otherwise} END"

    def failure(self, problem: str, text: str) -> str:
        """A number whose evaluation ends the query, with the problem and the text in the database's message."""
        # SQLite cannot raise from a query, but both databases quote a JSON path that they cannot parse.
        return f"CAST(JSON_EXTRACT('{{}}', {self.literal('$ ' + problem)} || {text}) AS INTEGER)"


class Sqlite(SqlDialect):
    title = "SQLite"


class DuckDb(SqlDialect):
    title = "DuckDB"


class _Server(SqlDialect):
    """What PostgreSQL and MySQL have in common."""

    def exp(self, power: str) -> str:
        return f"EXP(GREATEST(LEAST({power}, 700), -700))"  # a result out of a double's range would be an error


class PostgreSql(_Server):
    title = "PostgreSQL"
    most_columns = 1600

    def folded_name(self, name: str) -> bytes:
        return name.encode()[:63]  # quoted names keep their case, but longer ones are cut

    def _string(self, value: str) -> str:
        # An E string means the same whatever standard_conforming_strings says.
        escaped = value.replace("\\", "\\\\").replace("\t", "\\t").replace("\n", "\\n").replace("\r", "\\r")
        return super()._string(value) if escaped == value else "E" + super()._string(escaped)

    def number(self, value: float) -> str:
        return f"'{float(value)!r}'::float8"  # a bare numeral would be a decimal

    def is_text(self, cell: str) -> str:
        types = "bool,int2,int4,int8,float4,float8,numeric,date,time,timetz,timestamp,timestamptz,interval"
        return f"pg_typeof({cell}) <> ALL ('{{{types}}}'::regtype[])"

    def as_text(self, cell: str) -> str:
        return f'({cell}::text COLLATE "C")'

    def stripped(self, text: str) -> str:
        return f"BTRIM({text}, {self.literal(_SPACES)})"

    def as_number(self, cell: str, otherwise: str) -> str:
        # By way of text, the only type that every other can be cast to.
        truth, number = f"{cell}::text::bool::integer", f"NULLIF({cell}::text::float8, 'NaN')"
        return f"CASE WHEN pg_typeof({cell}) = 'bool'::regtype THEN {truth} ELSE {number} END"

    def parsed(self, text: str, otherwise: str) -> str:
        return f"CASE WHEN {text} ~ '{_NUMERAL}' THEN {text}::float8 ELSE {otherwise} END"

    def failure(self, problem: str, text: str) -> str:
        return f"({self.literal(problem)} || {text})::integer"


class MySql(_Server):
    """MySQL itself, and not MariaDB."""

    title = "MySQL"
    most_columns = 1000  # of a step that spills to disk
    quote = "`"
    row = "ROW"

    def folded_name(self, name: str) -> bytes:
        return name.lower().encode()

    def _string(self, value: str) -> str:
        # Hexadecimal means the same whatever NO_BACKSLASH_ESCAPES and the connection's character set say.
        if re.fullmatch(r"[ -\[\]-~]*", value):
            return "_utf8mb4" + super()._string(value)
        return f"_utf8mb4 X'{value.encode().hex()}'"

    def number(self, value: float) -> str:
        finite = min(max(float(value), -sys.float_info.max), sys.float_info.max)  # MySQL has no infinity
        return _with_exponent(repr(finite))

    def step(self, name: str, select: str) -> str:
        return f"{name} AS (\n{select}\nLIMIT {2**63 - 1}\n)"  # a step with a limit is not merged into the next

    def is_text(self, cell: str) -> str:
        return f"CHARSET({cell}) <> 'binary'"

    def as_text(self, cell: str) -> str:
        return f"(CONVERT({cell} USING utf8mb4) COLLATE utf8mb4_0900_bin)"  # utf8mb4_bin ignores trailing spaces

    def stripped(self, text: str) -> str:
        return f"REGEXP_REPLACE({text}, '^[[:space:]]+|[[:space:]]+$', '')"

    def as_number(self, cell: str, otherwise: str) -> str:
        # MySQL would cast a date or bytes too.
        numeral = f"{self.as_text(cell)} REGEXP '{_NUMERAL}'"
        return f"CASE WHEN {cell} IS NULL OR {numeral} THEN CAST({cell} AS DOUBLE) ELSE {otherwise} END"

    def parsed(self, text: str, otherwise: str) -> str:
        return f"CASE WHEN {text} REGEXP '{_NUMERAL}' THEN CAST({text} AS DOUBLE) ELSE {otherwise} END"

    def failure(self, problem: str, text: str) -> str:
        # A failed cast only warns. This function raises, and quotes its argument.
        return f"LENGTH(UUID_TO_BIN(CONCAT({self.literal(problem)}, {text})))"


DIALECTS = {"sqlite": Sqlite(), "duckdb": DuckDb(), "postgresql": PostgreSql(), "mysql": MySql()}


def dialect_named(name: str | None) -> SqlDialect:
    if name not in (None, *DIALECTS):
        raise ValueError(f"dialect must be one of {', '.join(DIALECTS)}, not {name!r}")
    return SqlDialect() if name is None else DIALECTS[name]
