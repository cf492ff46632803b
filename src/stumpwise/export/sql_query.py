"""A model as one SELECT statement."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from stumpwise.additive.card import Card, point_columns
from stumpwise.export.portable import Portable
from stumpwise.export.sql_dialects import SqlDialect
from stumpwise.export.sql_inputs import Cell, Words
from stumpwise.models.model import Link
from stumpwise.models.temperature import FAINT
from stumpwise.models.terms import Term

# MERGED export.sql_trees: Trees as SQL expressions, shaped to stay inside databases' limits on nesting.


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


# MERGED export.sql_cards: A scorecard in SQL: a CASE for each column, in the card's own points, and the reasons that
# follow from them.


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


# MERGED export.sql_query: A model as one SELECT statement.


_GROUP = 8  # values whose greatest one CASE finds; the databases have no function for it in common


class _Query:
    """Steps that each read the one before, passing on the row's place and the user's own columns."""

    def __init__(self, table: str, keep: Sequence[str], inputs: dict[str, str], sql: SqlDialect) -> None:
        self._keep, self._steps, self._sql = keep, list[str](), sql
        carried = {"place": "ROW_NUMBER() OVER ()"} | {f"kept{k}": f"t.{sql.name(name)}" for k, name in enumerate(keep)}
        self.carried = ", ".join(carried)
        self._add([f"{value} AS {name}" for name, value in (carried | inputs).items()], f"{table} AS t")

    @property
    def last(self) -> str:
        return f"stumpwise_step{len(self._steps)}"

    def _add(self, columns: Sequence[str], source: str) -> None:
        self._steps.append(self._select(columns, source))

    def _select(self, columns: Sequence[str], source: str) -> str:
        if len(columns) + len(self._keep) > (most := self._sql.most_columns):
            raise ValueError(f"the query would need {len(columns):,} columns, and the limit is {most:,}")
        return "SELECT\n  " + ",\n  ".join(columns) + f"\nFROM {source}"

    def step(self, columns: dict[str, str], rest: str = "") -> None:
        named = [name if name == value else f"{value} AS {name}" for name, value in columns.items()]
        self._add([self.carried, *named], self.last + rest)

    def finish(self, answers: dict[str, str]) -> str:
        kept = [(name, f"kept{k}") for k, name in enumerate(self._keep)]
        columns = [f"{value} AS {self._sql.name(name)}" for name, value in (*kept, *answers.items())]
        steps = [self._sql.step(f"stumpwise_step{k}", step) for k, step in enumerate(self._steps, 1)]
        return "WITH " + ",\n".join(steps) + f"\n{self._select(columns, self.last)}\nORDER BY {self.last}.place\n"


def to_sql(
    model: Portable, table: str, keep: Sequence[str], sql: SqlDialect, card: Card | None = None, n_reasons: int = 0
) -> str:
    """`table` may be qualified with dots. `card` is the model's, if it is a scorecard."""
    _refuse_lookalikes(model, sql)
    query, link = _features(model, table, keep, sql), model.link
    if card:
        for columns in card_steps(card, n_reasons, sql):
            query.step(columns)
    elif link.combine == "median":
        _median(query, model, sql)
    else:
        _scores(query, model, sql)
    if link.combine == "vote":
        _tally(query, link)
    answers = {"prediction": "s0"} if not link.task.has_classes else _classify(query, link, model.labels, sql)
    if card:
        answers |= _unchanged(point_columns(n_reasons))
    kind = "scorecard" if card else f"{link.algorithm.name} model"
    return f"-- A {kind}, exported by stumpwise for {sql.title}.\n{query.finish(answers)}"


def _features(model: Portable, table: str, keep: Sequence[str], sql: SqlDialect) -> _Query:
    """A query whose last step has a column x0, x1, … for each feature that the trees read."""
    texts = [Words(model, j, sql) for j in model.words]
    columns = {f"x{j}": Cell(column, model.readings[j], sql).read() for j, column in model.inputs.items()}
    columns |= {text.name: text.read() for text in texts}
    query = _Query(".".join(map(sql.name, table.split("."))), keep, columns, sql)
    for text in texts:
        del columns[text.name]
        for step in (*text.steps(), text.features()):
            query.step(_unchanged(columns) | step)
        columns |= step
    return query


def _refuse_lookalikes(model: Portable, sql: SqlDialect) -> None:
    seen: dict[bytes, str] = {}
    read = [*(column.name for column in model.inputs.values()), *map(model.schema.name, model.words)]
    used = set(map(sql.folded_name, read))
    for name in (*(model.schema.names or ()), *read):
        if (key := sql.folded_name(name)) in used and seen.setdefault(key, name) != name:
            raise ValueError(f"the columns {seen[key]!r} and {name!r} would have one name in {sql.title}")


def _scores(query: _Query, model: Portable, sql: SqlDialect) -> None:
    terms = [[sql.number(base)] for base in model.link.base]
    for tree in tree_terms(model, sql):
        for score, term in tree.items():
            terms[score].append(term)
    query.step({f"s{score}": total(own) for score, own in enumerate(terms)})


