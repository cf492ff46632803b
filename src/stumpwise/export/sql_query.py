"""A model as one SELECT statement."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from stumpwise.cards import point_columns
from stumpwise.cards.card import Card
from stumpwise.core.model import Link
from stumpwise.core.temperature import FAINT
from stumpwise.export.portable import Portable
from stumpwise.export.sql_cards import card_steps
from stumpwise.export.sql_dialects import SqlDialect
from stumpwise.export.sql_inputs import Cell
from stumpwise.export.sql_trees import total, tree_terms
from stumpwise.export.sql_words import Words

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
