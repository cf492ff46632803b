"""The facts about a training file that a model needs in order to read other files the same way."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, get_args

from stumpwise.core.tasks import CLASSIFICATION, TASKS, Task

Kind = Literal["number", "category", "boolean", "datetime", "duration", "text", "identifier", "empty"]
_KINDS = {kind: kind for kind in get_args(Kind)}


@dataclass(frozen=True)
class Column:
    """One column of a training file, as it was read."""

    name: str
    kind: Kind | None  # None if it was not looked at
    role: Literal["feature", "target", "weight", "group", "ignored", "left out"]
    missing: int = 0


@dataclass(frozen=True)
class FileSchema:
    """The columns that a model reads. Only `features` is needed for a model that was not trained from a file."""

    features: dict[str, Kind]
    targets: tuple[str, ...] = ()
    task: Task = CLASSIFICATION
    named: bool = True  # False: the names are made up, so columns are matched by position
    file_columns: tuple[str, ...] = ()  # every column of the training file, in its order
    literal_labels: bool = False  # NA and the like are labels, not gaps
    literal_values: tuple[str, ...] = ()  # NA and the like that training declared as categories
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    missing: tuple[str, ...] = ()
    first_index: int | None = None  # LIBSVM only: the index of the first feature
    sparse_width: int = 0  # LIBSVM only: stands in for `features`, which could hold millions of names
    units: dict[str, str] = field(default_factory=dict)  # such as "kW", of the features that have one
    target_unit: str = ""

    @property
    def feature_names(self) -> list[str]:
        if self.first_index is None:
            return list(self.features)
        return [f"feature_{self.first_index + j}" for j in range(self.sparse_width)]

    @property
    def kinds(self) -> dict[str, Kind]:
        return self.features or dict.fromkeys(self.feature_names, "number")

    def to_dict(self) -> dict[str, Any]:
        # Pairs keep the order of the columns even if a JSON writer sorts keys.
        return asdict(self) | {"features": list(self.features.items()), "task": self.task.name}

    @classmethod
    def from_dict(cls, facts: dict[str, Any]) -> "FileSchema":
        try:
            lists = ("targets", "file_columns", "missing", "literal_values")
            tuples = {key: tuple(map(str, facts.get(key, ()))) for key in lists}
            features = {str(name): _KINDS[kind] for name, kind in facts["features"]}
            units = {str(name): str(unit) for name, unit in facts.get("units", {}).items()}
            fields: dict[str, Any] = facts | tuples | {"features": features, "task": TASKS[facts["task"]]}
            fields |= {"units": units, "target_unit": str(facts.get("target_unit", ""))}
            return cls(**fields)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"the model's description of its columns is damaged: {error}") from None
