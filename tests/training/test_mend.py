"""Correcting a model, and refusing rows that would undo it."""

import contextlib
import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression

from stumpwise import AdaBoostClassifier, AdaBoostRegressor, load
from stumpwise.training import warm_start

KINDS = [
    ("two", {}),
    ("two", {"algorithm": "gentle", "max_depth": 3}),
    ("two", {"algorithm": "logit"}),
    ("many", {"max_depth": 2}),
    ("many", {"algorithm": "SAMME.R"}),
    ("many", {"algorithm": "real"}),
    ("many", {"algorithm": "logit", "max_depth": 2}),
    ("many", {"multi_class": "ovr"}),
    ("many", {"multi_class": "ovo", "algorithm": "gentle"}),
    ("labels", {}),
    ("labels", {"algorithm": "squared", "multi_class": "ovr"}),
    ("values", {}),
    ("values", {"algorithm": "squared", "learning_rate": 0.3}),
]


def rows(task, seed, count):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"a": random.normal(size=count), "b": random.normal(size=count)})
    X["visits"] = np.where(random.random(count) < 0.1, np.nan, random.integers(5, size=count))
    X["town"] = random.choice(list("pqrstuvw"), count)
    signal = (X.a + X.b / 2 + (X.town == "p") + random.normal(size=count) / 2).to_numpy()
    answers = {"two": signal > 0, "many": np.digitize(signal, [-0.7, 0, 0.7]), "values": signal}
    return X, answers.get(task, np.column_stack([signal > 0, X.b > 0.5]).astype(int))


def fitted(task, parameters, count=1200):
    X, y = rows(task, 0, count)
    kind = AdaBoostRegressor if task == "values" else AdaBoostClassifier
    return kind(n_estimators=20, random_state=0, **parameters).fit(X, y), X, y


def mistakes(model, X, y):
    errors = np.abs(model.predict(X) - 1.0 * y).reshape(len(y), -1).max(axis=1)
    return errors > (np.quantile(errors, 0.8) if isinstance(model, AdaBoostRegressor) else 0)


def outputs(model, X):
    return model.predict(X) if isinstance(model, AdaBoostRegressor) else model.predict_proba(X)


@pytest.mark.parametrize(("task", "parameters"), KINDS, ids=str)
def test_scattered_mistakes_are_mended_and_the_rest_is_kept(task, parameters, tmp_path):
    model, X, y = fitted(task, parameters)
    (X_new, y_new), (X_test, y_test) = rows(task, 1, 600), rows(task, 2, 3000)
    wrong, right = mistakes(model, X_new, y_new), ~mistakes(model, X, y)
    before, score = outputs(model, X[right]), model.score(X_test, y_test)
    model.mend(X_new[wrong], y_new[wrong], X_old=X, y_old=y).save(tmp_path / "model.json")
    model = load(tmp_path / "model.json")
    assert_allclose(model.predict(X_new[wrong]), y_new[wrong])
    assert_allclose(outputs(model, X[right]), before, atol=1e-12)
    assert model.score(X_test, y_test) > score - 0.01
    assert_array_equal(list(model.staged_predict(X_new))[-1], model.predict(X_new))


@pytest.mark.parametrize(("task", "parameters"), KINDS, ids=str)
def test_a_new_segment_is_learned_and_explained(task, parameters):
    def segment(seed, count):
        X, y = rows(task, seed, count)
        answer = {"two": True, "many": 0, "labels": [1, 0], "values": 9}[task]
        return X.assign(town="new"), y + 9 if task == "values" else np.full_like(y, answer)

    model, X, y = fitted(task, parameters)
    (X_new, y_new), before = segment(2, 500), outputs(model, X)
    model.mend(*segment(1, 60), X_old=X, y_old=y)
    if task == "values":
        assert np.abs(model.predict(X_new) - y_new).mean() < 1.2
    else:
        assert model.score(X_new, y_new) > 0.95
    assert_allclose(outputs(model, X), before, atol=1e-12)
    assert "new" in str(model.rules())
    assert model.importance().shares.sum() == pytest.approx(1)
    assert np.isfinite(model.contributions(X_new[:5], to="votes")).all()
    assert len(model.estimators_[-1:]) == 1 and str(model.trace(X, y))
    rounds = len(model)
    assert len(model.set_params(warm_start=True, n_estimators=rounds + 2).fit(X, y)) >= rounds


def test_a_segment_with_a_rule_of_its_own():
    model, X, y = fitted("two", {})
    X_new = rows("two", 1, 1200)[0].assign(town="new")
    y_new = X_new.b < 0
    assert model.score(X_new, y_new) < 0.5
    model.mend(X_new[:200], y_new[:200], X_old=X, y_old=y)
    assert model.score(X_new[200:], y_new[200:]) > 0.9


