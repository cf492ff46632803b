"""scikit-learn's trees: unfitted ones from their settings, and the built-in trees dressed as fitted ones.

Code that was written for scikit-learn expects `estimators_` to hold decision trees with a `tree_`, which `plot_tree`
and `export_text` read. `FittedLearners` builds each such tree when it is first asked for, so a fit pays nothing for
them. Their `tree_` is for reading: it shows a split on categories with a threshold of NaN, and the tree finds its
leaves by the built-in one.
"""

import inspect
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from scipy.special import entr
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeClassifier, ExtraTreeRegressor

from stumpwise.data.schema import Schema
from stumpwise.models.model import Model
from stumpwise.runtime.types import Array
from stumpwise.tree.forest import Forest, Tree

TREES = {
    kind.__name__: kind
    for kind in (DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeClassifier, ExtraTreeRegressor)
}


def tree_settings(tree: Any) -> dict[str, Any]:
    """Its parameters that are not at their defaults. An old pickle lacks those added since, so `get_params` fails."""
    parameters = inspect.signature(type(tree)).parameters.values()
    given = [(one, getattr(tree, one.name, one.default)) for one in parameters]
    return {one.name: value for one, value in given if not np.array_equal(value, one.default)}


def unfitted_tree(kind: type, settings: Mapping[str, Any]) -> Any:
    """A tree of that class, without any settings that this version of scikit-learn does not have."""
    known = inspect.signature(kind).parameters
    return kind(**{name: value for name, value in settings.items() if name in known})


def with_nodes(like: Any, nodes: Array, values: Array, depth: int) -> Any:
    """A `tree_` for the same columns and classes as another. Its constructor is private, so this unpickles one."""
    kind, arguments, state = like.__reduce__()
    built = kind(*arguments)
    built.__setstate__(state | {"max_depth": depth, "node_count": len(nodes), "nodes": nodes, "values": values})
    return built


# The members of `estimators_`.


class FittedLearners(Sequence[Any]):
    """An item for each round: its learner, or a list of them where a round has one for each class or pair."""

    def __init__(self, model: Model, template: Any) -> None:
        self._model, self._rounds, self._built = model, list(model.by_round()), dict[int, Any]()
        self._parameters = template.get_params(deep=False)

    def __len__(self) -> int:
        return len(self._rounds)

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]  # checks it, and resolves a negative number or a slice
        if isinstance(index, range):
            return [self[number] for number in index]
        if index not in self._built:
            learners = [_learner_at(self._model, number, self._parameters) for number in self._rounds[index]]
            several_in_a_round = len(self._model.rounds) > len(self)
            self._built[index] = learners if several_in_a_round else learners[0]
        return self._built[index]

    def __repr__(self) -> str:
        return f"<{len(self)} fitted learners>"


