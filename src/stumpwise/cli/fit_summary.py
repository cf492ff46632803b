"""What `stumpwise fit` prints, as text or as JSON.

`InputSummary` says how the file was read, and is shown before training. `FitOutcome` is what training leaves: models,
and rows that they have not seen. `FitSummary` scores those and puts the result into words.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

import numpy as np

from stumpwise.additive.settings import CardSettings
from stumpwise.cli.fit_request import FEWEST_ROWS_TO_HOLD_OUT
from stumpwise.cli.metrics_text import (
    comparison_text,
    headline,
    overall_text,
    score_tables,
    spread_text,
    threshold_text,
)
from stumpwise.cli.model_rows import FileRows, label_spellings
from stumpwise.inspection.formatting import align_table, count_of, format_number, join_names, printable, reads_as_curves
from stumpwise.inspection.importance import Ranked, importance
from stumpwise.inspection.rules import LearnerDescriber, alphas, learner_strengths, rules
from stumpwise.inspection.terms import describe_additive_model
from stumpwise.io.options import Column
from stumpwise.models.model import STOP_REASONS, Model
from stumpwise.parameters import plain_parameters
from stumpwise.runtime.types import Array
from stumpwise.training.evaluation import Measures, brief_measures, measure_parts, measure_spread
from stumpwise.training.leakage import Leak, find_leak
from stumpwise.training.mend import MendResult
from stumpwise.training.warm_start import rows_trained_on
from stumpwise.tree.forest import Forest, Tree

_LISTED = 8  # columns, classes or rows in one line
_SHOWN_COLUMNS = 6  # in the ranking by importance
_FULL_BAR = 20  # characters, for an importance of 100%
_MOST_ROUNDS_SHOWN = 12  # a textbook's run of up to so many is shown whole
_STRONGEST = 5  # rules, of any other model of stumps
_STUMP_NODES = 3
_KINDS = {
    "number": "numbers",
    "category": "categories",
    "boolean": "true/false",
    "datetime": "dates",
    "duration": "durations",
    "text": "text",
}


# How the file was read


def target_text(model: Model, name: str, y: Array) -> str:
    """The task, with the range of the target or the rows of each class."""
    if not model.link.task.has_classes:
        return f"{printable(name)}: regression, from {format_number(y.min())} to {format_number(y.max())}"
    counts = y.sum(axis=0) if y.ndim == 2 else np.bincount(y, minlength=len(model.link.classes))
    sizes = join_names(
        [f"{printable(label)} ({n:,})" for label, n in zip(label_spellings(model), counts, strict=True)], _LISTED
    )
    return f"{len(counts)} labels: {sizes}" if y.ndim == 2 else f"{printable(name)}: classification into {sizes}"


@dataclass(frozen=True)
class InputSummary:
    """What was made of the training file, so that the user can catch a wrong guess before training ends."""

    source: str  # in words
    n_rows: int
    n_features: int
    how: list[str]  # phrases about the file's format
    columns: list[Column]
    target: str  # in words
    words: dict[str, int] = field(default_factory=dict)  # how many each column of text gave
    calendars: dict[str, list[str]] = field(default_factory=dict)  # the parts that each column of dates gave
    numbered: Sequence[str] = ()  # the columns of whole numbers that were taken for categories
    grouped_by: Sequence[str] = ()
    n_together: int = 0  # rows with a duplicate or a group, which no split separates them from
    ordered_by: str | None = None

    def _title(self, column: Column) -> str:
        words = f" ({count_of(self.words[column.name], 'word')})" if column.name in self.words else ""
        parts = f" ({', '.join(self.calendars[column.name])})" if column.name in self.calendars else ""
        return printable(column.name) + words + parts

    def text(self) -> str:
        lines = []

        def add(title: str, names: Sequence[str], remark: str = "") -> None:
            if names:
                lines.append([f"  {title}", join_names(names, _LISTED) + remark])

        features = [column for column in self.columns if column.role == "feature"]
        for kind, title in _KINDS.items():
            add(
                title,
                [
                    self._title(column)
                    for column in features
                    if column.kind == kind and column.name not in self.numbered
                ],
            )
        remark = ": whole numbers in whose order the target shows nothing; for numbers, give --keep"
        add("categories", list(map(printable, self.numbered)), remark)
        if not features:
            add("numbers", [count_of(self.n_features, "sparse column")])
        add("missing", [f"{printable(c.name)} ({c.missing:,})" for c in features if c.missing] or ["none"])
        add(
            "left out",
            [printable(c.name) for c in self.columns if c.kind == "identifier"],
            ": identifiers or row numbers; to learn from one, give it to --keep",
        )
        add("left out", [printable(column.name) for column in self.columns if column.kind == "empty"], ": empty")
        add("ignored", [printable(column.name) for column in self.columns if column.role == "ignored"])
        add("weights", [printable(column.name) for column in self.columns if column.role == "weight"])
        add(
            "exposure", [printable(c.name) for c in self.columns if c.role == "exposure"], ": scores are weighted by it"
        )
        add(
            "left out", [printable(c.name) for c in self.columns if c.role == "group"], ": the groups; --keep overrides"
        )
        if self.ordered_by:
            add("order", [printable(self.ordered_by)], ": every split trains on earlier rows than it scores")
        if self.n_together:
            shared = " or ".join([*map(printable, self.grouped_by), "all values"])
            add("together", [f"{self.n_together:,} rows that share {shared} with another"], ": no split parts them")
        add("target", [self.target])
        # A phrase that says what to give tells of a choice that could have gone the other way.
        doubts = [phrase for phrase in self.how if ", give " in phrase]
        lines += [["  check", printable(phrase)] for phrase in doubts]
        how = ", ".join(phrase for phrase in self.how if phrase not in doubts)
        size = f"{count_of(self.n_rows, 'row')} and {count_of(self.n_features, 'feature')}"
        return f"Read {self.source}: {size} ({how})\n{align_table(lines, '<')}"

    def data(self) -> dict[str, object]:
        return {
            "rows": self.n_rows,
            "features": self.n_features,
            "read_as": self.how,
            "columns": list(map(asdict, self.columns)),
            "calendars": self.calendars,
            "numbered": list(self.numbered),
            "grouped_by": list(self.grouped_by),
            "ordered_by": self.ordered_by,
            "kept_together": self.n_together,
        }


# What training leaves, wherever it ran


class TestSet(NamedTuple):
    """Rows to score, and a model that has not seen them."""

    model: Model
    rows: FileRows
    source: str  # where they came from, in words
    trained_on: Array | slice = slice(None)  # the positions of the model's own rows in `FitOutcome.training`
    weights: Array | None = None  # of rows that were held out, for a card's report


class SearchChoice(NamedTuple):
    parameters: dict[str, object]  # those that the search chose, as plain data
    options: str  # the command-line options that give the same model without a search


class Correction(NamedTuple):
    """What --mend did, and to which rows."""

    mended: MendResult
    cases: FileRows


@dataclass(frozen=True)
class FitOutcome:
    """The model to save, and the rows to score.

    The score is usually not that of `model`, which was refitted on all rows, but of the models in the test sets.

    With one hold-out or --test, `test` has all the scored rows. With --cv, `scored` and `parts` are the folds, and
    `test` is the last of them, for the reports. With both, `test` and `scored` are the file and `parts` the folds.
    """

    input_summary: InputSummary
    model: Model
    previous: Model | None  # of --continue or --refit
    seconds: float = 0.0  # of all training
    test: TestSet | None = None
    scored: Sequence[TestSet] = ()  # all that the main score pools
    source: str = ""  # where those rows came from, in words
    other_test: TestSet | None = None  # with identical rows treated the other way, which its `source` states
    n_seen: int = 0  # rows of the test file that are training rows or of their groups, and were not scored
    training: FileRows | None = None  # None on a cluster, which keeps its rows
    weights: Array | None = None  # of the training rows
    choice: SearchChoice | None = None
    correction: Correction | None = None
    parts: Sequence[TestSet] = ()  # to score one by one, each titled by its `source`: folds, or parts of a hold-out
    folds_source: str | None = None  # with --cv, where the rows of all the folds came from
    grouped: bool = False  # by --group
    threshold_aim: str | None = None  # what the threshold was chosen for, if it was chosen
    interrupted: bool = False  # the user kept the best model so far, which has not seen all the rows

    @property
    def refitted(self) -> bool:
        return self.test is not None and self.test.model is not self.model


# The scores and the model, in words


class FitSummary:
    """Making one computes all the scores. `text` and `data` then only present them."""

    def __init__(self, outcome: FitOutcome) -> None:
        self._outcome, names = outcome, label_spellings(outcome.model)

        def pooled(parts: Sequence[TestSet], model: Model | None = None) -> Measures | None:
            """One score for all these rows, each predicted by `model` or else by its own set's. None without rows."""
            return measure_parts([(model or part.model, part.rows) for part in parts], names)

        self._training_score = brief_measures(outcome.model, outcome.training) if outcome.training else None
        self._test_score = pooled(outcome.scored)
        self._score_before = pooled(outcome.scored, outcome.previous) if outcome.previous else None
        # The folds have a score of their own only if --test has taken the main one.
        self._folds_score = None
        if outcome.folds_source and outcome.folds_source != outcome.source:
            self._folds_score = pooled(outcome.parts)
        by_part = [(part.source, own) for part in outcome.parts if (own := pooled([part]))]
        whole = self._folds_score or self._test_score
        self._spread = measure_spread(by_part, whole) if by_part and whole else None
        other = outcome.other_test
        self._other_score = brief_measures(other.model, other.rows) if other and len(other.rows.y) else None

        # A correction's votes are not earned by removing loss, and a user's own learner has no splits to read.
        has_ranking = isinstance(outcome.model.learners, Forest) and not outcome.correction
        self._ranking = importance(outcome.model).ranking if has_ranking else None
        self._leak, test = None, outcome.test
        if self._ranking and test and self._test_score:
            self._leak = find_leak(
                self._ranking, self._test_score, test.model, test.rows, outcome.training, test.trained_on
            )

    def text(self, whole: bool = False) -> str:
        """The paragraphs to print, the score first. With `whole`, as for a report, every learner is listed last."""
        outcome, parts = self._outcome, self._test_paragraphs()
        if not self._test_score:
            parts.append(self._training_score_text())
        if decision := threshold_text(outcome.model):
            aim = outcome.threshold_aim
            parts.append(f"{decision}\nThat was chosen on held-out training rows, for {aim}." if aim else decision)
        if self._ranking is not None:
            parts.append(_importance_text(self._ranking))
        if self._leak:
            parts.append(_leak_text(self._leak))
        parts += score_tables(self._test_score or {})
        if not (whole or outcome.correction):
            parts.append(_brief_rules(outcome.model))
        if self._test_score:
            parts.append(f"{self._training_text()}\n{self._training_score_text()}")
        else:
            parts.append(self._training_text())
        if whole:
            parts.append(str(rules(outcome.model)))
        return "\n\n".join(parts)

    def data(self) -> dict[str, object]:
        """For JSON. The test's measures are at the top level."""
        outcome, model = self._outcome, self._outcome.model
        no_score = {"accuracy" if model.link.task.has_classes else "r2": None}
        other_score = None
        if outcome.other_test:
            other_score = {"supposing": outcome.other_test.source} | (self._other_score or {})
        return (self._test_score or no_score) | {
            "task": model.link.task.name,
            "test": outcome.source or None,
            "threshold": model.link.threshold,
            "folds": self._folds_score,
            "spread": self._spread,
            "importance": {entry.name: entry.share for entry in self._ranking or ()},
            "giveaway": self._leak and self._leak._asdict(),
            "training_rows_in_test": outcome.n_seen,
            "other_score": other_score,
            "refitted": outcome.refitted,
            "interrupted": outcome.interrupted,
            "training": self._training_score,
            "before": self._score_before,
            "mended": self._mended_data(),
            "rounds": model.n_rounds,
            "stop_reason": model.stop_reason,
            "seconds": outcome.seconds,
            "chosen": outcome.choice and outcome.choice.parameters,
            "options": outcome.choice and outcome.choice.options,
            "parameters": _saved_parameters(model),
            "data": outcome.input_summary.data(),
        }

    def _training_text(self) -> str:
        """What was trained, how long that took, and what the time includes."""
        outcome, model = self._outcome, self._outcome.model
        if outcome.correction:
            return _mended_text(outcome.correction, outcome.seconds)
        line = f"Trained {_model_text(model, outcome.previous)} in {outcome.seconds:.2f} s"
        steps = []
        if outcome.choice:
            steps.append("the search")
        if outcome.threshold_aim:
            steps.append("the threshold's fits")
        if outcome.folds_source:
            steps.append("a fit for each fold")
        elif outcome.refitted:
            steps.append("a first fit without the test rows")
        if len(steps) > 1:
            line += f", including {', '.join(steps[:-1])} and {steps[-1]}"
        elif steps:
            line += f", including {steps[0]}"
        if model.stop_reason != "n_estimators" and model.n_rounds:
            line += f"; stopped because {STOP_REASONS[model.stop_reason]}"
        if outcome.interrupted:
            return f"{line}\nIt was stopped early, so this is the best model so far, trained on only part of the rows."
        return f"Chose by search: {outcome.choice.options}\n{line}" if outcome.choice else line

    def _test_paragraphs(self) -> list[str]:
        outcome, parts = self._outcome, []
        groups = " or rows of their groups" if outcome.grouped else ""
        if outcome.n_seen and outcome.test:
            parts.append(
                f"The test file has {count_of(outcome.n_seen, 'training row')}{groups}, which the score leaves out."
            )
        elif outcome.n_seen:
            parts.append(f"There is no test score: the test file has only training rows{groups} ({outcome.n_seen:,}).")
        if self._test_score:
            parts.append(overall_text(self._test_score, outcome.source))
        if outcome.other_test:
            parts[-1] += f"\n  {_other_score_text(outcome.other_test, self._other_score)}"
        if self._folds_score and outcome.folds_source:
            parts.append(overall_text(self._folds_score, outcome.folds_source))
        if self._spread:
            parts.append(spread_text(self._spread))
        if self._score_before and self._test_score:
            parts.append(comparison_text(self._score_before, self._test_score))
        return parts

    def _training_score_text(self) -> str:
        outcome = self._outcome
        if not self._training_score:
            line = f"It was trained on {count_of(round(rows_trained_on(outcome.model)), 'row')}"
            return f"{line}." if outcome.test else f"{line}, and not tested; give --test FILE."
        n_rows = self._training_score["rows"]
        if outcome.interrupted:
            return f"On all {count_of(n_rows, 'row')}: {headline(self._training_score)}"
        line = f"On its {count_of(n_rows, 'training row')}: {headline(self._training_score)}"
        if outcome.refitted:
            return f"After the test, the model was refitted on all rows; its columns and rules are the refit's.\n{line}"
        if outcome.test or outcome.parts:
            return line
        reason = f" (there are under {FEWEST_ROWS_TO_HOLD_OUT})" if n_rows < FEWEST_ROWS_TO_HOLD_OUT else ""
        return f"{line}\nNo rows were held out{reason}, so expect it to do worse on new ones."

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


