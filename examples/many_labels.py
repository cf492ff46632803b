"""Give each row any number of labels, with AdaBoost.MH."""

from sklearn.datasets import make_multilabel_classification
from sklearn.metrics import hamming_loss

from stumpwise import AdaBoostClassifier

X, labels = make_multilabel_classification(3000, n_classes=6, random_state=0)
model = AdaBoostClassifier(algorithm="gentle", n_estimators=200).fit(X[:2000], labels[:2000])

print(f"{hamming_loss(labels[2000:], model.predict(X[2000:])):.1%} of the labels are wrong")
print("One row's labels:", labels[2000], "and their probabilities:", model.predict_proba(X[2000:2001])[0].round(2))
