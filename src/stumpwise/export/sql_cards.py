"""A scorecard in SQL: a CASE for each column, in the card's own points, and the reasons that follow from them."""

from stumpwise.cards import point_columns
from stumpwise.cards.card import Card
from stumpwise.core.terms import Term
from stumpwise.export.sql_dialects import SqlDialect
from stumpwise.export.sql_trees import total


def _points(term: Term, sql: SqlDialect) -> str:
    (axis,), (*points, blank) = term.axes, term.values[:, 0].astype(int).tolist()
    x = f"x{axis.feature}"
    if len({*points, blank}) == 1:  # the query does not read such a column
        return str(blank)
    if axis.groups is not None:
        cases = " ".join(f"WHEN {code} THEN {points[place]}" for code, place in enumerate(axis.groups.tolist()))
        return f"CASE {x} {cases} ELSE {blank} END"
    assert axis.edges is not None
    cases = "".join(
        f" WHEN {x} <= {sql.number(edge)} THEN {own}" for edge, own in zip(axis.edges, points, strict=False)
    )
    return f"CASE WHEN {x} IS NULL THEN {blank}{cases} ELSE {points[-1]} END"


def _rank(k: int, count: int) -> str:
    """Of column k among a row's reasons, from 1; NULL if it cost nothing. The earlier column wins a tie."""
    ahead = [f"CASE WHEN lost{j} {'>=' if j < k else '>'} lost{k} THEN 1 ELSE 0 END" for j in range(count) if j != k]
    return f"CASE WHEN lost{k} > 0 THEN {total(['1', *ahead])} END"


def card_steps(card: Card, n_reasons: int, sql: SqlDialect) -> list[dict[str, str]]:
    """The columns of each step, from the inputs to the raw score `s0` and the `point_columns`."""
    count = len(card.columns)
    steps = [{f"p{k}": _points(term, sql) for k, term in enumerate(card.columns)}]
    steps.append({"points": total([str(card.start), *steps[0]])})
    last = {"s0": f"{sql.number(card.point)} * (points - {sql.number(card.scale.even)})", "points": "points"}
    if n_reasons:
        steps[-1] |= {f"lost{k}": f"{best} - p{k}" for k, best in enumerate(card.best.tolist())}
        steps.append({"points": "points"} | {f"rank{k}": _rank(k, count) for k in range(count)})
    for rank, reason in enumerate(point_columns(n_reasons)[1:], 1):
        cases = " ".join(f"WHEN rank{k} THEN {sql.literal(name)}" for k, name in enumerate(card.names))
        last[reason] = f"CASE {rank} {cases} END"
    return [*steps, last]
