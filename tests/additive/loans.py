"""Made-up loans with every kind of column, and a card that is written by hand."""

import functools

import numpy as np
import pandas as pd

from stumpwise import ScorecardClassifier

BY_HAND = '''\
column,bin,points,rows,bad rate
(bad class),"is ""default""",,,
(good class),"is ""paid""",,,
(base score),,600,,
(good to bad odds at the base score),4 to 1,,,
(points to double the odds),,20,,
(starting points),,540,,
age,<= 30,0,100,0.3
age,> 30 and < 50,20,200,0.2
age,>= 50,40,100,0.1
age,missing,-20,0,
home,"is ""own"" or ""parents""",40,250,0.1
home,"is ""rent""",0,150,0.3
home,missing or new,20,0,
'''


def rows(n_rows=3000, seed=0):
    random = np.random.default_rng(seed)
    age, debt, days = random.integers(18, 80, n_rows), random.lognormal(8, 1, n_rows), random.integers(900, size=n_rows)
    home, branch, wait = (
        random.integers(5, size=n_rows),
        random.integers(4, size=n_rows),
        random.integers(60, size=n_rows),
    )
    no_debt, no_home, insured = random.random((3, n_rows)) < [[0.1], [0.05], [0.4]]
    risk = np.square(age - 50) / 500 + np.where(no_debt, 1, np.log(debt) - 8) + days / 500 + wait / 40
    risk += np.where(no_home, 3, home / 2) + branch % 2 - insured - 5
    X = pd.DataFrame(
        {
            "age": age,
            "debt": np.where(no_debt, np.nan, debt),
            "=home": pd.Series(np.array(["1-2", "=SUM(A1)", 'a "b" or c', "x;=1+1", "Zürich"])[home]).mask(no_home),
            "SEPT2": pd.Categorical(10 * branch),
            "insured": insured,
            "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
            "wait": pd.to_timedelta(wait, "D"),
            "constant": 1,
        }
    )
    return X, np.where(random.logistic(size=n_rows) < risk, "default", "paid")


def new_rows():
    X = rows(300, seed=1)[0]
    X.loc[::9, "=home"] = "boat"
    gaps = np.random.default_rng(0).random(X.shape) < 0.1
    return X.mask(gaps & (X.columns != "insured"))


@functools.cache
def fitted(bad="default"):
    return ScorecardClassifier(bad=bad, random_state=0).fit(*rows())


CODES = {"months": [-7, 0, [96, 98]]}


def coded_rows(n_rows=4000, seed=0):
    """The risk falls with the months since a late payment, but not at their codes, which lie among and around them."""
    random = np.random.default_rng(seed)
    codes = random.choice([np.nan, -7, 0, 96, 98], n_rows, p=[0.55, 0.25, 0.1, 0.05, 0.05])
    months, debt, age = random.integers(1, 120, n_rows), random.normal(size=n_rows), random.integers(18, 80, n_rows)
    risk = np.select([codes == -7, codes == 0, codes > 90], [-3, -2, 1], -months / 50) + debt / 2 - (age - 40) / 40
    X = pd.DataFrame({"months": np.where(np.isnan(codes), months + 3 * (months > 95), codes), "debt": debt, "age": age})
    return X, random.logistic(size=n_rows) < risk
