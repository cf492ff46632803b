"""The figures by which a lender validates a scorecard, for templates/card.html.

Every figure is by the rows' weights, since the good rows are often only a sample. Counts of rows are unweighted.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from stumpwise.additive import bin_labels
from stumpwise.additive.card import Card
from stumpwise.inspection import drawing, formatting
from stumpwise.inspection.charts import Chart, Series
from stumpwise.inspection.labelled_rows import LabelledRows
from stumpwise.inspection.stability import score_psi
from stumpwise.models import metrics
from stumpwise.models.model import Model
from stumpwise.runtime.types import Array

_BANDS, _BAND_ROWS = 10, 20  # the most score bands, and the fewest rows that each should have
_APPROVAL_RATES = np.array([*np.arange(1, 8) / 10, 0.75, 0.8, 0.85, 0.9, 0.925, 0.95, 0.975, 0.99])
_RATE_TICKS = [digit * 10.0**power for power in range(-6, 1) for digit in (1, 2, 5)]


class ScoredRows(NamedTuple):
    """Some rows, added up by their total points. Each array has an entry for each distinct total, ascending."""

    name: str
    card: Card  # that scored them
    totals: Array
    rows: Array
    weights: Array
    bads: Array  # the weight of the bad rows

    @classmethod
    def of(cls, sample: LabelledRows) -> "ScoredRows":
        card, (data, _) = Card.of(sample.model), sample.for_replay()
        totals, places = np.unique(card.totals(card.points(data.X)), return_inverse=True)
        sums = (np.bincount(places, own) for own in (None, data.weights, data.weights * (data.y == card.bad)))
        return cls(sample.name, card, totals, *sums)

    @property
    def expected(self) -> Array:
        """The weight of bad rows that the card predicts."""
        return self.weights * expit((self.card.scale.even - self.totals) * self.card.scale.point)

    def measures(self) -> dict[str, Any]:
        weights = np.append(self.bads, self.weights - self.bads)
        is_bad, risks = np.arange(len(weights)) < len(self.bads), -np.tile(self.totals, 2)
        found = metrics.gini_and_ks(is_bad[weights > 0], risks[weights > 0], weights[weights > 0])
        whole = self.weights.sum()
        rates = {"bad_rate": self.bads.sum() / whole, "predicted": self.expected.sum() / whole}
        return found | rates | {"rows": self.rows.sum(), "decision": self.at_cutoff(self.card.least_approved)}

    def at_cutoff(self, cutoff: int) -> "CutoffRow":
        approved = self.totals >= cutoff

        def share(part: Array, whole: Array) -> float | None:
            return part.sum() / whole.sum() if whole.sum() else None

        return CutoffRow(
            cutoff,
            share(self.weights[approved], self.weights),
            share(self.bads[approved], self.weights[approved]),
            share(self.bads[~approved], self.weights[~approved]),
            share(self.bads[~approved], self.bads),
        )


class CutoffRow(NamedTuple):
    """What comes of approving the totals from `cutoff` up."""

    cutoff: int
    approved: float | None
    bad_if_approved: float | None
    bad_if_declined: float | None
    bads_declined: float | None


class Band(NamedTuple):
    low: int
    high: int
    rows: int
    mean: float  # of its totals
    predicted: float
    observed: float
    interval: tuple[float, float]  # Wilson's, of 95%, for the observed rate


def validation_pack(model: Model, training: LabelledRows | None, test: LabelledRows | None) -> dict[str, Any]:
    """The bins are described on the training rows if there are any, and the totals on the test rows."""
    card, counted = Card.of(model), training or test
    if counted:
        card = card.recounted(counted.for_replay()[0])
    scored = [ScoredRows.of(sample) for sample in (test, training) if sample]
    pack = {
        "card": card,
        "columns": _columns(card, Card.of(model)),
        "counted_on": counted.name if counted else "training",
        "measures": {own.name: own.measures() for own in scored},
        "psi": None,
    }
    if test and training and test.model is training.model:  # after a refit on all the rows, the cards differ
        pack["psi"] = score_psi(*(np.repeat(own.totals, own.rows).astype(float) for own in reversed(scored)))[0]
    if scored:
        first, bands = scored[0], score_bands(scored[0])
        pictures = {"bands": bands_chart(bands), "cutoffs": cutoff_chart(first), "ks": ks_chart(first)}
        pack |= {"cutoffs": cutoff_table(first), "bands": bands}
        pack["unweighted"] = Card.of(model).weighted and np.allclose(first.weights, first.rows)
        pack["pictures"] = {name: drawing.svg_layout(chart) for name, chart in pictures.items()}
    return pack


def _columns(card: Card, as_saved: Card) -> list[dict[str, Any]]:
    """Each column's lines and information value, and the average from which `as_saved` measures reasons."""
    columns = []
    for term, average in zip(card.columns, as_saved.averages.tolist(), strict=True):
        woe, iv = card.evidence(term)
        rates, shares = card.bad_rates(term), term.weights / (term.weights.sum() or np.nan)
        figures = ([None if np.isnan(value) else value for value in own] for own in (shares, rates, woe))
        labels = bin_labels.format_bins(term.axes[0], card.schema)
        lines = list(zip(labels, term.values[:, 0].astype(int), term.rows, *figures, strict=True))
        name = formatting.feature_name(card.schema, term.features[0])
        spread = int(np.ptp(term.values))
        columns.append({"name": name, "lines": lines, "iv": iv.sum(), "average": average / 100, "range": spread})
    return columns


