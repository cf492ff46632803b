"""Telling blanks from new categories, which the schema otherwise reads alike."""

from dataclasses import replace

import numpy as np

from stumpwise.boosting.problem import Problem
from stumpwise.core.categories import BLANK_CATEGORY, MOST_CATEGORIES
from stumpwise.core.matrix import is_sparse


def with_blanks(problem: Problem) -> Problem:
    """The blanks in a column of categories become a category, so they get a score of their own while new ones get 0.

    In an ordered column they have no place, and keep the last bin as among numbers.

    It recodes the encoded matrix in place, so use only the problem that it returns.
    """
    X, categories = problem.data.X, dict(problem.schema.categories)
    for j, known in problem.schema.categories.items():
        cells = X.data if is_sparse(X) else X[:, j]
        blank = np.isnan(cells) & (X.indices == j) if is_sparse(X) else np.isnan(cells)
        if blank.any() and j not in problem.schema.ordered and 0 < len(known) < MOST_CATEGORIES:
            cells[blank], categories[j] = len(known), (*known, BLANK_CATEGORY)
    return replace(problem, schema=replace(problem.schema, categories=categories))
