"""What `fit` says about its model."""

from stumpwise.boosting.continuing import rows_trained_on
from stumpwise.cli.brief_rules import brief_rules
from stumpwise.cli.costs import threshold_text
from stumpwise.cli.outcome import Correction, Outcome, Test
from stumpwise.cli.reliance import find_giveaway, reliance_text
from stumpwise.cli.request import FEWEST_ROWS_TO_HOLD_OUT
from stumpwise.cli.scoring import Score, brief_score, class_tables, headline, overall_text, score
from stumpwise.cli.spread import spread, spread_text
from stumpwise.core.model import STOP_REASONS, Model
from stumpwise.core.saved_parameters import plain_parameters
from stumpwise.inspection.formatting import counted, listing
from stumpwise.inspection.importance import importance
from stumpwise.inspection.rules import rules
from stumpwise.inspection.terms import description
from stumpwise.tree.forest import Forest

_LISTED = 8


def _parameters(model: Model) -> dict[str, object]:
    if model.card:
        from stumpwise.cards.training import CardOptions

        return plain_parameters(CardOptions.of(model).parameters())
    return model.parameters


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


class Summary:
    def __init__(self, outcome: Outcome) -> None:
        self._outcome = outcome
        self._training = outcome.training and brief_score(outcome.model, outcome.training)
        scored = [(test.model, test.rows) for test in outcome.parts or filter(None, [outcome.test])]
        self._test = score(scored)
        self._source = outcome.folds_source or (outcome.test and outcome.test.source) or ""
        by_part = [(part.source, own) for part in outcome.parts if (own := score([(part.model, part.rows)]))]
        self._spread = spread(by_part, self._test) if by_part and self._test else None
        # A correction's votes are not earned by removing loss, and a user's own learner has no splits to read.
        ranked = isinstance(outcome.model.learners, Forest) and not outcome.correction
        self._ranking = importance(outcome.model).ranking if ranked else None
        self._giveaway = None
        if self._ranking and outcome.test and self._test:
            self._giveaway = find_giveaway(self._ranking, outcome.training, outcome.test, self._test)
        other = outcome.other_test
        self._other = brief_score(other.model, other.rows) if other and len(other.rows.y) else None
        self._before = outcome.previous and outcome.test and brief_score(outcome.previous, outcome.test.rows)

    def _trained(self) -> str:
        outcome, model = self._outcome, self._outcome.model
        if outcome.correction:
            return _mended_text(outcome.correction, outcome.seconds)
        line = f"Trained {_make_up(model, outcome.previous)} in {outcome.seconds:.2f} s"
        first = "a fit for each fold" if outcome.folds_source else "a first fit without the test rows"
        included = {
            "the search": outcome.choice,
            "the threshold's fits": outcome.threshold_aim,
            first: outcome.refitted,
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
        kin = " or rows of their groups" * bool(outcome.grouped)
        if outcome.seen and outcome.test:
            parts.append(f"The test file has {counted(outcome.seen, 'training row')}{kin}, which the score leaves out.")
        elif outcome.seen:
            parts.append(f"There is no test score: the test file has only training rows{kin} ({outcome.seen:,}).")
        if self._test:
            parts.append(overall_text(self._test, self._source))
        if outcome.other_test:
            parts[-1] += f"\n  {_other_text(outcome.other_test, self._other)}"
        if self._spread:
            parts.append(spread_text(self._spread))
        if self._before:
            parts.append(f"The earlier model, on the same rows: {headline(self._before)}")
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
        if outcome.test:
            return line
        reason = f" (there are under {FEWEST_ROWS_TO_HOLD_OUT})" * (n_rows < FEWEST_ROWS_TO_HOLD_OUT)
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
            parts.append(reliance_text(self._ranking))
        if self._giveaway:
            parts.append(self._giveaway.text())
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
            "test": self._source or None,
            "threshold": model.link.threshold,
            "spread": self._spread,
            "importance": {entry.name: entry.share for entry in self._ranking or ()},
            "giveaway": self._giveaway and self._giveaway._asdict(),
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
