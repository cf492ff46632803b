"""A model's curves as data frames, as text, and in words.

Any model that is a sum can be read as a base value and a few terms:

    a row's score ≈ base + Σ over columns j of f_j(x_j) + Σ over a few pairs (j, k) of f_jk(x_j, x_k).

Each f is a `Term`: a table with a cell for each bin, which averages 0 over the rows. For an additive model the terms
are the model itself, and the sum is exact. Where there are trees, `partial_dependence` finds them, and the sum leaves
out whatever else the trees combine. Terms are in log odds, where +0.7 doubles the odds, or in the units of a
regressor's target. A scorecard's are its own lines, in points.

This file only presents them. It has four parts: their names and labels; their data frames (`model.terms()`); their
tables of text (`model.rules()` and the report); and which way each column pushes, in words, which comes from fitting
simple shapes to its curve (`_describe_shape`).
"""

from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stumpwise.additive import bin_labels
from stumpwise.additive.card import Card
from stumpwise.data.categories import BLANK_CATEGORY
from stumpwise.data.matrix import Matrix, feature_values
from stumpwise.data.schema import Schema
from stumpwise.inspection import formatting
from stumpwise.inspection.labelled_rows import FEWEST_SHARING, LabelledRows
from stumpwise.inspection.partial_dependence import Curves, curves, sort_by_strength
from stumpwise.inspection.scorecard import describe_link, in_log_odds, most_moved_scores
from stumpwise.models.model import Model
from stumpwise.models.terms import Axis, Term
from stumpwise.runtime.types import Array

if TYPE_CHECKING:
    import polars as pl


_SUMMARY_LINES = 8  # ranges of a curve, or categories, in a term's summary
_PAIR_CELLS = 2  # at each extreme, in a pair's summary
_COMPARED_TERMS = 8  # whose counts must match for rows to be taken for the training rows


def terms_of_model(model: Model, X: Matrix | None = None) -> Curves:
    """The model's base value and terms, the strongest first, over the encoded rows X if those are given."""
    if not model.card:
        return curves(model, X)
    card = Card.of(model)
    return Curves(np.array([card.start]), sort_by_strength(card.columns))


def matches_term_counts(sample: LabelledRows) -> bool:
    """Whether these are the training rows: they fill the bins of the model's first terms exactly as those did."""
    columns = [term for term in sample.model.terms if len(term.axes) == 1][:_COMPARED_TERMS]
    for term in columns:
        (axis,) = term.axes
        bins = axis.bins(feature_values(sample.X, axis.feature))
        if not np.array_equal(np.bincount(bins, minlength=axis.size), term.rows):
            return False
    return bool(columns)


# Names and labels.


def term_name(model: Model, term: Term) -> str:
    return " & ".join(formatting.feature_name(model.schema, j) for j in term.features)


def score_unit(model: Model) -> str:
    """What a term's values are measured in."""
    if model.card:
        return "points"
    scores = formatting.score_names(model)
    if not model.link.task.has_classes:
        return "log of the factor" if model.link.algorithm.log_link else "change in prediction"
    return f"log odds of {scores[0]}" if len(scores) == 1 else "log odds"


def describe_additive_model(model: Model) -> str:
    """A model without trees, in a phrase."""
    terms = model.terms
    if model.card:
        lines = sum(len(term.values) for term in terms)
        return f"a scorecard of {formatting.count_of(lines, 'line')} on {formatting.count_of(len(terms), 'column')}"
    pairs = sum(len(term.axes) == 2 for term in terms)
    return f"an additive model of {formatting.count_of(len(terms), 'term')}, {pairs or 'none'} of them for pairs"


def terms_heading(model: Model, found: Curves, shown: int) -> str:
    """The sentences above the `shown` strongest terms, which say how to read them."""
    total = len(found.terms)
    which = formatting.count_of(total, "term") if shown == total else f"The {shown} strongest of {total:,} terms"
    if model.card:
        return f"{which}. Start with {found.base[0]} points, and add one line of each. {describe_link(model)}"
    if model.link.algorithm.log_link:
        return f"{which}. {_how_factors_read(model, found)}"
    starts = [formatting.format_signed(value, 5) for value in found.base]
    if len(starts) > 1:
        starts = [f"{start} for {label}" for start, label in zip(starts, formatting.score_names(model), strict=True)]
    start = formatting.join_names(starts, 6)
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
    return f"{which}. {how} {describe_link(in_log_odds(model))}"


