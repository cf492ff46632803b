"""Which way a column pushes, from the mean of its contributions over groups of its values."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import isotonic_regression

from stumpwise.cards import spelling
from stumpwise.cards.card import feature_values
from stumpwise.core.model import Model
from stumpwise.core.schema import Schema
from stumpwise.inspection import formatting
from stumpwise.inspection.contributions import contributions
from stumpwise.inspection.samples import LabelledRows
from stumpwise.runtime.types import Array

_ROWS, _WORK = (500, 5000), 1 << 28  # the work is of rows times the forest's values
_STRETCHES, _STRETCH_ROWS = (3, 40), 50  # of a column of numbers
_NAMED, _RARE = 3, 0.005  # categories on each side, and the share of the rows that one must have
_SLIGHT = 0.1  # of a variance or a range

Effect = tuple[str, float]  # some values in words, and their mean contribution


class Direction(NamedTuple):
    name: str
    subject: str  # the score that the column moves most
    trend: str  # of that score, in words
    raising: list[Effect]  # the values that add most to it
    lowering: list[Effect]


class _Groups(NamedTuple):
    counts: Array
    means: Array

    @classmethod
    def of(cls, places: Array, effects: Array, size: int) -> Self:
        counts = np.bincount(places, minlength=size)
        return cls(counts, np.bincount(places, effects, size) / np.maximum(counts, 1))

    def part(self, places: slice | Array) -> "_Groups":
        return _Groups(self.counts[places], self.means[places])

    def mean(self) -> float:
        return float(self.counts @ self.means / max(self.counts.sum(), 1))

    def squares(self, around: Array | float | None = None) -> float:
        """The sum of squares that the groups explain, about their mean or about some fit."""
        return float(self.counts @ np.square(self.means - (self.mean() if around is None else around)))

    def misfit(self, rising: bool) -> float:
        """What the best rising or falling fit leaves."""
        return self.squares(isotonic_regression(self.means, weights=self.counts, increasing=rising).x)


def _shape(stretches: _Groups) -> str:
    def turning(at: np.intp, rising: bool) -> float:
        return stretches.part(slice(at + 1)).misfit(rising) + stretches.part(slice(at, None)).misfit(not rising)

    misfits = {
        "rises with it": stretches.misfit(rising=True),
        "falls with it": stretches.misfit(rising=False),
        "highest in the middle": turning(stretches.means.argmax(), rising=True),
        "lowest in the middle": turning(stretches.means.argmin(), rising=False),
    }
    return next((name for name, left in misfits.items() if left <= _SLIGHT * stretches.squares()), "rises and falls")


def _edges(present: Array, cuts: Array) -> Array:
    """Those of the model's thresholds that end stretches of about equal rows, so that no row's value is quoted.

    A rare greatest value has a stretch of its own.
    """
    bins = np.sort(np.searchsorted(cuts, present))
    if not len(below := bins[bins < bins.max(initial=0)]):
        return np.empty(0)
    count = np.clip(len(bins) // _STRETCH_ROWS, *_STRETCHES)
    return cuts[np.unique(np.minimum(bins[np.arange(1, count) * len(bins) // count], below[-1]))]


def _extreme(stretches: _Groups, sign: int, edges: Array, kind: str) -> Effect:
    """The highest or lowest stretch, with those neighbours that are nearly level with it."""
    heights = sign * stretches.means
    lower = np.flatnonzero(heights < heights.max() - _SLIGHT * np.ptp(heights))
    start = lower[lower < heights.argmax()].max(initial=-1) + 1
    stop = lower[lower > heights.argmax()].min(initial=len(heights))
    names = spelling.ranges(formatting.sides([edges[k - 1] for k in (start, stop) if 0 < k <= len(edges)], kind), kind)
    return names[int(start > 0)], stretches.part(slice(start, stop)).mean()


def _of_numbers(model: Model, j: int, values: Array, effects: Array) -> tuple[_Groups, str, list[Effect]]:
    missing, kind, nodes = np.isnan(values), model.schema.kind(j), formatting.forest_of(model, "directions").nodes
    edges = _edges(values[~missing], np.unique(nodes["threshold"][nodes["column"] == j]))
    groups = _Groups.of(np.where(missing, len(edges) + 1, np.searchsorted(edges, values)), effects, len(edges) + 2)
    stretches = groups.part(slice(-1))
    found = [(spelling.MISSING, float(groups.means[-1]))] if missing.any() else []
    if not missing.all():
        found += [_extreme(stretches, sign, edges, kind) for sign in (1, -1)]
    by_value = len(edges) and stretches.squares() >= _SLIGHT * groups.squares()
    return groups, _shape(stretches) if by_value else "by whether it is missing", found


def _of_categories(schema: Schema, j: int, values: Array, effects: Array) -> tuple[_Groups, str, list[Effect]]:
    """Or of a word, which a text has or lacks."""
    is_word = j >= schema.n_columns
    codes = [0, 1] if is_word else [*range(len(schema.categories[j])), np.nan]
    places = values != 0 if is_word else np.nan_to_num(values, nan=len(codes) - 1)
    groups = _Groups.of(places.astype(np.intp), effects, len(codes))
    common = groups.counts > (0 if is_word else _RARE * len(values))
    found = [(formatting.cell(schema, j, codes[k]), float(groups.means[k])) for k in np.flatnonzero(common)]
    if groups.counts[~common].any():
        found.append(("the rare categories", groups.part(~common).mean()))
    if is_word:
        return groups, f"{'rises' if groups.means[1] > groups.means[0] else 'falls'} with the word", found
    return groups, "by category", found


def _direction(model: Model, j: int, values: Array, effects: Array, subject: str) -> Direction:
    schema = model.schema
    name, most = formatting.feature_name(schema, j), _NAMED if j in schema.categories else 1
    if not np.ptp(effects):
        return Direction(name, subject, "the same for all these rows", [], [])
    if j in schema.categories or j >= schema.n_columns:
        groups, trend, found = _of_categories(schema, j, values, effects)
    else:
        groups, trend, found = _of_numbers(model, j, values, effects)
    if groups.squares() < 2 * _SLIGHT * len(effects) * effects.var():
        trend = "depends on other columns"
    found.sort(key=lambda effect: -abs(effect[1]))
    raising, lowering = ([effect for effect in found if sign * effect[1] > 0][:most] for sign in (1, -1))
    return Direction(name, subject, trend, raising, lowering)


def directions(sample: LabelledRows, features: Sequence[int], sought: int | None) -> list[Direction]:
    """In log odds, of the `sought` one of two classes; or in votes, for the models that have none."""
    model, link = sample.model, sample.model.link
    X = sample.thinned(int(np.clip(_WORK // formatting.forest_of(model, "directions").values.size, *_ROWS))).X
    players = np.full(model.schema.n_features, len(features))
    players[features] = np.arange(len(features))
    in_odds = link.task.has_classes and link.combine == "sum"
    effects = np.atleast_3d(contributions(model, X, "log_odds" if in_odds else "votes", players=players))
    subjects = formatting.score_names(model)
    if sought == 0:
        effects, subjects = -effects, formatting.class_names(model)[:1]
    elif in_odds and link.task.one_class_each and len(subjects) > 1:
        effects -= effects.mean(axis=2, keepdims=True)  # what all classes gain moves no probability
    with np.errstate(over="ignore", invalid="ignore"):
        moved = effects.var(axis=0).argmax(axis=1)
        return [
            _direction(model, j, feature_values(X, j), effects[:, k, moved[k]], subjects[moved[k]])
            for k, j in enumerate(features)
        ]
