"""Agreeing on columns, categories, classes and bin edges, from summaries of a fixed size.

Workers can add their histograms only if all use the same bins. So each partition is read twice:

- `sketch_partition` summarises it: its categories, its classes, and a sorted sample of each column. `merge` combines
  sketches on the workers, taking evenly spaced quantiles from each in proportion to its rows. `agree` then turns the
  last sketch into a `FitPlan`.
- `encode_part` turns it into bin codes by that plan, usually a byte for each value, and the partition is released.

A table of up to SKETCH rows is all in its sketch, so it gets the same edges as on one machine.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stumpwise.algorithms.settings import Settings
from stumpwise.backends.dask.partitions import Part, pairing
from stumpwise.backends.shards import bin_layout, encode_rows
from stumpwise.boosting.problem import many_categories, with_missing_categories
from stumpwise.data.calendar import PARTS
from stumpwise.data.dataset import class_factors, class_numbers, find_classes, read_targets, read_weights, target_unit
from stumpwise.data.inference import learn_schema, merge_schemas
from stumpwise.data.matrix import is_sparse, refuse_cudf
from stumpwise.data.schema import Schema
from stumpwise.data.splitter import find_duplicates, uniform_from_keys
from stumpwise.data.table_adapters import label_names, labels_in_order
from stumpwise.models.tasks import MULTILABEL, Task
from stumpwise.runtime.types import Array
from stumpwise.tree.binning import BinLayout

SKETCH = 25_500  # values of each column: as many as place the bin edges on one machine
_ROWS_A_LEAF = 100  # with this many rows outside the commonest class for each leaf, a model memorises none of them


@dataclass(frozen=True)
class Sketch:
    """What is known of some partitions. Each column of the sketch is sorted by itself, so it holds no row."""

    schema: Schema
    rows: int
    sketch: Array
    missing: Array  # whether each column has missing values
    labels: tuple[int, ...]  # the shape of one row of y
    classes: Array
    totals: Array  # each class's weight, and its rows
    pairing: Array


def sketch_partition(part: Part, settings: Settings, number: int) -> Sketch | None:
    """Summarise one partition, or return None if it has no rows with weight. `number` seeds its sample."""
    if not part.X.shape[0]:
        return None
    kept, y, weights = _rows_with_weight(part, settings.task)
    if not len(kept):
        return None
    schema, X = learn_schema(part.X, settings.categorical_features, settings.text_features, settings.monotonic_columns)
    X = X[:, : schema.n_columns]  # only all the partitions together tell which parts of a calendar there are
    schema = replace(schema, labels=label_names(part.y), target_unit=target_unit(part.y, settings.task.has_classes))
    schema = merge_schemas([schema])  # which refuses free text
    # The least of all is found many times faster than each column's.
    missing = np.isnan(X.min(axis=0)) if np.isnan(X.min()) else np.zeros(X.shape[1], bool)
    classes, totals = np.empty(0), np.empty((0, 2))
    paired = pairing(X if len(kept) == len(X) else X[kept], schema, y)
    drawn = kept if len(kept) <= SKETCH else np.sort(np.random.default_rng(number).choice(kept, SKETCH, replace=False))
    if settings.task.one_class_each and y.ndim == 1:
        classes = find_classes(y)
        numbers = class_numbers(y, classes)
        totals = np.column_stack([np.bincount(numbers, weights), np.bincount(numbers)])
    return Sketch(schema, len(kept), np.sort(X[drawn], axis=0), missing, y.shape[1:], classes, totals, paired)


def merge(*parts: Sketch | None) -> Sketch | None:
    """One sketch of all the rows that these describe."""
    found = [part for part in parts if part]
    if not found:
        return None
    rows, first = sum(part.rows for part in found), found[0]
    sketch = np.concatenate([_quantiles(part.sketch, part.rows * min(SKETCH, rows) // rows) for part in found])
    classes, totals = np.concatenate([p.classes for p in found]), np.concatenate([p.totals for p in found])
    if len(classes):
        labels, classes = classes, find_classes(classes)
        totals = np.column_stack([np.bincount(class_numbers(labels, classes), part) for part in totals.T])
    schema, missing = merge_schemas([p.schema for p in found]), np.any([part.missing for part in found], axis=0)
    return Sketch(
        schema,
        rows,
        np.sort(sketch, axis=0),
        missing,
        first.labels,
        classes,
        totals,
        np.sum([part.pairing for part in found], axis=0),
    )


def _quantiles(sketch: Array, count: int) -> Array:
    """That many evenly spaced quantiles of each sorted column."""
    return sketch[((np.arange(count) + 0.5) * (len(sketch) / max(count, 1))).astype(int)]


def _rows_with_weight(part: Part, task: Task) -> tuple[Array, Array, Array]:
    """A partition's rows that have weight, with their targets and weights."""
    refuse_cudf(*part)
    if is_sparse(part.X):
        raise ValueError("Dask partitions must be dense; a sparse matrix that fits one machine trains there as it is")
    n_rows = part.X.shape[0]
    y = read_targets(part.y, n_rows, task.has_classes)
    weightless = part.weights is not None and not np.any(part.weights)
    weights = np.zeros(n_rows) if weightless else read_weights(part.weights, n_rows)
    kept = np.flatnonzero(weights)
    return kept, y[kept], weights[kept]