def _how_factors_read(model: Model, found: Curves) -> str:
    """Under a log link the terms multiply, like the factors of a tariff."""
    start = f"{np.exp(found.base[0]):.5g}"
    if not model.n_rounds:
        return f"A row's prediction starts at {start}, and each term multiplies it by one factor. 1 is neutral."
    return (
        f"A typical row's prediction is {start}. Each term shows the factor that a column's value multiplies that by, "
        "on average over the other columns, or that two columns do by coming together."
        + (" The counts of rows are estimates." if found.estimated else "")
    )


def axis_labels(axis: Axis, schema: Schema) -> list[str]:
    """Each bin in words."""

    def category(value: object) -> str:
        return bin_labels.MISSING if value == BLANK_CATEGORY else formatting.printable(value)

    if axis.edges is None:
        groups = [
            formatting.join_names(list(map(category, group))) for group in bin_labels.categories_by_bin(axis, schema)
        ]
        return [*groups, bin_labels.last_category(axis, schema)]
    kind = schema.kind(axis.feature)
    if kind == "word":
        return ["no", "yes", bin_labels.MISSING] if len(axis.edges) else ["any value", bin_labels.MISSING]
    return [*formatting.bin_ranges(axis.edges.tolist(), kind), *bin_labels.special_labels(axis), bin_labels.MISSING]


def _model_bin_labels(model: Model, axis: Axis) -> list[str]:
    """Each bin in words, which for a scorecard are those of its printed card."""
    if model.card:
        return bin_labels.format_bins(axis, model.schema)
    return axis_labels(axis, model.schema)


def neutral_cells(term: Term) -> Array:
    """The cells that score 0 for lack of rows: the missing values, codes and categories that training never saw."""
    unknown = np.zeros(term.rows.shape, bool)
    for number, axis in enumerate(term.axes):
        empty = term.rows.swapaxes(0, number).reshape(axis.size, -1).sum(axis=1) == 0
        if axis.groups is None:
            ranges = empty[: axis.n_ordinary]
            ranges[:] = ranges.all()  # an empty range of numbers is known from its neighbours
        else:
            empty[-1] = True  # new categories
        unknown.swapaxes(0, number)[empty] = True
    return unknown & ~term.values.any(axis=-1)


def _format_row_count(term: Term, count: int) -> str:
    """A bin's count of rows in words, or nothing if the term's counts are not known."""
    if not term.counted:
        return ""
    if count:
        return formatting.count_of(count, "row")
    # A term lacks standard errors where trees add to it, and then its rows need not be the training rows.
    return "few or none" if np.isnan(term.spread).any() else "never seen"


def bin_remarks(term: Term) -> list[str]:
    """For each bin of a column, how many rows it rests on, and whether it is neutral."""
    counts = [_format_row_count(term, rows) for rows in term.rows.tolist()]
    return [
        f"{count}: neutral" if unknown else count for count, unknown in zip(counts, neutral_cells(term), strict=True)
    ]


# Data frames.


def term_frames(model: Model, found: Curves) -> dict[str, "pl.DataFrame"]:
    """A data frame for each term, by its name."""
    return {term_name(model, term): term_frame(model, term) for term in found.terms}


def term_frame(model: Model, term: Term) -> "pl.DataFrame":
    """A term as a data frame, with a row for each cell and score. A pair's second column has the prefix "other_"."""
    import polars as pl

    *places, scores = np.indices(term.values.shape).reshape(term.values.ndim, -1)
    table: dict[str, Any] = {}
    for prefix, axis, at in zip(("", "other_"), term.axes, places, strict=False):
        described = {"bin": pl.Series(_model_bin_labels(model, axis)), **_edge_columns(axis, model.schema)}
        table |= {prefix + key: values.gather(at) for key, values in described.items()}
    cells = tuple(places)
    if model.card:
        card = Card.of(model)
        table |= {"points": term.values.ravel().astype(int), "rows": term.rows, "bad_rate": card.bad_rates(term)}
        table["woe"], table["iv"] = card.evidence(term)
        return pl.DataFrame(table, nan_to_null=True)
    if term.values.shape[-1] > 1:
        table["class"] = pl.Series(formatting.score_names(model)).gather(scores)
    if model.link.algorithm.log_link:
        table["factor"] = np.exp(term.values.ravel())
    table |= {"score": term.values.ravel(), "standard_error": pl.Series(term.spread.ravel()).fill_nan(None)}
    rows = pl.Series(term.rows[cells])
    if not term.counted:
        rows = rows.clear(len(rows))  # all null
    return pl.DataFrame(table | {"rows": rows, "neutral": neutral_cells(term)[cells]})


