import json

import numpy as np
import pytest
from export.kinds import KINDS, answers
from export.saved_models import (
    ADDED_IN_3,
    ADDED_IN_4,
    ADDED_IN_5,
    ADDED_IN_6,
    ADDED_IN_7,
    FORMS,
    SAVED,
    four_columns,
    saved_rows,
)

from stumpwise import load
from stumpwise.inspection.formatting import class_names
from stumpwise.io.batches import file_schema_of

FOREST_ENTRIES = ("nodes", "splits", "category_sets", "leaves", "statistics")


def assert_answers(folder, name, X):
    expected = json.loads((folder / f"{name}.expected.json").read_text())
    found = answers(load(folder / f"{name}.model.json"), X)
    assert found.keys() == expected.keys()
    for method, values in found.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(values, expected[method], rtol=1e-12, atol=1e-12)
        else:
            assert values.tolist() == expected[method]


@pytest.mark.parametrize("name", [*KINDS, "stumps", "packed", "text"])
def test_files_from_earlier_releases_predict_as_they_did(name):
    assert_answers(SAVED, name, saved_rows())


@pytest.mark.parametrize("name", FORMS)
def test_files_of_version_2_predict_as_they_did(name):
    assert_answers(SAVED / "version-2", name, FORMS[name][0](saved_rows()))


@pytest.mark.parametrize("name", ADDED_IN_3)
def test_files_of_version_3_predict_as_they_did(name):
    assert_answers(SAVED / "version-3", name, ADDED_IN_3[name][0](saved_rows()))


@pytest.mark.parametrize("name", ADDED_IN_4)
def test_files_of_version_4_predict_as_they_did(name):
    assert_answers(SAVED / "version-4", name, ADDED_IN_4[name][0](saved_rows()))


@pytest.mark.parametrize("name", ADDED_IN_5)
def test_files_of_version_5_predict_as_they_did(name):
    assert_answers(SAVED / "version-5", name, ADDED_IN_5[name][0](saved_rows()))


@pytest.mark.parametrize("name", ADDED_IN_6)
def test_files_of_version_6_predict_as_they_did(name):
    assert_answers(SAVED / "version-6", name, saved_rows())


@pytest.mark.parametrize("name", ADDED_IN_7)
def test_files_of_version_7_predict_as_they_did(name):
    assert_answers(SAVED / "version-7", name, four_columns(saved_rows()))


def test_a_model_of_version_3_reads_files_as_its_training_file_was_written():
    model = load(SAVED / "version-3" / "from-file.model.json").model_
    file = file_schema_of(model)
    assert (file.targets, file.separator, file.decimal, file.missing) == (("late",), ";", ",", ("-999",))
    assert class_names(model) == ["-1", "+1"] and model.costs == (1, 3)


def test_version_1_matches_only_the_spellings_that_it_did_even_if_saved_again(tmp_path):
    model, X = load(SAVED / "packed.model.json"), saved_rows()
    model.save(tmp_path / "again.json")
    unseen = model.predict_proba(X.assign(colour=None))
    assert (unseen != model.predict_proba(X)).any()
    for one in (model, load(tmp_path / "again.json")):
        np.testing.assert_array_equal(one.predict_proba(X.assign(colour=" " + X["colour"])), unseen)


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("version-*/*.model.json")), ids=lambda path: str(path.relative_to(SAVED))
)
def test_nothing_in_a_file_is_lost_by_opening_it(path, tmp_path):
    load(path).save(tmp_path / "again.json")
    before, after = (json.loads(file.read_text()) for file in (path, tmp_path / "again.json"))
    notes = before.pop("notes", {})
    if "card" in after:  # an edge may move by a hair, so that a float32 scores as its decimal does
        for old, new in zip(before.get("terms") or notes["additive"]["terms"], after["terms"], strict=True):
            edges = [np.array(term["axes"][0].pop("edges", [])) for term in (old, new)]
            np.testing.assert_allclose(*edges, rtol=2.0**-23, atol=0)
    if "additive" in notes:  # its trees repeated its terms, and its parameters were made up to go with those
        assert after["terms"] == notes["additive"]["terms"]
        options = notes.get("card", notes["additive"])["options"]
        assert after["parameters"] == (
            before["parameters"] | {"learning_rate": 0.1} if after["method"] == "search" else options
        )
        before = {entry: before[entry] for entry in before.keys() - {"parameters", "trees", *FOREST_ENTRIES}}
    if table := notes.get("table"):
        file = after["columns"].pop("file")
        assert list(zip(after["columns"]["names"], file["kinds"], strict=True)) == list(map(tuple, table["features"]))
        assert all(file[name] == table[name] for name in table.keys() - {"features", "task", "sparse_width"})
    assert after.get("costs") == notes.get("costs", before.get("costs"))
    for entry in before.keys() - {"version", "checksum"}:
        assert after[entry] == before[entry], entry
