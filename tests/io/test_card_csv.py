"""A card's CSV says all that the model does, stays text in a spreadsheet, and is checked when it comes back."""

import csv
import re
import unicodedata

import numpy as np
import pandas as pd
import pytest
from additive.loans import BY_HAND, fitted, new_rows, rows

import stumpwise

APPLICANTS = pd.DataFrame(
    {"id": range(5), "home": ["rent", "own", "rent", "boat", None], "age": [30, 31, 50, 49.9, np.nan]}
)
POINTS = [540, 600, 580, 580, 540]


@pytest.fixture
def load(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "card.csv").write_text(text, encoding)
        return stumpwise.load(tmp_path / "card.csv")

    return read


@pytest.mark.parametrize("bad", ["default", "paid"])
def test_a_card_comes_back_as_it_was(bad, tmp_path):
    card, X = fitted(bad), new_rows()
    assert len(card.terms()) == 7  # every kind of column
    card.save(tmp_path / "card.csv")
    back = stumpwise.load(tmp_path / "card.csv")
    for method in "points", "reasons", "predict", "predict_proba":
        assert np.array_equal(getattr(back, method)(X), getattr(card, method)(X))
    back.save(tmp_path / "again.csv")
    assert (tmp_path / "again.csv").read_bytes() == (tmp_path / "card.csv").read_bytes()


def test_no_cell_is_a_formula_a_date_or_a_number_in_disguise(tmp_path):
    fitted().save(tmp_path / "card.csv")
    text = (tmp_path / "card.csv").read_text("utf-8")
    assert text.startswith("\ufeff")
    assert ";=" not in text
    for column, label, *_ in list(csv.reader(text.splitlines()))[1:]:
        assert re.fullmatch(r'\([a-z ]+\)|"(=home|SEPT2)"|[a-z]+', column)
        assert re.match(r"$|[<>]|is |missing|new|50 to 1", label)


def test_a_card_written_by_hand(load):
    card = load(BY_HAND)
    assert card.points(APPLICANTS).tolist() == POINTS
    assert card.predict_proba(APPLICANTS)[:, 0] == pytest.approx([2 / 3, 1 / 5, 1 / 3, 1 / 3, 2 / 3])
    assert card.reasons(APPLICANTS, 2)[:3].tolist() == [["home", "age"], [None, None], ["home", None]]
    assert card.decision_function(pd.DataFrame({"age": [40], "home": ["rent"]})).tolist() == [0]  # even odds
    with pytest.raises(ValueError, match="finds its columns by name"):
        card.points(np.array([[30, "own"]], object))
    with pytest.raises(ValueError, match="lacks columns 'age'"):
        card.points(APPLICANTS.drop(columns="age"))


def test_as_a_spreadsheet_saves_it(load, tmp_path):
    header, *lines = csv.reader(BY_HAND.replace("<=", "≤").replace(",200,", ",1.200,").splitlines())
    lines = [[*line[:4], line[4].replace(".", ","), "checked"] for line in sorted(lines)]
    with (tmp_path / "saved.csv").open("w", encoding="utf-16", newline="") as stream:
        csv.writer(stream, delimiter=";").writerows([[*map(str.title, header), "Remark"], *lines, [""] * 6])
    card = stumpwise.load(tmp_path / "saved.csv")
    assert card.points(APPLICANTS).tolist() == POINTS
    assert card.terms()["age"].select("rows", "bad_rate").row(1) == (1200, pytest.approx(0.2))
    load(BY_HAND)
    pd.read_csv(tmp_path / "card.csv").to_excel(tmp_path / "card.xlsx", index=False)
    assert stumpwise.load(tmp_path / "card.xlsx").points(APPLICANTS).tolist() == POINTS


@pytest.mark.parametrize("encoding", ["mac_roman", "cp850", "ascii", "cp1250"])
def test_letters_that_an_encoding_changed_are_never_read_in_silence(encoding, tmp_path):
    fitted().save(path := tmp_path / "card.csv")
    text = path.read_text("utf-8-sig").replace("ü", "ő" if encoding == "cp1250" else "ü")
    path.write_bytes(text.encode(encoding, errors="replace"))
    with pytest.raises(ValueError, match=r"encoding.*(UTF-8|such as)"):
        stumpwise.load(path)


def test_letters_are_trusted_if_they_are_unicode_or_pass_the_cards_check(load, tmp_path):
    fitted().save(tmp_path / "card.csv")
    text, X = (tmp_path / "card.csv").read_text("utf-8-sig"), new_rows()
    for saved, encoding in (text, "cp1252"), (text, "utf-16"), (unicodedata.normalize("NFD", text), "utf-8"):
        assert np.array_equal(load(saved, encoding).points(X), fitted().points(X))
    formatted = re.sub(r'check\),"is (.*"),(\d+)', lambda found: f'check),"is\xa0{found[1]},"{int(found[2]):,}"', text)
    assert formatted != text and np.array_equal(load(formatted).points(X), fitted().points(X))
    assert load(BY_HAND.replace("rent", "loué")).points(APPLICANTS.replace("rent", "loué")).tolist() == POINTS
    with pytest.raises(ValueError, match=r"line 12: in this file's encoding, .* could be other letters"):
        load(BY_HAND.replace("rent", "loué"), "cp1252")


def test_a_remark_that_is_named_like_one_of_the_cards_columns_is_refused(load):
    head, *lines = BY_HAND.splitlines()
    with pytest.raises(ValueError, match="both a column 'points' and a column 'Points'"):
        load("\n".join([head + ",Points", *(line + ",7" for line in lines)]))


