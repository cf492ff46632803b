"""Training and predicting on a cluster of real worker processes."""

import contextlib
import os
import signal
import threading

import numpy as np
import pandas as pd
import pytest
import synthetic_tables
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB

from stumpwise import AdaBoostClassifier, AdaBoostRegressor
from stumpwise.algorithms.settings import Settings
from stumpwise.backends.dask import cluster as driver
from stumpwise.backends.dask import sketch
from stumpwise.backends.dask.partitions import Part, partitions
from stumpwise.models.tasks import REGRESSION

distributed = pytest.importorskip("distributed")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")

UNEVEN = (700, 0, 3, 1100, 197)


def cluster(n_workers):
    return distributed.LocalCluster(n_workers=n_workers, threads_per_worker=1, dashboard_address=None, host="127.0.0.1")


@pytest.fixture(scope="module")
def client():
    X, y, _ = synthetic_tables.rows(0)
    AdaBoostClassifier(categorical_features=[5]).fit(X, y)  # compiles here once what each worker would
    workers = cluster(3)
    with distributed.Client(workers, direct_to_workers=True) as client:
        yield client
    # On a busy machine, Dask may hear of a worker's end after it has forgotten the worker. All have stopped by then.
    with contextlib.suppress(KeyError):
        workers.close()


def spread(client, *arrays):
    """Dask arrays whose partitions are on different workers."""
    homes, ends = sorted(client.nthreads()), np.cumsum(UNEVEN)[:-1]

    def lazy(array):
        parts = [
            (client.scatter(p, workers=[homes[k % 3]], hash=False), p.shape)
            for k, p in enumerate(np.split(array, ends))
        ]
        return da.concatenate([da.from_delayed(future, shape, array.dtype) for future, shape in parts])

    return map(lazy, arrays)


CASES = [
    (2, {}),
    (2, {"max_depth": 4, "categorical_features": [5], "min_samples_leaf": 9}),
    (2, {"algorithm": "real", "class_weight": "balanced", "n_estimators": 150}),
    (2, {"algorithm": "logit", "max_leaf_nodes": 7, "max_features": 3}),
    (2, {"max_weight": 2, "max_depth": 2, "target_error": 0.22}),
    (2, {"algorithm": "gentle", "categorical_features": [5], "min_samples_leaf": 9, "n_estimators": 60}),
    (2, {"max_weight": 2}),
    (4, {"n_estimators": 60}),
    (4, {"max_depth": 7, "criterion": "entropy", "n_estimators": 4}),
    (4, {"algorithm": "SAMME.R", "max_depth": 2}),
    (4, {"algorithm": "gentle", "max_depth": 2, "categorical_features": [5]}),
    (4, {"algorithm": "logit"}),
    (4, {"algorithm": "squared", "multi_class": "ovr"}),
    ("labels", {"algorithm": "real"}),
    ("values", {"resample": False, "loss": "exponential"}),
    ("values", {"algorithm": "squared", "min_samples_leaf": 0.02}),
    ("values", {"algorithm": "tweedie", "nonnegative": True, "learning_rate": 0.3, "min_samples_leaf": 20}),
    (2, {"algorithm": "logit", "max_depth": 3, "monotonic_cst": {0: 1, 1: -1}}),
]


@pytest.mark.parametrize("classes, parameters", CASES, ids=str)
def test_the_model_is_one_machines_binned_model(client, classes, parameters):
    X, y, w = synthetic_tables.rows(0, sum(UNEVEN), classes)
    order = np.lexsort((X[:, 5], y if y.ndim == 1 else y[:, 0]))  # so that partitions lack classes and categories
    X, y, w = X[order], y[order].clip(0), w[order]
    kind = AdaBoostRegressor if classes == "values" else AdaBoostClassifier
    parameters = {"n_estimators": 10, "random_state": 0, "max_bins": 255} | parameters
    parameters |= {} if classes == "values" else {"calibration": "training"}  # out-of-fold fits are binned anew here
    near, far = kind(**parameters).fit(X, y, w), kind(**parameters).fit(*spread(client, X, y, w))
    assert (len(far), far.stop_reason_) == (len(near), near.stop_reason_)
    assert_array_equal(*(np.sort(model.model_.learners.nodes["rows"]) for model in (far, near)))
    assert_allclose(synthetic_tables.scores(far, X), synthetic_tables.scores(near, X), rtol=1e-7, atol=1e-7)
    assert far.model_.link.temperature == pytest.approx(near.model_.link.temperature, rel=1e-4)


