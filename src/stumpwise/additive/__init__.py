"""Additive models: a sum of one table for each column, and for a few pairs of columns."""

from stumpwise.additive.assembly import to_model
from stumpwise.additive.options import Options
from stumpwise.additive.tables import Axis, Term, is_additive, terms
from stumpwise.additive.training import fit_terms, train

__all__ = ["Axis", "Options", "Term", "fit_terms", "is_additive", "terms", "to_model", "train"]