def _saved_parameters(model: Model) -> dict[str, object]:
    return plain_parameters(CardSettings.of(model).parameters()) if model.card else model.parameters


def _model_text(model: Model, previous: Model | None) -> str:
    """What the model consists of, in words that follow "Trained"."""
    if not model.n_rounds:
        return f"{describe_additive_model(model)},"
    algorithm = model.link.algorithm.name
    if previous:
        return f"{count_of(model.n_rounds, 'round')} ({model.n_rounds - previous.n_rounds:,} new) of {algorithm}"
    if not model.terms:
        return f"{count_of(model.n_rounds, 'round')} of {algorithm}"
    terms, share = f"an additive model of {count_of(len(model.terms), 'term')}", model.parameters["additive_share"]
    return f"a blend of {terms} ({share:.0%}) and {count_of(model.n_rounds, 'round')} of {algorithm}"


def _mended_text(correction: Correction, seconds: float) -> str:
    mended, cases = correction
    left = len(mended.contradicted)  # the cases that are still wrong
    lines = [
        f"Mended in {seconds:.2f} s: of {count_of(len(cases.y), 'case')}, the model had {mended.wrong:,} wrong, "
        f"and now has {left:,}"
    ]
    if mended.segments:
        lines.append(
            f"  {mended.in_segments:,} lie in {count_of(mended.segments, 'segment')}, where new rows are corrected too"
        )
    if (alone := mended.wrong - mended.in_segments - left) > 0:
        lines.append(f"  {alone:,} were corrected one by one")
    if left:
        numbers = join_names([str(number) for number in cases.numbers[mended.contradicted]], _LISTED)
        lines.append(f"  row(s) {numbers} stay wrong: an identical row has another answer; correct or remove that row")
    return "\n".join(lines)


