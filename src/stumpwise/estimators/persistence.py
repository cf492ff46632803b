"""Saving, exporting and pickling a fitted estimator.

A pickle is made to open in later releases, so it holds as few of our objects as it can. It names the estimator's class
by its public name alone, and its state is a dict:

    "attributes"   the parameters, and results such as `cv_results_`
    "model"        if it is fitted, the model file's document, which is checked and migrated as a file is
    "tree"         a scikit-learn tree that was given as `estimator`, as its name and settings

A model that boosts a learner of the user's own has no document. Its objects are pickled as they are, and it opens only
with the same versions of stumpwise and scikit-learn.
"""

import inspect
import os
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import sklearn

import stumpwise
from stumpwise import algorithms
from stumpwise.data.schema import Schema
from stumpwise.estimators.decorators import available_if, once_fitted
from stumpwise.estimators.sklearn_trees import TREES, FittedLearners, tree_settings, unfitted_tree
from stumpwise.export.dispatch import export_model
from stumpwise.export.migrations import migrate_pickled_model
from stumpwise.export.model_file import from_bytes, from_document, save_model, to_bytes, to_document
from stumpwise.models.model import Link, Model
from stumpwise.models.tasks import TASKS
from stumpwise.tree.forest import Forest


def _check_built_in_trees(model: Model) -> None:
    if not isinstance(model.learners, Forest):
        raise ValueError("it boosts a learner of your own, and only built-in trees are written; use pickle instead")


class PersistenceMixin:
    """Methods that write `model_`."""

    if TYPE_CHECKING:  # `BaseModel` provides these

        @property
        def model_(self) -> Model: ...

        def _set_model(self, model: Model) -> Self: ...

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("stumpwise.") and cls.__name__ in stumpwise.__all__:
            cls.__module__ = "stumpwise"  # a pickle names a class by this, so the file that defines it may move

    @available_if(once_fitted(_check_built_in_trees))
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, which `stumpwise.load` and the command line read, in this and later releases.

        Parameters
        ----------
        path : str or path-like
            The file to write. An existing file is replaced only once the new one is whole.

        Raises
        ------
        ValueError
            If the model boosts a learner of your own, or has labels that JSON cannot hold. Pickle those.

        See Also
        --------
        stumpwise.load : Read the file back.
        export : Write the model in a form that runs without stumpwise.

        Examples
        --------
        >>> import pathlib, tempfile, stumpwise
        >>> model = stumpwise.AdaBoostClassifier().fit([[1], [2], [8], [9]], ["low", "low", "high", "high"])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(pathlib.Path(folder, "model.json"))
        ...     stumpwise.load(pathlib.Path(folder, "model.json")).predict([[7]]).tolist()
        ['high']
        """
        save_model(self.model_, path)

    @available_if(once_fitted(_check_built_in_trees))
    def export(
        self,
        path: str | os.PathLike[str],
        *,
        table: str | None = None,
        keep: str | Sequence[str] = (),
        dialect: str | None = None,
    ) -> None:
        """Write the model as ONNX, C or SQL, to run without stumpwise.

        Parameters
        ----------
        path : str or path-like
            The file to write. Its suffix chooses the target: ".onnx", ".c" or ".sql".
        table : str, default=None
            The table that a SQL query reads; by default "data". A dot separates a schema.
        keep : str or sequence of str, default=()
            Columns of that table for the query to return before the predictions.
        dialect : {"sqlite", "duckdb", "postgresql", "mysql"}, default=None
            The database that runs the query. By default it runs in both SQLite and DuckDB.

        Raises
        ------
        ValueError
            If the target cannot express the model, as none can one that boosts a learner of your own.
        ImportError
            For ONNX, without the extra "onnx".

        See Also
        --------
        save : Write the model for stumpwise to read.

        Examples
        --------
        >>> import contextlib, pathlib, sqlite3, tempfile, stumpwise
        >>> model = stumpwise.AdaBoostClassifier().fit([[1], [2], [8], [9]], ["low", "low", "high", "high"])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.export(pathlib.Path(folder, "model.sql"), table="readings", keep="id")
        ...     query = pathlib.Path(folder, "model.sql").read_text("utf-8")
        >>> with contextlib.closing(sqlite3.connect(":memory:")) as database:
        ...     _ = database.execute("CREATE TABLE readings AS SELECT 41 AS id, 7 AS x0")
        ...     database.execute(query).fetchone()[:2]
        (41, 'high')
        """
        export_model(self.model_, path, table=table, keep=keep, dialect=dialect)

    def __getstate__(self) -> dict[str, Any]:
        """Later releases read this layout, so entries may be added to it but not changed."""
        # The cache behind `estimators_` is left out, and is built again when it is asked for.
        attributes = {name: value for name, value in vars(self).items() if not isinstance(value, FittedLearners)}
        state: dict[str, Any] = {"attributes": attributes}
        if attributes.pop("_predictor", None) is not None:
            state["model"] = _pack_model(self.model_)
            if attributes.get("callbacks"):  # they have done their work, and often hold what cannot be pickled
                attributes["callbacks"] = None
        if type(attributes.get("estimator")) in TREES.values():
            tree = attributes.pop("estimator")  # its own pickle would be tied to this version of scikit-learn
            state["tree"] = {"name": type(tree).__name__, "settings": tree_settings(tree)}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A parameter that was added since the pickle was made takes its default.
        parameters = inspect.signature(type(self).__init__).parameters.values()
        vars(self).update({one.name: one.default for one in parameters if one.default is not one.empty})
        if "attributes" not in state:
            state = _state_of_early_pickle(state)
        vars(self).update(state["attributes"])
        if "tree" in state:
            vars(self)["estimator"] = unfitted_tree(TREES[state["tree"]["name"]], state["tree"]["settings"])
        if "model" in state:
            self._set_model(_unpack_model(state["model"]))


def _pack_model(model: Model) -> dict[str, Any]:
    """The model's document if it has one, or else its objects and the versions that can read them."""
    labels = model.link.classes  # they go beside the document, since JSON does not hold every type
    numbered = replace(model, link=replace(model.link, classes=np.arange(len(labels))))
    try:
        return {"document": to_bytes(numbered).decode(), "labels": labels}
    except ValueError:
        return {"objects": model, "versions": _versions()}


