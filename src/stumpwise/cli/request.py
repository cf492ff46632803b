"""What a `fit` command asks for."""

from dataclasses import dataclass
from typing import Any

from stumpwise.cli.parameters import PARTICULAR, flag
from stumpwise.io import Choices, ReadOptions


@dataclass(frozen=True)
class Request:
    """The options of the same names. Making one refuses those that cannot go together."""

    data: str
    reading: ReadOptions
    choices: Choices
    parameters: dict[str, Any]  # the estimator's, as far as the user set them
    seed: int | None
    test: str | None
    test_size: float | None
    drop_unknown: bool
    previous: str | None
    checkpoint: str | None
    search: bool | None
    time_limit: float | None
    verbose: bool | None
    scheduler: str | None
    workers: int | None

    def __post_init__(self) -> None:
        going_on = "--continue" if self.previous else "--checkpoint"
        settled = [name for name in ("ignore", "keep", "categories", "text", "task") if getattr(self.choices, name)]
        cluster = "--scheduler" if self.scheduler else "--workers" if self.workers else None
        refusals = {
            "--scheduler cannot be used with --workers: give one of them": self.scheduler and self.workers,
            f"--test-size cannot be used with {cluster}: give --test FILE": cluster and self.test_size,
            f"--rows and --search cannot be used with {cluster}": cluster and (self.choices.rows or self.search),
            "--test cannot be used with --test-size: give one of them": self.test and self.test_size,
            "DATA and --test cannot both be standard input": self.data == self.test == "-",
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
        for message in (message for message, wrong in refusals.items() if wrong):
            raise ValueError(message)

    @property
    def no_search_because(self) -> str | None:
        """The option that rules out a search for settings, if one does."""
        given: dict[str, Any] = {
            "no_search": self.search is False,
            "continue": self.previous,
            "checkpoint": self.checkpoint,
        }
        given |= {"scheduler": self.scheduler, "workers": self.workers}
        given |= {name: name in self.parameters and not self.search for name in PARTICULAR}
        given["multi_class"] = self.parameters.get("multi_class", "native") != "native"  # the search cannot do these
        given["device"] = self.parameters.get("device") == "cuda"
        return next((flag(name) for name, rules_out in given.items() if rules_out), None)
