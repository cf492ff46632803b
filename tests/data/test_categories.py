"""A category matches whatever its type."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from stumpwise.data.inference import learn_schema

WHOLE, FRACTIONS = np.arange(1, 13), np.arange(1, 13) + 0.1
FORMS = {
    "whole": [WHOLE, WHOLE * 1.0, WHOLE.astype(str), (WHOLE * 1.0).astype(str), WHOLE.astype(bytes).tolist()]
    + [[f" {k}" for k in WHOLE], [Decimal(int(k)) for k in WHOLE]],
    "fractions": [FRACTIONS, FRACTIONS.astype("f4"), FRACTIONS.astype(str)],
    "truth": [[True, False], ["true", "false"], ["TRUE", "FALSE"], [1, 0]],
    "words": [["é", "b"], ["e\u0301", "b\xa0"], ["é".encode(), b"b"]],
}


def learn(values):
    return learn_schema(pd.DataFrame({"shop": values}), ["shop"])


def codes(schema, values):
    return schema.encode(pd.DataFrame({"shop": values}))[:, 0]


@pytest.mark.parametrize("forms", FORMS.values(), ids=FORMS)
def test_every_form_finds_every_other(forms):
    for old in forms:
        schema, X = learn(old)
        assert sorted(X[:, 0]) == list(range(len(old)))
        for new in forms:
            assert_array_equal(codes(schema, new), X[:, 0], f"{old} then {new}")


def test_types_mixed_in_one_column_are_one_category():
    schema, X = learn(pd.Series([3, "3", 3.0, b"3", "a", 4], dtype=object))
    assert schema.categories == {0: (4, "3", "a")}
    assert X[:, 0].tolist() == [1, 1, 1, 1, 2, 0]


def test_different_codes_stay_different():
    schema, _ = learn(["007", "1.1", "9007199254740993"])
    assert np.isnan(codes(schema, ["7", "1.10", "9007199254740992"])).all()
    assert np.isnan(codes(learn([16_777_217, 0.1])[0], [16_777_216, 0.1000001])).all()


def test_a_number_finds_the_code_whose_zeros_it_lost_unless_there_are_two():
    assert codes(learn(["02134", "94110"])[0], [94110, 2134]).tolist() == [1, 0]
    with pytest.raises(ValueError, match="'shop' held text such as '007' and '7' in training, but now holds 7"):
        codes(learn(["007", "7"])[0], [7])


def test_numbers_cannot_stand_for_words():
    with pytest.raises(ValueError, match="'shop' held text such as 'a' in training, but now holds 0"):
        codes(learn(["a", "b"])[0], [0, 1])


def test_exports_are_told_the_spellings_met_in_training():
    schema, _ = learn_schema(pd.DataFrame({"shop": [" a", "a ", "b", " ?"]}))
    assert schema.codes == {0: {"a": 0, " a": 0, "a ": 0, "b": 1}}
