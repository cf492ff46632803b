"""Tell two leukaemias apart by 50 of 7,129 genes, on Golub's 38 training and 34 test samples."""

import numpy as np
import pandas as pd
from real_data import data_file
from sklearn.metrics import get_scorer
from sklearn.model_selection import StratifiedShuffleSplit

from stumpwise import AdaBoostClassifier

samples = pd.read_csv(data_file("tables/golub_leukemia.csv.gz"))
X, y = samples.drop(columns="target").to_numpy(), samples.target.to_numpy()
X_train, y_train, X_test, y_test = X[:38], y[:38], X[38:], y[38:]
auc = get_scorer("roc_auc")


def shares_of_resamples(seed):
    """How often each gene is chosen. One fit's genes are partly luck, since each round is offered 84 at random."""
    draws = np.random.RandomState(seed)
    model = AdaBoostClassifier(
        algorithm="gentle", learning_rate=0.5, max_features="sqrt", calibration="training", random_state=draws
    )
    resamples = StratifiedShuffleSplit(100, train_size=0.8, random_state=draws).split(X_train, y_train)
    return np.mean([model.fit(X_train[rows], y_train[rows]).feature_importances_ > 0 for rows, _ in resamples], axis=0)


def panel_auc(shares, seed):
    """Of the 50 genes that were chosen most often. Each round is offered just one, so that all get a say."""
    panel = np.argsort(-shares, kind="stable")[:50]
    model = AdaBoostClassifier(
        algorithm="gentle", n_estimators=500, learning_rate=0.1, max_features=1, random_state=seed
    )
    return auc(model.fit(X_train[:, panel], y_train), X_test[:, panel], y_test)


# Among so many genes, one splits 38 samples perfectly, and every round chooses it again.
greedy = AdaBoostClassifier(algorithm="gentle").fit(X_train, y_train)
chosen = np.count_nonzero(greedy.feature_importances_)
print(f"Every gene on offer: {chosen} chosen, test AUC {auc(greedy, X_test, y_test):.3f}")

# This method and its settings were chosen by cross-validation on the training samples.
shares = shares_of_resamples(seed=0)
print(f"The 50 steadiest genes: test AUC {panel_auc(shares, seed=0):.3f}")
print(f"\nShare of 100 resamples in which a gene is chosen; by chance, {shares.mean():.1%}:")
print(pd.Series(shares, samples.columns.drop("target")).nlargest(10).to_string(float_format="{:.0%}".format))
