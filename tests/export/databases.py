"""An empty database of each kind, with a schema called main, and the ordinary ways to fill it."""

import csv
import sqlite3
import subprocess
import sys

import numpy as np
import pytest
from export import servers


def header(path, separator):
    with path.open(encoding="utf-8-sig") as stream:
        return next(csv.reader(stream, delimiter=separator))


class _Database:
    quote, placeholder = '"', "%s"
    types = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN", "O": "TEXT", "U": "TEXT"}

    def name(self, name):
        return self.quote + name.replace(self.quote, 2 * self.quote) + self.quote

    def rows(self, query):
        self.cursor.execute(query)
        return [tuple(row) for row in self.cursor.fetchall()]

    def create(self, types, table="data"):
        columns = ", ".join(f"{self.name(name)} {kind}" for name, kind in types.items())
        self.cursor.execute(f"CREATE TABLE {self.name(table)} ({columns})")
        return self

    def insert(self, columns, table="data"):
        rows = list(zip(*(self.cells(np.asarray(values)) for values in columns.values()), strict=True))
        places = ", ".join([self.placeholder] * len(columns))
        self.cursor.executemany(f"INSERT INTO {self.name(table)} VALUES ({places})", rows)
        return self

    def cells(self, values):
        return values.tolist()

    def holding(self, columns, table="data"):
        types = {name: self.types[np.asarray(values).dtype.kind] for name, values in columns.items()}
        return self.create(types, table).insert(columns, table)


class Sqlite(_Database):
    dialect, placeholder, errors = "sqlite", "?", sqlite3.OperationalError

    def __init__(self):
        self.cursor = sqlite3.connect(":memory:").cursor()

    def __del__(self):
        self.cursor.connection.close()

    def load(self, path, types, separator=","):
        """By the sqlite3 program, which makes a table of text unless there is one."""
        self.cursor.connection.close()
        self.cursor = sqlite3.connect(file := path.with_suffix(".db")).cursor()
        if types:
            self.create(types)
        commands = [".mode csv", f".separator {separator}", f".import --skip {int(bool(types))} {path.name} data"]
        subprocess.run([servers.needed("sqlite3"), file, *commands], cwd=path.parent, check=True)
        return self


class DuckDb(_Database):
    dialect, placeholder = "duckdb", "?"

    def __init__(self):
        duckdb = pytest.importorskip("duckdb")
        self.cursor, self.errors = duckdb.connect(config={"autoinstall_known_extensions": False}), duckdb.Error

    def holding(self, columns, table="data"):
        """Arrow keeps NaN apart from NULL, so DuckDB meets both."""
        self.cursor.from_arrow(pytest.importorskip("pyarrow").table(columns)).create(self.name(table))
        return self

    def load(self, path, types, separator=","):
        """It guesses the types unless it is given them."""
        if types:
            self.create(types).cursor.execute(f"COPY data FROM '{path}' (HEADER)")
        else:
            self.cursor.execute(f"CREATE TABLE data AS FROM '{path}'")
        return self


class PostgreSql(_Database):
    dialect = "postgresql"

    def __init__(self):
        connection = servers.postgresql()
        self.cursor, self.errors = connection.cursor(), connection.DataError
        self.cursor.execute("RESET ALL; DROP SCHEMA IF EXISTS main CASCADE; CREATE SCHEMA main; SET search_path = main")

    def load(self, path, types, separator=","):
        self.create(types or dict.fromkeys(header(path, separator), "TEXT"))
        with self.cursor.copy(f"COPY data FROM STDIN (FORMAT csv, HEADER, DELIMITER '{separator}')") as copy:
            copy.write(path.read_bytes())
        return self


class MySql(_Database):
    dialect, quote = "mysql", "`"

    def __init__(self):
        connection = servers.mysql()
        self.cursor, self.errors = connection.cursor(), connection.DatabaseError
        for statement in ("SET sql_mode = DEFAULT", "DROP DATABASE IF EXISTS main", "CREATE DATABASE main", "USE main"):
            self.cursor.execute(statement)

    def cells(self, values):
        """It has neither NaN nor infinity."""
        if values.dtype.kind != "f":
            return values.tolist()
        return np.where(np.isnan(values), None, values.clip(-sys.float_info.max, sys.float_info.max)).tolist()

    def load(self, path, types, separator=","):
        self.create(types or dict.fromkeys(header(path, separator), "TEXT"))
        fields = f"FIELDS TERMINATED BY '{separator}' OPTIONALLY ENCLOSED BY '\"'"
        lines = "LINES TERMINATED BY " + ("'\\r\\n'" if b"\r\n" in path.read_bytes() else "'\\n'")
        self.cursor.execute(f"LOAD DATA LOCAL INFILE '{path}' INTO TABLE data {fields} {lines} IGNORE 1 LINES")
        return self


DATABASES = [Sqlite, DuckDb, PostgreSql, MySql]
