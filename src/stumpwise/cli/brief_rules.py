"""As much of a model's rules as belongs on the first screen."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from stumpwise.core.model import Model
from stumpwise.inspection.formatting import aligned, counted, reads_as_curves
from stumpwise.inspection.rules import Describer, alphas, rules, strengths
from stumpwise.tree.forest import Forest, Tree

_EVERY_ROUND = 12  # a textbook's run of up to so many is shown whole
_STRONGEST = 5
_STUMP = 3  # nodes


def _by_round(model: Model) -> str:
    rows = [
        [str(rule.round), f"{error:.4f}", f"{rule.alpha:.4f}", rule.text]
        for rule, error in zip(rules(model, most_names=_STRONGEST), model.errors, strict=True)
    ]
    heading = (
        f"Each round's rule, its weighted error ε and its weight α. {model.link.algorithm.voting_note(model.link)}"
    )
    return f"{heading}\n{aligned([['round', 'ε', 'α', 'rule'], *rows], '>>><')}"


def _identity(stump: Tree, voting: bool) -> tuple[object, ...]:
    """What stumps share if they add up to one. Those that vote with a weight must also vote alike."""
    root, votes = stump.nodes[0], stump.leaf_votes
    categories = stump.sets[root["category_set"]].tobytes() if root["category_set"] >= 0 else b""
    test = (int(root["column"]), root["threshold"].tobytes(), bool(root["missing_left"]), categories)
    return *(test if len(stump.nodes) > 1 else ()), votes.outputs.tobytes(), voting and np.sign(votes.values).tobytes()


def merged_stumps(model: Model) -> tuple[Model, list[int]]:
    """The same sum with each stump once, and how many of the model's each stands for. It has no rounds to replay."""
    alike, voting = defaultdict(list), alphas(model) is not None
    stumps = list(model.learners)
    for number, stump in enumerate(stumps):
        alike[_identity(stump, voting)].append(number)
    merged = []
    for numbers in alike.values():
        first, total = stumps[numbers[0]], sum(stumps[k].leaf_votes.values for k in numbers)
        merged.append(first._replace(leaf_votes=first.leaf_votes._replace(values=total)))
    weights = np.array([model.weights[numbers].sum() for numbers in alike.values()])
    return replace(model, learners=Forest.join(merged), weights=weights), list(map(len, alike.values()))


def _strongest(model: Model) -> str:
    merged, repeats = merged_stumps(model)
    describer, alpha = Describer(merged), alphas(merged)
    shown = np.argsort(-strengths(merged), kind="stable")[:_STRONGEST].tolist()
    rows = [["rounds", "α", "rule"]]
    rows += [[f"{repeats[k]:,}", "" if alpha is None else f"{alpha[k]:.4f}", describer.text(k)] for k in shown]
    which = counted(len(repeats), "rule")
    if len(shown) < len(repeats):
        which = f"The {len(shown)} strongest of {which}"
    table = aligned((row[::2] for row in rows), "><") if alpha is None else aligned(rows, ">><")
    return f"{which}, with repeats added up. A missing value fails every test.\n{table}"


def brief_rules(model: Model) -> str:
    """A card, a short run or the strongest stumps. Trees and curves take pages, so they are only pointed to."""
    if model.card:
        return str(rules(model))
    forest = model.learners
    if reads_as_curves(model):
        return "`stumpwise explain MODEL` shows each column's term, and --report FILE.html draws them."
    if not isinstance(forest, Forest) or np.diff(forest.starts).max() > _STUMP or model.link.combine == "median":
        return "`stumpwise explain MODEL` shows its trees, and --report FILE has them all."
    return _by_round(model) if len(forest) <= _EVERY_ROUND and alphas(model) is not None else _strongest(model)
