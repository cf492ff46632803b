"""Finds a model's columns in a file."""

from collections import defaultdict
from collections.abc import Sequence

from stumpwise.tables.names import fold, listing
from stumpwise.tables.raw import RawTable
from stumpwise.tables.roles import real_names
from stumpwise.tables.schema import Schema


def match_columns(table: RawTable, schema: Schema, wanted: Sequence[str]) -> dict[str, str]:
    """For each wanted column of the model, its name in the file."""
    if table.header:
        found = _by_name(table.names, wanted)
        missing = [name for name in wanted if name not in found]
        if not missing:
            return found
        if schema.named:
            fix = "" if found or not table.sample else "; if the first line is data, use --no-header"
            plural = "s" * (len(missing) > 1)
            raise ValueError(f"missing column{plural} {listing(missing)}; the file has {listing(table.names)}{fix}")
    return _by_position(table, schema, wanted)


def _by_name(names: list[str], wanted: Sequence[str]) -> dict[str, str]:
    exact, spoken_for = set(names), set(wanted)
    alike = defaultdict(list)
    for name in names:
        if name not in spoken_for:
            alike[fold(name)].append(name)
    found = {name: name for name in wanted if name in exact}
    return found | {name: alike[fold(name)][0] for name in wanted if name not in exact and len(alike[fold(name)]) == 1}


def _by_position(table: RawTable, schema: Schema, wanted: Sequence[str]) -> dict[str, str]:
    """The file may have the training file's columns, those without the targets, or only the features."""
    features = schema.feature_names
    whole = list(schema.file_columns) or (
        [*features, *schema.targets] if schema.first_index is None else [*schema.targets, *features]
    )
    forms = [whole, [name for name in whole if name not in schema.targets], features]
    forms = [form for form in forms if set(wanted) <= set(form)]
    # An empty last column may be a column of gaps, or only a separator at the end of each line.
    names = table.names if len(table.names) in map(len, forms) else real_names(table)
    if len(names) == len(whole) and whole[-1] not in schema.targets and len(real_names(table)) in map(len, forms[1:]):
        raise ValueError("the last column is empty, so it is unclear whether the file has the target; add a header")
    for form in forms:
        if len(form) == len(names):
            places = dict(zip(form, names, strict=True))
            return {name: places[name] for name in wanted}
    widths = " or ".join(map(str, dict.fromkeys(map(len, forms))))
    raise ValueError(f"columns are matched by position here, and the file has {len(names)} where {widths} are expected")
