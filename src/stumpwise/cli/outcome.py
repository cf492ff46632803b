"""What a fit came to, wherever it ran."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stumpwise.boosting.mending import Mended
from stumpwise.cli.inputs import FileRows
from stumpwise.cli.reading import InputSummary
from stumpwise.core.model import Model
from stumpwise.runtime.types import Array


class Test(NamedTuple):
    model: Model  # which has not seen the rows
    rows: FileRows
    source: str  # where they came from, in words
    trained_on: Array | slice = slice(None)  # the places of the model's rows among the training rows


class Choice(NamedTuple):
    """Of a search."""

    parameters: dict[str, object]  # those that it chose, as plain data
    options: str  # that give its model without it


class Correction(NamedTuple):
    mended: Mended
    cases: FileRows


@dataclass(frozen=True)
class Outcome:
    reading: InputSummary
    model: Model
    previous: Model | None  # that it was made from
    seconds: float = 0.0
    test: Test | None = None  # with --cv and no --test, the last fold
    scored: Sequence[Test] = ()  # all that the score pools: `test`, or else the parts that it is one of or made of
    source: str = ""  # where those rows came from
    other_test: Test | None = None  # on the other view of identical rows, which its `source` states
    seen: int = 0  # rows of the test file that are training rows or of their groups, and were not scored
    training: FileRows | None = None  # a cluster keeps its rows
    weights: Array | None = None  # of those rows
    choice: Choice | None = None
    correction: Correction | None = None
    parts: Sequence[Test] = ()  # each under its title: the folds of --cv, or parts of `test`
    folds_source: str | None = None  # with --cv, where the rows of all the folds came from
    grouped: bool = False  # by --group
    threshold_aim: str | None = None  # what the threshold was chosen for, if it was chosen
    interrupted: bool = False  # the user kept the best model so far, which has not seen all the rows

    @property
    def refitted(self) -> bool:
        return self.test is not None and self.test.model is not self.model
