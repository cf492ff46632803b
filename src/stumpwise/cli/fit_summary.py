"""What `fit` says about its model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

import numpy as np

from stumpwise.additive.settings import CardSettings
from stumpwise.cli.fit_request import FEWEST_ROWS_TO_HOLD_OUT
from stumpwise.cli.metrics_text import (
    class_tables,
    comparison_text,
    headline,
    overall_text,
    spread_text,
    threshold_text,
)
from stumpwise.cli.tables import FileRows, answer_names
from stumpwise.inspection.formatting import aligned, counted, listing, number, plain, reads_as_curves
from stumpwise.inspection.importance import Ranked, importance
from stumpwise.inspection.rules import Describer, alphas, rules, strengths
from stumpwise.inspection.terms import description
from stumpwise.io.options import Column
from stumpwise.models.model import STOP_REASONS, Model
from stumpwise.parameters import plain_parameters
from stumpwise.runtime.types import Array
from stumpwise.training.evaluation import Score, brief_score, score, spread
from stumpwise.training.leakage import Leak, find_leak
from stumpwise.training.mend import Mended
from stumpwise.training.warm_start import rows_trained_on
from stumpwise.tree.forest import Forest, Tree

# MERGED cli.reading: What `fit` says about its file, before it trains.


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
    columns: list[Column]
    target: str
    words: dict[str, int] = field(default_factory=dict)  # how many each column of text gave
    grouped_by: Sequence[str] = ()
    n_tied: int = 0  # rows that no split parts from some other row
    ordered_by: str | None = None

    def _title(self, column: Column) -> str:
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


# MERGED cli.outcome: What a fit came to, wherever it ran.


class Test(NamedTuple):
    model: Model  # which has not seen the rows
    rows: FileRows
    source: str  # where they came from, in words
    trained_on: Array | slice = slice(None)  # the places of the model's rows among the training rows


class Choice(NamedTuple):
    """Of a search."""

    parameters: dict[str, object]  # those that it chose, as plain data
    options: str  # that give its model without it


class Correction(NamedTuple):
    mended: Mended
    cases: FileRows


@dataclass(frozen=True)
class Outcome:
    reading: InputSummary
    model: Model
    previous: Model | None  # that it was made from
    seconds: float = 0.0
    test: Test | None = None  # with --cv and no --test, the last fold
    scored: Sequence[Test] = ()  # all that the score pools: `test`, or else the parts that it is one of or made of
    source: str = ""  # where those rows came from
    other_test: Test | None = None  # on the other view of identical rows, which its `source` states
    seen: int = 0  # rows of the test file that are training rows or of their groups, and were not scored
    training: FileRows | None = None  # a cluster keeps its rows
    weights: Array | None = None  # of those rows
    choice: Choice | None = None
    correction: Correction | None = None
    parts: Sequence[Test] = ()  # each under its title: the folds of --cv, or parts of `test`
    folds_source: str | None = None  # with --cv, where the rows of all the folds came from
    grouped: bool = False  # by --group
    threshold_aim: str | None = None  # what the threshold was chosen for, if it was chosen
    interrupted: bool = False  # the user kept the best model so far, which has not seen all the rows

    @property
    def refitted(self) -> bool:
        return self.test is not None and self.test.model is not self.model


# MERGED cli.brief_rules: As much of a model's rules as belongs on the first screen.


_EVERY_ROUND = 12  # a textbook's run of up to so many is shown whole
_STRONGEST = 5
_STUMP = 3  # nodes


def _by_round(model: Model) -> str:
    rows = [
        [str(rule.round), f"{error:.4f}", f"{rule.alpha:.4f}", rule.text]
        for rule, error in zip(rules(model, most_names=_STRONGEST), model.errors, strict=True)
    ]
    heading = (
        f"Each round's rule, its weighted error ε and its weight α. {model.link.algorithm.voting_note(model.link)}"
    )
    return f"{heading}\n{aligned([['round', 'ε', 'α', 'rule'], *rows], '>>><')}"


def _identity(stump: Tree, voting: bool) -> tuple[object, ...]:
    """What stumps share if they add up to one. Those that vote with a weight must also vote alike."""
    root, votes = stump.nodes[0], stump.leaf_votes
    categories = stump.sets[root["category_set"]].tobytes() if root["category_set"] >= 0 else b""
    test = (int(root["column"]), root["threshold"].tobytes(), bool(root["missing_left"]), categories)
    return *(test if len(stump.nodes) > 1 else ()), votes.outputs.tobytes(), voting and np.sign(votes.values).tobytes()


def merged_stumps(model: Model) -> tuple[Model, list[int]]:
    """The same sum with each stump once, and how many of the model's each stands for. It has no rounds to replay."""
    alike, voting = defaultdict(list), alphas(model) is not None
    stumps = list(model.learners)
    for k, stump in enumerate(stumps):
        alike[_identity(stump, voting)].append(k)
    merged = []
    for numbers in alike.values():
        first, total = stumps[numbers[0]], sum(stumps[k].leaf_votes.values for k in numbers)
        merged.append(first._replace(leaf_votes=first.leaf_votes._replace(values=total)))
    weights = np.array([model.weights[numbers].sum() for numbers in alike.values()])
    return replace(model, learners=Forest.join(merged), weights=weights), list(map(len, alike.values()))


