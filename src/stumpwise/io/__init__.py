"""People's files to polars data frames, and predictions to CSV."""

from stumpwise.io.batches import Batch, read_batches
from stumpwise.io.choices import Choices
from stumpwise.io.options import ReadOptions
from stumpwise.io.schema import Column, FileSchema
from stumpwise.io.training import TrainingTable, read_training
from stumpwise.io.writing import write_csv

__all__ = [
    "Batch",
    "Choices",
    "Column",
    "ReadOptions",
    "FileSchema",
    "TrainingTable",
    "read_batches",
    "read_training",
    "write_csv",
]
