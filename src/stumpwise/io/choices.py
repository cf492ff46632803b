"""What a user chose to learn from in a training file, and for what purpose."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from stumpwise.core.tasks import Task
from stumpwise.io.names import find_columns

COLUMN_OPTIONS = ("target", "weight", "ignore", "keep", "categories", "text")


@dataclass(frozen=True)
class Choices:
    """Columns are given as `names.find_columns` takes them."""

    target: Sequence[str] = ()  # by default the last column
    weight: Sequence[str] = ()
    ignore: Sequence[str] = ()
    keep: Sequence[str] = ()
    categories: Sequence[str] = ()
    text: Sequence[str] = ()
    task: Task | None = None
    rows: slice | None = None  # of the rows of data, from 0
    classes: Sequence[str] = ()
    drop_unlabelled: bool = False

    def resolved(self, names: Sequence[str]) -> "Choices":
        """The same choices, with each column under its own name."""
        chosen = {option: find_columns(getattr(self, option), names, f"--{option}") for option in COLUMN_OPTIONS}
        if not chosen["target"]:
            chosen["target"] = [name for name in names if name not in chosen["ignore"] + chosen["weight"]][-1:]
        if not chosen["target"]:
            raise ValueError("no column is left to be the target")
        if len(chosen["weight"]) > 1:
            raise ValueError(f"--weight takes one column, not {len(chosen['weight'])}")
        for one, other in [*combinations(["target", "weight", "ignore", "keep"], 2), ("categories", "text")]:
            if both := set(chosen[one]) & set(chosen[other]):
                raise ValueError(f"column {min(both)!r} cannot be given to both --{one} and --{other}")
        return replace(self, **chosen)  # type: ignore[arg-type]

    def features(self, names: Sequence[str]) -> list[str]:
        taken = {*self.target, *self.ignore, *self.weight}
        return [name for name in names if name not in taken]
