"""However a table was loaded, the query gives the model's answer or fails."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from export.databases import DATABASES, DuckDb, MySql, PostgreSql, Sqlite
from export.kinds import fitted, new_rows
from export.runtimes import plain_columns

from stumpwise import AdaBoostClassifier
from stumpwise.cli import main
from stumpwise.data.cells import NO_VALUE
from stumpwise.export.sql_dialects import DIALECTS

AGES = [str(age) for age in range(20, 80, 5)]


@pytest.fixture(params=DATABASES)
def database(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return request.param()


def query(model, database, **options):
    model.export("model.sql", dialect=database.dialect, **options)
    return Path("model.sql").read_bytes().decode()


def labels(model, database):
    return [row[0] for row in database.rows(query(model, database))]


def stumpwise(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output


def found_and_expected(database, file, options, types=None, separator=","):
    stumpwise("fit", file, "--no-search", "--model", "model.json", *options)
    stumpwise("export", "model.json", "model.sql", "--dialect", database.dialect)
    stumpwise("predict", "model.json", file, "--output", "answers.csv")
    found = database.load(file, types, separator).rows(Path("model.sql").read_bytes().decode())
    return [row[0] for row in found], pd.read_csv("answers.csv")["prediction"].tolist()


def on_the_training_file(database, cells, *options, kind=None, separator=","):
    """Each cell has a label of its own, so one that is read as another shows."""
    names = [f"class {k}" for k in range(len(cells))]
    file = Path("train.csv").resolve()
    pd.DataFrame({"y": names * 6, "v": cells * 6}).to_csv(file, sep=separator, index=False)
    types = kind and {"y": "TEXT", "v": kind}
    return found_and_expected(database, file, ["--target", "y", "--max-depth", 20, *options], types, separator)


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["Yes", "No"], ""),
        (["yes", "no", ""], ""),
        (["T", "F", "NA"], ""),
        (["True", "false", "?"], ""),
        (["0", *AGES, "NA"], ""),
        (["0", *AGES, *NO_VALUE], ""),
        (["0", *AGES, "unknown", "-999"], "--missing unknown --missing -999"),
        ([" 1", "2 ", "+3", "4e0", ".5", "6."], ""),
        ([" a", "b ", "c\xa0d", "e\u0301", "f\t", "A", "É"], ""),
        (["1", "2.50", "30", ""], "--categories v"),
        (["007", "7", "08"], ""),
        ([str(2**60), str(2**60 + 1), "5"], "--categories v"),
        (["2024-01-05", "2024-01-06"], "--categories v"),
    ],
    ids=str,
)
def test_the_training_file_gets_the_models_predictions(database, cells, options):
    found, expected = on_the_training_file(database, cells, *options.split())
    assert found == expected
    assert len(set(expected)) >= min(len(cells), len(AGES))


@pytest.mark.parametrize(
    ("name", "options", "separator"),
    [
        ("titanic_train.csv", "--target Survived --ignore Name", ","),
        ("bank-additional-head1000.csv", "--missing unknown --missing 999", ";"),
        ("watermelon3_utf8_bom.csv", "", ","),
    ],
)
def test_real_files(database, name, options, separator, data_file):
    file = Path(shutil.copy(data_file(f"wild/{name}"), "train.csv")).resolve()
    found, expected = found_and_expected(database, file, ["--max-depth", 3, *options.split()], None, separator)
    assert found == expected and len(set(found)) == 2


def test_decimal_commas(database):
    found, expected = on_the_training_file(database, ["1,25", "1,5", "-0,75", "1"], separator=";")
    assert found == expected and len(set(found)) == 4


@pytest.mark.parametrize("cells", [["$1,000.00", "$20"], ["5%", "70%"], ["1,000", "1,200.5"], ["5-", "5"]], ids=str)
def test_a_number_that_sql_cannot_read_fails(database, cells):
    with pytest.raises(database.errors, match="stumpwise: v is not a number|convert string '5-'"):
        on_the_training_file(database, cells)


def test_a_point_among_decimal_commas_fails(database):
    with pytest.raises(database.errors, match="stumpwise: v may have a thousands mark: 1.250"):
        on_the_training_file(database, ["1,25", "1.250", "3,5"], separator=";")


@pytest.mark.parametrize(
    ("cells", "kind"), [(["007", "08", "12"], "INTEGER"), (["1", "2.50", "30"], "DOUBLE PRECISION")], ids=str
)
def test_categories_that_were_loaded_as_numbers_are_found_by_value(database, cells, kind):
    found, expected = on_the_training_file(database, cells, "--categories", "v", kind=kind)
    assert found == expected and len(set(found)) == 3


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["007", "7"], "INTEGER"),
        (["1.1", "1.10"], "DOUBLE PRECISION"),
        ([str(2**70), str(2**70 + 1)], "DOUBLE PRECISION"),
        (["10:30", "11:45"], "TIME"),
    ],
    ids=str,
)
def test_categories_whose_spellings_were_lost_fail(database, cells, kind):
    if isinstance(database, Sqlite) and kind == "TIME":
        pytest.skip("SQLite keeps times as text")
    with pytest.raises(database.errors, match='v must be loaded as text|TIME -> DOUBLE|double precision: "10:30'):
        on_the_training_file(database, cells, "--categories", "v", kind=kind)


@pytest.mark.parametrize("database", [DuckDb, PostgreSql], indirect=True)
def test_yes_and_no_as_truth_values(database):
    found, expected = on_the_training_file(database, ["Yes", "No", ""], kind="BOOLEAN")
    assert found == expected and len(set(found)) == 3
    with pytest.raises(database.errors, match="v must be loaded as text: true"):
        on_the_training_file(type(database)(), ["Yes", "yes", "No"], kind="BOOLEAN")


def test_a_frames_text_is_read_as_the_model_reads_it(database):
    X, y = pd.DataFrame({"kind": ["a", "a", "b"] * 5, "size": ["1,5", "2,25", "2,25"] * 5}), list("xyz") * 5
    new = X.assign(kind=" " + X["kind"])
    model = AdaBoostClassifier(max_depth=3).fit(X, y)
    assert model.model_.schema.kind(1) == "number"
    assert labels(model, database.holding(new.to_dict("list"))) == model.predict(new).tolist() == y


def test_an_unseen_number_among_categories_is_missing(database):
    model = AdaBoostClassifier(max_depth=3).fit(pd.DataFrame({"v": ["01", "02", None] * 5}), list("abc") * 5)
    assert labels(model, database.holding({"v": np.array([2.0, 9.0, 1.0, np.nan])})) == list("bcac")


def test_a_columns_collation_is_ignored(database):
    if isinstance(database, PostgreSql):
        options = "provider = icu, locale = 'und-u-ks-level1', deterministic = false"
        database.cursor.execute(f"CREATE COLLATION nocase ({options})")
    kind = "TEXT CHARACTER SET latin1" if isinstance(database, MySql) else "TEXT COLLATE nocase"
    cells, y = ["a", "A", "á", "a ", "b"], list("vwxyz")
    model = AdaBoostClassifier(max_depth=5, categorical_features=["v"]).fit(pd.DataFrame({"v": cells * 5}), y * 5)
    database.create({"v": kind}).insert({"v": cells})
    assert database.rows("SELECT COUNT(*) FROM data WHERE v = 'a'")[0][0] > 1
    assert labels(model, database) == y


@pytest.mark.parametrize(
    ("database", "setting"),
    [
        (PostgreSql, "SET standard_conforming_strings = off"),
        (MySql, "SET sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI'"),
        (MySql, "SET sql_mode = ''"),
    ],
    indirect=["database"],
)
def test_text_stays_text_whatever_the_session_makes_of_quotes(database, setting):
    cells, name = ["back\\", "\\' OR '", "it's", '"a"', "`b`", "😀", "\\n"], "a`\"'\\ -- b"
    model = AdaBoostClassifier(max_depth=7).fit(pd.DataFrame({name: cells * 5}), cells * 5)
    database.holding({name: cells}).cursor.execute(setting)
    assert labels(model, database) == cells


@pytest.mark.parametrize("kind", ["many-SAMME", "value-R2"])
def test_it_reads_a_named_table_keeps_columns_and_can_be_a_view(database, kind):
    model, X, ids = fitted(kind, 1), new_rows(), np.arange(200)[::-1]
    database.holding(plain_columns(model, X) | {"place": ids}, "my rows")
    stored = [place for (place,) in database.rows(f"SELECT place FROM {database.name('my rows')}")]
    select = query(model, database, table="main.my rows", keep=["place", "colour"])
    database.cursor.execute(f"CREATE VIEW scored AS {select}")
    for statement in (select, "SELECT * FROM scored"):
        result = pd.DataFrame(database.rows(statement), columns=[column[0] for column in database.cursor.description])
        probabilities = [f"probability_{label}" for label in getattr(model, "classes_", ())]
        assert list(result) == ["place", "colour", "prediction", *probabilities]
        np.testing.assert_array_equal(result["place"], stored)
        np.testing.assert_array_equal(result["prediction"], model.predict(X)[ids[stored]])


def test_every_cell_may_be_text_but_no_column_may_be_absent(database):
    model, X = fitted("many-gentle", 4, 8), new_rows().replace([np.inf, -np.inf], 0)
    columns = plain_columns(model, X)
    cells = {name: ["" if pd.isna(value) else str(value) for value in values] for name, values in columns.items()}
    assert labels(model, database.holding(cells)) == model.predict(X).tolist()
    del cells["size"]
    with pytest.raises(Exception, match=r"(?i)column.*size"):
        labels(model, type(database)().holding(cells))


def test_numbers_are_read_exactly(database):
    random, number = np.random.default_rng(0), DIALECTS[database.dialect].number
    values = np.concatenate([np.frombuffer(random.bytes(8000)), random.normal(size=9000)])
    for part in np.array_split(values[np.isfinite(values)], 10):
        assert list(database.rows(f"SELECT {', '.join(map(number, part))}")[0]) == part.tolist()


def test_names_that_postgresql_would_cut_to_one_are_refused(tmp_path):
    model = AdaBoostClassifier().fit(pd.DataFrame({"a" * 63: 0, "a" * 64: [0, 1]}), [0, 1])
    with pytest.raises(ValueError, match="would have one name in PostgreSQL"):
        model.export(tmp_path / "model.sql", dialect="postgresql")
