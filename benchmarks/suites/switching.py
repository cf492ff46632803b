"""The rest of what scikit-learn's AdaBoost does: regression, sparse text, other learners and staged predictions."""

from collections import deque

from sklearn import ensemble
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from benchmarks import data, peers
from benchmarks.harness import best_time, error, peak_growth, ratio, seconds, warm_time
from stumpwise import AdaBoostClassifier, AdaBoostRegressor


def row(work, ours, theirs, **more):
    return {"work": work, "stumpwise": seconds(ours), "peer": seconds(theirs), "speed": ratio(theirs, ours), **more}


def regression():
    """50 rounds of AdaBoost.R2 beside scikit-learn's, per round that each ran. It is scaled where it has no R²."""
    X, y = data.table("california_housing")
    tables = {
        "california_housing": data.split(peers.for_sklearn(X), y.astype(float)),
        "200,000 × 50": data.friedman(200_000),
    }
    for name, (X, X_test, y, y_test) in tables.items():
        for depth in (3, 6):
            ours = AdaBoostRegressor(max_depth=depth, random_state=0)
            taken, _ = warm_time(lambda: ours.fit(X, y))
            slow, model = peers.adaboost_time(X, y, 50, depth, regression=True)
            scores = " / ".join(f"{fitted.score(X_test, y_test):.3f}" for fitted in (ours, model) if fitted is not None)
            yield row(f"{name}, depth {depth}", taken * 50 / len(ours), slow, **{"test R²": scores})


def text():
    """200 stumps on sms_spam as TF-IDF."""
    X, y = data.table("sms_spam")
    X, X_test, y, y_test = data.split(TfidfVectorizer().fit_transform(X.iloc[:, 0].astype(str)), data.numbered(y))
    taken, ours = warm_time(lambda: AdaBoostClassifier(n_estimators=200).fit(X, y))
    others = {"scikit-learn": peers.adaboost_time(X, y, 200, 1)} | peers.gbdt_times(X, y, 200, 1, names=["LightGBM"])
    for name, (theirs, model) in others.items():
        yield row(
            name, taken, theirs, **{"test errors": f"{error(ours, X_test, y_test)} / {error(model, X_test, y_test)}"}
        )


def sparse_memory():
    """Peak memory beyond the matrix for 50 stumps on 100,000 × 100,000 at 0.1% density, as a multiple of its size."""
    setup = """
import scipy.sparse, stumpwise
X = scipy.sparse.random_array((100_000, 100_000), density=1e-3, format="csr", rng=0)
y, size = X[:, :700].sum(axis=1) > 0.1, X.data.nbytes + X.indices.nbytes + X.indptr.nbytes
model = stumpwise.AdaBoostClassifier().fit(X[:300, :3000], y[:300])"""
    yield {"memory": f"{peak_growth(setup, 'model.fit(X, y)'):.2f}x"}


def own_learners():
    """50 rounds of another learner on 20,000 × 50, beside scikit-learn's AdaBoost, per round that each ran."""
    X, _, y, _ = data.synthetic(20_000)
    for learner in (GaussianNB(), LogisticRegression(solver="newton-cholesky")):
        models = [AdaBoostClassifier(learner), ensemble.AdaBoostClassifier(learner)]
        times = [warm_time(lambda: model.fit(X, y))[0] * 50 / len(model) for model in models]
        yield row(type(learner).__name__, *times)


def staged():
    """`staged_predict` on 10,000 rows, beside scikit-learn's."""
    for regression, rounds in ((False, 200), (False, 2000), (True, 50), (True, 200)):
        X, X_test, y, _ = data.friedman(1000, 10) if regression else data.synthetic(1000, 10)
        ours = (AdaBoostRegressor if regression else AdaBoostClassifier)(n_estimators=rounds).fit(X, y)
        theirs = peers.adaboost(regression, rounds, 3 if regression else 1).fit(X, y)
        ours.predict(X), next(ours.staged_predict(X))
        times = [best_time(lambda m=m, X=X_test: deque(m.staged_predict(X[:10_000]), 0))[0] for m in (ours, theirs)]
        yield row(f"{'regressor' if regression else 'classifier'}, {len(ours)} rounds", *times)


TABLES = [regression, text, sparse_memory, own_learners, staged]