def test_partitions_that_each_hold_a_few_days_get_the_whole_tables_calendar(client):
    when = pd.date_range("2024-01-01", periods=30 * 24, freq="h")
    frame = pd.DataFrame({"when": when, "y": 3.0 * (when.day_of_week > 4) + (when.hour > 11)})
    lazy = dd.from_pandas(frame, npartitions=6)
    model = AdaBoostRegressor(algorithm="squared", n_estimators=1, max_depth=2).fit(lazy[["when"]], lazy.y)
    assert model.model_.schema.calendar == {0: ("hour", "weekday")}
    assert_allclose(model.predict(frame[["when"]] + pd.Timedelta(weeks=60)), frame.y, atol=1e-9)


def test_frames_agree_on_categories_and_predict_lazily(client):
    X, y, _ = synthetic_tables.rows(1, 2000, 3)
    frame = pd.DataFrame(X).add_prefix("c").assign(town=np.repeat(list("dcba"), 500), y=np.take(["x", "y", "z"], y))
    frame.loc[frame.town == "b", "y"] = "w"
    lazy = dd.from_pandas(frame, npartitions=5)
    lazy, frame = lazy[lazy.town != "a"], frame[frame.town != "a"]  # the last partition is empty
    far = AdaBoostClassifier(max_depth=2, n_estimators=10, calibration="training").fit(lazy.drop(columns="y"), lazy.y)
    near = AdaBoostClassifier(max_depth=2, n_estimators=10, max_bins=255, calibration="training").fit(
        frame.drop(columns="y"), frame.y
    )
    assert far.model_.schema.categories == {6: ("b", "c", "d")}
    for method in ("predict_proba", "decision_function"):
        answers = getattr(far, method)(lazy.drop(columns="y"))
        assert isinstance(answers, da.Array)
        assert_allclose(answers.compute(), getattr(near, method)(frame.drop(columns="y")), atol=1e-4)
    assert_array_equal(far.predict(lazy.drop(columns="y")).compute(), near.predict(frame.drop(columns="y")))


def shuffled(lazy):
    return lazy.map_partitions(pd.DataFrame.sample, frac=1, ignore_index=True)


@pytest.mark.parametrize("step", [lambda lazy: lazy, shuffled])
def test_columns_of_one_frame_keep_their_rows_together(client, tmp_path, step):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1200, 3)), columns=list("abc"))
    frame = frame.assign(y=np.where(frame.a > 0, "up", "down"), w=1 + (frame.b > 0))
    dd.from_pandas(frame, npartitions=6).to_parquet(tmp_path)
    lazy = step(dd.read_parquet(tmp_path))
    model = AdaBoostClassifier(n_estimators=3).fit(lazy[["a", "b"]], lazy.y, lazy.w)
    assert model.score(frame[["a", "b"]], frame.y) > 0.99
    assert model.score(lazy[["a", "b"]], lazy.y, lazy.w) == model.score(frame[["a", "b"]], frame.y, frame.w)
    model = AdaBoostRegressor(n_estimators=3).fit(frame[["a", "b"]], frame.a)
    assert model.score(lazy[["a", "b"]], lazy.c) == pytest.approx(model.score(frame[["a", "b"]], frame.c))


def test_arrays_that_are_shuffled_apart_are_refused(client):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 2)), columns=list("ab"))
    lazy = shuffled(dd.from_pandas(frame.assign(y=frame.a > 0), npartitions=3))
    with pytest.raises(ValueError, match="same order"):
        AdaBoostClassifier().fit(lazy[["a", "b"]].values, lazy.y.values)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.slow
def test_many_categories_and_out_of_fold_fits(client, classes):
    X, y, _ = synthetic_tables.rows(0, 2 * sum(UNEVEN), classes)
    random = np.random.default_rng(0)
    X = np.column_stack([X, random.integers(0, 150, len(y)) + 50 * y, random.integers(0, 900, len(y))])
    parameters = {"max_depth": 4, "n_estimators": 15, "categorical_features": [6, 7], "max_bins": 255}
    near = AdaBoostClassifier(**parameters).fit(X[::2], y[::2])
    far = AdaBoostClassifier(**parameters, warm_start=True).set_params(n_estimators=8)
    for rounds in (8, 15):
        far.set_params(n_estimators=rounds).fit(*spread(client, X[::2], y[::2]))
    assert far.feature_importances_[7] < far.feature_importances_[6] / 10
    assert far.score(X[1::2], y[1::2]) == pytest.approx(near.score(X[1::2], y[1::2]), abs=0.025)
    losses = [log_loss(y[1::2], model.predict_proba(X[1::2])) for model in (far, near)]
    assert losses[0] == pytest.approx(losses[1], rel=0.06)


