"""From a training file to a `TrainingTable`: reading it whole, and deciding what each column is and is for.

`read_training` opens the file, and `_read_dense` takes the steps in order. The features come out as typed polars
columns, so `data.inference` then learns the model's schema from them as it would from a user's own frame.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import polars as pl

from stumpwise.data.cells import NO_VALUE
from stumpwise.data.matrix import Matrix
from stumpwise.data.parsing import EXACT_WHOLE, as_text
from stumpwise.data.schema import Kind
from stumpwise.io import identifiers
from stumpwise.io.batches import match_columns, with_other_targets
from stumpwise.io.cells import ROW, cell_error, listing, made_up_name, normalised_name, numbers_among
from stumpwise.io.libsvm import LABEL, SparseFile, SparseRows, sparse_shape
from stumpwise.io.open_file import open_table
from stumpwise.io.options import COLUMN_OPTIONS, Choices, Column, FileSchema, Hints, ReadOptions
from stumpwise.io.raw_table import (
    RawTable,
    blank_rows,
    has_literal_labels,
    literal_values,
    names_without_trailing,
    with_declarations,
)
from stumpwise.io.targets import choose_rows, per_exposure, read_targets, task_phrases, without_markers
from stumpwise.io.typed_columns import Converter, kind_of
from stumpwise.models.tasks import CLASSIFICATION, REGRESSION
from stumpwise.runtime.types import Array

# A numeral that loses nothing as a float. 007 would lose its zeros.
_PLAIN_NUMBER = re.compile(r"[-+]?(?!0\d+$)(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum|summe|gesamt|合计|总计", re.IGNORECASE)
_SEPARATOR_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", " ": "space"}


@dataclass(frozen=True)
class TrainingTable:
    """A training file's rows, divided into features, targets and the rest, with an account of how they were read."""

    features: pl.DataFrame | Matrix  # a polars frame, or a SciPy CSR matrix for LIBSVM
    targets: pl.DataFrame  # strings for classification, floats for regression
    weights: pl.Series | None
    rows: pl.Series  # each row's number in the file
    schema: FileSchema
    columns: list[Column]  # every column of the file; for LIBSVM, only the label
    how: list[str]  # how the file was read, in phrases such as "semicolon-separated"
    groups: Array | None = None  # rows that share an identifier share a number
    grouped_by: Sequence[str] = ()  # those identifiers
    group_names: pl.Series | None = None  # the column of --group, as text
    times: pl.Series | None = None  # the column of --order, as numbers, dates or durations
    kept: Sequence[str] = ()  # the columns of --keep


def read_training(
    source: str | Path,
    choices: Choices | None = None,
    options: ReadOptions | None = None,
    like: FileSchema | None = None,
) -> TrainingTable:
    """Reads a path, or "-" for standard input. `like` is the schema of a model that is to be trained further."""
    choices, options = choices or Choices(), options or ReadOptions()
    hints = Hints.of(like) if like else Hints(names=frozenset(map(normalised_name, choices.target)))
    with open_table(source, options, hints) as table:
        if isinstance(table, SparseFile):
            return _read_sparse(table, choices, like)
        if like:
            return _read_for_model(table, choices, options, like)
        names = names_without_trailing(table)
        choices = choices.resolved(names)
        stated: dict[str, Kind] = dict.fromkeys([*table.categories, *choices.categories], "category")
        stated |= dict.fromkeys(choices.text, "text")
        return _read_dense(table, names, choices, stated, Converter.of(table, options))


def _read_for_model(table: RawTable, choices: Choices, options: ReadOptions, like: FileSchema) -> TrainingTable:
    """Read more training rows for a model, whose schema gives the columns, their kinds and the task."""
    if choices.target or not like.targets:
        like = with_other_targets(table, like, choices.target, len(like.targets))
    own, names = match_columns(table, like, [*like.feature_names, *like.labelling]), names_without_trailing(table)
    targets = [own[name] for name in like.targets]
    categories = targets if like.literal_labels else []
    choices = replace(choices, target=targets, task=like.task, categories=categories)
    choices = replace(choices, exposure=[own[like.exposure]] if like.exposure else []).resolved(names)
    choices = replace(choices, ignore=sorted(set(names) - {*own.values(), *choices.weight}))
    choices = replace(choices, keep=[name for name in choices.group if name in own.values()])
    kinds = {own[name]: kind for name, kind in like.feature_kinds.items()}
    renamed = replace(like, units={own[name]: unit for name, unit in like.units.items()})
    read = _read_dense(table, names, choices, kinds, Converter.following(renamed, table, options))
    features = pl.DataFrame({name: read.features[own[name]] for name in like.feature_kinds})
    return replace(read, features=features, schema=like)