def _edge_columns(axis: Axis, schema: Schema) -> dict[str, "pl.Series"]:
    """The columns `above` and `up_to`: each bin's exact edges, in the column's own type. Categories have none."""
    import polars as pl

    if axis.edges is None:
        return {}
    others = [None] * (axis.size - axis.n_ordinary)
    ends = {"above": [None, *axis.edges.tolist(), *others], "up_to": [*axis.edges.tolist(), None, *others]}
    found = {key: pl.Series(values, dtype=pl.Float64) for key, values in ends.items()}
    kind = {"datetime": pl.Datetime("us"), "duration": pl.Duration("us")}.get(schema.kind(axis.feature))
    if kind is not None:  # the edges are in seconds
        return {key: (values * 1e6).floor().cast(pl.Int64, strict=False).cast(kind) for key, values in found.items()}
    return found


# Tables of text.


def term_table(model: Model, term: Term) -> list[list[str]]:
    """A column's whole table as text, headings first. A value is ± two standard errors, where those are known."""
    scores = formatting.score_names(model)
    by_factors = model.link.algorithm.log_link
    table = [["value", *(scores if len(scores) > 1 else ["factor" if by_factors else score_unit(model)]), "rows"]]
    for label, values, errors, remark in zip(
        axis_labels(term.axes[0], model.schema), term.values, term.spread, bin_remarks(term), strict=True
    ):
        figures = _format_values(model, values, term)
        if not np.isnan(errors).any():
            reaches = _format_values(model, 2 * errors, term)
            if by_factors:
                reaches = [f"+{2 * error:.1%}" for error in errors]
            figures = [f"{one} ± {reach[1:]}" for one, reach in zip(figures, reaches, strict=True)]
        table.append([label, *figures, remark])
    return table


def term_summary(model: Model, term: Term) -> str:
    """A term in a few lines. Where a line stands for several bins, it gives the range of their values."""
    shown, scores = most_moved_scores(term.values.reshape(term.rows.size, -1)), formatting.score_names(model)
    lines = _column_lines(model, term, shown) if len(term.axes) == 1 else _pair_lines(model, term, shown)
    if len(scores) > 1:
        lines.insert(0, ["", *(scores[k] for k in shown), ""])
    table = formatting.align_table([["", *line] for line in lines], "<<>")  # the empty column indents it
    words = "" if model.card else f"\n  {describe_term(model, term)}"
    return f"{term_name(model, term)}{words}\n{table}"


def _column_lines(model: Model, term: Term, shown: Array) -> list[list[str]]:
    """For each group of a column's bins: its label, what it adds to each of the `shown` scores, and its rows."""
    groups, notes, lines = _summary_groups(model, term.without_special()), bin_remarks(term), []
    if model.schema.kind(term.features[0]) != "word":  # a word is never missing
        labels = _model_bin_labels(model, term.axes[0])
        groups += [(labels[k], np.array([k])) for k in range(term.axes[0].n_ordinary, len(labels))]
    for label, bins in groups:
        figures = []
        for values in term.values[bins][:, shown].T:
            ends = values[np.sort([values.argmin(), values.argmax()])]  # in the bins' order, to show the direction
            first, last = [f"{end:.0f}" for end in ends] if model.card else _format_values(model, ends, term)
            figures.append(first if first == last else f"{first} to {last}")
        count = int(term.rows[bins].sum())
        if model.card:
            remark = formatting.count_of(count, "row")
        elif len(bins) == 1:
            remark = notes[bins[0]]
        else:
            remark = _format_row_count(term, count)
        lines.append([label, *figures, remark])
    return lines


def _pair_lines(model: Model, term: Term, shown: Array) -> list[list[str]]:
    """The cells that raise and lower the total most over the training rows."""
    first, second = (axis_labels(axis, model.schema) for axis in term.axes)
    values = term.values[..., shown]
    # Each cell's part in the variance, with the sign of its value.
    pulls = (term.weights * values[..., 0] * np.abs(values[..., 0])).ravel()
    order, lines = np.argsort(-pulls, kind="stable"), []
    for cell in dict.fromkeys([*order[:_PAIR_CELLS].tolist(), *order[-_PAIR_CELLS:].tolist()]):
        a, b = divmod(cell, len(second))
        label = f"{formatting.shorten(first[a], 50)}; {formatting.shorten(second[b], 50)}"
        lines.append([label, *_format_values(model, values[a, b], term), _format_row_count(term, int(term.rows[a, b]))])
    spans = [" to ".join(_format_values(model, np.array([own.min(), own.max()]), term)) for own in values.T]
    return [*lines, [f"all {term.rows.size:,} cells", *spans, _format_row_count(term, int(term.rows.sum()))]]


