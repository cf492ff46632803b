"""Converting a fitted scikit-learn AdaBoost into one of ours, tree by tree.

Three things differ. scikit-learn rounds its inputs to float32, so thresholds are moved to send every double the same
way. Its children can be anywhere in a tree, and ours are side by side. And each of its trees numbers categories for
itself, while a schema numbers them once. The predictions are then the same, except where votes tie exactly: here the
first class wins, and there rounding errors decide.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_regressor
from sklearn.utils.validation import check_is_fitted

from stumpwise.algorithms.r2 import R2
from stumpwise.algorithms.samme import Samme
from stumpwise.algorithms.samme_r import SammeR
from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.calibration import calibrate_link
from stumpwise.boosting.problem import make_problem
from stumpwise.data.inference import learn_schema
from stumpwise.data.schema import Schema
from stumpwise.data.table_adapters import is_missing
from stumpwise.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from stumpwise.estimators.sklearn_trees import TREES, tree_settings, unfitted_tree, with_nodes
from stumpwise.models.model import Link, Model, Votes
from stumpwise.models.tasks import CLASSIFICATION, REGRESSION
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest, Tree
from stumpwise.tree.predictor import round_down
from stumpwise.tree.structs import NODE

# The settings of a tree whose whole effect is known to be in what is converted.
_CONVERTIBLE_SETTINGS = {
    "categorical_features", "ccp_alpha", "class_weight", "criterion", "max_depth", "max_features", "max_leaf_nodes",
    "min_impurity_decrease", "min_samples_leaf", "min_samples_split", "min_weight_fraction_leaf", "monotonic_cst",
    "random_state", "splitter",
}  # fmt: skip
_LEAST_WEIGHT = 1e-100  # stands in for a weight of zero, which our models do not have


def from_sklearn(
    fitted: Any, X: Any = None, y: Any = None, sample_weight: Any = None
) -> AdaBoostClassifier | AdaBoostRegressor:
    """Convert a fitted scikit-learn `AdaBoostClassifier` or `AdaBoostRegressor` of trees, without retraining.

    Labels, values and `decision_function` stay the same. So do probabilities, unless rows are given to calibrate them
    on. A model pickled by scikit-learn 1.5 with SAMME.R predicts as it did there.

    Parameters
    ----------
    fitted : sklearn.ensemble.AdaBoostClassifier or sklearn.ensemble.AdaBoostRegressor
        A fitted ensemble of decision trees or extra trees, which may split on categories.
    X : array-like of shape (n_samples, n_features), default=None
        Rows to calibrate a classifier's probabilities on. Rows that it was not trained on are best.
    y : array-like of shape (n_samples,), default=None
        Their labels.
    sample_weight : array-like of shape (n_samples,), default=None
        Their weights; by default equal.

    Returns
    -------
    AdaBoostClassifier or AdaBoostRegressor
        A fitted estimator, which predicts, explains, saves and exports like any other.

    Raises
    ------
    TypeError
        If `fitted` is not scikit-learn's AdaBoost.
    ValueError
        If it boosts another kind of learner, or trees with a setting that this release does not know.

    Examples
    --------
    >>> from sklearn import datasets, ensemble
    >>> import stumpwise
    >>> X, y = datasets.load_wine(return_X_y=True)
    >>> old = ensemble.AdaBoostClassifier(random_state=0).fit(X, y)
    >>> bool((stumpwise.from_sklearn(old).predict(X) == old.predict(X)).all())
    True
    """
    _check_convertible(fitted, X, y)
    model = _convert_model(fitted)
    if X is not None and len(model.link.classes) > 1:
        rows = make_problem(Settings(), X, y, sample_weight, previous=model).data
        temperature = calibrate_link(model, rows, offset=False, n_jobs=None).temperature
        model = replace(model, link=replace(model.link, temperature=temperature))
    names = ("n_estimators", "learning_rate", "random_state", "loss")
    given = {name: getattr(fitted, name) for name in names if hasattr(fitted, name)}
    tree = None if fitted.estimator is None else unfitted_tree(type(fitted.estimator), tree_settings(fitted.estimator))
    kind = AdaBoostClassifier if model.link.task.has_classes else AdaBoostRegressor
    ours = kind(tree, algorithm=model.link.algorithm.name, **given)
    settings = Settings(task=model.link.task, algorithm=model.link.algorithm.name, **given)
    return ours._set_model(replace(model, parameters=settings.saved(tree and tree.get_params())))


def _check_convertible(fitted: Any, X: Any, y: Any) -> None:
    from sklearn import ensemble  # slow to import, and whoever has such a model has done so

    if not isinstance(fitted, ensemble.AdaBoostClassifier | ensemble.AdaBoostRegressor):
        raise TypeError(
            f"from_sklearn takes scikit-learn's AdaBoostClassifier or AdaBoostRegressor, not {type(fitted).__name__}. "
            "From a pipeline or a search, pass the fitted AdaBoost inside it"
        )
    check_is_fitted(fitted)
    if not fitted.estimators_ or not np.isfinite(fitted.estimator_weights_).all():
        raise ValueError("this model's fit failed: it has no learners, or their weights are not finite")
    if type(learner := fitted.estimators_[0]) not in TREES.values():
        raise ValueError(
            f"only boosted decision trees can be converted, and this model boosts {type(learner).__name__}"
        )
    if unknown := sorted(tree_settings(learner).keys() - _CONVERTIBLE_SETTINGS):
        raise ValueError(f"this release cannot convert trees that set {', '.join(unknown)}")
    if (X is None) != (y is None):
        raise ValueError("X and y must be given together")
    if X is not None and is_regressor(fitted):
        raise ValueError("X and y are for calibrating probabilities, which a regressor does not have")


def _convert_model(fitted: Any) -> Model:
    count = len(fitted.estimators_)
    weights, errors = (
        np.maximum(fitted.estimator_weights_[:count], _LEAST_WEIGHT),
        fitted.estimator_errors_[:count].copy(),
    )
    if fitted.estimator_weights_.sum() == 0:  # a regressor whose first tree was rejected still predicts with it
        weights[:] = 1.0
    link, names = _convert_link(fitted, weights.sum()), getattr(fitted, "feature_names_in_", None)
    numeric_schema = Schema(int(fitted.n_features_in_), None if names is None else tuple(map(str, names)))
    categories = _EnsembleCategories(fitted.estimators_, numeric_schema)
    trees = [
        _convert_tree(tree, weight, link, categories) for tree, weight in zip(fitted.estimators_, weights, strict=True)
    ]
    if errors[-1] == 0:
        stop_reason = "perfect_fit"
    elif count == fitted.n_estimators:
        stop_reason = "n_estimators"
    else:
        stop_reason = "no_better_than_chance"
    return Model(categories.schema, link, Forest.join(trees), np.arange(count), weights, errors, stop_reason)


def _convert_link(fitted: Any, total: float) -> Link:
    """Its temperature gives scikit-learn's probabilities, which are softmax(decision / (classes - 1)).

    `total` is the sum of the learners' weights, by which scikit-learn divides its decision.
    """
    if is_regressor(fitted):
        return Link(REGRESSION, R2, "native", np.empty(0), np.zeros(1))
    count = len(fitted.classes_)
    base = np.zeros(CLASSIFICATION.count_scores(count, "native"))
    link = Link(CLASSIFICATION, Samme, "native", fitted.classes_.copy(), base)
    # Later versions of scikit-learn load a SAMME.R model from 1.5, but predict as if it were SAMME. We do not.
    if count > 1 and vars(fitted).get("algorithm") == SammeR.name:
        factor = 2 if count == 2 else 1 / (count - 1)
        return replace(link, algorithm=SammeR, temperature=float(factor / total))
    factor = 4 if count <= 2 else count / (count - 1) ** 2
    return replace(link, temperature=float(factor / total))


def _convert_thresholds(theirs: Array) -> Array:
    """The greatest doubles that still pass once rounded to float32, as scikit-learn rounds every value."""
    below = round_down(theirs, np.dtype(np.float32))
    # Doubles round down to `below` until halfway to the next float32. The halfway point itself may round either way.
    with np.errstate(over="ignore"):
        halfway = (below.astype(np.float64) + np.nextafter(below, np.float32(np.inf))) / 2
        return np.where(halfway.astype(np.float32) <= below, halfway, np.nextafter(halfway, -np.inf))


def _convert_tree(learner: Any, weight: float, link: Link, categories: "_EnsembleCategories") -> Tree:
    theirs = learner.tree_
    splits = np.flatnonzero(theirs.children_left >= 0)
    left, right = theirs.children_left[splits], theirs.children_right[splits]

    # The nodes are filled in scikit-learn's order, but `left` already points into ours: the k-th split's children will
    # be at 2k + 1 and 2k + 2.
    nodes, mass = np.zeros(theirs.node_count, NODE), theirs.weighted_n_node_samples
    nodes["column"], nodes["category_set"], nodes["rows"] = -1, -1, theirs.n_node_samples
    nodes["weight"], impurity = np.maximum(mass, _LEAST_WEIGHT * mass[0]), np.fmax(theirs.impurity, 0)
    nodes["column"][splits], nodes["left"][splits] = theirs.feature[splits], 1 + 2 * np.arange(len(splits))
    nodes["threshold"][splits] = _convert_thresholds(theirs.threshold[splits])
    nodes["missing_left"][splits] = theirs.missing_go_to_left[splits]
    on_sets = splits[np.isin(theirs.feature[splits], list(categories.schema.categories))]
    nodes["category_set"][on_sets], nodes["threshold"][on_sets] = np.arange(len(on_sets)), 0
    loss = mass * impurity
    nodes["gain"][splits] = np.maximum(loss[splits] - loss[left] - loss[right], 0)

    order = np.append(0, np.column_stack([left, right]))  # children side by side, and still after their parent
    nodes, values = nodes[order], theirs.value[order, 0]
    leaves, sets = np.flatnonzero(nodes["column"] < 0), categories.sets(learner, on_sets)
    if not link.task.has_classes:
        return Tree(nodes, sets, impurity[order, None], leaves, Votes(values[leaves], np.zeros(len(leaves), int)))
    # scikit-learn has the classes' shares of each node's weight, and we keep their shares of the root's.
    stats = np.zeros((len(nodes), max(2, len(link.classes))), np.float32)
    stats[:, : values.shape[1]] = np.nan_to_num(values).clip(0, 1) * (nodes["weight"] / nodes["weight"][0])[:, None]
    return Tree(nodes, sets, stats, leaves, _leaf_votes(values[leaves], weight, link))


def _leaf_votes(shares: Array, weight: float, link: Link) -> Votes:
    """From the classes' shares in each leaf. Two classes share one score, on which SAMME votes half its weight."""
    if not link.algorithm.discrete:
        return link.algorithm.votes_of(shares)
    labels = shares.argmax(axis=1)
    if len(link.base) == 1:
        return Votes(np.where(labels, weight / 2, -weight / 2)[:, None], np.zeros_like(labels))
    return Votes(np.full((len(labels), 1), weight), labels)


