"""A model as one SELECT statement.

The statement is a chain of steps (common table expressions), each of which reads the one before:

    the table's cells -> features x0, x1, … -> raw scores s0, s1, … -> the prediction and probabilities

`sql_inputs` writes the first link, and `sql_dialects` whatever differs between databases. A tree is a CASE. Databases
limit how deeply expressions nest and how many columns a step has, which shapes most of what follows.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from stumpwise.additive.card import Card, point_columns
from stumpwise.data import calendar
from stumpwise.data.categories import in_either_precision
from stumpwise.export.portable import Portable
from stumpwise.export.sql_dialects import SqlDialect
from stumpwise.export.sql_inputs import ColumnReader, WordReader
from stumpwise.models.model import Link
from stumpwise.models.temperature import LEAST_LOGIT_SHARE
from stumpwise.models.terms import Term

_DEEPEST = 5  # CASE within CASE; SQLite's parser can have as few as 100 places on its stack
_TERMS_PER_SUM = 40  # before it is bracketed; an expression may be 1,000 deep
_VALUES_PER_MAXIMUM = 8  # one CASE finds their greatest; the databases have no function for it in common


class _Query:
    """Steps that each read the one before, passing on the row's place and the user's own columns."""

    def __init__(self, table: str, keep: Sequence[str], inputs: dict[str, str], sql: SqlDialect) -> None:
        self._keep, self._sql = keep, sql
        self._steps: list[str] = []
        carried = {"place": "ROW_NUMBER() OVER ()"} | {f"kept{k}": f"t.{sql.name(name)}" for k, name in enumerate(keep)}
        self.carried = ", ".join(carried)
        self._add([f"{value} AS {name}" for name, value in (carried | inputs).items()], f"{table} AS t")

    @property
    def last(self) -> str:
        return f"stumpwise_step{len(self._steps)}"

    def _add(self, columns: Sequence[str], source: str) -> None:
        self._steps.append(self._select(columns, source))

    def _select(self, columns: Sequence[str], source: str) -> str:
        most = self._sql.most_columns
        if len(columns) + len(self._keep) > most:
            raise ValueError(f"the query would need {len(columns):,} columns, and the limit is {most:,}")
        return "SELECT\n  " + ",\n  ".join(columns) + f"\nFROM {source}"

    def step(self, columns: dict[str, str], rest: str = "") -> None:
        """Add a step with these expressions, by name. `rest` follows its FROM clause."""
        named = [name if name == value else f"{value} AS {name}" for name, value in columns.items()]
        self._add([self.carried, *named], self.last + rest)

    def finish(self, outputs: dict[str, str]) -> str:
        """The whole statement, which returns the user's columns and then these."""
        kept = [(name, f"kept{k}") for k, name in enumerate(self._keep)]
        columns = [f"{value} AS {self._sql.name(name)}" for name, value in (*kept, *outputs.items())]
        steps = [self._sql.step(f"stumpwise_step{k}", step) for k, step in enumerate(self._steps, 1)]
        return "WITH " + ",\n".join(steps) + f"\n{self._select(columns, self.last)}\nORDER BY {self.last}.place\n"


def to_sql(
    model: Portable, table: str, keep: Sequence[str], sql: SqlDialect, card: Card | None = None, n_reasons: int = 0
) -> str:
    """`table` may be qualified with dots. `card` is the model's, if it is a scorecard."""
    _check_distinct_names(model, sql)
    query, link = _features(model, table, keep, sql), model.link
    if card:
        for columns in _card_steps(card, n_reasons, sql):
            query.step(columns)
    elif link.combine == "median":
        _median(query, model, sql)
    else:
        _scores(query, model, sql)
    if link.combine == "vote":
        _count_wins(query, link)
    outputs = _classify(query, link, model.labels, sql) if link.task.has_classes else {"prediction": _amount(link, sql)}
    if card:
        good, bad = (sql.literal(model.labels[k]) for k in (1 - card.bad, card.bad))
        outputs["prediction"] = f"CASE WHEN points >= {card.least_approved} THEN {good} ELSE {bad} END"
        outputs |= _pass_through(point_columns(n_reasons))
    kind = "scorecard" if card else f"{link.algorithm.name} model"
    return f"-- A {kind}, exported by stumpwise for {sql.title}.\n{query.finish(outputs)}"


