from collections import Counter

import numpy as np
import pandas as pd
import pytest
from slow_words import hard_texts, slow_words

from stumpwise import AdaBoostClassifier, load
from stumpwise.data import bag_of_words
from stumpwise.data.bag_of_words import learn_words, word_matrix


def vocabulary(texts):
    places = np.arange(-1, len(texts))
    words, matrix = learn_words(texts, places)
    assert (matrix != word_matrix(texts, places, words)).nnz == 0
    return words


def found(texts, words):
    return [set(np.array(words)[row > 0]) for row in word_matrix(texts, np.arange(len(texts)), words).toarray()]


def is_pair(word):
    return word[0] != "<" and (" " in word or (len(word) == 2 and word[0] in "不错好の"))


@pytest.mark.parametrize("seed", range(3))
def test_the_vocabulary_and_the_matrix_match_the_reference(seed):
    texts, new = hard_texts(seed, 2000), hard_texts(seed + 10, 500)
    counts = Counter(word for text in set(texts) for word in slow_words(text))
    words = vocabulary(texts)
    assert sorted(words) == sorted(word for word, count in counts.items() if count >= (5 if is_pair(word) else 2))
    assert "不错" in words and "<2 digits>" in words and any(is_pair(word) and " " in word for word in words)
    assert found(new, words) == [slow_words(text) & set(words) for text in new]


def test_a_pair_crosses_spaces_but_no_punctuation_and_no_end_of_a_text():
    texts = ["Not \r\n good", "not, good", "not", "good", "不 错", "不错", "# 12345"]
    expected = [{"not good"}, set(), set(), set(), set(), {"不错"}, {"<5 digits>"}]
    assert found(texts, ["not good", "不错", "<5 digits>", "<1 digit>"]) == expected


def test_texts_without_words():
    assert vocabulary([]) == vocabulary(["", "...", "…"]) == ()
    assert word_matrix([], np.array([-1, -1]), ["a"]).toarray().tolist() == [[0], [0]]


def test_pairs_take_no_room_from_words(monkeypatch):
    monkeypatch.setattr(bag_of_words, "MOST_WORDS", 2)
    monkeypatch.setattr(bag_of_words, "MOST_PAIRS", 1)
    assert vocabulary([f"a b c{'.' * k}" for k in range(5)] + ["b c"]) == ("b", "c", "b c")


@pytest.mark.parametrize(
    ("yes", "no", "named"),
    [
        (["这家店不错", "味道不错呀"], ["这家店不好", "味道不行呀"], "不错"),
        (["it is not good", "not good at all"], ["it is good", "not bad at all"], "not good"),
        (["win a prize", "we win a prize"], ["we saw a prize", "a prize"], "win"),
    ],
)
def test_a_rule_names_what_a_reader_would(yes, no, named, tmp_path):
    X = pd.DataFrame({"review": [text + "." * k for text in yes + no for k in range(5)]})
    model = AdaBoostClassifier(n_estimators=1, text_features=["review"]).fit(X, [1] * 10 + [0] * 10)
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert f'review has "{named}"' in str(loaded.rules())
    assert loaded.predict(X).tolist() == [1] * 10 + [0] * 10
