"""The `Dataset` that training works on, and the checking and encoding of its targets and weights."""

import warnings
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stumpwise.data.matrix import LOCAL, AllReduce, Matrix, QuantisedMatrix, is_sparse
from stumpwise.data.table_adapters import is_missing, read_columns
from stumpwise.parameters import Mention, ParameterError
from stumpwise.runtime.types import Array

if TYPE_CHECKING:
    from stumpwise.data.parsing import StringColumn


MOST_CLASSES = 65_535
_WEIGHT_BITS = 64  # the greatest weight is kept within about so many powers of two of 1
LARGEST_TARGET = 1e100  # squares of sums must stay finite
FEW_AMOUNTS = 30  # "1 star" to "5 stars", or "36 months" and "60 months", may well be classes


class Dataset(NamedTuple):
    """Encoded rows with their targets and weights."""

    X: Matrix
    y: Array  # class numbers, a boolean matrix of labels, or floats
    weights: Array  # all above zero

    @property
    def allreduce(self) -> AllReduce:
        return self.X.allreduce if isinstance(self.X, QuantisedMatrix) else LOCAL

    def take(self, rows: Array) -> "Dataset":
        return Dataset(self.X[rows], self.y[rows], self.weights[rows])

    def systematic_sample(self, count: int) -> "Dataset":
        """At most `count` rows that stand for them all: one drawn from each equal stretch of the total weight."""
        if len(self.y) <= count or isinstance(self.X, QuantisedMatrix):
            return self
        ends = np.cumsum(effective_weights(self.weights))
        points = (np.arange(count) + np.random.default_rng(0).random(count)) * (ends[-1] / count)
        return self.take(np.searchsorted(ends[:-1], points))._replace(weights=np.full(count, ends[-1] / count))


# Targets


def read_targets(y: Any, n_rows: int, has_classes: bool, unit: str | None = None) -> Array:
    """Floats, labels, or a boolean matrix with a column for each label. `unit` is a model's, if there is one."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    array = y.toarray() if is_sparse(y) else np.asarray(y)
    if array.dtype.kind == "U" and isinstance(y, list | tuple) and any(value != value for value in y):
        array = np.asarray(y, object)  # or NaN would become a class named "nan"
    if array.ndim == 2 and array.shape[1] == 1:
        from sklearn.exceptions import DataConversionWarning

        message = "A column-vector y was passed when a 1d array was expected. It was flattened."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
        array = array[:, 0]
    if array.ndim != 1 and (array.ndim != 2 or not has_classes or not array.shape[1]):
        raise ValueError(f"y should be a 1d array, but has shape {array.shape}")
    if len(array) != n_rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: {n_rows} rows and {len(array)} targets")
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    _refuse_missing(array)
    if not has_classes:
        return _regression_targets(array, unit)
    if array.ndim == 2:
        if not ((array == 0) | (array == 1)).all():
            raise ValueError("Unknown label type: a 2-D y must hold only 0 and 1, with a column for each label")
        return np.ascontiguousarray(array, bool)
    return array


def target_unit(y: Any, has_classes: bool) -> str:
    """The unit of regression targets that are text, such as "712 kg"; or else ""."""
    return _as_string_column(np.asarray(y)).unit() if _may_be_amounts(y, has_classes) else ""


def targets_for_scorer(y: Any, has_classes: bool, unit: str) -> Any:
    """Targets for a user's scorer: as they were given, unless they are amounts in text, which it could not read."""
    return _regression_targets(np.asarray(y), unit) if _may_be_amounts(y, has_classes) else y


def _refuse_missing(y: Array) -> None:
    if y.dtype == object:
        if not any(map(is_missing, set(y.ravel().tolist()))):
            return
        missing = np.array([is_missing(value) for value in y.ravel().tolist()]).reshape(y.shape)
    elif y.dtype.kind in "fMm":
        missing = np.isnan(y)
        if not missing.any():
            return
    else:
        return
    rows = np.flatnonzero(missing.reshape(len(y), -1).any(axis=1))
    raise ValueError(f"y is missing (NaN or None) in {len(rows)} of {len(y)} rows, first at position {rows[0]}")