def _other_score_text(other: TestSet, found: Measures | None) -> str:
    if not found:
        return f"{other.source}: no other row is left to score"
    return f"{other.source}: on {count_of(found['rows'], 'row')}, {headline(found)}"


def _importance_text(ranking: list[Ranked]) -> str:
    if not ranking:
        return "It relies on no column: every row gets the same answer."
    # A line for "1 other" would be no shorter than that column's own.
    shown = ranking if len(ranking) <= _SHOWN_COLUMNS + 1 else ranking[:_SHOWN_COLUMNS]
    rows = [["", entry.name, f"{entry.share:.1%}", "#" * round(_FULL_BAR * entry.share)] for entry in shown]
    if rest := ranking[len(shown) :]:
        rows.append(["", count_of(len(rest), "other"), f"{sum(entry.share for entry in rest):.1%}", ""])
    return f"What it relies on, by share of the training loss removed:\n{align_table(rows, '<<><')}"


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


# As much of a model's rules as belongs on the first screen


def _brief_rules(model: Model) -> str:
    """A card, a short run or the strongest stumps. Trees and curves take pages, so they are only pointed to."""
    if model.card:
        return str(rules(model))
    forest = model.learners
    if reads_as_curves(model):
        return "`stumpwise explain MODEL` shows each column's term, and --report FILE.html draws them."
    if not isinstance(forest, Forest) or np.diff(forest.starts).max() > _STUMP_NODES or model.link.combine == "median":
        return "`stumpwise explain MODEL` shows its trees, and --report FILE has them all."
    if len(forest) <= _MOST_ROUNDS_SHOWN and alphas(model) is not None:
        return _every_round_text(model)
    return _strongest_stumps_text(model)


