"""What the readers of files are told about the columns to read."""

from dataclasses import dataclass, field
from typing import Literal

from stumpwise.core.file_format import FileFormat, Kind
from stumpwise.core.tasks import CLASSIFICATION, Task


@dataclass(frozen=True)
class Column:
    """One column of a training file, as it was read."""

    name: str
    kind: Kind | None  # None if it was not looked at
    role: Literal["feature", "target", "weight", "group", "ignored", "left out"]
    missing: int = 0


@dataclass(frozen=True)
class FileSchema(FileFormat):
    """A file's format with its columns. No model keeps one: `io.models` makes it from a model's schema, and back."""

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
    def feature_kinds(self) -> dict[str, Kind]:
        return self.features or dict.fromkeys(self.feature_names, "number")
