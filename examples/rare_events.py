"""Find a class that is 2% of the rows."""

from sklearn.datasets import make_classification
from sklearn.metrics import precision_score, recall_score
from sklearn.model_selection import train_test_split

from stumpwise import AdaBoostClassifier

X, y = make_classification(30_000, weights=[0.98], flip_y=0, random_state=0)
X, X_test, y, y_test = train_test_split(X, y, random_state=0)

for settings in ({}, {"class_weight": "balanced"}, {"sampling": "balanced"}):
    found = AdaBoostClassifier(n_estimators=100, random_state=0, **settings).fit(X, y).predict(X_test)
    print(f"recall {recall_score(y_test, found):.0%}, precision {precision_score(y_test, found):.0%}", settings)
