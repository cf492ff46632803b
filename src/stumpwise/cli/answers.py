"""Predictions as the columns of a table."""

import polars as pl

from stumpwise.cli.inputs import answer_names
from stumpwise.matrix import Matrix
from stumpwise.model import Model
from stumpwise.predictor import Predictor


class Answers:
    def __init__(self, model: Model, proba: bool) -> None:
        if proba and model.head.task == "regression":
            raise ValueError("--proba needs a classifier, and this model is for regression")
        labels = answer_names(model)
        self._head, self._predictor, self._proba = model.head, Predictor(model), proba
        self._labels = pl.Series(labels, dtype=pl.String)
        self.names = labels if model.head.task == "multilabel" else ["prediction"]
        self.names = self.names + [f"probability_{label}" for label in labels if proba]

    def frame(self, X: Matrix) -> pl.DataFrame:
        tallies = self._predictor.tallies(X)
        choices = self._head.choices(tallies)
        columns = (
            [self._labels.gather(choices)]
            if self._head.task == "classification"
            else [*choices.reshape(len(choices), -1).T]
        )
        if self._proba:
            columns += [*self._head.probabilities(tallies).T]
        return pl.DataFrame(dict(zip(self.names, columns, strict=True)))