def _regression_targets(y: Array, unit: str | None) -> Array:
    try:
        numbers = y.astype(np.float64)
    except TypeError as error:
        raise ValueError(f"regression needs numbers in y: {error}") from None
    except ValueError:
        text = _as_string_column(y)
        numbers = text.numbers(None, text.unit() if unit is None else unit, stated=unit is not None)[0]
        _refuse_missing(numbers)
    largest = np.abs(numbers).max()
    if largest > LARGEST_TARGET:
        raise ValueError(f"y contains infinity or a value beyond the limit of {LARGEST_TARGET:g}")
    if 0 < largest < 1 / LARGEST_TARGET:
        raise ValueError(f"every value of y is nearer zero than the limit of {1 / LARGEST_TARGET:g}; rescale it")
    return numbers


def _may_be_amounts(y: Any, has_classes: bool) -> bool:
    """Whether they are regression targets that are held as text or objects."""
    if has_classes:
        return False
    array = np.asarray(y)
    return array.dtype.kind in "OUT" and array.ndim > 0


def _as_string_column(y: Array) -> "StringColumn":
    from stumpwise.data.parsing import StringColumn

    return StringColumn("y", read_columns(y.reshape(-1, 1)).distinct(0), "regression needs numbers in y")


# Classes


def find_classes(y: Array) -> Array:
    """The distinct labels, sorted, in y's own type."""
    if y.dtype == object:
        try:
            ordered = sorted(set(y.tolist()))
        except TypeError:
            raise ValueError("y mixes labels that cannot be ordered, such as text and numbers") from None
        classes = np.fromiter(ordered, object, len(ordered))
    elif y.dtype.kind in "iu" and y.min() >= 0 and y.max() <= MOST_CLASSES:
        classes = np.flatnonzero(np.bincount(y.astype(np.intp, copy=False))).astype(y.dtype)
    else:
        classes = np.unique(y)
    if any(isinstance(label, float) and not label.is_integer() for label in classes[:MOST_CLASSES].tolist()):
        raise ValueError("Unknown label type: y is continuous (it has fractions or infinity). Use the regressor for it")
    if len(classes) > MOST_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes, and the limit is {MOST_CLASSES:,}. Is this regression?")
    if len(classes) > FEW_AMOUNTS and isinstance(classes[0], str):
        _warn_of_amounts(classes.tolist())
    return classes


def class_numbers(y: Array, classes: Array, name: str = "y") -> Array:
    """Each label's place in `classes`. A label that is not there is an error."""
    numbers, unknown = _find_labels(y, classes)
    if unknown.any():
        raise ValueError(f"{name} has the label {y[unknown][:1].tolist()[0]!r}, which is not among the model's classes")
    return numbers


def known_class_numbers(y: Array, classes: Array) -> Array:
    """As `class_numbers`, but with -1 for a new class. Text in place of numbers, or the reverse, is still an error."""
    numbers, unknown = _find_labels(y, classes)
    if unknown.any():
        new, known = y[unknown][:1].tolist()[0], classes[:1].tolist()[0]
        if any(isinstance(new, kind) != isinstance(known, kind) for kind in (str, bytes)):
            raise ValueError(f"y has labels such as {new!r}, but the model's classes are such as {known!r}")
        find_classes(y[unknown])  # which refuses continuous values
    return np.where(unknown, -1, numbers.astype(np.intp))


def _find_labels(y: Array, classes: Array) -> tuple[Array, Array]:
    """Each label's place in `classes`, and whether it is not there at all."""
    if y.dtype == object or classes.dtype == object or (y.dtype.kind in "US") != (classes.dtype.kind in "US"):
        place = {label: number for number, label in enumerate(classes.tolist())}
        numbers = np.array([place.get(label, 0) for label in y.tolist()], np.uint16)
    elif len(classes) == 2:
        numbers = (y == classes[1]).astype(np.uint16)
    else:
        numbers = np.searchsorted(classes[:-1], y).astype(np.uint16)
    return numbers, classes.take(numbers) != y


