"""Scorecards beside optbinning's: their accuracy and speed, and the trade's figures on the same bins."""

import numpy as np
from scipy.stats import ks_2samp
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from benchmarks import data
from benchmarks.harness import Absent, best_time, ratio, seconds, warm_time
from stumpwise import ScorecardClassifier
from stumpwise.models.metrics import gini_and_ks

TABLE_NAMES = ("german_credit", "credit_data", "telco_churn", "lending_club", "adult", "give_me_some_credit")


def optbinning():
    try:
        import optbinning
    except ImportError:
        raise Absent("needs optbinning") from None
    return optbinning


def split(name):
    """With 1 for the rarer class."""
    X, y = data.table(name)
    y = np.asarray(y)
    labels, counts = np.unique(y, return_counts=True)
    y = (y == labels[counts.argmin()]).astype(int)
    return train_test_split(X, y, test_size=0.3, random_state=0, stratify=y)


def their_card(X, **binning):
    text = list(X.select_dtypes(exclude="number"))
    process = optbinning().BinningProcess(list(X), categorical_variables=text, **binning)
    scale = {"pdo": 20, "odds": 50, "scorecard_points": 600}
    return optbinning().Scorecard(process, LogisticRegression(max_iter=1000), "pdo_odds", scale)


def their_stability(card, X, X_test, y, y_test):
    """By tenths, as ours is. It needs labels."""
    monitoring = optbinning().scorecard.ScorecardMonitoring(card, psi_method="quantile", psi_n_bins=10)
    monitoring.fit(X_test, y_test, X, y)
    return monitoring


def beside_optbinning():
    """Test AUC and lines on a 70/30 split; and our time, and how many times faster that is, with both defaults."""
    for name in TABLE_NAMES:
        X, X_test, y, y_test = split(name)
        ours, theirs = ScorecardClassifier(bad=1, random_state=0), their_card(X)
        jobs = {
            "fit": (lambda: ours.fit(X, y), lambda: theirs.fit(X, y, metric_missing="empirical")),
            "points": (lambda: ours.points(X_test), lambda: theirs.score(X_test)),
            "stability": (
                lambda: ours.stability(X, X_test),
                lambda: their_stability(theirs, X, X_test, y, y_test),
            ),
        }
        times = {job: (warm_time(own)[0], best_time(other, 3)[0]) for job, (own, other) in jobs.items()}
        areas = (roc_auc_score(y_test, card.predict_proba(X_test)[:, 1]) for card in (ours, theirs))
        lines = sum(table.filter(table["rows"] > 0).height for table in ours.terms().values())
        yield {
            "table": name,
            "AUC, ours and theirs": "{:.4f}, {:.4f}".format(*areas),
            "lines with rows": f"{lines}, {(theirs.table('detailed')['Count'] > 0).sum()}",
        } | {job: f"{seconds(own)}, {ratio(other, own)}" for job, (own, other) in times.items()}


def same_bins():
    """The greatest differences from optbinning's figures, on the bins of the manual's card."""
    X, X_test, y, y_test = split("give_me_some_credit")
    codes = {name: [[96, 98]] for name in X if name.startswith("NumberOfTime")}
    ours = ScorecardClassifier(bad=1, special_codes=codes, bins={"age": [30, 40, 50, 60]}, random_state=0).fit(X, y)
    fixed = {}
    for term in ours.model_.terms:
        (axis,) = term.axes
        edges = np.nextafter(axis.edges, np.inf)  # their bins hold their lower edges
        fixed[X.columns[axis.feature]] = {
            "user_splits": edges,
            "user_splits_fixed": [True] * len(edges),
            "monotonic_trend": None,
            "special_codes": [96, 98] if axis.special else None,
        }
    theirs = their_card(X[list(fixed)], binning_fit_params=fixed)
    theirs.fit(X, y, metric_special="empirical", metric_missing="empirical")
    their_psi = their_stability(theirs, X, X_test, y, y_test).psi_variable_table().set_index("Variable")["PSI"]
    our_psi = {column.name: column.psi for column in ours.stability(X, X_test).columns}
    gaps = {"rows": [], "WoE": [], "IV": [], "PSI": []}
    for name, own in ours.terms().items():
        own, other = own.filter(own["rows"] > 0), theirs.table("detailed").query("Variable == @name and Count > 0")
        gaps["rows"] += list(own["rows"].to_numpy() - other["Count"])
        gaps["WoE"] += list(own["woe"].to_numpy() - other["WoE"])
        gaps["IV"].append(own["iv"].sum() - other["IV"].sum())
        if name not in codes and X[name].notna().all():  # their PSI counts codes and missing values in the first bin
            gaps["PSI"].append(our_psi[name] - their_psi[name])
    points = ours.points(X_test)
    found = gini_and_ks(y_test == 1, -points)
    gaps["Gini"] = [found["gini"] - (2 * roc_auc_score(y_test, -points) - 1)]
    gaps["KS"] = [found["ks"] - ks_2samp(points[y_test == 1], points[y_test == 0]).statistic]
    row = {figure: f"{np.abs(own).max():.1g}" for figure, own in gaps.items()}
    areas = (roc_auc_score(y_test, card.predict_proba(X_test)[:, 1]) for card in (ours, theirs))
    yield row | {"AUC, ours and theirs": "{:.4f}, {:.4f}".format(*areas)}


TABLES = [beside_optbinning, same_bins]
