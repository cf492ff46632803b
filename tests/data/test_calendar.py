"""The calendar of a column of dates, from its arithmetic to the rules, cards and exports that use it."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from export.runtimes import RUNTIMES, assert_agrees
from numpy.testing import assert_allclose, assert_array_equal

from stumpwise import AdaBoostRegressor, AdaBoostRegressorCV, AdditiveRegressor, ScorecardClassifier, load
from stumpwise.boosting.problem import Problem
from stumpwise.data import calendar
from stumpwise.data.inference import learn_schema


def seconds(when):
    return np.asarray((when - pd.Timestamp(0)).total_seconds())


def scattered(count, seed, years=3):
    offsets = np.random.default_rng(seed).integers(years * 365 * 86400, size=count)
    return pd.Timestamp("2021-01-01") + pd.to_timedelta(offsets, "s")


def demand(when):
    weekend, daytime = when.day_of_week > 4, (when.hour > 6) & (when.hour < 19)
    return 50.0 + 40 * daytime - 25 * weekend + 10 * (when.day <= 5) + 15 * (when.month == 12)


def test_the_steps_agree_with_pandas_on_every_day_of_five_centuries():
    days = pd.date_range("1700-01-01", "2200-12-31")
    for when in (days, days - pd.Timedelta(1, "ms"), scattered(5000, 0)):
        in_leap_year = when.day_of_year + ((when.month > 2) & ~when.is_leap_year)
        found = calendar.calendar_of(seconds(when), list(calendar.PARTS))
        assert_array_equal(found, [when.hour, when.day_of_week, when.day, in_leap_year])
    assert np.isnan(calendar.calendar_of(np.array([np.nan, np.inf]), list(calendar.PARTS))).all()


@pytest.mark.parametrize(
    ("periods", "frequency", "parts"),
    [
        (20, "h", ()),
        (72, "h", ("hour",)),
        (20, "D", ("weekday",)),
        (300, "D", ("weekday", "day_of_month")),
        (100, "W", ("day_of_month", "day_of_year")),
        (30, "MS", ("weekday", "day_of_year")),
    ],
)
def test_a_column_gets_the_parts_that_vary_and_come_round(periods, frequency, parts):
    schema, X = learn_schema(pd.DataFrame({"when": pd.date_range("2024-01-01", periods=periods, freq=frequency)}))
    assert schema.calendar.get(0, ()) == parts and X.shape[1] == 1 + len(parts)


def test_a_zoned_time_is_on_the_clock_of_utc():
    when = pd.date_range("2024-01-01", periods=72, freq="h", tz="Asia/Tokyo")
    assert_array_equal(learn_schema(pd.DataFrame({"when": when}))[1][:, 1], when.tz_convert("UTC").hour)


@pytest.mark.parametrize("part", calendar.PARTS)
def test_a_range_reads_back(part):
    first, count = calendar.PARTS[part].first, len(calendar.PARTS[part].names)
    edges = [first, first + 2, first + count - 2]
    ranges = [calendar.parse_range(part, words.upper()) for words in calendar.describe_ranges(part, edges)]
    assert ranges == list(zip([-np.inf, *edges], [*edges, np.inf], strict=True))


@pytest.mark.parametrize("words", ["Sunday to Monday", "Monday or Friday", "Mon", ""])
def test_what_is_no_range_is_refused(words):
    with pytest.raises(ValueError, match="is not a range like 'Tuesday to Thursday', between Monday and Sunday"):
        calendar.parse_range("weekday", words)


@pytest.mark.parametrize("kind", [AdaBoostRegressorCV, AdditiveRegressor])
def test_later_rows_are_forecast_and_explained(kind, tmp_path):
    when = scattered(4000, 0).sort_values()
    X, y = pd.DataFrame({"when": when}), demand(when) + np.random.default_rng(0).normal(size=4000)
    model = kind(random_state=0).fit(X[:3200], y[:3200])
    assert model.score(X[3200:], y[3200:]) > 0.98
    assert model.contributions(X).shape == (4000, 2)
    assert_allclose(model.contributions(X).sum(axis=1), model.predict(X))
    assert model.importance().ranking[0].name == "when (hour)"
    assert "when (weekday)" in model.terms() and "Saturday" in str(model.why(X[when.day_of_week == 5]))
    model.report(tmp_path / "report.html", X, y)
    assert "when (time of year)" in (tmp_path / "report.html").read_text("utf-8")


def test_rules_and_the_scorecard_name_the_parts():
    when = scattered(2000, 1)
    model = AdaBoostRegressor(algorithm="squared", max_depth=1, n_estimators=6).fit(
        pd.DataFrame({"when": when}), demand(when)
    )
    assert "when (weekday) is Saturday or Sunday" in str(model.rules())
    labels = {steps.name: steps.labels for steps in model.scorecard().columns}
    assert labels["when (weekday)"] == ["Monday to Friday", "Saturday or Sunday", "missing"]
    assert labels["when (hour)"] == ["00:00 to 06:59", "07:00 to 18:59", "19:00 to 23:59", "missing"]


def test_a_days_accidents_weigh_less_on_later_rows_than_with_random_folds(monkeypatch):
    when = pd.date_range("2024-01-01", periods=150 * 24, freq="h")
    X, pattern = pd.DataFrame({"when": when}), 3.0 * (when.hour > 11)

    def later_error():
        targets = pattern + np.random.default_rng(0).normal(size=(4, 150)).repeat(24, axis=1)
        models = [AdditiveRegressor(random_state=0).fit(X[:2400], y[:2400]) for y in targets]
        return np.mean([np.square(model.predict(X[2400:]) - pattern[2400:]) for model in models])

    by_stretches = later_error()
    monkeypatch.setattr(Problem, "tuning_splitter", Problem.splitter)
    assert by_stretches < 0.7 * later_error()


@pytest.mark.parametrize("run", RUNTIMES)
def test_exports_find_the_calendar_from_the_one_input(run, tmp_path):
    def table(seed, years):
        X = pd.DataFrame(
            {"x": np.arange(1500) % 3, "sent": scattered(1500, seed, years), "due": scattered(1500, seed + 9)}
        )
        return X.assign(sent=X.sent.mask(X.index % 50 == 0))

    X = table(0, 3)
    y = demand(pd.DatetimeIndex(X.sent)) + 9 * (X.due.dt.day > 20)
    model = AdaBoostRegressor(algorithm="poisson", n_estimators=15).fit(X, y)
    assert {entry.name for entry in model.importance().ranking} >= {"sent (time of year)", "due (day of month)"}
    new = table(1, 150)
    new = new.assign(sent=new.sent - pd.Timedelta(days=30000), due=new.due.dt.floor("D") - pd.Timedelta(1, "ms"))
    assert_agrees(run, model, new, tmp_path)


def test_a_card_names_the_parts_that_matter_and_reads_them_back(tmp_path):
    when, random = scattered(6000, 2), np.random.default_rng(0)
    X = pd.DataFrame({"applied": when, "visit (hour)": random.choice(["a", "b", "c"], 6000)})
    y = random.random(6000) < 0.1 + 0.3 * (when.day_of_week > 4) + 0.2 * (when.hour < 5) + 0.2 * (X.iloc[:, 1] == "a")
    card = ScorecardClassifier(bad=True, random_state=0).fit(X, y)
    card.save(path := tmp_path / "card.csv")
    text = path.read_text()
    assert "applied (weekday),is Saturday or Sunday," in text and "applied (hour),is 06:00 to 22:59," in text
    assert "day of month" not in text
    assert_array_equal(load(path).points(X), card.points(X))
    assert "applied (weekday)" in card.reasons(X, 2)
    for run in RUNTIMES:  # SQL gives the points too
        assert_allclose(run(card, X[:200], tmp_path)[1][:, :2], card.predict_proba(X[:200]))
    path.write_text(text.replace("is Saturday or Sunday", "is Sunday"))
    with pytest.raises(ValueError, match="leave a gap"):
        load(path)


CLOCKS = {
    "18:30:05": lambda when: pd.DataFrame({"at": when.strftime("%H:%M:%S")}),
    "06:30:05 PM": lambda when: pd.DataFrame({"at": when.strftime("%I:%M:%S %p")}),
    "objects": lambda when: pd.DataFrame({"at": when.time}),
    "polars": lambda when: pl.DataFrame({"at": when.time.tolist()}),
    "arrow": lambda when: pa.table({"at": when.time.tolist()}),
}


@pytest.mark.parametrize("form", CLOCKS.values(), ids=CLOCKS)
def test_a_time_of_day_is_a_duration_since_midnight(form):
    when = scattered(500, 0)
    schema, X = learn_schema(form(when))
    assert schema.times == {0: "duration"}
    assert_array_equal(X[:, 0], seconds(when) % 86400)
    for other in CLOCKS.values():
        assert_array_equal(schema.encode(other(when)), X)


@pytest.mark.parametrize("cells", [["59:30", "1:02:03"], ["16:10", "4:3"], ["10:30", "closed"], ["10:75", "10:30"]])
def test_what_may_be_no_time_of_day_stays_categories(cells):
    assert learn_schema(pd.DataFrame({"at": cells * 20}))[0].kind(0) == "category"


def test_a_period_is_its_start():
    periods = pd.Series([*pd.period_range("2020-01-01", periods=30, freq="M"), pd.NaT])
    schema, X = learn_schema(pd.DataFrame({"when": periods}))
    assert "day_of_year" in schema.calendar[0]
    assert_array_equal(X, schema.encode(pd.DataFrame({"when": periods.dt.to_timestamp()})))


def test_a_pair_may_name_the_parts():
    when = scattered(3000, 0)
    X, y = pd.DataFrame({"when": when}), 1.0 * ((when.hour > 11) ^ (when.day_of_week > 3))
    assert (
        AdditiveRegressor(interactions=[("when (hour)", "when (weekday)")], random_state=0).fit(X, y).score(X, y) > 0.9
    )


def test_a_column_named_like_a_part_keeps_its_own_term():
    when = scattered(1000, 0)
    X = pd.DataFrame({"when": when, "when (hour)": np.arange(1000) % 2})
    terms = AdditiveRegressor(random_state=0).fit(X, demand(when) + 9 * X["when (hour)"]).terms()
    assert len(terms["when (hour)"]) == 3 < len(terms["when (hour) of the date"])
