"""A model's learners in words, as `model.rules()` and the trace show them.

Tests are worded so that a missing value, or a category that training never saw, fails them. That is why some read
x > 3 and others x ≤ 3. A split whose leaves all read alike is left out, so a stump may read "always benign".
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

import numpy as np

from stumpwise.data.schema import Schema
from stumpwise.inspection import formatting, terms
from stumpwise.inspection.formatting import TableData, Tabular, TextTable
from stumpwise.inspection.partial_dependence import Curves
from stumpwise.inspection.scorecard import Scorecard, decision_rule, has_scorecard, scorecard
from stumpwise.models.model import Model
from stumpwise.runtime.types import Array, Record
from stumpwise.tree.forest import Forest, Tree

_BRIEF_NAMES = 5  # categories or classes named in one test or vote, where there is little room


class Rule(NamedTuple):
    """One learner in words.

    Attributes
    ----------
    round : int
        Counted from 1. For a term, its place by strength.
    alpha : float or None
        The textbook's weight. None where each leaf has a vote of its own.
    text : str
        One line for a stump, and more for a tree or a term.
    """

    round: int
    alpha: float | None
    text: str


@dataclass(frozen=True, repr=False)
class Rules(Sequence[Rule], Tabular):
    """A model's learners in words, as a sequence of `Rule`.

    It prints as a table, followed by the scorecard if there is one that fits a page. A searched, blended or additive
    model has a rule for each term, and a `ScorecardClassifier` prints as its card.

    Attributes
    ----------
    learners : list of Rule
        The sequence's items.
    heading : str
        How to read them.
    scorecard : Scorecard or None
        For all the learners of a model of stumps.

    See Also
    --------
    stumpwise.AdaBoostClassifier.rules : Makes one.

    Examples
    --------
    >>> from stumpwise import AdaBoostClassifier
    >>> X, y = [[x] for x in range(10)], list("aaabbbaaab")
    >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
    >>> model.rules()[0].text
    'if x0 ≤ 2.5 then a, else b'
    """

    learners: list[Rule]
    heading: str
    scorecard: Scorecard | None = None

    def __len__(self) -> int:
        return len(self.learners)

    @overload
    def __getitem__(self, index: int) -> Rule: ...

    @overload
    def __getitem__(self, index: slice) -> list[Rule]: ...

    def __getitem__(self, index: int | slice) -> Rule | list[Rule]:
        return self.learners[index]

    def table(self) -> str:
        """Lay the rules out, without the heading and the scorecard.

        Returns
        -------
        str
            Aligned lines of text.
        """
        rows = [["round", "alpha", "rule"]]
        for rule in self.learners:
            first, *rest = rule.text.split("\n")
            rows += [[str(rule.round), f"{rule.alpha or 0:.4f}", first], *(["", "", line] for line in rest)]
        if self.learners[0].alpha is None:
            return formatting.align_table((row[::2] for row in rows), "><")
        return formatting.align_table(rows, ">><")

    def _parts(self) -> Iterator[str | TextTable]:
        data = self._data()
        cells = [[f"{value:.4f}" if name == "alpha" else str(value) for value in data[name]] for name in data]
        yield self.heading
        yield TextTable([list(data), *zip(*cells, strict=True)], ">" * (len(data) - 1) + "<")
        if self.scorecard and self.scorecard.fits_a_page:
            yield from self.scorecard._parts()

    def _data(self) -> TableData:
        weights = [rule.alpha for rule in self if rule.alpha is not None]
        alpha = {"alpha": weights} if weights else {}
        return {"round": [rule.round for rule in self], **alpha, "rule": [rule.text for rule in self]}

    def __repr__(self) -> str:
        card = [str(self.scorecard)] if self.scorecard and self.scorecard.fits_a_page else []
        return "\n\n".join([self.heading, self.table(), *card])


class _TermRules(Rules):
    """The rules of a model that reads as curves: a summary of each term, or a whole scorecard."""

    def table(self) -> str:
        return "\n\n".join(rule.text for rule in self.learners)

    def _parts(self) -> Iterator[str | TextTable]:
        return self.scorecard._parts() if self.scorecard else super()._parts()

    def __repr__(self) -> str:
        return str(self.scorecard) if self.scorecard else super().__repr__()


def rules(model: Model, strongest: int | None = None, most_names: int | None = None, trees: bool = False) -> Rules:
    """All the terms or learners, or only so many of the strongest. `trees` asks for the learners of any model."""
    if strongest is not None and strongest < 1:
        raise ValueError(f"strongest must be at least 1, not {strongest}")
    if trees and not model.n_rounds:
        raise ValueError("this model has no trees: its terms are the whole of it")
    if formatting.reads_as_curves(model) and not trees:
        return term_rules(model, terms.terms_of_model(model), strongest)
    numbers: Sequence[int] = range(len(model.weights))
    if strongest is not None:
        numbers = np.argsort(-learner_strengths(model), kind="stable")[:strongest].tolist()
    if not most_names:
        most_names = None if strongest is None else _BRIEF_NAMES
    alpha, describer = alphas(model), LearnerDescriber(model, most_names)
    learners = [
        Rule(int(model.rounds[k]) + 1, None if alpha is None else float(alpha[k]), describer.text(k)) for k in numbers
    ]
    card = scorecard(model) if strongest is None and has_scorecard(model) else None
    return Rules(learners, _heading(model, len(learners)), card)


def term_rules(model: Model, found: Curves, strongest: int | None) -> Rules:
    """A rule for each of the terms `found`, or for so many of the strongest."""
    learners = [Rule(k, None, terms.term_summary(model, term)) for k, term in enumerate(found.terms[:strongest], 1)]
    card = scorecard(model) if strongest is None and model.card else None
    return _TermRules(learners, terms.terms_heading(model, found, len(learners)), card)


def _heading(model: Model, shown: int) -> str:
    link, total = model.link, len(model.weights)
    which = formatting.count_of(total, "learner") if shown == total else f"The {shown} strongest of {total:,} learners"
    how = link.algorithm.voting_note(link)
    if model.terms:
        how += " The terms of an additive model add to that too."
    if link.threshold is not None:
        how += f" {decision_rule(model)}"
    if isinstance(model.learners, Forest):
        how += " A missing value fails every test."
    return f"{which}. {how}"


def alphas(model: Model) -> Array | None:
    """Each learner's weight on the textbook's scale, unless the algorithm has no such weight."""
    return model.link.algorithm.alphas(model.link, model.weights)


def learner_strengths(model: Model) -> Array:
    """How far each learner moves the scores: its alpha, or its root mean square vote."""
    alpha, forest = alphas(model), model.learners
    if alpha is not None:
        return alpha
    if not isinstance(forest, Forest):
        return model.weights
    return np.sqrt(np.add.reduceat(forest.nodes["weight"] * np.square(forest.values).mean(axis=1), forest.starts[:-1]))


class _SplitDescriber:
    """Puts a forest's splits into words. Lists of categories are cut after `most_categories`."""

    def __init__(self, schema: Schema, forest: Forest, most_categories: int | None) -> None:
        self._schema, self._forest, self._most = schema, forest, most_categories
        self._known_sides: dict[int, dict[float, tuple[str, str]]] = {}

    def _sides(self, j: int, value: float) -> tuple[str, str]:
        """A column's thresholds are formatted together, since they must have the digits to tell them apart."""
        if j not in self._known_sides:
            nodes = self._forest.nodes
            values = np.unique(nodes["threshold"][nodes["column"] == j]).tolist()
            self._known_sides[j] = dict(
                zip(values, formatting.threshold_sides(values, self._schema.kind(j)), strict=True)
            )
        return self._known_sides[j][value]

    def test(self, node: Record, ascending: bool) -> tuple[str, bool]:
        """A test that a missing value fails, and whether rows that pass it go left.

        With `ascending`, for a column that has no missing values, a threshold is always put as the textbook's `≤`.
        """
        j, schema = int(node["column"]), self._schema
        name, left = formatting.feature_name(schema, j), not node["missing_left"]
        if schema.kind(j) == "word":  # whose name is its test
            return name, False
        if node["category_set"] >= 0:
            goes_left = np.unpackbits(self._forest.sets[node["category_set"]], bitorder="little")
            sides = zip(schema.categories[j], goes_left, strict=False)
            passing = [formatting.printable(category) for category, bit in sides if bit == left]
            members = passing[0] if len(passing) == 1 else f"one of {{{formatting.join_names(passing, self._most)}}}"
            return f"{name} is {members}", left
        if node["threshold"] == np.inf and left:
            return f"{name} is not missing", True
        below, above = self._sides(j, float(node["threshold"]))
        if left or ascending:
            return f"{name} {below}", True
        return f"{name} {above}", False


