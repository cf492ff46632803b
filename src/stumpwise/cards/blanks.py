"""Which blanks a card learns points for."""

from dataclasses import replace

import numpy as np

from stumpwise.additive import with_blanks
from stumpwise.boosting.problem import Problem
from stumpwise.cards.card import feature_values

FEWEST_ROWS = 20  # that a bin's points are learned from


def with_common_blanks(problem: Problem) -> Problem:
    """As `with_blanks`, but a column's rare blanks stay with its new categories, which earn nothing."""
    schema = problem.schema
    common = {
        j: known
        for j, known in schema.categories.items()
        if np.isnan(feature_values(problem.data.X, j)).sum() >= FEWEST_ROWS
    }
    marked = with_blanks(replace(problem, schema=replace(schema, categories=common)))
    return replace(marked, schema=replace(schema, categories=schema.categories | marked.schema.categories))
