"""The variants: published errors, many classes and labels, noise, imbalance and speed."""

from itertools import product

import numpy as np
from imblearn.ensemble import RUSBoostClassifier
from sklearn.metrics import average_precision_score, balanced_accuracy_score, hamming_loss, log_loss
from sklearn.multioutput import MultiOutputClassifier

from benchmarks import data, peers
from benchmarks.harness import best_time, error, ratio, seconds, warm_time
from stumpwise import AdaBoostClassifier

PUBLISHED = {"letter": (2.6, 2.3), "satimage": (8.6, 8.5), "pendigits": (2.5, 2.5)}


def split(name, seed=0):
    X, y = data.table(name)
    return data.split(data.one_hot(X), y if y.ndim == 2 else data.numbered(y), name, seed)


def published():
    """SAMME's test error beside Zhu et al.'s. The depth is chosen on the last quarter of the training rows."""
    for name, errors in PUBLISHED.items():
        X, X_test, y, y_test = split(name)
        cut = len(y) * 3 // 4

        def held_out(depth, X=X, y=y, cut=cut):
            return (
                AdaBoostClassifier(n_estimators=200, max_depth=depth, calibration="training")
                .fit(X[:cut], y[:cut])
                .score(X[cut:], y[cut:])
            )

        depth = max(range(6, 21, 2), key=held_out)
        model = AdaBoostClassifier(n_estimators=200, max_depth=depth)
        taken = best_time(lambda: model.fit(X, y))[0] * 200 / len(model)
        short = error(model, X_test, y_test)
        long = error(model.set_params(n_estimators=600).fit(X, y), X_test, y_test)
        yield {
            "table": name,
            "depth": depth,
            "200 rounds (published)": f"{short} ({errors[0]}%)",
            "600 rounds (published)": f"{long} ({errors[1]}%)",
            "200 rounds against scikit-learn": ratio(peers.adaboost_time(X, y, 200, depth)[0], taken),
        }


def algorithms():
    """Test error and log loss with stumps (1,000 rounds) and with depth 5 (300 rounds at rate 0.2)."""
    tables = {name: split(name) for name in ("spambase", "adult", "higgs_7500", "satimage", "letter")}
    for shape in ({"n_estimators": 1000}, {"n_estimators": 300, "max_depth": 5, "learning_rate": 0.2}):
        for algorithm in ("SAMME", "SAMME.R", "real", "gentle", "logit", "squared"):
            row = {"trees": "depth 5" if "max_depth" in shape else "stumps", "algorithm": algorithm}
            for name, (X, X_test, y, y_test) in tables.items():
                model = AdaBoostClassifier(algorithm=algorithm, **shape).fit(X, y)
                row[name] = f"{error(model, X_test, y_test)}, {log_loss(y_test, model.predict_proba(X_test)):.3f}"
            yield row


def many_labels():
    """Hamming loss of AdaBoost.MH stumps, beside one scikit-learn AdaBoost of 200 stumps for each label."""
    for name in ("emotions", "yeast"):
        X, X_test, y, y_test = split(name)
        slow, theirs = best_time(lambda: MultiOutputClassifier(peers.adaboost(rounds=200)).fit(X, y))
        for algorithm, rounds, rate in (("SAMME", 200, 1), ("real", 200, 1), ("gentle", 600, 0.1)):
            ours = AdaBoostClassifier(n_estimators=rounds, algorithm=algorithm, learning_rate=rate)
            taken, _ = warm_time(lambda: ours.fit(X, y))
            losses = [f"{hamming_loss(y_test, model.predict(X_test)):.4f}" for model in (ours, theirs)]
            yield {
                "table": name,
                "settings": f"{algorithm}, {rounds} rounds at rate {rate}",
                "stumpwise": losses[0],
                "scikit-learn": losses[1],
                "speed": ratio(slow, taken),
            }


def noise():
    """Test accuracy of 500 rounds of depth 3, with 20% of the training labels flipped. Means of five splits."""
    names = ("spambase", "higgs_7500", "adult", "german_credit", "oil_spill", "sonar")
    for algorithm, name in product(("SAMME", "gentle"), names):
        scores = []
        for seed in range(5):
            X, X_test, y, y_test = split(name, seed)
            flipped = y ^ (np.random.default_rng(seed).random(len(y)) < 0.2)
            runs = ((y, None), (flipped, None), (flipped, 1))
            models = (
                AdaBoostClassifier(
                    n_estimators=500, max_depth=3, max_weight=cap, algorithm=algorithm, calibration="training"
                ).fit(X, labels)
                for labels, cap in runs
            )
            scores.append([model.score(X_test, y_test) for model in models])
        clean, noisy, capped = np.mean(scores, axis=0)
        yield {
            "algorithm": algorithm,
            "table": name,
            "clean": f"{clean:.3f}",
            "noisy": f"{noisy:.3f}",
            "noisy, max_weight=1": f"{capped:.3f}",
            "won back": f"{(capped - noisy) / (clean - noisy):.0%}",
        }


def imbalance():
    """50 rounds of RUSBoost stumps beside imbalanced-learn's. Means of ten splits, less those on which it raises."""
    for name in ("mammography", "oil_spill"):
        found = {"stumpwise": [], "imbalanced-learn": []}
        for seed in range(10):
            X, X_test, y, y_test = split(name, seed)
            models = (
                AdaBoostClassifier(sampling="balanced", random_state=seed),
                RUSBoostClassifier(random_state=seed),
            )
            for rows, model in zip(found.values(), models, strict=True):
                try:
                    taken, _ = best_time(lambda: model.fit(X, y), most=5)
                except ValueError:
                    continue
                balanced = balanced_accuracy_score(y_test, model.predict(X_test))
                precision = average_precision_score(y_test, model.decision_function(X_test))
                rows.append((balanced, precision, len(model), taken / len(model)))
        for library, rows in found.items():
            balanced, precision, rounds, taken = np.mean(rows, axis=0)
            yield {
                "table": name,
                "library": library,
                "splits": len(rows),
                "rounds": f"{rounds:.0f}",
                "balanced accuracy": f"{balanced:.3f}",
                "average precision": f"{precision:.3f}",
                "a round": seconds(taken),
            }


def speed():
    """200 stumps with 255 bins on 1,000,000 × 50, beside the fastest of LightGBM, XGBoost and CatBoost."""
    X, X_test, y, y_test = data.synthetic(1_000_000)
    name, (fast, model) = next(iter(peers.gbdt_times(X, y, 200, 1).items()))
    yield {"settings": name, "time": seconds(fast), "speed": "", "test error": error(model, X_test, y_test)}
    for algorithm, more in [
        *((algorithm, {}) for algorithm in ("SAMME", "real", "gentle", "logit", "squared")),
        *(
            (algorithm, more)
            for algorithm in ("SAMME", "logit")
            for more in ({"subsample": 0.3}, {"max_features": 0.1})
        ),
    ]:
        ours = AdaBoostClassifier(n_estimators=200, max_bins=255, algorithm=algorithm, random_state=0, **more)
        ours.fit(X[:5000], y[:5000])
        taken, _ = best_time(lambda: ours.fit(X, y), budget=3)
        settings = ", ".join([algorithm, *(f"{key}={value}" for key, value in more.items())])
        yield {
            "settings": settings,
            "time": seconds(taken),
            "speed": ratio(fast, taken),
            "test error": error(ours, X_test, y_test),
        }


TABLES = [published, algorithms, many_labels, noise, imbalance, speed]
