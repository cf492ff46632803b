import json
import pickle
import zlib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from export.kinds import KINDS, answers, estimator, fitted, mixed_table, new_rows, target
from export.saved_models import FORMS, SAVED, trained
from scipy.sparse import csr_array
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from stumpwise import AdaBoostClassifier, AdaBoostRegressor, load
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.problem import make_problem
from stumpwise.boosting.train import train
from stumpwise.data.schema import FileFormat
from stumpwise.export.model_entries import LONGEST_LIST, read_numbers, write_array
from stumpwise.export.model_file import load_model, save_model


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def assert_survives(model, X, path):
    model.save(path)
    written, ours = path.read_bytes(), model.model_.learners
    for copy in (load(path), pickle.loads(pickle.dumps(model))):
        for name, expected in answers(model, X).items():
            np.testing.assert_array_equal(getattr(copy, name)(X), expected, strict=True)
        for name in ("nodes", "sets", "stats", "values", "starts"):
            np.testing.assert_array_equal(getattr(copy.model_.learners, name), getattr(ours, name), strict=True)
        assert copy.model_.schema == model.model_.schema
        copy.save(path)
        assert path.read_bytes() == written


@pytest.mark.parametrize("depth", [1, 7])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_comes_back_bit_for_bit(kind, depth, path):
    assert_survives(fitted(kind, depth), new_rows(), path)
    assert load(path).get_params() == fitted(kind, depth).get_params()


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([-5, 0, 7], np.int8),
        np.array([0, 2**64 - 1], np.uint64),
        np.array([1, 2, 3], np.float32),
        np.array(["", 'a"\n\\', "红", "\ud800"]),
        np.array(["a", "b"], object),
        np.array([1, 2**70], object),
        np.array([b"\xff", b"a"]),
        np.array(["2020-01-01", "2021-06-01"], "datetime64[ns]"),
        np.array([1, 2], "timedelta64[D]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_keep_their_type(labels, path):
    X = np.arange(40.0)[:, None]
    assert_survives(AdaBoostClassifier(max_depth=2).fit(X, labels.repeat(40)[:: len(labels)]), X, path)


@pytest.mark.parametrize("convert", [np.asarray, np.float32, csr_array, pd.DataFrame])
def test_unnamed_columns(convert, path):
    X = np.random.default_rng(0).integers(4, size=(200, 5)).astype(float)
    model = AdaBoostClassifier(categorical_features=[1], max_leaf_nodes=5).fit(convert(X), X.sum(axis=1) > 7)
    assert_survives(model, convert(X), path)


@pytest.mark.parametrize(
    "parameters",
    [
        {"early_stopping": True, "n_iter_no_change": 3},
        {"class_weight": {"yes": 3.0}, "subsample": 0.7, "max_features": "sqrt", "max_bins": 8},
        {"sampling": "balanced", "max_weight": 2.0, "categorical_features": ["count"]},
        {"estimator": DecisionTreeClassifier(max_depth=2, class_weight={"no": 2})},
        {"learning_rate": 1.9, "n_estimators": 1500},
    ],
    ids=lambda parameters: next(iter(parameters)),
)
def test_parameters_and_history_come_back(parameters, path):
    X, signal = mixed_table()
    model = estimator("two-SAMME", **parameters).fit(X, target("two", signal))
    assert_survives(model, new_rows(), path)
    assert repr(load(path)) == repr(model)
    for name in ("estimator_weights_", "estimator_errors_", "validation_loss_", "feature_importances_", "stop_reason_"):
        np.testing.assert_array_equal(getattr(load(path), name), getattr(model, name))


@pytest.mark.parametrize("scale", [1e-90, 1e90])
def test_extreme_values(scale, path):
    X = np.random.default_rng(0).normal(size=(100, 2))
    assert_survives(AdaBoostRegressor(n_estimators=5).fit(X * scale**3, X[:, 0] * scale), X * scale**3, path)


def test_text_columns_and_the_training_files_format(path):
    X = pd.DataFrame({"message": [f"{word} now {k % 5}" for k in range(20) for word in ("win", "hello")]})
    model = train(Settings(), make_problem(Settings(text_features=["message"]), X, ["spam", "ham"] * 20))
    file = FileFormat(targets=("类",), missing=("?",), kinds=("text",), class_spellings={"ham": "HAM"})
    save_model(replace(model, schema=replace(model.schema, file=file)), path)
    assert load(path).predict(X).tolist() == ["spam", "ham"] * 20
    assert load_model(path).schema.file == file


def test_how_columns_are_read_comes_back(path):
    for name in FORMS:
        model = trained(name).model_
        save_model(model, path)
        assert load_model(path).schema == model.schema
        assert load_model(path).schema.usual_gaps == model.schema.usual_gaps


@pytest.mark.parametrize(
    ("entry", "value"),
    [
        ("keys", [1, 2, 3, 4, 5, 6]),
        ("labels", ["a", "b"]),
        ("notations", {"0": "dmy"}),
        ("notations", {"9": ","}),
        ("spellings", {"0": [" a"]}),
        ("spellings", {"2": [7]}),
        ("exact", "no"),
        ("usual_gaps", {"0": 2}),
    ],
)
def test_damaged_entries_of_version_2_are_refused(entry, value, path):
    document = json.loads((SAVED / "version-2" / "as-text.model.json").read_text())
    del document["checksum"]
    document["columns"][entry] = value
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=f"its .*{entry.replace('_', ' ')}"):
        load(path)


