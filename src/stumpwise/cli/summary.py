"""What `fit` says about its model."""

from stumpwise.additive import Options, is_additive
from stumpwise.boosting.continuing import rows_trained_on
from stumpwise.cards import is_card
from stumpwise.cli.outcome import Correction, Outcome
from stumpwise.cli.request import FEWEST_ROWS_TO_HOLD_OUT
from stumpwise.cli.scoring import brief_score, headline, score, score_text
from stumpwise.core.model import STOP_REASONS, Model
from stumpwise.core.saved_parameters import plain_parameters
from stumpwise.inspection.formatting import counted, listing
from stumpwise.inspection.rules import rules
from stumpwise.inspection.terms import description

_RULE_LINES, _STRONGEST, _TERMS = 24, 10, 4  # that the terminal gets
_LISTED = 8


def _strongest(model: Model) -> str:
    if is_additive(model):
        return str(rules(model, None if is_card(model) else _TERMS))
    found = rules(model, None if len(model.weights) <= _STRONGEST else _STRONGEST)
    lines = found.table().split("\n")
    cut = [f"... and {len(lines) - _RULE_LINES:,} more lines; --report FILE has them all"] * (len(lines) > _RULE_LINES)
    return "\n".join([found.heading, *lines[:_RULE_LINES], *cut])


def _parameters(model: Model) -> dict[str, object]:
    if is_card(model):
        from stumpwise.cards.training import CardOptions

        return plain_parameters(CardOptions.of(model).parameters())
    return Options.of(model).plain() if is_additive(model) else model.parameters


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


class Summary:
    def __init__(self, outcome: Outcome) -> None:
        self._outcome = outcome
        self._training = outcome.training and brief_score(outcome.model, outcome.training)
        self._test = outcome.test and score(outcome.test.model, [outcome.test.rows])
        self._before = outcome.previous and outcome.test and brief_score(outcome.previous, outcome.test.rows)

    def _trained(self) -> str:
        outcome, model = self._outcome, self._outcome.model
        if outcome.correction:
            return _mended_text(outcome.correction, outcome.seconds)
        line = f"Trained {counted(model.n_rounds, 'round')}"
        if outcome.previous:
            line += f" ({model.n_rounds - outcome.previous.n_rounds:,} new)"
        line = f"Trained {description(model)}," if is_additive(model) else f"{line} of {model.link.algorithm.name}"
        line += f" in {outcome.seconds:.2f} s"
        included = {"the search": outcome.choice, "a first fit without the test rows": outcome.refitted}
        if any(included.values()):
            line += f", including {' and '.join(filter(included.get, included))}"
        if model.stop_reason != "n_estimators" and not is_additive(model):
            line += f"; stopped because {STOP_REASONS[model.stop_reason]}"
        return f"Chose by search: {outcome.choice.options}\n{line}" if outcome.choice else line

    def _tested(self) -> list[str]:
        outcome, parts = self._outcome, []
        if outcome.seen and outcome.test:
            parts.append(f"The test file has {counted(outcome.seen, 'training row')}, which the score leaves out.")
        elif outcome.seen:
            parts.append(f"There is no test score: the test file has only training rows ({outcome.seen:,}).")
        if self._test and outcome.test:
            parts.append(score_text(self._test, outcome.test.source))
        if self._before:
            parts.append(f"The earlier model, on the same rows: {headline(self._before)}")
        return parts

    def _on_training_rows(self) -> str:
        outcome = self._outcome
        if not self._training:
            line = f"It was trained on {counted(round(rows_trained_on(outcome.model)), 'row')}"
            return f"{line}." if outcome.test else f"{line}, and not tested; give --test FILE."
        n_rows = self._training["rows"]
        line = f"On its {counted(n_rows, 'training row')}: {headline(self._training)}"
        if outcome.refitted:
            return f"After that test, the model was refitted on all rows; the rules above are the refit's.\n{line}"
        if outcome.test:
            return line
        reason = f" (there are under {FEWEST_ROWS_TO_HOLD_OUT})" * (n_rows < FEWEST_ROWS_TO_HOLD_OUT)
        return f"{line}\nNo rows were held out{reason}, so expect it to do worse on new ones."

    def text(self, whole: bool = False) -> str:
        """With `whole`, every learner; otherwise the strongest of a model that was trained rather than mended."""
        parts = [self._trained()]
        if whole:
            parts.append(str(rules(self._outcome.model)))
        elif not self._outcome.correction:
            parts.append(_strongest(self._outcome.model))
        return "\n\n".join([*parts, *self._tested(), self._on_training_rows()])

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
            "test": outcome.test and outcome.test.source,
            "training_rows_in_test": outcome.seen,
            "refitted": outcome.refitted,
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
