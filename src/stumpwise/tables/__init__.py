"""People's files to polars data frames, and predictions to CSV."""

from stumpwise.tables.batches import Batch, read_batches
from stumpwise.tables.choices import Choices
from stumpwise.tables.options import ReadOptions
from stumpwise.tables.schema import Column, Schema
from stumpwise.tables.training import TrainingTable, read_training
from stumpwise.tables.writing import write_csv

__all__ = [
    "Batch",
    "Choices",
    "Column",
    "ReadOptions",
    "Schema",
    "TrainingTable",
    "read_batches",
    "read_training",
    "write_csv",
]