def _summary_groups(model: Model, term: Term) -> list[tuple[str, Array]]:
    """A column's bins in a few labelled groups, which together hold all but the bin of missing values."""
    (axis,), rows = term.axes, term.rows[:-1]
    if model.card or (axis.edges is not None and len(rows) <= _SUMMARY_LINES):
        return [(label, np.array([k])) for k, label in enumerate(_model_bin_labels(model, axis)[:-1])]
    if axis.edges is None:
        names, shown = axis_labels(axis, model.schema), top_categories(term, _SUMMARY_LINES, model.schema)
        others = np.setdiff1d(np.arange(len(rows)), shown)
        found = [(formatting.shorten(names[k], 50), np.array([k])) for k in shown.tolist()]
        if len(others):
            found.append((formatting.count_of(len(others), "other"), others))
        return found
    # Cut by rows and by change alike, so that a steep tail of few rows gets a line of its own. Each of the two
    # runs from 0 to 1, so `progress` runs to 2.
    changes = np.abs(np.diff(term.values[:-1], axis=0)).sum(axis=1).cumsum()
    progress = rows.cumsum()[:-1] / (rows.sum() or 1) + changes / (changes[-1] or 1)
    cuts = np.unique(np.searchsorted(progress[:-1], np.arange(1, _SUMMARY_LINES) * 2 / _SUMMARY_LINES))
    bounds = [0, *(cuts + 1).tolist(), len(rows)]
    coarse = axis_labels(Axis(axis.feature, axis.edges[cuts]), model.schema)
    return [(label, np.arange(*ends)) for label, ends in zip(coarse, pairwise(bounds), strict=False)]


def top_categories(term: Term, most: int, schema: Schema) -> Array:
    """The `most` bins of categories that add most to a term's variance, in their own order or else by value."""
    values = term.values[:-1]
    chosen = np.argsort(-term.weights[:-1] * np.square(values).sum(axis=1), kind="stable")[:most]
    if term.features[0] in schema.ordered:
        return np.sort(chosen)
    return chosen[np.argsort(-values[chosen, 0], kind="stable")]


def _format_values(model: Model, values: Array, term: Term) -> list[str]:
    """With the decimals that give the term's largest value three digits; or under a log link, as factors."""
    if model.link.algorithm.log_link:
        return [f"×{factor:#.4g}" for factor in np.exp(values).tolist()]
    return formatting.format_points(values, 100 * float(np.abs(term.values).max()))


# Which way a column pushes: its curve in a few words, and the values at its extremes.

_FEWEST_RANGES, _MOST_RANGES = 3, 40  # of equal rows, that a column of numbers is cut into
_ROWS_PER_RANGE = 50  # between those limits
_NAMED_CATEGORIES = 3  # that raise the score, and that lower it
_RARE_SHARE = 0.005  # of the rows: a category with fewer is pooled, and a small fall over fewer is overlooked
_SLIGHT_SHARE = 0.1  # of a curve's variance or range: less than this is not worth words
_NO_SHAPE_SHARE = 0.25  # of its variance: a shape that leaves more does not describe it
# The falls that turn "rises" into "mostly rises", as shares of the curve's range. The first is about ten pixels of its
# plot. The second counts however few rows it holds.
_VISIBLE_FALL, _LARGE_FALL = 0.05, 0.15

Effect = tuple[str, float]  # some values in words, and the curve's mean over them


class Direction(NamedTuple):
    """A line of the report's table "Which way they push"."""

    name: str
    subject: str  # the score that the column moves most
    trend: str  # of that score, in words
    raising: list[Effect]  # the values that add most to it
    lowering: list[Effect]


