"""`fit --scheduler` and `fit --workers`: each of many files is read where it is trained on."""

import contextlib
import glob
import json
import logging
import time
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stumpwise import io
from stumpwise.backends.dask.driver import await_workers, train_on_cluster
from stumpwise.backends.dask.sketch import Part
from stumpwise.cli.checkpoints import Checkpoints
from stumpwise.cli.inputs import load_model, read_rows, table_schema
from stumpwise.cli.preparing import described, settings_for
from stumpwise.cli.progress import showing_progress
from stumpwise.cli.request import Request
from stumpwise.cli.scoring import Score, score, score_text
from stumpwise.cli.summary import strongest
from stumpwise.core.model import STOP_REASONS, Model
from stumpwise.inspection.formatting import counted, listing, plain
from stumpwise.inspection.rules import rules
from stumpwise.io.labels import class_places, classes_of, indicators
from stumpwise.runtime.thread_pool import thread_count
from stumpwise.runtime.types import Array


def matching_files(pattern: str) -> list[str]:
    """Absolute, since workers have working folders of their own."""
    found = sorted(glob.glob(pattern))  # noqa: PTH207 (Path.glob takes no absolute pattern)
    if not found:
        raise ValueError(f"no file matches {pattern}")
    return [str(Path(path).absolute()) for path in found]


@contextlib.contextmanager
def _connected(request: Request) -> Iterator[Any]:
    try:
        from distributed import Client, LocalCluster
    except ImportError:
        raise ImportError("--scheduler and --workers need Dask: install stumpwise with its extra 'dask'") from None
    with contextlib.ExitStack() as stack:
        place = request.scheduler or stack.enter_context(
            LocalCluster(
                n_workers=request.workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.CRITICAL,
            )
        )
        yield stack.enter_context(Client(place, direct_to_workers=not request.scheduler))


def _describe(path: str, request: Request) -> tuple[io.FileSchema, list[io.Column], Array | None]:
    table = io.read_training(path, request.choices, request.reading)
    one_class_each = table.schema.task.one_class_each and table.targets.width == 1
    return table.schema, table.columns, classes_of(table.targets.to_series())[0] if one_class_each else None


def _read_part(path: str, request: Request, schema: io.FileSchema, spelled: bool) -> Part:
    choices = replace(request.choices, target=(), ignore=(), keep=(), categories=(), text=())
    table = io.read_training(path, choices, request.reading, schema)
    column = table.targets.to_series()
    if not schema.task.has_classes or table.targets.width > 1:
        y = column.to_numpy() if not schema.task.has_classes else indicators(table.targets, table.rows)
        return Part(table.features, y, table.weights)
    classes, labels = classes_of(column)
    if not spelled and classes.dtype.kind in "OU":
        raise ValueError(f"{path}: its labels are words, such as {labels[0]!r}, and the first file's are not")
    names = np.array(labels, object) if spelled else classes
    return Part(table.features, names[class_places(column, classes).to_numpy()], table.weights)


def _fingerprint(files: list[str], *stated: Any) -> int:
    marks = [(path, Path(path).stat().st_size, Path(path).stat().st_mtime_ns) for path in files]
    return zlib.crc32(json.dumps([marks, *stated], default=str).encode())


@dataclass
class ClusterFit:
    model: Model
    reading: str
    seconds: float
    test: Score | None = None
    source: str | None = None

    def score(self, request: Request) -> None:
        if request.test:
            dropping: dict[str, Any] = {
                "drop_unlabelled": request.choices.drop_unlabelled,
                "drop_unknown": request.drop_unknown,
            }
            batches = read_rows(self.model, request.test, request.reading, labelled=True, **dropping)
            self.test, self.source = score(self.model, batches), request.test

    def text(self, whole: bool = False) -> str:
        model = self.model
        trained = f"Trained {counted(model.n_rounds, 'round')} of {model.link.algorithm.name} in {self.seconds:.2f} s"
        trained += "" if model.stop_reason == "n_estimators" else f"; stopped because {STOP_REASONS[model.stop_reason]}"
        tested = score_text(self.test, f"of {self.source}") if self.test else "It was not tested; give --test FILE."
        return "\n\n".join([self.reading, trained, str(rules(model)) if whole else strongest(model), tested])

    def data(self) -> dict[str, Any]:
        model = self.model
        facts = {"rounds": model.n_rounds, "stop_reason": model.stop_reason, "parameters": model.parameters}
        untested = {"accuracy" if model.link.task.has_classes else "r2": None}
        return (self.test or untested) | {"task": model.link.task.name, "seconds": self.seconds, **facts}


def _reading_text(files: list[str], schema: io.FileSchema, columns: list[io.Column], model: Model) -> str:
    forest = model.learners
    lines = [
        f"Read {counted(len(files), 'file')} by the columns of the first, and trained on "
        f"{counted(int(forest[0].nodes['rows'][0]), 'row')}",
        f"  features  {listing([f'{plain(name)} ({kind})' for name, kind in schema.features.items()], 8)}",
        f"  target    {listing(list(map(plain, schema.targets)), 8)}: {model.link.task}",
    ]
    left_out = [f"{plain(column.name)} ({column.kind})" for column in columns if column.role == "left out"]
    return "\n".join(lines + [f"  left out  {listing(left_out, 8)}"] * bool(left_out))


def fit_on_cluster(request: Request, files: list[str]) -> ClusterFit:
    previous, started = load_model(request.previous) if request.previous else None, time.perf_counter()
    if request.test:
        Path(request.test).stat()  # a slip in its name must not wait for the end of training
    with _connected(request) as client, showing_progress("Training", request.verbose) as progress:
        from dask import delayed

        await_workers(client)
        schema, columns, classes = client.submit(_describe, files[0], request).result()
        schema = table_schema(previous) if previous else schema
        if "text" in schema.features.values() or schema.sparse_width:
            raise ValueError("a cluster takes no free text or LIBSVM files; --ignore or --categories can name a column")
        settings = settings_for(request, schema.task, classes, previous)
        if request.workers and settings.n_jobs is None:
            settings = replace(settings, n_jobs=max(1, thread_count(None, 1 << 16) // request.workers))
        read = partial(
            _read_part, request=request, schema=schema, spelled=classes is not None and classes.dtype.kind in "OU"
        )
        parts = [delayed(read, name="read")(path) for path in files]
        describe = partial(described, replace(settings, n_jobs=None), {"table": schema.to_dict()})
        run = partial(train_on_cluster, settings, parts, previous=previous, progress=progress)
        if request.checkpoint:
            mark = _fingerprint(
                files, asdict(replace(settings, n_jobs=None)), asdict(request.choices), request.previous
            )
            run = partial(Checkpoints(request.checkpoint, mark, describe).next_model, run)
        model = describe(run())
    return ClusterFit(model, _reading_text(files, schema, columns, model), time.perf_counter() - started)