def _every_round_text(model: Model) -> str:
    rows = [
        [str(rule.round), f"{error:.4f}", f"{rule.alpha:.4f}", rule.text]
        for rule, error in zip(rules(model, most_names=_STRONGEST), model.errors, strict=True)
    ]
    heading = (
        f"Each round's rule, its weighted error ε and its weight α. {model.link.algorithm.voting_note(model.link)}"
    )
    return f"{heading}\n{align_table([['round', 'ε', 'α', 'rule'], *rows], '>>><')}"


def _stump_key(stump: Tree, voting: bool) -> tuple[object, ...]:
    """What stumps must share to add up to one stump: their test, and the scores that their leaves vote on.

    If they are `voting`, with a weight α, they must also vote the same way, so that their weights can be added.
    """
    root, votes = stump.nodes[0], stump.leaf_votes
    test: tuple[object, ...] = ()  # a lone leaf has none
    if len(stump.nodes) > 1:
        categories = stump.sets[root["category_set"]].tobytes() if root["category_set"] >= 0 else b""
        test = (int(root["column"]), root["threshold"].tobytes(), bool(root["missing_left"]), categories)
    signs = np.sign(votes.values).tobytes() if voting else None
    return test, votes.outputs.tobytes(), signs


def merge_stumps(model: Model) -> tuple[Model, list[int]]:
    """Add up the stumps that repeat, as boosting makes many do.

    Return a model of the same sum, and how many stumps went into each of its own. It has no rounds to replay.
    """
    alike, voting = defaultdict(list), alphas(model) is not None
    stumps = list(model.learners)
    for k, stump in enumerate(stumps):
        alike[_stump_key(stump, voting)].append(k)
    merged = []
    for numbers in alike.values():
        first, total = stumps[numbers[0]], sum(stumps[k].leaf_votes.values for k in numbers)
        merged.append(first._replace(leaf_votes=first.leaf_votes._replace(values=total)))
    weights = np.array([model.weights[numbers].sum() for numbers in alike.values()])
    return replace(model, learners=Forest.join(merged), weights=weights), list(map(len, alike.values()))


def _strongest_stumps_text(model: Model) -> str:
    merged, repeats = merge_stumps(model)
    describer, alpha = LearnerDescriber(merged), alphas(merged)
    shown = np.argsort(-learner_strengths(merged), kind="stable")[:_STRONGEST].tolist()
    if alpha is None:
        rows = [[f"{repeats[k]:,}", describer.text(k)] for k in shown]
        table = align_table([["rounds", "rule"], *rows], "><")
    else:
        rows = [[f"{repeats[k]:,}", f"{alpha[k]:.4f}", describer.text(k)] for k in shown]
        table = align_table([["rounds", "α", "rule"], *rows], ">><")
    which = count_of(len(repeats), "rule")
    if len(shown) < len(repeats):
        which = f"The {len(shown)} strongest of {which}"
    return f"{which}, with repeats added up. A missing value fails every test.\n{table}"
