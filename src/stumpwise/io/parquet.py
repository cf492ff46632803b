"""Parquet files."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

import polars as pl

from stumpwise.io.declared import code_columns
from stumpwise.io.names import header_names
from stumpwise.io.raw import BATCH_CELLS, RawTable, numbered

_SAMPLE_ROWS = 10_000


def open_parquet(path: Path) -> RawTable:
    # Otherwise polars aborts on a zone such as +05:30. The times are stored in UTC, so their zone is not needed.
    os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
    # pandas saves the row labels of a filtered frame under this name.
    scan = pl.scan_parquet(path, glob=False).drop("__index_level_0__", strict=False)
    types = scan.collect_schema()
    if not types:
        raise ValueError("the file has no columns")
    names = header_names(types.names())
    scan = scan.select(_plain(pl.nth(j), dtype).alias(names[j]) for j, dtype in enumerate(types.dtypes()))

    def frames(numbers: Collection[str]) -> Iterator[pl.DataFrame]:
        size = max(1000, 8 * BATCH_CELLS // len(names))
        for start in range(0, scan.select(pl.len()).collect().item(), size):
            yield numbered(scan.slice(start, size).collect(), start + 1)

    declared = [name for name, dtype in zip(names, types.dtypes(), strict=True) if dtype in (pl.Categorical, pl.Enum)]
    codes = code_columns(scan.head(_SAMPLE_ROWS).select(pl.col(pl.String)).collect())
    return RawTable("Parquet", names, frames, decimal=".", categories=frozenset(declared + codes), typed=True)


def _plain(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if isinstance(dtype, pl.BaseExtension):  # such as pandas' periods, which are stored as counts
        return column.ext.storage()
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return column.to_physical().cast(pl.Datetime(dtype.time_unit))
    return column
