"""A model's curves and pairs, as tables and in words."""

from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stumpwise.additive import bin_labels
from stumpwise.additive.card import Card, feature_values
from stumpwise.data.categories import BLANK_CATEGORY
from stumpwise.data.matrix import Matrix
from stumpwise.data.schema import Schema
from stumpwise.inspection import formatting
from stumpwise.inspection.labelled_rows import FEWEST_SHARING, LabelledRows
from stumpwise.inspection.partial_dependence import Curves, by_strength, curves
from stumpwise.inspection.scorecard import conversion, in_log_odds, most_moved
from stumpwise.models.model import Model
from stumpwise.models.terms import Axis, Term
from stumpwise.runtime.types import Array

if TYPE_CHECKING:
    import polars as pl


# MERGED inspection.directions: Which way a column pushes: its curve in a few words, and the values at its extremes.


_STRETCHES, _STRETCH_ROWS = (3, 40), 50  # of a column of numbers
_NAMED, _RARE = 3, 0.005  # categories on each side, and the share of the rows that is more than a few
_SLIGHT = 0.1  # of a variance or a range
# Falls that spoil a rise, as shares of the curve's range: about ten pixels of its plot, and more for a few rows.
_VISIBLE, _GLARING = 0.05, 0.15

Effect = tuple[str, float]  # some values in words, and the curve's mean over them


class Direction(NamedTuple):
    name: str
    subject: str  # the score that the column moves most
    trend: str  # of that score, in words
    raising: list[Effect]  # the values that add most to it
    lowering: list[Effect]


def _squares(heights: Array, weights: Array) -> float:
    return float(weights @ np.square(heights - weights @ heights / (weights.sum() or 1)))


def _misfit(heights: Array, weights: Array) -> float:
    """The sum of squares that the best rising fit leaves."""
    from scipy.optimize import isotonic_regression  # slow to import, and `fit` needs no curves

    heights, weights = heights[weights > 0], weights[weights > 0]
    return float(weights @ np.square(heights - isotonic_regression(heights, weights=weights).x)) if len(heights) else 0


def _cuts(rows: Array, count: int) -> Array:
    """The places between bins that come nearest to making so many stretches of equal rows."""
    nearest = np.abs(rows.cumsum()[:-1, None] - rows.sum() * np.arange(1, count) / count).argmin(axis=0)
    return np.unique(nearest) + 1


def _shape(heights: Array, weights: Array) -> str:
    """The simplest that fits. A turn must explain a tenth more of the variance than a slope, and no shape a quarter."""

    def peaked(own: Array) -> float:
        cuts = _cuts(weights, _STRETCHES[1])
        return min(_misfit(own[:k], weights[:k]) + _misfit(-own[k:], weights[k:]) for k in cuts)

    whole = _squares(heights, weights)
    misfits = {
        "mostly rises": _misfit(heights, weights),
        "mostly falls": _misfit(-heights, weights),
        "is highest in the middle": peaked(heights) + _SLIGHT * whole,
        "is lowest in the middle": peaked(-heights) + _SLIGHT * whole,
        "rises and falls": 0.25 * whole,
    }
    shape = min(misfits, key=misfits.__getitem__)
    for word, own in (("rises", heights), ("falls", -heights)):
        falls = (np.maximum.accumulate(own) - own) / np.ptp(own)
        steady = falls.max() <= _GLARING and weights[falls > _VISIBLE].sum() <= _RARE * weights.sum()
        if steady and shape == f"mostly {word}":
            return f"{word} with it"
    return shape


def strongest_score(term: Term) -> int:
    """The one that a column's curve moves most over the rows."""
    return int((term.weights @ np.square(term.values)).argmax())


def trend(term: Term, schema: Schema, score: int) -> str:
    """What a column's curve does to one score, in words that follow the score's name."""
    (axis,), heights, weights = term.axes, term.values[:, score], term.weights
    if not np.ptp(heights):
        return "does not change with it"
    if axis.edges is None:
        return "differs by category"
    if axis.feature >= schema.n_columns:
        return f"{'rises' if heights[1] > heights[0] else 'falls'} with the word"
    heights = heights / np.abs(heights).max()  # so that no square overflows
    if not weights[np.flatnonzero(heights != heights[weights.argmax()])].any():
        weights = np.ones(len(weights))  # it differs only where the rows are too few to have been counted
    if _squares(heights[:-1], weights[:-1]) <= _SLIGHT * _squares(heights, weights):
        return "differs by whether it is missing"
    return _shape(heights[:-1], weights[:-1])


