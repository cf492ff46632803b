"""The options of `fit` for additive models and scorecards."""

from dataclasses import dataclass, fields

import click

from stumpwise.cli.options import options

SHARED_PARAMETERS = ("max_bins", "n_jobs", "threshold")  # of boosting's, those that apply
CARD_PARAMETERS = ("max_lines", "min_bin_size", "base_score", "odds", "points_to_double")

additive_options = options(
    click.option("--additive", is_flag=True, help="Fit a curve for each column, and tables for a few pairs."),
    click.option(
        "--monotonic",
        "--monotonic-cst",
        multiple=True,
        metavar="LIST",
        help="As debt=up,age=down: the way that the prediction, or on a card the risk, must go with a column.",
    ),
    click.option("--interactions", multiple=True, metavar="N|LIST", help="How many pairs, or which, as age:income."),
    click.option("--card", metavar="FILE", help="Fit a points scorecard, and write it here as CSV."),
    click.option("--bad", metavar="CLASS", help="The class that loses points on the card."),
    click.option(
        "--max-lines", type=click.IntRange(3), metavar="N", help="The card's most bins in all; by default 50."
    ),
    click.option(
        "--min-bin-size", type=click.FloatRange(0, 0.5), metavar="X", help="A bin's least share; by default 0.01."
    ),
    click.option("--base-score", type=int, metavar="N", help="The total at --odds; by default 600."),
    click.option("--odds", type=float, metavar="X", help="Good rows to each bad one at --base-score; by default 50."),
    click.option("--points-to-double", type=int, metavar="N", help="The points that double the odds; by default 20."),
)


@dataclass(frozen=True)
class AdditiveChoices:
    """The options of the same names."""

    additive: bool = False
    monotonic: tuple[str, ...] = ()
    interactions: tuple[str, ...] = ()
    card: str | None = None
    bad: str | None = None
    max_lines: int | None = None
    min_bin_size: float | None = None
    base_score: int | None = None
    odds: float | None = None
    points_to_double: int | None = None

    @property
    def option(self) -> str | None:
        """The one that asks for an additive model, if one does."""
        return "--card" if self.card else "--additive" if self.additive else None

    def given(self, *names: str) -> dict[str, object]:
        return {name: value for name in names if (value := getattr(self, name)) is not None and value != ()}


NAMES = tuple(entry.name for entry in fields(AdditiveChoices))
