"""The target columns of a file: which rows have a label, what task the labels ask for, and how they match classes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, cast

import numpy as np
import polars as pl

from stumpwise.data.categories import spreads_and_steps
from stumpwise.data.dataset import FEW_AMOUNTS
from stumpwise.data.parsing import amount_among, as_text, parse_numbers, split_units
from stumpwise.io.cells import ROW, as_truth, cell_error, holds_whole_numbers, listing, numbers_among
from stumpwise.io.options import Choices
from stumpwise.io.raw_table import missing_label_spellings
from stumpwise.io.typed_columns import Converter, kind_of
from stumpwise.models.model import Link
from stumpwise.models.tasks import CLASSIFICATION, REGRESSION, Task
from stumpwise.runtime.types import Array

_DIGITS = 10  # up to so many numbered classes are too usual for a remark
_FEW_CLASSES = 100  # beyond this, labels that hardly repeat are a sign of the wrong column
_MOST_NUMBERED_CLASSES = 30  # beyond this, the other columns must show that whole numbers are classes
_MOST_DOUBTED = 1000  # more whole numbers than this are amounts, unless the other columns show otherwise
_LAST_COUNTS = 0.01  # the most of the rows that have the greatest of counts that thin out
_MOST_DISTINCT = 0.85  # numbered classes repeat, so they are at most this share of the rows
_MOST_COMPARED = 50  # columns that are asked whether the labels have an order
_LEAST_WITHIN = 0.01  # at least this share of a column's variance is taken to lie within classes
_INFORMATIVE = 3.0  # a column's means by label must spread so many times as much as chance would make them
_CHANCE_MEDIAN = 0.45  # the median of the square of a standard normal variable


def read_targets(
    frame: pl.DataFrame, choices: Choices, literal: bool, converter: Converter, features: Iterable[pl.Series] = ()
) -> tuple[pl.DataFrame, Task]:
    """The converted targets, and the task: the user's, or else the one that they ask for.

    An inferred classification is refused if the labels look like amounts in mixed units, or hardly repeat. `features`
    help to tell numbered classes from amounts.
    """
    first, *others = choices.target
    if others and choices.task is REGRESSION:
        raise ValueError("regression takes one target; several are for many labels, each 0 or 1")
    if choices.task:
        task = choices.task
    elif others or choices.classes:
        task = CLASSIFICATION
    else:
        task = _infer_task(frame[first], frame[ROW], converter, features)
    targets = convert_targets(frame, choices.target, task, literal, converter)
    if task.one_class_each and not others:
        distinct = targets[first].unique().sort()
        guessed = choices.task is None and not choices.classes
        if guessed and len(distinct) > FEW_AMOUNTS and (amount := amount_among(distinct)):
            raise ValueError(
                f"the target {first!r} holds amounts such as {amount!r}, which would be {len(distinct):,} classes; "
                "write them as numbers in one unit and give --task regression, or give --task classification"
            )
        if choices.task is None and len(distinct) > max(_FEW_CLASSES, frame.height / 2):
            raise ValueError(
                f"the target {first!r} has {len(distinct):,} different labels in {frame.height:,} rows; "
                "choose another with --target, or give --task classification"
            )
        if not literal:
            _refuse_two_spellings(distinct)
    return targets, task


def convert_targets(
    frame: pl.DataFrame, names: Sequence[str], task: Task, literal: bool, converter: Converter
) -> pl.DataFrame:
    """The target columns for a known task, none of which may have a missing value."""
    targets = pl.DataFrame([converter.target(frame[name], task, frame[ROW], literal) for name in names])
    for target in targets.iter_columns():
        if target.has_nulls():
            raise cell_error(frame[target.name], target.is_null(), frame[ROW], "is a missing label; fill it in")
    return targets


def per_exposure(
    targets: pl.DataFrame, column: pl.Series, rows: pl.Series, converter: Converter
) -> tuple[pl.DataFrame, pl.Series]:
    """The target for each unit of the exposure in `column`, and that exposure. Without any, the target must be 0."""
    exposures = replace(converter, fix="an exposure must be one").feature(column, "number", rows)
    if (wrong := ((exposures < 0) | ~exposures.is_finite()).fill_null(True)).any():
        raise cell_error(column, wrong, rows, "is not an exposure, which must be zero or more")
    amounts = targets.to_series()
    if (wrong := (exposures == 0) & (amounts != 0)).any():
        raise cell_error(column, wrong, rows, f"is no exposure, yet {amounts.name!r} is not 0; correct one of them")
    return (amounts / exposures).fill_nan(0).to_frame(), exposures


def _refuse_two_spellings(distinct: pl.Series) -> None:
    """1, +1 and 1.0 would be three classes."""
    seen: dict[object, str] = {}
    for label in distinct:
        if (other := seen.setdefault(_label_key(label), label)) != label:
            raise ValueError(
                f"column {distinct.name!r} has both {other!r} and {label!r} as labels; "
                "spell them alike, or name the column in --categories if they differ"
            )


# The rows to learn from


def choose_rows(frame: pl.DataFrame, choices: Choices, literal: bool) -> tuple[pl.DataFrame, list[str]]:
    """The rows to learn from, by --rows, the labels and --classes; and phrases that say which were left out."""
    phrases = []
    if choices.rows is not None:
        span = range(frame.height)[choices.rows]
        if not span:
            raise ValueError(f"--rows starts after the last of the file's {frame.height:,} rows")
        phrases.append(f"rows {span.start + 1:,} to {span.stop:,} of {frame.height:,}")
        frame = frame.slice(span.start, len(span))
    labelled = labelled_rows(frame, choices.target, literal, choices.drop_unlabelled)
    if count := (~labelled).sum():
        noun = "row" if count == 1 else "rows"
        phrases.append(f"{count:,} unlabelled {noun} dropped")
        frame = frame.filter(labelled)
    if frame.is_empty():
        raise ValueError("no row has a label")
    if choices.classes:
        if len(choices.target) > 1 or choices.task is REGRESSION:
            raise ValueError("--classes needs one target, which holds classes")
        wanted = _of_chosen_classes(as_text(frame[choices.target[0]], []), choices.classes)
        phrases.append(f"{(~wanted).sum():,} rows of other classes dropped")
        frame = frame.filter(wanted)
    return frame, phrases


def labelled_rows(frame: pl.DataFrame, names: Sequence[str], literal: bool, drop: bool) -> pl.Series:
    """Which rows have all their labels.

    A `?` says that the label is unknown. Any other missing label may be an accident, and is an error unless `drop`.
    """
    labelled = pl.repeat(True, frame.height, eager=True)
    for name in names:
        text = as_text(frame[name], [])
        missing = text.is_in(missing_label_spellings(frame[name], literal)).fill_null(True)
        unexplained = missing & text.ne_missing("?")
        if not drop and unexplained.any():
            fix = "fill it in or use --drop-unlabelled"
            if text.filter(unexplained)[0]:
                fix += ", or name the column in --categories if that is a class"
            raise cell_error(frame[name], unexplained, frame[ROW], f"is a missing label; {fix}")
        labelled &= ~missing
    return labelled


def without_markers(
    frame: pl.DataFrame, names: Sequence[str], missing: Sequence[str], converter: Converter
) -> pl.DataFrame:
    """With `?` for the labels that are a number in `missing`, however they spell it."""
    if not (markers := numbers_among(missing)):
        return frame
    for name in (name for name in names if frame[name].dtype == pl.String):
        numerals = split_units(as_text(frame[name]))[0]
        marked = parse_numbers(numerals, converter.notation)[0].is_in(markers).fill_null(False)
        frame = frame.with_columns(frame[name].set(marked, "?"))
    return frame


def _of_chosen_classes(labels: pl.Series, classes: Sequence[str]) -> pl.Series:
    known = sorted(labels.unique())
    wanted = [part.strip() for item in classes for part in ([item] if item in known else item.split(","))]
    for label in wanted:
        if _label_key(label) not in map(_label_key, known):
            raise ValueError(f"--classes: no row of {labels.name!r} is {label!r}; its classes are {listing(known)}")
    return labels.is_in([label for label in known if _label_key(label) in map(_label_key, wanted)])


# Classification or regression


def task_phrases(targets: pl.DataFrame, task: Task, choices: Choices) -> list[str]:
    """Says how a target was read that could have been read otherwise."""
    if choices.task or choices.classes:
        return []
    if task.has_classes:
        labels = targets.to_series().unique().cast(pl.String).cast(pl.Float64, strict=False)
        if len(labels) <= _DIGITS or labels.has_nulls():
            return []
        return ["the target's whole numbers taken as classes; if they count or measure, give --task regression"]
    if not _could_number_classes(targets.to_series()):
        return []
    return ["the target's whole numbers taken as amounts; if they number classes, give --task classification"]


def _infer_task(column: pl.Series, rows: pl.Series, converter: Converter, features: Iterable[pl.Series] = ()) -> Task:
    """Classification for words, two values, or up to 30 whole numbers that repeat and do not thin out.

    Most other targets are regression. $712, 12% and 712 kg count as numbers.
    """
    if kind_of(column, converter) != "number":
        return CLASSIFICATION
    target = converter.target(column, REGRESSION, rows, literal=False)
    values = target.drop_nulls()
    distinct = values.n_unique()
    if distinct <= 2:
        return CLASSIFICATION
    if not holds_whole_numbers(values):
        return REGRESSION
    if _thin_out(values):
        return REGRESSION
    if distinct > _MOST_NUMBERED_CLASSES and not target.has_nulls():
        return _task_of_many_numbers(values, features)
    most_classes = min(_MOST_NUMBERED_CLASSES, max(3, len(values) // 2))
    return CLASSIFICATION if distinct <= most_classes else REGRESSION


def _thin_out(values: pl.Series) -> bool:
    """Whether whole numbers run as counts do: from 0 to one peak, and then ever rarer, until hardly a row is left."""
    if values.min() != 0 or cast(float, values.max()) > _MOST_DOUBTED:
        return False
    sizes = np.bincount(values.to_numpy().astype(np.intp))
    towards_peak = np.where(np.arange(len(sizes) - 1) < sizes.argmax(), 1, -1)
    # A count's size varies by its root, so only a step the wrong way of three times that tells against them.
    wrong_way = -towards_peak * np.diff(sizes) > 3 * np.sqrt(sizes[1:] + sizes[:-1])
    return bool(sizes[-1] <= _LAST_COUNTS * len(values) and sizes[-1] < sizes.max() / 10 and not wrong_way.any())


def _task_of_many_numbers(values: pl.Series, features: Iterable[pl.Series]) -> Task:
    """Whole numbers that fill a range from 0 or 1 may number classes, or may count or measure something.

    They are classes if the other columns show that their order means nothing. If nothing shows either way, and they all
    recur without thinning out as counts do, the user has to say.
    """
    if values.min() not in (0, 1) or not _fill_their_range(values):
        return REGRESSION
    labels = values.to_numpy().astype(np.intp)
    unordered, sizes = _order_means_nothing(labels, features), np.bincount(labels)[1:]
    # Counts thin out, and their largest come once or are skipped.
    level = sizes.min() > 1 and sizes[-len(sizes) // 4 :].mean() > sizes.mean() / 2
    if unordered is None and level and _could_number_classes(values):
        raise ValueError(
            f"the target {values.name!r} holds the whole numbers {labels.min()} to {labels.max()}, which may "
            "number classes or measure something; give --task classification or --task regression"
        )
    return CLASSIFICATION if unordered else REGRESSION


def _order_means_nothing(labels: Array, features: Iterable[pl.Series]) -> bool | None:
    """Whether rows of neighbouring labels differ as much as those of any two. None if no column tells labels apart.

    That is so if the columns' steps exceed chance by over half as much as their spreads do (`spreads_and_steps`).
    """
    steps, spreads = [], []
    compared = (column for column in features if column.dtype.is_float() or column.dtype == pl.Categorical)
    for values in map(_comparable_values, islice(compared, _MOST_COMPARED)):
        known = np.isfinite(values)
        sizes = np.bincount(labels[known])
        if not _MOST_NUMBERED_CLASSES / 2 <= (sizes > 0).sum() <= known.sum() / 2 or not values[known].std():
            continue
        standard = (values[known] - values[known].mean()) / values[known].std()
        means = np.bincount(labels[known], standard)[sizes > 0] / sizes[sizes > 0]
        sizes = sizes[sizes > 0]
        within = max(1 - sizes @ means**2 / sizes.sum(), _LEAST_WITHIN) * sizes.sum() / (sizes.sum() - len(sizes))
        means /= np.sqrt(within)
        spread, step = spreads_and_steps(means, sizes)
        if spread.mean() > _INFORMATIVE:
            spreads.append(spread)
            steps.append(step)
    if not spreads:
        return None
    # Medians, since a mean would follow one jump, such as from none to some.
    excess_step = np.median(np.concatenate(steps)) - _CHANCE_MEDIAN
    excess_spread = np.median(np.concatenate(spreads)) - _CHANCE_MEDIAN
    return bool(excess_step > excess_spread / 2)


def _comparable_values(column: pl.Series) -> Array:
    """A column as numbers. Each category gets one at random, so that labels with like categories have like means."""
    if column.dtype.is_float():
        return column.to_numpy()
    codes = column.cast(pl.String).rank("dense").fill_null(0).to_numpy()
    return np.random.default_rng(0).normal(size=codes.max() + 1)[codes]


def _could_number_classes(values: pl.Series) -> bool:
    return _fill_their_range(values) and values.n_unique() <= _MOST_DOUBTED


def _fill_their_range(values: pl.Series) -> bool:
    """Whether they are whole numbers that repeat, and take at least about half of the values in their range."""
    return holds_whole_numbers(values) and bool(
        np.ptp(values.to_numpy()) / 2 <= values.n_unique() <= _MOST_DISTINCT * len(values)
    )


# Labels as a file spells them, and as a model holds them


def encode_file_targets(link: Link, targets: pl.DataFrame, rows: pl.Series, advice: str = "") -> Array:
    """The targets as a model holds them: class numbers, a boolean matrix of labels, or values.

    A label that the model never saw is an error.
    """
    if link.task.many_labels:
        return label_indicators(targets, rows)
    column = targets.to_series()
    if not link.task.has_classes:
        return column.to_numpy()
    places = class_places(column, link.classes)
    if places.has_nulls():
        problem = f"is a label that the model never saw; it knows {listing(classes_as_text(link.classes))}"
        raise cell_error(column, places.is_null(), rows, problem + advice)
    return places.to_numpy()


def classes_of(labels: pl.Series) -> tuple[Array, list[str]]:
    """The distinct labels in order, as integers or truth values if they all are; and their spellings."""
    names = sorted(labels.unique())
    keys = [_label_key(name) for name in names]
    if keys == ["false", "true"]:
        return np.array([False, True]), names
    whole = {key for key in keys if isinstance(key, float) and key.is_integer()}
    if len(whole) < len(names) or max(map(abs, whole)) > 2**53:
        return np.array(names, object), names
    return np.array(sorted(whole), np.int64), sorted(names, key=float)


def class_places(labels: pl.Series, classes: Array) -> pl.Series:
    """Each label's place among the classes, or null. A label that is not spelled as any class is matched by value."""
    names = classes_as_text(classes)
    exact = {name: k for k, name in enumerate(names)}
    alike = {_label_key(name): k for k, name in enumerate(names)}
    places = {label: exact.get(label, alike.get(_label_key(label))) for label in labels.unique()}
    return labels.replace_strict(places, return_dtype=pl.UInt16)


