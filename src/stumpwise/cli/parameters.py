"""The estimators' parameters as options of the same names. Each is None unless the user sets it."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import click

from stumpwise.cli.options import options

# With one of these the user describes a particular run, so its settings are not searched for.
PARTICULAR = ("algorithm", "n_estimators", "criterion", "target_error")


def count_or_share(text: str) -> int | float:
    return int(text) if text.isdecimal() else float(text)


def feature_count(text: str) -> int | float | str:
    return text if text in ("sqrt", "log2") else count_or_share(text)


def class_weights(text: str) -> str | dict[str, float]:
    if text == "balanced":
        return text
    try:
        pairs = [part.rsplit("=", 1) for part in text.split(",")]
        return {label.strip(): float(weight) for label, weight in pairs}
    except ValueError:
        raise ValueError(f"{text!r} is neither 'balanced' nor a list such as yes=5,no=1") from None


def _one_of(*names: str) -> dict[str, Any]:
    return {"type": click.Choice(names, case_sensitive=False), "metavar": "NAME"}


_WHOLE, _REAL = {"type": int, "metavar": "N"}, {"type": float, "metavar": "X"}
_OPTIONS: dict[str, tuple[dict[str, Any], str]] = {
    "--algorithm": (
        _one_of("SAMME", "SAMME.R", "real", "gentle", "logit", "squared", "R2"),
        "SAMME, SAMME.R, real, gentle, logit or squared; for regression, R2 or squared.",
    ),
    "--n-estimators": (_WHOLE, "The most rounds; 50 without a search."),
    "--learning-rate": (_REAL, "The factor on each round's vote."),
    "--loss": (_one_of("linear", "square", "exponential"), "AdaBoost.R2's: linear, square or exponential."),
    "--multi-class": (_one_of("native", "ovr", "ovo"), "native, ovr (each against the rest) or ovo (each pair)."),
    "--max-depth": (_WHOLE, "The depth of each tree; 1 is a stump."),
    "--max-leaf-nodes": (_WHOLE, "The most leaves in a tree."),
    "--min-samples-leaf": ({"type": count_or_share, "metavar": "N"}, "The fewest rows in a leaf, or a fraction."),
    "--min-weight-fraction-leaf": (_REAL, "The least share of the weight in a leaf."),
    "--max-features": (
        {"type": feature_count, "metavar": "N"},
        "Columns tried per split: N, a fraction, sqrt or log2.",
    ),
    "--criterion": (
        _one_of("gini", "entropy", "log_loss", "error", "normaliser", "squared_error"),
        "What a split minimises: gini, entropy, or error for the textbook stump.",
    ),
    "--max-bins": (_WHOLE, "Split only at this many bin edges, which is faster."),
    "--class-weight": ({"type": class_weights, "metavar": "LIST"}, "balanced, or weights such as yes=5,no=1."),
    "--subsample": (_REAL, "The share of rows that each learner sees."),
    "--sampling": (_one_of("balanced"), "balanced: equally many rows of each class (RUSBoost)."),
    "--max-weight": (_REAL, "Cap a row's weight at this multiple of its start."),
    "--resample/--no-resample": ({}, "Draw rows by weight instead of weighing them."),
    "--early-stopping/--no-early-stopping": ({}, "Stop when the loss on a validation part stops falling."),
    "--validation-fraction": (_REAL, "The size of that part."),
    "--n-iter-no-change": (_WHOLE, "The rounds to wait for a lower loss."),
    "--target-error": (_REAL, "Stop once the training error is at most this."),
    "--n-jobs": (_WHOLE, "Threads for training; by default, all cores."),
    "--device": (_one_of("cpu", "cuda"), "Where to train: cpu, or cuda for an NVIDIA GPU."),
}
NAMES = tuple(flags.partition("/")[0][2:].replace("-", "_") for flags in _OPTIONS)

parameter_options = options(
    *(click.option(flags, default=None, help=text, **kind) for flags, (kind, text) in _OPTIONS.items())
)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@contextlib.contextmanager
def in_option_words() -> Iterator[None]:
    """Refusals of settings come out naming options: `--max-depth 2` for `max_depth=2`."""
    names = "|".join(NAMES)
    try:
        yield
    except ValueError as error:
        if not re.match(rf"({names}|warm_start)[ =]", str(error)):
            raise
        message = re.sub(rf"\b({names})='?([\w.-]+)'?", r"\1 \2", str(error))
        message = re.sub(rf"(^|(?<=with )|(?<=; ))({names})\b", lambda found: flag(found[0]), message)
        raise ValueError(message.replace("warm_start", "--continue").replace(" or None", "")) from None


def as_options(parameters: dict[str, Any]) -> str:
    """Parameters as they would be typed."""
    words = [
        flag(name if value else f"no_{name}") if isinstance(value, bool) else f"{flag(name)} {value}"
        for name, value in parameters.items()
        if value is not None
    ]
    return " ".join(words)
