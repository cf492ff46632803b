"""Rank films for one viewer by the chance that they will like each."""

import numpy as np
import pandas as pd

from stumpwise import AdaBoostClassifier

random = np.random.default_rng(0)
films = pd.DataFrame(
    {"genre": random.choice(["comedy", "drama", "horror"], 40), "minutes": random.integers(80, 180, 40)}
)
views = films.sample(5000, replace=True, random_state=0).assign(age=random.integers(16, 80, 5000))
taste = np.where(views.age < 35, views.genre == "horror", views.genre == "drama") - views.minutes / 300
liked = taste + random.normal(0, 0.4, len(views)) > 0

model = AdaBoostClassifier(algorithm="logit", max_depth=3, learning_rate=0.2).fit(views, liked)
chances = model.predict_proba(films.assign(age=22))[:, 1]
print(films.assign(chance=chances.round(2)).nlargest(5, "chance"))