def label_indicators(targets: pl.DataFrame, rows: pl.Series) -> Array:
    """Which of many labels each row has."""
    problem = "is not 0 or 1, as it must be where there are several targets"
    return np.column_stack([as_truth(column, rows, problem).to_numpy() for column in targets.iter_columns()])


def values_by_class(values: Mapping[str, float], classes: Array, option: str) -> dict[Any, float]:
    """An option's values, under the classes that its labels spell."""
    places = class_places(pl.Series(list(values)), classes)
    if places.has_nulls():
        unknown = list(values)[places.is_null().arg_true()[0]]
        raise ValueError(f"{option}: there is no class {unknown!r}; the classes are {listing(classes.tolist())}")
    return dict(zip(classes[places.to_numpy()].tolist(), values.values(), strict=True))


def classes_as_text(classes: Array) -> list[str]:
    """A model's classes as text."""
    return [label.decode("latin-1") if isinstance(label, bytes) else str(label) for label in classes.tolist()]


def _label_key(label: str) -> Any:
    """What two spellings of one label share: 1, +1 and 1.0 are one number. With leading zeros it is a code."""
    if re.fullmatch(r"[-+]?(?!0\d|\d{16})(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", label):
        return float(label)
    return label.lower() if label.lower() in ("true", "false") else label
