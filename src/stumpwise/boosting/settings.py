"""The parameters of a fit, and which of them can go together."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from stumpwise.core.model import ALGORITHMS
from stumpwise.tree.learner import UNLIMITED, TreeShape

TREE_PARAMETERS = (
    "max_depth",
    "max_leaf_nodes",
    "min_samples_leaf",
    "min_weight_fraction_leaf",
    "max_features",
    "criterion",
)
RESIDUAL = ("logit", "squared")
MOST_BINS = 65_535

# The first is the algorithm's own.
_CRITERIA = {
    "SAMME": ("gini", "entropy", "log_loss", "error"),
    "SAMME.R": ("gini", "entropy", "log_loss", "error"),
    "real": ("normaliser", "gini"),
    "gentle": ("gini",),
    "logit": ("squared_error",),
    "squared": ("squared_error",),
    "R2": ("squared_error",),
}

Check = tuple[Callable[[Any], bool], str]


def _whole(low: int, high: float = math.inf) -> Check:
    def check(value: Any) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and low <= int(value) <= high

    return check, f"a whole number from {low} " + ("up" if high == math.inf else f"to {high}")


def _number(within: Callable[[Any], bool], words: str) -> Check:
    return lambda value: isinstance(value, Real) and not isinstance(value, bool) and within(value), words


def _among(*options: Any) -> Check:
    def check(value: Any) -> bool:
        return (value is None or isinstance(value, str | bool | np.bool_)) and value in options

    return check, " or ".join(map(repr, options))


_NONE, _SHARE = _among(None), _number(lambda x: 0 < x <= 1, "a fraction above 0 and up to 1")
_CHECKS: dict[str, tuple[Check, ...]] = {
    "n_estimators": (_whole(1),),
    "learning_rate": (_number(lambda x: 0 < x < math.inf, "a number above 0"),),
    "loss": (_among("linear", "square", "exponential"),),
    "multi_class": (_among("native", "ovr", "ovo"),),
    "max_depth": (_whole(1), _NONE),
    "max_leaf_nodes": (_whole(2), _NONE),
    "min_samples_leaf": (_whole(1), _number(lambda x: 0 < x < 1, "a fraction of the rows"), _NONE),
    "min_weight_fraction_leaf": (_number(lambda x: 0 <= x <= 0.5, "a fraction from 0 to 0.5"), _NONE),
    "max_features": (_whole(1), _SHARE, _among("sqrt", "log2", None)),
    "max_bins": (_whole(2, MOST_BINS), _NONE),
    "class_weight": ((lambda value: isinstance(value, dict), "a dict"), _among("balanced", None)),
    "subsample": (_SHARE,),
    "sampling": (_among("balanced", None),),
    "max_weight": (_number(lambda x: 1 <= x < math.inf, "a number from 1 up"), _NONE),
    "resample": (_among("auto", True, False),),
    "early_stopping": (_among(True, False),),
    "validation_fraction": (_number(lambda x: 0 < x < 1, "a fraction between 0 and 1"),),
    "n_iter_no_change": (_whole(1),),
    "target_error": (_number(lambda x: 0 <= x < 1, "a number from 0 to below 1"), _NONE),
    "warm_start": (_among(True, False),),
    "n_jobs": (_whole(1), (lambda value: isinstance(value, Integral) and int(value) < 0, "a negative one"), _NONE),
    "device": (_among("cpu", "cuda"),),
    "verbose": (_whole(0), _among(True, False)),
}


def conflict(first: str, second: str, reason: str) -> ValueError:
    return ValueError(f"{first} cannot be used with {second}: {reason}")


@dataclass(frozen=True)
class Settings:
    """The estimators' parameters of the same names. Making one checks it."""

    task: str = "classification"  # many labels count as classification here
    algorithm: str = "SAMME"
    n_estimators: int = 50
    learning_rate: float = 1.0
    loss: str = "linear"
    multi_class: str = "native"
    max_depth: int | None = None
    max_leaf_nodes: int | None = None
    min_samples_leaf: float | None = None
    min_weight_fraction_leaf: float | None = None
    max_features: float | str | None = None
    criterion: str | None = None
    max_bins: int | None = None
    categorical_features: Any = None
    class_weight: Any = None
    subsample: float = 1.0
    sampling: str | None = None
    max_weight: float | None = None
    resample: bool | str = "auto"
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 20
    target_error: float | None = None
    warm_start: bool = False
    random_state: Any = None
    n_jobs: int | None = None
    device: str = "cpu"
    verbose: int = 0
    min_samples_split: int = 2  # only a scikit-learn tree given as the learner sets this

    def __post_init__(self) -> None:
        for name, checks in (_CHECKS | {"algorithm": (_among(*ALGORITHMS[self.task]),)}).items():
            value = getattr(self, name)
            if not any(check(value) for check, _ in checks):
                raise ValueError(f"{name} must be {' or '.join(words for _, words in checks)}, not {value!r}")
        self._check_together()

    def _check_together(self) -> None:
        algorithm = f"algorithm={self.algorithm!r}"
        if self.criterion is not None and self.criterion not in _CRITERIA[self.algorithm]:
            raise conflict(
                f"criterion={self.criterion!r}", algorithm, f"it takes {_among(*_CRITERIA[self.algorithm])[1]}"
            )
        if self.max_weight is not None and self.algorithm in (*RESIDUAL, "R2"):
            raise conflict("max_weight", algorithm, "its weights do not grow exponentially, so there is nothing to cap")
        if self.loss != "linear" and self.algorithm != "R2":
            raise conflict(f"loss={self.loss!r}", algorithm, "only AdaBoost.R2 has a choice of loss")
        for name in ("class_weight", "sampling", "target_error") if self.task == "regression" else ():
            if getattr(self, name) is not None:
                raise conflict(name, "regression", "it is about classes")
        if self.multi_class != "native" and self.task == "regression":
            raise conflict("multi_class", "regression", "it is about classes")
        if self.device == "cuda":
            self._check_gpu()

    def _check_gpu(self) -> None:
        self.check_quantised("device='cuda'")
        refused = {
            "algorithm='SAMME.R'": self.algorithm == "SAMME.R",
            "max_weight": self.max_weight is not None,
            "target_error": self.target_error is not None,
            "warm_start": self.warm_start,
        }
        for setting in (setting for setting, wrong in refused.items() if wrong):
            raise conflict(setting, "device='cuda'", "only the CPU does that")

    def check_many_labels(self) -> None:
        native = self.multi_class == "native"
        refused = {
            "multi_class='ovo'": self.multi_class == "ovo",
            "class_weight": self.class_weight is not None,
            "algorithm='SAMME.R'": native and self.algorithm == "SAMME.R",
            "sampling='balanced'": native and self.sampling is not None,
            f"criterion={self.criterion!r}": native and self.criterion in ("entropy", "log_loss", "error"),
        }
        for setting in (setting for setting, wrong in refused.items() if wrong):
            advice = "; multi_class='ovr' boosts each label by itself" if native and setting != "class_weight" else ""
            raise conflict(setting, "many labels (a 2-D y)", f"it needs one class for each row{advice}")

    def check_quantised(self, place: str) -> None:
        """For rows that are kept only as bin codes, in `place`."""
        refused = {
            "subsample": self.subsample < 1,
            "sampling": self.sampling is not None,
            "resample=True": self.resample != "auto" and self.resample,
            "multi_class='ovo'": self.multi_class == "ovo",
        }
        for setting in (setting for setting, wrong in refused.items() if wrong):
            raise conflict(setting, place, "there, every tree sees every row")

    def tree_shape(self, n_rows: int, n_features: int) -> TreeShape:
        default_depth = UNLIMITED if self.max_leaf_nodes else 3 if self.task == "regression" else 1
        leaf, features = self.min_samples_leaf or 1, self.max_features
        if isinstance(features, str):
            features = max(1, int(math.sqrt(n_features) if features == "sqrt" else math.log2(n_features)))
        elif features is not None and not isinstance(features, Integral):
            features = max(1, int(features * n_features))
        return TreeShape(
            criterion=self.criterion or _CRITERIA[self.algorithm][0],
            max_depth=1 if self.max_leaf_nodes == 2 else min(int(self.max_depth or default_depth), UNLIMITED),
            max_leaves=self.max_leaf_nodes and min(int(self.max_leaf_nodes), UNLIMITED),
            min_leaf=min(math.ceil(leaf * n_rows if leaf < 1 else leaf), UNLIMITED),
            min_share=self.min_weight_fraction_leaf or 0.0,
            min_split=self.min_samples_split,
            max_features=None if features is None else int(features),
        )

    def random(self) -> np.random.RandomState:
        if isinstance(self.random_state, np.random.RandomState):
            return self.random_state
        if self.random_state is None:
            return np.random.mtrand._rand  # what np.random.seed seeds
        if not _whole(0, 2**32 - 1)[0](self.random_state):
            raise ValueError(f"random_state must be None, a RandomState or a whole number, not {self.random_state!r}")
        return np.random.RandomState(self.random_state)
