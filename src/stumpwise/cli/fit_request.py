"""What a `fit` command asks for (`FitRequest`), and the library's settings for that (`settings_for`)."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from stumpwise.additive.settings import LOSSES, AdditiveSettings, CardSettings
from stumpwise.algorithms.settings import Settings
from stumpwise.cli.model_rows import spell_classes
from stumpwise.cli.options import (
    CARD_PARAMETERS,
    LOSS_PARAMETERS,
    NO_SEARCH_PARAMETERS,
    SHARED_PARAMETERS,
    AdditiveOptions,
    flag,
)
from stumpwise.data.dataset import Dataset
from stumpwise.io.cells import find_columns, listing
from stumpwise.io.options import Choices, FileSchema, ReadOptions
from stumpwise.io.targets import class_places, values_by_class
from stumpwise.models.model import Model
from stumpwise.runtime.types import Array
from stumpwise.training.candidates import losses_for_mean
from stumpwise.training.fit import AnySettings
from stumpwise.training.search import SearchSettings, search_base_settings
from stumpwise.training.warm_start import inherited_settings

TEST_SIZE = 0.2
FEWEST_ROWS_TO_HOLD_OUT = 50  # a smaller table would be scored on under ten rows
_MONOTONIC_SIGNS = {"up": 1, "1": 1, "+1": 1, "down": -1, "-1": -1, "0": 0}


@dataclass(frozen=True)
class FitRequest:
    """The options of `stumpwise fit`, each under its own name. Making one refuses those that cannot go together."""

    files: tuple[str, ...]  # DATA; only a cluster takes several
    reading: ReadOptions  # how to read the file
    choices: Choices  # which of its columns and rows to use, and for what
    parameters: dict[str, object]  # the estimator's, as far as the user set them
    seed: int | None
    test: str | None
    test_size: float | None
    cv: int | None
    cost: dict[str, float] | None
    scoring: str | None
    drop_unknown: bool
    previous: str | None  # --continue
    mend: str | None
    checkpoint: str | None
    search: bool | None  # None unless --search or --no-search is given
    time_limit: float | None
    verbose: bool | None  # False for --quiet
    scheduler: str | None
    workers: int | None
    additive: AdditiveOptions

    def __post_init__(self) -> None:
        self._check_additive()
        self._check_splits()
        self._check_threshold()
        self._check_data_and_mend()
        self._check_cluster_and_test()
        self._check_search_and_continue()

    @property
    def data(self) -> str:
        return self.files[0]

    @property
    def cluster(self) -> str | None:
        """The option that asks for a cluster, if one does."""
        if self.scheduler:
            return "--scheduler"
        return "--workers" if self.workers else None

    @property
    def earlier_model(self) -> str | None:
        """The file of the model that is continued, or of the card that is refitted."""
        return self.previous or self.additive.refit

    @property
    def threshold_option(self) -> str | None:
        """The option that asks for a threshold to be chosen, if one does. Beside --threshold, costs are only shown."""
        if "threshold" in self.parameters:
            return None
        if self.scoring:
            return "--scoring"
        return "--cost" if self.cost else None

    @property
    def threshold_aim(self) -> str | None:
        """What the threshold is chosen for, in words."""
        if not self.threshold_option:
            return None
        return f"the best {self.scoring}" if self.scoring else "the least cost"

    @property
    def no_search_because(self) -> str | None:
        """The first option that rules out a search for settings, if one does."""
        rules_out: dict[str, object] = {
            "--card": self.additive.card,
            "--additive": self.additive.additive,
            "--no-search": self.search is False,
            "--continue": self.previous,
            "--checkpoint": self.checkpoint,
            "--scheduler": self.scheduler,
            "--workers": self.workers,
            **{flag(name): name in self.parameters and not self.search for name in NO_SEARCH_PARAMETERS},
            "--multi-class": self.parameters.get("multi_class", "native") != "native",  # it cannot search ovr or ovo
            "--device": self.parameters.get("device") == "cuda",
        }
        return next(iter(_given(rules_out)), None)

    def test_share(self, n_rows: int) -> float:
        """The share of the rows to hold out for the score."""
        if self.test_size is not None:
            return self.test_size
        # A model that is continued or refitted may have seen any of the rows.
        if self.test or self.earlier_model or n_rows < FEWEST_ROWS_TO_HOLD_OUT:
            return 0
        return TEST_SIZE

    def _check_additive(self) -> None:
        additive = self.additive
        taken = SHARED_PARAMETERS if additive.card else (*SHARED_PARAMETERS, *LOSS_PARAMETERS)
        for_boosting = [flag(name) for name in self.parameters if name not in taken]
        if self.parameters.get("algorithm", "squared") not in LOSSES.values():
            for_boosting = list(dict.fromkeys(["--algorithm", *for_boosting]))
        for_boosting += [flag(name) for name in ("mend", "checkpoint", "search", "time_limit") if getattr(self, name)]
        if self.previous:
            for_boosting.append("--continue")
        if self.cluster:
            for_boosting.append(self.cluster)
        if additive.option and for_boosting:
            raise ValueError(
                f"{', '.join(for_boosting)} cannot be used with {additive.option}: it has no rounds or trees to set"
            )
        for_card = additive.given("bad", "bins", "refit", *CARD_PARAMETERS)
        if for_card and not additive.card:
            raise ValueError(f"{', '.join(map(flag, for_card))} cannot be used without --card FILE")
        for_terms = additive.given("interactions", "special_codes")
        if for_terms and not additive.option:
            others = "" if additive.interactions else " or --card"
            raise ValueError(f"{', '.join(map(flag, for_terms))} cannot be used without --additive{others}")
        for_bins = [*additive.given("bad", "bins", "special_codes", "max_lines", "min_bin_size")]
        if additive.refit and (for_bins := for_bins + [name for name in self.parameters if name == "max_bins"]):
            raise ValueError(f"{', '.join(map(flag, for_bins))} cannot be used with --refit; edit the card instead")
        if self.parameters.get("loss") in LOSSES and not additive.option:
            raise ValueError(f"--loss {self.parameters['loss']} is for --additive; for trees, give --algorithm")
        if additive.card and additive.interactions:
            raise ValueError("--interactions cannot be used with --card: a card has no pairs")

    def _check_splits(self) -> None:
        splitting = _given({"--group": self.choices.group, "--order": self.choices.order, "--cv": self.cv})
        if splitting and (self.cluster or self.mend):
            raise ValueError(
                f"{', '.join(splitting)} cannot be used with {self.cluster or '--mend'}, which holds out no rows"
            )
        if self.cv and self.test_size is not None:
            raise ValueError("--cv cannot be used with --test-size: give one of them")

    def _check_threshold(self) -> None:
        given = _given({"--threshold": "threshold" in self.parameters, "--cost": self.cost, "--scoring": self.scoring})
        if given and self.additive.card:
            raise ValueError(f"{', '.join(given)} cannot be used with --card; give --cutoff in points")
        if self.scoring and len(given) > 1:
            raise ValueError(f"{' and '.join(given)} cannot be used together: give one of them")
        if self.threshold_option and (self.cluster or self.previous):
            raise ValueError(
                f"{self.threshold_option} cannot be used with {self.cluster or '--continue'}, "
                "which has no unseen rows to choose a threshold on; give --threshold"
            )
        if self.cost and self.cluster:
            raise ValueError(f"--cost cannot be used with {self.cluster}; give it to `evaluate`")

    def _check_data_and_mend(self) -> None:
        if len(self.files) > 1 and not self.cluster:
            raise ValueError(
                f"DATA is {len(self.files):,} files, and only --workers or --scheduler takes more than one"
            )
        if self.mend and not self.previous:
            raise ValueError("--mend needs --continue MODEL, the model to correct")
        for_training = [flag(name) for name in self.parameters if name != "n_jobs"]
        for_training += _given({"--checkpoint": self.checkpoint, "--test-size": self.test_size})
        if self.cluster:
            for_training.append(self.cluster)
        if self.mend and for_training:
            raise ValueError(f"--mend cannot be used with {', '.join(sorted(for_training))}: it trains no rounds")

    def _check_cluster_and_test(self) -> None:
        if self.scheduler and self.workers:
            raise ValueError("--scheduler cannot be used with --workers: give one of them")
        if self.cluster and self.test_size:
            raise ValueError(f"--test-size cannot be used with {self.cluster}: give --test FILE")
        if self.cluster and self.choices.exposure:
            raise ValueError(
                f"--exposure cannot be used with {self.cluster}: divide the target by it, and give --weight"
            )
        if self.cluster and (self.choices.rows or self.search):
            raise ValueError(f"--rows and --search cannot be used with {self.cluster}")
        if self.test and self.test_size:
            raise ValueError("--test cannot be used with --test-size: give one of them")
        if (self.data, self.test, self.mend).count("-") > 1:
            raise ValueError("only one of DATA, --test and --mend can be standard input")

    def _check_search_and_continue(self) -> None:
        continuing = _given({"--continue": self.previous, "--checkpoint": self.checkpoint})
        if self.search and continuing:
            raise ValueError(f"--search cannot be used with {continuing[0]}")
        if self.parameters.get("device") == "cuda" and (self.search or continuing):
            raise ValueError(
                "--device cuda cannot be used with --search, --continue or --checkpoint: only the CPU does those"
            )
        if self.time_limit and self.no_search_because:
            raise ValueError(f"--time-limit bounds the search, and there is none with {self.no_search_because}")
        names = ("ignore", "keep", "categories", "text", "task", "exposure")
        for_reading = [flag(name) for name in names if getattr(self.choices, name)]
        if self.earlier_model and for_reading:
            option = "--continue" if self.previous else "--refit"
            raise ValueError(
                f"{', '.join(for_reading)} cannot be used with {option}: the model says how to read the file"
            )


def _given(options: Mapping[str, object]) -> list[str]:
    """The flags whose values are set."""
    return [option for option, value in options.items() if value]


def settings_for(request: FitRequest, file: FileSchema, classes: Array | None, previous: Model | None) -> AnySettings:
    """The settings for `fit_model`, whose type says what to train: a card, an additive model, trees or a search.

    `classes` is None for regression and for many labels. `previous` is the model of --continue or --refit.
    """
    if previous and request.additive.refit:
        return _refit_settings(request, file, previous)
    if request.additive.option:
        return _additive_settings(request, file, classes)
    seed = request.seed
    if previous and seed is None:
        seed = previous.parameters.get("random_state")
    # Unlike an estimator, the command always has a seed, so that running it again gives the same model.
    given: dict[str, Any] = request.parameters | {"random_state": seed or 0}
    if isinstance(weights := given.get("class_weight"), dict) and classes is not None:
        given["class_weight"] = values_by_class(weights, classes, "--class-weight")
    if request.additive.monotonic:
        given["monotonic_cst"] = _parse_monotonic(request.additive.monotonic, file)
    if previous:
        return inherited_settings(previous, given)
    if request.no_search_because:
        return Settings.for_task(file.task, given)
    # The parameters that the user set stay fixed, and the search chooses the rest.
    return SearchSettings(search_base_settings(file.task, given), tuple(request.parameters), request.time_limit)


def with_loss_for_rates(request: FitRequest, data: Dataset) -> FitRequest:
    """Under --exposure, give a fit without a search the loss that a search would take. R2 would predict a median."""
    if not request.no_search_because:
        return request
    return replace(request, parameters=losses_for_mean(data)[0] | request.parameters)


def _additive_settings(request: FitRequest, file: FileSchema, classes: Array | None) -> AdditiveSettings | CardSettings:
    additive = request.additive
    if len(file.targets) > 1:
        raise ValueError(f"{additive.option} cannot be used with several targets: fit one model for each")
    given: dict[str, Any] = request.parameters | {"random_state": request.seed or 0}
    given["monotonic_cst"] = _parse_monotonic(additive.monotonic, file) or None
    given["special_codes"] = _parse_special_codes(additive.special_codes, file) or None
    if algorithm := given.pop("algorithm", None):
        loss = next(loss for loss, name in LOSSES.items() if name == algorithm)
        if given.setdefault("loss", loss) != loss:
            raise ValueError("--algorithm cannot be used with --loss: give one of them")
    if not additive.card:
        return AdditiveSettings(file.task, _parse_interactions(additive.interactions, file), **given)
    if not file.named:
        raise ValueError("--card needs a file whose columns have names, since the card finds them by name")
    given |= additive.given(*CARD_PARAMETERS)
    given["bins"] = _parse_bins(additive.bins, file) or None
    return CardSettings(_bad_class(additive.bad, file, classes), **given)


def _refit_settings(request: FitRequest, file: FileSchema, card: Model) -> CardSettings:
    """The card's own settings, but for its scale, cut-off or directions if those are given."""
    settings = CardSettings.of(card)
    given: dict[str, Any] = request.additive.given(*CARD_PARAMETERS) | {"random_state": request.seed or 0}
    if request.additive.monotonic:
        stated = {card.schema.name(j): int(sign) for j, sign in enumerate(settings.directions(card.schema)) if sign}
        given["monotonic_cst"] = stated | _parse_monotonic(request.additive.monotonic, file)
    return replace(settings, **given)


