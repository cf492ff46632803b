"""Reading a file for a model that exists, in batches of bounded size.

Each column is read as the kind that it had in training, so 007 is still the category 007. With a header, columns are
matched by name in any order, whatever their case and spacing, and extra ones are ignored. If either this file or the
training file has no header, they are matched by position.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import polars as pl

from stumpwise.data.categories import BLANK_CATEGORY
from stumpwise.data.schema import FileFormat, Kind, Schema
from stumpwise.io.cells import ROW, find_columns, listing, normalised_name, numbers_among
from stumpwise.io.libsvm import LABEL, SparseFile, sparse_shape
from stumpwise.io.open_file import open_table
from stumpwise.io.options import FileSchema, Hints, ReadOptions
from stumpwise.io.raw_table import MISSING_WORDS, RawTable, blank_rows, names_without_trailing
from stumpwise.io.targets import convert_targets, labelled_rows, per_exposure, without_markers
from stumpwise.io.typed_columns import Converter
from stumpwise.models.model import Model


class Batch(NamedTuple):
    """Some rows of a file, converted for a model."""

    features: Any  # a polars frame with exactly the schema's features, or a SciPy CSR matrix for LIBSVM
    targets: pl.DataFrame | None
    rows: pl.Series  # each row's number in the file
    unlabelled: int = 0  # how many rows were dropped for lack of a label
    kept: pl.DataFrame | None = None  # the columns of `keep`, as the file has them
    exposures: pl.Series | None = None  # under --exposure, where `targets` is for each unit of these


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
    `keep` names any of the file's columns, as `cells.find_columns` takes them from `keep_option`.
    """
    options, with_targets = options or ReadOptions(), n_targets > 0
    with open_table(source, options, Hints.of(schema, with_targets)) as table:
        if isinstance(table, SparseFile):
            if keep:
                raise ValueError("--keep does not apply to a LIBSVM file, which has only features and a label")
            yield from _sparse_batches(table, schema, with_targets, _RowWindow(rows), drop_unlabelled)
            return
        if target or (with_targets and not schema.targets):
            schema = with_other_targets(table, schema, target, n_targets)
        drop = drop_unlabelled or table.missing_is_explicit
        kept = find_columns(keep, table.names, keep_option)
        yield from _dense_batches(table, schema, with_targets, _RowWindow(rows), drop, options, kept)


class _RowWindow:
    """A slice of all the rows, applied to frames as they come."""

    def __init__(self, rows: slice | None) -> None:
        self._wanted, self._passed = range(2**62)[rows or slice(None)], 0

    def __call__(self, frame: pl.DataFrame) -> pl.DataFrame:
        start, stop = (max(0, end - self._passed) for end in (self._wanted.start, self._wanted.stop))
        self._passed += frame.height
        return frame[start:stop]


def _dense_batches(
    table: RawTable, schema: FileSchema, with_targets: bool, window: _RowWindow, drop: bool, options: ReadOptions,
    keep: list[str],
) -> Iterator[Batch]:  # fmt: skip
    kinds, targets = schema.feature_kinds, schema.targets if with_targets else ()
    source_of = match_columns(table, schema, [*kinds, *(schema.labelling if with_targets else ())])
    converter = Converter.following(schema, table, options)
    numbers = {source_of[name] for name, kind in kinds.items() if kind == "number" and converter.points_are_safe}
    frames = table.frames(numbers.difference(keep))
    for raw in map(window, _without_padding(frames, table.format, keep_inner=not with_targets)):
        columns = table.without_missing_markers(raw).to_dict()
        frame = pl.DataFrame({name: columns[own] for name, own in source_of.items()} | {ROW: columns[ROW]})
        labels = exposures = None
        if with_targets:
            frame = without_markers(frame, targets, table.missing, converter)
            frame = frame.filter(labelled_rows(frame, targets, schema.literal_labels, drop))
            labels = convert_targets(frame, targets, schema.task, schema.literal_labels, converter)
            if schema.exposure:
                labels, exposures = per_exposure(labels, frame[schema.exposure], frame[ROW], converter)
        columns = frame.to_dict()
        features = [converter.feature(columns[name], kind, columns[ROW]) for name, kind in kinds.items()]
        kept = _as_written(raw, keep, columns[ROW]) if keep else None
        yield Batch(pl.DataFrame(features), labels, columns[ROW], raw.height - frame.height, kept, exposures)


