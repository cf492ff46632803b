"""Saving, exporting and pickling a fitted estimator."""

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
from stumpwise.export.migrations import migrated_objects
from stumpwise.export.model_file import from_bytes, from_document, save_model, to_bytes, to_document
from stumpwise.models.model import Link, Model
from stumpwise.models.tasks import TASKS
from stumpwise.tree.forest import Forest

# MERGED estimators.early_pickles: Pickles from the releases of formats 1 and 2, which held the model's objects and not
# its document.


def migrated_state(state: dict[str, Any]) -> tuple[dict[str, Any], Model | None]:
    """The estimator's attributes, and its model if it was fitted."""
    attributes = dict(state)
    return attributes, _model(vars(attributes.pop("_pickled")[1])) if "_pickled" in attributes else None


def _model(old: dict[str, Any]) -> Model:
    """By way of its release's document, so that the file's migrations and checks serve here too."""
    version, link = (1, old["head"]) if "head" in old else (2, old["link"])
    forest = old["members" if version == 1 else "learners"]
    if not isinstance(forest, Forest):
        raise ValueError("this pickle boosts a learner of your own, so it opens only in the release that made it")
    task, algorithm = (
        (TASKS[link.task], algorithms.named(link.algorithm)) if version == 1 else (link.task, link.algorithm)
    )
    numbered = Link(task, algorithm, link.multi_class, np.arange(len(link.classes)), link.base, link.temperature)
    schema = Schema(**{entry.name: getattr(old["schema"], entry.name) for entry in fields(Schema)})
    history = (old[name] for name in ("rounds", "weights", "errors", "stop_reason", "parameters", "validation_loss"))
    document = to_document(Model(schema, numbered, forest, *history))
    model = from_document(document | {"version": version, "notes": old["notes"]})
    return replace(model, link=replace(model.link, classes=link.classes))


# MERGED estimators.persistence: Saving, exporting and pickling a fitted estimator.


def _versions() -> str:
    return f"stumpwise {stumpwise.__version__} and scikit-learn {sklearn.__version__}"


def _packed(model: Model) -> dict[str, Any]:
    """The model's document if it has one, which every later release reads; or else its objects, which none does."""
    labels = model.link.classes  # beside the document, since JSON does not hold every type
    numbered = replace(model, link=replace(model.link, classes=np.arange(len(labels))))
    try:
        return {"document": to_bytes(numbered).decode(), "labels": labels}
    except ValueError:
        return {"objects": model, "versions": _versions()}


def _unpacked(packed: dict[str, Any]) -> Model:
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
    return migrated_objects(packed["objects"])


def _check_plain_data(model: Model) -> None:
    if not isinstance(model.learners, Forest):
        raise ValueError("it boosts a learner of your own, and only built-in trees are written; use pickle instead")


class PersistenceMixin:
    """Methods that write `model_`."""

    if TYPE_CHECKING:

        @property
        def model_(self) -> Model: ...

        def _adopt(self, model: Model) -> Self: ...

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("stumpwise.") and cls.__name__ in stumpwise.__all__:
            cls.__module__ = "stumpwise"  # a pickle names a class by this, so the file that defines it may move

    @available_if(once_fitted(_check_plain_data))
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

    @available_if(once_fitted(_check_plain_data))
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
        attributes = {name: value for name, value in vars(self).items() if not isinstance(value, FittedLearners)}
        state: dict[str, Any] = {"attributes": attributes}
        if attributes.pop("_predictor", None) is not None:
            state["model"] = _packed(self.model_)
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
            attributes, model = migrated_state(state)
            state = {"attributes": attributes} | ({"model": _packed(model)} if model else {})
        vars(self).update(state["attributes"])
        if "tree" in state:
            vars(self)["estimator"] = unfitted_tree(TREES[state["tree"]["name"]], state["tree"]["settings"])
        if "model" in state:
            self._adopt(_unpacked(state["model"]))