def _parse_groups(item: str, file: FileSchema, option: str) -> dict[str, list[Any]]:
    """Turn home=own|mortgage,rent into {"home": [["own", "mortgage"], "rent"]}."""
    if not (found := re.fullmatch(r"(.+?)=(.*\S.*)", item)):
        raise ValueError(f"{option}: {item!r} is not a column and its values, such as age=25,35")
    return dict.fromkeys(_find_features(found[1], file, option), _split_groups(found[2]))


def _split_groups(text: str) -> list[Any]:
    groups = [[value.strip() for value in group.split("|")] for group in text.split(",")]
    return [own[0] if len(own) == 1 else own for own in groups]


def _parse_bins(items: Sequence[str], file: FileSchema) -> dict[str, list[Any]]:
    bins: dict[str, list[Any]] = {}
    for item in items:
        for name, groups in _parse_groups(item, file, "--bins").items():
            bins[name] = bins.get(name, []) + groups
    return bins


def _parse_special_codes(items: Sequence[str], file: FileSchema) -> dict[str, list[Any]]:
    """Codes without a column's name are for every column of numbers."""
    codes: dict[str, list[Any]] = {}
    for item in items:
        if "=" in item:
            found = _parse_groups(item, file, "--special-codes")
        else:
            numbers = [name for name in file.feature_names if file.features.get(name, "number") == "number"]
            found = dict.fromkeys(numbers, _split_groups(item))
        for name, groups in found.items():
            own = codes.setdefault(name, [])
            own += [group for group in _as_numbers(groups) if group not in own]
    return codes