def test_a_special_code_can_be_added(load):
    card = load(BY_HAND.replace("age,missing", "age,is 96 or −1,5,,\nage,missing"))
    assert card.points(APPLICANTS.assign(age=[96, -1, 97, -2, 0])).tolist() == [545, 585, 580, 560, 560]


def test_reasons_are_measured_from_the_weighted_average_after_saving_too(tmp_path):
    (X, y), new = rows(), new_rows()
    card = stumpwise.ScorecardClassifier(bad="default", random_state=0).fit(X, y, np.where(y == "paid", 9.5, 1))
    card.save(tmp_path / "card.csv")
    assert np.array_equal(stumpwise.load(tmp_path / "card.csv").reasons(new), card.reasons(new))
    table = pd.read_csv(tmp_path / "card.csv", dtype=str)
    table.drop(columns="bad rate").to_csv(tmp_path / "card.csv", index=False)
    with pytest.raises(ValueError, match="sample weight needs its bad rate"):
        stumpwise.load(tmp_path / "card.csv")
    table.drop(columns="sample weight").to_csv(tmp_path / "card.csv", index=False)
    assert not np.array_equal(stumpwise.load(tmp_path / "card.csv").reasons(new), card.reasons(new))


def test_a_bad_rate_that_is_left_out_is_unknown(load):
    card = load(BY_HAND.replace("100,0.3", "100,").replace("200,0.2", "200,n/a"))
    assert card.terms()["age"]["bad_rate"].to_list() == [None, None, pytest.approx(0.1), None]


def test_missing_values_and_new_categories_can_be_told_apart(load):
    card = load(BY_HAND.replace("home,missing or new,20,0,", "home,new,1,,\nhome,missing,7,,"))
    assert card.points(APPLICANTS).tolist() == [*POINTS[:3], 561, 527]


def test_a_card_of_unnamed_columns(tmp_path):
    X = np.random.default_rng(0).normal(size=(400, 5))
    card = stumpwise.ScorecardClassifier(bad=True, max_lines=4).fit(X, X[:, 3] > 0.5)
    card.save(tmp_path / "card.csv")
    assert np.array_equal(stumpwise.load(tmp_path / "card.csv").predict_proba(X), card.predict_proba(X))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<= 30", "<= 25", "lines 8 and 9: 'age' <= 25 and > 30 and < 50 leave a gap"),
        (">= 50", "> 50", "lines 9 and 10: .* leave a gap"),
        ("<= 30", "<= 35", "lines 8 and 9: .* overlap"),
        (">= 50", ">= 50 and <= 99", "line 10: 'age' has no bin for the values above"),
        ("> 30 and < 50", "> 50 and < 30", "line 9: no value is"),
        ("> 30 and < 50", "30-50", "line 9: the bin '30-50' is not written like"),
        ("<= 30", '"<= 30,5"', "line 8: '30,5' is not a number"),
        (">= 50", ">= 2020-01-01", "line 10: 'age' has thresholds of two kinds"),
        ("50,20,", "50,twenty,", "line 9: points must be a whole number.*'twenty'"),
        ("50,20,", "50,20.5,", "line 9: points must be a whole number"),
        ("50,20,", "50,,", "line 9: points must be a whole number"),
        ("age,>= 50", "agge,>= 50", "line 10: no other line has the column 'agge'; did you mean 'age'"),
        ("age,>= 50", ",>= 50", "line 10: it names no column"),
        ("age,missing,-20,0,\n", "", "line 10: 'age' has no line for missing values"),
        ("age,>= 50", "age,missing,1,,\nage,>= 50", "lines 10 and 12: 'age' has two lines for missing"),
        ('""parents""', '""rent""', "line 13: 'rent' in 'home' is also on line 12"),
        ("missing or new", "missing", "line 14: 'home' has no line for new categories"),
        ("missing or new", "new", "line 14: 'home' has no line for missing values"),
        ('""parents""', "missing", "line 14: 'home' has two lines for missing values"),
        ('""parents""', "parents", "line 12: .* straight quotes"),
        ('""paid""', '""default""', "line 3: the classes must be two values"),
        ("(base score)", "(basescore)", r"line 4: there is no setting .* did you mean '\(base score\)'"),
        ("(starting points),,540,,\n", "", r"no line for \(starting points\)"),
        ("4 to 1", "4:1", "line 5: the odds must be written like 50 to 1"),
        ("odds),,20", "odds),,0", "line 6: .* at least 1"),
        ("age,missing", 'age,"is ""old""",1,,\nage,missing', "line 11: 'age' is cut into ranges"),
        ("age,missing", "age,is 96 or missing,1,,\nage,missing", "line 11: 'age' is cut into ranges"),
        ("age,missing", "age,is 9,1,,\nage,is 8 or 9.0,1,,\nage,missing", "line 12: 9.0 in 'age' is also on line 11"),
        ("home,missing", "home,<= 5,1,,\nhome,missing", "line 14: '<= 5' is not written like"),
        ("age,<= 30", '(risk falls with),"is ""Age""",,,\nage,<= 30', "line 8: .* no column 'Age'; .* write 'age'"),
        ("age,<= 30", "(cut-off),,9000,,\nage,<= 30", "line 8: cutoff=9000 is off the scale"),
        (",points,", ",score,", "nor a scorecard, whose header has"),
    ],
)
def test_a_fault_is_named_by_its_line(load, old, new, message):
    assert old in BY_HAND
    with pytest.raises(ValueError, match=f"card.csv: .*{message}"):
        load(BY_HAND.replace(old, new, 1))
