"""Tables in and out of a trained model: a file's rows, read and encoded as the model needs, and its predictions.

This imports NumPy and polars, so commands import it only once they run.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypedDict, Unpack

import numpy as np
import polars as pl

from stumpwise.additive.card import Card, point_columns
from stumpwise.cli.console import note
from stumpwise.data.matrix import Matrix, is_sparse, stack_rows
from stumpwise.data.schema import FileFormat, describe_mostly_missing, mostly_missing_columns
from stumpwise.io.batches import Batch, file_schema_of, read_batches
from stumpwise.io.cells import listing
from stumpwise.io.open_file import errors_naming_file
from stumpwise.io.options import ReadOptions
from stumpwise.io.targets import class_places, classes_as_text, encode_file_targets
from stumpwise.models.model import Model
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import Predictor


class FileRows(NamedTuple):
    """Encoded rows that know where they were in their file."""

    X: Matrix  # encoded by the model's schema
    y: Array  # class numbers, a boolean matrix of labels, or floats; empty unless `labelled`
    numbers: Array  # each row's number in its file, as error messages count
    kept: pl.DataFrame | None = None  # the columns of --keep, as the file has them
    exposures: Array | None = None  # under --exposure, where `y` is for each unit of these

    def take(self, rows: Array) -> "FileRows":
        kept = None if self.kept is None else self.kept[np.arange(len(self.numbers))[rows]]
        exposures = None if self.exposures is None else self.exposures[rows]
        return FileRows(self.X[rows], self.y[rows], self.numbers[rows], kept, exposures)


class RowOptions(TypedDict, total=False):
    """The options that say which rows of a file to read, and how: the keywords of `read_rows`."""

    reading: ReadOptions
    target: Sequence[str]
    rows: slice | None
    drop_unlabelled: bool
    drop_unknown: bool
    keep: Sequence[str]
    keep_option: str  # the option that named those columns, for error messages


def spell_classes(classes: Array, file: FileFormat | None) -> list[str]:
    """The classes as text, as the training file wrote them: "+1" for the class 1, if that is what the file had."""
    in_file = file.class_spellings if file else {}
    return [in_file.get(label, label) for label in classes_as_text(classes)]


def label_spellings(model: Model) -> list[str]:
    """The model's classes as text, or the names of its many labels."""
    if not model.link.task.many_labels:
        return spell_classes(model.link.classes, model.schema.file)
    return list(model.schema.target_names) or [f"label_{k + 1}" for k in range(len(model.link.classes))]


# Reading rows


def read_rows(
    model: Model,
    path: str,
    reading: ReadOptions | None = None,
    *,
    labelled: bool = False,
    target: Sequence[str] = (),
    rows: slice | None = None,
    drop_unlabelled: bool = False,
    drop_unknown: bool | None = None,
    keep: Sequence[str] = (),
    keep_option: str = "--keep",
) -> Iterator[FileRows]:
    """A file's rows in order, in batches of bounded size. The keywords are the options of the same names.

    `drop_unknown` is None for a command that has no such option to suggest. Warnings come after the last batch, so
    that each is given once for the whole file.
    """
    n_targets = 0
    if labelled:
        n_targets = len(model.link.classes) if model.link.task.many_labels else 1
    advice = "" if drop_unknown is None else "; --drop-unknown skips such rows"
    if model.card and model.card.by_name:
        reading = replace(reading or ReadOptions(), header=True)
    warnings = _FileWarnings(model)
    for batch in read_batches(
        path,
        file_schema_of(model),
        reading,
        n_targets=n_targets,
        target=target,
        rows=rows,
        drop_unlabelled=drop_unlabelled,
        keep=keep,
        keep_option=keep_option,
    ):
        warnings.n_unlabelled += batch.unlabelled
        if drop_unknown:
            batch = _drop_unknown_labels(batch, model, warnings.unknown_labels)
        if len(batch.rows):
            with errors_naming_file(path):
                if batch.targets is None:
                    y = np.empty(0)
                else:
                    y = encode_file_targets(model.link, batch.targets, batch.rows, advice)
                X = model.schema.encode(batch.features)
            warnings.inspect(batch, X)
            exposures = None if batch.exposures is None else batch.exposures.to_numpy()
            yield FileRows(X, y, batch.rows.to_numpy(), batch.kept, exposures)
    warnings.show(path)


def read_all(model: Model, path: str, *, labelled: bool = False, **choices: Unpack[RowOptions]) -> FileRows:
    """All that `read_rows` gives, which must be at least one row."""
    parts = list(read_rows(model, path, labelled=labelled, **choices))
    if not parts:
        raise ValueError(f"{path}: there are no rows to use")
    matrices, targets, numbers, kept, exposures = zip(*parts, strict=True)
    copied = None if kept[0] is None else pl.concat(kept)
    exposed = None if exposures[0] is None else np.concatenate(exposures)
    return FileRows(stack_rows(matrices), np.concatenate(targets), np.concatenate(numbers), copied, exposed)