def _strongest(model: Model) -> str:
    merged, repeats = merged_stumps(model)
    describer, alpha = Describer(merged), alphas(merged)
    shown = np.argsort(-strengths(merged), kind="stable")[:_STRONGEST].tolist()
    rows = [["rounds", "α", "rule"]]
    rows += [[f"{repeats[k]:,}", "" if alpha is None else f"{alpha[k]:.4f}", describer.text(k)] for k in shown]
    which = counted(len(repeats), "rule")
    if len(shown) < len(repeats):
        which = f"The {len(shown)} strongest of {which}"
    table = aligned((row[::2] for row in rows), "><") if alpha is None else aligned(rows, ">><")
    return f"{which}, with repeats added up. A missing value fails every test.\n{table}"


def brief_rules(model: Model) -> str:
    """A card, a short run or the strongest stumps. Trees and curves take pages, so they are only pointed to."""
    if model.card:
        return str(rules(model))
    forest = model.learners
    if reads_as_curves(model):
        return "`stumpwise explain MODEL` shows each column's term, and --report FILE.html draws them."
    if not isinstance(forest, Forest) or np.diff(forest.starts).max() > _STUMP or model.link.combine == "median":
        return "`stumpwise explain MODEL` shows its trees, and --report FILE has them all."
    return _by_round(model) if len(forest) <= _EVERY_ROUND and alphas(model) is not None else _strongest(model)


# MERGED cli.summary: What `fit` says about its model.


_SHOWN = 6  # columns
_BAR = 20  # characters, for the whole


def _parameters(model: Model) -> dict[str, object]:
    return plain_parameters(CardSettings.of(model).parameters()) if model.card else model.parameters


def _make_up(model: Model, previous: Model | None) -> str:
    if not model.n_rounds:
        return f"{description(model)},"
    algorithm = model.link.algorithm.name
    if previous:
        return f"{counted(model.n_rounds, 'round')} ({model.n_rounds - previous.n_rounds:,} new) of {algorithm}"
    if not model.terms:
        return f"{counted(model.n_rounds, 'round')} of {algorithm}"
    terms, share = f"an additive model of {counted(len(model.terms), 'term')}", model.parameters["additive_share"]
    return f"a blend of {terms} ({share:.0%}) and {counted(model.n_rounds, 'round')} of {algorithm}"


def _mended_text(correction: Correction, seconds: float) -> str:
    mended, cases = correction
    left = len(mended.contradicted)
    lines = [
        f"Mended in {seconds:.2f} s: of {counted(len(cases.y), 'case')}, the model had {mended.wrong:,} wrong, "
        f"and now has {left:,}"
    ]
    if mended.segments:
        lines.append(
            f"  {mended.in_segments:,} lie in {counted(mended.segments, 'segment')}, where new rows are corrected too"
        )
    if (alone := mended.wrong - mended.in_segments - left) > 0:
        lines.append(f"  {alone:,} were corrected one by one")
    if left:
        numbers = listing([str(number) for number in cases.numbers[mended.contradicted]], _LISTED)
        lines.append(f"  row(s) {numbers} stay wrong: an identical row has another answer; correct or remove that row")
    return "\n".join(lines)


