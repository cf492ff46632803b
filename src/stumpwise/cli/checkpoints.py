"""--checkpoint: a file from which a killed fit goes on."""

import json
import time
import zlib
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from stumpwise.algorithms.settings import Settings
from stumpwise.boosting.problem import Problem
from stumpwise.cli.errors import note
from stumpwise.core.matrix import is_sparse
from stumpwise.core.model import Model
from stumpwise.export.model_file import from_document, load_model, save_model, to_document
from stumpwise.io import FileSchema
from stumpwise.io.models import with_file
from stumpwise.training.fit import Result

LEAST_INTERVAL = 1.0  # seconds
SAVING_SHARE = 0.05  # the most of the time that saving may take


def fingerprint(settings: Settings, problem: Problem, previous: Model | None, stated: object) -> int:
    """A checksum of everything that decides the model. `stated` is plain data that says how the rows are split."""
    X, y, weights = problem.data
    facts = [asdict(replace(settings, n_jobs=None)), problem.schema.names, problem.classes.tolist(), stated]
    checksum = zlib.crc32(json.dumps([*facts, previous and previous.weights.tolist()], default=str).encode())
    for array in (y, weights, *((X.data, X.indices, X.indptr) if is_sparse(X) else (X,))):
        checksum = zlib.crc32(np.ravel(array, "K").data, checksum)
    return checksum


class Checkpoints:
    """The file is the model so far, as an ordinary model file. An extra entry holds any model finished before it."""

    def __init__(self, path: str, run: int, file: FileSchema) -> None:
        """`run` is a checksum of all that decides the models, and `file` says how their rows were read."""
        self._file = file
        self._path, self._run, self._due = Path(path), run, time.monotonic() + LEAST_INTERVAL
        self._finished: list[dict[str, object]] = []
        self._unfinished: Model | None = None
        self._stage = 0
        if self._path.exists():
            self._read()

    def _read(self) -> None:
        try:
            model = load_model(self._path)
            state = json.loads(self._path.read_bytes())["checkpoint"]
            run, self._finished = state["run"], state["finished"]
        except (ValueError, KeyError, TypeError):
            raise ValueError(
                f"--checkpoint: {self._path} exists and is not a checkpoint; choose another name"
            ) from None
        if run != self._run:
            raise ValueError(
                f"--checkpoint: {self._path} is from a fit with other data or settings; delete it to start anew"
            )
        self._unfinished = model

    def _save(self, so_far: Callable[[], Model]) -> None:
        if (started := time.monotonic()) >= self._due:
            state = {"run": self._run, "finished": self._finished}
            model = so_far()
            save_model(replace(model, schema=with_file(model.schema, self._file)), self._path, checkpoint=state)
            self._due = time.monotonic() + max(LEAST_INTERVAL, (time.monotonic() - started) / SAVING_SHARE)

    def next_model(self, fit: Callable[..., Result]) -> Model:
        """The run's next model, trained only as far as the file has not got. `fit` has its settings and rows."""
        self._stage += 1
        if self._stage <= len(self._finished):
            return from_document(self._finished[self._stage - 1])
        if self._unfinished:
            note(f"Resuming from {self._path}, which has {len(self._unfinished.weights):,} learners")
        model = fit(checkpoint=self._save, resume=self._unfinished).model
        self._unfinished = None
        self._finished.append(to_document(model))
        return model
