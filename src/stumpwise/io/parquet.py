"""Parquet files, whose columns keep their declared types. A nested column is an error only if it is used."""

import os
import warnings
from collections.abc import Collection, Iterator
from itertools import product
from pathlib import Path

import polars as pl

from stumpwise.data.table_adapters import read_columns
from stumpwise.io.cells import header_names
from stumpwise.io.raw_table import BATCH_CELLS, RawTable, code_columns, numbered

_SAMPLE_ROWS = 10_000  # strings of digits are judged to be codes or numbers from so many


def open_parquet(path: Path) -> RawTable:
    # Otherwise polars aborts on a zone such as +05:30. The times are stored in UTC, so their zone is not needed.
    os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
    # pandas saves the row labels of a filtered frame under this name.
    scan = pl.scan_parquet(path, glob=False).drop("__index_level_0__", strict=False)
    types = scan.collect_schema()
    if not types:
        raise ValueError("the file has no columns")
    names = header_names(types.names())
    orders = _ordered_categories(path, [name for name, dtype in types.items() if dtype == pl.Categorical])
    scan = scan.cast(dict.fromkeys(orders, pl.String)).cast({name: pl.Enum(order) for name, order in orders.items()})
    scan = scan.select(_plain_type(pl.nth(j), dtype).alias(names[j]) for j, dtype in enumerate(types.dtypes()))

    def frames(numbers: Collection[str]) -> Iterator[pl.DataFrame]:
        size = max(1000, 8 * BATCH_CELLS // len(names))
        for start in range(0, scan.select(pl.len()).collect().item(), size):
            yield numbered(scan.slice(start, size).collect(), start + 1)

    declared = [name for name, dtype in zip(names, types.dtypes(), strict=True) if dtype in (pl.Categorical, pl.Enum)]
    codes = code_columns(scan.head(_SAMPLE_ROWS).select(pl.col(pl.String)).collect())
    return RawTable("Parquet", names, frames, decimal=".", categories=frozenset(declared + codes), typed=True)


def _ordered_categories(path: Path, names: list[str]) -> dict[str, list[str]]:
    """The categories of the columns that are ordered dictionaries.

    polars keeps the order only of its own Enum, so those that pandas wrote need pyarrow.
    """
    if not names:
        return {}
    try:
        from pyarrow.parquet import ParquetFile
    except ImportError:
        if '"ordered": true' in pl.read_parquet_metadata(path).get("pandas", ""):
            warnings.warn("the file's ordered categories are read as unordered; install pyarrow", stacklevel=1)
        return {}
    with ParquetFile(path) as file:
        ordered = [name for name in names if getattr(file.schema_arrow.field(name).type, "ordered", False)]
        orders: dict[str, dict[str, None]] = {name: {} for name in ordered}
        for name, group in product(ordered, range(file.num_row_groups)):
            orders[name] |= dict.fromkeys(read_columns(file.read_row_group(group, [name])).levels(0))
    return {name: list(order) for name, order in orders.items()}


def _plain_type(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The column without any extension type or time zone."""
    if isinstance(dtype, pl.BaseExtension):  # such as pandas' periods, which are stored as counts
        return column.ext.storage()
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return column.to_physical().cast(pl.Datetime(dtype.time_unit))
    return column