def _features(model: Portable, table: str, keep: Sequence[str], sql: SqlDialect) -> _Query:
    """A query whose last step has a column x0, x1, … for each feature that the trees read."""
    texts = [WordReader(model, j, sql) for j in model.words]
    columns = {f"x{j}": ColumnReader(column, model.text_rules[j], sql).read() for j, column in model.inputs.items()}
    columns |= {text.name: text.read() for text in texts}
    query = _Query(".".join(map(sql.name, table.split("."))), keep, columns, sql)
    for step in _calendar_steps(model):
        query.step(_pass_through(columns) | step)
        columns |= step
    for text in texts:
        del columns[text.name]  # the text is carried along only until its words have been found
        for step in (*text.steps(), text.features()):
            query.step(_pass_through(columns) | step)
        columns |= step
    return query


def _calendar_steps(model: Portable) -> Iterator[dict[str, str]]:
    """The columns that each step adds, from the dates' seconds to the features of their calendars."""
    if not model.calendar:
        return
    yield {f"d{j}_seconds": f"x{j}" for j in model.calendar}
    needed = {j: calendar.steps_to(parts.values()) for j, parts in model.calendar.items()}
    for name, step in calendar.STEPS.items():
        if found := {f"d{j}_{name}": calendar.step_as_text(step, f"d{j}_") for j in needed if name in needed[j]}:
            yield found
    yield {f"x{feature}": f"d{j}_{part}" for j, parts in model.calendar.items() for feature, part in parts.items()}


def _check_distinct_names(model: Portable, sql: SqlDialect) -> None:
    """Refuse a column whose name the database cannot tell from another's, since the query might read the wrong one."""
    seen: dict[bytes, str] = {}
    read = [*(column.name for column in model.inputs.values()), *map(model.schema.name, model.words)]
    used = set(map(sql.folded_name, read))
    for name in (*(model.schema.names or ()), *read):
        key = sql.folded_name(name)
        if key in used and seen.setdefault(key, name) != name:
            raise ValueError(f"the columns {seen[key]!r} and {name!r} would have one name in {sql.title}")


def _scores(query: _Query, model: Portable, sql: SqlDialect) -> None:
    terms = [[sql.number(base)] for base in model.link.base]
    for tree in _tree_expressions(model, sql):
        for score, term in tree.items():
            terms[score].append(term)
    query.step({f"s{score}": _sum(own) for score, own in enumerate(terms)})


def _median(query: _Query, model: Portable, sql: SqlDialect) -> None:
    """AdaBoost.R2's weighted median: a row for each row and tree, then the least value whose running weight is half."""
    terms, size = [tree[0] for tree in _tree_expressions(model, sql)], math.isqrt(len(model.weights)) + 1
    cases = [f"\n    WHEN tree = {k} THEN {term}" for k, term in enumerate(terms)]
    # A CASE of CASEs finds a row's tree in about 2√n tests instead of n.
    groups = [
        f"WHEN tree < {at + size} THEN CASE{''.join(cases[at : at + size])} END" for at in range(0, len(cases), size)
    ]
    rows = ", ".join(f"{sql.row}({k}, {sql.number(weight)})" for k, weight in enumerate(model.weights))
    trees = f"(WITH trees(tree, weight) AS (VALUES {rows}) SELECT * FROM trees) AS trees"
    query.step({"weight": "weight", "said": f"CASE {' '.join(groups)} END"}, f" CROSS JOIN {trees}")
    query.step({"said": "said", "running": "SUM(weight) OVER (PARTITION BY place ORDER BY said)"})
    query.step({"s0": "MIN(said)"}, f" WHERE running >= {sql.number(model.weights.sum() / 2)} GROUP BY {query.carried}")


