"""Additive models: a sum of one table for each column, and for a few pairs of columns."""

from stumpwise.additive.options import Options
from stumpwise.additive.training import fit_terms, train

__all__ = ["Options", "fit_terms", "train"]
