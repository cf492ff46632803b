"""Saving, exporting and pickling a fitted estimator."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import sklearn

from stumpwise import __version__
from stumpwise.core.model import Model
from stumpwise.export.dispatch import export_model
from stumpwise.export.model_file import save_model
from stumpwise.tree.forest import Forest
from stumpwise.tree.predictor import Predictor


class Persistence:
    """Methods that write `model_`."""

    if TYPE_CHECKING:

        @property
        def model_(self) -> Model: ...

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, which `stumpwise.load` and the command line read."""
        save_model(self.model_, path)

    def export(self, path: str | os.PathLike[str], *, table: str | None = None, keep: str | Sequence[str] = ()) -> None:
        """Write the model as ONNX, C or SQL, by the suffix of `path`: ".onnx", ".c" or ".sql".

        A SQL query reads `table`, by default "data", and returns its columns `keep` beside the predictions.
        """
        export_model(self.model_, path, table=table, keep=keep)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in self.__dict__.items() if name != "_members"}
        if "_predictor" in state:
            state["_pickled"] = (self._pickle_stamp(self.model_), state.pop("_predictor").model)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_pickled" in state:
            stamp, model = state.pop("_pickled")
            if stamp != (here := self._pickle_stamp(model)):
                raise ValueError(
                    f"this pickle was made with {stamp}, and might predict differently with {here}. "
                    "Load it with the old version; models on the built-in trees move between versions with `save`"
                )
            state["_predictor"] = Predictor(model)
        self.__dict__.update(state)

    @staticmethod
    def _pickle_stamp(model: Model) -> str:
        ours = f"stumpwise {__version__}"
        return ours if isinstance(model.learners, Forest) else f"{ours} and scikit-learn {sklearn.__version__}"