def test_many_categories_in_regression(client):
    random = np.random.default_rng(0)
    codes, x = random.integers(0, 300, 2 * sum(UNEVEN)), random.uniform(-2, 2, 2 * sum(UNEVEN))
    X, y = np.column_stack([codes, x]), 10 * x + random.normal(size=300)[codes] + random.normal(size=len(x))
    model = AdaBoostRegressor(algorithm="squared", learning_rate=0.3, categorical_features=[0])
    assert np.std(model.fit(*spread(client, X[::2], y[::2])).predict(X[1::2]) - y[1::2]) < 1.3  # without them, 1.45


def test_duplicates_are_sought_wherever_a_model_could_learn_them():
    X, y, _ = synthetic_tables.rows(0, 4000)

    def keyed(y, **parameters):
        settings = Settings(**{"n_estimators": 5} | parameters)
        return sketch.agree(sketch.sketch_partition(Part(X, y, None), settings, 0), settings, None, 0).keyed

    assert not keyed(y)
    assert keyed(y, max_depth=4) and keyed(y, n_estimators=50) and keyed(y, early_stopping=True)
    assert keyed(np.arange(4000) < 100)


def test_a_model_of_many_rows_needs_no_keys(client):
    (X, y, _), (X_val, y_val, _) = (synthetic_tables.rows(seed, sum(UNEVEN)) for seed in (0, 1))
    model = AdaBoostClassifier(n_estimators=3, max_bins=255)
    expected = model.fit(X, y, X_val=X_val, y_val=y_val).validation_loss_
    X, y, X_val, y_val = spread(client, X, y, X_val, y_val)
    assert_allclose(model.fit(X, y, X_val=X_val, y_val=y_val).validation_loss_, expected, rtol=0.02)


def test_more_rows_than_the_sketch_holds(client):
    X, y, _ = synthetic_tables.rows(2, 90_000, missing=False)
    X[12_345, 0] = np.nan
    far = AdaBoostClassifier().fit(da.from_array(X, chunks=(9000, 2)), da.from_array(y, chunks=30_000))
    assert far.score(X, y) == pytest.approx(AdaBoostClassifier().fit(X, y).score(X, y), abs=0.005)
    assert_array_equal(far.predict(da.from_array(X, chunks=(9000, 2))).compute(), far.predict(X))


@pytest.mark.parametrize("classes", [3, "values"])
def test_early_stopping(client, classes):
    (X, y, _), (X_val, y_val, _) = (synthetic_tables.rows(seed, sum(UNEVEN), classes) for seed in (0, 1))
    kind, more = (
        (AdaBoostRegressor, {"resample": False})
        if classes == "values"
        else (AdaBoostClassifier, {"algorithm": "gentle"})
    )
    model = kind(max_depth=4, n_estimators=500, n_iter_no_change=3, max_bins=255, **more)
    expected = model.fit(X, y, X_val=X_val, y_val=y_val).validation_loss_
    X, y, X_val, y_val = spread(client, X, y, X_val, y_val)
    assert_allclose(model.fit(X, y, X_val=X_val, y_val=y_val).validation_loss_, expected, rtol=0.02)
    model.set_params(early_stopping=True).fit(X, y)
    assert model.stop_reason_ == "early_stopping" and len(model) == len(model.validation_loss_) - 3


def test_a_level_takes_one_trip(client):
    X, y, _ = spread(client, *synthetic_tables.rows(0, sum(UNEVEN)))
    trips = []
    for rounds in (2, 12):
        traffic, settings = driver.Traffic(), Settings(task=REGRESSION, algorithm="squared", n_estimators=rounds)
        driver.train_on_cluster(settings, partitions(X, y), traffic=traffic)
        trips.append(traffic.trips)
    assert trips[1] - trips[0] == 10 * 4  # the root and three levels below it


