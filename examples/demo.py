"""Textbook AdaBoost, round by round, on a question that no single rule can answer. `make demo` runs this."""

from pathlib import Path

import numpy as np
import polars as pl

from stumpwise import AdaBoostClassifier

flowers = pl.read_csv(Path(__file__).with_name("iris.csv"))
X = flowers.drop("species")
y = np.where(flowers["species"] == "versicolor", "versicolor", "other")
unseen = np.arange(len(y)) % 3 == 2
X_train, y_train, X_test, y_test = X.filter(~unseen), y[~unseen], X.filter(unseen), y[unseen]

# Textbooks pick the rule with the least weighted error. The default, Gini impurity, is scikit-learn's.
model = AdaBoostClassifier(n_estimators=10, criterion="error").fit(X_train, y_train)
trace = model.trace(X_train, y_train)
scores = list(model.staged_score(X_test, y_test))

print(f"""AdaBoost: is this iris a versicolor?

Versicolor lies between the two other species, so no single cut can pick it out. AdaBoost lets many cuts vote.
It learns here from {len(y_train)} flowers, which start with equal weights. Each round it

  1. finds the rule with the least weighted error ε,
  2. gives that rule a vote of weight α = ½ ln((1 − ε) / ε), and
  3. makes the flowers that the rule got wrong weigh more, so that the next rule attends to them.

{"right, by the vote so far":>101}
round  {"rule":<52}{"ε":>6}{"α":>7}  training flowers    new ones""")
for rule, error, wrong, score in zip(model.rules(), trace.error, trace.train_error, scores, strict=True):
    print(f"{rule.round:>5}  {rule.text:<52}{error:6.3f}{rule.alpha:7.3f}{1 - wrong:18.0%}{score:12.0%}")

print(f"""
On {len(y_test)} flowers that it never saw, the vote of {len(scores)} rules is right for {scores[-1]:.0%}.
The first rule alone is right for {scores[0]:.0%}, and always answering "other" for {np.mean(y_test == "other"):.0%}.

Try next, after `source .venv/bin/activate`:
  stumpwise fit examples/iris.csv --model iris.json --report iris.html   all three species, tuned, with charts
  stumpwise explain iris.json examples/iris.csv --row 71                 why one flower got its answer
  stumpwise fit YOUR.csv --target COLUMN                                 your own table
docs/tutorial.md works through the arithmetic, and examples/demo.py is this program.""")