def _read_dense(
    table: RawTable, names: list[str], choices: Choices, stated: dict[str, Kind], converter: Converter
) -> TrainingTable:
    """Read any table but LIBSVM's. `stated` has the kinds that are not to be worked out."""
    choices = with_declarations(choices, table)
    converter.fix = "correct the cell, give its text to --missing, or give the column to --categories"

    # The rows to learn from. With literal labels, NA and the like are classes.
    as_written = {*choices.target, *choices.group, *(name for name in stated if stated[name] != "number")}
    frame = _load_rows(table, as_written, converter)
    literal = any(name in choices.categories or has_literal_labels(frame[name]) for name in choices.target)
    if choices.exposure:
        choices = replace(choices, task=REGRESSION)
    if choices.task is None and (literal or table.categories.intersection(choices.target)):
        choices = replace(choices, task=CLASSIFICATION)
    if choices.rows is None:
        _refuse_total_row(frame)
    frame = without_markers(frame, choices.target, table.missing, converter)
    frame, which_rows = choose_rows(frame, choices, literal)

    # The features and targets. Identifiers have no say in the task, but the target decides whether a counter is one.
    values, described = _read_features(frame, choices.features(names), stated, converter, table.missing)
    unstated = (name for name in values if name not in choices.keep and name not in stated)
    candidates = [name for name in unstated if described[name].kind in ("category", "number")]
    found, counters = _identifiers_and_counters([values[name] for name in candidates], table, choices)
    others = (values[name] for name in values if name not in (*found, *counters))
    targets, task = read_targets(frame, choices, literal, converter, others)
    found += [name for name in counters if not identifiers.carries_trend(values[name], targets.to_series())]
    id_columns = _remove_identifiers(values, found)
    described |= {c.name: replace(described[c.name], kind="identifier", role="left out") for c in id_columns}
    id_columns += _ignored_identifiers(frame, choices.ignore, converter)

    # Weights, times and groups. The future has the same customers as the past, so with times only --group links rows.
    weights = _read_weights(frame, choices.weight[0], converter) if choices.weight else None
    if choices.exposure:
        targets, weights = per_exposure(targets, frame[choices.exposure[0]], frame[ROW], converter)
    times = _read_times(frame, choices.order[0], converter) if choices.order else None
    group_names = as_text(frame[choices.group[0]]) if choices.group else None
    groups, grouped_by = identifiers.linked_rows([] if choices.order else id_columns, group_names)

    # How the file was read: the schema for the model, and the columns and phrases for the user.
    target_kind: Kind = "category" if task.has_classes else "number"
    described |= {name: Column(name, target_kind, "target") for name in choices.target}
    described |= {name: Column(name, "number", "weight") for name in choices.weight}
    described |= {name: Column(name, "number", "exposure") for name in choices.exposure}
    described |= {name: Column(name, None, "ignored") for name in choices.ignore}
    described |= {name: Column(name, None, "group") for name in choices.group if name not in values}
    schema = FileSchema(
        features={name: described[name].kind or "number" for name in values},
        targets=tuple(choices.target),
        task=task,
        exposure=next(iter(choices.exposure), None),
        named=table.header,
        file_columns=tuple(names),
        literal_labels=literal,
        literal_values=literal_values(values.values()),
        separator=table.separator,
        decimal=converter.decimal,
        date_order=converter.date_order,
        missing=table.missing,
        units={name: unit for name, unit in converter.found_units.items() if name in values},
        target_unit="" if task.has_classes else converter.found_units.get(choices.target[0], ""),
    )
    columns = [described[name] for name in names]
    how = _describe_format(table, converter.date_order) + which_rows
    if table.header and columns[0].name == made_up_name(0) and columns[0].role != "left out":
        how.append(f"no name for {names[0]}; if it is another column that lacks one, give it a name in the file")
    how += _doubtful_identifiers([values[name] for name in candidates if name in values and name not in choices.order])
    how += task_phrases(targets, task, choices)
    features = pl.DataFrame(list(values.values()))
    return TrainingTable(
        features,
        targets,
        weights,
        frame[ROW],
        schema,
        columns,
        how,
        groups,
        grouped_by,
        group_names,
        times,
        choices.keep,
    )


