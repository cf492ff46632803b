"""Tell spam from 5,574 real text messages. A column of sentences needs no preparing."""

import numpy as np
import pandas as pd
from real_data import data_file
from sklearn.model_selection import StratifiedShuffleSplit

from stumpwise import AdaBoostClassifier

messages = pd.read_csv(data_file("tables/sms_spam.csv.gz"))
X, y = messages.drop(columns="target"), messages.target

# Chosen by cross-validation on the first split's training rows. Drawing words at random lets the rarer ones vote too.
model = AdaBoostClassifier(n_estimators=1000, algorithm="logit", learning_rate=0.3, max_features=0.05, random_state=0)

right, right_if_new = [], []
for train, test in StratifiedShuffleSplit(5, test_size=0.3, random_state=0).split(X, y):
    model.fit(X.iloc[train], y.iloc[train])
    hits = model.predict(X.iloc[test]) == y.iloc[test]
    right.append(hits.mean())
    right_if_new.append(hits[~X.iloc[test, 0].isin(X.iloc[train, 0])].mean())

print(f"Accuracy over five splits: {np.mean(right):.2%} (from {min(right):.2%} to {max(right):.2%})")
print(f"Without the messages that have a copy in training: {np.mean(right_if_new):.2%}")
print(f"Always answering ham: {np.mean(y == 'ham'):.2%}\n")
print(model.why(pd.DataFrame({X.columns[0]: ["You have won £500! Call 09061701461 to claim"]})))
