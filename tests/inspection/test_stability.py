import numpy as np
import pandas as pd
import pytest
from additive.loans import CODES, coded_rows, fitted, rows
from explained_models import KINDS, booster, kind_name, mixed
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import GaussianNB

from stumpwise import AdaBoostClassifier, AdditiveClassifier


def slow_psi(old, new):
    """From each row's bin."""
    counts = pd.concat([pd.Series(own).value_counts(dropna=False) for own in (old, new)], axis=1).fillna(0.5)
    before, after = counts.iloc[:, 0] / len(old), counts.iloc[:, 1] / len(new)
    return ((after - before) * np.log(after / before)).sum()


def by_tenths(old, new):
    edges = [-np.inf, *np.unique(np.nanquantile(old, np.arange(1, 10) / 10, method="inverted_cdf")), np.inf]
    return slow_psi(*(pd.cut(np.asarray(own), edges, labels=False) for own in (old, new)))


def test_the_figures_are_those_of_the_formula_and_the_shifts_add_up():
    (old, y), new = rows(), rows(2000, seed=1)[0]
    new = new.assign(debt=new.debt * 1.5, insured=new.insured | (new.age < 40))
    model = AdaBoostClassifier(algorithm="logit", max_depth=3).fit(old, y)
    found = model.stability(old, new).to_pandas().set_index("column")
    assert found.psi["debt"] == pytest.approx(by_tenths(old.debt, new.debt))
    assert found.psi["insured"] == pytest.approx(slow_psi(old.insured, new.insured))
    assert found.psi["(score)"] == pytest.approx(by_tenths(*map(model.decision_function, (old, new))))
    before, after = (model.contributions(X, to="log_odds")[:, :-1].sum(axis=1).mean() for X in (old, new))
    assert found["shift"].iloc[0] == pytest.approx(after - before) == found["shift"][1:].sum()
    assert found.index[1:3].tolist() == ["debt", "insured"] and found.psi["constant"] == 0


def test_a_cards_columns_keep_its_bins_and_its_shifts_are_points():
    card, old = fitted(), rows()[0]
    new = old.assign(age=12 * old.age)
    found, table = card.stability(old, new), card.terms()["age"]
    edges = [-np.inf, *table["up_to"].drop_nulls(), np.inf]
    assert found.columns[0].name == "age" and "Large changes: age." in str(found)
    assert found.columns[0].psi == pytest.approx(slow_psi(*(pd.cut(X.age, edges, labels=False) for X in (old, new))))
    assert found.columns[0].shift == pytest.approx((card.points(new) - card.points(old)).mean()) == found.score.shift
    assert {line.psi for line in found.columns[1:]} == {0}


@pytest.mark.parametrize("kind", KINDS, ids=kind_name)
def test_any_model_notices_a_column_in_other_units(kind):
    task, parameters = kind
    (X, y), new = mixed(task, 600), mixed(task, 600, seed=1)[0]
    model = booster(task, **parameters).fit(X, y)
    name = X.columns[0]
    assert {line.change for line in model.stability(X, new).columns} == {"small"}
    first = model.stability(X, new.assign(**{name: new[name] + 12})).columns[0]
    assert (first.name, first.change) == (name, "large")


def test_a_learner_of_your_own():
    X, y = coded_rows()
    found = AdaBoostClassifier(GaussianNB(), n_estimators=3).fit(X, y).stability(X, X.assign(age=12 * X.age))
    assert found.columns[0][::2] == ("age", "large") and found.score.change == "large" and found.score.shift is None
    assert "age" in str(found) and "age" in found._repr_html_()


@pytest.mark.filterwarnings("ignore:.*blank")
def test_changes_that_tenths_alone_would_hide():
    X, y = coded_rows()
    X = X.assign(limit=np.where(X.index % 50, 0.7, 0.1), rate=(X.debt * 2).round() / 10)
    model = AdditiveClassifier(special_codes=CODES, categorical_features=[], random_state=0).fit(X, y)

    def changed(new):
        return [line.name for line in model.stability(X, new).columns if line.change != "small"]

    assert changed(X.assign(limit=X.limit / 2)) == ["limit"]
    assert changed(X.assign(months=X.months.replace(0, 0.5))) == ["months"]
    assert changed(X.assign(age=X.age.mask(X.index % 5 == 0))) == ["age"]
    assert changed(X.astype("float32")) == changed(X[:30]) == []


def test_text_and_sparse_tables():
    random = np.random.default_rng(0)
    words = random.choice(["good", "bad", "plain", "dull", "the", "film", "was", "very"], (800, 6))
    old = pd.DataFrame({"size": random.normal(size=800), "review": list(map(" ".join, words))})
    y, new = (words == "bad").any(axis=1), old.assign(review=old.review.str.replace("bad", "good"))
    first, second = AdaBoostClassifier(text_features=["review"]).fit(old, y).stability(old, new).columns
    assert (first.name, first.change, second.psi) == ("review", "large", 0)
    counts = CountVectorizer().fit(old.review)
    old, new = (sparse.csr_array(counts.transform(X.review)) for X in (old, new))
    model = AdaBoostClassifier().fit(old, y)
    assert model.stability(old, new).columns == model.stability(old.toarray(), new.toarray()).columns


def test_a_change_in_a_dates_calendar_stands_out():
    X = pd.DataFrame({"when": pd.date_range("2024-01-01", periods=5000, freq="h")})
    model = AdditiveClassifier(random_state=0).fit(X, X.when.dt.hour > 8)
    (column,) = model.stability(X, X.assign(when=X.when.dt.normalize())).columns
    assert (column.name, column.change) == ("when", "large")
