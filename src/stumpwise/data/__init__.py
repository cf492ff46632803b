"""From a user's table to a matrix, targets and weights; and which of its rows are held out or sampled.

A table becomes a matrix in three steps. `table_adapters` gives arrays, pandas, polars and Arrow one interface.
`inference` decides what kind each column is, and says how to add a kind. The `Schema` that results, in `schema`,
encodes that table and every later one in the form that `matrix` defines. The rules for single kinds are in
`categories`, `calendar`, `bag_of_words` and `parsing` (numbers and dates written as text).

`dataset` checks targets and weights. `splitter` draws every held-out set, and `sampling` the rows of each round.
"""
