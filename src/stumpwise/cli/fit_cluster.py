"""`stumpwise fit --scheduler` and `--workers`: on a Dask cluster, each file is read where it is trained on.

The training rows never come to this process, so none are held out and there is no search. `_read_first_file`,
`_read_part` and `_seen_in_part` run on the workers.
"""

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
from stumpwise.cli.fit_local import Announce, Checkpoints, TerminalObserver, previous_model, read_test, with_test_file
from stumpwise.cli.fit_request import FitRequest, settings_for
from stumpwise.cli.fit_summary import FitOutcome, InputSummary
from stumpwise.cli.model_rows import FileRows
from stumpwise.inspection.formatting import count_of, printable
from stumpwise.io.batches import file_schema_of, with_file_format
from stumpwise.io.options import FileSchema
from stumpwise.io.targets import class_places, classes_of, encode_file_targets, label_indicators
from stumpwise.io.training_table import TrainingTable, read_training
from stumpwise.models.model import Model
from stumpwise.runtime.thread_pool import thread_count
from stumpwise.runtime.types import Array
from stumpwise.training.fit import Partitions
from stumpwise.training.leakage import match_training_rows

if TYPE_CHECKING:
    from distributed import Client


def fit_on_cluster(request: FitRequest, announce: Announce) -> FitOutcome:
    """Do all that `request` asks for, short of scoring and saving."""
    previous, started = previous_model(request), time.perf_counter()
    if request.test:
        Path(request.test).stat()  # a slip in its name must not wait for the end of training
    with _connect(request) as client:
        from dask import delayed

        await_workers(client)
        like = file_schema_of(previous) if previous else None
        schema, input_summary, classes = client.submit(_read_first_file, request, like).result()
        if "text" in schema.features.values() or schema.sparse_width:
            raise ValueError("a cluster takes no free text or LIBSVM files; --ignore or --categories can name a column")
        announce(input_summary)

        settings = settings_for(request, schema, classes, previous)
        assert isinstance(settings, Settings)
        if request.workers and settings.n_jobs is None:  # the workers share this machine's cores
            settings = replace(settings, n_jobs=max(1, thread_count(None, 1 << 16) // request.workers))
        for_tasks = replace(request, files=request.files[:1])  # or each task would carry every file's name
        text_labels = classes is not None and classes.dtype.kind in "OU"
        read = partial(_read_part, request=for_tasks, schema=schema, text_labels=text_labels)
        parts = [delayed(read, name="read")(path) for path in request.files]
        observer = TerminalObserver(request, _open_checkpoints(request, settings, schema))
        model = observer.fit("first", settings, Partitions(parts), previous).model
        # The count of threads suited this cluster's workers, so the model does not keep it.
        model = replace(
            model, schema=with_file_format(model.schema, schema), parameters=model.parameters | {"n_jobs": None}
        )
        outcome = FitOutcome(input_summary, model, previous, time.perf_counter() - started)

        test_rows = read_test(request, model)
        if not (request.test and test_rows):
            return outcome
        # The model and the test rows are sent once, and every training file is searched for those rows.
        [check] = client.scatter([partial(_seen_in_part, request=for_tasks, model=model, test=test_rows)], hash=False)
        seen = client.gather([client.submit(operator.call, check, path) for path in request.files])
        return with_test_file(outcome, request.test, test_rows, np.max(seen, axis=0))


@contextlib.contextmanager
def _connect(request: FitRequest) -> Iterator["Client"]:
    """Give a client of --scheduler, or of a cluster of --workers that only this machine can reach."""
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


def _read_first_file(request: FitRequest, like: FileSchema | None) -> tuple[FileSchema, InputSummary, Array | None]:
    """The schema by which all the files are read, and the first file's summary and classes."""
    table = read_training(request.data, request.choices, request.reading, like)
    schema, source = table.schema, f"the first of {count_of(len(request.files), 'file')}"
    target = f"{', '.join(map(printable, schema.targets))}: {schema.task}"
    summary = InputSummary(source, len(table.rows), len(schema.features), table.how, table.columns, target)
    one_class_each = schema.task.one_class_each and table.targets.width == 1
    classes = classes_of(table.targets.to_series())[0] if one_class_each else None
    return schema, summary, classes


def _read_table(path: str, request: FitRequest, schema: FileSchema) -> TrainingTable:
    # The schema has already settled what these options choose.
    choices = replace(request.choices, target=(), ignore=(), keep=(), categories=(), text=())
    return read_training(path, choices, request.reading, schema)


def _read_part(path: str, request: FitRequest, schema: FileSchema, text_labels: bool) -> Part:
    """One file's rows. A file may lack some classes, so its y holds the labels themselves and not their positions.

    `text_labels` says that the first file's labels are words. Then this file's stay text, even if all are numbers.
    """
    table = _read_table(path, request, schema)
    column = table.targets.to_series()
    if not schema.task.has_classes:
        return Part(table.features, column.to_numpy(), table.weights)
    if table.targets.width > 1:
        return Part(table.features, label_indicators(table.targets, table.rows), table.weights)
    classes, labels = classes_of(column)
    if not text_labels and classes.dtype.kind in "OU":
        raise ValueError(f"{path}: its labels are words, such as {labels[0]!r}, and the first file's are not")
    names = np.array(labels, object) if text_labels else classes
    return Part(table.features, names[class_places(column, classes).to_numpy()], table.weights)


def _seen_in_part(path: str, request: FitRequest, model: Model, test: FileRows) -> Array:
    """`match_training_rows` for one training file, without its rows of weight 0."""
    table = _read_table(path, request, file_schema_of(model))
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
    y = encode_file_targets(model.link, table.targets, table.rows)
    return match_training_rows(FileRows(model.schema.encode(table.features), y, table.rows.to_numpy()), test)


def _open_checkpoints(request: FitRequest, settings: Settings, file: FileSchema) -> Checkpoints | None:
    """The rows are not here to be checksummed, so each file's size and time of change stand for them."""
    if not request.checkpoint:
        return None
    files = [(path, Path(path).stat().st_size, Path(path).stat().st_mtime_ns) for path in request.files]
    stated = [asdict(replace(settings, n_jobs=None)), asdict(request.choices), request.previous]
    return Checkpoints(request.checkpoint, zlib.crc32(json.dumps([files, *stated], default=str).encode()), file)
