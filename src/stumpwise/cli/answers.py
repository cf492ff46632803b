"""Predictions as the columns of a table."""

import polars as pl

from stumpwise.cards import point_columns
from stumpwise.cli.inputs import answer_names
from stumpwise.core.matrix import Matrix
from stumpwise.core.model import Model
from stumpwise.tree.predictor import Predictor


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
            from stumpwise.cards.card import Card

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
