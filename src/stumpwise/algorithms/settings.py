"""The settings of one boosted fit, and which of them can go together.

`parameters` checks each value by itself. Here are the rules that need the algorithm, the task or the back end.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from stumpwise import algorithms
from stumpwise.algorithms.base import Algorithm
from stumpwise.data.schema import Schema
from stumpwise.data.table_adapters import chosen_columns
from stumpwise.models.model import Model
from stumpwise.models.tasks import CLASSIFICATION, Task
from stumpwise.parameters import (
    PARAMETERS,
    Mention,
    Parameters,
    among,
    check_value,
    conflict,
    parameters_of,
    plain_parameters,
    restored_parameters,
    whole,
)
from stumpwise.runtime.types import Array
from stumpwise.tree.learner import UNLIMITED

# The parameters of scikit-learn's trees that the built-in tree follows exactly.
SKLEARN_TREE_PARAMETERS = (
    "criterion",
    "max_depth",
    "max_leaf_nodes",
    "min_samples_leaf",
    "min_samples_split",
    "min_weight_fraction_leaf",
)

_CUDA, _OVO, _MONOTONIC = Mention("device", "cuda"), Mention("multi_class", "ovo"), Mention("monotonic_cst")


def column_position(column: Any, schema: Schema, parameter: str) -> int:
    """The column that a parameter gives by its name or position."""
    if isinstance(column, bool | np.bool_):
        raise ValueError(f"{parameter} takes columns by name or position, not {column!r}")
    return chosen_columns([column], parameter, schema.n_columns, schema.names or schema.keys).pop()


def _refuse(wrong: Mapping[Mention, object], other: str | Mention, *reason: str | Mention) -> None:
    """Raise a conflict with `other` for the first setting in `wrong` whose entry is true."""
    for setting, is_wrong in wrong.items():
        if is_wrong:
            raise conflict(setting, other, *reason)


@dataclass(frozen=True)
class Settings(Parameters):
    """The estimators' parameters, and the task. Making one checks it."""

    task: Task = CLASSIFICATION  # as the user states it, so many labels count as classification

    @classmethod
    def for_task(cls, task: Task, parameters: Mapping[str, Any]) -> Self:
        """With the task's own algorithm, unless one is given."""
        return cls(task=task, **{"algorithm": algorithms.default(task).name, **parameters})

    @classmethod
    def of(cls, model: Model) -> Self:
        """The settings that a model was trained with."""
        stated = restored_parameters(model.parameters) if model.method in ("boosting", "search") else {}
        given: dict[str, Any] = {"algorithm": model.link.algorithm.name} | stated
        tree = given.pop("estimator", None)
        settings = cls(task=model.link.task.stated, **given)
        return settings if tree is None else settings.with_tree(tree)

    def saved(self, tree: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The parameters as a model keeps them. `tree` has those of a scikit-learn tree that was the learner."""
        return plain_parameters(
            {"estimator": tree} | {name: getattr(self, name) for name in parameters_of(self.task.name)}
        )

    def with_tree(self, tree: Mapping[str, Any]) -> Self:
        """With the built-in tree shaped by a scikit-learn tree's parameters."""
        shape = {name: tree[name] for name in SKLEARN_TREE_PARAMETERS if name in tree}
        shape |= {"max_depth": tree["max_depth"] or UNLIMITED}
        if shape.get("criterion") not in ("entropy", "log_loss"):
            shape["criterion"] = None  # each algorithm has its own default
        return replace(self.with_class_weight(tree.get("class_weight")), **shape)

    def with_class_weight(self, class_weight: Any) -> Self:
        """A learner's own class weights go into the starting weights, once."""
        if class_weight is None:
            return self
        if self.class_weight is not None:
            raise conflict("class_weight", "an estimator that has a class_weight", "set only one")
        return replace(self, class_weight="balanced" if isinstance(class_weight, str) else class_weight)

    @property
    def algorithm_class(self) -> type[Algorithm]:
        return algorithms.named(self.algorithm)

    def __post_init__(self) -> None:
        super().__post_init__()
        known = isinstance(self.algorithm, str) and self.algorithm in algorithms.REGISTRY
        if not known or self.task not in self.algorithm_class.tasks:
            check_value("algorithm", self.algorithm, among(*(kind.name for kind in algorithms.for_task(self.task))))
        self._check_algorithm()
        if self.additive_share:
            self._check_blend()
        if self.device == "cuda":
            self.check_backend("cuda", _CUDA)
            _refuse(self._which_set("max_weight", "target_error", "warm_start"), _CUDA, "only the CPU does that")

    def _is_set(self, name: str) -> bool:
        """Whether a parameter differs from its default."""
        return bool(getattr(self, name) != PARAMETERS[name].default)

    def _which_set(self, *names: str) -> dict[Mention, object]:
        return {Mention(name): self._is_set(name) for name in names}

    def _with_value(self, name: str) -> Mention:
        return Mention(name, getattr(self, name))

    def _check_algorithm(self) -> None:
        """Refuse a criterion or a parameter that the algorithm or the task does not take."""
        kind, algorithm = self.algorithm_class, self._with_value("algorithm")
        if self.criterion not in (None, *kind.criteria):
            raise conflict(self._with_value("criterion"), algorithm, f"it takes {among(*kind.criteria).words}")
        for name, parameter in PARAMETERS.items():
            if parameter.only not in (None, self.task.name) and self._is_set(name):
                raise conflict(Mention(name), self.task.name, f"it is for {parameter.only}")
            if parameter.of_algorithm and name not in kind.parameters and self._is_set(name):
                takers = [other.name for other in algorithms.for_task(self.task) if name in other.parameters]
                raise conflict(Mention(name), algorithm, f"it is for {among(*takers).words}")

    def _check_blend(self) -> None:
        refused = {
            self._with_value("multi_class"): self.multi_class != "native",
            self._with_value("algorithm"): self.task.has_classes and not self.algorithm_class.fits_log_odds,
        }
        _refuse(
            refused, Mention("additive_share"), "an additive model's scores are the log odds of all classes together"
        )

    def check_backend(self, backend: str, place: str | Mention) -> None:
        """Refuse what a back end cannot do, since it keeps rows only as bin codes. `place` is how it was asked for."""
        if backend not in self.algorithm_class.backends:
            raise conflict(self._with_value("algorithm"), place, "only the CPU of one machine does that")
        refused = {
            Mention("subsample"): self.subsample < 1,
            Mention("sampling"): self.sampling is not None,
            Mention("resample", True): self.resample != "auto" and self.resample,
            _OVO: self.multi_class == "ovo",
        }
        _refuse(refused, place, "there, every tree sees every row")
        _refuse(self._which_set("additive_share"), place, "only the CPU of one machine does that")

    def check_task(self, task: Task) -> None:
        """Refuse what does not go with many labels, once the targets show that to be the task."""
        if not task.many_labels:
            return
        labels, reason = "many labels (a 2-D y)", "it needs one class for each row"
        _refuse({_OVO: self.multi_class == "ovo"} | self._which_set("class_weight", "additive_share"), labels, reason)
        refused = {
            self._with_value("algorithm"): task not in self.algorithm_class.tasks,
            self._with_value("sampling"): self.sampling is not None,
            self._with_value("criterion"): self.criterion in ("entropy", "log_loss", "error"),
        }
        if self.multi_class == "native":
            _refuse(refused, labels, f"{reason}; ", Mention("multi_class", "ovr"), " boosts each label by itself")

    @property
    def monotonic_columns(self) -> list[Any]:
        """The names or positions of the columns that `monotonic_cst` constrains."""
        given = () if self.monotonic_cst is None else self.monotonic_cst
        return [column for column, sign in (given.items() if isinstance(given, Mapping) else enumerate(given)) if sign]

    def directions(self, schema: Schema, task: Task, n_classes: int) -> Array:
        """`monotonic_cst` for each feature: 1 if scores may only rise with it, -1 if they may only fall, or else 0."""
        given, signs = self.monotonic_cst, np.zeros(schema.n_features, np.int64)
        if isinstance(given, Mapping):
            for column, sign in given.items():
                signs[column_position(column, schema, "monotonic_cst")] = sign
        elif given is not None:
            if len(given) != schema.n_columns:
                raise ValueError(f"monotonic_cst has {len(given)} entries, but X has {schema.n_columns} columns")
            signs[: schema.n_columns] = given
        for j in np.flatnonzero(signs).tolist():
            if schema.kind(j) in ("category", "text") and j not in schema.ordered:
                reason = "it has no order, as an ordered Categorical or an Enum has"
                raise conflict(_MONOTONIC, f"the {schema.kind(j)} column {schema.title(j)!r}", reason)
        if signs.any() and (task.many_labels or n_classes > 2):
            several = f"{n_classes} {'labels' if task.many_labels else 'classes'}"
            raise conflict(_MONOTONIC, several, "it needs one score, as two classes have")
        return signs

    def random(self) -> np.random.RandomState:
        """The generator that `random_state` stands for, as in scikit-learn."""
        if isinstance(self.random_state, np.random.RandomState):
            return self.random_state
        if self.random_state is None:
            return np.random.mtrand._rand  # what np.random.seed seeds
        if not whole(0, 2**32 - 1).accepts(self.random_state):
            raise ValueError(f"random_state must be None, a RandomState or a whole number, not {self.random_state!r}")
        return np.random.RandomState(self.random_state)
