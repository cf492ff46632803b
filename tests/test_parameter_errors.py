"""One refusal, in Python's words and in the command line's."""

import pickle

import pytest

from stumpwise.algorithms.settings import Settings
from stumpwise.cli.options import in_option_words


@pytest.mark.parametrize(
    ("given", "python", "command"),
    [
        (
            {"max_depth": 0},
            "max_depth must be a whole number from 1 up or None, not 0",
            "--max-depth must be a whole number from 1 up, not 0",
        ),
        (
            {"device": "cuda", "resample": True},
            "resample=True cannot be used with device='cuda': there, every tree sees every row",
            "--resample cannot be used with --device cuda: there, every tree sees every row",
        ),
        (
            {"calibration": "with max_depth=2"},
            "calibration must be 'auto' or 'training' or a number above 0, not 'with max_depth=2'",
            "--calibration must be 'auto' or 'training' or a number above 0, not 'with max_depth=2'",
        ),
    ],
    ids=["None", "values", "the user's own words"],
)
def test_a_refusal_has_two_spellings_even_from_another_process(given, python, command):
    with pytest.raises(ValueError) as refusal:  # noqa: PT011
        Settings(**given)
    error = pickle.loads(pickle.dumps(refusal.value))
    assert error.args == refusal.value.args == (python,)
    with pytest.raises(ValueError, match=f"^{command}$"), in_option_words():
        raise error


def test_other_errors_are_left_as_they_are():
    with pytest.raises(ValueError, match=r"^threshold = 3\.csv is empty$"), in_option_words():
        raise ValueError("threshold = 3.csv is empty")
