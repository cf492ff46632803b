"""The target columns of a file, and which rows they leave to learn from."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from stumpwise.data.dataset import FEW_AMOUNTS
from stumpwise.data.parsing import amount_among, as_text, parse_numbers, split_units
from stumpwise.io.cells import ROW, as_truth, cell_error, listing, numbers_among
from stumpwise.io.convert import Converter
from stumpwise.io.options import Choices
from stumpwise.io.raw_table import label_gaps
from stumpwise.io.roles import could_number_classes, task_of
from stumpwise.models.model import Link
from stumpwise.models.tasks import CLASSIFICATION, REGRESSION, Task
from stumpwise.runtime.types import Array


def label_key(label: str) -> Any:
    """What two spellings of one label share: 1, +1 and 1.0 are one number. With leading zeros it is a code."""
    if re.fullmatch(r"[-+]?(?!0\d|\d{16})(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", label):
        return float(label)
    return label.lower() if label.lower() in ("true", "false") else label


def spellings(classes: Array) -> list[str]:
    return [label.decode("latin-1") if isinstance(label, bytes) else str(label) for label in classes.tolist()]


def classes_of(labels: pl.Series) -> tuple[Array, list[str]]:
    """The distinct labels in order, as integers or truth values if they all are; and their spellings."""
    names = sorted(labels.unique())
    if list(map(label_key, names)) == ["false", "true"]:
        return np.array([False, True]), names
    values = {name: value for name in names if isinstance(value := label_key(name), float) and value.is_integer()}
    if len(set(values.values())) < len(names) or max(map(abs, values.values())) > 2**53:
        return np.array(names, object), names
    return np.array(sorted(values.values()), np.int64), sorted(names, key=float)


def class_places(labels: pl.Series, classes: Array) -> pl.Series:
    """Each label's place among the classes, or null."""
    names = spellings(classes)
    exact, alike = ({key(name): k for k, name in enumerate(names)} for key in (str, label_key))
    places = {label: exact.get(label, alike.get(label_key(label))) for label in labels.unique()}
    return labels.replace_strict(places, return_dtype=pl.UInt16)


def indicators(targets: pl.DataFrame, rows: pl.Series) -> Array:
    """Which of many labels each row has."""
    problem = "is not 0 or 1, as it must be where there are several targets"
    return np.column_stack([as_truth(column, rows, problem).to_numpy() for column in targets.iter_columns()])


def right_answers(link: Link, targets: pl.DataFrame, rows: pl.Series, advice: str = "") -> Array:
    """Class numbers, a boolean matrix of labels, or values. A label that the model never saw is an error."""
    if link.task.many_labels:
        return indicators(targets, rows)
    column = targets.to_series()
    if not link.task.has_classes:
        return column.to_numpy()
    places = class_places(column, link.classes)
    if places.has_nulls():
        problem = f"is a label that the model never saw; it knows {listing(spellings(link.classes))}"
        raise cell_error(column, places.is_null(), rows, problem + advice)
    return places.to_numpy()


def by_class(values: Mapping[str, float], classes: Array, option: str) -> dict[Any, float]:
    """An option's values, under the classes that its labels spell."""
    places = class_places(pl.Series(list(values)), classes)
    if places.has_nulls():
        unknown = list(values)[places.is_null().arg_true()[0]]
        raise ValueError(f"{option}: there is no class {unknown!r}; the classes are {listing(classes.tolist())}")
    return dict(zip(classes[places.to_numpy()].tolist(), values.values(), strict=True))


_DIGITS = 10  # up to so many numbered classes are too usual for a remark
_FEW_CLASSES = 100  # beyond this, labels that hardly repeat are a sign of the wrong column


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


def labelled_rows(frame: pl.DataFrame, names: Sequence[str], literal: bool, drop: bool) -> pl.Series:
    """Which rows have all their labels. A `?` says that the label is unknown; any other gap may be an accident."""
    labelled = pl.repeat(True, frame.height, eager=True)
    for name in names:
        text = as_text(frame[name], [])
        missing = text.is_in(label_gaps(frame[name], literal)).fill_null(True)
        if not drop and (unexplained := missing & text.ne_missing("?")).any():
            fix = "fill it in or use --drop-unlabelled"
            if text.filter(unexplained)[0]:
                fix += ", or name the column in --categories if that is a class"
            raise cell_error(frame[name], unexplained, frame[ROW], f"is a missing label; {fix}")
        labelled &= ~missing
    return labelled