def column_directions(model: Model, curves: Curves, most: int, positive_class: int | None) -> list[Direction]:
    """Which way the `most` strongest columns push, counting the variance of their pairs as theirs too.

    Of two classes, they speak of the `positive_class`, and by default of the second.
    """
    columns = {term.features[0]: term for term in curves.terms if len(term.axes) == 1}
    variances = dict.fromkeys(columns, 0.0)
    for term in curves.terms:
        for j in term.features:
            variances[j] += term.variance
    used, found = [j for j in columns if variances[j]], []
    for j in sorted(used, key=lambda j: -variances[j])[:most]:
        term, subjects = columns[j], formatting.score_names(model)
        if positive_class == 0:
            term, subjects = term.scaled(-1), formatting.class_names(model)[:1]
        score = strongest_score(term)
        acts_alone = term.variance >= 2 * _SLIGHT_SHARE * variances[j]
        way = describe_trend(term, model.schema, score) if acts_alone else "depends on other columns"
        raising, lowering = _extreme_effects(term, term.values[:, score], model.schema)
        found.append(Direction(formatting.feature_name(model.schema, j), subjects[score], way, raising, lowering))
    return found


def describe_term(model: Model, term: Term) -> str:
    """Which way a term pushes the score that it moves most."""
    if len(term.axes) == 2:
        return f"What the two {'multiply it by' if model.link.algorithm.log_link else 'add'} by coming together."
    score = strongest_score(term)
    subject, targets = formatting.score_names(model)[score], model.schema.target_names
    if len(targets) == 1 and model.link.classes.dtype.kind in "biuf" and model.link.task.has_classes:
        subject = f"{formatting.printable(targets[0])} = {subject}"  # a class such as 1 says nothing by itself
    if model.link.task.has_classes:
        subject = f"chance of {subject}"
    return f"The {subject} {describe_trend(term, model.schema, score)}."


def strongest_score(term: Term) -> int:
    """The score that a column's curve moves most over the rows."""
    return int((term.weights @ np.square(term.values)).argmax())


def describe_trend(term: Term, schema: Schema, score: int) -> str:
    """What a column's curve does to one score, in words that follow the score's name."""
    (axis,), heights, weights = term.axes, term.values[:, score], term.weights
    if not np.ptp(heights):
        return "does not change with it"
    if axis.edges is None:
        return "differs by category"
    if schema.kind(axis.feature) == "word":
        return f"{'rises' if heights[1] > heights[0] else 'falls'} with the word"
    heights = heights / np.abs(heights).max()  # so that no square overflows
    if not weights[np.flatnonzero(heights != heights[weights.argmax()])].any():
        weights = np.ones(len(weights))  # it differs only where the rows are too few to have been counted
    curve = heights[: axis.n_ordinary], weights[: axis.n_ordinary]
    if _sum_of_squares(*curve) <= _SLIGHT_SHARE * _sum_of_squares(heights, weights):
        return f"differs by whether it is missing{' or a special code' if axis.special else ''}"
    return _describe_shape(*curve)


def _describe_shape(heights: Array, weights: Array) -> str:
    """The simplest shape that fits a curve.

    Isotonic regression fits a rise, a fall, a peak (a rise and then a fall) and a trough. The one that leaves the least
    weighted sum of squares wins, but a peak or a trough pays a tenth of the curve's own for its turn. If every shape
    leaves over a quarter, the curve "rises and falls". "Mostly" is dropped only if no step the other way would show.
    """

    def peak_error(own: Array) -> float:
        turns = _quantile_cuts(weights, _MOST_RANGES)
        return min(_isotonic_error(own[:k], weights[:k]) + _isotonic_error(-own[k:], weights[k:]) for k in turns)

    whole = _sum_of_squares(heights, weights)
    errors = {
        "mostly rises": _isotonic_error(heights, weights),
        "mostly falls": _isotonic_error(-heights, weights),
        "is highest in the middle": peak_error(heights) + _SLIGHT_SHARE * whole,
        "is lowest in the middle": peak_error(-heights) + _SLIGHT_SHARE * whole,
        "rises and falls": _NO_SHAPE_SHARE * whole,
    }
    shape = min(errors, key=errors.__getitem__)
    for word, own in (("rises", heights), ("falls", -heights)):
        falls = (np.maximum.accumulate(own) - own) / np.ptp(own)  # below the highest point so far
        steady = falls.max() <= _LARGE_FALL and weights[falls > _VISIBLE_FALL].sum() <= _RARE_SHARE * weights.sum()
        if steady and shape == f"mostly {word}":
            return f"{word} with it"
    return shape


