"""Teach a deployed model the cases that it gets wrong, leaving its learners as they are."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from stumpwise import AdaBoostClassifier, load

random = np.random.default_rng(0)
old = pd.DataFrame({"amount": random.lognormal(4, 1, 2000), "channel": random.choice(["shop", "web"], 2000)})
old_fraud = (old.amount > 300) & (old.channel == "web")
new = pd.DataFrame({"amount": random.lognormal(2, 0.3, 50), "channel": "gift card"})
new_fraud = np.ones(len(new), bool)

with tempfile.TemporaryDirectory() as folder:
    AdaBoostClassifier(algorithm="gentle", n_estimators=20).fit(old, old_fraud).save(Path(folder, "model.json"))
    model = load(Path(folder, "model.json"))
print(f"Before: {model.score(new, new_fraud):.0%} of the new cases right")

# The old rows go in too, so that the new rounds keep them right.
model.set_params(warm_start=True, n_estimators=len(model) + 60)
model.fit(pd.concat([old, new]), np.concatenate([old_fraud, new_fraud]))
print(f"After: {model.score(new, new_fraud):.0%} of the new cases, and {model.score(old, old_fraud):.0%} of the old")
