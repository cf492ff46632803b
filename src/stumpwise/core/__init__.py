"""Rows, columns, parameters and models as plain data."""
