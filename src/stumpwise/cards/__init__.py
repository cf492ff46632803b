"""Scorecards as lenders write them: additive models of two classes, with a few bins a column and whole points.

What is here serves commands that may meet a card, and should not wait for the additive engine to be imported.
"""

from stumpwise.core.model import Model

NOTE = "card"  # the entry of `Model.notes`


def is_card(model: Model) -> bool:
    return NOTE in model.notes


def matches_only_by_name(model: Model) -> bool:
    """A card's file lists only the columns with points, in any order, so their positions mean nothing."""
    return is_card(model) and bool(model.notes[NOTE].get("by_name"))


def point_columns(n_reasons: int) -> list[str]:
    """What a card adds to a table of predictions."""
    return ["points", *(f"reason_{k + 1}" for k in range(n_reasons))]
