"""How the file that a model was trained from was written, so that other files are read the same way."""

from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["number", "category", "boolean", "datetime", "duration", "text", "identifier", "empty"]


@dataclass(frozen=True, kw_only=True)
class FileFormat:
    """What a model's columns do not tell."""

    targets: tuple[str, ...] = ()
    named: bool = True  # False: the names are made up, so columns are matched by position
    file_columns: tuple[str, ...] = ()  # every column of the training file, in its order
    literal_labels: bool = False  # NA and the like are labels, not missing values
    literal_values: tuple[str, ...] = ()  # NA and the like that training declared as categories
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    missing: tuple[str, ...] = ()
    first_index: int | None = None  # LIBSVM only: the index of the first feature
    kinds: tuple[Kind, ...] = ()  # what each of the model's columns was read as; none for LIBSVM
    class_spellings: dict[str, str] = field(default_factory=dict)  # such as "+1", of classes that Python spells "1"