def _effect(name: str, term: Term, heights: Array, bins: Array | slice) -> list[Effect]:
    """None if the rows are so few that it would tell of one of them."""
    if term.rows[bins].sum() < FEWEST_SHARING or not (weights := term.weights[bins]).any():
        return []
    return [(name, float(np.average(heights[bins], weights=weights)))]


def _of_numbers(term: Term, heights: Array, kind: str) -> list[Effect]:
    """The highest and lowest stretches, each with the neighbours that are nearly level with it; and missing values."""
    edges, rows, found = term.axes[0].edges, term.rows[:-1], _effect(bin_labels.MISSING, term, heights, slice(-1, None))
    assert edges is not None
    starts = [0]
    for cut in _cuts(rows, int(np.clip(rows.sum() // _STRETCH_ROWS, *_STRETCHES))) if len(edges) else ():
        if min(rows[starts[-1] : cut].sum(), rows[cut:].sum()) >= FEWEST_SHARING:
            starts.append(cut)
    weights, bounds = term.weights[:-1], [*starts, len(rows)]
    means = np.add.reduceat(weights * heights[:-1], starts) / np.maximum(np.add.reduceat(weights, starts), 1e-300)
    for own in (means, -means):
        lower = np.flatnonzero(own < own.max() - _SLIGHT * np.ptp(own))
        start = bounds[lower[lower < own.argmax()].max(initial=-1) + 1]
        stop = bounds[lower[lower > own.argmax()].min(initial=len(own))]
        sides = formatting.sides([edges[k - 1] for k in (start, stop) if 0 < k < len(rows)], kind)
        found += _effect(bin_labels.ranges(sides, kind)[int(start > 0)], term, heights, slice(start, stop))
    return found


def _of_categories(term: Term, heights: Array, schema: Schema) -> list[Effect]:
    (axis,), common = term.axes, term.rows >= max(FEWEST_SHARING, _RARE * term.rows.sum())
    names = [formatting.listing(list(map(formatting.plain, own)), _NAMED) for own in bin_labels.members(axis, schema)]
    names.append(bin_labels.last_category(axis, schema))
    found = [(names[k], float(heights[k])) for k in np.flatnonzero(common)]
    return found + _effect("the rare categories", term, heights, ~common)


def _extremes(term: Term, heights: Array, schema: Schema) -> tuple[list[Effect], list[Effect]]:
    (j,) = term.features
    if j in schema.categories:
        found = _of_categories(term, heights, schema)
    elif j >= schema.n_columns:
        found = _effect("no", term, heights, slice(1)) + _effect("yes", term, heights, slice(1, -1))
    else:
        found = _of_numbers(term, heights, schema.kind(j))
    found.sort(key=lambda effect: -abs(effect[1]))
    most = _NAMED if j in schema.categories else 1
    return [one for one in found if one[1] > 0][:most], [one for one in found if one[1] < 0][:most]


def directions(model: Model, curves: Curves, most: int, sought: int | None) -> list[Direction]:
    """Of the columns that matter most, alone and in pairs. Of two classes, they speak of the `sought` one."""
    columns = {term.features[0]: term for term in curves.terms if len(term.axes) == 1}
    strengths, found = dict.fromkeys(columns, 0.0), []
    for term in curves.terms:
        for j in term.features:
            strengths[j] += term.variance
    for j in sorted(filter(strengths.get, columns), key=lambda j: -strengths[j])[:most]:
        term, subjects = columns[j], formatting.score_names(model)
        if sought == 0:
            term, subjects = term.scaled(-1), formatting.class_names(model)[:1]
        score = strongest_score(term)
        alone = term.variance >= 2 * _SLIGHT * strengths[j]
        way = trend(term, model.schema, score) if alone else "depends on other columns"
        extremes = _extremes(term, term.values[:, score], model.schema)
        found.append(Direction(formatting.feature_name(model.schema, j), subjects[score], way, *extremes))
    return found


# MERGED inspection.terms: A model's curves and pairs, as tables and in words.


_STRETCHES_SHOWN = 8  # of a curve, or categories, in a summary
_PAIR_CELLS = 2  # at each extreme


def of(model: Model, X: Matrix | None = None) -> Curves:
    """The strongest first. Those of a card are in points."""
    if not model.card:
        return curves(model, X)
    card = Card.of(model)
    return Curves(np.array([card.start]), by_strength(card.columns))


def name(model: Model, term: Term) -> str:
    return " & ".join(formatting.feature_name(model.schema, j) for j in term.features)


def unit(model: Model) -> str:
    if model.card:
        return "points"
    scores = formatting.score_names(model)
    if not model.link.task.has_classes:
        return "change in prediction"
    return f"log odds of {scores[0]}" if len(scores) == 1 else "log odds"


def description(model: Model) -> str:
    terms = model.terms
    if model.card:
        lines = sum(len(term.values) for term in terms)
        return f"a scorecard of {formatting.counted(lines, 'line')} on {formatting.counted(len(terms), 'column')}"
    pairs = sum(len(term.axes) == 2 for term in terms)
    return f"an additive model of {formatting.counted(len(terms), 'term')}, {pairs or 'none'} of them for pairs"


def heading(model: Model, found: Curves, shown: int) -> str:
    total = len(found.terms)
    which = formatting.counted(total, "term") if shown == total else f"The {shown} strongest of {total:,} terms"
    if model.card:
        return f"{which}. Start with {found.base[0]} points, and add one line of each. {conversion(model)}"
    starts = [formatting.signed(value, 5) for value in found.base]
    if len(starts) > 1:
        starts = [f"{start} for {label}" for start, label in zip(starts, formatting.score_names(model), strict=True)]
    start = formatting.listing(starts, 6)
    if model.n_rounds:
        how = (
            f"An average row's total is {start}. Each term shows what a column's value adds to that, on average over "
            "the other columns, or what two columns add by coming together."
        )
    else:
        how = (
            f"A row's total starts at {start}, and each term adds one value to it. A term averages 0, which is neutral."
        )
    if found.estimated:
        how += " The counts of rows are estimates."
    return f"{which}. {how} {conversion(in_log_odds(model))}"


def counted_in(sample: LabelledRows) -> bool:
    """Whether these are the training rows: they fill the bins of its first terms exactly as those did."""
    columns = [term for term in sample.model.terms if len(term.axes) == 1][:_STRETCHES_SHOWN]
    for term in columns:
        (axis,) = term.axes
        bins = axis.bins(feature_values(sample.X, axis.feature))
        if not np.array_equal(np.bincount(bins, minlength=axis.size), term.rows):
            return False
    return bool(columns)


def labels(axis: Axis, schema: Schema) -> list[str]:
    """Each bin in words."""
    if axis.edges is None:
        groups = bin_labels.members(axis, schema)
        names = [
            [bin_labels.MISSING if v == BLANK_CATEGORY else formatting.plain(v) for v in group] for group in groups
        ]
        return [*map(formatting.listing, names), bin_labels.last_category(axis, schema)]
    if axis.feature >= schema.n_columns and len(axis.edges) == 1:
        return ["no", "yes", bin_labels.MISSING]
    kind = schema.kind(axis.feature)
    return [*bin_labels.ranges(formatting.sides(axis.edges.tolist(), kind), kind), bin_labels.MISSING]


def _labels(model: Model, axis: Axis) -> list[str]:
    return (bin_labels.spell_bins if model.card else labels)(axis, model.schema)


def neutral(term: Term) -> Array:
    """The cells that score 0 because nothing is known of them: blanks and categories that training never saw."""
    unknown = np.zeros(term.rows.shape, bool)
    for number, axis in enumerate(term.axes):
        empty = term.rows.swapaxes(0, number).reshape(axis.size, -1).sum(axis=1) == 0
        if axis.groups is None:
            empty[:-1] = empty[:-1].all()  # a stretch of a curve is known from its neighbours
        else:
            empty[-1] = True  # new categories
        unknown.swapaxes(0, number)[empty] = True
    return unknown & ~term.values.any(axis=-1)


def _rows(term: Term, count: int) -> str:
    if not term.counted:
        return ""
    # Where trees add to a curve, its rows need not be the training rows.
    return formatting.counted(count, "row") if count else "few or none" if np.isnan(term.spread).any() else "never seen"


def remarks(term: Term) -> list[str]:
    """What each bin of a column rests on."""
    counts = [_rows(term, rows) for rows in term.rows.tolist()]
    return [f"{count}: neutral" if unknown else count for count, unknown in zip(counts, neutral(term), strict=True)]


def _bounds(axis: Axis, schema: Schema) -> dict[str, "pl.Series"]:
    import polars as pl

    if axis.edges is None:
        return {}
    ends = {"above": [None, *axis.edges.tolist(), None], "up_to": [*axis.edges.tolist(), None, None]}
    found = {key: pl.Series(values, dtype=pl.Float64) for key, values in ends.items()}
    if kind := {"datetime": pl.Datetime("us"), "duration": pl.Duration("us")}.get(schema.kind(axis.feature)):
        return {key: (values * 1e6).floor().cast(pl.Int64, strict=False).cast(kind) for key, values in found.items()}
    return found


def frame(model: Model, term: Term) -> "pl.DataFrame":
    """A row for each cell, and with several scores for each of those."""
    import polars as pl

    *places, scores = np.indices(term.values.shape).reshape(term.values.ndim, -1)
    table: dict[str, Any] = {}
    for prefix, axis, at in zip(("", "other_"), term.axes, places, strict=False):
        described = {"bin": pl.Series(_labels(model, axis)), **_bounds(axis, model.schema)}
        table |= {prefix + key: values.gather(at) for key, values in described.items()}
    cells = tuple(places)
    if model.card:
        rates = pl.Series(Card.of(model).bad_rates(term)).fill_nan(None)
        return pl.DataFrame(table | {"points": term.values.ravel().astype(int), "rows": term.rows, "bad_rate": rates})
    if term.values.shape[-1] > 1:
        table["class"] = pl.Series(formatting.score_names(model)).gather(scores)
    table |= {"score": term.values.ravel(), "standard_error": pl.Series(term.spread.ravel()).fill_nan(None)}
    rows = pl.Series(term.rows[cells])
    return pl.DataFrame(
        table | {"rows": rows if term.counted else rows.clear(len(rows)), "neutral": neutral(term)[cells]}
    )


def frames(model: Model, found: Curves) -> dict[str, "pl.DataFrame"]:
    return {name(model, term): frame(model, term) for term in found.terms}


def _spelled(values: Array, term: Term) -> list[str]:
    return formatting.points(values, 100 * float(np.abs(term.values).max()))  # three digits


def cells(model: Model, term: Term) -> list[list[str]]:
    """A column's whole table as text, under its headings."""
    scores = formatting.score_names(model)
    table = [["value", *(scores if len(scores) > 1 else [unit(model)]), "rows"]]
    for label, values, errors, remark in zip(
        labels(term.axes[0], model.schema), term.values, term.spread, remarks(term), strict=True
    ):
        figures = _spelled(values, term)
        if not np.isnan(errors).any():
            figures = [f"{one} ± {reach[1:]}" for one, reach in zip(figures, _spelled(2 * errors, term), strict=True)]
        table.append([label, *figures, remark])
    return table


def _stretches(model: Model, term: Term) -> list[tuple[str, Array]]:
    """A few labelled sets of a column's bins, without that of blanks. Together they are all the rest."""
    (axis,), rows = term.axes, term.rows[:-1]
    if model.card or (axis.edges is not None and len(rows) <= _STRETCHES_SHOWN):
        return [(label, np.array([k])) for k, label in enumerate(_labels(model, axis)[:-1])]
    if axis.edges is None:
        names, shown = labels(axis, model.schema), weightiest(term, _STRETCHES_SHOWN, model.schema)
        others = np.setdiff1d(np.arange(len(rows)), shown)
        found = [(formatting.shortened(names[k], 50), np.array([k])) for k in shown.tolist()]
        return found + [(formatting.counted(len(others), "other"), others)] * bool(len(others))
    # Cut by rows and by change alike, so that a steep tail of few rows gets a line of its own.
    changes = np.abs(np.diff(term.values[:-1], axis=0)).sum(axis=1).cumsum()
    progress = rows.cumsum()[:-1] / (rows.sum() or 1) + changes / (changes[-1] or 1)
    cuts = np.unique(np.searchsorted(progress[:-1], np.arange(1, _STRETCHES_SHOWN) * 2 / _STRETCHES_SHOWN))
    bounds = [0, *(cuts + 1).tolist(), len(rows)]
    coarse = labels(Axis(axis.feature, axis.edges[cuts]), model.schema)
    return [(label, np.arange(*ends)) for label, ends in zip(coarse, pairwise(bounds), strict=False)]


def weightiest(term: Term, most: int, schema: Schema) -> Array:
    """The bins of categories that move the total most over the training rows, in their order or else by score."""
    values = term.values[:-1]
    chosen = np.argsort(-term.weights[:-1] * np.square(values).sum(axis=1), kind="stable")[:most]
    if term.features[0] in schema.ordered:
        return np.sort(chosen)
    return chosen[np.argsort(-values[chosen, 0], kind="stable")]


def _column_lines(model: Model, term: Term, shown: Array) -> list[list[str]]:
    stretches, notes, lines = _stretches(model, term), remarks(term), []
    if term.features[0] < model.schema.n_columns:  # a word is never missing
        stretches.append((_labels(model, term.axes[0])[-1], np.array([-1])))
    for label, bins in stretches:
        figures = []
        for values in term.values[bins][:, shown].T:
            ends = values[np.sort([values.argmin(), values.argmax()])]
            spelled = [f"{end:.0f}" for end in ends] if model.card else _spelled(ends, term)
            figures.append(" to ".join(dict.fromkeys(spelled)))
        count = int(term.rows[bins].sum())
        rows = formatting.counted(count, "row") if model.card else _rows(term, count)
        lines.append([label, *figures, notes[bins[0]] if len(bins) == 1 and not model.card else rows])
    return lines


def _pair_lines(model: Model, term: Term, shown: Array) -> list[list[str]]:
    """The cells that raise and lower the total most over the training rows."""
    first, second = (labels(axis, model.schema) for axis in term.axes)
    values = term.values[..., shown]
    pulls = (term.weights * values[..., 0] * np.abs(values[..., 0])).ravel()
    order, lines = np.argsort(-pulls, kind="stable"), []
    for cell in dict.fromkeys([*order[:_PAIR_CELLS].tolist(), *order[-_PAIR_CELLS:].tolist()]):
        a, b = divmod(cell, len(second))
        label = f"{formatting.shortened(first[a], 50)}; {formatting.shortened(second[b], 50)}"
        lines.append([label, *_spelled(values[a, b], term), _rows(term, int(term.rows[a, b]))])
    spans = [" to ".join(_spelled(np.array([own.min(), own.max()]), term)) for own in values.T]
    return [*lines, [f"all {term.rows.size:,} cells", *spans, _rows(term, int(term.rows.sum()))]]


def in_words(model: Model, term: Term) -> str:
    """Which way a term pushes the score that it moves most."""
    if len(term.axes) == 2:
        return "What the two add by coming together."
    score = strongest_score(term)
    subject, targets = formatting.score_names(model)[score], model.schema.target_names
    if len(targets) == 1 and model.link.classes.dtype.kind in "biuf" and model.link.task.has_classes:
        subject = f"{formatting.plain(targets[0])} = {subject}"  # a class such as 1 says nothing by itself
    subject = f"chance of {subject}" if model.link.task.has_classes else subject
    return f"The {subject} {trend(term, model.schema, score)}."


def summary(model: Model, term: Term) -> str:
    """A term in a few lines. Where a line stands for several bins, it gives the range of their values."""
    shown, scores = most_moved(term.values.reshape(term.rows.size, -1)), formatting.score_names(model)
    lines = (_column_lines if len(term.axes) == 1 else _pair_lines)(model, term, shown)
    headings = ["", *(scores[k] for k in shown), ""]
    table = formatting.aligned([["", *line] for line in [headings] * (len(scores) > 1) + lines], "<<>")
    words = "" if model.card else f"\n  {in_words(model, term)}"
    return f"{name(model, term)}{words}\n{table}"