def _warn_of_amounts(labels: list[str]) -> None:
    from stumpwise.data.parsing import amount_among, strings

    if amount := amount_among(strings(labels)):
        message = f"y has {len(labels):,} classes, which look like amounts, such as {amount!r}. Use the regressor"
        warnings.warn(message, stacklevel=1)


# Weights


def read_weights(sample_weight: Any, n_rows: int) -> Array:
    """`sample_weight` as a new array of floats, with one for each row."""
    if sample_weight is None or isinstance(sample_weight, Real):
        weights = np.full(n_rows, 1.0 if sample_weight is None else float(sample_weight))
    else:
        weights = np.array(sample_weight, np.float64)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_rows,)}: one weight for each row")
    if not np.isfinite(weights.min() + weights.max()):
        raise ValueError("sample_weight contains NaN or infinity")
    if weights.min() < 0:
        raise ValueError(
            f"Negative values in data passed to `sample_weight`, first at position {(weights < 0).argmax()}"
        )
    if not weights.any():
        raise ValueError("every sample_weight is zero: at least one weight must be a non-zero number")
    return weights


def with_class_weights(weights: Array, y: Array, class_weight: Any) -> Array:
    """The weights times each row's factor under `class_weight`. `y` holds the user's own labels."""
    return weights if class_weight is None else weights * class_factors(class_weight, y, weights)


def class_factors(class_weight: Any, y: Array, weights: Array) -> Array:
    """Each row's factor under `class_weight`."""
    classes = find_classes(y)
    labels = class_numbers(y, classes)
    if not isinstance(class_weight, dict):
        return balanced_class_factors(labels, weights)[labels]
    names = classes.tolist()
    # As in scikit-learn, a fold may lack a class; but a name that matches nothing while a class goes unnamed is a typo.
    unknown = [key for key in class_weight if key not in names]
    if unknown and any(name not in class_weight for name in names):
        raise ParameterError(
            Mention("class_weight"), f" names {unknown[0]!r}, which is not among the classes {names[:10]}"
        )
    factors = np.array([class_weight.get(name, 1.0) for name in names], np.float64)
    if not (np.isfinite(factors).all() and factors.min() >= 0 and (factors[labels] * weights).any()):
        raise ParameterError(
            Mention("class_weight"), " must hold finite numbers that are not negative, and leave some row a weight"
        )
    return factors[labels]


def balanced_class_factors(labels: Array, weights: Array) -> Array:
    """For each class, the factor that gives all classes the same total weight."""
    totals = np.bincount(labels, weights)
    return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1)


def effective_weights(weights: Array, allreduce: AllReduce = LOCAL) -> Array:
    """Weights as counts of rows, for where the amount of evidence matters, as in smoothing.

    A factor that all rows share is no evidence. So weights are raised until their mean is 1, or lowered until the
    lightest is 1, and the same weight on every row gives the model of no weights at all.
    """
    total, count = allreduce.sum(np.array([float(weights.sum()), len(weights)]))
    lightest = -allreduce.max(-float(weights.min()) if len(weights) else -np.inf)
    return weights / max(lightest, min(1.0, total / count))


def weights_in_safe_range(weights: Array, allreduce: AllReduce = LOCAL) -> Array:
    """The weights times a power of two, so that their products with targets neither overflow nor underflow.

    Such a factor is exact, and changes no model.
    """
    exponent = int(np.frexp(allreduce.max(float(weights.max(initial=0))))[1])
    excess = exponent - max(-_WEIGHT_BITS, min(exponent, _WEIGHT_BITS))
    return np.ldexp(weights, -excess) if excess else weights