def _sparse_batches(
    file: SparseFile, schema: FileSchema, with_targets: bool, window: _RowWindow, drop: bool
) -> Iterator[Batch]:
    for block in file.blocks():
        labels = raw = window(block.labels)
        targets = None
        if with_targets:
            labels = raw.filter(labelled_rows(raw, [LABEL], False, drop))
            targets = convert_targets(labels, [LABEL], schema.task, False, Converter(".", None))
        matrix = block.matrix(*sparse_shape(block, schema), labels[ROW])
        yield Batch(matrix, targets, labels[ROW], raw.height - labels.height)


def _without_padding(frames: Iterable[pl.DataFrame], format: str, keep_inner: bool) -> Iterator[pl.DataFrame]:
    """Drops the rows of empty cells that spreadsheets leave below a table.

    With `keep_inner`, such a row inside the table stays: without it, every later prediction would sit beside the wrong
    row. Empty rows are then held back until a filled one shows that they are inside.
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


def _as_written(raw: pl.DataFrame, names: list[str], rows: pl.Series) -> pl.DataFrame:
    """The columns of --keep for these rows, unconverted, so that 007 and long numbers keep every digit."""
    for column in (raw[name] for name in names):
        if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object, pl.Duration):
            raise ValueError(f"--keep: column {column.name!r} holds {column.dtype}, which CSV cannot")
    return pl.DataFrame([raw[name] for name in names])[raw[ROW].search_sorted(rows)]


# Finding a model's columns in a file


def match_columns(table: RawTable, schema: FileSchema, wanted: Sequence[str]) -> dict[str, str]:
    """For each wanted column of the model, its name in the file."""
    if table.header:
        found = _by_name([*table.names, table.weight] if table.weight else table.names, wanted)
        missing = [name for name in wanted if name not in found]
        if not missing:
            return found
        if schema.named:
            fix = "" if found or not table.sample else "; if the first line is data, use --no-header"
            plural = "s" if len(missing) > 1 else ""
            raise ValueError(f"missing column{plural} {listing(missing)}; the file has {listing(table.names)}{fix}")
    return _by_position(table, schema, wanted)


def with_other_targets(table: RawTable, schema: FileSchema, target: Sequence[str], count: int) -> FileSchema:
    """The schema with the targets that a user chose in this file, or else its last `count` spare columns."""
    names = names_without_trailing(table)
    by_name = table.header and schema.named
    features = set(_by_name(names, schema.feature_names).values()) if by_name else set()
    spare = [name for name in names if name not in features]
    chosen = find_columns(target, names, "--target") or spare[-(count or 1) :]
    if not chosen or (not target and len(names) <= len(schema.feature_names)):
        raise ValueError("there is no column of right answers besides the model's own columns")
    if count and len(chosen) != count:
        raise ValueError(f"--target: the model has {count} target(s), but {len(chosen)} were found")
    if taken := features.intersection(chosen):
        raise ValueError(f"--target: column {min(taken)!r} is one that the model learns from")
    if by_name:
        return replace(schema, targets=tuple(chosen))
    # Columns will be matched by position, so the new targets are put at their places among the model's columns.
    order = [name for name in schema.file_columns if name not in schema.targets]
    if len(order) + len(chosen) != len(names):
        order = schema.feature_names
    renamed = {name: name if name not in order else f"{name} (target)" for name in chosen}
    for place in sorted(map(names.index, chosen)):
        order.insert(place, renamed[names[place]])
    return replace(schema, targets=tuple(renamed.values()), file_columns=tuple(order))


def _by_name(names: list[str], wanted: Sequence[str]) -> dict[str, str]:
    """Each wanted name that the file has: exactly, or else in just one other spelling."""
    exact, spoken_for = set(names), set(wanted)
    alike = defaultdict(list)
    for name in names:
        if name not in spoken_for:
            alike[normalised_name(name)].append(name)
    found = {name: name for name in wanted if name in exact}
    return found | {
        name: alike[normalised_name(name)][0]
        for name in wanted
        if name not in exact and len(alike[normalised_name(name)]) == 1
    }


def _by_position(table: RawTable, schema: FileSchema, wanted: Sequence[str]) -> dict[str, str]:
    """The file may have the training file's columns, those without the targets, or only the features."""
    features = schema.feature_names
    if schema.file_columns:
        whole = list(schema.file_columns)
    elif schema.first_index is None:
        whole = [*features, *schema.targets]
    else:  # in LIBSVM the label comes first
        whole = [*schema.targets, *features]
    forms = [whole, [name for name in whole if name not in schema.targets], features]
    forms = [form for form in forms if set(wanted) <= set(form)]
    # An empty last column may be a column of missing values, or only a separator at the end of each line.
    names = table.names if len(table.names) in map(len, forms) else names_without_trailing(table)
    unclear = [len(form) for form in forms if len(form) < len(names) == len(whole) and whole[-1] not in schema.targets]
    if unclear and len(names_without_trailing(table)) in unclear:
        raise ValueError("the last column is empty, so it is unclear whether the file has the target; add a header")
    for form in forms:
        if len(form) == len(names):
            places = dict(zip(form, names, strict=True))
            return {name: places[name] for name in wanted}
    widths = " or ".join(map(str, dict.fromkeys(map(len, forms))))
    raise ValueError(f"columns are matched by position here, and the file has {len(names)} where {widths} are expected")


