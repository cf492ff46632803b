"""From the options of `fit --additive` and `fit --card` to the way to train their model."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import polars as pl

from stumpwise import additive
from stumpwise.boosting.problem import Problem
from stumpwise.cards.training import CardOptions, train_card
from stumpwise.cli.additive import CARD_PARAMETERS
from stumpwise.cli.inputs import answer_names, table_schema
from stumpwise.cli.preparing import Prepared
from stumpwise.cli.request import Request
from stumpwise.core.model import Model
from stumpwise.io.labels import class_places
from stumpwise.io.names import find_columns, listing

_WAYS = {"up": 1, "1": 1, "+1": 1, "down": -1, "-1": -1, "0": 0}


def _by_name(wanted: str, model: Model, option: str) -> list[str]:
    """Positions count the file's columns, as in every other option."""
    file = table_schema(model)
    features = file.feature_names
    found = find_columns([wanted.strip()], list(file.file_columns) or features, option)
    if others := [name for name in found if name not in features]:
        raise ValueError(f"{option}: the model does not learn from the column {others[0]!r}")
    return found


def _signs(items: Sequence[str], model: Model) -> Iterator[tuple[str, int]]:
    entry = r"([^=]+)=\s*(up|down|[-+]?1|0)\s*(?:,|$)"
    for item in items:
        if not re.fullmatch(f"({entry})+", item, re.IGNORECASE):
            raise ValueError(f"--monotonic: {item!r} is not a list such as debt=up,age=down")
        for columns, way in re.findall(entry, item, re.IGNORECASE):
            yield from ((name, _WAYS[way.lower()]) for name in _by_name(columns, model, "--monotonic"))


def _interactions(items: Sequence[str], model: Model) -> str | int | list[tuple[str, str]]:
    if list(items) in ([], ["auto"]):
        return "auto"
    if len(items) == 1 and items[0].isdecimal():
        return int(items[0])
    pairs = []
    for part in (part for item in items for part in item.split(",")):
        if len(sides := part.split(":")) != 2:
            raise ValueError(f"--interactions: {part!r} is neither a number nor a pair such as age:income")
        firsts, seconds = (_by_name(side, model, "--interactions") for side in sides)
        pairs += [(first, second) for first in firsts for second in seconds]
    return pairs


def _bad_class(given: str | None, model: Model) -> Any:
    link = model.link
    if not link.task.one_class_each or len(link.classes) != 2:
        held = f"has {len(link.classes):,} classes" if link.task.one_class_each else f"is for {link.task.name}"
        raise ValueError(f"--card needs a target of two classes, and this one {held}; use --additive alone")
    if given is None or (place := class_places(pl.Series([given]), link.classes)[0]) is None:
        raise ValueError(
            f"--card needs --bad CLASS, the class that loses points: one of {listing(answer_names(model))}"
        )
    return link.classes.tolist()[place]


def _train(request: Request, prepared: Prepared) -> Callable[[Problem], Model]:
    chosen, model = request.additive, prepared.untrained
    if model.link.task.many_labels:
        raise ValueError(f"{chosen.option} cannot be used with several targets: fit one model for each")
    given: dict[str, Any] = request.parameters | {"random_state": prepared.recipe.settings.random_state}
    given.pop("threshold", None)  # the recipe puts it on the finished model
    given["monotonic_cst"] = dict(_signs(chosen.monotonic, model)) or None
    if not chosen.card:
        interactions = _interactions(chosen.interactions, model)
        return partial(additive.train, additive.Options(model.link.task, interactions, **given))
    if not table_schema(model).named:
        raise ValueError("--card needs a file whose columns have names, since the card finds them by name")
    given |= chosen.given(*CARD_PARAMETERS)
    return partial(train_card, CardOptions(_bad_class(chosen.bad, model), **given))


def additive_trainer(request: Request, prepared: Prepared) -> Callable[..., Model]:
    """Like `train` with its settings given. There are no rounds to go on from, or to count."""
    train = _train(request, prepared)
    return lambda problem, previous, progress: train(problem)