def _unpack_model(packed: dict[str, Any]) -> Model:
    if "document" in packed:
        try:
            model = from_bytes(packed["document"].encode())
        except ValueError as error:
            raise ValueError(f"cannot load the pickled model: {error}") from None
        return replace(model, link=replace(model.link, classes=packed["labels"]))
    if packed["versions"] != _versions():
        raise ValueError(
            f"this pickle was made with {packed['versions']}, and might predict differently with {_versions()}. "
            "Load it with the old versions; only models on the built-in trees move between them"
        )
    return migrate_pickled_model(packed["objects"])


def _versions() -> str:
    return f"stumpwise {stumpwise.__version__} and scikit-learn {sklearn.__version__}"


# Pickles from the releases of formats 1 and 2, which held the model's objects and not its document.


def _state_of_early_pickle(old_state: dict[str, Any]) -> dict[str, Any]:
    """In today's layout."""
    attributes = dict(old_state)
    state: dict[str, Any] = {"attributes": attributes}
    if "_pickled" in attributes:  # it was fitted
        old_model = attributes.pop("_pickled")[1]
        state["model"] = _pack_model(_model_of_early_pickle(vars(old_model)))
    return state


def _model_of_early_pickle(old: dict[str, Any]) -> Model:
    """From the old model's attributes, by way of a document, so that the file's migrations and checks serve too."""
    if "head" in old:  # format 1 had other names for the link and the learners
        version, link, forest = 1, old["head"], old["members"]
    else:
        version, link, forest = 2, old["link"], old["learners"]
    if not isinstance(forest, Forest):
        raise ValueError("this pickle boosts a learner of your own, so it opens only in the release that made it")
    task, algorithm = link.task, link.algorithm
    if version == 1:  # it held only their names
        task, algorithm = TASKS[task], algorithms.named(algorithm)
    numbered = Link(task, algorithm, link.multi_class, np.arange(len(link.classes)), link.base, link.temperature)
    schema = Schema(**{entry.name: getattr(old["schema"], entry.name) for entry in fields(Schema)})
    history = (old[name] for name in ("rounds", "weights", "errors", "stop_reason", "parameters", "validation_loss"))
    document = to_document(Model(schema, numbered, forest, *history))
    model = from_document(document | {"version": version, "notes": old["notes"]})
    return replace(model, link=replace(model.link, classes=link.classes))
