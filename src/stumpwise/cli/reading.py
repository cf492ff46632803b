"""What `fit` says about its file, before it trains."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import numpy as np

from stumpwise import io
from stumpwise.cli.inputs import answer_names
from stumpwise.core.model import Model
from stumpwise.inspection.formatting import aligned, counted, listing, number, plain
from stumpwise.runtime.types import Array

_LISTED = 8  # columns or classes in one line
_KINDS = {
    "number": "numbers",
    "category": "categories",
    "boolean": "true/false",
    "datetime": "dates",
    "duration": "durations",
    "text": "text",
}


def target_text(model: Model, name: str, y: Array) -> str:
    if not model.link.task.has_classes:
        return f"{plain(name)}: regression, from {number(y.min())} to {number(y.max())}"
    counts = y.sum(axis=0) if y.ndim == 2 else np.bincount(y, minlength=len(model.link.classes))
    sizes = listing([f"{plain(label)} ({n:,})" for label, n in zip(answer_names(model), counts, strict=True)], _LISTED)
    return f"{len(counts)} labels: {sizes}" if y.ndim == 2 else f"{plain(name)}: classification into {sizes}"


@dataclass(frozen=True)
class InputSummary:
    source: str  # in words
    n_rows: int
    n_features: int
    how: list[str]
    columns: list[io.Column]
    target: str
    words: dict[str, int] = field(default_factory=dict)  # how many each column of text gave
    grouped_by: Sequence[str] = ()
    n_tied: int = 0  # rows that no split parts from some other row
    ordered_by: str | None = None

    def _title(self, column: io.Column) -> str:
        words = f" ({counted(self.words[column.name], 'word')})" if column.name in self.words else ""
        return plain(column.name) + words

    def text(self) -> str:
        lines = []

        def add(title: str, names: Sequence[str], remark: str = "") -> None:
            if names:
                lines.append([f"  {title}", listing(names, _LISTED) + remark])

        features = [column for column in self.columns if column.role == "feature"]
        for kind, title in _KINDS.items():
            add(title, [self._title(column) for column in features if column.kind == kind])
        if not features:
            add("numbers", [counted(self.n_features, "sparse column")])
        add("missing", [f"{plain(c.name)} ({c.missing:,})" for c in features if c.missing] or ["none"])
        add(
            "left out",
            [plain(c.name) for c in self.columns if c.kind == "identifier"],
            ": identifiers or row numbers; to learn from one, give it to --keep",
        )
        add("left out", [plain(column.name) for column in self.columns if column.kind == "empty"], ": empty")
        add("ignored", [plain(column.name) for column in self.columns if column.role == "ignored"])
        add("weights", [plain(column.name) for column in self.columns if column.role == "weight"])
        add("left out", [plain(c.name) for c in self.columns if c.role == "group"], ": the groups; --keep overrides")
        if self.ordered_by:
            add("order", [plain(self.ordered_by)], ": every split trains on earlier rows than it scores")
        if self.n_tied:
            shared = " or ".join([*map(plain, self.grouped_by), "all values"])
            add("together", [f"{self.n_tied:,} rows that share {shared} with another"], ": no split parts them")
        add("target", [self.target])
        # A phrase that says what to give tells of a choice that could have gone the other way.
        doubts = [phrase for phrase in self.how if ", give " in phrase]
        lines += [["  check", plain(phrase)] for phrase in doubts]
        how = ", ".join(phrase for phrase in self.how if phrase not in doubts)
        size = f"{counted(self.n_rows, 'row')} and {counted(self.n_features, 'feature')}"
        return f"Read {self.source}: {size} ({how})\n{aligned(lines, '<')}"

    def data(self) -> dict[str, object]:
        return {
            "rows": self.n_rows,
            "features": self.n_features,
            "read_as": self.how,
            "columns": list(map(asdict, self.columns)),
            "grouped_by": list(self.grouped_by),
            "ordered_by": self.ordered_by,
            "kept_together": self.n_tied,
        }
