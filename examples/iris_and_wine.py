"""A first model, and a tuned one, on two small tables."""

from sklearn.datasets import load_iris, load_wine
from sklearn.model_selection import train_test_split

from stumpwise import AdaBoostClassifier, AdaBoostClassifierCV

for load in (load_iris, load_wine):
    table = load(as_frame=True)
    X, X_test, y, y_test = train_test_split(table.data, table.target_names[table.target], random_state=0)
    stumps = AdaBoostClassifier(n_estimators=5).fit(X, y)
    tuned = AdaBoostClassifierCV(random_state=0).fit(X, y)
    print(stumps.rules())
    print(f"Five stumps: {stumps.score(X_test, y_test):.0%} right. Tuned: {tuned.score(X_test, y_test):.0%}.\n")
