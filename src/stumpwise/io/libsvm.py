"""LIBSVM files: on each line one label, then index:value pairs.

The features stay sparse, and index 7 is named feature_7. Indices start at 1, unless the file has a 0. Comments and qid
are passed over.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from stumpwise.io.cells import ROW, cell_error
from stumpwise.io.options import FileSchema
from stumpwise.io.raw_table import numbered

BLOCK_BYTES = 4 << 20
LABEL = "label"


@dataclass(frozen=True)
class SparseRows:
    """Some lines of a file, parsed."""

    labels: pl.DataFrame  # LABEL, as written, and ROW
    entries: pl.DataFrame  # ROW, index and value

    def matrix(self, first_index: int, width: int, rows: pl.Series) -> Any:
        """A CSR matrix of the numbered rows. Indices outside the width are columns that the model does not have."""
        from scipy.sparse import csr_matrix

        inside = pl.col("index").is_between(first_index, first_index + width - 1)
        kept = self.entries.filter(inside, pl.col(ROW).is_in(rows.implode()))
        places = rows.search_sorted(kept[ROW]).to_numpy(), (kept["index"] - first_index).to_numpy()
        return csr_matrix((kept["value"].to_numpy(), places), shape=(len(rows), width))


@dataclass(frozen=True)
class SparseFile:
    """What `open_table` gives for a LIBSVM file, in place of a `RawTable`."""

    path: Path
    encoding: str

    def blocks(self) -> Iterator[SparseRows]:
        row = 1
        with self.path.open(encoding="utf-8") as file:
            while lines := file.readlines(BLOCK_BYTES):
                yield _parse(numbered(pl.DataFrame({"line": lines}), row))
                row += len(lines)


def sparse_shape(rows: SparseRows, schema: FileSchema | None) -> tuple[int, int]:
    """The index of the first feature, and the number of features: a model's, or else as these rows show them."""
    indices = rows.entries["index"].to_numpy()
    first = int(indices.min(initial=1))
    if schema is None:
        return first, int(indices.max(initial=1)) - first + 1
    if schema.first_index is not None:
        return schema.first_index, schema.sparse_width
    if schema.named or set(schema.features.values()) != {"number"}:
        raise ValueError("is a LIBSVM file, but the model reads named columns")
    if first == 0:
        raise ValueError("has indices from 0, but the model numbers its columns from 1")
    return 1, len(schema.features)


def _parse(lines: pl.DataFrame) -> SparseRows:
    line = pl.col("line")
    lines = lines.with_columns(line.str.replace_all(r"#.*|\bqid:\d+", "").str.strip_chars()).filter(line != "")
    labels = lines.select(line.str.extract(r"^([^\s:]+)(\s|$)").alias(LABEL), ROW)
    pairs = lines.select(ROW, pair=line.str.replace(r"^[^\s:]+(\s|$)", "").str.extract_all(r"\S+"))
    pairs = pairs.explode("pair").drop_nulls()
    parts = pl.col("pair").str.splitn(":", 2).struct
    entries = pairs.select(
        ROW, index=parts[0].cast(pl.Int32, strict=False), value=parts[1].cast(pl.Float64, strict=False)
    )
    wrong = ((entries["index"] < 0) | entries["value"].is_infinite()).fill_null(True) | entries["index"].is_null()
    wrong |= entries["value"].is_null()
    if wrong.any():
        raise cell_error(pairs["pair"].alias("index:value"), wrong, pairs[ROW], "is not an index and a finite number")
    repeated = ~(entries[ROW] * 2**31 + entries["index"]).is_first_distinct()
    if repeated.any():
        raise cell_error(pairs["pair"].alias("index:value"), repeated, pairs[ROW], "repeats an index of its row")
    return SparseRows(labels, entries)