def _isotonic_error(heights: Array, weights: Array) -> float:
    """The weighted sum of squares that the best non-decreasing fit leaves."""
    from scipy.optimize import isotonic_regression  # slow to import, and `fit` needs no curves

    heights, weights = heights[weights > 0], weights[weights > 0]
    return float(weights @ np.square(heights - isotonic_regression(heights, weights=weights).x)) if len(heights) else 0


def _sum_of_squares(heights: Array, weights: Array) -> float:
    """The weighted sum of squares about the mean."""
    return float(weights @ np.square(heights - weights @ heights / (weights.sum() or 1)))


def _quantile_cuts(rows: Array, count: int) -> Array:
    """The places between bins that come nearest to making `count` ranges of equal rows."""
    nearest = np.abs(rows.cumsum()[:-1, None] - rows.sum() * np.arange(1, count) / count).argmin(axis=0)
    return np.unique(nearest) + 1


def _extreme_effects(term: Term, heights: Array, schema: Schema) -> tuple[list[Effect], list[Effect]]:
    """The values that raise a score most, and those that lower it most."""
    (j,) = term.features
    if j in schema.categories:
        found = _category_effects(term, heights, schema)
    elif schema.kind(j) == "word":
        found = _mean_effect("no", term, heights, slice(1)) + _mean_effect("yes", term, heights, slice(1, -1))
    else:
        found = _numeric_effects(term, heights, schema.kind(j))
    found.sort(key=lambda effect: -abs(effect[1]))
    most = _NAMED_CATEGORIES if j in schema.categories else 1
    raising = [(label, mean) for label, mean in found if mean > 0]
    lowering = [(label, mean) for label, mean in found if mean < 0]
    return raising[:most], lowering[:most]


def _numeric_effects(term: Term, heights: Array, kind: str) -> list[Effect]:
    """The effects of special codes and missing values, and of the highest and the lowest range of a curve."""
    (axis,), found = term.axes, []
    edges, rows, weights = axis.edges, term.rows[: axis.n_ordinary], term.weights[: axis.n_ordinary]
    assert edges is not None
    for k, label in enumerate([*bin_labels.special_labels(axis), bin_labels.MISSING], len(rows)):
        found += _mean_effect(label, term, heights, slice(k, k + 1))

    # Average over ranges of about equal rows, so that a spike of a few rows is not taken for the highest point.
    starts = [0]
    if len(edges):
        for cut in _quantile_cuts(rows, int(np.clip(rows.sum() // _ROWS_PER_RANGE, _FEWEST_RANGES, _MOST_RANGES))):
            if min(rows[starts[-1] : cut].sum(), rows[cut:].sum()) >= FEWEST_SHARING:
                starts.append(cut)
    bounds = [*starts, len(rows)]
    means = np.add.reduceat(weights * heights[: len(rows)], starts) / np.maximum(
        np.add.reduceat(weights, starts), 1e-300
    )

    for own in (means, -means):
        # Widen the highest range to each side, up to the first that is clearly lower.
        lower = np.flatnonzero(own < own.max() - _SLIGHT_SHARE * np.ptp(own))
        start = bounds[lower[lower < own.argmax()].max(initial=-1) + 1]
        stop = bounds[lower[lower > own.argmax()].min(initial=len(own))]
        ranges = formatting.bin_ranges([edges[k - 1] for k in (start, stop) if 0 < k < len(rows)], kind)
        label = ranges[1 if start > 0 else 0]
        found += _mean_effect(label, term, heights, slice(start, stop))
    return found


def _category_effects(term: Term, heights: Array, schema: Schema) -> list[Effect]:
    """The effect of each common category, and of the rare ones together."""
    (axis,) = term.axes
    common = term.rows >= max(FEWEST_SHARING, _RARE_SHARE * term.rows.sum())
    names = [
        formatting.join_names(list(map(formatting.printable, own)), _NAMED_CATEGORIES)
        for own in bin_labels.categories_by_bin(axis, schema)
    ]
    names.append(bin_labels.last_category(axis, schema))
    found = [(names[k], float(heights[k])) for k in np.flatnonzero(common)]
    return found + _mean_effect("the rare categories", term, heights, ~common)


def _mean_effect(name: str, term: Term, heights: Array, bins: Array | slice) -> list[Effect]:
    """The curve's mean over some bins; or nothing, if their rows are so few that it would give one of them away."""
    if term.rows[bins].sum() < FEWEST_SHARING or not (weights := term.weights[bins]).any():
        return []
    return [(name, float(np.average(heights[bins], weights=weights)))]
