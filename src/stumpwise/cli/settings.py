"""From the options of `fit` to the settings of the kind of model that they ask for."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from stumpwise import io
from stumpwise.additive import Options
from stumpwise.boosting.settings import Settings
from stumpwise.cards.options import CardOptions
from stumpwise.cli.additive import CARD_PARAMETERS
from stumpwise.cli.request import Request
from stumpwise.core.model import Model
from stumpwise.io.labels import by_class, class_places, spellings
from stumpwise.io.names import find_columns, listing
from stumpwise.runtime.types import Array
from stumpwise.training.fit import AnySettings
from stumpwise.training.warm_start import inherited_settings
from stumpwise.tuning.search import Search, starting_settings

_WAYS = {"up": 1, "1": 1, "+1": 1, "down": -1, "-1": -1, "0": 0}


def _by_name(wanted: str, file: io.FileSchema, option: str) -> list[str]:
    """Positions count the file's columns, as in every other option."""
    features = file.feature_names
    found = find_columns([wanted.strip()], list(file.file_columns) or features, option)
    if others := [name for name in found if name not in features]:
        raise ValueError(f"{option}: the model does not learn from the column {others[0]!r}")
    return found


def _signs(items: Sequence[str], file: io.FileSchema) -> Iterator[tuple[str, int]]:
    entry = r"([^=]+)=\s*(up|down|[-+]?1|0)\s*(?:,|$)"
    for item in items:
        if not re.fullmatch(f"({entry})+", item, re.IGNORECASE):
            raise ValueError(f"--monotonic: {item!r} is not a list such as debt=up,age=down")
        for columns, way in re.findall(entry, item, re.IGNORECASE):
            yield from ((name, _WAYS[way.lower()]) for name in _by_name(columns, file, "--monotonic"))


def _interactions(items: Sequence[str], file: io.FileSchema) -> str | int | list[tuple[str, str]]:
    if list(items) in ([], ["auto"]):
        return "auto"
    if len(items) == 1 and items[0].isdecimal():
        return int(items[0])
    pairs = []
    for part in (part for item in items for part in item.split(",")):
        if len(sides := part.split(":")) != 2:
            raise ValueError(f"--interactions: {part!r} is neither a number nor a pair such as age:income")
        firsts, seconds = (_by_name(side, file, "--interactions") for side in sides)
        pairs += [(first, second) for first in firsts for second in seconds]
    return pairs


def _bad_class(given: str | None, file: io.FileSchema, classes: Array | None) -> Any:
    if classes is None or len(classes) != 2:
        held = f"is for {file.task.name}" if classes is None else f"has {len(classes):,} classes"
        raise ValueError(f"--card needs a target of two classes, and this one {held}; use --additive alone")
    if given is None or (place := class_places(pl.Series([given]), classes)[0]) is None:
        names = [file.class_spellings.get(label, label) for label in spellings(classes)]
        raise ValueError(f"--card needs --bad CLASS, the class that loses points: one of {listing(names)}")
    return classes.tolist()[place]


def _additive(request: Request, file: io.FileSchema, classes: Array | None) -> Options | CardOptions:
    chosen = request.additive
    if len(file.targets) > 1:
        raise ValueError(f"{chosen.option} cannot be used with several targets: fit one model for each")
    given: dict[str, Any] = request.parameters | {"random_state": request.seed or 0}
    given["monotonic_cst"] = dict(_signs(chosen.monotonic, file)) or None
    if not chosen.card:
        return Options(file.task, _interactions(chosen.interactions, file), **given)
    if not file.named:
        raise ValueError("--card needs a file whose columns have names, since the card finds them by name")
    given |= chosen.given(*CARD_PARAMETERS)
    return CardOptions(_bad_class(chosen.bad, file, classes), **given)


def settings_for(request: Request, file: io.FileSchema, classes: Array | None, previous: Model | None) -> AnySettings:
    """`classes` is None unless each row has one."""
    if request.additive.option:
        return _additive(request, file, classes)
    seed = previous.parameters.get("random_state") if previous and request.seed is None else request.seed
    given: dict[str, Any] = request.parameters | {"random_state": seed or 0}
    if isinstance(weights := given.get("class_weight"), dict) and classes is not None:
        given["class_weight"] = by_class(weights, classes, "--class-weight")
    if previous:
        return inherited_settings(previous, given)
    if request.no_search_because:
        return Settings.for_task(file.task, given)
    return Search(starting_settings(file.task, given), tuple(request.parameters), request.time_limit)
