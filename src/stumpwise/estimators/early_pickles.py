"""Pickles from the releases of formats 1 and 2, which held the model's objects and not its document.

A pickle names classes by the modules that they were in. The estimator's class comes first, and importing it imports
this module, which then answers to the names that are gone.
"""

import sys
from dataclasses import fields, replace
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from stumpwise import algorithms
from stumpwise.core.model import Link, Model
from stumpwise.core.schema import Schema
from stumpwise.core.tasks import TASKS
from stumpwise.export.model_file import from_document, to_document
from stumpwise.tree.forest import Forest


def answer_to(module: str, **classes: type) -> None:
    vars(sys.modules.setdefault(module, ModuleType(module))).update(classes)


answer_to("stumpwise.model", Model=SimpleNamespace, Head=SimpleNamespace, Forest=Forest)
answer_to("stumpwise.features", Schema=Schema)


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