def _read_sparse(file: SparseFile, choices: Choices, like: FileSchema | None) -> TrainingTable:
    """Read a LIBSVM file, in which every feature is a number and none is left out."""
    for option in COLUMN_OPTIONS:
        choice = list(getattr(choices, option))
        if choice and not (option == "target" and choice in ([LABEL], ["1"])):
            raise ValueError(f"--{option} does not apply to a LIBSVM file, whose target is the label on each line")
    choices = replace(choices, target=[LABEL], task=like.task if like else choices.task)
    blocks = list(file.blocks())
    rows = SparseRows(pl.concat(block.labels for block in blocks), pl.concat(block.entries for block in blocks))
    labels, which_rows = choose_rows(rows.labels, choices, literal=False)
    if (several := as_text(labels[LABEL]).str.contains(",")).any():
        raise cell_error(labels[LABEL], several, labels[ROW], "is several labels; use a CSV column for each")
    targets, task = read_targets(labels, choices, False, Converter(".", None))
    first, width = sparse_shape(rows, like)
    schema = like or FileSchema({}, task, targets=(LABEL,), named=False, first_index=first, sparse_width=width)
    label = Column(LABEL, "category" if task.has_classes else "number", "target")
    how = ["LIBSVM", file.encoding, f"indices from {first}", *which_rows, *task_phrases(targets, task, choices)]
    return TrainingTable(rows.matrix(first, width, labels[ROW]), targets, None, labels[ROW], schema, [label], how)


# Rows and columns


def _load_rows(table: RawTable, as_written: set[str], converter: Converter) -> pl.DataFrame:
    """All the rows that are not blank.

    Columns that start as plain numbers are parsed as floats straight away, which is much faster, unless they are needed
    `as_written`. If that proves wrong further down, the file is read again as text.
    """
    numbers: set[str] = set()
    if converter.points_are_safe and table.sample:
        starts = zip(table.names, zip(*table.sample, strict=True), strict=True)
        numbers = {name for name, cells in starts if _are_plain_numbers(cells)} - as_written
    frames = list(table.frames(numbers))
    if not frames:
        raise ValueError("the file has a header but no rows; if that line is data, use --no-header")
    if any(frame.schema != frames[0].schema or _may_have_lost_digits(frame, numbers) for frame in frames):
        frames = list(table.frames(()))  # floats have lost their spelling, which a column of categories needs
    frame = table.without_missing_markers(pl.concat(frames, rechunk=False))
    blank = blank_rows(frame)
    if blank.all():
        raise ValueError("the file has a header but no rows")
    return frame.filter(~blank) if blank.any() else frame


def _are_plain_numbers(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if cell not in NO_VALUE]
    return bool(present) and all(map(_PLAIN_NUMBER.fullmatch, present))


def _may_have_lost_digits(frame: pl.DataFrame, numbers: set[str]) -> bool:
    floats = [column for column in frame.iter_columns() if column.name in numbers and column.dtype.is_float()]
    return any(abs(cast(float, end) or 0) >= EXACT_WHOLE for column in floats for end in (column.min(), column.max()))


def _refuse_total_row(frame: pl.DataFrame) -> None:
    """A last row of totals, as spreadsheets often have, would be learned as one huge case."""
    first = frame.to_series(0)
    if first.dtype == pl.String and _TOTAL.fullmatch((first[-1] or "").strip()) and (first == first[-1]).sum() == 1:
        problem = f"starts a row of totals; remove it, or give --rows 1:{frame.height - 1}"
        raise cell_error(first.tail(1), pl.Series([True]), frame[ROW].tail(1), problem)


def _read_features(
    frame: pl.DataFrame, names: list[str], stated: dict[str, Kind], converter: Converter, missing: Sequence[str]
) -> tuple[dict[str, pl.Series], dict[str, Column]]:
    """The converted columns that hold anything, and a description of all."""
    raw, rows = frame.to_dict(), frame[ROW]
    kinds = {name: stated.get(name) or kind_of(raw[name], converter) for name in names}
    for name, kind in kinds.items():
        if kind == "datetime":  # before any is converted, since a later column may be the one that shows the order
            converter.learn_date_order(raw[name])
    values = {name: converter.feature(raw[name], kind, rows) for name, kind in kinds.items() if kind != "empty"}
    if not values:
        raise ValueError("there is no column to learn from besides the target; check --separator and --ignore")
    if markers := numbers_among(missing):  # also where they are as_written otherwise, as the model will take them
        values |= {name: column.replace(markers, None) for name, column in values.items() if column.dtype.is_float()}
    described = {name: Column(name, "empty", "left out", frame.height) for name in names}
    described |= {name: Column(name, kinds[name], "feature", values[name].null_count()) for name in values}
    return values, described


