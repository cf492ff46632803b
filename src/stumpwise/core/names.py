"""Finding columns by name: those of a new table, those that a parameter lists, and the labels of a 2-D y."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from stumpwise.core.columns import is_frame, read_columns
from stumpwise.core.spelling import spell


def some(names: Sequence[object]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def refuse_repeats(names: Sequence[str] | None, table: str = "X") -> None:
    if names and len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"{table} has several columns named {some(repeated)}")


def plain_keys(keys: Sequence[Hashable] | None) -> tuple[int | str, ...] | None:
    """Names that are not text, as JSON can hold them. If they repeat, they name nothing."""
    if keys is None:
        return None
    plain = tuple(key if type(key) is int else spell(key) for key in keys)
    return plain if len(set(map(str, plain))) == len(plain) else None


def only_count(keys: Sequence[Hashable] | None) -> bool:
    """Whether they are the 0, 1, 2, … that pandas gives to columns without names."""
    return keys is not None and tuple(keys) == tuple(range(len(keys)))


def places_by_name(known: Sequence[str], given: Sequence[str], table: str = "X") -> list[int]:
    """Where each known name is among those given, which must be the same names."""
    refuse_repeats(given, table)
    place, wanted = {name: j for j, name in enumerate(given)}, set(known)
    problems = {
        "lacks": [name for name in known if name not in place],
        "has unexpected": [name for name in given if name not in wanted],
    }
    if found := [f"{verb} columns {some(wrong)}" for verb, wrong in problems.items() if wrong]:
        subject = "feature" if table == "X" else "label"
        raise ValueError(
            f"The {subject} names should match those that were passed during fit: {table} {' and '.join(found)}"
        )
    return [place[name] for name in known]


def chosen_columns(choice: Any, parameter: str, n_columns: int, names: Sequence[Hashable] | None) -> set[int]:
    """Column numbers from names, positions or a mask. A whole number that can be a position is one."""
    if choice is None:
        return set()
    # NumPy would take apart the names in a list that are tuples.
    given = choice if isinstance(choice, list) else np.asarray(choice, object).ravel().tolist()
    if not given:
        return set()
    if all(isinstance(item, bool | np.bool_) for item in given):
        if len(given) != n_columns:
            raise ValueError(f"{parameter} is a mask of {len(given)} columns, but X has {n_columns}")
        return set(np.flatnonzero(given).tolist())
    known = {name: j for j, name in enumerate(names or ())} | {j: j for j in range(n_columns)}
    if unknown := [item for item in given if not isinstance(item, Hashable) or item not in known]:
        raise ValueError(f"{parameter} names {some(unknown)}, which X has no column for")
    return {known[item] for item in given}


def label_names(y: Any) -> tuple[str, ...]:
    """The names of many labels, if y is a frame that gives them any."""
    if not is_frame(y) or len(getattr(y, "shape", ())) != 2 or y.shape[1] < 2:
        return ()
    columns = read_columns(y)
    if only_count(columns.keys):
        return ()
    names = columns.names or tuple(map(str, plain_keys(columns.keys) or ()))
    refuse_repeats(names, "y")
    return names


def labels_in_order(y: Any, known: Sequence[str], table: str = "y") -> Any:
    """y with its columns in the order of the known labels, if both have names."""
    given = label_names(y) if known else ()
    if not given or given == tuple(known):
        return y
    return np.asarray(y)[:, places_by_name(known, given, table)]