def _drop_unknown_labels(batch: Batch, model: Model, unknown: Counter[str]) -> Batch:
    """The rows whose labels are among the model's classes. The other labels are counted in `unknown`."""
    if batch.targets is None or not model.link.task.one_class_each:
        return batch
    labels = batch.targets.to_series()
    known = class_places(labels, model.link.classes).is_not_null()
    unknown.update(labels.filter(~known))
    features = batch.features[known.to_numpy()] if is_sparse(batch.features) else batch.features.filter(known)
    kept = None if batch.kept is None else batch.kept.filter(known)
    return Batch(features, batch.targets.filter(known), batch.rows.filter(known), batch.unlabelled, kept)


class _FileWarnings:
    """What is odd about a file, gathered over its batches."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.n_unlabelled = 0
        self.unknown_labels = Counter[str]()
        self._new_categories: dict[str, object] = {}  # an example for each column that has any, by the column's name
        self._lost_rows = Counter[
            int
        ]()  # by column, the rows of the batches in which `mostly_missing_columns` names it
        self._n_rows = 0

    def inspect(self, batch: Batch, X: Matrix) -> None:
        """`X` is the batch's features, encoded."""
        self._new_categories = _unseen_categories(self._model, batch.features) | self._new_categories
        for j in mostly_missing_columns(self._model.schema, X):
            self._lost_rows[j] += len(batch.rows)
        self._n_rows += len(batch.rows)

    def show(self, path: str) -> None:
        def warn(message: str) -> None:
            note(f"Warning: {path}: {message}")

        if self._new_categories:
            examples = ", ".join(f"{value!r} in {name!r}" for name, value in list(self._new_categories.items())[:3])
            hint = "" if file_schema_of(self._model).named else "; if the file has a header, give --header"
            warn(f"categories that the model never saw count as missing, such as {examples}{hint}")
        if mostly_lost := [j for j in sorted(self._lost_rows) if 2 * self._lost_rows[j] > self._n_rows]:
            warn(describe_mostly_missing(self._model.schema, mostly_lost))
        if self.n_unlabelled:
            warn(f"dropped {self.n_unlabelled:,} row(s) without a label")
        if unknown := self.unknown_labels:
            warn(f"dropped {unknown.total():,} row(s) of labels that the model lacks: {listing([*unknown])}")


def _unseen_categories(model: Model, features: pl.DataFrame | Matrix) -> dict[str, object]:
    """For each column that has categories unseen in training, one of them."""
    if is_sparse(features):
        return {}
    found = {}
    for j, match in model.schema.matchers.items():
        values = features.to_series(j).drop_nulls().unique(maintain_order=True).to_list()
        if unseen := [value for value, code in zip(values, match(values), strict=False) if np.isnan(code)]:
            found[model.schema.name(j)] = unseen[0]
    return found


# Writing predictions


class PredictionTable:
    """The columns that `predict` writes: the prediction or each label, any probabilities, and a card's points."""

    def __init__(self, model: Model, proba: bool, reasons: int | None = None) -> None:
        if proba and not model.link.task.has_classes:
            raise ValueError("--proba needs a classifier, and this model is for regression")
        labels = label_spellings(model)
        self._link, self._predictor, self._proba = model.link, Predictor(model), proba
        self._labels = pl.Series(labels, dtype=pl.String)
        self.names = list(labels) if model.link.task.many_labels else ["prediction"]
        if proba:
            self.names += [f"probability_{label}" for label in labels]
        self._card, self._reasons = None, reasons or 0
        if reasons or model.card:
            self._card = Card.of(model)  # which refuses a model that is no card
            self.names += point_columns(self._reasons)

    def frame(self, X: Matrix) -> pl.DataFrame:
        raw_scores = self._predictor.raw_scores(X)
        choices = self._link.choices(raw_scores)
        columns: list[pl.Series | Array]
        if self._link.task.one_class_each:
            columns = [self._labels.gather(choices)]
        else:  # one column of numbers, or one for each label
            columns = [*choices.reshape(len(choices), -1).T]
        if self._proba:
            columns += [*self._link.probabilities(raw_scores).T]
        if self._card:
            points = self._card.points(X)
            columns.append(self._card.totals(points))
            if self._reasons:
                reasons = self._card.reasons(points, self._reasons)
                columns += [pl.Series(column.tolist(), dtype=pl.String) for column in reasons.T]
        return pl.DataFrame(dict(zip(self.names, columns, strict=True)))


def prepend_kept(kept: pl.DataFrame | None, results: pl.DataFrame) -> pl.DataFrame:
    """Put the columns of --keep in front of the results."""
    if kept is None:
        return results
    if both := [name for name in kept.columns if name in results.columns]:
        raise ValueError(f"--keep: the result has a column {both[0]!r} of its own; leave it out, or rename it")
    return kept.hstack(results)
