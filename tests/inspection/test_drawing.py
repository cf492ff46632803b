"""What a picture consists of, whichever painter it goes to."""

import re

import numpy as np
import pandas as pd
import pytest

from stumpwise import AdaBoostRegressor, AdditiveRegressor
from stumpwise.inspection import drawing as marks
from stumpwise.inspection.charts import Bars, Chart, Series

DAY = 86400


def test_a_band_is_left_out_where_it_is_not_known():
    x, band = np.arange(6.0), np.array([1, 1, np.nan, np.nan, 2, 2])
    series = [Series("", x, x, band=band), Series("", x, x, band=np.full(6, np.nan))]
    drawing = marks.drawing(Chart("", "", "", series))
    assert [path.y.tolist() for path in drawing.paths if path.pen == "band"] == [[1, 2, 0, -1], [6, 7, 3, 2]]
    assert drawing.y.low < -1 and drawing.y.high > 7
    bars = marks.drawing(Bars("", "", ["a", "b"], np.array([[1.0], [2]]), [], band=np.array([[np.nan], [0.5]])))
    assert [path.x.tolist() for path in bars.paths if path.pen == "thin"] == [[0, 0], [1.5, 2.5]]


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (-0.35, 0.3, {-0.2: "-200 ms", 0: "0 ms", 0.2: "200 ms"}),
        (1e-6, 7e-6, {2e-6: "2 µs", 4e-6: "4 µs", 6e-6: "6 µs"}),
        (-20000, -1000, {-14400: "-4 h", -7200: "-2 h"}),
        (DAY, 1600 * DAY, {500 * DAY: "500 d", 1000 * DAY: "1,000 d", 1500 * DAY: "1,500 d"}),
    ],
)
def test_durations_are_ticked_in_a_unit_that_suits_them(low, high, expected):
    places, labels = zip(*marks.ticks(low, high, "duration"), strict=True)
    assert places == pytest.approx(list(expected)) and list(labels) == list(expected.values())


def test_durations_are_drawn_by_both_painters(tmp_path):
    pyplot, random = pytest.importorskip("matplotlib.pyplot"), np.random.default_rng(0)
    lag, wait = random.uniform(-0.3, 0.3, 600), random.lognormal(8, 2, 600)
    X = pd.DataFrame({"lag": pd.to_timedelta(lag, "s"), "wait": pd.to_timedelta(wait, "s")})
    y = 10 * lag + np.log(wait)
    additive, stumps = AdditiveRegressor(random_state=0), AdaBoostRegressor(algorithm="squared", max_depth=1)
    for model, plot in (additive, "plot_terms"), (stumps, "plot_steps"):
        ax = getattr(model.fit(X, y), plot)(["lag", "wait"]).axes[0]
        assert "0 ms" in [label.get_text() for label in ax.get_xticklabels()]
        model.report(tmp_path / "r.html", X, y)
        assert re.search(r">0 ms</text>", (tmp_path / "r.html").read_text("utf-8"))
    pyplot.close("all")