# Splits on categories, which scikit-learn's trees have from 1.10.


class _EnsembleCategories:
    """The categories of all of an ensemble's trees, and a schema that has them."""

    def __init__(self, trees: Sequence[Any], schema: Schema) -> None:
        seen, categories = list(map(_tree_categories, trees)), {}
        self._codes: dict[int, dict[Any, int]] = {}
        for j in seen[0]:
            values = list(dict.fromkeys(value for own in seen for value in own[j]))
            if any(map(is_missing, values)):
                raise ValueError(f"column {schema.name(j)!r} has None as a category, and to stumpwise it is missing")
            learned, codes = learn_schema(np.array(values, object)[:, None], categorical=[0])
            if len(learned.categories[0]) < len(values):
                raise ValueError(f"column {schema.name(j)!r} has categories that stumpwise takes for the same one")
            categories[j] = learned.categories[0]
            self._codes[j] = dict(zip(values, codes[:, 0].astype(int).tolist(), strict=True))
        self.schema = replace(schema, categories=categories)

    def sets(self, tree: Any, splits: Array) -> Array:
        """For each of these splits, a bit for each category that goes left. Those it never saw go with the missing."""
        if not len(splits):
            return np.empty((0, 0), np.uint8)
        theirs, seen = tree.tree_, _tree_categories(tree)
        goes_left = np.empty((len(splits), max(map(len, self._codes.values()))), bool)
        goes_left[:] = theirs.missing_go_to_left[splits, None]
        for row, split in zip(goes_left, splits, strict=True):
            j = int(theirs.feature[split])
            row[[self._codes[j][value] for value in seen[j]]] = _codes_sent_left(theirs, split, len(seen[j]))
        return np.packbits(goes_left, axis=1, bitorder="little")


