"""What a `fit` command asks for, and the settings that those options come to."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from stumpwise.additive.settings import AdditiveSettings, CardSettings
from stumpwise.algorithms.settings import Settings
from stumpwise.cli.options import CARD_PARAMETERS, PARTICULAR, SHARED_PARAMETERS, AdditiveChoices, flag
from stumpwise.io.cells import find_columns, listing
from stumpwise.io.options import Choices, FileSchema, ReadOptions
from stumpwise.io.targets import by_class, class_places, spellings
from stumpwise.models.model import Model
from stumpwise.runtime.types import Array
from stumpwise.training.fit import AnySettings
from stumpwise.training.search import SearchSettings, starting_settings
from stumpwise.training.warm_start import inherited_settings

TEST_SIZE = 0.2
FEWEST_ROWS_TO_HOLD_OUT = 50


@dataclass(frozen=True)
class Request:
    """The options of the same names. Making one refuses those that cannot go together."""

    files: tuple[str, ...]  # DATA; only a cluster takes several
    reading: ReadOptions
    choices: Choices
    parameters: dict[str, object]  # the estimator's, as far as the user set them
    seed: int | None
    test: str | None
    test_size: float | None
    cv: int | None
    cost: dict[str, float] | None
    scoring: str | None
    drop_unknown: bool
    previous: str | None
    mend: str | None
    checkpoint: str | None
    search: bool | None
    time_limit: float | None
    verbose: bool | None
    scheduler: str | None
    workers: int | None
    additive: AdditiveChoices

    def _additive_refusals(self) -> dict[str, object]:
        chosen, boosting = self.additive, [flag(name) for name in self.parameters if name not in SHARED_PARAMETERS]
        boosting += [flag(name) for name in ("mend", "checkpoint", "search", "time_limit") if getattr(self, name)]
        boosting += filter(None, [self.previous and "--continue", self.cluster])
        for_card = list(map(flag, chosen.given("bad", *CARD_PARAMETERS)))
        for_terms = list(map(flag, chosen.given("monotonic", "interactions")))
        return {
            f"{', '.join(boosting)} cannot be used with {chosen.option}: it has no rounds or trees to set": (
                chosen.option and boosting
            ),
            f"{', '.join(for_card)} cannot be used without --card FILE": for_card and not chosen.card,
            f"{', '.join(for_terms)} cannot be used without --additive": for_terms and not chosen.option,
            "--interactions cannot be used with --card: a card has no pairs": chosen.card and chosen.interactions,
        }

    def _split_refusals(self) -> dict[str, object]:
        given = {"--group": self.choices.group, "--order": self.choices.order, "--cv": self.cv}
        splitting = ", ".join(option for option in given if given[option])
        unsplit = self.cluster or (self.mend and "--mend")
        return {
            f"{splitting} cannot be used with {unsplit}, which holds out no rows": splitting and unsplit,
            "--cv cannot be used with --test-size: give one of them": self.cv and self.test_size is not None,
        }

    def _threshold_refusals(self) -> dict[str, object]:
        given = {"--threshold": "threshold" in self.parameters, "--cost": self.cost, "--scoring": self.scoring}
        deciding = [option for option in given if given[option]]
        unseen = self.cluster or (self.previous and "--continue")
        return {
            f"{', '.join(deciding)} cannot be used with --card, whose file holds only points; cut off by those": (
                deciding and self.additive.card
            ),
            f"{' and '.join(deciding)} cannot be used together: give one of them": self.scoring and len(deciding) > 1,
            f"{self.threshold_by} cannot be used with {unseen}, which has no unseen rows to choose a threshold on; "
            "give --threshold": self.threshold_by and unseen,
            f"--cost cannot be used with {self.cluster}; give it to `evaluate`": self.cost and self.cluster,
        }

    def __post_init__(self) -> None:
        going_on = "--continue" if self.previous else "--checkpoint"
        settled = [name for name in ("ignore", "keep", "categories", "text", "task") if getattr(self.choices, name)]
        cluster = self.cluster
        training = [*map(flag, self.parameters.keys() - {"n_jobs"}), cluster]
        training += [flag(name) for name in ("checkpoint", "test_size") if getattr(self, name)]
        refusals = {
            f"DATA is {len(self.files):,} files, and only --workers or --scheduler takes more than one": (
                len(self.files) > 1 and not cluster
            ),
            "--mend needs --continue MODEL, the model to correct": self.mend and not self.previous,
            f"--mend cannot be used with {', '.join(sorted(filter(None, training)))}: it trains no rounds": (
                self.mend and any(training)
            ),
            "--scheduler cannot be used with --workers: give one of them": self.scheduler and self.workers,
            f"--test-size cannot be used with {cluster}: give --test FILE": cluster and self.test_size,
            f"--rows and --search cannot be used with {cluster}": cluster and (self.choices.rows or self.search),
            "--test cannot be used with --test-size: give one of them": self.test and self.test_size,
            "only one of DATA, --test and --mend can be standard input": (
                (self.data, self.test, self.mend).count("-") > 1
            ),
            f"--search cannot be used with {going_on}": self.search and (self.previous or self.checkpoint),
            "--device cuda cannot be used with --search, --continue or --checkpoint: only the CPU does those": (
                self.parameters.get("device") == "cuda" and (self.search or self.previous or self.checkpoint)
            ),
            f"--time-limit bounds the search, and there is none with {self.no_search_because}": (
                self.time_limit and self.no_search_because
            ),
            f"{', '.join(map(flag, settled))} cannot be used with --continue: the model says how to read the file": (
                self.previous and settled
            ),
        }
        by_subject = self._additive_refusals() | self._split_refusals() | self._threshold_refusals()
        for message, wrong in (by_subject | refusals).items():
            if wrong:
                raise ValueError(message)

    @property
    def data(self) -> str:
        return self.files[0]

    def held_share(self, n_rows: int) -> float:
        if self.test_size is not None:
            return self.test_size
        # A model that is continued may have seen any of the rows.
        return 0 if self.test or self.previous or n_rows < FEWEST_ROWS_TO_HOLD_OUT else TEST_SIZE

    @property
    def threshold_by(self) -> str | None:
        """The option that has a threshold chosen, if one does. Costs beside a given threshold are only counted."""
        if "threshold" in self.parameters:
            return None
        return "--scoring" if self.scoring else "--cost" if self.cost else None

    @property
    def threshold_aim(self) -> str | None:
        return self.threshold_by and (f"the best {self.scoring}" if self.scoring else "the least cost")

    @property
    def cluster(self) -> str | None:
        """The option that asks for one, if one does."""
        return "--scheduler" if self.scheduler else "--workers" if self.workers else None

    @property
    def no_search_because(self) -> str | None:
        """The option that rules out a search for settings, if one does."""
        given: dict[str, object] = {
            "card": self.additive.card,
            "additive": self.additive.additive,
            "no_search": self.search is False,
            "continue": self.previous,
            "checkpoint": self.checkpoint,
        }
        given |= {"scheduler": self.scheduler, "workers": self.workers}
        given |= {name: name in self.parameters and not self.search for name in PARTICULAR}
        given["multi_class"] = self.parameters.get("multi_class", "native") != "native"  # the search cannot do these
        given["device"] = self.parameters.get("device") == "cuda"
        return next((flag(name) for name, rules_out in given.items() if rules_out), None)


_WAYS = {"up": 1, "1": 1, "+1": 1, "down": -1, "-1": -1, "0": 0}


def _by_name(wanted: str, file: FileSchema, option: str) -> list[str]:
    """Positions count the file's columns, as in every other option."""
    features = file.feature_names
    found = find_columns([wanted.strip()], list(file.file_columns) or features, option)
    if others := [name for name in found if name not in features]:
        raise ValueError(f"{option}: the model does not learn from the column {others[0]!r}")
    return found


