"""The checks that need a device. test_cuda.py runs them in a process of their own, simulated and on hardware."""

import json

import cupy
import numpy as np
import pandas as pd
import pytest
import synthetic_tables
from click.testing import CliRunner
from gpu_signatures import SIGNATURES, signature_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from stumpwise import AdaBoostClassifier, AdaBoostRegressor, load
from stumpwise.backends.cuda import device, kernels, shard
from stumpwise.backends.cuda.shard import DeviceRows
from stumpwise.cli import main
from stumpwise.runtime.thread_pool import ThreadPool
from stumpwise.tree import binning

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in scalar add")  # halves of cells wrap round
simulated = pytest.mark.skipif(not hasattr(cupy, "traffic"), reason="only the stand-in for CuPy can tell")
ROWS = 150 if hasattr(cupy, "traffic") else 60_000


@pytest.fixture(autouse=True)
def several_stretches(monkeypatch):
    monkeypatch.setattr(device, "BLOCK_CELLS", 4 * ROWS)


@pytest.fixture(autouse=True)
def only_signatures_that_are_compiled(monkeypatch):
    def checked(kernel, blocks, *arguments, launch=device.launch):
        assert signature_of(arguments) in SIGNATURES[kernel.py_func.__name__]
        launch(kernel, blocks, *arguments)

    for module in (device, shard):
        monkeypatch.setattr(module, "launch", checked)


def estimator(classes, **parameters):
    kind = AdaBoostRegressor if classes == "values" else AdaBoostClassifier
    quick = {} if classes == "values" else {"calibration": "training"}  # out-of-fold fits are slow on the simulator
    return kind(**{"n_estimators": 4, "random_state": 0, "max_bins": 16} | quick | parameters)


def assert_same(found, expected, X):
    assert (len(found), found.stop_reason_) == (len(expected), expected.stop_reason_)
    assert_array_equal(*(np.sort(model.model_.learners.nodes["rows"]) for model in (found, expected)))
    for ours, theirs in zip(found._staged_raw_scores(X), expected._staged_raw_scores(X), strict=True):
        assert_allclose(ours, theirs, rtol=1e-7, atol=1e-7)
    assert found.model_.link.temperature == pytest.approx(expected.model_.link.temperature, rel=1e-4)


CASES = [
    (2, {"n_estimators": 12}),
    (2, {"max_depth": 3, "categorical_features": [5], "min_samples_leaf": 9}),
    (2, {"algorithm": "real", "class_weight": "balanced"}),
    (2, {"algorithm": "logit", "max_leaf_nodes": 4, "max_features": 3}),
    (2, {"algorithm": "gentle", "early_stopping": True, "n_iter_no_change": 1, "n_estimators": 9}),
    (2, {"algorithm": "gentle", "categorical_features": [5], "min_samples_leaf": 9, "n_estimators": 8}),
    (2, {"algorithm": "logit", "l2_regularization": 5.0, "n_estimators": 3}),
    (4, {"n_estimators": 8}),
    (3, {"max_depth": 4, "criterion": "entropy", "n_estimators": 2}),
    (3, {"algorithm": "gentle", "max_depth": 2, "categorical_features": [5], "n_estimators": 3}),
    (3, {"algorithm": "logit", "n_estimators": 3}),
    (3, {"algorithm": "squared", "multi_class": "ovr", "n_estimators": 2}),
    ("labels", {"algorithm": "real"}),
    ("values", {"resample": False, "loss": "exponential", "max_depth": 2}),
    ("values", {"algorithm": "squared", "min_samples_leaf": 0.05, "n_estimators": 2}),
]


@pytest.mark.parametrize("classes, parameters", CASES, ids=str)
def test_each_round_is_the_binned_cpu_models(classes, parameters):
    X, y, w = synthetic_tables.rows(0, ROWS, classes)
    found, expected = (estimator(classes, device=place, **parameters).fit(X, y, w) for place in ("cuda", "cpu"))
    assert_same(found, expected, X)