def _tree_categories(tree: Any) -> dict[int, list[Any]]:
    """Each categorical column's values, in the order of the tree's own codes. Every tree numbers only those it saw."""
    if getattr(tree, "is_categorical_", None) is None:
        return {}
    try:
        listed = tree._categorical_encoder.categories_  # nothing public has them
    except AttributeError:
        raise ValueError("this version of scikit-learn keeps a tree's categories where we cannot read them") from None
    columns = np.flatnonzero(tree.is_categorical_).tolist()
    # NaN, which alone is unequal to itself, is a missing value and no category.
    return {
        j: [value for value in values.tolist() if value == value] for j, values in zip(columns, listed, strict=True)
    }


def _codes_sent_left(theirs: Any, split: int, count: int) -> Array:
    """A mask of the tree's `count` codes that a split sends left.

    Some kinds of split list their categories and others hash them, so a stump is made of the split and asked.
    """
    state = theirs.__getstate__()
    chosen = [split, -1, -1]  # the last node is always a leaf
    nodes = state["nodes"][chosen]
    nodes["left_child"][0], nodes["right_child"][0] = 1, 2
    codes = np.broadcast_to(np.arange(count, dtype=np.float32)[:, None], (count, theirs.n_features))
    return with_nodes(theirs, nodes, state["values"][chosen], depth=1).apply(codes) == 1
