"""Additive models: a sum of one table for each column, and for a few pairs of columns."""
