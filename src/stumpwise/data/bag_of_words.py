"""Free text as one 0/1 feature for each word, each common pair of neighbours, and each length of numeral.

These are spelled "good", "not good" (or "不错", in a script without spaces) and "<5 digits>". No word is spelled like
the last two, so a vocabulary of words alone reads a text just as it did before there were others.
"""

import array
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import count, islice, repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stumpwise.data.categories import tidied
from stumpwise.data.cells import MISSING, spell
from stumpwise.data.columns import is_missing
from stumpwise.runtime.types import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array


MOST_WORDS, MOST_PAIRS = 20_000, 10_000
FEWEST_FOR_WORD, FEWEST_FOR_PAIR = 2, 5  # distinct texts. Rarer pairs are many, slow every round, and are seldom chosen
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


def as_texts(values: Sequence[Any]) -> list[str]:
    """Cells as a file's would be read, in which NA and the like hold no word."""
    texts = tidied(["" if is_missing(value) else spell(value) for value in values])
    return ["" if text in MISSING else text for text in texts]


def _pairing(token: str) -> int:
    if LETTERS.match(token):
        return _SPACED
    return _JOINED if _CHARACTER.match(token) else _ALONE


def _digits(token: str) -> int:
    return len(token) if token.isascii() and token.isdigit() and len(token) <= len(NUMERALS) else 0


def _incidence(rows: Array, columns: Array, shape: tuple[int, int]) -> "csr_array":
    """True at these places, which may repeat."""
    from scipy.sparse import csr_array

    return csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)


class _Occurrences(NamedTuple):
    """Each time that one of some spellings occurs."""

    rows: Array  # in which text
    codes: Array  # of which spelling
    spellings: Array


def _tokens(texts: Sequence[Any]) -> _Occurrences:
    """Numbered and end to end, so that numerals and pairs are found without a loop over them."""
    numbers, codes, ends = defaultdict[str, int](count().__next__), array.array("i"), [0]
    for text in texts:
        codes.extend(map(numbers.__getitem__, _TOKEN.findall(str(text).lower())))
        ends.append(len(codes))
    rows = np.repeat(np.arange(len(texts), dtype=np.int32), np.diff(ends))
    return _Occurrences(rows, np.asarray(codes), np.array(list(numbers), object))


def _numerals(tokens: _Occurrences) -> _Occurrences:
    lengths = np.array([_digits(token) for token in tokens.spellings], np.int8)[tokens.codes]
    return _Occurrences(tokens.rows[lengths > 0], lengths[lengths > 0] - 1, np.array(NUMERALS, object))


def _pairs(tokens: _Occurrences, fewest: int) -> _Occurrences:
    """Those that occur so often. Most occur once, and spelling them is the slow part."""
    rows, codes, spellings = tokens
    pairings = np.array([_pairing(token) for token in spellings], np.int8)
    kinds = pairings[codes]
    firsts = np.flatnonzero((kinds[:-1] != _ALONE) & (kinds[:-1] == kinds[1:]) & (rows[:-1] == rows[1:]))
    keys = codes[firsts].astype(np.int64) * len(spellings) + codes[firsts + 1]
    distinct, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    common = counts >= fewest
    first, second = np.divmod(distinct[common], len(spellings))
    spelled = np.where(pairings == _SPACED, spellings + " ", spellings)[first] + spellings[second]
    kept = common[places]
    return _Occurrences(rows[firsts[kept]], (np.cumsum(common) - 1)[places[kept]], spelled)


def _common(found: _Occurrences, n_texts: int, fewest: int) -> list[str]:
    """The spellings that are in so many texts, the commonest first."""
    width = len(found.spellings)
    counts = np.bincount(_incidence(found.rows, found.codes, (n_texts, width)).indices, minlength=width)
    kept = counts >= fewest
    return [word for _, word in sorted(zip((-counts[kept]).tolist(), found.spellings[kept], strict=True))]


def _matrix(found: Sequence[_Occurrences], n_texts: int, places: Array, words: Sequence[str]) -> "csr_array":
    numbers = dict(zip(words, count()))
    features = [np.fromiter(map(numbers.get, part.spellings, repeat(-1)), np.int32)[part.codes] for part in found]
    rows, columns = np.concatenate([part.rows for part in found]), np.concatenate(features)
    known = columns >= 0
    return _incidence(rows[known], columns[known], (n_texts + 1, len(words)))[places].astype(np.float32)


def learn_words(texts: Sequence[str], places: Array) -> tuple[tuple[str, ...], "csr_array"]:
    """The commonest words, numerals and pairs, counted in distinct texts; and their `word_matrix`.

    Of equal splits a tree takes the first. So pairs of characters lead, as they are mostly words, and pairs of words
    come last.
    """
    distinct = dict[str, int]()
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
