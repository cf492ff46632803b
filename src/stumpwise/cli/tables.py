"""Predictions as the columns of a table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypedDict, Unpack

import numpy as np
import polars as pl

from stumpwise.additive.card import point_columns
from stumpwise.cli.console import note
from stumpwise.data.matrix import Matrix, is_sparse, stacked
from stumpwise.data.schema import describe_lost, lost_columns
from stumpwise.io.batches import Batch, read_batches, table_schema
from stumpwise.io.cells import listing
from stumpwise.io.open_file import blaming
from stumpwise.io.options import ReadOptions
from stumpwise.io.targets import class_places, right_answers, spellings
from stumpwise.models.model import Model
from stumpwise.runtime.types import Array
from stumpwise.tree.predictor import Predictor

# MERGED cli.inputs: Reading a data file the way a model needs it. Commands import this only once they run.


class FileRows(NamedTuple):
    X: Matrix  # encoded by the model's schema
    y: Array  # class numbers, a boolean matrix of labels, or floats; empty unless `labelled`
    numbers: Array  # each row's number in its file, as error messages count
    kept: pl.DataFrame | None = None  # the columns of --keep, as the file has them

    def take(self, rows: Array) -> "FileRows":
        kept = None if self.kept is None else self.kept[np.arange(len(self.numbers))[rows]]
        return FileRows(self.X[rows], self.y[rows], self.numbers[rows], kept)


class RowChoices(TypedDict, total=False):
    """The options that say which rows of a file to read, and how: the keywords of `read_rows`."""

    reading: ReadOptions
    target: Sequence[str]
    rows: slice | None
    drop_unlabelled: bool
    drop_unknown: bool
    keep: Sequence[str]
    keep_option: str  # that named those columns


def answer_names(model: Model) -> list[str]:
    """The classes as text, or the names of many labels."""
    if not model.link.task.many_labels:
        respelled = model.schema.file.class_spellings if model.schema.file else {}
        return [respelled.get(label, label) for label in spellings(model.link.classes)]
    return list(model.schema.target_names) or [f"label_{k + 1}" for k in range(len(model.link.classes))]


def _known_only(batch: Batch, model: Model, unknown: Counter[str]) -> Batch:
    """The rows whose labels are among the model's classes. The other labels are counted in `unknown`."""
    if batch.targets is None or not model.link.task.one_class_each:
        return batch
    labels = batch.targets.to_series()
    known = class_places(labels, model.link.classes).is_not_null()
    unknown.update(labels.filter(~known))
    features = batch.features[known.to_numpy()] if is_sparse(batch.features) else batch.features.filter(known)
    kept = None if batch.kept is None else batch.kept.filter(known)
    return Batch(features, batch.targets.filter(known), batch.rows.filter(known), batch.unlabelled, kept)


def _new_categories(model: Model, features: pl.DataFrame | Matrix) -> dict[str, object]:
    """For each column that has categories unseen in training, one of them."""
    found = {}
    for j, match in model.schema.matchers.items() if not is_sparse(features) else ():
        values = features.to_series(j).drop_nulls().unique(maintain_order=True).to_list()
        if new := [value for value, code in zip(values, match(values), strict=False) if np.isnan(code)]:
            found[model.schema.name(j)] = new[0]
    return found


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

    `drop_unknown` is None for a command that has no such option to suggest.
    """
    count = labelled * (len(model.link.classes) if model.link.task.many_labels else 1)
    advice, unknown, unlabelled = "" if drop_unknown is None else "; --drop-unknown skips such rows", Counter[str](), 0
    if model.card and model.card.by_name:
        reading = replace(reading or ReadOptions(), header=True)
    new: dict[str, object] = {}
    lost, n_rows = Counter[int](), 0
    for batch in read_batches(
        path,
        table_schema(model),
        reading,
        n_targets=count,
        target=target,
        rows=rows,
        drop_unlabelled=drop_unlabelled,
        keep=keep,
        keep_option=keep_option,
    ):
        unlabelled += batch.unlabelled
        features, targets, numbers, _, kept = _known_only(batch, model, unknown) if drop_unknown else batch
        if len(numbers):
            with blaming(path):
                y = np.empty(0) if targets is None else right_answers(model.link, targets, numbers, advice)
                X = model.schema.encode(features)
            new = _new_categories(model, features) | new
            lost.update(dict.fromkeys(lost_columns(model.schema, X), len(numbers)))
            n_rows += len(numbers)
            yield FileRows(X, y, numbers.to_numpy(), kept)
    if new:
        examples = ", ".join(f"{value!r} in {name!r}" for name, value in list(new.items())[:3])
        hint = "" if table_schema(model).named else "; if the file has a header, give --header"
        note(f"Warning: {path}: categories that the model never saw count as missing, such as {examples}{hint}")
    if mostly_lost := [j for j in sorted(lost) if 2 * lost[j] > n_rows]:
        note(f"Warning: {path}: {describe_lost(model.schema, mostly_lost)}")
    if unlabelled:
        note(f"Warning: {path}: dropped {unlabelled:,} row(s) without a label")
    if unknown:
        note(
            f"Warning: {path}: dropped {unknown.total():,} row(s) of labels that the model lacks: {listing([*unknown])}"
        )


def read_all(model: Model, path: str, *, labelled: bool = False, **choices: Unpack[RowChoices]) -> FileRows:
    """All that `read_rows` gives, which must be at least one row."""
    parts = list(read_rows(model, path, labelled=labelled, **choices))
    if not parts:
        raise ValueError(f"{path}: there are no rows to use")
    matrices, answers, numbers, kept = zip(*parts, strict=True)
    copied = None if kept[0] is None else pl.concat(kept)
    return FileRows(stacked(matrices), np.concatenate(answers), np.concatenate(numbers), copied)


# MERGED cli.answers: Predictions as the columns of a table.


class Answers:
    def __init__(self, model: Model, proba: bool, reasons: int | None = None) -> None:
        if proba and not model.link.task.has_classes:
            raise ValueError("--proba needs a classifier, and this model is for regression")
        labels = answer_names(model)
        self._link, self._predictor, self._proba = model.link, Predictor(model), proba
        self._labels = pl.Series(labels, dtype=pl.String)
        self.names = labels if model.link.task.many_labels else ["prediction"]
        self.names = self.names + [f"probability_{label}" for label in labels if proba]
        self._card, self._reasons = None, reasons or 0
        if reasons or model.card:
            from stumpwise.additive.card import Card

            self._card = Card.of(model)
            self.names += point_columns(self._reasons)

    def frame(self, X: Matrix) -> pl.DataFrame:
        raw_scores = self._predictor.raw_scores(X)
        choices = self._link.choices(raw_scores)
        columns = (
            [self._labels.gather(choices)] if self._link.task.one_class_each else [*choices.reshape(len(choices), -1).T]
        )
        if self._proba:
            columns += [*self._link.probabilities(raw_scores).T]
        if self._card:
            columns.append(self._card.totals(points := self._card.points(X)))
            if self._reasons:
                columns += [
                    pl.Series(own.tolist(), dtype=pl.String) for own in self._card.reasons(points, self._reasons).T
                ]
        return pl.DataFrame(dict(zip(self.names, columns, strict=True)))


def beside_kept(kept: pl.DataFrame | None, results: pl.DataFrame) -> pl.DataFrame:
    """The columns of --keep come first."""
    if kept is None:
        return results
    if both := [name for name in kept.columns if name in results.columns]:
        raise ValueError(f"--keep: the result has a column {both[0]!r} of its own; leave it out, or rename it")
    return kept.hstack(results)