class LearnerDescriber:
    """Puts one model's learners into words. Lists of categories and classes are cut after `most_names`."""

    def __init__(self, model: Model, most_names: int | None = _BRIEF_NAMES) -> None:
        self._model, self._link, self._most = model, model.link, most_names
        self._classes, self._scores = formatting.class_names(model), formatting.score_names(model)
        self._pairs = list(model.link.pairs()) if model.link.combine == "vote" else []
        if isinstance(model.learners, Forest):
            self._tests = _SplitDescriber(model.schema, model.learners, self._most)

    def _sides(self, output: int) -> Sequence[str]:
        """What a score's negative and positive votes are for."""
        if self._pairs:
            return [self._classes[k] for k in self._pairs[output]]
        if self._link.task.one_class_each and len(self._scores) == 1:
            return self._classes[0], self._classes[-1]
        return f"not {self._scores[output]}", self._scores[output]

    def _vote(self, values: Array, output: int) -> str:
        link = self._link
        if link.task.has_classes and link.algorithm.discrete and not values.any():
            return "no vote"  # outside the box of a correction
        if np.isnan(values[0]):
            return "(withheld)"  # by a report, since the leaf would show a row's target
        if not link.task.has_classes:
            return formatting.format_number(values[0]) if link.combine == "median" else f"{values[0]:+z.5g}"
        if len(values) > 1 and link.algorithm.discrete:
            return f"{{{formatting.join_names([self._scores[k] for k in np.flatnonzero(values > 0)], self._most)}}}"
        if len(values) > 1:
            votes = [f"{self._scores[k]} {values[k]:+z.3f}" for k in np.argsort(-values, kind="stable")]
            return f"{{{formatting.join_names(votes, self._most)}}}"
        negative, positive = self._sides(output)
        side = positive if values[0] > 0 else negative
        return side if link.algorithm.discrete else f"{values[0]:+z.4f} ({side})"

    def _uniform_votes(self, tree: Tree) -> dict[int, str]:
        """The vote of each node below which all leaves read alike."""
        votes = dict(zip(tree.leaves.tolist(), map(self._vote, *tree.leaf_votes), strict=True))
        lefts = tree.nodes["left"].tolist()
        for index in np.flatnonzero(tree.nodes["column"] >= 0)[::-1].tolist():
            if lefts[index] in votes and votes[lefts[index]] == votes.get(lefts[index] + 1):
                votes[index] = votes[lefts[index]]
        return votes

    def _branches(self, tree: Tree, index: int, ascending: bool = False) -> tuple[str, int, int]:
        """A node's test, and the nodes of the rows that pass and fail it."""
        test, passes_left = self._tests.test(tree.nodes[index], ascending)
        left = int(tree.nodes["left"][index])
        return (test, left, left + 1) if passes_left else (test, left + 1, left)

    def _lines(self, tree: Tree) -> Iterator[str]:
        """A tree as nested ifs, in which the rows that fail a test go on at the same depth."""
        votes, pending = (
            self._uniform_votes(tree),
            [(0, "", "")],
        )  # a stack, since trees can be deeper than Python's own
        while pending:
            index, indent, opening = pending.pop()
            if index in votes:
                yield f"{indent}{opening or 'always '}{votes[index]}"
                continue
            test, passed, failed = self._branches(tree, index)
            line = f"{indent}{opening}if {test}"
            if passed in votes and failed in votes:
                yield f"{line} then {votes[passed]}, else {votes[failed]}"
                continue
            yield f"{line} then {votes[passed]}" if passed in votes else f"{line}:"
            pending.append((failed, indent, "else "))
            if passed not in votes:
                pending.append((passed, indent + "    ", ""))

    def _own_learner(self, learner: Any) -> str:
        subject = f" for {self._scores[learner.first_output]}" if self._link.multi_class != "native" else ""
        return " ".join(repr(learner.estimator).split()) + subject

    def text(self, number: int) -> str:
        """A learner in full."""
        learner = self._model.learners[number]
        if not isinstance(learner, Tree):
            return self._own_learner(learner)
        subject = f"{self._scores[learner.first_output]}: " if self._pairs else ""
        return subject + "\n".join(self._lines(learner)).replace("\n", "\n" + " " * len(subject))

    def line(self, number: int, complete: Array) -> str:
        """A learner in one line, as textbooks put it. `complete` says which features have no missing values."""
        tree = self._model.learners[number]
        if not isinstance(tree, Tree):
            return self._own_learner(tree)
        subject, votes = f"{self._scores[tree.first_output]}: " if self._pairs else "", self._uniform_votes(tree)
        if 0 in votes:
            return f"{subject}always {votes[0]}"
        test, passed, failed = self._branches(tree, 0, complete[tree.nodes["column"][0]])
        if passed not in votes or failed not in votes:
            return f"{subject}{len(tree.leaves)} leaves, from {test}"
        # Between two classes, a learner that names one for the rows that pass gives the other to the rest.
        implied = self._link.task.has_classes and self._link.algorithm.discrete and tree.leaf_votes.values.shape[1] == 1
        otherwise = "" if implied and not self._link.among_classes else f", else {votes[failed]}"
        return f"{subject}{votes[passed]} if {test}{otherwise}"