def _as_numbers(texts: Any) -> Any:
    if isinstance(texts, list):
        return list(map(_as_numbers, texts))
    try:
        return float(texts)
    except ValueError:
        raise ValueError(f"--special-codes: {texts!r} is not a number; give the option once for each column") from None


def _find_features(wanted: str, file: FileSchema, option: str) -> list[str]:
    """The features that a name, position, range or pattern means. Positions count the file's columns, as elsewhere."""
    features = file.feature_names
    found = find_columns([wanted.strip()], list(file.file_columns) or features, option)
    if others := [name for name in found if name not in features]:
        raise ValueError(f"{option}: the model does not learn from the column {others[0]!r}")
    return found


def _parse_monotonic(items: Sequence[str], file: FileSchema) -> dict[str, int]:
    """Turn debt=up,age=down into {"debt": 1, "age": -1}."""
    entry, signs = r"([^=]+)=\s*(up|down|[-+]?1|0)\s*(?:,|$)", {}
    for item in items:
        if not re.fullmatch(f"({entry})+", item, re.IGNORECASE):
            raise ValueError(f"--monotonic: {item!r} is not a list such as debt=up,age=down")
        for columns, direction in re.findall(entry, item, re.IGNORECASE):
            for name in _find_features(columns, file, "--monotonic"):
                signs[name] = _MONOTONIC_SIGNS[direction.lower()]
    return signs