def _count_wins(query: _Query, link: Link) -> None:
    """One-vs-one's score for each class: its wins plus m / (3 (|m| + 1)), where m sums its margins."""
    count = len(link.classes)
    wins, margins = [list[str]() for _ in range(count)], [list[str]() for _ in range(count)]
    for score, (first, second) in enumerate(link.pairs()):
        wins[first].append(f"CASE WHEN s{score} <= 0 THEN 1 ELSE 0 END")
        wins[second].append(f"CASE WHEN s{score} > 0 THEN 1 ELSE 0 END")
        margins[first].append(f"-s{score}")
        margins[second].append(f"s{score}")
    query.step({f"w{k}": _sum(wins[k]) for k in range(count)} | {f"m{k}": _sum(margins[k]) for k in range(count)})
    query.step({f"s{k}": f"w{k} + m{k} / (3 * (ABS(m{k}) + 1))" for k in range(count)})


def _amount(link: Link, sql: SqlDialect) -> str:
    """A regressor's prediction."""
    if link.algorithm.log_link:
        return sql.exp("s0")
    return f"CASE WHEN s0 > 0 THEN s0 ELSE {sql.number(0)} END" if link.nonnegative else "s0"


def _pass_through(names: Iterable[str]) -> dict[str, str]:
    return {name: name for name in names}


def _greatest(names: Sequence[str]) -> str:
    cases = [
        f"WHEN {' AND '.join(f'{name} >= {other}' for other in names[k + 1 :])} THEN {name}"
        for k, name in enumerate(names[:-1])
    ]
    return f"CASE {' '.join(cases)} ELSE {names[-1]} END" if cases else names[0]


def _logit(score: str, link: Link, sql: SqlDialect) -> str:
    """A raw score as log odds. The offset may bring a row to even odds, but not past them."""
    scaled = f"{sql.number(link.temperature)} * {score}"
    if not link.offset:
        return scaled
    moved, faint = f"{scaled} + {sql.number(link.offset)}", f"{scaled} * {sql.number(LEAST_LOGIT_SHARE)}"
    return f"CASE WHEN ({scaled} > 0) = ({moved} > {faint}) THEN {moved} ELSE {faint} END"


def _classify(query: _Query, link: Link, labels: Sequence[Any], sql: SqlDialect) -> dict[str, str]:
    """A classifier's output columns, by name. For more than two classes it adds the steps of a softmax."""

    def logistic(score: str, sign: int = 1) -> str:
        odds = sql.exp(f"{-sign} * ({_logit(score, link, sql)})")
        return f"1 / (1 + {odds})"

    scores = [f"s{k}" for k in range(len(labels))]
    if link.task.many_labels:
        names = [label if isinstance(label, str) else f"label_{k}" for k, label in enumerate(labels, 1)]
        named = dict(zip(names, scores, strict=True))
        outputs = {name: f"CASE WHEN {score} > 0 THEN 1 ELSE 0 END" for name, score in named.items()}
        chances = {f"probability_{name}": logistic(score) for name, score in named.items()}
        if clashing := outputs.keys() & chances.keys():
            raise ValueError(f"the label {min(clashing)!r} has the name of another label's probability")
        return outputs | chances
    if len(labels) == 2:
        first, second = map(sql.literal, labels)
        choice = f"CASE WHEN s0 > {sql.number(link.cut)} THEN {second} ELSE {first} END"
        shares = [logistic("s0", -1), logistic("s0")]
    else:
        # Find the greatest score, a group at a time. It names the class, and taking it off keeps EXP in range.
        leaders, level = scores, 0
        while len(leaders) > 1:
            level += 1
            best = {
                f"top{level}_{at}": _greatest(leaders[at : at + _VALUES_PER_MAXIMUM])
                for at in range(0, len(leaders), _VALUES_PER_MAXIMUM)
            }
            query.step(_pass_through(scores) | best)
            leaders = list(best)
        cases = " ".join(f"WHEN {score} THEN {sql.literal(label)}" for score, label in zip(scores, labels, strict=True))
        temperature = sql.number(link.temperature)
        odds = {f"e{k}": sql.exp(f"{temperature} * ({score} - {leaders[0]})") for k, score in enumerate(scores)}
        query.step({"choice": f"CASE {leaders[0]} {cases} END"} | odds)
        query.step(_pass_through(["choice", *odds]) | {"total": _sum(list(odds))})
        choice, shares = "choice", [f"{name} / total" for name in odds]
    return {"prediction": choice} | {f"probability_{label}": share for label, share in zip(labels, shares, strict=True)}


