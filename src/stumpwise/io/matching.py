"""Finds a model's columns in a file."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from stumpwise.io.names import find_columns, fold, listing
from stumpwise.io.raw import RawTable, real_names
from stumpwise.io.schema import FileSchema


def match_columns(table: RawTable, schema: FileSchema, wanted: Sequence[str]) -> dict[str, str]:
    """For each wanted column of the model, its name in the file."""
    if table.header:
        found = _by_name([*table.names, table.weight] if table.weight else table.names, wanted)
        missing = [name for name in wanted if name not in found]
        if not missing:
            return found
        if schema.named:
            fix = "" if found or not table.sample else "; if the first line is data, use --no-header"
            plural = "s" * (len(missing) > 1)
            raise ValueError(f"missing column{plural} {listing(missing)}; the file has {listing(table.names)}{fix}")
    return _by_position(table, schema, wanted)


def with_other_targets(table: RawTable, schema: FileSchema, target: Sequence[str], count: int) -> FileSchema:
    """The schema with the targets that a user chose in this file, or else its last `count` spare columns."""
    names = real_names(table)
    by_name = table.header and schema.named
    features = set(_by_name(names, schema.feature_names).values()) if by_name else set()
    chosen = (
        find_columns(target, names, "--target") or [name for name in names if name not in features][-(count or 1) :]
    )
    if not chosen or (not target and len(names) <= len(schema.feature_names)):
        raise ValueError("there is no column of right answers besides the model's own columns")
    if count and len(chosen) != count:
        raise ValueError(f"--target: the model has {count} target(s), but {len(chosen)} were found")
    if taken := features.intersection(chosen):
        raise ValueError(f"--target: column {min(taken)!r} is one that the model learns from")
    if by_name:
        return replace(schema, targets=tuple(chosen))
    order = [name for name in schema.file_columns if name not in schema.targets]
    order = order if len(order) + len(chosen) == len(names) else schema.feature_names
    renamed = {name: name if name not in order else f"{name} (target)" for name in chosen}
    for place in sorted(map(names.index, chosen)):
        order.insert(place, renamed[names[place]])
    return replace(schema, targets=tuple(renamed.values()), file_columns=tuple(order))


def _by_name(names: list[str], wanted: Sequence[str]) -> dict[str, str]:
    exact, spoken_for = set(names), set(wanted)
    alike = defaultdict(list)
    for name in names:
        if name not in spoken_for:
            alike[fold(name)].append(name)
    found = {name: name for name in wanted if name in exact}
    return found | {name: alike[fold(name)][0] for name in wanted if name not in exact and len(alike[fold(name)]) == 1}


def _by_position(table: RawTable, schema: FileSchema, wanted: Sequence[str]) -> dict[str, str]:
    """The file may have the training file's columns, those without the targets, or only the features."""
    features = schema.feature_names
    whole = list(schema.file_columns) or (
        [*features, *schema.targets] if schema.first_index is None else [*schema.targets, *features]
    )
    forms = [whole, [name for name in whole if name not in schema.targets], features]
    forms = [form for form in forms if set(wanted) <= set(form)]
    # An empty last column may be a column of gaps, or only a separator at the end of each line.
    names = table.names if len(table.names) in map(len, forms) else real_names(table)
    unclear = [len(form) for form in forms if len(form) < len(names) == len(whole) and whole[-1] not in schema.targets]
    if unclear and len(real_names(table)) in unclear:
        raise ValueError("the last column is empty, so it is unclear whether the file has the target; add a header")
    for form in forms:
        if len(form) == len(names):
            places = dict(zip(form, names, strict=True))
            return {name: places[name] for name in wanted}
    widths = " or ".join(map(str, dict.fromkeys(map(len, forms))))
    raise ValueError(f"columns are matched by position here, and the file has {len(names)} where {widths} are expected")