# Between a model's schema and a file's


def file_schema_of(model: Model) -> FileSchema:
    """How to read a file for this model: as its training file was, or else as far as its columns tell."""
    schema = model.schema
    file = schema.file or _likely_format(schema)
    return FileSchema(
        features={schema.name(j): kind for j, kind in enumerate(file.kinds)},
        task=model.link.task.stated,
        sparse_width=0 if file.first_index is None else schema.n_columns,
        units={schema.name(j): unit for j, unit in schema.units.items()},
        target_unit=schema.target_unit,
        **vars(file),
    )


def with_file_format(schema: Schema, file: FileSchema) -> Schema:
    """A model's schema with its training file's format, so that it also reads a data frame of such cells alike."""
    by_kind, names = {"number": file.decimal, "datetime": file.date_order}, list(file.features)
    notations = {j: notation for j in range(len(names)) if (notation := by_kind.get(schema.kind(j)))}
    return replace(
        schema,
        file=file_format(file),
        markers=numbers_among(file.missing),
        notations=notations | schema.notations,
        labels=file.targets if len(file.targets) > 1 else (),
        units={names.index(name): unit for name, unit in file.units.items()},
        target_unit=file.target_unit,
    )


def file_format(file: FileSchema) -> FileFormat:
    """The part of a file's schema that a model keeps."""
    known = {entry.name: getattr(file, entry.name) for entry in fields(FileFormat)}
    return replace(FileFormat(**known), kinds=tuple(file.features.values()))


def _likely_format(schema: Schema) -> FileFormat:
    """The format that a file should have for a model that was trained in Python."""

    def kind(j: int) -> Kind:
        coded = j in schema.categories and all(
            type(value) in (int, float) or value == BLANK_CATEGORY for value in schema.categories[j]
        )
        return "number" if coded else cast(Kind, schema.kind(j))  # so that 7.0 finds the category 7

    literal = tuple(word for word in MISSING_WORDS if any(word in codes for codes in schema.codes.values()))
    return FileFormat(
        targets=schema.labels,
        named=schema.names is not None,
        literal_values=() if schema.exact else literal,
        decimal=_shared_notation(schema, "number"),
        date_order=_shared_notation(schema, "datetime"),
        kinds=tuple(map(kind, range(schema.n_columns))),
    )


def _shared_notation(schema: Schema, kind: str) -> str | None:
    notations = {notation for j, notation in schema.notations.items() if schema.kind(j) == kind}
    return notations.pop() if len(notations) == 1 else None