def _read_weights(frame: pl.DataFrame, name: str, converter: Converter) -> pl.Series:
    weights = replace(converter, fix="a weight must be one").feature(frame[name], "number", frame[ROW])
    if (wrong := (weights < 0).fill_null(True)).any():
        raise cell_error(frame[name], wrong, frame[ROW], "is not a weight, which must be zero or more")
    if not weights.sum():
        raise ValueError(f"every weight in column {name!r} is zero")
    return weights


def _read_times(frame: pl.DataFrame, name: str, converter: Converter) -> pl.Series:
    kind = kind_of(frame[name], converter)
    converter = replace(converter, fix="--order needs numbers or dates")
    times = converter.feature(frame[name], kind if kind in ("datetime", "duration") else "number", frame[ROW])
    if times.has_nulls():
        raise cell_error(frame[name], times.is_null(), frame[ROW], "is no time, and --order needs one in every row")
    return times


# Identifiers


def _identifiers_and_counters(
    columns: list[pl.Series], table: RawTable, choices: Choices
) -> tuple[list[str], list[str]]:
    """The names of the columns that are identifiers, and of those that are unless the target follows them."""
    found, counters = [], []
    for column in columns:
        is_first = column.name == table.names[0]
        if identifiers.is_identifier(column, first_in_header=is_first and table.header):
            found.append(column.name)
        elif column.name in choices.order:
            continue
        elif identifiers.counts_rows(column) or (is_first and not table.header and identifiers.is_serial(column)):
            counters.append(column.name)
    return found, counters


def _remove_identifiers(features: dict[str, pl.Series], found: list[str]) -> list[pl.Series]:
    """Take the columns that were `found` out of `features`, and return them. Some feature always stays."""
    if len(found) == len(features):  # such as x = 0, 1, 2..., which is all there is to learn from
        found = [name for name in found if identifiers.is_named_identifier(name)]
    if len(found) == len(features):
        return []
    return [features.pop(name) for name in found]


def _ignored_identifiers(frame: pl.DataFrame, names: Sequence[str], converter: Converter) -> list[pl.Series]:
    """The identifiers among the ignored columns. A patient's rows are a group even if their number is ignored."""
    found = []
    for column in (frame[name] for name in names):
        if column.dtype.is_numeric():
            column = column.cast(pl.Float64).fill_nan(None)
            identifies = identifiers.counts_rows(column) or (
                column.name == made_up_name(0) and identifiers.is_serial(column)
            )
        elif column.dtype in (pl.String, pl.Categorical, pl.Enum):
            column = as_text(column)
            identifies = (
                identifiers.is_identifier(column.drop_nulls(), False) and kind_of(column, converter) == "category"
            )
        else:
            continue
        if identifies or identifiers.is_named_identifier(column.name):
            found.append(column)
    return found


# What the user is told


def _describe_format(table: RawTable, date_order: str | None) -> list[str]:
    """Phrases that say how the file is written."""
    separator = table.separator
    phrases = [f"{_SEPARATOR_NAMES.get(separator, repr(separator))}-separated" if separator else table.format]
    if table.sheet:
        phrases.append(f"sheet {table.sheet!r}")
    if table.encoding:
        phrases.append(table.encoding)
    if table.format in ("text", "workbook"):
        phrases.append("with a header" if table.header else "no header")
    if table.skipped:
        noun = "line" if table.skipped == 1 else "lines"
        phrases.append(f"{table.skipped} title {noun} skipped")
    if table.decimal == ",":
        phrases.append("decimal commas")
    if date_order:
        phrases.append("dates day first" if date_order == "dmy" else "dates month first")
    return phrases


def _doubtful_identifiers(columns: list[pl.Series]) -> list[str]:
    """Phrases for the columns that are learned from, though they may be identifiers."""
    phrases = []
    if names := [column.name for column in columns if identifiers.may_count_rows(column)]:
        phrases.append(f"{listing(names)} taken as measured; if one only numbers the rows, give it to --ignore")
    if names := [column.name for column in columns if identifiers.may_name_cases(column)]:
        phrases.append(f"{listing(names)} learned from; if one names people or cases, give it to --group")
    return phrases