def test_mistakes_alone_do_not_invert_a_segment():
    model, X, y = fitted("two", {})
    X_new, y_new = rows("two", 1, 2000)
    X_new = X_new.assign(town="new")
    wrong, score = mistakes(model, X_new[:500], y_new[:500]), model.score(X_new[500:], y_new[500:])
    model.mend(X_new[:500][wrong], y_new[:500][wrong], X_old=X, y_old=y)
    assert model.score(X_new[500:], y_new[500:]) > score - 0.01


@pytest.mark.parametrize("n_old", [5, 300])
def test_many_cases_and_few_old_rows_do_no_harm(n_old):
    model, X, y = fitted("two", {}, 300)
    (X_new, y_new), (X_test, y_test) = rows("two", 1, 6000), rows("two", 2, 3000)
    wrong, score = mistakes(model, X_new, y_new), model.score(X_test, y_test)
    model.mend(X_new[wrong], y_new[wrong], X_old=X[:n_old], y_old=y[:n_old])
    assert model.score(X_new[wrong], y_new[wrong]) == 1
    assert model.score(X_test, y_test) > score - 0.01


def test_a_case_that_contradicts_an_old_row_is_reported():
    model, X, y = fitted("two", {})
    right = np.flatnonzero(model.predict(X) == y)[:2]
    cases = X.iloc[right].assign(b=X.b[right] + [0.001, 0])
    with pytest.warns(UserWarning, match="1 case.* at position 1, because an identical row"):
        model.mend(cases, ~y[right], X_old=X, y_old=y)
    assert (model.predict(cases) == y[right]).tolist() == [False, True]


def awkward_columns(random, count):
    steps = random.integers(count, size=count)
    return {
        "neighbouring doubles": 1 + steps * 2.0**-52,
        "huge": random.normal(size=count) * 1e307,
        "subnormal": (steps - 9) * 5e-324,
        "infinite": random.choice([-np.inf, 0, 1, np.inf], count),
        "zero or missing": random.choice([0, np.nan], count),
        "two values": steps % 2,
        "many categories": [f"c{step}" if step % 9 else None for step in steps],
        "ordered": pd.Categorical.from_codes(steps % 20 - 1, range(19), ordered=True),
    }


