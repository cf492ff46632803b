"""Rank films for each viewer, on MovieLens. The last fifth of each viewer's ratings is held out.

Boosting cannot learn 9,000 films' ids from 100,000 ratings. It blends features that sum up the other ratings.
"""

from importlib.util import find_spec

import numpy as np
import pandas as pd
from real_data import data_file
from scipy.sparse import csr_array
from scipy.stats import sem
from sklearn.metrics import ndcg_score
from sklearn.model_selection import KFold

from stumpwise import AdaBoostRegressor


def read_ratings():
    ratings = pd.read_csv(data_file("tables/movielens.csv.gz")).rename(columns={"target": "rating"})
    ratings["user"], ratings["film"] = (ratings[name].astype("category").cat.codes for name in ("userId", "movieId"))
    return ratings.sort_values(["user", "timestamp"], kind="stable")


def split_by_time(ratings):
    late = ratings.groupby("user").timestamp.rank(method="first", pct=True) > 0.8
    return ratings[~late], ratings[late]


def shrunk_mean(values, keys, wanted, prior):
    """The mean for each wanted key, as if it had `prior` more values of zero."""
    groups = values.groupby(keys)
    return wanted.map(groups.sum() / (groups.size() + prior)).fillna(0)


def film_mean(known, asked, prior=5):
    return shrunk_mean(known.rating - known.rating.mean(), known.film, asked.film, prior)


def by_user(known, values, shape):
    return csr_array((values, (known.user, known.film)), shape).toarray()


def features(known, asked):
    """What the known ratings say of each viewer and film that is asked about."""
    centred = known.rating - known.rating.mean()
    above_film = centred - film_mean(known, known)
    above_user = centred - shrunk_mean(above_film, known.user, known.user, 5)
    surprise = above_user - shrunk_mean(above_user, known.film, known.film, 5)
    both = pd.concat([known, asked])
    shape = both.user.max() + 1, both.film.max() + 1
    seen, surprises = by_user(known, np.ones(len(known)), shape), by_user(known, surprise, shape)

    # Viewers whose surprises agree, weighing in on the film.
    lengths = np.linalg.norm(surprises, axis=1, keepdims=True) + 1
    alike = (surprises / lengths) @ (surprises / lengths).T
    np.fill_diagonal(alike, 0)
    neighbours = (alike @ surprises) / (np.abs(alike) @ seen + 0.3)

    # The viewer's surprises at films of the same genres and decade, by a ridge regression for each viewer.
    films = both.drop_duplicates("film").set_index("film").reindex(range(shape[1]))
    traits = np.hstack([films.genres.str.get_dummies("|"), pd.get_dummies(films.year // 10)]).astype(float)
    ridge = 15 * np.eye(traits.shape[1])
    tastes = [
        np.linalg.solve(traits[own].T @ traits[own] + ridge, traits.T @ row)
        for own, row in zip(seen > 0, surprises, strict=True)
    ]

    return pd.DataFrame(
        {
            "film's mean": shrunk_mean(above_user, known.film, asked.film, 5),
            "film's ratings": seen.sum(axis=0)[asked.film] / len(known),
            "film's year": asked.year,
            "viewer's mean": shrunk_mean(above_film, known.user, asked.user, 5),
            "viewer's spread": shrunk_mean(surprise**2, known.user, asked.user, 1),
            "similar viewers": neighbours[asked.user, asked.film],
            "similar films": (np.array(tastes)[asked.user] * traits[asked.film]).sum(axis=1),
        }
    )


def training_features(ratings):
    """No row's features may be made from its own rating."""
    folds = KFold(10, shuffle=True, random_state=0).split(ratings)
    return pd.concat([features(ratings.iloc[rest], ratings.iloc[own]) for rest, own in folds]).loc[ratings.index]


def ndcg(ratings, scores):
    """NDCG@10 for each viewer, with a gain of 2 ** rating - 1."""
    viewers = ratings.assign(gain=2**ratings.rating - 1, score=scores).groupby("user")
    return np.array([ndcg_score([own.gain], [own.score], k=10) for _, own in viewers])


train, test = split_by_time(read_ratings())
X_train, X_test = training_features(train), features(train, test)

# Each method's settings were chosen on the last fifth of each viewer's training ratings.
model = AdaBoostRegressor(algorithm="squared", n_estimators=200, learning_rate=0.1, max_depth=2, min_samples_leaf=50)
scores = model.fit(X_train, train.rating).predict(X_test)
rivals = {"The film's mean": film_mean(train, test, prior=10)}
if find_spec("lightgbm"):
    from lightgbm import LGBMRanker

    ranker = LGBMRanker(learning_rate=0.05, label_gain=list(2 ** np.arange(0, 5.5, 0.5) - 1), verbose=-1)
    ranker.fit(X_train.to_numpy(), (2 * train.rating).astype(int), group=train.groupby("user").size())
    rivals["LightGBM's ranker"] = ranker.booster_.predict(X_test.to_numpy())

ours = ndcg(test, scores)
print(f"NDCG@10 over {len(ours)} viewers, each ranking their own held-out films\nstumpwise: {ours.mean():.4f}")
for name, theirs in rivals.items():
    lead = ours - ndcg(test, theirs)
    print(f"{name}: {(ours - lead).mean():.4f}, a lead of {lead.mean():+.4f} (standard error {sem(lead):.4f})")
