"""How a model reads files."""

from dataclasses import fields, replace
from typing import cast

from stumpwise.core.categories import BLANK_CATEGORY
from stumpwise.core.file_format import FileFormat, Kind
from stumpwise.core.model import Model
from stumpwise.core.schema import Schema
from stumpwise.io.cells import numbers_among
from stumpwise.io.declared import GAP_WORDS
from stumpwise.io.schema import FileSchema


def table_schema(model: Model) -> FileSchema:
    """How to read a file for this model: as its training file was, or else as far as its columns tell."""
    schema = model.schema
    file = schema.file or _likely_format(schema)
    return FileSchema(
        {schema.name(j): kind for j, kind in enumerate(file.kinds)},
        model.link.task.stated,
        0 if file.first_index is None else schema.n_columns,
        {schema.name(j): unit for j, unit in schema.units.items()},
        schema.target_unit,
        **vars(file),
    )


def _likely_format(schema: Schema) -> FileFormat:
    def kind(j: int) -> Kind:
        coded = j in schema.categories and all(
            type(value) in (int, float) or value == BLANK_CATEGORY for value in schema.categories[j]
        )
        return "number" if coded else cast(Kind, schema.kind(j))  # so that 7.0 finds the category 7

    literal = tuple(word for word in GAP_WORDS if any(word in codes for codes in schema.codes.values()))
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


def file_format(file: FileSchema) -> FileFormat:
    known = {entry.name: getattr(file, entry.name) for entry in fields(FileFormat)}
    return replace(FileFormat(**known), kinds=tuple(file.features.values()))


def with_file(schema: Schema, file: FileSchema) -> Schema:
    """The schema of a file's table, which also reads a data frame of its cells as the file was read."""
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
