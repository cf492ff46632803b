"""The one table of the estimators' parameters, `Parameters`, with the checks on their values.

Checks, command-line options, docstrings and saved parameters all follow from the table. This file imports nothing
heavy, not even NumPy, so that `stumpwise --help` stays instant.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, NamedTuple

# The kinds of value that a parameter may take, and the error that refuses one.


class Check(NamedTuple):
    """One kind of value that a parameter may take."""

    accepts: Callable[[Any], bool]
    words: str  # for an error message
    kind: type
    options: tuple[Any, ...] = ()


def whole(low: float, high: float = math.inf, words: str = "") -> Check:
    """A check for a whole number from `low` to `high`."""

    def accepts(value: Any) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and low <= int(value) <= high

    if not words:
        words = f"a whole number from {low} up" if high == math.inf else f"a whole number from {low} to {high}"
    return Check(accepts, words, int)


def number(within: Callable[[Any], bool], words: str) -> Check:
    """A check for a real number that is `within` its range."""
    return Check(lambda value: isinstance(value, Real) and not isinstance(value, bool) and within(value), words, float)


def among(*options: Any) -> Check:
    """A check for one of these strings, truth values or None."""

    def accepts(value: Any) -> bool:
        # NumPy's truth values are known by name, so that `stumpwise --help` need not import it.
        return (value is None or isinstance(value, str) or type(value).__name__ == "bool") and value in options

    return Check(accepts, " or ".join(map(repr, options)), type(options[0]), options)


class Mention(NamedTuple):
    """A parameter in a message, with its value if that matters."""

    name: str
    value: Any = ...

    def __str__(self) -> str:
        return self.name if self.value is ... else f"{self.name}={self.value!r}"


class PythonOnly(str):
    """Words in a message that would mean nothing at a command line."""


class ParameterError(ValueError):
    """Its message is its `parts` in a row. They are kept apart so that the command line can spell them as options."""

    def __init__(self, *parts: str | Mention) -> None:
        super().__init__("".join(map(str, parts)))
        self.parts = parts


def conflict(first: str | Mention, second: str | Mention, *reason: str | Mention) -> ParameterError:
    """The error for two things that cannot go together."""
    return ParameterError(first, " cannot be used with ", second, ": ", *reason)


def check_value(name: str, value: Any, *checks: Check) -> None:
    """Raise a `ParameterError` unless the value passes one of the checks, or there are none."""
    if checks and not any(check.accepts(value) for check in checks):
        before, none, after = " or ".join(check.words for check in checks).partition(" or None")
        raise ParameterError(Mention(name), f" must be {before}", PythonOnly(none), f"{after}, not {value!r}")


def is_listed(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or (
        hasattr(value, "__array__") and len(getattr(value, "shape", ())) > 0
    )


def _are_signs(given: Any) -> bool:
    if not (isinstance(given, Mapping) or is_listed(given)):
        return False
    signs = given.values() if isinstance(given, Mapping) else given
    return all(isinstance(sign, Real) and sign in (-1, 0, 1) for sign in signs)


NONE = among(None)
FLAG = among(True, False)
DICT = Check(lambda value: isinstance(value, dict), "a dict", dict)
SHARE = number(lambda x: 0 < x <= 1, "a fraction above 0 and up to 1")
FRACTION = number(lambda x: 0 < x < 1, "a fraction between 0 and 1")


# The table.

MOST_BINS = 65_535


class Parameter(NamedTuple):
    """All that is known of one parameter."""

    default: Any
    meaning: str  # its first sentence is the command line's help
    checks: tuple[Check, ...]  # it must pass one; with none, it is checked where it is used
    shown_type: str = ""  # in docstrings, where the checks do not tell
    only: str | None = None  # the one task that takes it
    of_algorithm: bool = False  # only the algorithms that list it take it
    tree: bool = False  # it describes the built-in tree
    in_search: bool = True  # the CV estimators take it
    option: bool = True  # `stumpwise fit` has an option of its name


def _parameter(default: Any, meaning: str, *checks: Check, **facts: Any) -> Any:
    return field(default=default, metadata={"parameter": Parameter(default, meaning, checks, **facts)})


@dataclass(frozen=True)
class Parameters:
    """The estimators' parameters of the same names. Making one checks each of them by itself."""

    n_estimators: int = _parameter(50, "The most rounds.", whole(1))
    learning_rate: float = _parameter(
        1.0, "The factor on each round's vote.", number(lambda x: 0 < x < math.inf, "a number above 0")
    )
    algorithm: str = _parameter("SAMME", "The variant of boosting.")
    loss: str = _parameter(
        "linear",
        "How AdaBoost.R2 turns a row's error into its loss.",
        among("linear", "square", "exponential"),
        only="regression",
        of_algorithm=True,
    )
    quantile: float = _parameter(
        0.5, "The quantile that the algorithm of that name predicts.", FRACTION, only="regression", of_algorithm=True
    )
    power: float = _parameter(
        1.5,
        "The power of the mean that 'tweedie' takes the target's variance to grow with.",
        number(lambda x: 1 < x < 2, "a number between 1 and 2"),
        only="regression",
        of_algorithm=True,
    )
    nonnegative: bool = _parameter(
        False,
        "Predict no amount below 0, and under a loss for the mean, make the training rows' predictions add up to "
        "their total.",
        FLAG,
        only="regression",
    )
    multi_class: str = _parameter(
        "native",
        "Boost all classes together, each against the rest, or each pair.",
        among("native", "ovr", "ovo"),
        only="classification",
        in_search=False,
    )
    max_depth: int | None = _parameter(
        None,
        "The depth of each tree; 1 is a stump. With neither it nor `max_leaf_nodes`, it is 1, or 3 for regression.",
        whole(1),
        NONE,
        tree=True,
    )
    max_leaf_nodes: int | None = _parameter(
        None, "The most leaves in a tree, which then grows best split first.", whole(2), NONE, tree=True
    )
    min_samples_leaf: float | None = _parameter(
        None,
        "The fewest rows in a leaf, or a fraction of the rows.",
        whole(1),
        number(lambda x: 0 < x < 1, "a fraction of the rows"),
        NONE,
        tree=True,
    )
    min_weight_fraction_leaf: float | None = _parameter(
        None,
        "The least share of the weight in a leaf.",
        number(lambda x: 0 <= x <= 0.5, "a fraction from 0 to 0.5"),
        NONE,
        tree=True,
    )
    max_features: float | str | None = _parameter(
        None,
        "The columns drawn for each split: a count, a fraction or a rule. By default, all.",
        whole(1),
        SHARE,
        among("sqrt", "log2", None),
        tree=True,
    )
    criterion: str | None = _parameter(
        None,
        "What a split minimises; by default the algorithm's own. 'error' gives the textbook stump.",
        among("gini", "entropy", "log_loss", "error", "normaliser", "squared_error", None),
        tree=True,
    )
    l2_regularization: float = _parameter(
        0.0,
        "A ridge penalty on the leaves' values, for 'logit', 'squared' and the log links. It is added to each leaf's "
        "weight: its count of rows, for 'logit' their sum of p(1 - p), and for a log link as so many average rows.",
        number(lambda x: 0 <= x < math.inf, "a number from 0 up"),
        of_algorithm=True,
    )
    max_bins: int | None = _parameter(
        None,
        "Split only at the edges of this many bins, which is faster. By default splits are exact.",
        whole(2, MOST_BINS),
        NONE,
    )
    category_splits: str = _parameter(
        "both",
        "How trees split a column of over 12 categories: by their out-of-fold target 'means', which is fastest; by any "
        "'sets' of them, which finds weak interactions but overfits noise; or by 'both' means and reliable sets.",
        among("both", "means", "sets"),
    )
    additive_share: float = _parameter(
        0.0,
        "The weight of an additive model that is averaged with the trees. At 1 there are no trees.",
        number(lambda x: 0 <= x <= 1, "a number from 0 to 1"),
        of_algorithm=True,
    )
    monotonic_cst: Any = _parameter(
        None,
        "1 where the prediction may only rise with a column, and -1 where it may only fall: one for each column, or a "
        "dict by name or position. It holds exactly, for every value but a missing one. For two classes it is of the "
        "second's probability. It is not for unordered categories or text, nor for more classes or many labels.",
        Check(_are_signs, "a list or dict of -1, 0 and 1", list),
        NONE,
        shown_type="list or dict of {-1, 0, 1}",
        option=False,
    )
    categorical_features: Any = _parameter(
        None,
        "Columns of numbers that are categories too.",
        shown_type="list of names or positions, or mask",
        option=False,
    )
    text_features: Any = _parameter(
        "auto",
        "Columns of free text, whose words become features. 'auto' takes those that hold sentences.",
        shown_type="'auto', list of names or positions, or mask",
        option=False,
    )
    class_weight: Any = _parameter(
        None,
        "Factors on the classes' starting weights.",
        DICT,
        among("balanced", None),
        only="classification",
    )
    subsample: float = _parameter(
        1.0, "The share of rows that each learner sees, drawn by their weight or gradient.", SHARE
    )
    sampling: str | None = _parameter(
        None,
        "RUSBoost: each learner sees about as many rows of every class as the smallest has.",
        among("balanced", None),
        only="classification",
    )
    max_weight: float | None = _parameter(
        None,
        "The most that a row may weigh, as a multiple of its starting weight. It resists wrong labels.",
        number(lambda x: 1 <= x < math.inf, "a number from 1 up"),
        NONE,
        only="classification",
        of_algorithm=True,
    )
    resample: bool | str = _parameter(
        "auto",
        "Draw rows by weight instead of weighing them. 'auto' does so for AdaBoost.R2, and for a learner that takes "
        "no weights.",
        among("auto"),
        FLAG,
    )
    calibration: str | float = _parameter(
        "auto",
        "Where the probabilities' scale is fitted. 'auto' fits it on out-of-fold predictions, which takes up to four "
        "more fits, if the model is large enough to memorise its rows. 'training' always takes the training rows, "
        "which costs nothing but can be overconfident. A number is the scale itself. The choice changes no label, "
        "unless `threshold` or `additive_share` is set.",
        among("auto", "training"),
        number(lambda x: 0 < x < 1e100, "a number above 0"),
        only="classification",
    )
    threshold: float | None = _parameter(
        None,
        "For two classes, the probability of the second from which it is predicted. By default, the likelier class "
        "is. It changes no probability, and `set_params` changes it without a new fit.",
        FRACTION,
        NONE,
        only="classification",
    )
    early_stopping: bool = _parameter(
        False, "Stop when the loss on held-out rows stops falling, and keep the best round.", FLAG, in_search=False
    )
    scoring: Any = _parameter(
        None,
        "A scikit-learn scorer, such as 'roc_auc', for early stopping to follow instead of the loss. Where it ties, "
        "the loss decides.",
        Check(lambda value: isinstance(value, str) or callable(value), "a scorer's name or a callable", str),
        NONE,
        shown_type="str or callable",
        in_search=False,
        option=False,
    )
    validation_fraction: float = _parameter(
        0.1, "The share of rows that early stopping holds out.", FRACTION, in_search=False
    )
    n_iter_no_change: int = _parameter(
        20, "The rounds that early stopping waits for a lower loss.", whole(1), in_search=False
    )
    target_error: float | None = _parameter(
        None,
        "Stop once the training error is at most this.",
        number(lambda x: 0 <= x < 1, "a number from 0 to below 1"),
        NONE,
        only="classification",
        in_search=False,
    )
    warm_start: bool = _parameter(
        False, "Keep the rounds so far and add more, up to `n_estimators`.", FLAG, in_search=False, option=False
    )
    random_state: Any = _parameter(None, "Seeds every draw.", shown_type="int or RandomState", option=False)
    n_jobs: int | None = _parameter(
        None,
        "Threads; by default, one for each core. The model does not depend on it.",
        whole(1),
        whole(-math.inf, -1, "a negative one"),
        NONE,
    )
    device: str = _parameter(
        "cpu",
        "Where to train. 'cuda' needs the extra of that name, and there `max_bins=None` means 255.",
        among("cpu", "cuda"),
        in_search=False,
    )
    callbacks: Any = _parameter(
        None,
        "Functions that are called after each round with its report, which has `round`, `error`, `weight`, "
        "`validation_loss`, `validation_score` and `estimator()`. One that returns True stops the fit.",
        Check(lambda value: isinstance(value, list | tuple) and all(map(callable, value)), "a list of callables", list),
        NONE,
        shown_type="list of callable",
        in_search=False,
        option=False,
    )
    verbose: int = _parameter(0, "Report progress on standard error.", whole(0), FLAG, option=False)
    min_samples_split: int = 2  # not in the table: only a scikit-learn tree given as the learner sets it

    def __post_init__(self) -> None:
        for name, parameter in PARAMETERS.items():
            check_value(name, getattr(self, name), *parameter.checks)


