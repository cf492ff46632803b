"""The trace command's files and forms."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from stumpwise import io
from stumpwise.cli.explaining import LINE, file_sample
from stumpwise.cli.inputs import RowChoices, read_all, table_schema
from stumpwise.cli.outputs import output_stream
from stumpwise.core.matrix import is_sparse
from stumpwise.core.model import Model
from stumpwise.core.targets import read_weights
from stumpwise.inspection import formatting
from stumpwise.inspection.samples import LabelledRows
from stumpwise.inspection.trace import Trace, Traces
from stumpwise.runtime.types import Array


def _weights(model: Model, path: str, column: str, numbers: Array, reading: io.ReadOptions) -> Array:
    if path == "-":
        raise ValueError("--weight reads DATA twice, so DATA must be a file, not standard input")
    schema = table_schema(model)
    if column.isdecimal() and column not in schema.file_columns and 0 < int(column) <= len(schema.file_columns):
        column = schema.file_columns[int(column) - 1]
    batches = list(io.read_batches(path, replace(schema, features={column: "number"}), reading))
    if is_sparse(batches[0].features):
        raise ValueError("--weight: a LIBSVM file has no column of weights")
    values = pl.concat(batch.features for batch in batches).to_series().to_numpy()
    return read_weights(values[pl.concat(b.rows for b in batches).to_numpy().searchsorted(numbers)], len(numbers))


def read_sample(model: Model, path: str, weight: str | None, choices: RowChoices) -> LabelledRows:
    rows = read_all(model, path, labelled=True, **choices)
    weights = _weights(model, path, weight, rows.numbers, choices["reading"]) if weight else None
    return file_sample(model, path, rows, weights)


def row_names(sample: LabelledRows) -> tuple[list[str] | Array | None, str]:
    """A few rows that lie in order along one column go by their values, as in textbooks; others by their numbers."""
    schema = sample.model.schema
    if schema.n_features == 1 and schema.kind(0) == "number" and not is_sparse(sample.X) and len(sample.y) <= 1000:
        values = sample.X[:, 0]
        if (np.diff(values) > 0).all():
            return list(map(formatting.number, values.tolist())), formatting.feature_name(schema, 0)
    return sample.row_names, LINE


def facts(found: Trace | Traces) -> dict[str, object]:
    if isinstance(found, Traces):
        return {"problems": {name: facts(one) for name, one in found.items()}}
    rounds = pl.DataFrame(found.columns())
    finite = rounds.with_columns(pl.col(pl.Float64).replace(np.inf, None))  # JSON has no infinity
    return {"rounds": finite.to_dicts(), "as_trained": found.as_trained, "notes": found.notes}


def _weight_tables(found: Trace | Traces, sample: LabelledRows) -> Iterator[pl.DataFrame]:
    assert sample.row_names is not None
    for name, one in found.items() if isinstance(found, Traces) else [("", found)]:
        for number, weights in enumerate(one.weights):
            own = weights[one.rows].reshape(len(one.rows), -1).T
            names = ["weight"] if len(own) == 1 else [f"weight_{s}" for s in formatting.score_names(sample.model)]
            keys = ({"problem": name} if name else {}) | {"round": number, LINE: sample.row_names[one.rows]}
            yield pl.DataFrame(keys | dict(zip(names, own, strict=True)))


def write_weights(found: Trace | Traces, sample: LabelledRows, output: str) -> None:
    """A line for each round and row. Round 0 has the starting weights."""
    with output_stream(output) as stream:
        io.write_csv(_weight_tables(found, sample), stream)
