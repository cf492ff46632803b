"""The GPU's part in a fit: taking its arrays, and putting the training rows on it."""

from dataclasses import replace
from typing import Any

from stumpwise.algorithms.settings import Settings
from stumpwise.backends.cuda.device import check_gpu, to_host
from stumpwise.backends.cuda.table import DeviceRows, read_matrix
from stumpwise.boosting import problem, training
from stumpwise.boosting.problem import Problem
from stumpwise.boosting.trainer import threads_for
from stumpwise.core.checks import Mention, conflict
from stumpwise.core.dataset import Dataset
from stumpwise.core.matrix import Matrix, is_sparse, on_device
from stumpwise.core.model import Model
from stumpwise.core.schema import Schema
from stumpwise.runtime.types import Array


def _read(X: Any) -> tuple[Schema, Matrix]:
    X = read_matrix(X)
    return Schema(X.shape[1]), X


def prepare(settings: Settings, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> Problem:
    """As `boosting.problem.prepare`, for arguments that may be on the GPU."""
    check_gpu()
    if validation := options.get("validation"):
        options["validation"] = tuple(map(to_host, validation))
    if on_device(X):
        if settings.categorical_features is not None:
            raise conflict("categorical_features", "an X that is on a GPU", "give X as a NumPy array or a data frame")
        options["read"] = _read
    return problem.prepare(settings, X, to_host(y), to_host(sample_weight), **options)


class _OnGpu(training.Placement):
    """The training rows go to the GPU. Held-out rows are scored on the host."""

    def training_rows(self, settings: Settings, data: Dataset, categorical: Array) -> Dataset:
        if is_sparse(data.X):
            raise conflict(Mention("device", "cuda"), "a sparse matrix or a text column", "it takes dense tables")
        with threads_for(data.X, settings.n_jobs) as threads:
            return data._replace(X=DeviceRows(data.X, categorical, int(settings.max_bins or 255), threads))

    def held_rows(self, data: Dataset) -> Dataset:
        return data._replace(X=to_host(data.X))


def train(settings: Settings, prepared: Problem, **options: Any) -> Model:
    """As `boosting.training.train`."""
    return training.train(replace(settings, resample=False), prepared, placement=_OnGpu(), **options)
