"""Free text as one 0/1 feature for each word, each common pair of neighbours, and each length of numeral.

These are spelled "good", "not good" (or "不错", in a script without spaces) and "<5 digits>". No word is spelled like
the last two, so a vocabulary of words alone reads a text just as it did before there were others.
"""

import array
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import compress, count, repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from stumpwise.core.columns import is_missing
from stumpwise.core.spelling import MISSING, spell, tidied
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


class _Tokens:
    """The tokens of all the texts, numbered and end to end, so that pairs are found without a loop over them."""

    def __init__(self, texts: Sequence[Any]) -> None:
        numbers, codes, ends = defaultdict[str, int](count().__next__), array.array("i"), [0]
        for text in texts:
            codes.extend(map(numbers.__getitem__, _TOKEN.findall(str(text).lower())))
            ends.append(len(codes))
        self.spellings, self.codes = np.array(list(numbers), object), np.asarray(codes)
        self.rows = np.repeat(np.arange(len(texts), dtype=np.int32), np.diff(ends))
        self._pairings = np.array([_pairing(token) for token in numbers], np.int8)

    def numerals(self) -> tuple[Array, Array]:
        """For each occurrence of a numeral, its text and its place in NUMERALS."""
        lengths = np.array([_digits(token) for token in self.spellings], np.int8)[self.codes]
        return self.rows[lengths > 0], lengths[lengths > 0] - 1

    def pairs(self) -> tuple[Array, Array, Array]:
        """For each occurrence of a pair, its text and its place among the distinct pairs; and those, as two codes."""
        kinds = self._pairings[self.codes]
        firsts = np.flatnonzero((kinds[:-1] != _ALONE) & (kinds[:-1] == kinds[1:]) & (self.rows[:-1] == self.rows[1:]))
        keys = self.codes[firsts].astype(np.int64) << 32 | self.codes[firsts + 1]
        distinct, places = np.unique(keys, return_inverse=True)
        return self.rows[firsts], places, np.column_stack([distinct >> 32, distinct & 0xFFFFFFFF])

    def spelled(self, pairs: Array) -> Array:
        first, second = pairs.T
        starts = np.where(self._pairings == _SPACED, self.spellings + " ", self.spellings)
        return starts[first] + self.spellings[second]


def _commonest(words: Array, counts: Array, most: int) -> list[str]:
    return [word for _, word in sorted(zip((-counts).tolist(), words, strict=True))[:most]]


def vocabulary(texts: Sequence[Any]) -> tuple[str, ...]:
    """The commonest words, numerals and pairs, counted in distinct texts.

    Of equal splits a tree takes the first. So pairs of characters lead, as they are mostly words, and pairs of words
    come last.
    """
    distinct = list(set(texts))
    tokens = _Tokens(distinct)

    def count_texts(rows: Array, columns: Array, width: int) -> Array:
        return np.bincount(_incidence(rows, columns, (len(distinct), width)).indices, minlength=width)

    counts = count_texts(tokens.rows, tokens.codes, len(tokens.spellings))
    kept = [k for k in np.flatnonzero(counts >= FEWEST_FOR_WORD) if _WORD.match(tokens.spellings[k])]
    words = _commonest(tokens.spellings[kept], counts[kept], MOST_WORDS)
    counts = count_texts(*tokens.numerals(), len(NUMERALS))
    words += compress(NUMERALS, counts >= FEWEST_FOR_WORD)
    rows, places, pairs = tokens.pairs()
    counts = count_texts(rows, places, len(pairs))
    common = counts >= FEWEST_FOR_PAIR
    spelled = _commonest(tokens.spelled(pairs[common]), counts[common], MOST_PAIRS)
    return *(pair for pair in spelled if " " not in pair), *words, *(pair for pair in spelled if " " in pair)


def word_matrix(texts: Sequence[Any], places: Array, words: Sequence[str]) -> "csr_array":
    """A sparse matrix of which of the words are in texts[place], for each place. A place of -1 has none."""
    numbers = dict(zip(words, count()))

    def features(spellings: Collection[str]) -> Array:
        return np.fromiter(map(numbers.get, spellings, repeat(-1)), np.int32, len(spellings))

    tokens = _Tokens(texts)
    pair_rows, pair_places, pairs = tokens.pairs()
    numeral_rows, lengths = tokens.numerals()
    rows = np.concatenate([tokens.rows, numeral_rows, pair_rows])
    columns = np.concatenate(
        [
            features(tokens.spellings)[tokens.codes],
            features(NUMERALS)[lengths],
            features(tokens.spelled(pairs))[pair_places],
        ]
    )
    known = columns >= 0
    return _incidence(rows[known], columns[known], (len(texts) + 1, len(words)))[places].astype(np.float32)
