import io
import sys

import numpy as np
import pandas as pd
import pytest
from explained_models import booster, mixed
from sklearn.metrics import roc_auc_score

import stumpwise.inspection

pyplot = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def closed():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def fitted():
    return booster("two", n_estimators=30).fit(*mixed("two")), *mixed("two")


def test_the_textbooks_regions_after_3_5_and_10_stumps(data_file):
    table = np.loadtxt(data_file("textbook/testSet.txt"))
    X, y = table[:, :2], table[:, 2]
    model = booster("two", criterion="error", n_estimators=10).fit(X, y)
    figure = model.plot_rounds(X, y, [3, 5, 10])
    assert [ax.get_title() for ax in figure.axes] == [
        f"After {n} rounds: {k} wrong" for n, k in ((3, 5), (5, 5), (10, 3))
    ]
    *_, zeros, _, rings = figure.axes[2].collections
    np.testing.assert_array_equal(rings.get_offsets(), X[model.predict(X) != y])
    assert zeros.get_sizes().argmax() == model.trace(X, y).weights[10][y == 0].argmax()


def test_each_region_has_the_colour_of_the_models_prediction():
    X, y = mixed("many")
    X = X[["a", "noise"]].to_numpy()
    model = booster("many", max_depth=2).fit(X, y)
    mesh = model.plot_rounds(X, y, 8).axes[0].collections[0]
    corners = np.asarray(mesh.get_coordinates())
    answers = model.predict((corners[1:, 1:] * 0.9 + corners[:-1, :-1] * 0.1).reshape(-1, 2))
    assert len(set(zip(answers, map(tuple, mesh.get_array().reshape(-1, 4).tolist()), strict=True))) == 3


def test_errors_are_drawn_against_the_bounds(fitted):
    (model, X, y), (X_test, y_test) = fitted, mixed("two", seed=1)
    training, test, bound, _ = model.plot_errors(X, y, X_test, y_test).axes[0].lines
    np.testing.assert_allclose(training.get_ydata(), 1 - np.array([*model.staged_score(X, y)]))
    np.testing.assert_allclose(test.get_ydata(), 1 - np.array([*model.staged_score(X_test, y_test)]))
    np.testing.assert_allclose(bound.get_ydata(), model.trace(X, y).bound)


def test_the_other_curves_show_the_models_numbers(fitted):
    model, X, y = fitted
    false, true = model.plot_roc(X, y).axes[0].lines[0].get_data()
    assert np.trapezoid(true, false) == pytest.approx(roc_auc_score(y, model.decision_function(X)), abs=1e-3)
    margins, shares = model.plot_margins(X, y).axes[0].lines[0].get_data()
    assert shares[margins < 0].max() == pytest.approx(1 - model.score(X, y))
    said, seen = model.plot_calibration(X, y).axes[0].lines[0].get_data()
    low = model.predict_proba(X)[:, 1] < 0.2
    assert (said[0], seen[0]) == pytest.approx((model.predict_proba(X)[low, 1].mean(), (y[low] == "yes").mean()))
    widths = [bar.get_width() for bar in model.plot_importance().axes[0].patches]
    assert widths == [entry.share for entry in model.importance().ranking]
    steps = next(steps for steps in model.scorecard().columns if steps.name == "a")
    np.testing.assert_allclose(model.plot_steps("a").axes[0].lines[0].get_ydata()[::2], steps.points[:-1, 0])


def test_each_plot_draws_on_given_axes_and_returns_their_figure(fitted):
    model, X, y = fitted
    figure, axes = pyplot.subplots(3, 3)
    for ax, name in zip(axes.flat, ("errors", "margins", "roc", "calibration"), strict=False):
        assert getattr(model, f"plot_{name}")(X, y, ax=ax) is figure and ax.has_data()
    assert model.plot_importance(ax=axes[1, 1]) is model.plot_steps(ax=axes[2]) is figure
    assert pyplot.get_fignums() == [figure.number]


def test_names_are_not_read_as_mathematics():
    X, y = mixed("two")
    X = pd.DataFrame({r"$\no_such{$": X.a, "day": pd.to_datetime(X.noise * 100, unit="D")})
    y = np.where(y == "yes", r"_$\x$", "no")
    model = booster("two", n_estimators=30).fit(X, y)
    for figure in model.plot_importance(), model.plot_steps(), model.plot_rounds(X, y, 2):
        figure.savefig(io.BytesIO(), dpi=20)
    assert [text.get_text() for text in figure.axes[0].get_legend().texts] == [r"_$\x$", "no"]
    assert figure.axes[0].get_yticklabels()[0].get_text().startswith("19")


def test_what_cannot_be_drawn_is_refused(fitted):
    model, X, y = fitted
    flat = booster("two").fit(X[["a"]], y)
    for message, draw in {
        "one or two columns": lambda: model.plot_rounds(X, y),
        "from 1 to 8": lambda: flat.plot_rounds(X[["a"]], y, [9]),
        "2 panels, but ax has 1": lambda: flat.plot_rounds(X[["a"]], y, [1, 2], ax=pyplot.gca()),
        "no points for a column 'height'": lambda: model.plot_steps("height"),
        "about classes": lambda: booster("amount").fit(*mixed("amount")).plot_roc(*mixed("amount")),
    }.items():
        with pytest.raises(ValueError, match=message):
            draw()


def test_without_matplotlib_the_extra_is_named(fitted, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "stumpwise.inspection.plots", raising=False)
    monkeypatch.delattr(stumpwise.inspection, "plots", raising=False)
    with pytest.raises(ImportError, match=r"\[plot\]"):
        fitted[0].plot_importance()


def test_chinese_names_get_a_font_on_given_axes_too(recwarn):
    from matplotlib import font_manager

    if "Noto Sans CJK JP" not in font_manager.get_font_names():
        pytest.skip("needs the Noto Sans CJK fonts")
    X, y = mixed("two")
    X, y = pd.DataFrame({"密度": X.a}), np.where(y == "yes", "是", "否")
    model, (figure, axes) = booster("two").fit(X, y), pyplot.subplots(3)
    model.plot_rounds(X, y, ax=axes[0]), model.plot_importance(ax=axes[1]), model.plot_steps(ax=axes[2])
    figure.savefig(io.BytesIO(), dpi=20)
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]
