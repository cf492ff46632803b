"""Refusals, options, and what is particular to one target."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from export.kinds import fitted
from export.runtimes import compile_c
from export.saved_models import SAVED
from sklearn.naive_bayes import GaussianNB

from stumpwise import AdaBoostClassifier, load
from stumpwise.cli import main

Y = [0, 1] * 10


def on(columns, **parameters):
    return AdaBoostClassifier(**parameters).fit(pd.DataFrame(columns), Y)


def spelled_alike():
    """Only a model of format 1 can have such categories."""
    model = on({"a": ["a", "b"] * 10})
    return model._set_model(replace(model.model_, schema=replace(model.model_.schema, categories={0: (1, "1")})))


def on_words():
    model = load(SAVED / "text.model.json")
    model.model_.learners.nodes["column"][0] = 9
    return model


def test_a_learner_of_ones_own_is_not_exported(tmp_path):
    model = on({"a": np.arange(20) % 4 + 9 * np.array(Y)}, estimator=GaussianNB())
    with pytest.raises(ValueError, match="no export: it boosts a learner of your own"):
        model.export(tmp_path / "model.c")


@pytest.mark.parametrize(
    ("make", "suffixes", "reason"),
    [
        (on_words, "onnx c", "words of column 'shop', which only SQL"),
        (on_words, "sql", "words of column 'shop'.* give the dialect"),
        (spelled_alike, "onnx c sql", "spelled alike"),
        (lambda: on({"a": ["x\0", "y"] * 10}), "c sql", "NUL"),
        (lambda: on({"a": ["\ud800", 2] * 10}), "onnx c sql", "surrogates"),
        (lambda: on({"": ["x", "y"] * 10}), "onnx sql", "empty"),
        (lambda: on({"Age": 0, "age": Y}), "sql", "would have one name"),
        (lambda: on({"a": pd.to_datetime(Y, unit="D"), "a_seconds": 0}), "onnx c sql", "another's name"),
        (lambda: AdaBoostClassifier(multi_class="ovo").fit(np.arange(64)[:, None], np.arange(64)), "sql", "2,000"),
    ],
)
def test_what_a_target_cannot_express_is_refused(make, suffixes, reason, tmp_path):
    model = make()
    for suffix in suffixes.split():
        (path := tmp_path / f"model.{suffix}").write_text("old")
        with pytest.raises(ValueError, match=f"(?i)cannot export the model to {suffix}: .*{reason}"):
            model.export(path)
        assert path.read_text() == "old"


def test_wrong_suffix_options_and_missing_extra(tmp_path, monkeypatch):
    model = fitted("two-SAMME", 1)
    with pytest.raises(ValueError, match="must end in .onnx or .c or .sql"):
        model.export(tmp_path / "model.json")
    with pytest.raises(ValueError, match="describe a SQL query"):
        model.export(tmp_path / "model.c", table="rows")
    with pytest.raises(ValueError, match="describe a SQL query"):
        model.export(tmp_path / "model.onnx", dialect="mysql")
    with pytest.raises(ValueError, match="sqlite, duckdb, postgresql, mysql, not 'oracle'"):
        model.export(tmp_path / "model.sql", dialect="oracle")
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "stumpwise.export.onnx_graph", raising=False)
    with pytest.raises(ImportError, match='extra "onnx"'):
        model.export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_two_c_models_link_into_one_program(tmp_path):
    on({"a": Y}).export(tmp_path / "first.c")
    on({"b": ["y", "x"] * 10}).export(tmp_path / "2nd model.c")
    (tmp_path / "main.c").write_text("""
int first_predict(const double *, const char *const *, double *);
int model_2nd_model_predict(const double *, const char *const *, double *);
int main(void) {
    const double a[] = {1};
    const char *b[] = {"x"};
    return 10 * first_predict(a, 0, 0) + model_2nd_model_predict(0, b, 0);
}
""")
    compile_c("-O2", *tmp_path.glob("*.c"), "-o", tmp_path / "program")
    assert subprocess.run([tmp_path / "program"]).returncode == 11
    with pytest.raises(AssertionError, match="without -ffast-math"):
        compile_c("-ffast-math", "-fsyntax-only", tmp_path / "first.c")


def test_the_command_writes_what_the_method_does_without_scikit_learn(tmp_path):
    saved, code = SAVED / "stumps.model.json", "from stumpwise.cli import main; main()"
    arguments = ["export", saved, tmp_path / "command.sql", "--table", "rows", "--keep", "id", "--dialect", "mysql"]
    subprocess.run([sys.executable, "-c", f"import sys; sys.modules['sklearn'] = None; {code}", *arguments], check=True)
    load(saved).export(tmp_path / "method.sql", table="rows", keep="id", dialect="mysql")
    assert (tmp_path / "command.sql").read_bytes() == (tmp_path / "method.sql").read_bytes()


@pytest.mark.parametrize(("output", "reason"), [("model.c", "also an input"), ("model.txt", "must end in")])
def test_the_command_refuses_in_one_line(output, reason, tmp_path):
    fitted("two-SAMME", 1).save(tmp_path / "model.c")
    result = CliRunner().invoke(main, ["export", str(tmp_path / "model.c"), str(tmp_path / output)])
    assert result.exit_code == 1
    assert reason in result.stderr and result.stderr.count("\n") == 1
    load(tmp_path / "model.c")
