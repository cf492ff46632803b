"""Free text as one 0/1 feature for each word, each common pair of neighbours, and each length of numeral.

The features are named "good", "not good" (or "不错", in a script without spaces) and "<5 digits>". No word is spelled
like the last two, so a saved vocabulary of words alone still reads a text as it should. `learn_words` chooses the
vocabulary, and `word_matrix` encodes later texts.
"""

import array
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import count, islice, repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stumpwise.data.categories import tidy_texts
from stumpwise.data.cells import MISSING, spell
from stumpwise.data.table_adapters import is_missing
from stumpwise.runtime.types import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array


MOST_WORDS, MOST_PAIRS = 20_000, 10_000
# A feature must occur in so many distinct texts. Rarer pairs are many, slow every round, and are seldom chosen.
FEWEST_FOR_WORD, FEWEST_FOR_PAIR = 2, 5
SPACES = " \t\r\n"  # all that may lie between the words of a pair
# A telephone number or a code is too rare to be a word, but its length is telling.
NUMERALS = ("<1 digit>", *(f"<{length} digits>" for length in range(2, 21)))
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese put no spaces between words: each character counts
LETTERS = re.compile(f"[^\\W{_UNSPACED}]+")
_CHARACTER = re.compile(f"[{_UNSPACED}]")
_WORD = re.compile(f"{LETTERS.pattern}|{_CHARACTER.pattern}|[$£€¥!?%@]")
# Besides words, whatever keeps two of them from being a pair.
_TOKEN = re.compile(f"{LETTERS.pattern}|[^{SPACES}]|(?<=[{_UNSPACED}])[{SPACES}]")
_ALONE, _SPACED, _JOINED = range(3)  # how a token pairs with another of its kind


def learn_words(texts: Sequence[str], places: Array) -> tuple[tuple[str, ...], "csr_array"]:
    """The commonest words, numerals and pairs, counted in distinct texts; and the `word_matrix` of the rows.

    Of equal splits a tree takes the first. So pairs of characters lead, as they are mostly words, and pairs of words
    come last.
    """
    distinct = dict[str, int]()  # tidying may have made some texts equal
    places = np.array([*(distinct.setdefault(text, len(distinct)) for text in texts), -1])[places]
    tokens, n_texts = _tokens(list(distinct)), len(distinct)
    numerals, pairs = _numerals(tokens), _pairs(tokens, FEWEST_FOR_PAIR)
    common_pairs = _common(pairs, n_texts, FEWEST_FOR_PAIR)[:MOST_PAIRS]
    words = (
        *(pair for pair in common_pairs if " " not in pair),
        *islice(filter(_WORD.match, _common(tokens, n_texts, FEWEST_FOR_WORD)), MOST_WORDS),
        *_common(numerals, n_texts, FEWEST_FOR_WORD),
        *(pair for pair in common_pairs if " " in pair),
    )
    return words, _matrix([tokens, numerals, pairs], n_texts, places, words)


def word_matrix(texts: Sequence[Any], places: Array, words: Sequence[str]) -> "csr_array":
    """A sparse matrix of which of the words are in texts[place], for each place. A place of -1 has none."""
    tokens = _tokens(texts)
    return _matrix([tokens, _numerals(tokens), _pairs(tokens, 1)], len(texts), places, words)


def as_texts(values: Sequence[Any]) -> list[str]:
    """Cells as a file's would be read, in which NA and the like hold no word."""
    texts = tidy_texts(["" if is_missing(value) else spell(value) for value in values])
    return ["" if text in MISSING else text for text in texts]


class _Occurrences(NamedTuple):
    """Every occurrence of some tokens, numerals or pairs in a list of texts."""

    rows: Array  # for each occurrence, its text
    codes: Array  # and its place in `spellings`
    spellings: Array  # each once


def _tokens(texts: Sequence[Any]) -> _Occurrences:
    """All the texts' tokens, numbered and end to end, so that numerals and pairs are found without a loop over them."""
    numbers = defaultdict[str, int](count().__next__)  # a new token gets the next number
    codes, ends = array.array("i"), [0]
    for text in texts:
        codes.extend(map(numbers.__getitem__, _TOKEN.findall(str(text).lower())))
        ends.append(len(codes))
    rows = np.repeat(np.arange(len(texts), dtype=np.int32), np.diff(ends))
    return _Occurrences(rows, np.asarray(codes), np.array(list(numbers), object))


def _numerals(tokens: _Occurrences) -> _Occurrences:
    lengths = np.array([_digits(token) for token in tokens.spellings], np.int8)[tokens.codes]
    return _Occurrences(tokens.rows[lengths > 0], lengths[lengths > 0] - 1, np.array(NUMERALS, object))


def _pairs(tokens: _Occurrences, fewest: int) -> _Occurrences:
    """The pairs of neighbouring tokens that occur at least `fewest` times.

    They are counted as numbers, and only those that are kept get a spelling: most occur once, and spelling is slow.
    """
    rows, codes, spellings = tokens
    pairings = np.array([_pairing(token) for token in spellings], np.int8)
    kinds = pairings[codes]
    firsts = np.flatnonzero((kinds[:-1] != _ALONE) & (kinds[:-1] == kinds[1:]) & (rows[:-1] == rows[1:]))
    keys = codes[firsts].astype(np.int64) * len(spellings) + codes[firsts + 1]
    distinct, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    common = counts >= fewest
    first, second = np.divmod(distinct[common], len(spellings))
    pair_spellings = np.where(pairings == _SPACED, spellings + " ", spellings)[first] + spellings[second]
    kept = common[places]
    return _Occurrences(rows[firsts[kept]], (np.cumsum(common) - 1)[places[kept]], pair_spellings)


def _common(found: _Occurrences, n_texts: int, fewest: int) -> list[str]:
    """The spellings that are in at least `fewest` texts, the commonest first."""
    width = len(found.spellings)
    counts = np.bincount(_incidence(found.rows, found.codes, (n_texts, width)).indices, minlength=width)
    kept = counts >= fewest
    return [word for _, word in sorted(zip((-counts[kept]).tolist(), found.spellings[kept], strict=True))]


def _matrix(found: Sequence[_Occurrences], n_texts: int, places: Array, words: Sequence[str]) -> "csr_array":
    """The `word_matrix` of these occurrences. It is built with one more, empty row, for the place -1."""
    numbers = dict(zip(words, count()))
    features = [np.fromiter(map(numbers.get, part.spellings, repeat(-1)), np.int32)[part.codes] for part in found]
    rows, columns = np.concatenate([part.rows for part in found]), np.concatenate(features)
    known = columns >= 0
    return _incidence(rows[known], columns[known], (n_texts + 1, len(words)))[places].astype(np.float32)


def _pairing(token: str) -> int:
    if LETTERS.match(token):
        return _SPACED
    return _JOINED if _CHARACTER.match(token) else _ALONE


def _digits(token: str) -> int:
    """The length of a numeral that `NUMERALS` has a feature for, or else 0."""
    return len(token) if token.isascii() and token.isdigit() and len(token) <= len(NUMERALS) else 0


def _incidence(rows: Array, columns: Array, shape: tuple[int, int]) -> "csr_array":
    """A sparse boolean matrix that is true at these places, which may repeat."""
    from scipy.sparse import csr_array

    return csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)
