"""What a column of text holds, and its values: one set of rules for files and data frames.

These modules import polars, so the rest of `core` imports them only once it meets such a column.
"""