# Trees as expressions.


class _SqlSplit(NamedTuple):
    tests: tuple[str, str]  # each holds exactly for the rows that go to that side
    sides: tuple["_Subtree", "_Subtree"]
    size: int  # its leaves


_Subtree: TypeAlias = _SqlSplit | float


def _sum(terms: Sequence[str]) -> str:
    """The sum of these expressions, in brackets of a few at a time so that it stays shallow."""
    if len(terms) > _TERMS_PER_SUM:
        return _sum([f"({_sum(terms[at : at + _TERMS_PER_SUM])})" for at in range(0, len(terms), _TERMS_PER_SUM)])
    return "\n    + ".join(terms)


def _tests(model: Portable, index: int, sql: SqlDialect) -> tuple[str, str]:
    """The conditions under which a row goes left and right at a split. `usual` is the side of missing values."""
    node = model.forest.nodes[index]
    x = f"x{node['column']}"
    if node["category_set"] >= 0:
        # A mark for each category. With IN, DuckDB would plan a join for every split.
        members = set(model.members(node))
        marks = "".join("1" if code in members else "0" for code in range(max(members, default=0) + 1))
        mark = f"SUBSTR('{marks}', {x} + 1, 1)"
        usual, other = f"{mark} <> '1'", f"{mark} = '1'"
    elif node["threshold"] == math.inf and not node["missing_left"]:
        return f"{x} IS NOT NULL", f"{x} IS NULL"
    else:
        threshold = sql.number(node["threshold"])
        left, right = f"{x} <= {threshold}", f"{x} > {threshold}"
        usual, other = (left, right) if node["missing_left"] else (right, left)
    usual = f"({usual} OR {x} IS NULL)"
    return (usual, other) if node["missing_left"] else (other, usual)


def _size(tree: _Subtree) -> int:
    return tree.size if isinstance(tree, _SqlSplit) else 1


def _join(tests: tuple[str, str], left: _Subtree, right: _Subtree) -> _Subtree:
    """A split between two subtrees, or one leaf if both sides are the same leaf."""
    if not isinstance(left, _SqlSplit) and left == right:
        return left
    return _SqlSplit(tests, (left, right), _size(left) + _size(right))


def _tree_expressions(model: Portable, sql: SqlDialect) -> Iterator[dict[int, str]]:
    """For each tree, an expression for each score that it adds to."""
    forest = model.forest
    columns, outputs = forest.nodes["column"].tolist(), forest.nodes["output"].tolist()
    children = model.children().tolist()
    for start, stop in zip(forest.starts[:-1].tolist(), forest.starts[1:].tolist(), strict=True):
        parts: dict[int, dict[int, _Subtree]] = {}  # by node and score. Children come after parents, so go backwards
        for index in reversed(range(start, stop)):
            if columns[index] < 0:
                parts[index] = dict(enumerate(forest.values[index].tolist(), outputs[index]))
                continue
            left, right = parts.pop(children[index]), parts.pop(children[index] + 1)
            tests = _tests(model, index, sql)
            parts[index] = {k: _join(tests, left.get(k, 0.0), right.get(k, 0.0)) for k in left | right}
        yield {score: _expression(tree, 1, sql) for score, tree in parts[start].items()}


def _expression(tree: _Subtree, depth: int, sql: SqlDialect) -> str:
    if not isinstance(tree, _SqlSplit):
        return sql.number(tree)
    cases = [
        f"WHEN {' AND '.join(tests)} THEN {value}" if tests else f"ELSE {value}"
        for tests, value in _cases(tree, [], depth, sql)
    ]
    return f"CASE {' '.join(cases)} END"