def test_a_loaded_model_goes_on_training_as_the_original_does(path):
    X, signal = mixed_table()
    model = estimator("many-SAMME", n_estimators=5, max_depth=2, warm_start=True).fit(X, target("many", signal))
    model.save(path)
    first, second = (one.set_params(n_estimators=9).fit(X, target("many", signal)) for one in (model, load(path)))
    np.testing.assert_array_equal(first.predict_proba(X), second.predict_proba(X))


@pytest.mark.parametrize(
    ("last", "packed"),
    [(255, "uint8"), (-1, "int16"), (40_000, "int32"), (0.5, "float32"), (-0.0, "float32"), (np.inf, "float32")]
    + [(0.1, "float64"), (2**31 + 1, "float64"), (1e300, "float64")],
)
def test_long_arrays_take_the_narrowest_exact_type(last, packed):
    values = np.append(np.ones(LONGEST_LIST), last)
    entry = write_array(values)
    assert entry["type"] == packed
    assert read_numbers(entry, "values", infinite=True).tobytes() == values.tobytes()


def test_a_learner_of_ones_own_is_pickled_but_not_saved(path):
    X = np.random.default_rng(0).normal(size=(50, 2))
    model = AdaBoostClassifier(GaussianNB(), n_estimators=3).fit(X, X.prod(axis=1) > 0)
    with pytest.raises(ValueError, match="use pickle"):
        model.save(path)
    assert not path.exists()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))


def test_reformatting_does_no_harm(path):
    model = fitted("many-SAMME", 7)
    model.save(path)
    text = json.dumps(json.loads(path.read_text()), indent=2, ensure_ascii=False)
    path.write_text("\n" + text, "utf-8-sig", newline="\r\n")
    np.testing.assert_array_equal(load(path).predict_proba(new_rows()), model.predict_proba(new_rows()))