PARAMETERS: dict[str, Parameter] = {
    entry.name: entry.metadata["parameter"] for entry in fields(Parameters) if entry.metadata
}
TREE_PARAMETERS = tuple(name for name, parameter in PARAMETERS.items() if parameter.tree)


def parameters_of(task_name: str, search: bool = False) -> dict[str, Parameter]:
    """The parameters that the estimator for a task takes, or with `search` its CV estimator."""
    return {
        name: parameter
        for name, parameter in PARAMETERS.items()
        if parameter.only in (None, task_name) and (parameter.in_search or not search)
    }


# Parameters as the plain data that a model file holds, and back.


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | set | range):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, str | int | float) else None


def plain_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """The parameters as JSON can hold them.

    Dicts, such as class weights, become lists of pairs, since JSON's keys are only text. What has no plain form becomes
    None.
    """
    plain: dict[str, Any] = {}
    for name, value in parameters.items():
        if name == "callbacks":
            plain[name] = None
        elif name == "estimator" and value:
            plain[name] = plain_parameters(value)
        elif isinstance(value, Mapping):
            plain[name] = _plain(list(value.items()))
        else:
            plain[name] = _plain(value)
    return plain


def restored_parameters(plain: dict[str, Any]) -> dict[str, Any]:
    """Undo `plain_parameters`, as far as that can be done."""
    parameters = dict(plain)
    for name in ("class_weight", "bins"):
        if isinstance(plain.get(name), list):
            parameters[name] = dict(plain[name])
    if plain.get("special_codes") and isinstance(first := plain["special_codes"][0], list) and list in map(type, first):
        parameters["special_codes"] = dict(plain["special_codes"])
    if plain.get("monotonic_cst") and isinstance(plain["monotonic_cst"][0], list):
        parameters["monotonic_cst"] = dict(plain["monotonic_cst"])
    if plain.get("estimator") is not None:
        parameters["estimator"] = restored_parameters(plain["estimator"])
    return parameters
