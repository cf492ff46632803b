"""How a model reads files."""

from typing import cast

from stumpwise.core.categories import BLANK_CATEGORY
from stumpwise.core.model import Model
from stumpwise.io.declared import GAP_WORDS
from stumpwise.io.schema import FileSchema, Kind


def table_schema(model: Model) -> FileSchema:
    """How to read a file for this model: as `fit` recorded, or else as far as the model's own columns tell."""
    if "table" in model.notes:
        return FileSchema.from_dict(model.notes["table"])
    schema = model.schema

    def kind(j: int) -> Kind:
        coded = j in schema.categories and all(
            type(value) in (int, float) or value == BLANK_CATEGORY for value in schema.categories[j]
        )
        return "number" if coded else cast(Kind, schema.kind(j))  # so that 7.0 finds the category 7

    literal = tuple(word for word in GAP_WORDS if any(word in codes for codes in schema.codes.values()))
    return FileSchema(
        {schema.name(j): kind(j) for j in range(schema.n_columns)},
        targets=schema.labels,
        task=model.link.task.stated,
        named=schema.names is not None,
        literal_values=() if schema.exact else literal,
        decimal=_shared_notation(model, "number"),
        date_order=_shared_notation(model, "datetime"),
        units={schema.name(j): unit for j, unit in schema.units.items()},
        target_unit=schema.target_unit,
    )


def _shared_notation(model: Model, kind: str) -> str | None:
    notations = {notation for j, notation in model.schema.notations.items() if model.schema.kind(j) == kind}
    return notations.pop() if len(notations) == 1 else None