def cutoff_table(scored: ScoredRows) -> list[CutoffRow]:
    """The card's own cut-off, and those that come nearest to approving some round shares of the rows."""
    approved = scored.weights[::-1].cumsum()[::-1] / scored.weights.sum()
    nearest = scored.totals[np.abs(approved[:, None] - _APPROVAL_RATES).argmin(axis=0)]
    return [scored.at_cutoff(cutoff) for cutoff in sorted({*nearest.tolist(), scored.card.least_approved})]


def score_bands(scored: ScoredRows) -> list[Band]:
    """Bands of about equal rows, the riskiest first. Rows with one total stay together."""
    n_rows, expected, bands = scored.rows.sum(), scored.expected, []
    count = np.clip(n_rows // _BAND_ROWS, 1, _BANDS)
    places = ((scored.rows.cumsum() - scored.rows / 2) * count / n_rows).astype(np.intp)
    for own in (places == place for place in np.unique(places)):
        totals, weights, rows = scored.totals[own], scored.weights[own], int(scored.rows[own].sum())
        mean, predicted, observed = (
            part.sum() / weights.sum() for part in (totals * weights, expected[own], scored.bads[own])
        )
        bands.append(Band(totals[0], totals[-1], rows, mean, predicted, observed, _wilson(observed, rows)))
    return bands


def _wilson(rate: float, n_rows: int, z: float = 1.96) -> tuple[float, float]:
    pull = z * z / n_rows
    reach = np.sqrt(pull * (max(rate * (1 - rate), 0) + pull / 4))
    return max(rate + pull / 2 - reach, 0) / (1 + pull), (rate + pull / 2 + reach) / (1 + pull)


def bands_chart(bands: Sequence[Band]) -> Chart:
    """On a logarithmic scale, where 0.5% and 1% are as far apart as 20% and 40%. It has no place for a rate of 0."""
    x, predicted, observed = np.array([(band.mean, band.predicted, band.observed) for band in bands]).T
    series = [Series("predicted", x, np.log(predicted.clip(min=1e-300)), "marked")]
    if observed.any():
        series.append(Series("observed", x[observed > 0], np.log(observed[observed > 0]), "marked"))
    low, high = (extreme(extreme(own.y) for own in series) for extreme in (min, max))
    rates = [rate for rate in _RATE_TICKS if low <= np.log(rate) <= high]
    rates = rates[:: 1 + len(rates) // 9] if len(rates) > 1 else np.exp(np.unique([low, high])).tolist()
    ticks = [(float(np.log(rate)), f"{100 * rate:.3g}%") for rate in rates]
    return Chart("Bad rate by score band", "mean points", "bad rate (log scale)", series, y_ticks=ticks)


def cutoff_chart(scored: ScoredRows) -> Chart:
    weights, bads = scored.weights[::-1].cumsum(), scored.bads[::-1].cumsum()
    shown = scored.rows[::-1].cumsum() >= min(_BAND_ROWS, scored.rows.sum())  # fewer say nothing of a rate
    series = [Series("at each cut-off", weights[shown] / weights[-1], (bads / weights)[shown])]
    own = scored.at_cutoff(scored.card.least_approved)
    if own.bad_if_approved is not None:
        series.append(
            Series(f"at {own.cutoff} points", np.array([own.approved]), np.array([own.bad_if_approved]), "marked")
        )
    return Chart("Approvals and bad rate", "approval rate", "bad rate of the approved", series, "share", shares=True)


def ks_chart(scored: ScoredRows) -> Chart:
    classes = {"bad": scored.bads, "good": scored.weights - scored.bads}
    series = [Series(name, scored.totals, own.cumsum() / own.sum()) for name, own in classes.items() if own.any()]
    return Chart("Points of the good and the bad", "points", "rows at or below them", series, shares=True)
