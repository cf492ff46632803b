"""What `fit` says about its file and its model."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from stumpwise.cli.fitting import FEWEST_ROWS_TO_HOLD_OUT, Outcome
from stumpwise.cli.inputs import answer_names
from stumpwise.cli.parameters import as_options
from stumpwise.cli.preparing import Prepared
from stumpwise.cli.scoring import Score, brief_score, headline, score, score_text
from stumpwise.core.model import STOP_REASONS, Model
from stumpwise.inspection.formatting import aligned, counted, listing, number, plain
from stumpwise.inspection.rules import rules

_LISTED = 8  # columns or classes in one line
_RULE_LINES, _STRONGEST = 24, 10  # that the terminal gets
_KINDS = {
    "number": "numbers",
    "category": "categories",
    "boolean": "true/false",
    "datetime": "dates",
    "duration": "durations",
    "text": "text",
}


def _target(prepared: Prepared) -> str:
    y, model, names = prepared.problem.data.y, prepared.untrained, prepared.table.targets.columns
    if not model.link.task.has_classes:
        return f"{plain(names[0])}: regression, from {number(y.min())} to {number(y.max())}"
    counts = y.sum(axis=0) if y.ndim == 2 else np.bincount(y, minlength=len(model.link.classes))
    sizes = listing([f"{plain(name)} ({n:,})" for name, n in zip(answer_names(model), counts, strict=True)], _LISTED)
    return f"{len(counts)} labels: {sizes}" if y.ndim == 2 else f"{plain(names[0])}: classification into {sizes}"


def reading_text(source: str, prepared: Prepared) -> str:
    table, schema, lines = prepared.table, prepared.problem.schema, []

    def add(title: str, names: Sequence[str], remark: str = "") -> None:
        if names:
            lines.append([f"  {title}", listing(names, _LISTED) + remark])

    words = {schema.name(j): f" ({counted(len(found), 'word')})" for j, found in schema.words.items()}
    features = [column for column in table.columns if column.role == "feature"]
    for kind, title in _KINDS.items():
        add(title, [plain(column.name) + words.get(column.name, "") for column in features if column.kind == kind])
    if not features:
        add("numbers", [counted(schema.n_columns, "sparse column")])
    add("missing", [f"{plain(column.name)} ({column.missing:,})" for column in features if column.missing] or ["none"])
    add("left out", [plain(c.name) for c in table.columns if c.kind == "identifier"], ": identifiers; --keep overrides")
    add("left out", [plain(column.name) for column in table.columns if column.kind == "empty"], ": empty")
    add("ignored", [plain(column.name) for column in table.columns if column.role == "ignored"])
    add("weights", [plain(column.name) for column in table.columns if column.role == "weight"])
    add("target", [_target(prepared)])
    size = f"{counted(len(table.rows), 'row')} and {counted(schema.n_columns, 'feature')}"
    return (
        f"Read {'standard input' if source == '-' else source}: {size} ({', '.join(table.how)})\n{aligned(lines, '<')}"
    )


def strongest(model: Model) -> str:
    found = rules(model, None if len(model.weights) <= _STRONGEST else _STRONGEST)
    lines = found.table().split("\n")
    cut = [f"... and {len(lines) - _RULE_LINES:,} more lines; --report FILE has them all"] * (len(lines) > _RULE_LINES)
    return "\n".join([found.heading, *lines[:_RULE_LINES], *cut])


class Summary:
    def __init__(self, prepared: Prepared, outcome: Outcome) -> None:
        self._prepared, self._outcome = prepared, outcome
        self._training = brief_score(outcome.model, outcome.training)
        self._test: Score | None = outcome.test and score(outcome.test.model, [outcome.test.rows])

    def _trained(self) -> str:
        outcome, model, previous = self._outcome, self._outcome.model, self._prepared.previous
        rounds = counted(model.n_rounds, "round") + (
            f" ({model.n_rounds - previous.n_rounds:,} new)" if previous else ""
        )
        lines = [f"Chose by search: {as_options(outcome.chosen)}"] if outcome.chosen is not None else []
        included = ["the search"] * (outcome.chosen is not None) + [
            "a first fit without the test rows"
        ] * outcome.refitted
        ending = "" if model.stop_reason == "n_estimators" else f"; stopped because {STOP_REASONS[model.stop_reason]}"
        ending = (f", including {' and '.join(included)}" if included else "") + ending
        return "\n".join(
            [*lines, f"Trained {rounds} of {model.link.algorithm.name} in {outcome.seconds:.2f} s{ending}"]
        )

    def text(self, whole: bool = False) -> str:
        """With `whole`, every learner; otherwise the strongest."""
        outcome, n_rows = self._outcome, self._training["rows"]
        parts = [self._trained(), str(rules(outcome.model)) if whole else strongest(outcome.model)]
        parts += [score_text(self._test, outcome.test.source)] if self._test and outcome.test else []
        training = f"On its {counted(n_rows, 'training row')}: {headline(self._training)}"
        if outcome.refitted:
            training = (
                f"After that test, the model was refitted on all rows; the rules above are the refit's.\n{training}"
            )
        elif not outcome.test:
            reason = f" (there are under {FEWEST_ROWS_TO_HOLD_OUT})" * (n_rows < FEWEST_ROWS_TO_HOLD_OUT)
            training += f"\nNo rows were held out{reason}, so expect it to do worse on new ones."
        return "\n\n".join([*parts, training])

    def data(self) -> dict[str, Any]:
        """For JSON. The test's measures are at the top level."""
        outcome, model, table = self._outcome, self._outcome.model, self._prepared.table
        return (self._test or {"accuracy" if model.link.task.has_classes else "r2": None}) | {
            "task": model.link.task.name,
            "test": outcome.test and outcome.test.source,
            "refitted": outcome.refitted,
            "training": self._training,
            "rounds": model.n_rounds,
            "stop_reason": model.stop_reason,
            "seconds": outcome.seconds,
            "chosen": outcome.chosen,
            "parameters": model.parameters,
            "data": {
                "rows": len(table.rows),
                "features": model.schema.n_columns,
                "read_as": table.how,
                "columns": list(map(asdict, table.columns)),
            },
        }
