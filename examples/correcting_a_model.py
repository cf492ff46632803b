"""Teach a deployed model the cases that it gets wrong, leaving its other answers as they are."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from stumpwise import AdaBoostClassifier, load

random = np.random.default_rng(0)
old = pd.DataFrame({"amount": random.lognormal(4, 1, 2000), "channel": random.choice(["shop", "web"], 2000)})
old_fraud = (old.amount > 300) & (old.channel == "web")
new = pd.DataFrame({"amount": random.lognormal(2, 0.3, 200), "channel": "gift card"})
new_fraud = np.ones(len(new), bool)

with tempfile.TemporaryDirectory() as folder:
    AdaBoostClassifier(algorithm="gentle", n_estimators=20).fit(old, old_fraud).save(Path(folder, "model.json"))
    model = load(Path(folder, "model.json"))
print(f"Before: {model.score(new, new_fraud):.0%} of the gift cards right")

# Twenty cases have been reported. The old rows show what must not change.
model.mend(new[:20], new_fraud[:20], X_old=old, y_old=old_fraud)
later = model.score(new[20:], new_fraud[20:])
print(f"After: {later:.0%} of the gift cards that were not reported, and {model.score(old, old_fraud):.0%} of the old")
