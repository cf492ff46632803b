"""Trees as SQL expressions, shaped to stay inside databases' limits on nesting."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from stumpwise.export.portable import Portable
from stumpwise.export.sql_dialects import SqlDialect

_DEEPEST = 5  # CASE within CASE; SQLite's parser can have as few as 100 places on its stack
_TERMS = 40  # of a sum before it is bracketed; an expression may be 1,000 deep


class Split(NamedTuple):
    tests: tuple[str, str]  # each holds exactly for the rows that go to that side
    sides: tuple["Subtree", "Subtree"]
    size: int


Subtree: TypeAlias = Split | float


def total(terms: Sequence[str]) -> str:
    if len(terms) > _TERMS:
        return total([f"({total(terms[at : at + _TERMS])})" for at in range(0, len(terms), _TERMS)])
    return "\n    + ".join(terms)


def _tests(model: Portable, index: int, sql: SqlDialect) -> tuple[str, str]:
    node = model.forest.nodes[index]
    x = f"x{node['column']}"
    if node["category_set"] >= 0:
        # A mark for each category. With IN, DuckDB would plan a join for every split.
        members = set(model.members(node))
        marks = "".join("01"[code in members] for code in range(max(members, default=0) + 1))
        usual, other = (f"SUBSTR('{marks}', {x} + 1, 1) {sign} '1'" for sign in ("<>", "="))
    elif node["threshold"] == math.inf and not node["missing_left"]:
        return f"{x} IS NOT NULL", f"{x} IS NULL"
    else:
        threshold = sql.number(node["threshold"])
        usual, other = (f"{x} {sign} {threshold}" for sign in (("<=", ">") if node["missing_left"] else (">", "<=")))
    usual = f"({usual} OR {x} IS NULL)"
    return (usual, other) if node["missing_left"] else (other, usual)


def _size(tree: Subtree) -> int:
    return tree.size if isinstance(tree, Split) else 1


def _join(tests: tuple[str, str], left: Subtree, right: Subtree) -> Subtree:
    if not isinstance(left, Split) and left == right:
        return left
    return Split(tests, (left, right), _size(left) + _size(right))


def tree_terms(model: Portable, sql: SqlDialect) -> Iterator[dict[int, str]]:
    """For each tree, an expression for each score that it adds to."""
    forest = model.forest
    columns, outputs, children = (
        part.tolist() for part in (forest.nodes["column"], forest.nodes["output"], model.children())
    )
    for start, stop in zip(forest.starts[:-1].tolist(), forest.starts[1:].tolist(), strict=True):
        parts: dict[int, dict[int, Subtree]] = {}
        for index in reversed(range(start, stop)):
            if columns[index] < 0:
                parts[index] = dict(enumerate(forest.values[index].tolist(), outputs[index]))
                continue
            left, right = parts.pop(children[index]), parts.pop(children[index] + 1)
            tests = _tests(model, index, sql)
            parts[index] = {k: _join(tests, left.get(k, 0.0), right.get(k, 0.0)) for k in left | right}
        yield {score: _expression(tree, 1, sql) for score, tree in parts[start].items()}


def _expression(tree: Subtree, depth: int, sql: SqlDialect) -> str:
    if not isinstance(tree, Split):
        return sql.number(tree)
    cases = [
        f"WHEN {' AND '.join(tests)} THEN {value}" if tests else f"ELSE {value}"
        for tests, value in _cases(tree, [], depth, sql)
    ]
    return f"CASE {' '.join(cases)} END"


def _cases(tree: Subtree, tests: list[str], depth: int, sql: SqlDialect) -> Iterator[tuple[list[str], str]]:
    """Only the smaller side of a split is nested, and past a depth not even that: its tests are joined instead."""
    while isinstance(tree, Split):
        side = int(_size(tree.sides[1]) < _size(tree.sides[0]))
        if depth < _DEEPEST:
            yield [*tests, tree.tests[side]], _expression(tree.sides[side], depth + 1, sql)
        else:
            yield from _cases(tree.sides[side], [*tests, tree.tests[side]], depth, sql)
        tree = tree.sides[1 - side]
    yield tests, sql.number(tree)