class _BuiltInTreeMixin:
    """Predicts as the ensemble does: in full precision, and knowing categories, which `tree_` cannot express."""

    _tree: Tree
    _schema: Schema
    tree_: Any

    def apply(self, X: Any, check_input: bool = True) -> Array:
        return self._tree.apply(self._schema.encode(X)).astype(np.intp)

    def decision_path(self, X: Any, check_input: bool = True) -> Any:
        paths = [[0] for _ in self._tree.nodes]
        for index, node in enumerate(self._tree.nodes):
            if node["column"] >= 0:
                for child in (node["left"], node["left"] + 1):
                    paths[child] = [*paths[index], child]
        # A row of this matrix marks the path to a node, so each of X's rows takes that of its leaf.
        indptr, indices = np.cumsum([0, *map(len, paths)]), np.concatenate(paths)
        return csr_matrix((np.ones(len(indices), np.intp), indices, indptr), (len(paths), len(paths)))[self.apply(X)]

    def fit(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError("a member of estimators_ cannot be refitted; fit sklearn.base.clone(member) instead")


class ClassifierTree(_BuiltInTreeMixin, DecisionTreeClassifier):
    _labels: Array  # the class that each leaf votes for

    def predict(self, X: Any, check_input: bool = True) -> Array:
        return self.classes_.take(self._labels[self.apply(X)])

    def predict_proba(self, X: Any, check_input: bool = True) -> Array:
        return self.tree_.value[self.apply(X), 0]

    def __sklearn_clone__(self) -> Any:
        return DecisionTreeClassifier(**self.get_params())


class RegressorTree(_BuiltInTreeMixin, DecisionTreeRegressor):
    def predict(self, X: Any, check_input: bool = True) -> Array:
        values = self.tree_.value[self.apply(X), :, 0]
        return values[:, 0] if self.n_outputs_ == 1 else values

    def __sklearn_clone__(self) -> Any:
        return DecisionTreeRegressor(**self.get_params())


def _learner_at(model: Model, number: int, parameters: dict[str, Any]) -> Any:
    if not isinstance(model.learners, Forest):
        return model.learners[number].estimator
    tree, parameters = model.learners[number], parameters | {"random_state": number}
    if tree.stats.shape[1] > 1:  # it was grown on classes. Any other was grown on numbers, even in a classifier
        return _classifier_tree(tree, model, parameters)
    learner = RegressorTree(**{name: parameters[name] for name in parameters.keys() - {"criterion", "class_weight"}})
    _make_fitted(learner, tree, model.schema, _node_values(tree)[:, :, None], tree.stats.sum(axis=1))
    return learner


def _classifier_tree(tree: Tree, model: Model, parameters: dict[str, Any]) -> ClassifierTree:
    learner = ClassifierTree(**parameters)
    learner.classes_ = model.link.classes if model.link.multi_class == "native" else np.arange(2)
    shares = tree.stats[:, : len(learner.classes_)].astype(np.float64)
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
    values, outputs = tree.leaf_votes
    learner._labels, learner.n_classes_ = np.zeros(len(shares), np.intp), len(learner.classes_)
    if learner.n_classes_ <= 2:  # one score, which is positive for the second class
        learner._labels[tree.leaves] = values[:, 0] > 0
    elif values.shape[1] == 1:  # each leaf votes for one class
        learner._labels[tree.leaves] = outputs
    else:
        learner._labels[tree.leaves] = values.argmax(axis=1)
    criterion = model.parameters.get("criterion") or learner.criterion
    if criterion in ("entropy", "log_loss"):
        impurity = entr(shares).sum(axis=1) / np.log(2)
    elif criterion == "error":
        impurity = 1 - shares.max(axis=1)
    else:  # Gini's
        impurity = 1 - np.square(shares).sum(axis=1)
    _make_fitted(learner, tree, model.schema, shares[:, None, :], impurity)
    return learner


def _make_fitted(learner: _BuiltInTreeMixin, tree: Tree, schema: Schema, values: Array, impurity: Array) -> None:
    """Make the learner a fitted one. `values` is (nodes, outputs, classes)."""
    like = _single_leaf(schema.n_features, *values.shape[1:])
    # It takes all the fitted attributes of that tree, but keeps its own parameters and classes.
    vars(learner).update(vars(like) | vars(learner))
    ours, leaf = tree.nodes, like.tree_.__getstate__()["nodes"]
    split, depth, nodes = ours["column"] >= 0, np.zeros(len(ours), int), np.zeros(len(ours), leaf.dtype)
    nodes[~split] = leaf  # for any field that is not set below
    # scikit-learn marks a leaf with children of -1, and a feature and threshold of -2.
    nodes["left_child"], nodes["right_child"] = np.where(split, ours["left"], -1), np.where(split, ours["left"] + 1, -1)
    nodes["feature"] = np.where(split, ours["column"], -2)
    nodes["threshold"] = np.where(split, np.where(ours["category_set"] >= 0, np.nan, ours["threshold"]), -2)
    nodes["impurity"], nodes["missing_go_to_left"] = impurity, ours["missing_left"]
    nodes["n_node_samples"], nodes["weighted_n_node_samples"] = np.ceil(ours["rows"].round(6)), ours["weight"]
    for index in np.flatnonzero(split):
        depth[ours["left"][index] : ours["left"][index] + 2] = depth[index] + 1
    learner.tree_ = with_nodes(like.tree_, nodes, values.copy(), depth.max())
    learner._tree, learner._schema = tree, schema


def _node_values(tree: Tree) -> Array:
    """Leaves' votes, and above them their weighted means."""
    values, weight = np.zeros((len(tree.nodes), tree.leaf_votes.values.shape[1])), tree.nodes["weight"]
    values[tree.leaves] = tree.leaf_votes.values
    for index in np.flatnonzero(tree.nodes["column"] >= 0)[::-1]:
        children = slice(tree.nodes["left"][index], tree.nodes["left"][index] + 2)
        values[index] = np.average(values[children], axis=0, weights=weight[children])
    return values


@lru_cache(maxsize=8)
def _single_leaf(n_features: int, n_outputs: int, n_classes: int) -> Any:
    """A tree that scikit-learn fitted itself, and so has whatever its version keeps in one."""
    X = csr_matrix((2 * n_classes, n_features), dtype=np.float32)
    if n_classes > 1:
        return DecisionTreeClassifier(random_state=0).fit(X, np.arange(2 * n_classes) // 2)
    return DecisionTreeRegressor(random_state=0).fit(X, np.zeros((2, n_outputs)))