def test_a_log_link_under_constraints():
    X, y, w = synthetic_tables.rows(0, ROWS, "values")
    parameters = {
        "algorithm": "tweedie",
        "monotonic_cst": {0: 1},
        "nonnegative": True,
        "max_depth": 2,
        "n_estimators": 3,
    }
    assert_same(*(estimator("values", device=place, **parameters).fit(X, y.clip(0), w) for place in ("cuda", "cpu")), X)


def test_a_histogram_wider_than_shared_memory_and_codes_wider_than_a_byte():
    X, y, w = synthetic_tables.rows(1, 2 * ROWS, 8)
    found, expected = (estimator(8, device=d, max_bins=300, n_estimators=2).fit(X, y, w) for d in ("cuda", "cpu"))
    assert 8 * sum(min(300, len(np.unique(column))) for column in X.T[:4]) > kernels.WINDOW
    assert_same(found, expected, X)


def test_columns_in_several_words():
    X, y, _ = synthetic_tables.rows(1, ROWS)
    X = np.column_stack([X[::-1], X[::-1, :5], X])
    assert_same(*(estimator(2, device=place, max_depth=2).fit(X, y) for place in ("cuda", "cpu")), X)


def test_the_defaults_are_255_bins_and_weighing():
    X, y, _ = synthetic_tables.rows(2, 2 * ROWS, "values")
    found = AdaBoostRegressor(n_estimators=2, max_depth=1, device="cuda").fit(X, y)
    assert_same(found, AdaBoostRegressor(n_estimators=2, max_depth=1, max_bins=255, resample=False).fit(X, y), X)


@pytest.mark.filterwarnings("ignore:Sample weights have reached")
def test_weights_that_span_many_powers_of_ten():
    X, y, w = synthetic_tables.rows(3, ROWS)
    parameters = {"learning_rate": 3, "n_estimators": 8}
    found, expected = (estimator(2, device=place, **parameters).fit(X, y, w) for place in ("cuda", "cpu"))
    assert found.stop_reason_ == "diverged"
    assert_same(found, expected, X)


@pytest.mark.parametrize("scale, shift", [(1e-60, 0), (1e60, 0), (1, 1.7e9)])
def test_targets_of_any_size(scale, shift):
    X, y, _ = synthetic_tables.rows(4, ROWS, "values")
    parameters = {"n_estimators": 2, "max_depth": 2, "resample": False}
    found = estimator("values", device="cuda", **parameters).fit(X, y * scale + shift).predict(X)
    assert_allclose((found - shift) / scale, estimator("values", **parameters).fit(X, y).predict(X), atol=1e-5)


def test_input_on_the_device_gives_the_same_file_as_input_on_the_host(tmp_path):
    X, y, w = synthetic_tables.rows(5, ROWS)
    X, w[::7] = np.asfortranarray(X, np.float32), 0
    for name, place in (("host", np.asarray), ("device", cupy.asarray)):
        estimator(2, device="cuda", early_stopping=True).fit(*map(place, (X, y, w))).save(tmp_path / name)
    host, on_device = (json.loads((tmp_path / name).read_text()) for name in ("host", "device"))
    del host["columns"]["usual_gaps"], host["checksum"], on_device["checksum"]  # only warnings on the host use the gaps
    assert host == on_device


@pytest.mark.parametrize("place", [np.asarray, cupy.asarray], ids=["host", "device"])
def test_out_of_fold_fits_calibrate_it_as_on_the_cpu(place):
    X, y, _ = synthetic_tables.rows(5, ROWS)
    found = estimator(2, device="cuda", calibration="auto", n_estimators=2, max_depth=2).fit(place(X), y)
    assert_same(found, estimator(2, calibration="auto", n_estimators=2, max_depth=2).fit(X, y), X)


def test_scoring_callbacks_and_a_threshold_with_x_on_the_device():
    X, y, _ = synthetic_tables.rows(5, ROWS)

    def fit(name, place):
        errors = []
        options = {"early_stopping": True, "scoring": "f1", "threshold": 0.3, "algorithm": "gentle"}
        model = estimator(2, device=name, callbacks=[lambda report: errors.append(report.error)], **options)
        return errors, model.fit(place(X), place(y)).validation_score_, model.predict(place(X))

    for found, expected in zip(fit("cuda", cupy.asarray), fit("cpu", np.asarray), strict=True):
        assert_allclose(found, expected)


