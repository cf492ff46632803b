"""What is known of a file apart from its cells.

The user gives `ReadOptions` for how it is written, and `Choices` for what to learn from it. A `FileSchema` is the
result of reading a training file, and says how to read later ones. `Hints` carry what the caller knows to the rules
that find the separator and the header.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Literal, Self

from stumpwise.data.schema import FileFormat, Kind
from stumpwise.io.cells import find_columns, normalised_name
from stumpwise.models.tasks import CLASSIFICATION, Task

COLUMN_OPTIONS = ("target", "weight", "exposure", "ignore", "keep", "categories", "text", "group", "order")
_EXCLUSIVE = (
    *combinations(["target", "weight", "exposure", "ignore", "keep"], 2),
    ("categories", "text"),
    ("target", "group"),
    ("target", "order"),
)


@dataclass(frozen=True)
class ReadOptions:
    """How a file is written. Each setting that is None is worked out from the file."""

    encoding: str | None = None
    separator: str | None = None  # " " stands for any run of spaces and tabs
    header: bool | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    sheet: str | None = None
    missing: tuple[str, ...] = ()  # besides the usual spellings

    def __post_init__(self) -> None:
        if self.separator is not None and (len(self.separator.encode()) != 1 or self.separator in '"\r\n'):
            raise ValueError(f"--separator must be one ASCII character, not {self.separator!r}")


@dataclass(frozen=True)
class Choices:
    """Which columns and rows of a training file to use, and for what. Each field is an option of `stumpwise fit`.

    Columns are given as `cells.find_columns` takes them.
    """

    target: Sequence[str] = ()  # by default the last column
    weight: Sequence[str] = ()
    exposure: Sequence[str] = ()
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
        """The same choices, checked, with each column under its own name."""
        chosen = {option: find_columns(getattr(self, option), names, f"--{option}") for option in COLUMN_OPTIONS}
        if not chosen["target"]:
            taken = chosen["ignore"] + chosen["weight"] + chosen["exposure"] + chosen["group"] + chosen["order"]
            chosen["target"] = [name for name in names if name not in taken][-1:]
        if not chosen["target"]:
            raise ValueError("no column is left to be the target")
        for option in ("weight", "exposure", "group", "order"):
            if len(chosen[option]) > 1:
                raise ValueError(f"--{option} takes one column, not {len(chosen[option])}")
        for one, other in _EXCLUSIVE:
            if both := set(chosen[one]) & set(chosen[other]):
                raise ValueError(f"column {min(both)!r} cannot be given to both --{one} and --{other}")
        if self.exposure and self.weight:
            raise ValueError("--weight cannot be used with --exposure, which is each row's weight")
        if self.exposure and (self.task is CLASSIFICATION or self.classes or len(chosen["target"]) > 1):
            raise ValueError("--exposure needs one target, which holds counts or amounts")
        return replace(self, **chosen)  # type: ignore[arg-type]

    def features(self, names: Sequence[str]) -> list[str]:
        """The columns that are left to learn from. That of --order is among them, and that of --group only if kept."""
        groups = (name for name in self.group if name not in self.keep)
        taken = {*self.target, *self.ignore, *self.weight, *self.exposure, *groups}
        return [name for name in names if name not in taken]


@dataclass(frozen=True)
class Column:
    """One column of a training file, as it was read."""

    name: str
    kind: Kind | None  # None if it was not looked at
    role: Literal["feature", "target", "weight", "exposure", "group", "ignored", "left out"]
    missing: int = 0


@dataclass(frozen=True)
class FileSchema(FileFormat):
    """A file's format with its columns by name.

    No model keeps one: `io.batches` makes it from a model's `Schema`, and back.
    """

    features: dict[str, Kind]
    task: Task = CLASSIFICATION
    sparse_width: int = 0  # LIBSVM only: stands in for `features`, which could hold millions of names
    units: dict[str, str] = field(default_factory=dict)  # such as "kW", of the features that have one
    target_unit: str = ""

    @property
    def feature_names(self) -> list[str]:
        if self.first_index is None:
            return list(self.features)
        return [f"feature_{self.first_index + j}" for j in range(self.sparse_width)]

    @property
    def labelling(self) -> list[str]:
        """The columns that it takes to score a row or to learn from it, besides its features."""
        return [*self.targets, *([self.exposure] if self.exposure else [])]

    @property
    def feature_kinds(self) -> dict[str, Kind]:
        return self.features or dict.fromkeys(self.feature_names, "number")


@dataclass(frozen=True)
class Hints:
    """Evidence from outside the file, for files too small or too plain to speak for themselves."""

    names: frozenset[str] = frozenset()  # normalised names that a header would hold
    header: bool = True  # whether to assume one, if the cells do not show
    one_text_column: bool = False  # then spaces are part of the values
    every_row: bool = False  # each needs a prediction, so one that is passed over would shift the rest
    libsvm: bool = False  # then a line may be a bare label, or have none
    missing: tuple[str, ...] = ()  # what the training file was said to hold for a missing value

    @classmethod
    def of(cls, schema: FileSchema, with_targets: bool = True) -> Self:
        """The hints for a file that a model is to read."""
        kinds = list(schema.features.values())
        may_hold_spaces = kinds in (["text"], ["category"], ["datetime"]) or len(kinds) == len(schema.units) == 1
        return cls(
            names=frozenset(map(normalised_name, [*schema.features, *schema.targets])),
            header=schema.named or "number" in kinds,
            one_text_column=may_hold_spaces and not with_targets and schema.separator != " ",
            every_row=not with_targets,
            libsvm=schema.first_index is not None,
            missing=schema.missing,
        )
