"""Two ways to cope with wrong labels: cap the weights, or drop the hardest rows and refit."""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from stumpwise import AdaBoostClassifier

X, X_test, y, y_test = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)
flipped = np.random.default_rng(0).random(len(y)) < 0.2
y = y ^ flipped

plain = AdaBoostClassifier(n_estimators=300).fit(X, y)
capped = AdaBoostClassifier(n_estimators=300, max_weight=1).fit(X, y)

# A model that is too simple to memorise the wrong labels disagrees with them.
doubted = AdaBoostClassifier(n_estimators=20).fit(X, y).margins(X, y) < 0
cleaned = AdaBoostClassifier(n_estimators=300).fit(X[~doubted], y[~doubted])

print(f"{flipped[doubted].mean():.0%} of the {doubted.sum()} doubted rows had been flipped")
for name, model in {"plain": plain, "capped": capped, "cleaned": cleaned}.items():
    print(f"{name}: {model.score(X_test, y_test):.1%} right")