def _median(query: _Query, model: Portable, sql: SqlDialect) -> None:
    """A row for each row and tree; then the least value whose running weight reaches half."""
    terms, size = [tree[0] for tree in tree_terms(model, sql)], math.isqrt(len(model.weights)) + 1
    cases = [f"\n    WHEN tree = {k} THEN {term}" for k, term in enumerate(terms)]
    groups = [
        f"WHEN tree < {at + size} THEN CASE{''.join(cases[at : at + size])} END" for at in range(0, len(cases), size)
    ]
    rows = ", ".join(f"{sql.row}({k}, {sql.number(weight)})" for k, weight in enumerate(model.weights))
    trees = f"(WITH trees(tree, weight) AS (VALUES {rows}) SELECT * FROM trees) AS trees"
    query.step({"weight": "weight", "said": f"CASE {' '.join(groups)} END"}, f" CROSS JOIN {trees}")
    query.step({"said": "said", "running": "SUM(weight) OVER (PARTITION BY place ORDER BY said)"})
    query.step({"s0": "MIN(said)"}, f" WHERE running >= {sql.number(model.weights.sum() / 2)} GROUP BY {query.carried}")


def _tally(query: _Query, link: Link) -> None:
    count = len(link.classes)
    wins, margins = [list[str]() for _ in range(count)], [list[str]() for _ in range(count)]
    for score, pair in enumerate(link.pairs()):
        for k, test, sign in zip(pair, ("<=", ">"), ("-", ""), strict=True):
            wins[k].append(f"CASE WHEN s{score} {test} 0 THEN 1 ELSE 0 END")
            margins[k].append(f"{sign}s{score}")
    query.step({f"{name}{k}": total(terms[k]) for name, terms in (("w", wins), ("m", margins)) for k in range(count)})
    query.step({f"s{k}": f"w{k} + m{k} / (3 * (ABS(m{k}) + 1))" for k in range(count)})


def _unchanged(names: Iterable[str]) -> dict[str, str]:
    return {name: name for name in names}


def _greatest(names: Sequence[str]) -> str:
    cases = [
        f"WHEN {' AND '.join(f'{name} >= {other}' for other in names[k + 1 :])} THEN {name}"
        for k, name in enumerate(names[:-1])
    ]
    return f"CASE {' '.join(cases)} ELSE {names[-1]} END" if cases else names[0]


def _logit(score: str, link: Link, sql: SqlDialect) -> str:
    """The offset may bring a row to even odds, but not past them."""
    scaled = f"{sql.number(link.temperature)} * {score}"
    if not link.offset:
        return scaled
    moved, faint = f"{scaled} + {sql.number(link.offset)}", f"{scaled} * {sql.number(FAINT)}"
    return f"CASE WHEN ({scaled} > 0) = ({moved} > {faint}) THEN {moved} ELSE {faint} END"


def _classify(query: _Query, link: Link, labels: Sequence[Any], sql: SqlDialect) -> dict[str, str]:
    def logistic(score: str, sign: int = 1) -> str:
        odds = sql.exp(f"{-sign} * ({_logit(score, link, sql)})")
        return f"1 / (1 + {odds})"

    scores = [f"s{k}" for k in range(len(labels))]
    if link.task.many_labels:
        names = [label if isinstance(label, str) else f"label_{k}" for k, label in enumerate(labels, 1)]
        named = dict(zip(names, scores, strict=True))
        answers = {name: f"CASE WHEN {score} > 0 THEN 1 ELSE 0 END" for name, score in named.items()}
        chances = {f"probability_{name}": logistic(score) for name, score in named.items()}
        if clashing := answers.keys() & chances.keys():
            raise ValueError(f"the label {min(clashing)!r} has the name of another label's probability")
        return answers | chances
    if len(labels) == 2:
        first, second = map(sql.literal, labels)
        choice = f"CASE WHEN s0 > {sql.number(link.cut)} THEN {second} ELSE {first} END"
        shares = [logistic("s0", -1), logistic("s0")]
    else:
        leaders, level = scores, 0
        while len(leaders) > 1:
            level += 1
            best = {f"top{level}_{at}": _greatest(leaders[at : at + _GROUP]) for at in range(0, len(leaders), _GROUP)}
            query.step(_unchanged(scores) | best)
            leaders = list(best)
        cases = " ".join(f"WHEN {score} THEN {sql.literal(label)}" for score, label in zip(scores, labels, strict=True))
        temperature = sql.number(link.temperature)
        odds = {f"e{k}": sql.exp(f"{temperature} * ({score} - {leaders[0]})") for k, score in enumerate(scores)}
        query.step({"choice": f"CASE {leaders[0]} {cases} END"} | odds)
        query.step(_unchanged(["choice", *odds]) | {"total": total(list(odds))})
        choice, shares = "choice", [f"{name} / total" for name in odds]
    return {"prediction": choice} | {f"probability_{label}": share for label, share in zip(labels, shares, strict=True)}
