"""Draws docs/images/boosting.png: stumps closing in on a disc of made-up points."""

import sys

import numpy as np
from matplotlib import pyplot

from stumpwise import AdaBoostClassifier

X = np.random.default_rng(3).uniform(-1, 1, (120, 2))
y = np.where(np.hypot(*X.T) < 0.72, "inside", "outside")
model = AdaBoostClassifier(criterion="error", n_estimators=200, target_error=0).fit(X, y)

figure, axes = pyplot.subplots(1, 4, figsize=(10, 2.9), layout="constrained")
model.plot_rounds(X, y, [1, 5, 20, len(model)], ax=axes)
for ax in axes:
    ax.set(xlabel="", ylabel="", xticks=[], yticks=[], aspect="equal")
axes[-1].get_legend().remove()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "boosting.png", dpi=100)