def assert_refused(path, reason):
    with pytest.raises(ValueError, match=f"cannot load the model .*model.json: .*{reason}") as caught:
        load(path)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda data: b"", "it is empty"),
        (lambda data: data[:900], "cut short"),
        (lambda data: b"a,b\n1,2\n", "not a stumpwise model"),
        (lambda data: pickle.dumps({}), "not a stumpwise model"),
        (lambda data: b'{"learner": {}}', "not a stumpwise model"),
        (lambda data: b'{"a":' + b"[" * 100_000, "wrong form"),
        (lambda data: data.replace(b'"version":', b'"version":99'), "version is 99.*upgrade"),
        (lambda data: data.replace(b'"base":[0.0]', b'"base":[1.0]'), "checksum"),
    ],
)
def test_damaged_bytes(damage, reason, path):
    fitted("two-SAMME", 1).save(path)
    path.write_bytes(damage(path.read_bytes()))
    assert_refused(path, reason)


@pytest.mark.parametrize(
    ("place", "value", "reason"),
    [
        (("splits", "left", 0), 0, "children lie outside"),
        (("splits", "left", 0), 10**6, "children lie outside"),
        (("splits", "left", 0), 2, "do not form trees"),
        (("splits", "threshold", 0), float("nan"), "NaN"),
        (("splits", "gain"), [], "0 values instead of"),
        (("nodes", "column", 0), 11, "nodes.column .* from -1 to 10"),
        (("nodes", "rows"), {"type": "object", "base64": ""}, "unknown type"),
        (("nodes", "rows"), {"type": "uint8", "base64": "?"}, "not valid base64"),
        (("leaves", "output", 0), 4, "leaves.output"),
        (("leaves", "values", 0), 1e300, "out of range"),
        (("statistics", "width"), 10**9, "width"),
        (("category_sets", "base64"), "", "category sets"),
        (("category_sets", "bytes"), -1, "category sets"),
        (("trees", "sizes", 0), 2**31 - 1, "values instead of"),
        (("columns", "count"), 10**12, "number of columns"),
        (("classes", "values"), [5, 3, 20, -1], "classes are damaged"),
        (("parameters", "max_depth"), "deep\n" * 999, "parameters are damaged"),
        (("algorithm",), "new", "algorithm 'new' is unknown"),
    ],
)
def test_damaged_entries(place, value, reason, path):
    fitted("many-SAMME", 3, 5).save(path)
    entry = document = json.loads(path.read_text())
    del document["checksum"]
    for key in place[:-1]:
        entry = entry[key]
    entry[place[-1]] = value
    path.write_text(json.dumps(document))
    assert_refused(path, reason)


def test_what_could_not_be_loaded_is_not_saved(path):
    model = fitted("two-SAMME", 1).model_
    with pytest.raises(ValueError, match="cannot save the model: its temperature"):
        save_model(replace(model, link=replace(model.link, temperature=np.inf)), path)
    assert not path.exists()


def test_a_large_file_is_what_the_json_library_would_write_and_any_changed_byte_is_caught(path):
    model = fitted("many-SAMME", 7).model_
    parameters = {"nodes": {"base64": 'a"b\n'}, "text": '",\n"nodes":{"base64":"'}
    save_model(replace(model, parameters=parameters), path)
    data = path.read_bytes()
    document = json.loads(data)
    assert "base64" in document["statistics"]["values"]
    lines = [json.dumps({key: value}, separators=(",", ":"))[1:-1] for key, value in document.items()]
    assert data.decode() == "{\n" + ",\n".join(lines) + "\n}\n"
    assert document["checksum"] == f"{zlib.crc32(''.join(lines[:-1]).encode()):08x}"
    assert load_model(path).parameters == parameters
    for place in [0, len(data) - 2, *np.random.default_rng(0).integers(len(data) - 30, size=40)]:
        path.write_bytes(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])
        assert_refused(path, "")


@pytest.mark.parametrize("block", [1, 7, 64])
def test_statistics_do_not_depend_on_the_size_of_a_block(block, path, monkeypatch):
    model = fitted("many-SAMME", 3, 5)
    model.save(path)
    whole = path.read_bytes()
    monkeypatch.setattr("stumpwise.export.model_entries._BLOCK", block)
    assert_survives(model, new_rows(), path)
    assert path.read_bytes() == whole
