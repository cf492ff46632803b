"""Scorecards as lenders write them: additive models of two classes, with a few bins a column and whole points."""


def point_columns(n_reasons: int) -> list[str]:
    """What a card adds to a table of predictions."""
    return ["points", *(f"reason_{k + 1}" for k in range(n_reasons))]