def _cases(tree: _Subtree, tests: list[str], depth: int, sql: SqlDialect) -> Iterator[tuple[list[str], str]]:
    """The branches of one CASE, each as its conditions and its result.

    A split's smaller side becomes a branch, and its larger side goes on in the same CASE. So the nesting grows only
    with the logarithm of the leaves. Past `_DEEPEST` even the smaller side is not nested: its conditions are joined by
    AND.
    """
    while isinstance(tree, _SqlSplit):
        side = 1 if _size(tree.sides[1]) < _size(tree.sides[0]) else 0
        if depth < _DEEPEST:
            yield [*tests, tree.tests[side]], _expression(tree.sides[side], depth + 1, sql)
        else:
            yield from _cases(tree.sides[side], [*tests, tree.tests[side]], depth, sql)
        tree = tree.sides[1 - side]
    yield tests, sql.number(tree)


# A scorecard: a CASE for each column, and the reasons that follow from them. The query adds up the card's own whole
# points, so that it can be checked against the printed card.


def _points(term: Term, sql: SqlDialect) -> str:
    """The points that a row gets for one column."""
    (axis,) = term.axes
    *points, if_missing = term.values[:, 0].astype(int).tolist()
    x = f"x{axis.feature}"
    if len({*points, if_missing}) == 1:  # the query does not read such a column
        return str(if_missing)
    if axis.groups is not None:
        listed = " ".join(f"WHEN {code} THEN {points[place]}" for code, place in enumerate(axis.groups.tolist()))
        return f"CASE {x} {listed} ELSE {if_missing} END"
    assert axis.edges is not None
    cases = [f"WHEN {x} IS NULL THEN {if_missing}"]
    for codes, own in zip(axis.special, points[axis.n_ordinary :], strict=True):
        for low, high in (map(sql.number, (min(forms), max(forms))) for forms in map(in_either_precision, codes)):
            cases.append(f"WHEN {x} {f'= {low}' if low == high else f'BETWEEN {low} AND {high}'} THEN {own}")
    cases += [f"WHEN {x} <= {sql.number(edge)} THEN {own}" for edge, own in zip(axis.edges, points, strict=False)]
    return f"CASE {' '.join(cases)} ELSE {points[axis.n_ordinary - 1]} END"


def _rank(k: int, count: int) -> str:
    """Of column k among a row's shortfalls, from 1. The earlier column wins a tie.

    It is negative if the column is not below its average, and NULL if the row has its best points.
    """
    ahead = [f"CASE WHEN short{j} >= short{k} THEN 1 ELSE 0 END" for j in range(k)]
    ahead += [f"CASE WHEN short{j} > short{k} THEN 1 ELSE 0 END" for j in range(k + 1, count)]
    return f"CASE WHEN short{k} > 0 THEN 1 WHEN short{k} <= 0 THEN -1 END * ({_sum(['1', *ahead])})"


def _card_steps(card: Card, n_reasons: int, sql: SqlDialect) -> list[dict[str, str]]:
    """The columns of each step, from the inputs to the raw score `s0` and the `point_columns`, as `Card` finds them."""
    count = len(card.columns)
    steps = [{f"p{k}": _points(term, sql) for k, term in enumerate(card.columns)}]
    steps.append({"points": _sum([str(card.start), *steps[0]])})
    last = {"s0": f"{sql.number(card.point)} * (points - {sql.number(card.scale.even)})", "points": "points"}
    if not n_reasons:
        return [*steps, last]
    for k, (best, average) in enumerate(zip(card.best.tolist(), card.averages.tolist(), strict=True)):
        steps[-1][f"short{k}"] = f"CASE WHEN p{k} < {best} THEN {average} - 100 * p{k} END"
    steps.append({"points": "points"} | {f"rank{k}": _rank(k, count) for k in range(count)})

    def name_at(rank: int) -> str:
        cases = " ".join(f"WHEN rank{k} THEN {sql.literal(name)}" for k, name in enumerate(card.names))
        return f"CASE {rank} {cases} END"

    last |= {reason: name_at(rank) for rank, reason in enumerate(point_columns(n_reasons)[1:], 1)}
    last["reason_1"] = f"COALESCE({name_at(1)}, CASE WHEN points < {card.least_approved} THEN {name_at(-1)} END)"
    return [*steps, last]
