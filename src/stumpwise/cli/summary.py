"""What `fit` says about its model."""

from collections.abc import Sequence

from stumpwise.boosting.continuing import rows_trained_on
from stumpwise.cards.options import CardOptions
from stumpwise.cli.brief_rules import brief_rules
from stumpwise.cli.inputs import answer_names
from stumpwise.cli.outcome import Correction, Outcome, Test
from stumpwise.cli.request import FEWEST_ROWS_TO_HOLD_OUT
from stumpwise.cli.scoring import class_tables, comparison_text, headline, overall_text, spread_text, threshold_text
from stumpwise.core.model import STOP_REASONS, Model
from stumpwise.core.saved_parameters import plain_parameters
from stumpwise.inspection.formatting import aligned, counted, listing
from stumpwise.inspection.importance import Ranked, importance
from stumpwise.inspection.rules import rules
from stumpwise.inspection.terms import description
from stumpwise.training.leakage import Leak, find_leak
from stumpwise.training.scores import Score, brief_score, score, spread
from stumpwise.tree.forest import Forest

_LISTED = 8
_SHOWN = 6  # columns
_BAR = 20  # characters, for the whole


def _parameters(model: Model) -> dict[str, object]:
    return plain_parameters(CardOptions.of(model).parameters()) if model.card else model.parameters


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
