"""The target columns of a file."""

from collections.abc import Sequence

import polars as pl

from stumpwise.tables.cells import BLANK, MISSING, ROW, as_text, cell_error
from stumpwise.tables.convert import Converter
from stumpwise.tables.kinds import task_of
from stumpwise.tables.schema import Task


def labelled_rows(frame: pl.DataFrame, names: Sequence[str], literal: bool, drop: bool) -> pl.Series:
    """Which rows have all their labels. A row that has not is an error, unless it may be dropped."""
    labelled = pl.repeat(True, frame.height, eager=True)
    for name in names:
        missing = as_text(frame[name], BLANK if literal else MISSING).is_null()
        if missing.any() and not drop:
            fix = "fill it in or use --drop-unlabelled"
            if as_text(frame[name], BLANK).filter(missing)[0] is not None:
                fix += ", or name the column in --categories if that is a class"
            raise cell_error(frame[name], missing, frame[ROW], f"is a missing label; {fix}")
        labelled &= ~missing
    return labelled


def read_targets(
    frame: pl.DataFrame, names: Sequence[str], task: Task | None, literal: bool, converter: Converter
) -> tuple[pl.DataFrame, Task]:
    if frame.is_empty():
        raise ValueError("no row has a label")
    if task is None:
        tasks = {task_of(frame[name], frame[ROW], converter): name for name in names}
        if len(tasks) > 1:
            classes, amounts = tasks["classification"], tasks["regression"]
            raise ValueError(f"target {classes!r} looks like classes but {amounts!r} like amounts; give --task")
        [task] = tasks
    targets = convert_targets(frame, names, task, literal, converter)
    if task == "classification" and not literal:
        for labels in targets.iter_columns():
            _refuse_two_spellings(labels)
    return targets, task


def convert_targets(
    frame: pl.DataFrame, names: Sequence[str], task: Task, literal: bool, converter: Converter
) -> pl.DataFrame:
    targets = pl.DataFrame([converter.target(frame[name], task, frame[ROW], literal) for name in names])
    for target in targets.iter_columns():
        if target.has_nulls():
            raise cell_error(frame[target.name], target.is_null(), frame[ROW], "is a missing label; fill it in")
    return targets


def _refuse_two_spellings(labels: pl.Series) -> None:
    """1, +1 and 1.0 would be three classes. Leading zeros mark codes, which may well differ."""
    distinct = labels.unique(maintain_order=True)
    distinct = distinct.filter(~distinct.str.contains(r"^0\d|\d{16}"))
    seen: dict[float, str] = {}
    for label, value in zip(distinct, distinct.cast(pl.Float64, strict=False), strict=True):
        if value is not None and seen.setdefault(value, label) != label:
            raise ValueError(
                f"column {labels.name!r} has both {seen[value]!r} and {label!r} as labels; "
                "spell them alike, or name the column in --categories if they differ"
            )
