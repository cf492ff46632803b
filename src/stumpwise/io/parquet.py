"""Parquet files."""

from collections.abc import Collection, Iterator
from pathlib import Path

import polars as pl

from stumpwise.io.names import header_names
from stumpwise.io.raw import BATCH_CELLS, RawTable, numbered


def open_parquet(path: Path) -> RawTable:
    # pandas saves the row labels of a filtered frame under this name.
    scan = pl.scan_parquet(path, glob=False).drop("__index_level_0__", strict=False)
    types = scan.collect_schema()
    if not types:
        raise ValueError("the file has no columns")
    names = header_names(types.names())

    def frames(numbers: Collection[str]) -> Iterator[pl.DataFrame]:
        size = max(1000, 8 * BATCH_CELLS // len(names))
        for start in range(0, scan.select(pl.len()).collect().item(), size):
            frame = scan.slice(start, size).collect()
            frame.columns = names
            yield numbered(frame, start + 1)

    declared = (name for name, dtype in zip(names, types.dtypes(), strict=True) if dtype in (pl.Categorical, pl.Enum))
    return RawTable("Parquet", names, frames, decimal=".", categories=frozenset(declared))
