"""Predictions as the columns of a table."""

import polars as pl

from stumpwise.cli.inputs import answer_names
from stumpwise.core.matrix import Matrix
from stumpwise.core.model import Model
from stumpwise.tree.predictor import Predictor


class Answers:
    def __init__(self, model: Model, proba: bool) -> None:
        if proba and not model.link.task.has_classes:
            raise ValueError("--proba needs a classifier, and this model is for regression")
        labels = answer_names(model)
        self._link, self._predictor, self._proba = model.link, Predictor(model), proba
        self._labels = pl.Series(labels, dtype=pl.String)
        self.names = labels if model.link.task.many_labels else ["prediction"]
        self.names = self.names + [f"probability_{label}" for label in labels if proba]

    def frame(self, X: Matrix) -> pl.DataFrame:
        raw_scores = self._predictor.raw_scores(X)
        choices = self._link.choices(raw_scores)
        columns = (
            [self._labels.gather(choices)] if self._link.task.one_class_each else [*choices.reshape(len(choices), -1).T]
        )
        if self._proba:
            columns += [*self._link.probabilities(raw_scores).T]
        return pl.DataFrame(dict(zip(self.names, columns, strict=True)))
