"""Additive models, which sum a table for each column and for a few pairs of columns, and the scorecards made from them.

Start at `fit_terms`. It bins the rows (`design`), boosts a model on each bag of folds (`bags`), adds `pairs`, and
averages the bags. `solver` has the mathematics of one step. `fit_card` coarsens such a model into a `card`, and `blend`
averages one with boosted trees.
"""