@dataclass(frozen=True)
class FitPlan:
    """What every worker encodes its rows by."""

    settings: Settings
    schema: Schema
    classes: Array
    factors: Array | None  # on each class's weight
    layout: BinLayout
    seed: int  # of the held-out rows
    pairing: Array  # as the sketch found it
    keyed: bool  # whether duplicates must be found, which costs nearly as much as binning


def agree(found: Sketch | None, settings: Settings, earlier: tuple[Schema, Array] | None, seed: int) -> FitPlan:
    """Make the plan from the whole table's sketch. `earlier` is the schema and classes of a model to continue."""
    if found is None:
        raise ValueError("X is empty, or every sample_weight is zero")
    if earlier:
        schema, classes = earlier
    else:
        schema = with_missing_categories(found.schema, [j for j in many_categories(found.schema) if found.missing[j]])
        classes = np.arange(found.labels[0]) if found.labels else found.classes
    if found.labels:
        settings.check_task(MULTILABEL)
    # Each partition numbered its own categories. Write the merged schema's codes instead, so that each gets a bin.
    # Likewise every value of a calendar.
    parts = [PARTS[name] for _, name in schema.derived]
    listed = [*schema.categories.values(), *(part.names for part in parts)]
    longest = max([len(found.sketch), *(len(values) + 1 for values in listed)])
    calendars = [part.first + np.arange(longest) % len(part.names) for part in parts]
    sketch = np.column_stack([_quantiles(found.sketch, longest), *calendars]).astype(np.float64)
    for j, values in schema.categories.items():
        sketch[:, j] = np.arange(longest) % len(values) if values else np.nan
    # A column needs a bin for missing values even if the sketch met none. Unseen categories go there too.
    sketch[-1, np.append(found.missing, found.missing[[j for j, _ in schema.derived]]) | schema.categorical] = np.nan
    factors = None
    if settings.class_weight is not None:
        factors = np.zeros(len(classes))
        factors[class_numbers(found.classes, classes)] = class_factors(
            settings.class_weight, found.classes, found.totals[:, 0]
        )
    layout = bin_layout(sketch, schema.categorical, int(settings.max_bins or 255))
    keyed = _duplicates_matter(found, settings, schema)
    return FitPlan(replace(settings, class_weight=None), schema, classes, factors, layout, seed, found.pairing, keyed)


def _duplicates_matter(found: Sketch, settings: Settings, schema: Schema) -> bool:
    """Whether a model could memorise a row, so that its duplicates must be held out with it or not at all."""
    if settings.early_stopping or many_categories(schema):
        return True
    shape = settings.algorithm_class.tree_shape(settings, settings.task, found.rows, schema.n_columns)
    leaves = settings.n_estimators * (shape.max_leaves or 2 ** min(shape.max_depth, 64))
    return found.rows - int(found.totals[:, 1].max(initial=0)) < _ROWS_A_LEAF * leaves


class Encoded(NamedTuple):
    """Some of a partition's rows, ready to train on."""

    codes: Array  # by column
    y: Array
    weights: Array
    keys: Array | None  # equal for duplicates; None unless the plan is `keyed`

    def take(self, rows: Array) -> "Encoded":
        keys = None if self.keys is None else self.keys[rows]
        return Encoded(self.codes[:, rows], self.y[rows], self.weights[rows], keys)


def encode_part(part: Part, plan: FitPlan, number: int, held_share: float) -> tuple[Encoded, Encoded, Array] | None:
    """A partition's rows to train on, those held out, and its `pairing`. The raw partition can then be released."""
    if not part.X.shape[0]:
        return None
    kept, y, weights = _rows_with_weight(
        part._replace(y=labels_in_order(part.y, plan.schema.labels)), plan.settings.task
    )
    if not len(kept):
        return None
    X = plan.schema.encode(part.X)
    X = X if len(kept) == len(X) else X[kept]
    paired = pairing(X, plan.schema, y)
    if plan.settings.task.one_class_each and y.ndim == 1:
        y = class_numbers(y, plan.classes)
        weights = weights if plan.factors is None else weights * plan.factors[y]
    keys = find_duplicates(X, y, first=number << 32).keys if plan.keyed else None
    rows = Encoded(encode_rows(X, plan.layout), y, weights, keys)
    held = np.full(len(y), held_share == 1) if keys is None else uniform_from_keys(keys, plan.seed) < held_share
    has_weight = weights > 0
    training = has_weight & ~held
    held_rows = rows.take(np.flatnonzero(has_weight & held))
    return rows if training.all() else rows.take(training), held_rows, paired
