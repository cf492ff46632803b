import pickle
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from explained_models import KINDS, booster, kind_name, mixed

from stumpwise import AdditiveClassifier, ScorecardClassifier

MARKUP = '</td><img src=x id="ours">$a$&amp;'


class Shown(HTMLParser):
    """The tags and the tables' cells that a browser would find."""

    def __init__(self, result):
        super().__init__()
        self.tags, self.lines, self.last = set(), [], None
        self.feed(result._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.last = tag
        if tag == "tr":
            self.lines.append([])
        elif tag in ("td", "th"):
            self.lines[-1].append("")

    def handle_endtag(self, tag):
        self.last = None

    def handle_data(self, text):
        if self.last in ("td", "th"):
            self.lines[-1][-1] += text


def results(model, X, y):
    return [model.rules(), model.importance(), model.hardest_rows(X, y), model.why(X), model.contributions(X, "votes")]


def assert_shows_and_converts(result):
    ours, theirs = result.to_polars(), result.to_pandas()
    assert len(Shown(result).lines) > 1 and len(ours) == len(theirs) > 0 and pl.Object not in ours.dtypes
    for name in theirs:
        assert ours[name].to_list() == theirs[name].tolist()


@pytest.mark.parametrize(("task", "options"), KINDS[::3] + KINDS[-5:], ids=kind_name)
def test_every_result_of_every_model_shows_and_converts(task, options):
    X, y = mixed(task)
    model = booster(task, **options).fit(X, y)
    for result in *results(model, X, y), model.trace(X, y), *([] if task == "amount" else [model.scorecard()]):
        assert_shows_and_converts(result)


@pytest.mark.parametrize("model", [AdditiveClassifier(random_state=0), ScorecardClassifier(bad="no", random_state=0)])
def test_so_do_an_additive_models(model):
    X, y = mixed("two")
    for result in results(model.fit(X, y), X, y):
        assert_shows_and_converts(result)


def test_frames_hold_the_unrounded_figures():
    X, y = mixed("two")
    model = booster("two").fit(X, y)
    assert list(model.rules().to_polars().iter_rows()) == list(model.rules())
    assert model.trace(X, y).to_pandas().alpha.tolist() == model.trace(X, y).alpha.tolist()
    shares = model.importance().to_pandas().set_index("column").share
    np.testing.assert_array_equal(shares.reindex(X.columns, fill_value=0), model.importance().shares)
    assert model.why(X).to_pandas().points.sum() == pytest.approx(model.why(X).accounts[0].total)
    hard = model.hardest_rows(X, y).to_pandas()
    assert hard.actual.tolist() == y[hard.row].tolist()
    assert hard.predicted.tolist() == model.predict(X)[hard.row].tolist()
    assert hard.margin.tolist() == model.margins(X, y)[hard.row].tolist()


def test_markup_stays_text():
    X, y = mixed("many")
    X = X.rename(columns={"a": MARKUP}).replace({"red": MARKUP}).set_axis([f"{MARKUP}{k}" for k in range(len(y))])
    y = np.where(y == "top", MARKUP, y)
    model = booster("many", multi_class="ovr").fit(X, y)
    for result in *results(model, X, y), model.trace(X, y), model.scorecard():
        shown = Shown(result)
        assert shown.tags <= {"div", "p", "table", "thead", "tbody", "tr", "th", "td"}
        assert any(MARKUP in cell for line in shown.lines for cell in line)


def test_a_long_or_wide_result_is_cut_but_its_frame_is_whole():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(2000, 80)), random.integers(9, size=2000)
    model = booster("many", n_estimators=70, max_depth=7).fit(X, y)
    values = model.contributions(X[:100])
    assert "60 of 900 rows and 30 of 83 columns" in values._repr_html_() and values.to_polars().shape == (900, 83)
    pairs = booster("many", multi_class="ovo", n_estimators=70).fit(X, y).trace(X, y)
    assert pairs.to_polars()["problem"].n_unique() == 36
    for result in values, model.rules(), model.importance(), model.hardest_rows(X, y, 2000), pairs:
        assert len(result._repr_html_()) < 200_000 and "to_pandas()" in result._repr_html_()


def test_contributions_keep_the_frames_labels():
    X, y = mixed("many")
    X = X.rename(columns={"a": "base", "b": "score"}).set_axis(pd.RangeIndex(500, 740, name="customer"))
    values = booster("many").fit(X, y).contributions(X)
    frame = values.to_pandas()
    assert list(frame) == [*X, "_base"] and frame.index.names == ["customer", "_score"]
    np.testing.assert_array_equal(frame.loc[507, "mid"], values[7, :, 1])
    assert booster("two").fit(X, y == "mid").contributions(X).to_pandas().index.equals(X.index)


def test_contributions_are_still_an_array():
    X, y = mixed("two")
    values = booster("two").fit(X, y).contributions(X)
    plain = np.array(values)
    for made in values[:, :-1], values.sum(axis=1), np.abs(values), values * 2, next(iter(values)), values @ plain.T:
        assert type(made) is np.ndarray
    assert type(values.sum()) is type(values.mean()) is type(values[0, 0]) is np.float64
    assert repr(values) == repr(plain) and str(values) == str(plain)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(values)), plain)
    assert values.T._repr_html_() is None
    with pytest.raises(ValueError, match="only the array that contributions returned"):
        values.T.to_pandas()


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(np.arange(240)[::-1]),
        pd.Index([f"c{k}" for k in range(240)], name="margin"),
        pd.date_range("2024-01-01", periods=240, name="day"),
        pd.date_range("2024-01-01", periods=240, tz="Asia/Tokyo"),
        pd.MultiIndex.from_product([range(24), list("abcdefghij")], names=["shop", None]),
    ],
)
def test_the_hardest_rows_go_by_the_frames_index(index):
    X, y = mixed("two")
    X = X.set_axis(index)
    hard = booster("two").fit(X, y).hardest_rows(X, y)
    frame = hard.to_pandas()
    assert frame.set_index(list(frame)[1:-3]).index.tolist() == index[hard.rows].tolist()
    assert frame.margin.tolist() == hard.values.tolist() and Shown(hard).lines == hard.table()
    assert_shows_and_converts(hard)


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pl.Series, pa.array])
def test_or_by_given_ids(form):
    X, y = mixed("two")
    model, ids = booster("two").fit(X, y), [2**60 + k for k in range(240)]
    hard = model.hardest_rows(X, y, ids=form(ids))
    assert hard.to_polars()["id"].to_list() == [ids[row] for row in hard.rows] and str(ids[hard.rows[0]]) in str(hard)
    assert model.hardest_rows(X, y).ids == {}
    assert list(model.hardest_rows(X, y, ids=X[["colour", "a"]]).to_pandas())[:3] == ["row", "colour", "a"]
    with pytest.raises(ValueError, match="each of the 240 rows"):
        model.hardest_rows(X, y, ids=form(ids[1:]))
