import numpy as np
import pytest

from stumpwise import AdaBoostClassifier
from stumpwise.core.amounts import amount_among


@pytest.mark.parametrize(
    "form",
    [
        "{} kg", "{}kg", "{}.5 km/h", "{},5 m²", "{} m2", "{} sq. ft.", "{}%", "{} %", "-{} °C", "${}", "-$1,{}.00",
        "(${})", "R$ {},00", "₹{}", "{} €", "EUR {}", "{} USD", "Rs. {}", "{}元", "${}k", "{}k", "< {} mg/dL",
        "{} ft 3 in", "{}h 30m", "1 {} kr",
    ],
)  # fmt: skip
def test_amounts_are_recognised(form):
    labels = [form.format(k) for k in range(100, 160)]
    assert amount_among(labels) in labels
    assert amount_among([*labels, "unknown", "7", "8.5"]) in labels
    assert amount_among(labels[:10]) is None


@pytest.mark.parametrize(
    "form", ["{}", "class {}", "S{}", "n0{}", "0{}A", "1{}-01-01", "{}-200", "2{}Q1", "{} - Diseases of the heart"]
)
def test_names_of_classes_are_not(form):
    assert amount_among([form.format(k) for k in range(100, 160)]) is None


def test_numbers_with_many_endings_are_codes():
    assert amount_among([f"{row}{seat}" for row in range(1, 30) for seat in "ABCDEF"]) is None


def test_the_classifier_names_the_mistake():
    with pytest.warns(UserWarning, match="30 classes, which look like amounts, such as '715 kg'"):
        AdaBoostClassifier(n_estimators=1).fit(np.arange(90.0)[:, None], [f"{700 + k // 3} kg" for k in range(90)])
