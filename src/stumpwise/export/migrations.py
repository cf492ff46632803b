"""Earlier formats of the model file, each brought up to today's as it is loaded. No other code knows of them.

Every version stays readable. Versions 2 to 4 and 6 only added optional entries, and so need no step here; they got
new numbers so that an older release refuses such a file instead of ignoring, say, its threshold.
"""

from dataclasses import replace
from typing import Any

from stumpwise.additive.bin_labels import edge_for_either_precision
from stumpwise.export.model_entries import read_numbers, write_forest
from stumpwise.models.model import Model
from stumpwise.tree.forest import Forest

Document = dict[str, Any]


def migrate_document(document: Document) -> Document:
    """The document of any version, with the entries that today's has."""
    if document["version"] < 2:
        document = _from_version_1(document)
    if document["version"] < 5:
        document = _from_version_4(document)
    if document["version"] < 7 and "card" in document:
        document = _card_from_version_6(document)
    return document


def _from_version_1(document: Document) -> Document:
    """Version 1 did not tidy categories or words. To do so now would change its predictions for untidy rows."""
    known = ("count", "names", "categories", "times", "words", "markers")
    columns = {name: entry for name, entry in document["columns"].items() if name in known}
    return document | {"columns": columns | {"exact": True}}


def _from_version_4(document: Document) -> Document:
    """Up to version 4, all but the trees was in the untyped entry `notes`.

    A blend had its terms only as trees, in its first rounds. They stay so, which keeps its sums to the last bit.
    """
    notes = document["notes"]
    document = document | {"method": "search" if "blend" in notes else "boosting", "terms": []}
    if document["parameters"].get("additive_share") == 1:  # no rate was chosen, and --continue went on at this one
        document["parameters"] = document["parameters"] | {"learning_rate": 0.1}
    if "additive" in notes:
        document |= _additive_entries(document)
    if notes.get("costs") is not None:
        document["costs"] = notes["costs"]
    if "table" in notes:
        document["columns"] = _with_file(document["columns"], notes["table"], notes.get("labels", {}))
    return document


def _additive_entries(document: Document) -> Document:
    """An additive model had its terms twice: as tables, and as the trees that those become again on loading."""
    notes = document["notes"]
    no_trees: Document = {"sizes": [], "rounds": [], "weights": [], "errors": []}
    entries = {"terms": notes["additive"]["terms"], "trees": no_trees, **write_forest(Forest.empty())}
    if "card" in notes:
        card = {"by_name": False} | notes["card"]
        return entries | {"method": "card", "card": card, "parameters": card.get("options", {})}
    if document["parameters"].get("additive_share") == 1:
        return entries | {"method": "search"}
    return entries | {"method": "additive", "parameters": notes["additive"]["options"]}


def _with_file(columns: Document, table: Document, spellings: dict[str, str]) -> Document:
    """The entry `columns`, with the description of the training file that used to be in the notes."""
    file = table | {"kinds": [kind for _, kind in table["features"]], "class_spellings": spellings}
    return columns | {"file": file, "target_unit": table.get("target_unit", "")}


def _card_from_version_6(document: Document) -> Document:
    """A card's edges were its printed thresholds, so a row's points could depend on whether it came as float32."""
    columns = document["columns"]

    def moved(axis: Document) -> Document:
        if "edges" not in axis or axis["feature"] >= columns["count"] or str(axis["feature"]) in columns["times"]:
            return axis
        edges = read_numbers(axis["edges"], "terms.edges").tolist()
        return axis | {"edges": list(map(edge_for_either_precision, edges))}

    return document | {"terms": [term | {"axes": list(map(moved, term["axes"]))} for term in document["terms"]]}


def migrate_pickled_model(model: Model) -> Model:
    """A model that was pickled as objects, since it boosts a learner of the user's own, and may still have notes."""
    return replace(model, n_rows=vars(model).get("notes", {}).get("training_rows", model.n_rows))