def _parse_interactions(items: Sequence[str], file: FileSchema) -> str | int | list[tuple[str, str]]:
    """Return "auto", a number of pairs, or the pairs of a list such as age:income,age:debt."""
    if list(items) in ([], ["auto"]):
        return "auto"
    if len(items) == 1 and items[0].isdecimal():
        return int(items[0])
    pairs = []
    for part in ",".join(items).split(","):
        sides = part.split(":")
        if len(sides) != 2:
            raise ValueError(f"--interactions: {part!r} is neither a number nor a pair such as age:income")
        firsts, seconds = (_find_features(side, file, "--interactions") for side in sides)
        pairs += [(first, second) for first in firsts for second in seconds]
    return pairs


def _bad_class(given: str | None, file: FileSchema, classes: Array | None) -> Any:
    """The class that --bad names."""
    if classes is None or len(classes) != 2:
        actual = f"is for {file.task.name}" if classes is None else f"has {len(classes):,} classes"
        raise ValueError(f"--card needs a target of two classes, and this one {actual}; use --additive alone")
    place = None if given is None else class_places(pl.Series([given]), classes)[0]
    if place is None:
        names = listing(spell_classes(classes, file))
        raise ValueError(f"--card needs --bad CLASS, the class that loses points: one of {names}")
    return classes.tolist()[place]