def _other_text(other: Test, found: Score | None) -> str:
    if not found:
        return f"{other.source}: no other row is left to score"
    return f"{other.source}: on {counted(found['rows'], 'row')}, {headline(found)}"


def _reliance_text(ranking: list[Ranked]) -> str:
    if not ranking:
        return "It relies on no column: every row gets the same answer."
    shown = ranking if len(ranking) <= _SHOWN + 1 else ranking[:_SHOWN]
    rows = [["", entry.name, f"{entry.share:.1%}", "#" * round(_BAR * entry.share)] for entry in shown]
    if rest := ranking[len(shown) :]:
        rows.append(["", counted(len(rest), "other"), f"{sum(entry.share for entry in rest):.1%}", ""])
    return f"What it relies on, by share of the training loss removed:\n{aligned(rows, '<<><')}"


def _leak_text(leak: Leak) -> str:
    figure = {"r2": "R² {:.4f}", "auc": "AUC {:.4f}", "accuracy": "accuracy {:.2%}"}[leak.measure].format(leak.score)
    if leak.column is None:
        return (
            f"The score is nearly perfect ({figure}), so some columns together may give the answer away.\n"
            f"Check {', '.join(leak.columns)}: if one is not known when you predict, fit again with --ignore."
        )
    return (
        f"{leak.column} alone gives the answer away: it scores {figure} with no other column.\n"
        "If it is not known when you predict, fit again with --ignore."
    )


