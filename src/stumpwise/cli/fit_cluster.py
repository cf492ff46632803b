"""`fit --scheduler` and `fit --workers`: each of many files is read where it is trained on."""

import contextlib
import json
import logging
import operator
import time
import zlib
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stumpwise.algorithms.settings import Settings
from stumpwise.backends.dask.cluster import await_workers
from stumpwise.backends.dask.partitions import Part
from stumpwise.cli.fit_local import Announce, Checkpoints, Terminal, previous_model, read_test, with_test_file
from stumpwise.cli.fit_request import Request, settings_for
from stumpwise.cli.fit_summary import InputSummary, Outcome
from stumpwise.cli.tables import FileRows
from stumpwise.inspection.formatting import counted, plain
from stumpwise.io.batches import table_schema, with_file
from stumpwise.io.options import FileSchema
from stumpwise.io.targets import class_places, classes_of, indicators, right_answers
from stumpwise.io.training_table import TrainingTable, read_training
from stumpwise.models.model import Model
from stumpwise.runtime.thread_pool import thread_count
from stumpwise.runtime.types import Array
from stumpwise.training.fit import Partitions
from stumpwise.training.leakage import seen_in

if TYPE_CHECKING:
    from distributed import Client


@contextlib.contextmanager
def _connected(request: Request) -> Iterator["Client"]:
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


def _describe(request: Request, like: FileSchema | None) -> tuple[FileSchema, InputSummary, Array | None]:
    """The first file decides how all are read."""
    table = read_training(request.data, request.choices, request.reading, like)
    schema, source = table.schema, f"the first of {counted(len(request.files), 'file')}"
    target = f"{', '.join(map(plain, schema.targets))}: {schema.task}"
    reading = InputSummary(source, len(table.rows), len(schema.features), table.how, table.columns, target)
    one_class_each = schema.task.one_class_each and table.targets.width == 1
    return schema, reading, classes_of(table.targets.to_series())[0] if one_class_each else None


def _read_table(path: str, request: Request, schema: FileSchema) -> TrainingTable:
    choices = replace(request.choices, target=(), ignore=(), keep=(), categories=(), text=())
    return read_training(path, choices, request.reading, schema)


def _read_part(path: str, request: Request, schema: FileSchema, spelled: bool) -> Part:
    table = _read_table(path, request, schema)
    column = table.targets.to_series()
    if not schema.task.has_classes or table.targets.width > 1:
        y = column.to_numpy() if not schema.task.has_classes else indicators(table.targets, table.rows)
        return Part(table.features, y, table.weights)
    classes, labels = classes_of(column)
    if not spelled and classes.dtype.kind in "OU":
        raise ValueError(f"{path}: its labels are words, such as {labels[0]!r}, and the first file's are not")
    names = np.array(labels, object) if spelled else classes
    return Part(table.features, names[class_places(column, classes).to_numpy()], table.weights)


def _seen_in_part(path: str, request: Request, model: Model, test: FileRows) -> Array:
    table = _read_table(path, request, table_schema(model))
    if table.weights is not None:
        used = table.weights > 0
        table = replace(
            table,
            features=table.features.filter(used),
            targets=table.targets.filter(used),
            rows=table.rows.filter(used),
        )
    if table.rows.is_empty():
        return np.zeros(len(test.y), int)
    y = right_answers(model.link, table.targets, table.rows)
    return seen_in(FileRows(model.schema.encode(table.features), y, table.rows.to_numpy()), test)


def _checkpoints(request: Request, settings: Settings, file: FileSchema) -> Checkpoints | None:
    if not request.checkpoint:
        return None
    marks = [(path, Path(path).stat().st_size, Path(path).stat().st_mtime_ns) for path in request.files]
    stated = [asdict(replace(settings, n_jobs=None)), asdict(request.choices), request.previous]
    return Checkpoints(request.checkpoint, zlib.crc32(json.dumps([marks, *stated], default=str).encode()), file)


def fit_on_cluster(request: Request, announce: Announce) -> Outcome:
    previous, started = previous_model(request), time.perf_counter()
    if request.test:
        Path(request.test).stat()  # a slip in its name must not wait for the end of training
    with _connected(request) as client:
        from dask import delayed

        await_workers(client)
        schema, reading, classes = client.submit(_describe, request, previous and table_schema(previous)).result()
        if "text" in schema.features.values() or schema.sparse_width:
            raise ValueError("a cluster takes no free text or LIBSVM files; --ignore or --categories can name a column")
        announce(reading)
        settings = settings_for(request, schema, classes, previous)
        assert isinstance(settings, Settings)
        if request.workers and settings.n_jobs is None:
            settings = replace(settings, n_jobs=max(1, thread_count(None, 1 << 16) // request.workers))
        alone = replace(request, files=request.files[:1])  # or each task would carry every file's name
        spelled = classes is not None and classes.dtype.kind in "OU"
        read = partial(_read_part, request=alone, schema=schema, spelled=spelled)
        parts = [delayed(read, name="read")(path) for path in request.files]
        terminal = Terminal(request, _checkpoints(request, settings, schema))
        model = terminal.fit("first", settings, Partitions(parts), previous).model
        # The threads were those of this cluster's workers.
        model = replace(model, schema=with_file(model.schema, schema), parameters=model.parameters | {"n_jobs": None})
        outcome = Outcome(reading, model, previous, time.perf_counter() - started)
        if not (request.test and (given := read_test(request, model))):
            return outcome
        [check] = client.scatter([partial(_seen_in_part, request=alone, model=model, test=given)], hash=False)
        seen = client.gather([client.submit(operator.call, check, path) for path in request.files])
        return with_test_file(outcome, request.test, given, np.max(seen, axis=0))
