"""Reads a file by a model's schema, in batches of bounded size."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from stumpwise.io.cells import ROW
from stumpwise.io.convert import Converter
from stumpwise.io.libsvm import LABEL, SparseFile, sparse_shape
from stumpwise.io.matching import match_columns, with_other_targets
from stumpwise.io.names import find_columns
from stumpwise.io.opening import open_table
from stumpwise.io.options import Hints, ReadOptions
from stumpwise.io.raw import RawTable, blank_rows
from stumpwise.io.schema import FileSchema
from stumpwise.io.targets import convert_targets, labelled_rows, without_markers


class Batch(NamedTuple):
    features: Any  # a polars frame with exactly the schema's features, or a SciPy CSR matrix for LIBSVM
    targets: pl.DataFrame | None
    rows: pl.Series  # each row's number in the file
    unlabelled: int = 0  # how many rows were dropped for lack of a label
    kept: pl.DataFrame | None = None  # the columns of `keep`, as the file has them


def read_batches(
    source: str | Path,
    schema: FileSchema,
    options: ReadOptions | None = None,
    *,
    n_targets: int = 0,
    target: Sequence[str] = (),
    rows: slice | None = None,
    drop_unlabelled: bool = False,
    keep: Sequence[str] = (),
    keep_option: str = "--keep",
) -> Iterator[Batch]:
    """One row for each row of the file, or of those in `rows`, in order.

    `n_targets` target columns are read too: those in `target`, or else the schema's, or else the last.
    `keep` names any of the file's columns, as `names.find_columns` takes them from `keep_option`.
    """
    options, with_targets = options or ReadOptions(), n_targets > 0
    with open_table(source, options, Hints.of(schema, with_targets)) as table:
        if isinstance(table, SparseFile):
            if keep:
                raise ValueError("--keep does not apply to a LIBSVM file, which has only features and a label")
            yield from _sparse_batches(table, schema, with_targets, _Window(rows), drop_unlabelled)
            return
        if target or (with_targets and not schema.targets):
            schema = with_other_targets(table, schema, target, n_targets)
        drop = drop_unlabelled or table.gaps_are_meant
        kept = find_columns(keep, table.names, keep_option)
        yield from _dense_batches(table, schema, with_targets, _Window(rows), drop, options, kept)


class _Window:
    """A slice of all the rows, applied to frames as they come."""

    def __init__(self, rows: slice | None) -> None:
        self._wanted, self._passed = range(2**62)[rows or slice(None)], 0

    def __call__(self, frame: pl.DataFrame) -> pl.DataFrame:
        start, stop = (max(0, end - self._passed) for end in (self._wanted.start, self._wanted.stop))
        self._passed += frame.height
        return frame[start:stop]


def _dense_batches(
    table: RawTable, schema: FileSchema, with_targets: bool, window: _Window, drop: bool, options: ReadOptions,
    keep: list[str],
) -> Iterator[Batch]:  # fmt: skip
    kinds, targets = schema.feature_kinds, schema.targets if with_targets else ()
    source_of = match_columns(table, schema, [*kinds, *targets])
    converter = Converter.following(schema, table, options)
    numbers = {source_of[name] for name, kind in kinds.items() if kind == "number" and converter.points_are_safe}
    frames = table.frames(numbers.difference(keep))
    for raw in map(window, _without_padding(frames, table.format, keep_inner=not with_targets)):
        columns = table.emptied(raw).to_dict()
        frame = pl.DataFrame({name: columns[own] for name, own in source_of.items()} | {ROW: columns[ROW]})
        labels = None
        if with_targets:
            frame = without_markers(frame, targets, table.missing, converter)
            frame = frame.filter(labelled_rows(frame, targets, schema.literal_labels, drop))
            labels = convert_targets(frame, targets, schema.task, schema.literal_labels, converter)
        columns = frame.to_dict()
        features = [converter.feature(columns[name], kind, columns[ROW]) for name, kind in kinds.items()]
        kept = _as_written(raw, keep, columns[ROW]) if keep else None
        yield Batch(pl.DataFrame(features), labels, columns[ROW], raw.height - frame.height, kept)


def _as_written(raw: pl.DataFrame, names: list[str], rows: pl.Series) -> pl.DataFrame:
    for column in (raw[name] for name in names):
        if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object, pl.Duration):
            raise ValueError(f"--keep: column {column.name!r} holds {column.dtype}, which CSV cannot")
    return pl.DataFrame([raw[name] for name in names])[raw[ROW].search_sorted(rows)]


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


def _sparse_batches(
    file: SparseFile, schema: FileSchema, with_targets: bool, window: _Window, drop: bool
) -> Iterator[Batch]:
    for block in file.blocks():
        labels = raw = window(block.labels)
        targets = None
        if with_targets:
            labels = raw.filter(labelled_rows(raw, [LABEL], False, drop))
            targets = convert_targets(labels, [LABEL], schema.task, False, Converter(".", None))
        matrix = block.matrix(*sparse_shape(block, schema), labels[ROW])
        yield Batch(matrix, targets, labels[ROW], raw.height - labels.height)