class Summary:
    def __init__(self, outcome: Outcome) -> None:
        self._outcome, test, names = outcome, outcome.test, answer_names(outcome.model)

        def pooled(parts: Sequence[Test], model: Model | None = None) -> Score | None:
            return score([(model or part.model, part.rows) for part in parts], names)

        self._training = outcome.training and brief_score(outcome.model, outcome.training)
        self._test, self._before = pooled(outcome.scored), outcome.previous and pooled(outcome.scored, outcome.previous)
        self._folds = (
            pooled(outcome.parts) if outcome.folds_source not in (None, outcome.source) else None
        )  # and --test
        by_part = [(part.source, own) for part in outcome.parts if (own := pooled([part]))]
        self._spread = spread(by_part, whole) if by_part and (whole := self._folds or self._test) else None
        other = outcome.other_test
        self._other = brief_score(other.model, other.rows) if other and len(other.rows.y) else None
        # A correction's votes are not earned by removing loss, and a user's own learner has no splits to read.
        ranked = isinstance(outcome.model.learners, Forest) and not outcome.correction
        self._ranking = importance(outcome.model).ranking if ranked else None
        self._leak = None
        if self._ranking and test and self._test:
            self._leak = find_leak(self._ranking, self._test, test.model, test.rows, outcome.training, test.trained_on)

    def _trained(self) -> str:
        outcome, model = self._outcome, self._outcome.model
        if outcome.correction:
            return _mended_text(outcome.correction, outcome.seconds)
        line = f"Trained {_make_up(model, outcome.previous)} in {outcome.seconds:.2f} s"
        first = "a fit for each fold" if outcome.folds_source else "a first fit without the test rows"
        included = {
            "the search": outcome.choice,
            "the threshold's fits": outcome.threshold_aim,
            first: outcome.refitted or outcome.folds_source,
        }
        if steps := list(filter(included.get, included)):
            line += f", including {' and '.join(filter(None, [', '.join(steps[:-1]), steps[-1]]))}"
        if model.stop_reason != "n_estimators" and model.n_rounds:
            line += f"; stopped because {STOP_REASONS[model.stop_reason]}"
        if outcome.interrupted:
            return f"{line}\nIt was stopped early, so this is the best model so far, trained on only part of the rows."
        return f"Chose by search: {outcome.choice.options}\n{line}" if outcome.choice else line

    def _tested(self) -> list[str]:
        outcome, parts = self._outcome, []
        groups = " or rows of their groups" if outcome.grouped else ""
        if outcome.seen and outcome.test:
            parts.append(
                f"The test file has {counted(outcome.seen, 'training row')}{groups}, which the score leaves out."
            )
        elif outcome.seen:
            parts.append(f"There is no test score: the test file has only training rows{groups} ({outcome.seen:,}).")
        if self._test:
            parts.append(overall_text(self._test, outcome.source))
        if outcome.other_test:
            parts[-1] += f"\n  {_other_text(outcome.other_test, self._other)}"
        if self._folds and outcome.folds_source:
            parts.append(overall_text(self._folds, outcome.folds_source))
        if self._spread:
            parts.append(spread_text(self._spread))
        if self._before and self._test:
            parts.append(comparison_text(self._before, self._test))
        return parts

    def _on_training_rows(self) -> str:
        outcome = self._outcome
        if not self._training:
            line = f"It was trained on {counted(round(rows_trained_on(outcome.model)), 'row')}"
            return f"{line}." if outcome.test else f"{line}, and not tested; give --test FILE."
        n_rows = self._training["rows"]
        if outcome.interrupted:
            return f"On all {counted(n_rows, 'row')}: {headline(self._training)}"
        line = f"On its {counted(n_rows, 'training row')}: {headline(self._training)}"
        if outcome.refitted:
            return f"After the test, the model was refitted on all rows; its columns and rules are the refit's.\n{line}"
        if outcome.test or outcome.parts:
            return line
        reason = f" (there are under {FEWEST_ROWS_TO_HOLD_OUT})" if n_rows < FEWEST_ROWS_TO_HOLD_OUT else ""
        return f"{line}\nNo rows were held out{reason}, so expect it to do worse on new ones."

    def text(self, whole: bool = False) -> str:
        """The score comes first. With `whole`, every learner comes last."""
        outcome, parts = self._outcome, self._tested()
        if not self._test:
            parts.append(self._on_training_rows())
        if decision := threshold_text(outcome.model):
            aim = outcome.threshold_aim
            parts.append(f"{decision}\nThat was chosen on held-out training rows, for {aim}." if aim else decision)
        if self._ranking is not None:
            parts.append(_reliance_text(self._ranking))
        if self._leak:
            parts.append(_leak_text(self._leak))
        parts += class_tables(self._test or {})
        if not (whole or outcome.correction):
            parts.append(brief_rules(outcome.model))
        parts.append(f"{self._trained()}\n{self._on_training_rows()}" if self._test else self._trained())
        if whole:
            parts.append(str(rules(outcome.model)))
        return "\n\n".join(parts)

    def _mended_data(self) -> dict[str, object] | None:
        if not self._outcome.correction:
            return None
        mended, cases = self._outcome.correction
        return {
            "cases": len(cases.y),
            "wrong": mended.wrong,
            "segments": mended.segments,
            "in_segments": mended.in_segments,
            "contradicted": cases.numbers[mended.contradicted].tolist(),
        }

    def data(self) -> dict[str, object]:
        """For JSON. The test's measures are at the top level."""
        outcome, model = self._outcome, self._outcome.model
        return (self._test or {"accuracy" if model.link.task.has_classes else "r2": None}) | {
            "task": model.link.task.name,
            "test": outcome.source or None,
            "threshold": model.link.threshold,
            "folds": self._folds,
            "spread": self._spread,
            "importance": {entry.name: entry.share for entry in self._ranking or ()},
            "giveaway": self._leak and self._leak._asdict(),
            "training_rows_in_test": outcome.seen,
            "other_score": outcome.other_test and {"supposing": outcome.other_test.source} | (self._other or {}),
            "refitted": outcome.refitted,
            "interrupted": outcome.interrupted,
            "training": self._training,
            "before": self._before,
            "mended": self._mended_data(),
            "rounds": model.n_rounds,
            "stop_reason": model.stop_reason,
            "seconds": outcome.seconds,
            "chosen": outcome.choice and outcome.choice.parameters,
            "options": outcome.choice and outcome.choice.options,
            "parameters": _parameters(model),
            "data": outcome.reading.data(),
        }