def _signs(items: Sequence[str], file: FileSchema) -> Iterator[tuple[str, int]]:
    entry = r"([^=]+)=\s*(up|down|[-+]?1|0)\s*(?:,|$)"
    for item in items:
        if not re.fullmatch(f"({entry})+", item, re.IGNORECASE):
            raise ValueError(f"--monotonic: {item!r} is not a list such as debt=up,age=down")
        for columns, way in re.findall(entry, item, re.IGNORECASE):
            yield from ((name, _WAYS[way.lower()]) for name in _by_name(columns, file, "--monotonic"))


def _interactions(items: Sequence[str], file: FileSchema) -> str | int | list[tuple[str, str]]:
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


def _bad_class(given: str | None, file: FileSchema, classes: Array | None) -> Any:
    if classes is None or len(classes) != 2:
        held = f"is for {file.task.name}" if classes is None else f"has {len(classes):,} classes"
        raise ValueError(f"--card needs a target of two classes, and this one {held}; use --additive alone")
    if given is None or (place := class_places(pl.Series([given]), classes)[0]) is None:
        names = [file.class_spellings.get(label, label) for label in spellings(classes)]
        raise ValueError(f"--card needs --bad CLASS, the class that loses points: one of {listing(names)}")
    return classes.tolist()[place]


def _additive(request: Request, file: FileSchema, classes: Array | None) -> AdditiveSettings | CardSettings:
    chosen = request.additive
    if len(file.targets) > 1:
        raise ValueError(f"{chosen.option} cannot be used with several targets: fit one model for each")
    given: dict[str, Any] = request.parameters | {"random_state": request.seed or 0}
    given["monotonic_cst"] = dict(_signs(chosen.monotonic, file)) or None
    if not chosen.card:
        return AdditiveSettings(file.task, _interactions(chosen.interactions, file), **given)
    if not file.named:
        raise ValueError("--card needs a file whose columns have names, since the card finds them by name")
    given |= chosen.given(*CARD_PARAMETERS)
    return CardSettings(_bad_class(chosen.bad, file, classes), **given)


def settings_for(request: Request, file: FileSchema, classes: Array | None, previous: Model | None) -> AnySettings:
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
    return SearchSettings(starting_settings(file.task, given), tuple(request.parameters), request.time_limit)
