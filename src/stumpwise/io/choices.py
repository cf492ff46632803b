"""What a user chose to learn from in a training file, and for what purpose."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from stumpwise.core.tasks import Task
from stumpwise.io.names import find_columns

COLUMN_OPTIONS = ("target", "weight", "ignore", "keep", "categories", "text", "group", "order")
_EXCLUSIVE = (
    *combinations(["target", "weight", "ignore", "keep"], 2),
    ("categories", "text"),
    ("target", "group"),
    ("target", "order"),
)


@dataclass(frozen=True)
class Choices:
    """Columns are given as `names.find_columns` takes them."""

    target: Sequence[str] = ()  # by default the last column
    weight: Sequence[str] = ()
    ignore: Sequence[str] = ()
    keep: Sequence[str] = ()
    categories: Sequence[str] = ()
    text: Sequence[str] = ()
    group: Sequence[str] = ()
    order: Sequence[str] = ()
    task: Task | None = None
    rows: slice | None = None  # of the rows of data, from 0
    classes: Sequence[str] = ()
    drop_unlabelled: bool = False

    def resolved(self, names: Sequence[str]) -> "Choices":
        """The same choices, with each column under its own name."""
        chosen = {option: find_columns(getattr(self, option), names, f"--{option}") for option in COLUMN_OPTIONS}
        if not chosen["target"]:
            taken = chosen["ignore"] + chosen["weight"] + chosen["group"] + chosen["order"]
            chosen["target"] = [name for name in names if name not in taken][-1:]
        if not chosen["target"]:
            raise ValueError("no column is left to be the target")
        for option in ("weight", "group", "order"):
            if len(chosen[option]) > 1:
                raise ValueError(f"--{option} takes one column, not {len(chosen[option])}")
        for one, other in _EXCLUSIVE:
            if both := set(chosen[one]) & set(chosen[other]):
                raise ValueError(f"column {min(both)!r} cannot be given to both --{one} and --{other}")
        return replace(self, **chosen)  # type: ignore[arg-type]

    def features(self, names: Sequence[str]) -> list[str]:
        taken = {*self.target, *self.ignore, *self.weight, *(name for name in self.group if name not in self.keep)}
        return [name for name in names if name not in taken]
