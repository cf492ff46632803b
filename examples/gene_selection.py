"""Tell two leukaemias apart by a few of 7,129 genes, on Golub's 38 training and 34 test samples."""

import numpy as np
import pandas as pd
from real_data import data_file
from sklearn.base import clone
from sklearn.metrics import get_scorer
from sklearn.model_selection import StratifiedShuffleSplit

from stumpwise import AdaBoostClassifier

samples = pd.read_csv(data_file("tables/golub_leukemia.csv.gz"))
X, y = samples.drop(columns="target").to_numpy(), samples.target.to_numpy()
X_train, y_train, X_test, y_test = X[:38], y[:38], X[38:], y[38:]


def tested(model):
    model.fit(X_train, y_train)
    return np.count_nonzero(model.feature_importances_), get_scorer("roc_auc")(model, X_test, y_test)


# Among so many genes, one splits 38 samples perfectly, and every round chooses it again.
print("Every gene on offer: {} chosen, test AUC {:.3f}".format(*tested(AdaBoostClassifier(algorithm="gentle"))))

# So each of the 50 rounds is offered 84 genes at random. Chosen by cross-validation on the training samples.
model = AdaBoostClassifier(algorithm="gentle", learning_rate=0.5, max_features="sqrt", random_state=0)
print("A few on offer: {} chosen, test AUC {:.3f}".format(*tested(model)))
scores = [tested(clone(model).set_params(random_state=seed))[1] for seed in range(20)]
print(f"Over 20 seeds: {np.mean(scores):.3f} (from {min(scores):.3f} to {max(scores):.3f})")

# One fit's genes are partly luck. Those to follow up are chosen from resample after resample, with other draws in each.
resamples = StratifiedShuffleSplit(100, train_size=0.8, random_state=0).split(X_train, y_train)
chosen = [
    clone(model).set_params(random_state=seed).fit(X_train[rows], y_train[rows]).feature_importances_ > 0
    for seed, (rows, _) in enumerate(resamples)
]
shares = pd.DataFrame(chosen, columns=samples.columns.drop("target")).mean()
print(f"\nShare of 100 resamples in which a gene is chosen; by chance, {shares.mean():.1%}:")
print(shares.nlargest(10).to_string(float_format="{:.0%}".format))
