"""Reading a data file the way a model needs it. Commands import this only once they run."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from stumpwise import tables
from stumpwise.cli.labels import right_answers, spellings
from stumpwise.formats.model_file import load_model
from stumpwise.kernels.layout import Array
from stumpwise.matrix import Matrix, is_sparse
from stumpwise.model import Model
from stumpwise.tables.opening import blaming
from stumpwise.tables.schema import Kind

__all__ = ["Rows", "answer_names", "load_model", "read_all", "read_rows", "table_schema"]


class Rows(NamedTuple):
    X: Matrix  # encoded by the model's schema
    y: Array  # class numbers, a boolean matrix of labels, or floats; empty unless `labelled`
    numbers: Array  # each row's number in its file, as error messages count


def table_schema(model: Model) -> tables.Schema:
    """How to read a file for this model: as `fit` recorded, or else as far as the model's own columns tell."""
    if "table" in model.notes:
        return tables.Schema.from_dict(model.notes["table"])
    schema = model.schema

    def kind(j: int) -> Kind:
        if j in schema.categories:
            return "number" if all(type(value) in (int, float) for value in schema.categories[j]) else "category"
        return "text" if j in schema.words else "datetime" if schema.kind(j) == "datetime" else "number"

    return tables.Schema(
        {schema.name(j): kind(j) for j in range(schema.n_columns)},
        task="regression" if model.head.task == "regression" else "classification",
        named=schema.names is not None,
    )


def answer_names(model: Model) -> list[str]:
    """The classes as text, or the names of many labels."""
    if model.head.task != "multilabel":
        return list(model.notes.get("labels") or spellings(model.head.classes))
    return list(table_schema(model).targets) or [f"label_{k + 1}" for k in range(len(model.head.classes))]


def read_batches(
    model: Model, path: str, reading: tables.ReadOptions | None, labelled: bool, target: Sequence[str]
) -> Iterator[tables.Batch]:
    count = len(model.head.classes) if model.head.task == "multilabel" else 1
    durations = [model.schema.name(j) for j, kind in model.schema.times.items() if kind == "duration"]
    schema = table_schema(model)
    for batch in tables.read_batches(path, schema, n_targets=count * labelled, target=target, options=reading):
        if durations:  # files hold them as seconds
            spans = (pl.col(durations) * 1e6).cast(pl.Int64).cast(pl.Duration("us"))
            batch = batch._replace(features=batch.features.with_columns(spans))
        yield batch


def read_rows(
    model: Model,
    path: str,
    reading: tables.ReadOptions | None = None,
    *,
    labelled: bool = False,
    target: Sequence[str] = (),
) -> Iterator[Rows]:
    """A file's rows in order, in batches of bounded size. `target` is the value of --target."""
    for batch in read_batches(model, path, reading, labelled, target):
        with blaming(path):
            y = np.empty(0) if batch.targets is None else right_answers(model.head, batch.targets, batch.rows)
            rows = Rows(model.schema.encode(batch.features), y, batch.rows.to_numpy())
        yield rows


def read_all(
    model: Model,
    path: str,
    reading: tables.ReadOptions | None = None,
    *,
    labelled: bool = False,
    target: Sequence[str] = (),
) -> Rows:
    """The whole of a file, which must have a row."""
    parts = list(read_rows(model, path, reading, labelled=labelled, target=target))
    if not parts:
        raise ValueError(f"{path}: the file has a header but no rows")
    matrices, answers, numbers = zip(*parts, strict=True)
    if is_sparse(matrices[0]):
        from scipy.sparse import vstack

        return Rows(vstack(matrices, format="csr"), np.concatenate(answers), np.concatenate(numbers))
    return Rows(*map(np.concatenate, (matrices, answers, numbers)))