def choose_rows(frame: pl.DataFrame, choices: Choices, literal: bool) -> tuple[pl.DataFrame, list[str]]:
    """The rows to learn from, and phrases that say which were left."""
    phrases = []
    if choices.rows is not None:
        span = range(frame.height)[choices.rows]
        if not span:
            raise ValueError(f"--rows starts after the last of the file's {frame.height:,} rows")
        phrases.append(f"rows {span.start + 1:,} to {span.stop:,} of {frame.height:,}")
        frame = frame.slice(span.start, len(span))
    labelled = labelled_rows(frame, choices.target, literal, choices.drop_unlabelled)
    if count := (~labelled).sum():
        phrases.append(f"{count:,} unlabelled row{'s' * (count != 1)} dropped")
        frame = frame.filter(labelled)
    if frame.is_empty():
        raise ValueError("no row has a label")
    if choices.classes:
        if len(choices.target) > 1 or choices.task is REGRESSION:
            raise ValueError("--classes needs one target, which holds classes")
        wanted = _among(as_text(frame[choices.target[0]], []), choices.classes)
        phrases.append(f"{(~wanted).sum():,} rows of other classes dropped")
        frame = frame.filter(wanted)
    return frame, phrases


def _among(labels: pl.Series, classes: Sequence[str]) -> pl.Series:
    known = sorted(labels.unique())
    wanted = [part.strip() for item in classes for part in ([item] if item in known else item.split(","))]
    for label in wanted:
        if label_key(label) not in map(label_key, known):
            raise ValueError(f"--classes: no row of {labels.name!r} is {label!r}; its classes are {listing(known)}")
    return labels.is_in([label for label in known if label_key(label) in map(label_key, wanted)])


def read_targets(
    frame: pl.DataFrame, choices: Choices, literal: bool, converter: Converter, features: Iterable[pl.Series] = ()
) -> tuple[pl.DataFrame, Task]:
    """`features` help to tell numbered classes from amounts."""
    first, *others = choices.target
    if others and choices.task is REGRESSION:
        raise ValueError("regression takes one target; several are for many labels, each 0 or 1")
    task = choices.task or (
        CLASSIFICATION if others or choices.classes else task_of(frame[first], frame[ROW], converter, features)
    )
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


def task_phrases(targets: pl.DataFrame, task: Task, choices: Choices) -> list[str]:
    """Says how a target was read that could have been read otherwise."""
    if choices.task or choices.classes:
        return []
    if task.has_classes:
        labels = targets.to_series().unique().cast(pl.String).cast(pl.Float64, strict=False)
        doubt = "the target's whole numbers taken as classes; if they count or measure, give --task regression"
        return [doubt] * (len(labels) > _DIGITS and not labels.has_nulls())
    if not could_number_classes(targets.to_series()):
        return []
    return ["the target's whole numbers taken as amounts; if they number classes, give --task classification"]


def convert_targets(
    frame: pl.DataFrame, names: Sequence[str], task: Task, literal: bool, converter: Converter
) -> pl.DataFrame:
    targets = pl.DataFrame([converter.target(frame[name], task, frame[ROW], literal) for name in names])
    for target in targets.iter_columns():
        if target.has_nulls():
            raise cell_error(frame[target.name], target.is_null(), frame[ROW], "is a missing label; fill it in")
    return targets


def _refuse_two_spellings(distinct: pl.Series) -> None:
    """1, +1 and 1.0 would be three classes."""
    seen: dict[object, str] = {}
    for label in distinct:
        if (other := seen.setdefault(label_key(label), label)) != label:
            raise ValueError(
                f"column {distinct.name!r} has both {other!r} and {label!r} as labels; "
                "spell them alike, or name the column in --categories if they differ"
            )
