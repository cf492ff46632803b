"""Reads a whole training file, and decides what each column is and is for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from stumpwise.tables.cells import NO_VALUE, ROW, as_text, cell_error
from stumpwise.tables.convert import Converter
from stumpwise.tables.kinds import is_identifier, kind_of
from stumpwise.tables.libsvm import LABEL, SparseFile, SparseRows
from stumpwise.tables.names import fold, made_up_name
from stumpwise.tables.opening import open_table
from stumpwise.tables.options import Hints, ReadOptions
from stumpwise.tables.raw import RawTable, blank_rows
from stumpwise.tables.roles import Choice, Roles, Wanted, assign_roles, listed
from stumpwise.tables.schema import Column, Kind, Schema, Task
from stumpwise.tables.targets import labelled_rows, read_targets

_PLAIN_NUMBER = re.compile(r"[-+]?(?!0\d+$)(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum|summe|gesamt|合计|总计", re.IGNORECASE)
_SEPARATOR_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", " ": "space"}


@dataclass(frozen=True)
class TrainingTable:
    features: Any  # a polars frame, or a SciPy CSR matrix for LIBSVM
    targets: pl.DataFrame  # strings for classification, floats for regression
    weights: pl.Series | None
    schema: Schema
    columns: list[Column]  # every column of the file; for LIBSVM, only the label
    how: list[str]  # how the file was read, in phrases such as "semicolon-separated"


def read_training(
    source: str | Path,
    target: Choice = (),
    *,
    task: Task | None = None,
    ignore: Choice = (),
    keep: Choice = (),
    categories: Choice = (),
    text: Choice = (),
    weight: Wanted | None = None,
    drop_unlabelled: bool = False,
    options: ReadOptions | None = None,
) -> TrainingTable:
    """Reads a path, or "-" for standard input. Columns are chosen by name or by 1-based position."""
    if task not in (None, "classification", "regression"):
        raise ValueError(f"--task must be classification or regression, not {task!r}")
    options = options or ReadOptions()
    choices = {"target": target, "ignore": ignore, "keep": keep, "categories": categories, "text": text}
    wanted = {option: listed(choice) for option, choice in choices.items()} | {"weight": listed(weight)}
    hints = Hints(frozenset(fold(name) for name in wanted["target"] if isinstance(name, str)))
    with open_table(source, options, hints) as table:
        if isinstance(table, SparseFile):
            return _read_sparse(table, wanted, task, drop_unlabelled)
        return _read_dense(table, assign_roles(table, wanted), task, drop_unlabelled, options)


def _read_dense(table: RawTable, roles: Roles, task: Task | None, drop: bool, options: ReadOptions) -> TrainingTable:
    converter = Converter(table.decimal, table.separator, options.date_order)
    converter.fix = "correct the cell, or read the column with --categories"
    frame = _load(table, roles, converter)
    _refuse_total_row(frame)
    literal = any(name in roles.categories for name in roles.targets)
    labelled = labelled_rows(frame, roles.targets, literal, drop)
    frame = frame if labelled.all() else frame.filter(labelled)
    if task is None and (literal or table.categories.intersection(roles.targets)):
        task = "classification"
    targets, task = read_targets(frame, roles.targets, task, literal, converter)
    features, described = _read_features(frame, table, roles, converter)
    weights = _read_weights(frame, roles.weight, converter) if roles.weight else None
    target_kind: Kind = "number" if task == "regression" else "category"
    described |= {name: Column(name, target_kind, "target") for name in roles.targets}
    described |= {name: Column(name, "number", "weight") for name in [roles.weight] if name}
    schema = Schema(
        features={name: described[name].kind for name in features.columns},
        targets=tuple(roles.targets),
        task=task,
        named=table.header,
        file_columns=tuple(roles.names),
        literal_labels=literal,
        separator=table.separator,
        decimal=table.decimal,
        date_order=converter.date_order,
    )
    how = _how(table, converter.date_order) + _dropped(labelled)
    return TrainingTable(features, targets, weights, schema, [described[name] for name in roles.names], how)


def _load(table: RawTable, roles: Roles, converter: Converter) -> pl.DataFrame:
    """All the rows. Columns that start as plain numbers are parsed as floats straight away, which is much faster."""
    numbers: set[str] = set()
    if converter.points_are_safe and table.sample:
        starts = zip(table.names, zip(*table.sample, strict=True), strict=True)
        numbers = {name for name, cells in starts if _are_plain_numbers(cells)}
        numbers -= {*roles.targets, *roles.categories, *roles.text}
    frames = list(table.frames(numbers))
    if not frames:
        raise ValueError("the file has a header but no rows; if that line is data, use --no-header")
    if any(frame.schema != frames[0].schema for frame in frames):
        frames = list(table.frames(()))  # floats have lost their spelling, which a column of categories needs
    frame = pl.concat(frames, rechunk=False)
    blank = blank_rows(frame)
    if blank.all():
        raise ValueError("the file has a header but no rows")
    return frame.filter(~blank) if blank.any() else frame


def _are_plain_numbers(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if cell not in NO_VALUE]
    return bool(present) and all(map(_PLAIN_NUMBER.fullmatch, present))


def _refuse_total_row(frame: pl.DataFrame) -> None:
    first = frame.to_series(0)
    if first.dtype == pl.String and _TOTAL.fullmatch((first[-1] or "").strip()) and (first == first[-1]).sum() == 1:
        raise cell_error(first.tail(1), pl.Series([True]), frame[ROW].tail(1), "starts a row of totals; remove it")


def _read_features(
    frame: pl.DataFrame, table: RawTable, roles: Roles, converter: Converter
) -> tuple[pl.DataFrame, dict[str, Column]]:
    raw, rows = frame.to_dict(), frame[ROW]
    stated: dict[str, Kind] = dict.fromkeys([*table.categories, *roles.categories], "category")
    stated |= dict.fromkeys(roles.text, "text")
    kinds = {name: stated.get(name) or kind_of(raw[name], converter) for name in roles.features}
    for name in (name for name, kind in kinds.items() if kind == "datetime"):
        converter.learn_date_order(raw[name])
    values = {name: converter.feature(raw[name], kind, rows) for name, kind in kinds.items()}
    described = {name: Column(name, kind, "feature", values[name].null_count()) for name, kind in kinds.items()}
    useful = [name for name in kinds if kinds[name] != "empty"]
    if not useful:
        raise ValueError("there is no column to learn from besides the target; check --separator and --ignore")
    unnamed = made_up_name(0) if table.header else None
    candidates = (name for name in useful if name not in roles.keep and name not in stated)
    identifiers = {name for name in candidates if is_identifier(values[name], kinds[name], name == unnamed)}
    if len(identifiers) == len(useful):
        identifiers = set()
    for name, column in described.items():
        if name in identifiers or column.kind == "empty":
            described[name] = replace(column, kind="identifier" if name in identifiers else "empty", role="left out")
    for name in roles.ignore:
        opaque = raw[name].dtype.is_nested() or raw[name].dtype == pl.Binary
        described[name] = Column(name, "category" if opaque else kind_of(raw[name], converter), "ignored")
    return pl.DataFrame([values[name] for name in useful if name not in identifiers]), described


def _read_weights(frame: pl.DataFrame, name: str, converter: Converter) -> pl.Series:
    weights = replace(converter, fix="a weight must be one").feature(frame[name], "number", frame[ROW])
    if (wrong := (weights < 0).fill_null(True)).any():
        raise cell_error(frame[name], wrong, frame[ROW], "is not a weight, which must be zero or more")
    return weights


def _read_sparse(file: SparseFile, wanted: dict[str, list[Wanted]], task: Task | None, drop: bool) -> TrainingTable:
    for option, choice in wanted.items():
        if choice and not (option == "target" and choice in ([LABEL], [1], ["1"])):
            raise ValueError(f"--{option} does not apply to a LIBSVM file, whose target is the label on each line")
    blocks = list(file.blocks())
    rows = SparseRows(pl.concat(block.labels for block in blocks), pl.concat(block.entries for block in blocks))
    labelled = labelled_rows(rows.labels, [LABEL], False, drop)
    if (several := as_text(rows.labels[LABEL]).str.contains(",")).any():
        raise cell_error(rows.labels[LABEL], several, rows.labels[ROW], "is several labels; use a CSV column for each")
    targets, task = read_targets(rows.labels.filter(labelled), [LABEL], task, False, Converter(".", None))
    indices = rows.entries["index"].to_numpy()
    first = min(1, int(indices.min()))
    width = int(indices.max()) - first + 1
    matrix = rows.matrix(first, width)
    schema = Schema({}, (LABEL,), task, named=False, first_index=first, sparse_width=width)
    label = Column(LABEL, "number" if task == "regression" else "category", "target")
    how = ["LIBSVM", file.encoding, f"indices from {first}", *_dropped(labelled)]
    return TrainingTable(matrix if labelled.all() else matrix[labelled.to_numpy()], targets, None, schema, [label], how)


def _how(table: RawTable, date_order: str | None) -> list[str]:
    separator = table.separator
    phrases = [
        f"{_SEPARATOR_NAMES.get(separator, repr(separator))}-separated" if separator else table.format,
        table.sheet and f"sheet {table.sheet!r}",
        table.encoding,
        table.format in ("text", "workbook") and ("with a header" if table.header else "no header"),
        table.skipped and f"{table.skipped} title line{'s' * (table.skipped != 1)} skipped",
        table.decimal == "," and "decimal commas",
        date_order and ("dates day first" if date_order == "dmy" else "dates month first"),
    ]
    return [str(phrase) for phrase in phrases if phrase]


def _dropped(labelled: pl.Series) -> list[str]:
    count = (~labelled).sum()
    return [f"{count:,} unlabelled row{'s' * (count != 1)} dropped"] if count else []