@pytest.mark.parametrize("seed", range(30))
def test_any_rows_that_differ_are_told_apart(seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(awkward_columns(random, 400)).sample(1 + seed % 3, axis=1, random_state=seed).drop_duplicates()
    y, old = random.normal(size=len(X)), slice(len(X) // 2)
    model = AdaBoostRegressor(algorithm="squared", n_estimators=2).fit(X[old], y[old])
    expected = np.append(model.predict(X[old]), y[old.stop :])
    model.mend(X[old.stop :], y[old.stop :], X_old=X[old], y_old=y[old])
    assert_allclose(model.predict(X), expected, atol=1e-12)


def test_a_box_is_tight_but_holds_its_case_in_single_precision():
    X = np.random.default_rng(0).normal(size=(2000, 2)) + [0, 1000]
    model = AdaBoostRegressor(algorithm="squared", n_estimators=2).fit(X[50:], X[50:, 0])
    before = model.predict(X[:50] + 0.003)
    model.mend(X[:50], np.arange(50.0), X_old=X[50:], y_old=X[50:, 0])
    assert_allclose(model.predict(X[:50].astype(np.float32)), np.arange(50), atol=1e-9)
    assert_array_equal(model.predict(X[:50] + 0.003), before)


def test_cases_too_few_to_divide_their_region_get_boxes():
    model, X, y = fitted("two", {})
    cases = X[model.predict(X)][:9].assign(town="new")
    answers = model.predict(cases) ^ (np.arange(9) < 5)
    assert model.mend(cases, answers, X_old=X, y_old=y).score(cases, answers) == 1


@pytest.mark.parametrize("share", [0.5, 1])
@pytest.mark.parametrize("task", ["two", "many", "values"])
def test_a_model_with_terms_is_mended_and_guarded(task, share, tmp_path):
    model, X, y = fitted(task, {"algorithm": "squared" if task == "values" else "logit", "additive_share": share})
    X_new, y_new = rows(task, 1, 600)
    wrong, right = mistakes(model, X_new, y_new), ~mistakes(model, X, y)
    before = outputs(model, X[:700][right[:700]])
    copy.deepcopy(model).set_params(warm_start=True, n_estimators=22).fit(X, y)
    with pytest.raises(ValueError, match="warm_start would damage"):
        copy.deepcopy(model).set_params(warm_start=True, n_estimators=22).fit(X_new[wrong], y_new[wrong])
    model.mend(X_new[wrong], y_new[wrong], X_old=X[:700], y_old=y[:700]).save(tmp_path / "model.json")
    model = load(tmp_path / "model.json")
    assert_allclose(model.predict(X_new[wrong]), y_new[wrong])
    assert_allclose(outputs(model, X[:700][right[:700]]), before, atol=1e-12)
    assert warm_start.rows_trained_on(model.model_) == pytest.approx(len(y))


def test_sparse_rows_are_mended_as_dense_ones_are():
    random = np.random.default_rng(0)
    X = (random.random((900, 40)) < 0.2) * 1.0
    y = X[:, :4].sum(axis=1) + random.normal(size=900) > 1
    dense = AdaBoostClassifier(n_estimators=10).fit(X[:600], y[:600])
    sparse, wrong = copy.deepcopy(dense), dense.predict(X) != y
    dense.mend(X[wrong], y[wrong], X_old=X[:600], y_old=y[:600])
    sparse.mend(csr_array(X[wrong]), y[wrong], X_old=csr_array(X[:600]), y_old=y[:600])
    assert dense.score(X[wrong], y[wrong]) == dense.score(X[:600], y[:600]) == 1
    assert_allclose(sparse.predict_proba(csr_array(X)), dense.predict_proba(X))


def test_cases_that_are_right_change_nothing():
    model, X, y = fitted("two", {})
    right = model.predict(X) == y
    assert len(model.mend(X[right], y[right], X_old=X, y_old=y)) == 20


def test_what_cannot_be_mended():
    model, X, y = fitted("many", {})
    with pytest.raises(ValueError, match="label 9, which is not among"):
        model.mend(X[:1], [9], X_old=X, y_old=y)
    own = AdaBoostClassifier(LogisticRegression(), n_estimators=2).fit(X[["a"]], y)
    with pytest.raises(ValueError, match="built-in trees"):
        own.mend(X[["a"]], y, X_old=X[["a"]], y_old=y)


@pytest.mark.parametrize(("task", "parameters"), KINDS, ids=str)
def test_warm_start_takes_only_rows_that_protect_the_model(task, parameters):
    model, X, y = fitted(task, parameters)
    X_new, y_new = rows(task, 1, 8000)
    wrong, before = mistakes(model, X_new, y_new), model.model_
    model.set_params(warm_start=True, n_estimators=23)
    for chosen in (np.flatnonzero(wrong), np.flatnonzero(wrong)[:100], np.arange(40), np.flatnonzero(X_new.a > 1.5)):
        with pytest.raises(ValueError, match="warm_start would damage.*old rows.*mend"):
            model.fit(X_new.iloc[chosen], y_new[chosen])
    assert model.model_ is before
    both = pd.concat([X, X_new[wrong][:300]]), np.concatenate([y, y_new[wrong][:300]])
    for allowed in ((X, y), both):
        assert copy.deepcopy(model).fit(*allowed).model_.parameters["n_estimators"] == 23
    harmful = parameters == {"algorithm": "gentle", "max_depth": 3}  # on fresh rows, 0.853 would become 0.837
    with pytest.raises(ValueError, match="a trial on them") if harmful else contextlib.nullcontext():
        assert model.fit(X_new[:1000], y_new[:1000]).model_.parameters["n_estimators"] == 23


@pytest.mark.parametrize(
    ("task", "parameters"),
    [
        *KINDS,
        ("values", {"max_depth": 8}),
        ("values", {"subsample": 0.5}),
        ("values", {"resample": False}),
        ("two", {"resample": True, "max_depth": 4}),
        ("two", {"sampling": "balanced"}),
        ("two", {"algorithm": "logit", "subsample": 0.5, "max_depth": 6}),
        ("two", {"early_stopping": True, "max_depth": 3}),
    ],
    ids=str,
)
@pytest.mark.parametrize("n_shops", [3, 60])
def test_the_old_rows_are_always_taken_without_a_trial(task, parameters, n_shops, monkeypatch):
    monkeypatch.delattr(warm_start, "_why_other_rows_fail")
    X, y = rows(task, 0, 700)
    X["shop"] = "s" + (X.pop("b").rank() * n_shops // 701).astype(str)
    kind = AdaBoostRegressor if task == "values" else AdaBoostClassifier
    model = kind(n_estimators=12, random_state=0, warm_start=True, **parameters).fit(X[:400], y[:400])
    for rounds, count in ((14, 400), (16, 700), (18, 700)):
        model.set_params(n_estimators=rounds).fit(X[:count], y[:count])
        assert model.model_.parameters["n_estimators"] == rounds


def test_a_batch_that_was_taken_is_taken_again(monkeypatch):
    model, batch = fitted("two", {})[0], rows("two", 1, 1000)
    model.set_params(warm_start=True, n_estimators=21).fit(*batch)
    monkeypatch.delattr(warm_start, "_why_other_rows_fail")
    assert len(model.set_params(n_estimators=22).fit(*batch)) == 22


@pytest.mark.parametrize(
    ("name", "seed", "algorithm", "n_old", "n_new", "taken"),
    [("concrete.csv", 4, "squared", 343, 240, False), ("ames.csv.gz", 0, "R2", 800, 560, True)],
)
def test_a_trial_judges_a_batch_of_comparable_size(data_file, name, seed, algorithm, n_old, n_new, taken):
    X = pd.read_csv(data_file(f"tables/{name}")).sample(frac=1, random_state=seed)
    y, new = X.pop("target"), slice(n_old, n_old + n_new)
    model = AdaBoostRegressor(algorithm=algorithm, random_state=0, warm_start=True).fit(X[:n_old], y[:n_old])
    score = model.score(X[new.stop :], y[new.stop :])
    with contextlib.nullcontext() if taken else pytest.raises(ValueError, match="a trial on them"):
        model.set_params(n_estimators=100).fit(X[new], y[new])
    assert model.score(X[new.stop :], y[new.stop :]) > score - 0.01


@pytest.mark.parametrize(
    ("parameters", "taken"),
    [({"algorithm": "logit", "learning_rate": 0.3}, True), ({"algorithm": "real", "max_depth": 5}, False)],
)
def test_a_small_batch_is_taken_if_a_trial_shows_no_loss(parameters, taken):
    model, _, _ = fitted("two", parameters, 5000)
    model.set_params(warm_start=True, n_estimators=40)
    with contextlib.nullcontext() if taken else pytest.raises(ValueError, match="a trial on them"):
        model.fit(*rows("two", 1, 1500))
    assert len(model) == (40 if taken else 20)


@pytest.mark.parametrize(("task", "parameters"), KINDS, ids=str)
def test_a_mended_model_exports(task, parameters, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    X, y = rows(task, 0, 500)
    X = X.drop(columns="town").to_numpy(np.float32)
    model = (AdaBoostRegressor if task == "values" else AdaBoostClassifier)(n_estimators=5, **parameters).fit(
        X[:400], y[:400]
    )
    model.mend(X[400:], y[400:], X_old=X[:400], y_old=y[:400]).export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    [given] = session.get_inputs()
    answers = session.run(None, {given.name: X.astype(np.float64 if "double" in given.type else np.float32)})[0]
    assert_allclose(np.reshape(answers, y.shape), model.predict(X), rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_warm_start_refuses_a_corner_of_a_column_that_few_stumps_split_on(seed):
    random = np.random.default_rng(seed)
    X = np.column_stack([random.normal(size=(8000, 3)), random.random(8000) < 0.3])
    y, corner = X @ [1, 1, 1, 0.7] + random.normal(size=8000), 4000 + np.flatnonzero(X[4000:, 3])
    model = AdaBoostRegressor(algorithm="squared", max_depth=1, n_estimators=100).fit(X[:4000], y[:4000])
    with pytest.raises(ValueError, match="have none like"):
        model.set_params(warm_start=True, n_estimators=150).fit(X[corner], y[corner])


def test_corrections_take_no_share_of_the_feature_importances():
    X = np.random.default_rng(0).normal(size=(500, 3))
    y = X[:, 0] * X[:, 1] + X[:, 2] > 0
    model = AdaBoostClassifier(n_estimators=5).fit(X, y)
    before, wrong = model.feature_importances_, model.predict(X) != y
    assert model.mend(X[wrong], y[wrong], X_old=X[~wrong], y_old=y[~wrong]).feature_importances_ == pytest.approx(
        before
    )


def test_warm_start_refuses_rows_of_one_class():
    model, X, y = fitted("two", {})
    with pytest.raises(ValueError, match="lack a class"):
        model.set_params(warm_start=True, n_estimators=30).fit(X[y], y[y])


def test_warm_start_with_a_learner_of_ones_own_needs_rows_too():
    X, y = rows("two", 0, 600)
    model = AdaBoostClassifier(LogisticRegression(), n_estimators=2, warm_start=True).fit(X[["a", "b"]], y)
    with pytest.raises(ValueError, match="40 rows stand for only 7%"):
        model.set_params(n_estimators=4).fit(X[["a", "b"]][:40], y[:40])
