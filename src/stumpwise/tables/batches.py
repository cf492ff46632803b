"""Reads a file by a model's schema, in batches of bounded size."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from stumpwise.tables.cells import ROW
from stumpwise.tables.convert import Converter
from stumpwise.tables.libsvm import LABEL, SparseFile
from stumpwise.tables.matching import match_columns, with_other_targets
from stumpwise.tables.names import fold
from stumpwise.tables.opening import open_table
from stumpwise.tables.options import Hints, ReadOptions
from stumpwise.tables.raw import RawTable, blank_rows
from stumpwise.tables.schema import Schema
from stumpwise.tables.targets import convert_targets, labelled_rows


class Batch(NamedTuple):
    features: Any  # a polars frame with exactly the schema's features, or a SciPy CSR matrix for LIBSVM
    targets: pl.DataFrame | None
    rows: pl.Series  # each row's number in the file


def read_batches(
    source: str | Path,
    schema: Schema,
    *,
    n_targets: int = 0,
    target: Sequence[str] = (),
    drop_unlabelled: bool = False,
    options: ReadOptions | None = None,
) -> Iterator[Batch]:
    """One row for each row of the file, in order. A file with only a header gives no batches.

    `n_targets` target columns are read too: those in `target`, or else the schema's, or else the last.
    """
    options, with_targets = options or ReadOptions(), n_targets > 0
    with open_table(source, options, _hints(schema, with_targets)) as table:
        if isinstance(table, SparseFile):
            batches = _sparse_batches(table, schema, with_targets, drop_unlabelled)
        else:
            if target or (with_targets and not schema.targets):
                schema = with_other_targets(table, schema, target, n_targets)
            batches = _dense_batches(table, schema, with_targets, drop_unlabelled, options)
        yield from (batch for batch in batches if len(batch.rows))


def _hints(schema: Schema, with_targets: bool) -> Hints:
    kinds = list(schema.features.values())
    return Hints(
        names=frozenset(map(fold, [*schema.features, *schema.targets])),
        header=schema.named or "number" in kinds,
        one_text_column=kinds in (["text"], ["category"]) and not with_targets and schema.separator != " ",
        libsvm=schema.first_index is not None,
    )


def _dense_batches(
    table: RawTable, schema: Schema, with_targets: bool, drop: bool, options: ReadOptions
) -> Iterator[Batch]:
    kinds = schema.features or dict.fromkeys(schema.feature_names, "number")
    targets = schema.targets if with_targets else ()
    source_of = match_columns(table, schema, [*kinds, *targets])
    # A file that shows no decimal mark of its own is taken to follow the training file, if it is of the same sort.
    decimal = table.decimal or (schema.decimal if table.separator == schema.separator else None)
    converter = Converter(decimal, table.separator, options.date_order, schema.date_order)
    numbers = {source_of[name] for name, kind in kinds.items() if kind == "number" and converter.points_are_safe}
    for raw in _without_padding(table.frames(numbers), table.format, keep_inner=not with_targets):
        columns = raw.to_dict()
        frame = pl.DataFrame({name: columns[own] for name, own in source_of.items()} | {ROW: columns[ROW]})
        labels = None
        if with_targets:
            frame = frame.filter(labelled_rows(frame, targets, schema.literal_labels, drop))
            labels = convert_targets(frame, targets, schema.task, schema.literal_labels, converter)
        columns = frame.to_dict()
        features = [converter.feature(columns[name], kind, columns[ROW]) for name, kind in kinds.items()]
        yield Batch(pl.DataFrame(features), labels, columns[ROW])


def _without_padding(frames: Iterable[pl.DataFrame], format: str, keep_inner: bool) -> Iterator[pl.DataFrame]:
    """Drops the rows of empty cells that spreadsheets leave below a table.

    Such a row inside the table is kept for prediction: without it, every later answer would sit beside the wrong row.
    """
    if format not in ("text", "workbook"):
        yield from frames
        return
    held: list[pl.DataFrame] = []
    for frame in frames:
        blank = blank_rows(frame)
        if not keep_inner:
            yield frame.filter(~blank)
        elif blank.all():
            held.append(frame)
        else:
            end = (~blank).arg_true()[-1] + 1 if blank[-1] else frame.height
            yield from [*held, frame.head(end)]
            held = [frame.slice(end)] if end < frame.height else []


def _sparse_batches(file: SparseFile, schema: Schema, with_targets: bool, drop: bool) -> Iterator[Batch]:
    if schema.first_index is None and (schema.named or set(schema.features.values()) != {"number"}):
        raise ValueError("is a LIBSVM file, but the model reads named columns")
    first = 1 if schema.first_index is None else schema.first_index
    for block in file.blocks():
        if schema.first_index is None and (block.entries["index"] == 0).any():
            raise ValueError("has indices from 0, but the model numbers its columns from 1")
        matrix, labels = block.matrix(first, schema.sparse_width or len(schema.features)), block.labels
        if not with_targets:
            yield Batch(matrix, None, labels[ROW])
            continue
        labelled = labelled_rows(labels, [LABEL], False, drop)
        labels = labels.filter(labelled)
        targets = convert_targets(labels, [LABEL], schema.task, False, Converter(".", None))
        yield Batch(matrix[labelled.to_numpy()], targets, labels[ROW])
