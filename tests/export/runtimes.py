"""Running exports for real, fed as docs/deployment.md says to feed them."""

import ctypes
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from export import old_onnx, servers
from export.databases import DuckDb, MySql, PostgreSql, Sqlite

C_FLAGS = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Werror"]


def plain_columns(model, X):
    """Each column's name, and its values as floats or truth values, or as text with None for missing."""
    schema, columns = model.model_.schema, {}
    for j, (_, values) in enumerate(pd.DataFrame(X).items()):
        name, known = schema.name(j), set(schema.categories.get(j, ())) - {"(blank)"}
        if j in schema.times:
            since = values - pd.Timestamp(0) if values.dtype.kind == "M" else values
            columns[f"{name}_seconds"] = since.dt.total_seconds().to_numpy()
        elif j in schema.words or any(isinstance(value, str) or abs(value) > 2**53 for value in known):
            columns[name] = np.array([None if pd.isna(value) else str(value) for value in values], object)
        else:
            columns[name] = values.to_numpy() if values.dtype == bool else values.astype(float).to_numpy()
    return columns


def _onnx_file_and_inputs(model, X, folder):
    onnx = pytest.importorskip("onnx")
    model.export(path := folder / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    inputs = onnx.load(path).graph.input
    if len(inputs[0].type.tensor_type.shape.dim) == 2:
        return path, {"X": np.asarray(X, float)}
    columns = {
        name: np.where(pd.isna(values), "", values) if values.dtype == object else values.astype(float)
        for name, values in plain_columns(model, X).items()
    }
    return path, {given.name: columns[given.name] for given in inputs}


def run_onnx(model, X, folder):
    path, inputs = _onnx_file_and_inputs(model, X, folder)
    return pytest.importorskip("onnxruntime").InferenceSession(path).run(None, inputs)


def run_oldest_onnx(model, X, folder, versions=old_onnx.OLDEST):
    path, inputs = _onnx_file_and_inputs(model, X, folder)
    return old_onnx.run(versions[pytest.importorskip("onnx").load(path).ir_version], path, inputs)


def compile_c(*arguments):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    result = subprocess.run(["cc", *C_FLAGS, *arguments, "-lm"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[:2000]


def run_c(model, X, folder):
    model.export(source := folder / "model.c")
    library = folder / f"model{len(list(folder.iterdir()))}.so"  # a name that has been loaded is not read again
    compile_c("-shared", "-fPIC", source, "-o", library)
    loaded, link, columns = ctypes.CDLL(str(library)), model.model_.link, list(plain_columns(model, X).values())
    loaded.model_predict.restype = ctypes.c_int if link.task.has_classes else ctypes.c_double
    numbers = np.column_stack([np.zeros(len(X)) if values.dtype == object else values for values in columns])
    numbers, shape = numbers.astype(float), (len(X), len(link.classes))
    labels, probabilities, results = np.zeros(shape, np.intc), np.zeros(shape), []
    outputs = {"regression": [], "classification": [probabilities], "multilabel": [labels, probabilities]}[
        link.task.name
    ]
    for i, row in enumerate(zip(*columns, strict=True)):
        texts = (ctypes.c_char_p * len(row))(*(value.encode() if isinstance(value, str) else None for value in row))
        results.append(loaded.model_predict(numbers[i].ctypes, texts, *(output[i].ctypes for output in outputs)))
    if not link.task.one_class_each:
        return outputs or [np.array(results)]
    names = (ctypes.c_char_p * len(link.classes)).in_dll(loaded, "model_classes")
    return np.array([names[result].decode() for result in results]), probabilities


def _run_sql(database, model, X, folder):
    model.export(path := folder / "model.sql", keep="row id", dialect=database.dialect)
    database.holding(plain_columns(model, X) | {"row id": np.arange(len(X))})
    # PostgreSQL puts a short row in any page that has room, so its order is not that of insertion.
    rows = pd.DataFrame([row[1:] for row in sorted(database.rows(path.read_bytes().decode()))])
    if model.model_.card:
        assert rows.pop(3).tolist() == model.points(X).tolist()
    if (task := model.model_.link.task).many_labels:
        return np.hsplit(rows.to_numpy(), 2)
    return [rows[0].to_numpy()] if not task.has_classes else [rows[0].to_numpy(), rows.iloc[:, 1:].to_numpy()]


def run_sqlite(model, X, folder):
    return _run_sql(Sqlite(), model, X, folder)


def run_duckdb(model, X, folder):
    return _run_sql(DuckDb(), model, X, folder)


def run_postgresql(model, X, folder):
    return _run_sql(PostgreSql(), model, X, folder)


def run_mysql(model, X, folder):
    return _run_sql(MySql(), model, X, folder)


_OPTIONAL = {
    run_oldest_onnx: all(old_onnx.folder(version).exists() for version in old_onnx.OLDEST.values()),
    run_postgresql: servers.find("initdb"),
    run_mysql: servers.find("mysqld"),
}
EVERY_RUNTIME = [run_onnx, run_c, run_sqlite, run_duckdb, *_OPTIONAL]  # each skips its test where it is absent
RUNTIMES = [run for run in EVERY_RUNTIME if _OPTIONAL.get(run, True)]  # for a test that loops over them


def assert_agrees(run, model, X, folder):
    found, expected = run(model, X, folder), model.predict(X)
    if not model.model_.link.task.has_classes:
        np.testing.assert_allclose(found[0], expected, rtol=1e-9, strict=True)
        return
    np.testing.assert_array_equal(found[0], expected.astype(str) if found[0].dtype.kind == "U" else expected)
    np.testing.assert_allclose(found[1], model.predict_proba(X), rtol=0, atol=1e-12, strict=True)
