"""The columns that a user chose for each purpose."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from stumpwise.tables.cells import ROW
from stumpwise.tables.names import find_columns, made_up_name
from stumpwise.tables.raw import RawTable, blank_rows

Wanted = str | int
Choice = Wanted | Sequence[Wanted] | None


@dataclass(frozen=True)
class Roles:
    names: list[str]
    targets: list[str]
    weight: str | None
    ignore: list[str]
    keep: list[str]
    categories: list[str]
    text: list[str]

    @property
    def features(self) -> list[str]:
        taken = {*self.targets, *self.ignore, self.weight}
        return [name for name in self.names if name not in taken]


def listed(choice: Choice) -> list[Wanted]:
    return [choice] if isinstance(choice, str | int) else list(choice or ())


def real_names(table: RawTable) -> list[str]:
    """The names, less any last columns that exist only because the lines end with a separator."""
    names = list(table.names)
    while len(names) > 1 and names[-1] == made_up_name(len(names) - 1):
        if any(row[len(names) - 1] for row in table.sample):
            break
        if not all(blank_rows(frame.select(names[-1], ROW)).all() for frame in table.frames(())):
            break
        names.pop()
    return names


def assign_roles(table: RawTable, wanted: dict[str, list[Wanted]]) -> Roles:
    names = real_names(table)
    chosen = {option: find_columns(choice, names, f"--{option}") for option, choice in wanted.items()}
    if not chosen["target"]:
        chosen["target"] = [name for name in names if name not in chosen["ignore"] + chosen["weight"]][-1:]
    if not chosen["target"]:
        raise ValueError("no column is left to be the target")
    for one, other in [*combinations(["target", "weight", "ignore", "keep"], 2), ("categories", "text")]:
        if both := set(chosen[one]) & set(chosen[other]):
            raise ValueError(f"column {min(both)!r} cannot be given to both --{one} and --{other}")
    weight = chosen["weight"][0] if chosen["weight"] else None
    return Roles(names, chosen["target"], weight, *(chosen[key] for key in ("ignore", "keep", "categories", "text")))
