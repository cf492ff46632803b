"""What a user can state about a file, and what a caller already knows about it."""

from dataclasses import dataclass
from typing import Literal, Self

from stumpwise.io.names import fold
from stumpwise.io.schema import FileSchema


@dataclass(frozen=True)
class ReadOptions:
    """Each setting that is None is worked out from the file."""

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
class Hints:
    """Evidence from outside the file, for files too small or too plain to speak for themselves."""

    names: frozenset[str] = frozenset()  # folded names that a header would hold
    header: bool = True  # the answer when the cells give none
    one_text_column: bool = False  # then spaces are part of the values
    every_row: bool = False  # each needs an answer, so one that is passed over would shift the rest
    libsvm: bool = False  # then a line may be a bare label, or have none
    missing: tuple[str, ...] = ()  # what the training file was said to hold for a missing value

    @classmethod
    def of(cls, schema: FileSchema, with_targets: bool = True) -> Self:
        kinds = list(schema.features.values())
        return cls(
            names=frozenset(map(fold, [*schema.features, *schema.targets])),
            header=schema.named or "number" in kinds,
            one_text_column=(kinds in (["text"], ["category"], ["datetime"]) or len(kinds) == len(schema.units) == 1)
            and not with_targets
            and schema.separator != " ",
            every_row=not with_targets,
            libsvm=schema.first_index is not None,
            missing=schema.missing,
        )