def test_a_stump_takes_at_most_one_trip(client):
    X, y, _ = spread(client, *synthetic_tables.rows(0, sum(UNEVEN)))
    for algorithm, least in (("gentle", 1), ("SAMME", 0)):  # whose sides may vote alike, so that no weight changes
        traffic, trips = driver.Traffic(), []
        settings = Settings(algorithm=algorithm, n_estimators=40)
        progress = lambda *_, trips=trips, traffic=traffic: trips.append(traffic.trips)  # noqa: E731
        driver.train_on_cluster(settings, partitions(X, y), traffic=traffic, progress=progress)
        assert 20 + 19 * least <= trips[-1] - trips[0] <= 38 + least


@pytest.mark.parametrize(
    "parameters, cause", [({"estimator": GaussianNB()}, "all the rows in one place"), ({"subsample": 0.5}, "subsample")]
)
def test_what_cannot_be_done_is_refused(client, parameters, cause):
    with pytest.raises(ValueError, match=cause):
        AdaBoostClassifier(**parameters).fit(da.ones((4, 2)), da.arange(4))


def test_bad_rows_on_a_worker_are_named(client):
    with pytest.raises(ValueError, match="y is missing"):
        AdaBoostClassifier().fit(da.ones((4, 2), chunks=2), da.from_array(np.array([0, 1, 1, np.nan])))
    with pytest.raises(ValueError, match="worse than random"):
        AdaBoostClassifier().fit(da.ones((4, 2), chunks=2), da.arange(4) % 2)


def test_workers_are_left_with_no_threads_of_ours(client):
    X, y, _ = spread(client, *synthetic_tables.rows(0, sum(UNEVEN)))

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        driver.train_on_cluster(Settings(), partitions(X, y), progress=interrupt)

    def ours():
        found = [thread for thread in threading.enumerate() if "_work)" in thread.name]
        return [thread.name for thread in found if thread.join(20) or thread.is_alive()]

    assert not any(client.gather([client.submit(ours, workers=[home], pure=False) for home in client.nthreads()]))


def fit_with(disaster, settings):
    """Have something happen in round 20."""
    X, y, _ = synthetic_tables.rows(0, 4000)
    struck = []

    def progress(done, total):
        if done >= 20 and not struck:
            struck.append(disaster())

    parts = partitions(da.from_array(X, chunks=500), da.from_array(y, chunks=500))
    return X, y, driver.train_on_cluster(settings, parts, progress=progress), struck


def test_a_killed_worker_costs_time_but_not_the_result(client):
    def kill():
        busy = client.run(lambda dask_worker: os.getpid() if dask_worker.state.actors else 0)
        os.kill(max(busy.values()), signal.SIGKILL)

    X, y, model, struck = fit_with(kill, Settings(n_estimators=40, max_depth=2))
    expected = AdaBoostClassifier(n_estimators=40, max_depth=2, max_bins=255).fit(X, y)
    assert struck
    assert_allclose(model.weights, expected.estimator_weights_, atol=1e-9)


@pytest.mark.slow
def test_a_cluster_that_loses_every_worker_ends_in_an_error(monkeypatch):
    monkeypatch.setattr(driver, "WORKER_WAIT", 1.0)
    with cluster(1) as workers, distributed.Client(workers), pytest.raises(ConnectionError, match="no workers"):
        fit_with(lambda: workers.scale(0), Settings(n_estimators=100_000))


@pytest.mark.slow
def test_text_in_partitions_is_read_as_in_one_frame(client):
    X = pd.DataFrame({"amount": [""] * 30 + [f"{k},5" for k in range(60)], "code": ["10", "20"] * 30 + ["07"] * 30})
    y = pd.DataFrame({"high": X.index > 70, "odd": X.index % 2 == 1})
    parts, labels = dd.from_pandas(X, 3), dd.from_pandas(y, 3)
    with pytest.raises(ValueError, match="column 'code' holds a category in one partition and a number in another"):
        AdaBoostClassifier().fit(parts, labels)
    there, here = (AdaBoostClassifier(categorical_features=["code"]).fit(*data) for data in ((parts, labels), (X, y)))
    assert there.model_.schema == here.model_.schema
    assert there.model_.schema.labels == ("high", "odd")
    remarks = dd.from_pandas(X.assign(code=[f"it was the best of times {k}" for k in range(90)]), 1)
    with pytest.raises(ValueError, match="column 'code' holds free text"):
        AdaBoostClassifier().fit(remarks, dd.from_pandas(y, 1))