def test_many_categories_are_encoded_as_on_the_cpu():
    X, y, _ = synthetic_tables.rows(5, ROWS)
    X[:, 5] = np.arange(ROWS) % 16 + 10 * y
    found, expected = (estimator(2, device=name, categorical_features=[5]).fit(X, y) for name in ("cuda", "cpu"))
    assert found.feature_importances_[5] > 0
    assert_same(found, expected, X)


def test_bins_are_the_cpus_when_a_sample_places_them(monkeypatch):
    monkeypatch.setattr(binning, "_SAMPLE_PER_BIN", 1)
    X, _, _ = synthetic_tables.rows(6, 400, missing=False)
    unsampled = np.setdiff1d(np.arange(400), binning.edge_sample(400, 8))
    X[unsampled[:3], 0], X[:, 1] = (np.nan, np.inf, -np.inf), np.nan
    expected = binning.bin_matrix(X, np.zeros(6, bool), 8, ThreadPool(1)).table
    rows = DeviceRows(cupy.asarray(X), np.zeros(6, bool), 8, ThreadPool(1))
    assert_array_equal(rows._codes.get(), expected.codes[:, :400])
    assert_array_equal(rows.trees(ThreadPool(1))[0].table.columns, expected.columns)


@pytest.mark.parametrize(
    "classes, parameters", [(2, {}), (3, {"max_depth": 3}), (3, {"multi_class": "ovo"}), ("values", {})], ids=str
)
@pytest.mark.parametrize("kind", ["f4", "f8"])
def test_any_model_predicts_on_the_device_exactly_as_on_the_host(classes, parameters, kind):
    X, y, _ = synthetic_tables.rows(7, ROWS, classes)
    model, X = estimator(classes, max_bins=None, n_estimators=7, **parameters).fit(X, y), X.astype(kind)
    assert_array_equal(synthetic_tables.scores(model, cupy.asarray(X)), synthetic_tables.scores(model, X))
    assert_array_equal(model.predict(cupy.asarray(X)[::-2]), model.predict(X[::-2]))


@simulated
def test_too_little_memory(monkeypatch):
    monkeypatch.setattr(cupy.gpu, "mem_info", (1000, 10**9))
    with pytest.raises(MemoryError, match="GB on the GPU, which has 1e-06 GB free"):
        estimator(2, device="cuda").fit(*synthetic_tables.rows(0))


def test_what_the_device_cannot_take():
    X, y, _ = synthetic_tables.rows(0, missing=False)
    there, plain = cupy.asarray(X), estimator(2).fit(X, y)
    refusals = {
        "device='cpu' cannot": lambda: estimator(2).fit(there, y),
        "sparse matrix": lambda: estimator(2, device="cuda").fit(csr_array(X), y),
        "categorical_features cannot": lambda: estimator(2, device="cuda", categorical_features=[5]).fit(there, y),
        "cuDF frames": lambda: plain.predict(type("DataFrame", (), {"__module__": "cudf.core.dataframe"})()),
        "two dimensions": lambda: estimator(2, device="cuda").fit(there[:, 0], y),
        "expecting 6 features": lambda: plain.predict(there[:, :5]),
        "X is on a GPU": lambda: list(plain.staged_predict(there)),
        "columns of numbers": lambda: estimator(2, categorical_features=[5]).fit(X, y).predict(there),
    }
    for message, call in refusals.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_the_command_line_trains_there_without_a_search(tmp_path):
    X, y, _ = synthetic_tables.rows(9, 40)
    frame = pd.DataFrame({"a": X[:, 0], "town": np.where(X[:, 5] > 1, "north", "south")})
    frame.assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
    words = ["fit", str(tmp_path / "rows.csv"), "--target", "y", "--device", "cuda", "--model", str(tmp_path / "m")]
    result = CliRunner().invoke(main, words)
    assert result.exit_code == 0, result.output
    model = load(tmp_path / "m")
    assert model.device == "cuda"
    assert_array_equal(model.predict(frame), AdaBoostClassifier(max_bins=255).fit(frame, y).predict(frame))
